//! `meth`: aligns bisulfite reads and gives the records of bwa-meth 0.2.9.
//!
//! It converts the reads, has `mem` align them to both conversions of the reference, and edits the records.

mod command;
mod conversion;
mod editor;
mod options;
mod reference;

pub use command::MethAligner;
pub use options::{BisulfiteStrand, MethOptions};
