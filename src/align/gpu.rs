//! Searches a batch on a GPU; see kernels/search.cu.
//!
//! The first pass gives every read a warp. Reads that run out of queue pages or of room for hits go into
//! further passes, with more memory or fewer warps. What even one warp cannot finish is left to the CPU.

use std::sync::Arc;

use anyhow::Result;

use super::gpu_launch::{Buffers, Limits, Sizes, Tasks};
use super::hits::{Hits, Meter};
use super::kernels::{MAX_GAPS, Outcome, WARPS_PER_MULTIPROCESSOR, status};
use super::rules::Settings;
use super::search::SCORE_WRAP;
use crate::fm::gpu_index::GpuIndex;
use crate::gpu::{OutOfMemory, Stream};
use crate::seq::batch::Batch;
use crate::support::figures::{Count, Stage};
use crate::support::memory::{GIB, MIB};

/// Longer reads need so much shared memory that they would slow the others, so they have their own passes.
const SHORT_READ: usize = 256;
const LONGEST_READ: usize = 2048;
/// The least memory that a searcher works in, and the most that helps.
pub const LEAST_BYTES: u64 = 128 * MIB;
const MOST_BYTES: u64 = 16 * GIB;

pub struct GpuSearcher {
    index: Arc<GpuIndex>,
    stream: Stream,
    buffers: Option<Buffers>,
    /// The bytes that this searcher may hold.
    share: u64,
    sizes: Sizes,
}

/// A batch while it is searched.
struct Progress<'a> {
    settings: &'a Settings,
    batch: &'a Batch,
    hits: &'a mut Hits,
    meter: &'a Meter<'a>,
    /// The reads for the next pass, and those for the CPU.
    unfinished: Vec<usize>,
    for_cpu: Vec<usize>,
}

impl GpuSearcher {
    pub fn new(index: &Arc<GpuIndex>, share: u64) -> Result<Self> {
        // Queues are longer in a larger reference, and growing the pool waits for the whole device.
        let sizes = Sizes { warps: 0, slabs_per_warp: (index.ranks.rows >> 27).clamp(6, 24), hits: 0 };
        let share = share.clamp(LEAST_BYTES, MOST_BYTES);
        Ok(GpuSearcher { index: Arc::clone(index), stream: Stream::new(&index.gpu)?, buffers: None, share, sizes })
    }

    /// Searches the listed reads of `batch`, which ascend, and returns those that are left for the CPU.
    pub fn search(
        &mut self,
        settings: &Settings,
        batch: &Batch,
        reads: &[usize],
        hits: &mut Hits,
        meter: &Meter,
    ) -> Result<Vec<usize>> {
        let rules = &settings.rules;
        let mut groups = [const { Vec::new() }; 3];
        for &read in reads {
            let length = batch.span(read).len();
            let budget = settings.budgets[length];
            let fits = length <= LONGEST_READ
                && rules.scores(budget) <= SCORE_WRAP
                && rules.max_opens.min(budget.into()).max(rules.max_extensions) <= MAX_GAPS as i32;
            groups[if fits { usize::from(length > SHORT_READ) } else { 2 }].push(read);
        }
        let [short, long, for_cpu] = groups;
        let mut progress = Progress { settings, batch, hits, meter, unfinished: Vec::new(), for_cpu };
        [short, long].into_iter().try_for_each(|reads| self.run_passes(reads, &mut progress))?;
        Ok(progress.for_cpu)
    }

    fn run_passes(&mut self, mut reads: Vec<usize>, progress: &mut Progress) -> Result<()> {
        self.sizes.warps = self.index.gpu.description.multiprocessors * WARPS_PER_MULTIPROCESSOR;
        let mut tier = Count::FinishedInFirstPass;
        while !reads.is_empty() {
            let hit_capacity = self.sizes.hits;
            let left_before = progress.for_cpu.len();
            self.sizes.warps = self.sizes.warps.min(reads.len() as u64);
            self.run_pass(&reads, progress)?;
            let finished = reads.len() - progress.unfinished.len() - (progress.for_cpu.len() - left_before);
            progress.meter.monitor.add(std::mem::replace(&mut tier, Count::FinishedInLaterPasses), finished as u64);
            reads = std::mem::take(&mut progress.unfinished);
            if self.sizes.hits == hit_capacity {
                if self.sizes.warps == 1 && finished == 0 {
                    break;
                }
                self.sizes.warps = self.sizes.warps.div_ceil(4);
            }
        }
        progress.for_cpu.extend(reads);
        Ok(())
    }

