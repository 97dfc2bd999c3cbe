//! Plumbing that knows nothing of DNA.

pub mod c_math;
pub mod digest;
pub mod figures;
mod helpers;
pub mod memory;
pub mod monitor;
pub mod output;
pub mod pending_file;
pub mod pipeline;
pub mod region;
pub mod staging;

pub use helpers::{bit_length, lock, prefetch, quote, scramble};
