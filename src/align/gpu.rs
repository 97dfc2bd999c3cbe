//! Searches a batch on a GPU; the kernels are in kernels/align.
//!
//! The first pass runs as many warps as the card holds, each on one read at a time. Reads that run out of pages for
//! their stacks, or of room for their hits, go into further passes with more memory or fewer warps. What even a lone
//! warp cannot finish is left to the CPU.

use std::sync::Arc;

use anyhow::Result;

use super::gpu_launch::{LaunchLimits, LaunchSizes, LaunchTasks, SearchBuffers};
use super::hits::{Hit, LEAST_LISTED_HITS, PLANNED_HITS_PER_READ};
use super::job::BatchSearch;
use super::kernels::{MAX_GAPS, PackedNode, PagePool, ReadOutcome, TEAM_WARPS, WARPS_PER_MULTIPROCESSOR, status};
use super::pages::SharedPages;
use super::search::SCORE_WRAP;
use crate::fm::gpu_index::GpuIndex;
use crate::gpu::{OutOfMemory, Stream};
use crate::support::figures::{Count, Stage};
use crate::support::memory::{GIB, MIB};
use crate::support::passes::{Passes, Unfinished, run_in_passes};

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
    buffers: Option<SearchBuffers>,
    /// The bytes that this searcher may hold.
    share: u64,
    sizes: LaunchSizes,
}

/// The passes over some reads of one batch.
struct GpuSearchPasses<'a, 'b> {
    searcher: &'a mut GpuSearcher,
    job: &'a mut BatchSearch<'b>,
    /// The room for hits that the current pass started with.
    hit_capacity: u64,
}

impl Passes<usize> for GpuSearchPasses<'_, '_> {
    fn launch(&mut self, reads: &[usize], unfinished: &mut Unfinished<usize>) -> Result<usize> {
        let searcher = &mut *self.searcher;
        loop {
            match searcher.launch(self.job, reads, unfinished) {
                // Another job took the memory.
                Err(error) if error.is::<OutOfMemory>() => searcher.buffers = None,
                outcome => return outcome,
            }
            if searcher.share == LEAST_BYTES {
                unfinished.given_up.extend(reads);
                return Ok(reads.len());
            }
            searcher.share = (searcher.share / 2).max(LEAST_BYTES);
        }
    }

    /// A larger buffer for hits may be enough. Otherwise fewer warps share the pages and that buffer.
    fn make_room(&mut self, tried: usize, crowded: usize) -> bool {
        let sizes = &mut self.searcher.sizes;
        if std::mem::replace(&mut self.hit_capacity, sizes.hits) == sizes.hits {
            if sizes.warps == 1 && crowded == tried {
                return false;
            }
            sizes.warps = sizes.warps.div_ceil(4);
        }
        sizes.warps = sizes.warps.min(crowded as u64);
        true
    }
}

