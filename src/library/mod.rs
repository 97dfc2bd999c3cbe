//! The public interface. Everything here stays supported.

mod index;
mod set;
#[cfg(test)]
mod tests;
mod text;

use std::fmt;
use std::sync::Arc;

use crate::machine::{Machine, Resources};
use crate::support::monitor::{Monitor, Verbosity};
pub use index::{Index, Occurrence};
pub use set::SetSuffix;
pub use text::{Bwt, Dna};

/// What went wrong, in words for the user: the file, the cause and the remedy.
#[derive(Debug)]
pub struct Error(anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

/// Sorts suffixes on one device. Opening a GPU takes a few tenths of a second, so keep one for many texts.
pub struct Sorter {
    machine: Arc<Machine>,
}

impl Sorter {
    /// A device that cannot be opened is reported by the first sort.
    ///
    /// ```
    /// use bwtsw_gpu::{Device, Resources, Sorter};
    ///
    /// let mut resources = Resources::default();
    /// resources.device = Device::Cpu;
    /// resources.host_memory = Some(1 << 30);
    /// let sorter = Sorter::new(resources);
    /// ```
    pub fn new(resources: Resources) -> Sorter {
        Sorter { machine: Machine::new(resources, Monitor::new(Verbosity::Silent)) }
    }
}
