//! `mem`: aligns reads and gives the records of `bwa mem`.
//!
//! Two stages do the work, on either device. `find` takes a read through seeding, chaining and extension to its
//! alignment regions. `finish` takes a read or a pair from there through mate rescue, primary marking and pairing to
//! alignments with CIGARs. docs/mem.md lists each step with its file, its kernel and its counterpart in bwa.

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

pub use chunk::ReadChunk;
pub use command::LoadedMem;
pub use insert_size::InsertSize;
pub use printer::RecordTarget;
