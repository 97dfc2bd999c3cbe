//! Blockwise suffix sorting, streamed in order. Knows no file format; docs/design.md has the scheme.

mod block;
mod cover;
mod cpu;
mod cycle;
mod driver;
mod gpu;
pub mod graph;
mod plan;
mod set_setup;
mod setup;
mod small;
#[cfg(test)]
mod tests;
mod text;

pub use block::{Block, NO_SAMPLES, Rows};
pub use set_setup::{Arrangement, require_set_memory, sort_set};
pub use setup::{require_memory, sort};
pub use small::SmallSorter;
