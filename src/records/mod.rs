//! Alignment records and their files: SAM, BAM and CRAM, sorted, marked and indexed.
//!
//! A run gives this module a header, the contigs and, for CRAM, the bases. It knows no index and no aligner. Any thread turns
//! records into a block with a `BlockWriter`, and one thread hands the blocks to the `Sink` in order.

mod bam;
mod bam_view;
mod barcodes;
mod bgzf;
pub mod block;
mod compression;
mod copied_tags;
mod cram;
mod duplicates;
mod encoder;
mod ends;
mod entry;
mod entry_order;
mod fields;
mod file;
mod fixmate;
mod fragment;
mod given_header;
pub mod header;
mod index;
mod index_files;
mod input;
mod libraries;
mod options;
mod qc;
pub mod record;
mod sam;
mod sam_header;
mod sink;
mod sorting;
mod spill_columns;
mod tally;
#[cfg(test)]
mod tests;

pub use cram::{CramReference, CramVersion, SourceCheck};
pub use given_header::GivenHeader;
pub use index_files::earlier_indexes;
pub use input::{AlignmentFiles, OpenInput};
pub use options::{Marking, PicardVersion, RecordOptions, RuleChoice};
pub use sam_header::header_text;
pub use sink::{PlannedSink, ReferenceSize, Sink};
pub use tally::summarise;
