//! A device that sorts.

use std::sync::Arc;

use crate::machine::{Machine, Resources};
use crate::support::monitor::{Monitor, Verbosity};

/// Sorts suffixes on one device. Opening a GPU takes a few tenths of a second, so keep one for many texts.
pub struct Sorter {
    pub(super) machine: Arc<Machine>,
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
