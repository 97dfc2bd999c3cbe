//! What the tests share. Those in tests/ get it through the feature `testing`; it is no interface, and may change.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod generators;
#[cfg(test)]
mod limits;
mod runner;
#[cfg(test)]
mod unit;

pub use generators::*;
pub use runner::*;
#[cfg(test)]
pub(crate) use unit::*;
