//! Dynamic programming: local and global alignment, and their CIGARs.

pub mod cigar;
pub mod global;
pub mod local;
mod scores;
