//! The counts of a run in the formats of samtools and Picard.

mod duplication;
mod files;
mod insert_sizes;
mod picard_file;
mod samtools_counts;

pub use files::QcOutputs;
