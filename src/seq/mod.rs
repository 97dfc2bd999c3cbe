//! Input: FASTA, FASTQ, BAM and CRAM; packed DNA; single reads and pairs.

mod alphabet;
pub mod annotation;
pub mod bam;
pub mod bam_fields;
pub mod batch;
mod bgzf;
pub mod chunks;
pub mod collate;
#[cfg(test)]
mod collate_tests;
pub mod contigs;
mod cram;
pub mod database;
mod fasta_chunk;
mod fasta_reader;
mod fastx;
pub mod file_list;
mod gzip;
mod gzip_file;
mod gzip_tail;
pub mod input;
pub mod layout;
pub mod lines;
pub mod local_reference;
pub mod mates;
pub mod names;
pub mod packed;
mod parse;
pub mod pattern_files;
mod pattern_list;
pub mod patterns;
pub mod rand48;
mod raw_read;
pub mod reads;
pub mod reference;
pub mod set_reader;
pub mod string_set;
pub mod tags;
pub mod taxonomy;
mod zstd;

pub use alphabet::{
    AMBIGUOUS, any_fails, complement, decode, encode, ensure_not_protein, is_only_in_proteins, oriented, oriented_in,
};
pub use raw_read::Role;
