//! Searches a batch on a GPU; see kernels/align/search.cu.
//!
//! The first pass gives every read a warp. Reads that run out of queue pages or of room for hits go into
//! further passes, with more memory or fewer warps. What even one warp cannot finish is left to the CPU.

use std::sync::Arc;

use anyhow::Result;

use super::gpu_launch::{Buffers, Limits, Sizes, Tasks};
use super::job::Job;
use super::kernels::{MAX_GAPS, Outcome, PagePool, TEAM_WARPS, WARPS_PER_MULTIPROCESSOR, status};
use super::pages::SharedPages;
use super::search::SCORE_WRAP;
use crate::fm::gpu_index::GpuIndex;
use crate::gpu::{OutOfMemory, Stream};
use crate::support::figures::{Count, Stage};
use crate::support::memory::{GIB, MIB};

/// Longer reads need so much shared memory that they would slow the others, so they have their own passes.
const SHORT_READ: usize = 256;
const LONGEST_READ: usize = 2048;
/// The least memory that a searcher works in, and the most that helps.
pub const LEAST_BYTES: u64 = 128 * MIB;
const MOST_BYTES: u64 = 8 * GIB;
const STAGING_BYTES: usize = 4 << 20;

pub struct GpuSearcher {
    index: Arc<GpuIndex>,
    pages: Arc<SharedPages>,
    stream: Stream,
    buffers: Option<Buffers>,
    /// The bytes that this searcher may hold.
    share: u64,
    sizes: Sizes,
}

/// The reads that a launch did not finish.
#[derive(Default)]
struct Left {
    for_next_pass: Vec<usize>,
    for_cpu: Vec<usize>,
}

impl GpuSearcher {
    /// So many searchers, with `bytes` for all.
    pub fn sharing(index: &Arc<GpuIndex>, bytes: u64, count: u64) -> Result<Vec<Self>> {
        let share = (bytes / count).clamp(LEAST_BYTES, MOST_BYTES);
        let pages = Arc::new(SharedPages::new(&index.gpu, count * share / 2)?);
        let searcher = |_| {
            Ok(GpuSearcher {
                index: Arc::clone(index),
                pages: Arc::clone(&pages),
                stream: Stream::new(&index.gpu)?.staging_in(STAGING_BYTES)?,
                buffers: None,
                share,
                sizes: Sizes { warps: 0, teams: 0, slabs: 0, hits: 0 },
            })
        };
        (0..count).map(searcher).collect()
    }

    /// Searches the listed reads, which ascend, and returns those that are left for the CPU.
    pub fn search(&mut self, job: &mut Job, reads: &[usize]) -> Result<Vec<usize>> {
        let Job { settings, batch, .. } = *job;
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
        let mut left = Left { for_cpu, ..Left::default() };
        [short, long].into_iter().try_for_each(|reads| self.run_passes(job, reads, &mut left))?;
        Ok(left.for_cpu)
    }

    fn run_passes(&mut self, job: &mut Job, mut reads: Vec<usize>, left: &mut Left) -> Result<()> {
        self.sizes.warps = self.index.gpu.description.multiprocessors * WARPS_PER_MULTIPROCESSOR;
        // Queues are longer in a larger reference and with -N, and growing the pool waits for the whole device.
        let slabs_per_warp =
            (self.index.ranks.rows >> 27).clamp(6, 16) * (1 + 7 * job.settings.rules.exhaustive as u64);
        self.sizes.slabs = self.sizes.slabs.max(self.sizes.warps.min(reads.len() as u64) * slabs_per_warp);
        let mut tier = Count::FinishedInFirstPass;
        while !reads.is_empty() {
            let hit_capacity = self.sizes.hits;
            let left_before = left.for_cpu.len();
            self.sizes.warps = self.sizes.warps.min(reads.len() as u64);
            self.run_pass(job, &reads, left)?;
            let finished = reads.len() - left.for_next_pass.len() - (left.for_cpu.len() - left_before);
            job.meter.monitor.add(std::mem::replace(&mut tier, Count::FinishedInLaterPasses), finished as u64);
            reads = std::mem::take(&mut left.for_next_pass);
            if self.sizes.hits == hit_capacity {
                if self.sizes.warps == 1 && finished == 0 {
                    break;
                }
                self.sizes.warps = self.sizes.warps.div_ceil(4);
            }
        }
        left.for_cpu.extend(reads);
        Ok(())
    }

