//! The public interface. Everything here stays supported.

mod error;
mod index;
mod set;
mod sorter;
#[cfg(test)]
mod tests;
mod text;

pub use error::Error;
pub use index::{Index, Occurrence};
pub use set::SetSuffix;
pub use sorter::Sorter;
pub use text::{Bwt, Dna};
