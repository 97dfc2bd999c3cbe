//! The public interface. Everything here stays supported.

mod aligner;
mod build;
mod bytes;
mod error;
mod index;
mod set;
mod sorter;
#[cfg(test)]
mod tests;
mod text;
mod threads;

pub use aligner::{Aligner, Read, Records};
pub use build::{Built, build};
pub use error::Error;
pub use index::{Index, Occurrence, Site};
pub use set::SetSuffix;
pub use sorter::Sorter;
pub use text::{Bwt, Dna, Text};
pub use threads::set_threads;
