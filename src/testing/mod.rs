//! What the tests share. Those in tests/ get it through the feature `testing`; it is no interface, and may change.

mod generators;
mod runner;
#[cfg(test)]
mod unit;

pub use generators::*;
pub use runner::*;
#[cfg(test)]
pub(crate) use unit::*;
