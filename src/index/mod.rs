//! Building and verifying: sorts shared between formats, and putting files in place. Also `build-set`.

pub mod build;
mod database;
pub mod info;
mod replace;
pub mod request;
pub mod set;
mod sorts;
mod stale;
mod steps;
pub mod verify;
mod writers;

pub use replace::{Overwrite, files_on};
pub use stale::places;
