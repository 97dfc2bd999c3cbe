//! The state of one batch while the devices search it.

use std::sync::{Arc, Mutex};

use super::hits::HitCollector;
use super::rules::SearchSettings;
use crate::seq::batch::Batch;
use crate::support::budget::Budget;
use crate::support::figures::Count;
use crate::support::lock;
use crate::support::monitor::Monitor;

pub struct BatchSearch<'a> {
    pub settings: &'a SearchSettings,
    pub batch: &'a Batch,
    pub hits: HitCollector,
    pub host: &'a Arc<Budget>,
    pub meter: Meter<'a>,
    /// A GPU has had the batch, so the CPU must finish the reads that are left and cannot hand them back.
    pub was_on_gpu: bool,
}

impl<'a> BatchSearch<'a> {
    pub fn new(settings: &'a SearchSettings, batch: &'a Batch, monitor: &'a Monitor, host: &'a Arc<Budget>) -> Self {
        let meter = Meter { monitor, left: batch.len().into() };
        BatchSearch { settings, batch, hits: HitCollector::new(batch.len(), host), host, meter, was_on_gpu: false }
    }
}

/// Moves the progress bar while a batch is searched. A read may be searched several times, so the count stops at the
/// batch's size.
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
