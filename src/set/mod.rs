//! The BWT of a string set of any size: built in parts, merged, sampled and checked. docs/sets.md has the method.

pub mod build;
mod gaps;
mod gpu;
pub mod inspect;
pub mod merge;
pub mod outputs;
mod parts;
mod phrase_rows;
mod phrases;
mod placement;
mod rank;
mod samples;
mod slices;
mod sorting;
#[cfg(test)]
mod tests;
mod walks;
