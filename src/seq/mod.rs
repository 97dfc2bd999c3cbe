//! Input: FASTA, FASTQ and BAM; packed DNA; single reads and pairs.

mod alphabet;
mod bam;
mod bgzf;
mod chunks;
pub mod contigs;
mod fasta_chunk;
mod fastx;
pub mod input;
mod layout;
pub mod mates;
pub mod packed;
mod parse;
pub mod rand48;
mod raw_read;
pub mod reads;
pub mod reference;
pub mod string_set;

pub use alphabet::{AMBIGUOUS, complement, encode, oriented};
