//! One launch of the search on a GPU: which reads it takes, and the memory that they are searched in.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::Result;

use super::kernels::{
    PackedNode, PackedWidth, PagePool, ReadOutcome, ReadTask, Scratch, SearchBatch, TEAM_SHARED_BYTES, TEAM_WARPS,
    Targets, bounds, counter, search,
};
use super::rules::{SearchRules, SearchSettings};
use crate::fm::gpu_index::GpuIndex;
use crate::gpu::watchdog::{self, KernelClock};
use crate::gpu::{Buffer, Gpu, Grid, Stream, WARP};
use crate::seq::batch::Batch;
use crate::support::threads;

/// The most items that each buffer may hold, so that all buffers fit in half of a searcher's share of the GPU's memory.
/// The other half is for the stacks.
pub struct LaunchLimits {
    pub warps: u64,
    pub hits: u64,
    widths: usize,
    warp_hits: u64,
    /// For the bases, the tasks and the outcomes.
    read_bytes: usize,
}

impl LaunchLimits {
    pub fn of(gpu: &Gpu, share: u64) -> LaunchLimits {
        // `prepare_reads` has no deadline. For each base it steps both ends of an interval four times: twice to look
        // for a sole hit, and once each for the bounds of the read and of its seed.
        let widths_in_time = watchdog::most_items(gpu, 2 * 4);
        let nodes = share / size_of::<PackedNode>() as u64;
        LaunchLimits {
            // The widths get the most, because they limit the reads in a launch and each launch waits for its slowest
            // read.
            widths: (share / 4 / size_of::<PackedWidth>() as u64).min(widths_in_time) as usize,
            warps: share / 8 / size_of::<Scratch>() as u64,
            hits: nodes / 16,
            warp_hits: nodes / 32,
            read_bytes: share as usize / 32,
        }
    }
}

/// The reads of a launch.
pub struct LaunchTasks {
    pub tasks: Vec<ReadTask>,
    /// The part of the batch's codes that is uploaded.
    bases: Range<usize>,
    widths: usize,
    longest: usize,
    most_differences: u8,
}

impl LaunchTasks {
    /// Takes as many of the first `reads` as there is room for. They must be in ascending order.
    pub fn take(settings: &SearchSettings, batch: &Batch, reads: &[usize], limits: &LaunchLimits) -> LaunchTasks {
        const READ_BYTES: usize = size_of::<ReadTask>() + size_of::<ReadOutcome>() + size_of::<u32>();
        let first = batch.span(reads[0]).start;
        let mut taken = LaunchTasks {
            tasks: Vec::with_capacity(reads.len()),
            bases: first..first,
            widths: 0,
            longest: 0,
            most_differences: 0,
        };
        for span in reads.iter().map(|&read| batch.span(read)) {
            let read_bytes = span.end - first + taken.tasks.len() * READ_BYTES;
            if taken.widths + 2 * span.len() > limits.widths || read_bytes > limits.read_bytes {
                break;
            }
            let max_diff = settings.max_diffs[span.len()];
            taken.tasks.push(ReadTask {
                bases: (span.start - first) as u32,
                widths: taken.widths as u32,
                length: span.len() as u16,
                max_diff: max_diff.into(),
            });
            taken.bases.end = span.end;
            taken.widths += span.len() * settings.rules.roots as usize;
            taken.longest = taken.longest.max(span.len());
            taken.most_differences = taken.most_differences.max(max_diff);
        }
        taken
    }
}

/// The sizes that a launch asks for. They grow with what earlier launches turned out to need.
#[derive(Clone, Copy)]
pub struct LaunchSizes {
    pub warps: u64,
    pub teams: u64,
    pub slabs: u64,
    pub hits: u64,
}

/// The buffers of a searcher, which grow as batches need them to.
pub struct SearchBuffers {
    bases: Buffer<u8>,
    tasks: Buffer<ReadTask>,
    pub outcomes: Buffer<ReadOutcome>,
    widths: Buffer<PackedWidth>,
    scratch: Buffer<Scratch>,
    warp_hits: Buffer<PackedNode>,
    pub hits: Buffer<PackedNode>,
    heavy_tasks: Buffer<u32>,
    counters: Buffer<u64>,
    clock: KernelClock,
    /// A second stream, which reads the counters for the progress bar while the search runs.
    probe: Stream,
}

/// Which of the three target stacks each kind of child is pushed on. Kinds with equal penalties share one.
fn targets(rules: &SearchRules) -> Targets {
    let penalties = [rules.mismatch_penalty, rules.open_penalty, rules.extension_penalty];
    let target = |penalty| penalties.iter().position(|&other| other == penalty).unwrap_or(0) as u32;
    Targets {
        open: target(rules.open_penalty),
        extension: target(rules.extension_penalty),
        matched: target(0),
        single_steps: penalties.contains(&0).into(),
    }
}

/// The rounds of look-ups after which a warp leaves its read to a team of warps.
///
/// A team finishes a read sooner, but does less work for each warp. Full batches overlap and so hide each other's slow
/// reads. A team therefore pays off early only in a launch with few `reads`, such as the last one.
fn rounds_before_team(rules: &SearchRules, reads: u64) -> u64 {
    let is_full = reads >= if rules.exhaustive == 0 { 1 << 17 } else { 1 << 9 };
    if is_full { 24_000 } else { (reads / 64).max(128) }
}

/// Whether the options allow `search_usual_reads` and `search_heavy_reads`, which are compiled for these values.
fn is_usual(rules: &SearchRules) -> bool {
    [rules.roots, rules.extensions_are_differences, rules.log_gaps] == [1, 1, 0]
        && targets(rules) == Targets { open: 1, extension: 2, matched: 0, single_steps: 0 }
}

