//! The GPU of a job's sweeps. If the job starts on the CPU, the GPU opens on another thread while the cores sweep.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use crate::gpu::{self, Description};
use crate::machine::Machine;
use crate::support::memory::MIB;
use crate::support::threads;

/// The least GPU memory of a sweep, beside that of the contigs and holes.
const LEAST_GPU_BYTES: u64 = 16 * MIB;

pub struct SweepDevice {
    pub machine: Arc<Machine>,
    is_invited: AtomicBool,
    is_settled: Arc<AtomicBool>,
}

impl SweepDevice {
    pub fn new(machine: &Arc<Machine>) -> SweepDevice {
        let is_settled = Arc::new(AtomicBool::new(!machine.is_without_gpus_yet()));
        SweepDevice { machine: Arc::clone(machine), is_invited: false.into(), is_settled }
    }

    /// False while a GPU may yet join. After that, a sweep asks the machine which device it has.
    pub fn is_settled(&self) -> bool {
        self.is_settled.load(Relaxed)
    }

    /// Lets a GPU join: as soon as it can if the job `is_long`, and otherwise if the job lasts. Only the first call counts.
    pub fn invite(&self, is_long: bool) -> Result<()> {
        if self.is_settled() || self.is_invited.swap(true, Relaxed) {
            return Ok(());
        }
        // This logs that the job starts on the CPU.
        self.machine.on_gpus(|_| Ok(()))?;
        self.machine.expect_patterns(|_| Ok(!is_long))?;
        let (machine, opener, is_settled) =
            (Arc::clone(&self.machine), Arc::clone(&self.machine), Arc::clone(&self.is_settled));
        let settle = move || {
            // This waits for the card. If it failed to open, the sweep learns so when it asks in turn.
            drop(opener.on_gpus(|_| Ok(())));
            is_settled.store(true, Relaxed);
        };
        threads::spawn(move || machine.when_gpus_join(settle)).map(drop)
    }

    /// Whether a long job can count on a GPU, which then starts to open. A cluster's login node often has the driver and no card.
    pub fn expects_gpu(&self) -> Result<bool> {
        if self.is_settled() {
            return Ok(self.machine.on_gpus(|_| Ok(()))?.is_some());
        }
        let has_card = gpu::devices().is_ok_and(|cards| cards.iter().any(Description::is_supported));
        if has_card {
            self.invite(true)?;
        }
        Ok(has_card)
    }

    /// The GPU memory for sweeps beside `fixed` bytes. `None` if the job runs or starts on the CPU.
    pub fn gpu_room(&self, fixed: u64) -> Result<Option<u64>> {
        if !self.is_settled() {
            return Ok(None);
        }
        self.machine.on_gpus(|gpus| {
            gpus[0].require(fixed + LEAST_GPU_BYTES)?;
            Ok(gpus[0].available()?.saturating_sub(fixed))
        })
    }
}