    fn run_pass(&mut self, mut reads: &[usize], progress: &mut Progress) -> Result<()> {
        while !reads.is_empty() {
            match self.launch(reads, progress) {
                Ok(taken) => reads = &reads[taken..],
                // Another job took the memory.
                Err(error) if error.is::<OutOfMemory>() => {
                    self.buffers = None;
                    if self.share == LEAST_BYTES {
                        progress.for_cpu.extend(std::mem::take(&mut reads));
                    }
                    self.share = (self.share / 2).max(LEAST_BYTES);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Searches as many of `reads`, which ascend, as there is room and time for, and returns how many that is.
    fn launch(&mut self, reads: &[usize], progress: &mut Progress) -> Result<usize> {
        let limits = Limits::of(self.share);
        let rules = progress.settings.rules;
        let tasks = Tasks::take(progress.settings, progress.batch, reads, &limits);
        self.sizes.warps = self.sizes.warps.min(limits.warps);
        let buffers = match &mut self.buffers {
            Some(buffers) => buffers,
            none => none.insert(Buffers::new(&self.index.gpu)?),
        };
        buffers.reserve(&rules, &tasks, self.sizes, &limits)?;
        buffers.upload(&mut self.stream, progress.batch, &tasks)?;
        buffers.queue(&self.stream, &self.index, rules, &tasks, self.sizes.warps)?;
        let mut shown = 0;
        let show = |started: usize| {
            let done = started.min(tasks.tasks.len()).saturating_sub(self.sizes.warps as usize);
            progress.meter.advance(done.saturating_sub(shown));
            shown = shown.max(done);
        };
        progress.meter.monitor.time(Stage::SearchOnGpuKernels, || buffers.wait(&self.stream, show))?;

        let mut outcomes = self.stream.download(&buffers.outcomes, 0..tasks.tasks.len())?;
        if self.index.gpu.description.has_watchdog {
            outcomes.truncate(outcomes.partition_point(|outcome| outcome.status != status::PENDING).max(1));
        }
        let finished = outcomes.iter().filter(|outcome| outcome.ending().is_some());
        progress.meter.advance(finished.clone().count().saturating_sub(shown));
        let stored = finished.map(|outcome| outcome.first_hit + outcome.hits).max();
        let found = self.stream.download(&buffers.hits, 0..stored.unwrap_or(0) as usize)?;
        for (&read, outcome) in reads.iter().zip(&outcomes) {
            match outcome.ending() {
                Some(ending) => {
                    let own = &found[outcome.first_hit as usize..][..outcome.hits as usize];
                    progress.hits.set(read, own.iter().map(|node| node.to_hit(&rules)), ending);
                }
                None if outcome.status == status::OUT_OF_TIME => progress.for_cpu.push(read),
                None => progress.unfinished.push(read),
            }
        }
        self.sizes = grown(self.sizes, &outcomes, buffers, &limits);
        Ok(outcomes.len())
    }
}

/// The sizes that would have let more of these reads finish.
fn grown(mut sizes: Sizes, outcomes: &[Outcome], buffers: &Buffers, limits: &Limits) -> Sizes {
    let all_hits: u64 = outcomes.iter().map(|outcome| u64::from(outcome.hits)).sum();
    if all_hits > buffers.hits.len() as u64 {
        sizes.hits = sizes.hits.max((all_hits + all_hits / 4).min(limits.hits));
    }
    if outcomes.iter().any(|outcome| outcome.status == status::OUT_OF_PAGES) {
        sizes.slabs_per_warp = (4 * buffers.slabs() as u64 / sizes.warps).max(sizes.slabs_per_warp).min(limits.slabs);
    }
    sizes
}
