//! Searches a batch on a GPU; see kernels/search.cu.
//!
//! The first pass gives every read a warp. Reads that run out of queue pages or of room for hits go into
//! further passes, with more memory or fewer warps. What even one warp cannot finish is left to the CPU.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::Settings;
use super::hits::{Ending, Hit, Hits};
use super::rules::Rules;
use super::search::SCORE_WRAP;
use crate::gpu::{Buffer, Grid, OutOfMemory, Pointer, Stream, launch};
use crate::index::device::{GpuIndex, RanksView};
use crate::seq::reads::Batch;
use crate::support::memory::{GIB, MIB};
use crate::support::monitor::Monitor;

/// Longer reads need so much shared memory that they would slow the others, so they have their own passes.
const SHORT_READ: usize = 256;
const LONGEST_READ: usize = 2048;
/// A queue entry has six bits for its opens and six for its extensions.
const MAX_GAPS: i32 = 63;
/// As `__launch_bounds__` of the kernel.
const WARPS_PER_MULTIPROCESSOR: u64 = 24;
const SLAB_PAGES: u64 = 16;
const SLAB_ENTRIES: u64 = SLAB_PAGES * 256;
/// `Scratch` in the kernel, in entries of 16 bytes.
const SCRATCH_ENTRIES: u64 = 3072 * 3 / 2 + 256;
/// The least memory that a searcher works in, and the most that helps.
pub const LEAST_BYTES: u64 = 128 * MIB;
const MOST_BYTES: u64 = 16 * GIB;

type Entry = [u32; 4];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Task {
    bases: u32,
    widths: u32,
    length: u16,
    budget: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outcome {
    status: u32,
    first_hit: u32,
    hits: u32,
}

/// Of `Status` in kernels/search_types.cuh.
const OUT_OF_PAGES: u32 = 3;

impl Outcome {
    /// `None` if the read must be searched again.
    fn ending(&self) -> Option<Ending> {
        match self.status {
            1 => Some(Ending::Whole),
            2 => Some(Ending::CutShort),
            5 => Some(Ending::RuledOut),
            _ => None,
        }
    }
}

/// `Job` in the kernel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Job {
    index: RanksView,
    pool: [Pointer; 5],
    slabs: u64,
    tasks: Pointer,
    task_count: u64,
    widths: Pointer,
    scratch: Pointer,
    warp_hits: Pointer,
    warp_hit_capacity: u64,
    hits: Pointer,
    hit_capacity: u64,
    outcomes: Pointer,
    counters: Pointer,
    scores: u64,
    rules: Rules,
    targets: [u32; 3],
    single_steps: u32,
}

fn unpack_hit(rules: &Rules, [low, high, upper, edits]: Entry) -> Hit {
    let [mismatches, opens, extensions, insertions] =
        [edits & 255, edits >> 8 & 63, edits >> 14 & 63, edits >> 20 & 127];
    Hit {
        low: u64::from(upper & 255) << 32 | u64::from(low),
        high: u64::from(upper >> 8 & 255) << 32 | u64::from(high),
        score: rules.score(mismatches as i32, opens as i32, extensions as i32),
        mismatches: mismatches as u8,
        opens: opens as u8,
        extensions: extensions as u8,
        in_second_bwt: rules.roots == 2 && edits >> 29 & 1 == 0,
        insertions: insertions as u16,
        deletions: (opens + extensions - insertions) as u16,
    }
}

/// Which of three scores an open, an extension and a match lead to. Equal penalties share one.
fn targets(rules: &Rules) -> [u32; 3] {
    let penalties = [rules.mismatch_penalty, rules.open_penalty, rules.extension_penalty];
    [rules.open_penalty, rules.extension_penalty, 0]
        .map(|own| penalties.iter().position(|&penalty| penalty == own).unwrap_or(0) as u32)
}

/// The buffers of a searcher, which grow as batches need them to.
struct Buffers {
    bases: Buffer<u8>,
    tasks: Buffer<Task>,
    outcomes: Buffer<Outcome>,
    widths: Buffer<u64>,
    scratch: Buffer<Entry>,
    warp_hits: Buffer<Entry>,
    hits: Buffer<Entry>,
    pages: Buffer<Entry>,
    /// The counters, the slabs borrowed, the bits of the taken slabs, and the links of slabs and pages.
    bookkeeping: Buffer<u32>,
}

/// The most that each buffer may hold, so that all fit in a searcher's share.
struct Limits {
    slabs: u64,
    widths: usize,
    warps: u64,
    hits: u64,
    warp_hits: u64,
    /// For the bases, the tasks and the outcomes.
    read_bytes: usize,
}

impl Limits {
    fn of(share: u64) -> Limits {
        let entries = share / size_of::<Entry>() as u64;
        Limits {
            slabs: entries / 2 / SLAB_ENTRIES / 32 * 32,
            // Widths set the reads in a launch, and each launch waits for its slowest read.
            widths: share as usize / 4 / size_of::<u64>(),
            warps: entries / 8 / SCRATCH_ENTRIES,
            hits: entries / 16,
            warp_hits: entries / 32,
            read_bytes: share as usize / 32,
        }
    }
}