    fn run_pass(&mut self, job: &mut Job, mut reads: &[usize], left: &mut Left) -> Result<()> {
        while !reads.is_empty() {
            match self.launch(job, reads, left) {
                Ok(taken) => reads = &reads[taken..],
                // Another job took the memory.
                Err(error) if error.is::<OutOfMemory>() => {
                    self.buffers = None;
                    if self.share == LEAST_BYTES {
                        left.for_cpu.extend(std::mem::take(&mut reads));
                    }
                    self.share = (self.share / 2).max(LEAST_BYTES);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Searches as many of `reads`, which ascend, as there is room and time for, and returns how many that is.
    fn launch(&mut self, job: &mut Job, reads: &[usize], left: &mut Left) -> Result<usize> {
        let limits = Limits::of(self.share);
        let rules = job.settings.rules;
        let tasks = Tasks::take(job.settings, job.batch, reads, &limits);
        let most_warps = limits.warps.min(self.index.gpu.description.multiprocessors * WARPS_PER_MULTIPROCESSOR);
        self.sizes.warps = self.sizes.warps.min(most_warps);
        self.sizes.teams = self.sizes.warps.min(most_warps / TEAM_WARPS);
        let buffers = match &mut self.buffers {
            Some(buffers) => buffers,
            none => none.insert(Buffers::new(&self.index.gpu)?),
        };
        buffers.reserve(&rules, &tasks, self.sizes, &limits)?;
        buffers.upload(&mut self.stream, job.batch, &tasks)?;
        let mut shown = 0;
        let show = |started: usize| {
            let done = started.min(tasks.tasks.len()).saturating_sub(self.sizes.warps as usize);
            job.meter.advance(done.saturating_sub(shown));
            shown = shown.max(done);
        };
        let pool = self.pages.lend(&self.stream, self.sizes.slabs, self.sizes.warps, |pool| {
            buffers.queue(&self.stream, &self.index, rules, &tasks, self.sizes, pool)?;
            job.meter.monitor.time(Stage::SearchOnGpuKernels, || buffers.wait(&self.stream, show))
        })?;

        let mut outcomes = self.stream.download(&buffers.outcomes, 0..tasks.tasks.len())?;
        let unstarted = outcomes.iter().position(|outcome| outcome.status == status::PENDING);
        outcomes.truncate(unstarted.unwrap_or(usize::MAX).max(1));
        let sole_hits = outcomes.iter().filter(|outcome| outcome.status == status::SOLE_HIT);
        job.meter.monitor.add(Count::SoleHits, sole_hits.count() as u64);
        let finished = outcomes.iter().filter(|outcome| outcome.ending().is_some());
        job.meter.advance(finished.clone().count().saturating_sub(shown));
        let stored = finished.map(|outcome| outcome.first_hit + outcome.hits).max();
        let found = self.stream.download(&buffers.hits, 0..stored.unwrap_or(0) as usize)?;
        job.hits.reserve(found.len());
        for (&read, outcome) in reads.iter().zip(&outcomes) {
            match outcome.ending() {
                Some(ending) => {
                    let own = &found[outcome.first_hit as usize..][..outcome.hits as usize];
                    job.hits.set(read, own.iter().map(|node| node.to_hit(&rules)), ending);
                }
                None if outcome.status == status::OUT_OF_TIME => left.for_cpu.push(read),
                None => left.for_next_pass.push(read),
            }
        }
        self.sizes = grown(self.sizes, &outcomes, buffers, pool, &limits);
        Ok(outcomes.len())
    }
}

/// The sizes that would have let more of these reads finish.
fn grown(mut sizes: Sizes, outcomes: &[Outcome], buffers: &Buffers, pool: PagePool, limits: &Limits) -> Sizes {
    let all_hits: u64 = outcomes.iter().map(|outcome| u64::from(outcome.hits)).sum();
    if all_hits > buffers.hits.len() as u64 {
        sizes.hits = sizes.hits.max((all_hits + all_hits / 4).min(limits.hits));
    }
    if outcomes.iter().any(|outcome| outcome.status == status::OUT_OF_PAGES) {
        sizes.slabs = 3 * pool.slabs;
    }
    sizes
}
