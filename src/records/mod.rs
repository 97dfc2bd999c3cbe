//! One record type between every aligner and every sink, and the sinks.

mod bam;
mod bgzf;
pub mod block;
mod cram;
mod destination;
mod entry;
pub mod fields;
mod file;
pub mod header;
mod index;
mod index_files;
mod mates;
mod options;
pub mod record;
mod sam;
pub mod sink;
mod sorted;
mod stored;
mod tally;
#[cfg(test)]
mod tests;
mod writer;

pub use destination::Destination;
pub use index_files::earlier_indexes;
pub use options::{Marking, RecordOptions};
pub use tally::summarise;
pub use writer::{header_text, write_records};
