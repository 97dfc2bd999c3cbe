//! Dynamic programming with bwa's results: seed extension, local and global alignment, and CIGARs.

pub mod cigar;
pub mod extension;
pub mod global;
mod lanes;
pub mod local;
pub mod scores;
pub mod smith_waterman;
