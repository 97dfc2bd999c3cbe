//! `align`: bwa aln's inexact search, and the .sai file that holds its hits.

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
pub use rules::Settings;