pub struct GpuSearcher {
    index: Arc<GpuIndex>,
    stream: Stream,
    buffers: Option<Buffers>,
    /// The bytes that this searcher may hold.
    share: u64,
    /// What earlier passes have shown to be needed.
    slabs_per_warp: u64,
    hit_capacity: u64,
}

impl GpuSearcher {
    pub fn new(index: &Arc<GpuIndex>, share: u64) -> Result<Self> {
        let stream = Stream::new(&index.gpu)?;
        let share = share.clamp(LEAST_BYTES, MOST_BYTES);
        // Queues are longer in a larger reference, and growing the pool waits for the whole device.
        let slabs_per_warp = (index.ranks.rows >> 27).clamp(6, 24);
        Ok(GpuSearcher { index: Arc::clone(index), stream, buffers: None, share, slabs_per_warp, hit_capacity: 0 })
    }

    /// Searches `batch`, and returns the reads that are left for the CPU.
    pub fn search(
        &mut self,
        settings: &Settings,
        batch: &Batch,
        hits: &mut Hits,
        monitor: &Monitor,
    ) -> Result<Vec<usize>> {
        let rules = &settings.rules;
        let mut groups = [const { Vec::new() }; 3];
        for read in 0..batch.len() {
            let length = batch.span(read).len();
            let budget = settings.budgets[length];
            let fits = length <= LONGEST_READ
                && rules.scores(budget) <= SCORE_WRAP
                && rules.max_opens.min(budget.into()).max(rules.max_extensions) <= MAX_GAPS;
            groups[if fits { usize::from(length > SHORT_READ) } else { 2 }].push(read);
        }
        let [short, long, mut left] = groups;
        for reads in [short, long] {
            left.extend(self.run_passes(settings, batch, reads, hits, monitor)?);
        }
        Ok(left)
    }

    fn run_passes(
        &mut self,
        settings: &Settings,
        batch: &Batch,
        mut reads: Vec<usize>,
        hits: &mut Hits,
        monitor: &Monitor,
    ) -> Result<Vec<usize>> {
        let mut warps = self.index.gpu.description.multiprocessors * WARPS_PER_MULTIPROCESSOR;
        let mut tier = "finished_in_first_pass";
        while !reads.is_empty() {
            let before = (reads.len(), self.hit_capacity);
            let mut left = Vec::new();
            let mut rest = &reads[..];
            warps = warps.min(reads.len() as u64).min(Limits::of(self.share).warps);
            while !rest.is_empty() {
                match self.launch(settings, batch, rest, warps, (hits, &mut left), monitor) {
                    Ok(taken) => rest = &rest[taken..],
                    // Another job took the memory.
                    Err(error) if error.is::<OutOfMemory>() => {
                        self.buffers = None;
                        if self.share == LEAST_BYTES {
                            return Ok([&left, rest].concat());
                        }
                        self.share = (self.share / 2).max(LEAST_BYTES);
                        warps = warps.min(Limits::of(self.share).warps);
                    }
                    Err(error) => return Err(error),
                }
            }
            monitor.add(std::mem::replace(&mut tier, "finished_in_later_passes"), (reads.len() - left.len()) as u64);
            reads = left;
            reads.sort_unstable();
            if warps == 1 && (reads.len(), self.hit_capacity) == before {
                break;
            } else if self.hit_capacity == before.1 {
                warps = warps.div_ceil(4);
            }
        }
        Ok(reads)
    }

