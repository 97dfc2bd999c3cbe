//! The sink that sorts, and may mark duplicates, before another.

mod duplicates;
mod marking;
mod optical;
mod sink;

pub use sink::{Memory, SortingSink};
