//! The sink that sorts, and may mark duplicates, before another.

mod duplicates;
mod marking;
mod optical;
mod runs;
mod sink;
mod spill;

pub use sink::{Memory, SortingSink};
