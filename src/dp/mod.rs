//! Dynamic programming: extension, local and global alignment, and their CIGARs.

pub mod cigar;
pub mod extension;
pub mod global;
mod lanes;
pub mod local;
pub mod peaks;
pub mod scores;