impl SearchBuffers {
    pub fn new(gpu: &Arc<Gpu>) -> Result<SearchBuffers> {
        let mut probe = Stream::new(gpu)?;
        // This upload makes the probe allocate its pinned memory now. Later, that could wait for a running kernel.
        let counters = probe.buffer_of(&[0; counter::COUNT])?;
        Ok(SearchBuffers {
            probe,
            bases: gpu.allocate(0)?,
            tasks: gpu.allocate(0)?,
            outcomes: gpu.allocate(0)?,
            widths: gpu.allocate(0)?,
            scratch: gpu.allocate(0)?,
            warp_hits: gpu.allocate(0)?,
            hits: gpu.allocate(0)?,
            heavy_tasks: gpu.allocate(0)?,
            counters,
            clock: KernelClock::new(gpu)?,
        })
    }

    /// Makes room for a launch. Growing a buffer waits for the whole device, so sizes that vary between batches are
    /// rounded up.
    pub fn reserve(
        &mut self,
        rules: &SearchRules,
        tasks: &LaunchTasks,
        sizes: LaunchSizes,
        limits: &LaunchLimits,
    ) -> Result<()> {
        let count = tasks.tasks.len();
        // With -N a read gets every hit within `max_diff`, and a short read has thousands.
        let usual_hits = if rules.exhaustive == 0 { 8 } else { 8192 };
        self.bases.reserve(tasks.bases.len().next_multiple_of(1 << 20))?;
        self.widths.reserve(tasks.widths.next_multiple_of(1 << 22).min(limits.widths))?;
        self.tasks.reserve(count)?;
        self.outcomes.reserve(count)?;
        self.heavy_tasks.reserve(count)?;
        self.scratch.reserve(sizes.warps.max(sizes.teams * TEAM_WARPS) as usize)?;
        self.warp_hits.reserve((2 * usual_hits * sizes.warps).max(1 << 22).min(limits.warp_hits) as usize)?;
        self.hits.reserve(sizes.hits.max(usual_hits * count as u64 + 4096).min(limits.hits) as usize)
    }

    pub fn upload(&self, stream: &mut Stream, batch: &Batch, tasks: &LaunchTasks) -> Result<()> {
        stream.upload(&self.bases, &batch.codes()[tasks.bases.clone()])?;
        stream.upload(&self.tasks, &tasks.tasks)?;
        stream.fill(&self.counters, 0..self.counters.len(), 0)?;
        stream.fill(&self.outcomes, 0..tasks.tasks.len(), 0)
    }

    /// Waits for the search in `stream`. Each second, tells `show` how many reads have been started.
    pub fn wait(&mut self, stream: &Stream, mut show: impl FnMut(usize) + Send) -> Result<()> {
        let (running, end) = channel::<()>();
        std::thread::scope(|scope| {
            threads::spawn_in(scope, move || {
                while end.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                    let counters = self.probe.download(&self.counters, 0..counter::COUNT);
                    counters.into_iter().for_each(|counters| show(counters[counter::TASKS_STARTED] as usize));
                }
            })?;
            let outcome = stream.sleep();
            drop(running);
            outcome
        })
    }

    /// Queues the bounds and the search of the uploaded `tasks`.
    pub fn queue(
        &self,
        stream: &Stream,
        index: &GpuIndex,
        rules: SearchRules,
        tasks: &LaunchTasks,
        LaunchSizes { warps, teams, .. }: LaunchSizes,
        pool: PagePool,
    ) -> Result<()> {
        let batch = SearchBatch {
            index: index.ranks,
            pool,
            tasks: self.tasks.pointer(),
            task_count: tasks.tasks.len() as u64,
            bases: self.bases.pointer(),
            widths: self.widths.pointer(),
            scratch: self.scratch.pointer(),
            warp_hits: self.warp_hits.pointer(),
            warp_hit_capacity: self.warp_hits.len() as u64 / warps,
            hits: self.hits.pointer(),
            hit_capacity: self.hits.len() as u64,
            outcomes: self.outcomes.pointer(),
            counters: self.counters.pointer(),
            heavy_tasks: self.heavy_tasks.pointer(),
            rounds_before_team: rounds_before_team(&rules, tasks.tasks.len() as u64),
            scores: rules.scores(tasks.most_differences) as u64,
            deadline: self.clock.deadline(),
            rules,
            targets: targets(&rules),
        };
        let roots = rules.roots as u64;
        let grid = Grid::of_threads(batch.task_count * roots);
        bounds::prepare_reads(
            stream,
            grid,
            batch.index,
            rules,
            batch.tasks,
            batch.task_count,
            batch.bases,
            batch.widths,
            batch.outcomes,
            batch.hits,
            self.counters.at(counter::HITS_STORED),
        )?;
        let shared_bytes = 4 * (batch.scores + tasks.longest as u64 * roots);
        let grid = Grid { blocks: warps, threads: WARP, shared_bytes };
        self.clock.restart(stream)?;
        if !is_usual(&rules) || shared_bytes > TEAM_SHARED_BYTES {
            return search::search_reads(stream, grid, SearchBatch { rounds_before_team: u64::MAX, ..batch });
        }
        search::search_usual_reads(stream, grid, batch)?;
        self.clock.restart(stream)?;
        search::search_heavy_reads(stream, Grid { blocks: teams, threads: TEAM_WARPS * WARP, shared_bytes }, batch)
    }
}
