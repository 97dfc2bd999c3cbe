//! Building and verifying: sorts shared between formats, and putting files in place.

pub mod build;
mod database;
pub mod info;
mod replace;
pub mod request;
mod sorts;
mod stale;
mod steps;
pub mod verify;
mod writers;

pub use replace::{Overwrite, files_on};
pub use stale::places;
