//! `samse`: from hits to records, and what `sampe` shares with it.

pub mod choice;
pub mod context;
pub mod placement;
mod printer;
pub mod quality;
mod single;

pub use single::{records, samse};
