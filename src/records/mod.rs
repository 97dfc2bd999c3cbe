//! One record type between every aligner and every sink, and the sinks.

mod bam;
mod bgzf;
pub mod fields;
pub mod header;
mod options;
pub mod record;
mod sam;
pub mod sink;
mod writer;

pub use options::RecordOptions;
pub use writer::write_records;
