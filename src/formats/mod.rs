//! The index formats, one module each, and the files that go with any of them. docs/formats.md has the layouts.

mod bismark;
mod bisulfite;
mod bowtie;
pub mod bwa;
mod bwa_mem2;
mod bwa_meth;
mod centrifuger;
pub mod companions;
pub mod feeding;
pub mod fmd;
pub mod format;
mod kaiju;
mod kaiju_alphabet;
mod kmers;
mod list;
pub mod manifest;
mod minibwa;
pub mod rows;
mod sequence_starts;
pub mod settings;
pub mod ssa;
mod star;
mod uracil;

pub use bismark::genome_files;
pub use kaiju_alphabet::KaijuAlphabet;
pub use list::{Format, Subject};
