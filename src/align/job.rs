//! A batch while the devices search it.

use std::sync::{Arc, Mutex};

use super::hits::HitCollector;
use super::rules::Settings;
use crate::seq::batch::Batch;
use crate::support::budget::Budget;
use crate::support::figures::Count;
use crate::support::lock;
use crate::support::monitor::Monitor;

pub struct Job<'a> {
    pub settings: &'a Settings,
    pub batch: &'a Batch,
    pub hits: HitCollector,
    pub host: &'a Arc<Budget>,
    pub meter: Meter<'a>,
    /// If so, what is left of it is the CPU's.
    pub was_on_gpu: bool,
}

impl<'a> Job<'a> {
    pub fn new(settings: &'a Settings, batch: &'a Batch, monitor: &'a Monitor, host: &'a Arc<Budget>) -> Self {
        let meter = Meter { monitor, left: batch.len().into() };
        Job { settings, batch, hits: HitCollector::new(batch.len(), host), host, meter, was_on_gpu: false }
    }
}

/// Counts the reads of a batch as searched while the search goes on, and none twice.
pub struct Meter<'a> {
    pub monitor: &'a Monitor,
    left: Mutex<usize>,
}

impl Meter<'_> {
    pub fn advance(&self, reads: usize) {
        let mut left = lock(&self.left);
        let reads = reads.min(*left);
        *left -= reads;
        self.monitor.add(Count::Searched, reads as u64);
    }
}