impl GpuSearcher {
    /// Makes `count` searchers that divide `bytes` of the GPU's memory among them.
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
                sizes: LaunchSizes { warps: 0, teams: 0, slabs: 0, hits: 0 },
            })
        };
        (0..count).map(searcher).collect()
    }

    /// Searches the listed reads, which must be in ascending order, and returns those that are left for the CPU.
    pub fn search(&mut self, job: &mut BatchSearch, reads: &[usize]) -> Result<Vec<usize>> {
        let BatchSearch { settings, batch, .. } = *job;
        let rules = &settings.rules;
        let mut groups = [const { Vec::new() }; 3];
        for &read in reads {
            let length = batch.span(read).len();
            let max_diff = settings.max_diffs[length];
            let fits = length <= LONGEST_READ
                && rules.scores(max_diff) <= SCORE_WRAP
                && rules.max_opens.min(max_diff.into()).max(rules.max_extensions) <= MAX_GAPS as i32;
            groups[if fits { usize::from(length > SHORT_READ) } else { 2 }].push(read);
        }
        let [short, long, mut for_cpu] = groups;
        for reads in [short, long].into_iter().filter(|reads| !reads.is_empty()) {
            for_cpu.extend(self.search_group(job, reads)?);
        }
        Ok(for_cpu)
    }

    /// The same for reads of like lengths.
    fn search_group(&mut self, job: &mut BatchSearch, reads: Vec<usize>) -> Result<Vec<usize>> {
        let count = reads.len() as u64;
        self.sizes.warps = count.min(self.index.gpu.description.multiprocessors * WARPS_PER_MULTIPROCESSOR);
        // Stacks are deeper in a larger reference and with -N, and growing the pool waits for the whole device.
        let slabs_per_warp =
            (self.index.ranks.rows >> 27).clamp(6, 16) * (1 + 7 * job.settings.rules.exhaustive as u64);
        self.sizes.slabs = self.sizes.slabs.max(self.sizes.warps * slabs_per_warp);
        let monitor = job.meter.monitor;
        let retried =
            run_in_passes(&mut GpuSearchPasses { hit_capacity: self.sizes.hits, searcher: self, job }, reads)?;
        let later = retried.finished_later.len() as u64;
        monitor.add(Count::FinishedInFirstPass, count - later - retried.given_up.len() as u64);
        if later > 0 {
            monitor.add(Count::FinishedInLaterPasses, later);
        }
        Ok(retried.given_up)
    }

    /// Searches as many of `reads`, which ascend, as there is room and time for, and returns how many that is.
    fn launch(&mut self, job: &mut BatchSearch, reads: &[usize], unfinished: &mut Unfinished<usize>) -> Result<usize> {
        let limits = LaunchLimits::of(&self.index.gpu, self.share);
        let rules = job.settings.rules;
        let tasks = LaunchTasks::take(job.settings, job.batch, reads, &limits);
        let most_warps = limits.warps.min(self.index.gpu.description.multiprocessors * WARPS_PER_MULTIPROCESSOR);
        self.sizes.warps = self.sizes.warps.min(most_warps);
        self.sizes.teams = self.sizes.warps.min(most_warps / TEAM_WARPS);
        let buffers = match &mut self.buffers {
            Some(buffers) => buffers,
            none => none.insert(SearchBuffers::new(&self.index.gpu)?),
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
        // Warps take the reads in order. They stop early if the pool of pages must grow or the time is up.
        let unstarted = outcomes.iter().position(|outcome| outcome.status == status::PENDING);
        outcomes.truncate(unstarted.unwrap_or(usize::MAX).max(1));
        let sole_hits = outcomes.iter().filter(|outcome| outcome.status == status::SOLE_HIT);
        job.meter.monitor.add(Count::SoleHits, sole_hits.count() as u64);
        let mut finished = Vec::with_capacity(outcomes.len());
        for (place, (&read, outcome)) in (0..).zip(reads.iter().zip(&outcomes)) {
            match outcome.ending() {
                Some(_) => finished.push(place),
                None if outcome.status == status::OUT_OF_TIME => unfinished.given_up.push(read),
                None => unfinished.crowded.push(read),
            }
        }
        job.meter.advance(finished.len().saturating_sub(shown));
        collect_hits(&mut self.stream, buffers, job, reads, &outcomes, finished)?;
        self.sizes = grown(self.sizes, &outcomes, buffers, pool, &limits);
        Ok(outcomes.len())
    }
}

/// Downloads the hits of the `finished` places among `reads`, in pieces that the batch's loan has room for.
fn collect_hits(
    stream: &mut Stream,
    buffers: &SearchBuffers,
    job: &mut BatchSearch,
    reads: &[usize],
    outcomes: &[ReadOutcome],
    mut finished: Vec<u32>,
) -> Result<()> {
    let stored_at = |place: u32| {
        let ReadOutcome { first_hit, hits, .. } = outcomes[place as usize];
        first_hit as usize..first_hit as usize + hits as usize
    };
    let stored = finished.iter().map(|&place| stored_at(place).end).fold(0, usize::max);
    let planned = PLANNED_HITS_PER_READ * job.batch.len() * size_of::<Hit>() / size_of::<PackedNode>();
    let most = planned.max(16 * LEAST_LISTED_HITS);
    if stored > most {
        finished.sort_unstable_by_key(|&place| stored_at(place).start);
    }
    let mut held = 0..stored.min(most);
    let mut piece = stream.download(&buffers.hits, held.clone())?;
    for place in finished {
        let read = reads[place as usize];
        job.hits.begin(read, outcomes[place as usize].ending().expect("the read is finished"));
        let mut wanted = stored_at(place);
        while !wanted.is_empty() {
            if wanted.start >= held.end {
                held = wanted.start..stored.min(wanted.start + most);
                piece = stream.download(&buffers.hits, held.clone())?;
            }
            let nodes = &piece[wanted.start - held.start..wanted.end.min(held.end) - held.start];
            job.hits.append(read, nodes.iter().map(|node| node.to_hit(&job.settings.rules)));
            wanted.start += nodes.len();
        }
    }
    Ok(())
}

/// The sizes for later launches, raised where this one ran out of room for hits or of pages.
fn grown(
    mut sizes: LaunchSizes,
    outcomes: &[ReadOutcome],
    buffers: &SearchBuffers,
    pool: PagePool,
    limits: &LaunchLimits,
) -> LaunchSizes {
    let all_hits: u64 = outcomes.iter().map(|outcome| u64::from(outcome.hits)).sum();
    if all_hits > buffers.hits.len() as u64 {
        sizes.hits = sizes.hits.max((all_hits + all_hits / 4).min(limits.hits));
    }
    if outcomes.iter().any(|outcome| outcome.status == status::OUT_OF_PAGES) {
        sizes.slabs = 3 * pool.slabs;
    }
    sizes
}
