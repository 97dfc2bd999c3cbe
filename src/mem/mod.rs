//! `mem`: the records of `bwa mem`. docs/mem.md has the stages, and why each gives bwa's result.

mod aligner;
mod alignment;
mod chains;
mod chunk;
mod command;
mod cores;
mod cpu;
mod dedup;
mod estimate;
mod extension;
mod gpu;
mod input;
mod insert_size;
mod memory;
pub mod options;
mod pairing;
mod printer;
mod quality;
mod ranking;
mod region;
mod rescue;
mod seeds;
mod selection;
mod sort;
#[cfg(test)]
mod tests;
mod trace;
mod tree;

pub use insert_size::InsertSize;
