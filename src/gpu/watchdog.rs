//! Keeps the aligners' kernels short on a card with a watchdog, whose driver ends any kernel after about two seconds.
//!
//! A kernel whose work depends on the reads checks a `Deadline` (kernels/gpu/watchdog.cuh) and hands the unfinished
//! reads back. A kernel whose work is known beforehand is cut into several launches.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::device::Gpu;
use super::interface::{Pointer, shared_struct};
use super::memory::Buffer;
use super::stream::Stream;

/// A kernel starts new work for this long and runs for twice as long at most, which is well within two seconds.
const NEW_WORK_NANOSECONDS: u64 = 400_000_000;
/// Random reads of GPU memory. A multiprocessor that manages only 20 million a second does these in 0.1 s.
const ACCESSES_PER_MULTIPROCESSOR: u64 = 1 << 21;

shared_struct! {
    pub struct Deadline = "Deadline" {
        start: Pointer<u64>,
        limit: u64,
    }
}

/// The clock behind the `Deadline` of one stream's kernels.
pub struct KernelClock {
    start: Buffer<u64>,
    limit: u64,
}

impl KernelClock {
    pub fn new(gpu: &Arc<Gpu>) -> Result<KernelClock> {
        let limit = if gpu.description.has_watchdog { NEW_WORK_NANOSECONDS } else { 0 };
        Ok(KernelClock { start: gpu.allocate(1)?, limit })
    }

    pub fn deadline(&self) -> Deadline {
        Deadline { start: self.start.pointer(), limit: self.limit }
    }

    /// Gives the next kernel in `stream` the whole time.
    pub fn restart(&self, stream: &Stream) -> Result<()> {
        if self.limit == 0 { Ok(()) } else { stream.fill(&self.start, 0..1, 0) }
    }
}

/// The most items for one launch, if each takes so many random `accesses` to memory. Only a watchdog limits them.
pub fn most_items(gpu: &Gpu, accesses: u64) -> u64 {
    let most = gpu.description.multiprocessors * ACCESSES_PER_MULTIPROCESSOR / accesses.max(1);
    if gpu.description.has_watchdog { most.max(1) } else { u64::MAX }
}

/// Cuts `0..items` into the ranges of launches of `most_items` each.
pub fn launches(gpu: &Gpu, items: u64, accesses: u64) -> impl Iterator<Item = Range<u64>> + use<> {
    let most = most_items(gpu, accesses);
    (0..items).step_by(most as usize).map(move |first| first..items.min(first.saturating_add(most)))
}