    /// Searches as many of `reads`, which ascend, as there is room for, and returns how many that is.
    /// Adds those that did not finish to `left`.
    fn launch(
        &mut self,
        settings: &Settings,
        batch: &Batch,
        reads: &[usize],
        warps: u64,
        (hits, left): (&mut Hits, &mut Vec<usize>),
        monitor: &Monitor,
    ) -> Result<usize> {
        let rules = settings.rules;
        let first_base = batch.span(reads[0]).start;
        let most = Limits::of(self.share);
        let mut tasks = Vec::with_capacity(reads.len());
        let mut widths = 0;
        let mut longest = 0;
        let mut most_differences = 0;
        for span in reads.iter().map(|&read| batch.span(read)) {
            let budget = settings.budgets[span.len()];
            if widths + 2 * span.len() > most.widths || span.end - first_base + tasks.len() * 24 > most.read_bytes {
                break;
            }
            tasks.push(Task {
                bases: (span.start - first_base) as u32,
                widths: widths as u32,
                length: span.len() as u16,
                budget: budget.into(),
            });
            widths += span.len() * rules.roots as usize;
            longest = span.len().max(longest);
            most_differences = budget.max(most_differences);
        }
        let reads = &reads[..tasks.len()];
        let count = tasks.len() as u64;
        let scores = rules.scores(most_differences) as u64;
        let bases = &batch.codes()[first_base..batch.span(reads[reads.len() - 1]).end];
        let wanted_slabs = (warps * self.slabs_per_warp).max(1024).next_multiple_of(32).min(most.slabs);
        // With -N a read has every hit within its budget, which for a short one are thousands.
        let usual_hits = if rules.exhaustive == 0 { 8 } else { 8192 };
        let wanted_hits = self.hit_capacity.max(usual_hits * count + 4096).min(most.hits);

        let gpu = &self.index.gpu;
        let buffers = match &mut self.buffers {
            Some(buffers) => buffers,
            none => none.insert(Buffers {
                bases: gpu.allocate(0)?,
                tasks: gpu.allocate(0)?,
                outcomes: gpu.allocate(0)?,
                widths: gpu.allocate(0)?,
                scratch: gpu.allocate(0)?,
                warp_hits: gpu.allocate(0)?,
                hits: gpu.allocate(0)?,
                pages: gpu.allocate(0)?,
                bookkeeping: gpu.allocate(0)?,
            }),
        };
        // Growing waits for the whole device, so sizes that vary from batch to batch are rounded up.
        gpu.reserve(&mut buffers.bases, bases.len().next_multiple_of(1 << 20))?;
        gpu.reserve(&mut buffers.widths, widths.next_multiple_of(1 << 22).min(most.widths))?;
        gpu.reserve(&mut buffers.tasks, tasks.len())?;
        gpu.reserve(&mut buffers.outcomes, tasks.len())?;
        gpu.reserve(&mut buffers.scratch, (warps * SCRATCH_ENTRIES) as usize)?;
        gpu.reserve(&mut buffers.warp_hits, (2 * usual_hits * warps).max(1 << 22).min(most.warp_hits) as usize)?;
        gpu.reserve(&mut buffers.hits, wanted_hits as usize)?;
        gpu.reserve(&mut buffers.pages, (wanted_slabs * SLAB_ENTRIES) as usize)?;
        let slabs = buffers.pages.len() / SLAB_ENTRIES as usize;
        let [borrowed, taken] = [4, 8];
        let slab_links = taken + slabs / 32;
        let page_links = taken + slabs / 32 + slabs;
        gpu.reserve(&mut buffers.bookkeeping, page_links + slabs * SLAB_PAGES as usize)?;

        let stream = &mut self.stream;
        let books = &buffers.bookkeeping;
        let job = Job {
            index: self.index.ranks,
            pool: [
                buffers.pages.pointer(),
                books.at(page_links),
                books.at(slab_links),
                books.at(taken),
                books.at(borrowed),
            ],
            slabs: slabs as u64,
            tasks: buffers.tasks.pointer(),
            task_count: count,
            widths: buffers.widths.pointer(),
            scratch: buffers.scratch.pointer(),
            warp_hits: buffers.warp_hits.pointer(),
            warp_hit_capacity: buffers.warp_hits.len() as u64 / warps,
            hits: buffers.hits.pointer(),
            hit_capacity: buffers.hits.len() as u64,
            outcomes: buffers.outcomes.pointer(),
            counters: books.pointer(),
            scores,
            rules,
            targets: targets(&rules),
            single_steps: [rules.mismatch_penalty, rules.open_penalty, rules.extension_penalty].contains(&0).into(),
        };
        stream.upload(&buffers.bases, bases)?;
        stream.upload(&buffers.tasks, &tasks)?;
        stream.fill(books, 0..slab_links, 0)?;
        stream.fill(&buffers.outcomes, 0..tasks.len(), 0)?;
        let grid = Grid::of_threads(count * rules.roots as u64);
        launch!(
            stream,
            Search::measure_widths,
            grid,
            job.index,
            rules,
            job.tasks,
            count,
            buffers.bases.pointer(),
            job.widths
        )?;
        let grid =
            Grid { blocks: warps, threads: 32, shared_bytes: 4 * (scores + longest as u64 * rules.roots as u64) };
        launch!(stream, Search::search_reads, grid, job)?;

        monitor.time("search_on_gpu.kernels", || stream.sleep())?;
        let outcomes = stream.download(&buffers.outcomes, 0..tasks.len())?;
        let finished = outcomes.iter().filter(|outcome| outcome.ending().is_some());
        let stored = finished.map(|outcome| outcome.first_hit + outcome.hits).max();
        let found = stream.download(&buffers.hits, 0..stored.unwrap_or(0) as usize)?;
        for (&read, outcome) in reads.iter().zip(&outcomes) {
            if let Some(ending) = outcome.ending() {
                let own = found[outcome.first_hit as usize..][..outcome.hits as usize].iter();
                hits.set(read, own.map(|&entry| unpack_hit(&rules, entry)), ending);
            } else {
                left.push(read);
            }
        }
        let all_hits: u64 = outcomes.iter().map(|outcome| u64::from(outcome.hits)).sum();
        if all_hits > job.hit_capacity {
            self.hit_capacity = self.hit_capacity.max((all_hits + all_hits / 4).min(most.hits));
        }
        if outcomes.iter().any(|outcome| outcome.status == OUT_OF_PAGES) {
            self.slabs_per_warp = (4 * slabs as u64 / warps).max(self.slabs_per_warp).min(most.slabs);
        }
        Ok(reads.len())
    }
}
