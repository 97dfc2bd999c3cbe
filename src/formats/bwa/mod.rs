//! bwa's own index, in its two dialects. It is also the one that the aligners read.

pub mod annotations;
mod both_strands;
pub mod build;
mod layout;
pub mod pac;
pub mod reader;
pub mod writer;

pub use layout::{DEFAULT_INTERVAL, Dialect};
