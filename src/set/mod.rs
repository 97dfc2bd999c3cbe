//! The BWT of a string set of any size: built in parts, merged, sampled and checked. docs/sets.md has the method.

mod append;
pub mod build;
mod gaps;
mod gpu;
pub mod inspect;
pub mod merge;
mod near_copies;
pub mod outputs;
mod parts;
mod phrases;
mod placement;
mod rank;
mod reading;
mod samples;
mod slices;
mod sorting;
#[cfg(test)]
mod tests;
mod walks;
