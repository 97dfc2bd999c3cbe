//! What the tests share. Those in tests/ get it through the feature `testing`; it is no interface, and may change.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod generators;
#[cfg(test)]
mod limits;
#[cfg(not(test))]
mod runner;
#[cfg(test)]
mod unit;

// Unit tests run commands in the library that is already built, which spares compiling every command a second time.
#[cfg(test)]
pub use bwtsw_gpu::testing::Runner;
pub use generators::*;
#[cfg(not(test))]
pub use runner::Runner;
#[cfg(test)]
pub(crate) use unit::*;
