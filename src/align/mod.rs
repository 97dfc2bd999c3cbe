//! `align`: the backtracking search of `bwa aln`, and the .sai file that holds its hits.
//!
//! search.rs is the search of one read and the place to start reading. docs/search.md lists each step with its file,
//! its kernel and its counterpart in bwa.

mod bounds;
mod command;
mod cpu;
mod filter;
mod gpu;
mod gpu_launch;
pub mod hits;
mod job;
mod kernels;
pub mod options;
mod pages;
mod rules;
pub mod sai;
mod search;
pub mod searcher;
pub mod shards;
mod spill;
#[cfg(test)]
mod tests;

pub use command::align;
pub use rules::SearchSettings;
