//! Sorts the paths of a variation graph, given the sorted suffixes of its reference. docs/graphs.md has the method.
//!
//! A **label** is the letters along a path from some vertex to the end. The graph's index has a **node** for each run
//! of sorted labels that start at one vertex. Nearly all nodes are suffixes of the reference, so only the labels near
//! a branch are stored and sorted here, and then merged into the suffixes' order.

mod bwt;
mod conflicts;
mod doubling;
mod labels;
mod merge;
mod order;
mod ranks;
mod sorted_pairs;
mod suffixes;
mod sweep;
#[cfg(test)]
mod tests;
mod vertices;
mod walking;

pub use bwt::{GraphBwt, NodeSamples};
pub use doubling::most_doubling_ranks;
pub use labels::{BYTES_PER_LABEL, TooManyPaths};
pub use merge::{BYTES_PER_GATHERED_LABEL, PathLimits, fixed_bytes, merging_bytes, sort_paths};
pub use suffixes::{SortedSuffixes, SuffixCollector};
pub use vertices::{Backbone, Detour, DetourStep, Graph, GraphBuilder};
