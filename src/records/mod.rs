//! One record type between every aligner and every sink, and the sinks.

mod bam;
mod bgzf;
pub mod header;
mod options;
pub mod record;
mod sam;
pub mod sink;

pub use options::RecordOptions;
