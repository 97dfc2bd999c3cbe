//! Blockwise suffix sorting, which streams the rows in order and knows no file format. docs/sorting.md has the scheme.

mod alphabet;
mod block;
mod cover;
mod cpu;
mod driver;
mod gap_fills;
mod gpu;
pub mod graph;
mod plan;
mod scan;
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
