//! Decides whether a job waits for a GPU or starts on the CPU, and when a GPU joins one that did.
//!
//! Opening a GPU takes longer than a small job, and a process cannot end while the driver is starting. So with
//! `--device auto` a small job leaves the GPUs closed until it proves to be long. Commands report what they learn of
//! their size, and every threshold is here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::devices::{DRIVER_HOST_BYTES, Machine};
use super::resources::{Device, Resources};
use crate::gpu;
use crate::support::memory::{GIB, MIB};
use crate::support::monitor::Monitor;
use crate::support::{lock, threads};

/// About what it takes to open a GPU and to load a small index on it.
const JOINING_SECONDS: f64 = 0.4;
/// A core works through this much input in about that time.
const SMALL_BYTES_PER_THREAD: u64 = MIB;
/// The CPU takes longer than that to load larger BWTs.
pub const SMALL_BWT_BYTES: u64 = 256 * MIB;
/// A core aligns this much input on the files of a larger index in about the time that either device takes to load it.
const TINY_BYTES_PER_THREAD: u64 = MIB / 4;
/// With this many batches of patterns on a large index, waiting for a GPU is quicker than starting without it.
const PATTERN_BATCHES_WORTH_A_GPU: u64 = 128;
/// A smaller host budget cannot hold both the CPU's share of a job and the driver of a GPU that joins it.
const LEAST_BUDGET_FOR_JOINING: u64 = 2 * GIB;
/// What must be left for reads beside an index and the driver, for a GPU to join later.
const SPARE_BYTES_FOR_JOINING: u64 = GIB;
/// With this much left, a job plans for both devices and need not wait to learn which it gets.
const SPARE_BYTES_FOR_EITHER_DEVICE: u64 = 8 * GIB;

/// What is known of a job's size before it starts.
#[derive(Clone, Copy)]
pub enum JobSize {
    /// The size of its input.
    Bytes(u64),
    /// `count` or `locate`, where the size of the patterns says little of the time.
    Query,
}

impl Machine {
    /// Starts to open the best GPU at once.
    pub fn new(resources: Resources, monitor: Monitor) -> Arc<Machine> {
        let machine = Machine::unopened(resources, monitor, false);
        machine.start_opening();
        machine
    }

    /// The same, unless the job is small and the user has left the device to us.
    pub fn for_job(size: JobSize, mut resources: Resources, monitor: Monitor) -> Arc<Machine> {
        let is_small = match size {
            JobSize::Bytes(bytes) => bytes <= rayon::current_num_threads() as u64 * SMALL_BYTES_PER_THREAD,
            JobSize::Query => true,
        };
        // A query keeps its index on the host too, so the driver would only take from a small budget.
        let is_tight = resources.host_memory.is_some_and(|bytes| bytes < LEAST_BUDGET_FOR_JOINING);
        if matches!(size, JobSize::Query) && resources.device == Device::Auto && is_tight {
            resources.device = Device::Cpu;
        }
        let is_our_choice = resources.device == Device::Auto && resources.gpu_memory.is_none();
        let is_tiny = (is_our_choice || resources.device == Device::Cpu)
            && matches!(size, JobSize::Bytes(bytes) if bytes <= rayon::current_num_threads() as u64 * TINY_BYTES_PER_THREAD);
        let machine = Machine::unopened(resources, monitor, is_tiny);
        if is_small && is_our_choice && machine.host.fits(LEAST_BUDGET_FOR_JOINING) && gpu::is_driver_installed() {
            *lock(&machine.postponed) = Some(Vec::new());
            let watched = Arc::clone(&machine);
            if threads::spawn(move || watched.join_when_due()).is_ok() {
                return machine;
            }
        }
        machine.start_opening();
        machine
    }

    /// Opens the best GPU on another thread, while the first input is read. The job no longer starts on the CPU.
    fn start_opening(self: &Arc<Self>) {
        *lock(&self.postponed) = None;
        if self.may_use_gpus() {
            let opener = Arc::clone(self);
            // Without this thread, the first job opens the GPU itself.
            let _ = threads::spawn(move || drop(opener.open(0)));
        }
    }

    fn join_when_due(&self) {
        let monitor = &self.monitor;
        while monitor.seconds() < JOINING_SECONDS && monitor.seconds_left().is_none_or(|left| left < JOINING_SECONDS) {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.open(0);
        let postponed = lock(&self.postponed).take();
        postponed.into_iter().flatten().for_each(|work| work());
    }

    /// Does `work` once the GPUs have joined a job that started on the CPU, or now if they have.
    pub fn when_gpus_join(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(postponed) = &mut *lock(&self.postponed) {
            return postponed.push(Box::new(work));
        }
        work();
    }

    /// Whether a job on an index will leave its BWTs to the GPUs, and so needs no room for them on the host. On the
    /// CPU it would take `host_bytes` in all, and on each GPU it takes `gpu_bytes`. Only where host memory is short
    /// does this wait for the GPUs to open; otherwise it says no.
    pub fn leaves_index_to_gpus(self: &Arc<Self>, bwt_bytes: u64, host_bytes: u64, gpu_bytes: u64) -> Result<bool> {
        let has_spare = |bytes| self.host.fits(host_bytes + DRIVER_HOST_BYTES + bytes);
        if self.is_without_gpus_yet() && (bwt_bytes > SMALL_BWT_BYTES || !has_spare(SPARE_BYTES_FOR_JOINING)) {
            self.start_opening();
        }
        if self.is_without_gpus_yet() || has_spare(SPARE_BYTES_FOR_EITHER_DEVICE) {
            return Ok(false);
        }
        Ok(self.on_gpus(|gpus| gpus.iter().try_for_each(|gpu| gpu.require(gpu_bytes)))?.is_some())
    }

    /// Has a query on a large index wait for a GPU, unless `are_fewer_than(n)` says that it has fewer than n batches
    /// of patterns.
    pub fn expect_patterns(self: &Arc<Self>, are_fewer_than: impl FnOnce(u64) -> Result<bool>) -> Result<()> {
        if self.is_without_gpus_yet() && !are_fewer_than(PATTERN_BATCHES_WORTH_A_GPU)? {
            self.start_opening();
        }
        Ok(())
    }
}
