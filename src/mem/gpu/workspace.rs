//! A CUDA stream with its buffers, and the kernels of one launch of `find` or `finish` in them.

use std::sync::Arc;

use anyhow::Result;

use super::kernels::*;
use super::reference::GpuReference;
use super::store::{self, RegionStore, StoredRegions};
use crate::gpu::interface::{THREADS, WARP};
use crate::gpu::watchdog::KernelClock;
use crate::gpu::{Buffer, Grid, Stream};
use crate::mem::alignment::{Alignment, Finished, Pairing};
use crate::mem::chunk::{Fragment, Lists, NO_MATE, ReadChunk, Span};
use crate::mem::estimate::UniqueHit;
use crate::mem::insert_size::InsertSizes;
use crate::mem::options::MemParameters;
use crate::mem::region::Region;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;

/// The room in the table of insert-size bonuses, which has an entry for each distance of a proper pair in each
/// orientation.
pub const MOST_DISTANCES: usize = 1 << 17;

/// The least and the most pinned memory that transfers pass through. It is small because pinning is slow, and so that
/// it stays in the CPU's cache.
const STAGING_BYTES: [usize; 2] = [4 << 10, 2 << 20];

/// The number of items that each buffer of a workspace has room for.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub reads: usize,
    pub bases: usize,
    pub regions: usize,
    slots: usize,
    alignments: usize,
    operations: usize,
    /// The memory that `find`'s kernels allocate from. `finish` has no seed slots, and adds their memory to its arena.
    arena_bytes: usize,
}

impl Capacity {
    /// The buffers are sized in these proportions, which are those of human reads of 150 bases with some to spare.
    const OF_A_READ: Capacity =
        Capacity { reads: 1, bases: 192, regions: 32, slots: 56, alignments: 4, operations: 16, arena_bytes: 1536 };

    /// The largest capacity whose buffers add up to at most `bytes`.
    pub(super) fn within(bytes: u64) -> Capacity {
        let Capacity { bases, regions, slots, alignments, operations, arena_bytes, .. } = Capacity::OF_A_READ;
        let own = 3 * size_of::<Span>()
            + 1
            + 2 * size_of::<u32>()
            + size_of::<ReadState>()
            + size_of::<UniqueHit>()
            + CLASSES * size_of::<u32>()
            + size_of::<RegionList>()
            + size_of::<Fragment>()
            + size_of::<Pairing>();
        let each = own
            + bases
            + arena_bytes
            + regions * size_of::<Region>()
            + slots * (SLOT_BYTES + size_of::<u64>() + size_of::<ChainTask>())
            + alignments * size_of::<Alignment>()
            + operations * size_of::<u32>();
        let reads =
            (bytes as usize - MOST_DISTANCES * size_of::<f64>() - size_of::<LaunchCounters>() - size_of::<u64>())
                / each;
        Capacity {
            reads,
            bases: reads * bases,
            regions: reads * regions,
            slots: reads * slots,
            alignments: reads * alignments,
            operations: reads * operations,
            arena_bytes: reads * arena_bytes,
        }
    }
}

/// What a launch of `find` gives for each read. A `failure` is 0 if the read was finished.
pub struct FoundInLaunch {
    pub spans: Vec<Span>,
    pub hits: Vec<UniqueHit>,
    pub failures: Vec<u8>,
    /// The number of regions, which stay in the workspace until its next launch.
    pub regions: usize,
}

pub struct MemWorkspace {
    stream: Stream,
    clock: KernelClock,
    reference: Arc<GpuReference>,
    pub store: Arc<RegionStore>,
    parameters: MemParameters,
    monitor: Arc<Monitor>,
    capacity: Capacity,
    /// The reads that a launch of `find` has room for, if they are like those of the last chunk.
    fitting_reads: usize,
    counters: Buffer<LaunchCounters>,
    codes: Buffer<u8>,
    /// Where each read's codes, regions and alignments lie in their buffers.
    spans: [Buffer<Span>; 3],
    failures: Buffer<u8>,
    min_filter_scores: Buffer<i32>,
    states: Buffer<ReadState>,
    listed: Buffer<u32>,
    rows: Buffer<u64>,
    jobs: Buffer<ChainTask>,
    scratch: Buffer<u8>,
    regions: Buffer<Region>,
    hits: Buffer<UniqueHit>,
    bonuses: Buffer<f64>,
    mates: Buffer<u32>,
    lists: Buffer<RegionList>,
    fragments: Buffer<Fragment>,
    pairings: Buffer<Pairing>,
    alignments: Buffer<Alignment>,
    operations: Buffer<u32>,
}

/// Copies lists to the start of `buffer`, one after another, and their spans to `spans`.
fn upload_lists<'a, T: bytemuck::Pod>(
    stream: &mut Stream,
    buffer: &Buffer<T>,
    spans: &Buffer<Span>,
    mut lists: impl Iterator<Item = &'a [T]> + Clone,
) -> Result<()> {
    let mut total = 0;
    let place = |list: &[T]| {
        total += list.len();
        Span::of(total - list.len()..total)
    };
    stream.upload(spans, &lists.clone().map(place).collect::<Vec<_>>())?;
    let mut rest: &[T] = &[];
    stream.upload_with(buffer, 0..total, |_, mut piece| {
        while !piece.is_empty() {
            if rest.is_empty() {
                rest = lists.next().expect("the lists were counted");
            }
            let count = rest.len().min(piece.len());
            let (source, later) = rest.split_at(count);
            piece.split_off_mut(..count).expect("it is no longer than the piece").copy_from_slice(source);
            rest = later;
        }
        Ok(())
    })
}

impl MemWorkspace {
    pub fn new(
        reference: &Arc<GpuReference>,
        store: &Arc<RegionStore>,
        parameters: MemParameters,
        monitor: &Arc<Monitor>,
        bytes: u64,
    ) -> Result<MemWorkspace> {
        let gpu = &reference.index.gpu;
        let capacity = Capacity::within(bytes);
        let Capacity { reads, slots, .. } = capacity;
        let staging_bytes = (2 * capacity.bases).next_power_of_two().clamp(STAGING_BYTES[0], STAGING_BYTES[1]);
        Ok(MemWorkspace {
            stream: Stream::new(gpu)?.staging_in(staging_bytes)?,
            clock: KernelClock::new(gpu)?,
            reference: Arc::clone(reference),
            store: Arc::clone(store),
            parameters,
            monitor: Arc::clone(monitor),
            capacity,
            fitting_reads: reads,
            counters: gpu.allocate(1)?,
            codes: gpu.allocate(capacity.bases)?,
            spans: [gpu.allocate(reads)?, gpu.allocate(reads)?, gpu.allocate(reads)?],
            failures: gpu.allocate(reads)?,
            min_filter_scores: gpu.allocate(reads)?,
            states: gpu.allocate(reads)?,
            listed: gpu.allocate(CLASSES * reads)?,
            rows: gpu.allocate(slots)?,
            jobs: gpu.allocate(slots)?,
            scratch: gpu.allocate(capacity.arena_bytes + slots * SLOT_BYTES)?,
            regions: gpu.allocate(capacity.regions)?,
            hits: gpu.allocate(reads)?,
            bonuses: gpu.allocate(MOST_DISTANCES)?,
            mates: gpu.allocate(reads)?,
            lists: gpu.allocate(reads)?,
            fragments: gpu.allocate(reads)?,
            pairings: gpu.allocate(reads)?,
            alignments: gpu.allocate(capacity.alignments)?,
            operations: gpu.allocate(capacity.operations)?,
        })
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// The reads of each of as few equal launches of `find` as have room for `reads`. Bisulfite reads, for one, have
    /// several times the seeds that the buffers are proportioned for.
    pub fn reads_per_launch(&self, reads: usize) -> usize {
        reads.div_ceil(reads.div_ceil(self.fitting_reads).max(1))
    }

    /// Learns from the `counters` of a launch that tried so many `reads` for the first time.
    fn note_demand(&mut self, reads: usize, counters: &LaunchCounters) {
        let Capacity { slots, regions, arena_bytes, .. } = self.capacity;
        let demands = [(counters.slots, slots), (counters.regions, regions), (counters.arena, arena_bytes)];
        let fitting = demands.map(|(wanted, room)| reads * room / (wanted as usize).max(1) * 15 / 16);
        self.fitting_reads =
            fitting.into_iter().fold(self.capacity.reads, usize::min).max(self.capacity.reads / 16 + 1);
    }

    /// Uploads the reads, and clears the counters and the failures. This follows all other
    /// uploads, because clearing waits for the kernels of other streams, and an upload after it would spin meanwhile.
    fn start(&mut self, chunk: &ReadChunk, reads: &[u32], arena_bytes: usize) -> Result<MemLaunch> {
        let MemWorkspace { stream, codes, spans, failures, counters, .. } = self;
        upload_lists(stream, codes, &spans[0], reads.iter().map(|&read| chunk.codes(read)))?;
        stream.fill(counters, 0..1, 0)?;
        stream.fill(failures, 0..reads.len(), 0)?;
        Ok(MemLaunch {
            parameters: self.parameters,
            count: reads.len() as u32,
            strands: self.reference.strands,
            codes: codes.pointer(),
            reads: spans[0].pointer(),
            failures: failures.pointer(),
            counters: counters.pointer(),
            arena: self.scratch.pointer(),
            arena_bytes: arena_bytes as u64,
            deadline: self.clock.deadline(),
        })
    }

    /// The stream, for one kernel that checks the deadline.
    fn timed(&self) -> Result<&Stream> {
        self.clock.restart(&self.stream).map(|()| &self.stream)
    }

    /// Waits for the kernels that `queue` queues, and gives the counters as they leave them.
    fn run(&mut self, stage: Stage, queue: impl FnOnce(&MemWorkspace) -> Result<()>) -> Result<LaunchCounters> {
        let monitor = Arc::clone(&self.monitor);
        monitor.time(stage, || {
            queue(self)?;
            self.stream.sleep()?;
            Ok(self.stream.download(&self.counters, 0..1)?[0])
        })
    }

    pub fn find(&mut self, chunk: &ReadChunk, reads: &[u32], is_first_try: bool) -> Result<FoundInLaunch> {
        let monitor = Arc::clone(&self.monitor);
        let reference = Arc::clone(&self.reference);
        let GpuReference { index, kmers, .. } = &*reference;
        let launch = monitor.time(Stage::Upload, || {
            let least = |&read: &u32| self.parameters.min_filter_score(chunk.codes(read).len()).unwrap_or(-1);
            self.stream.upload(&self.min_filter_scores, &reads.iter().map(least).collect::<Vec<_>>())?;
            self.start(chunk, reads, self.capacity.arena_bytes)
        })?;
        self.stream.fill(&self.spans[1], 0..reads.len(), 0)?;
        self.stream.fill(&self.hits, 0..reads.len(), 0)?;
        let count = reads.len() as u64;
        let slots = SeedSlots {
            states: self.states.pointer(),
            listed: self.listed.pointer(),
            rows: self.rows.pointer(),
            jobs: self.jobs.pointer(),
            memory: self.scratch.at(self.capacity.arena_bytes),
            capacity: self.capacity.slots as u64,
        };
        let least_scores = self.min_filter_scores.pointer();
        let output = RegionLists {
            regions: self.regions.pointer(),
            spans: self.spans[1].pointer(),
            hits: self.hits.pointer(),
            capacity: self.regions.len() as u64,
        };
        let seed = |own: &MemWorkspace| {
            mem_seeds::seed_reads(own.timed()?, a_thread_each(count), index.ranks, launch, slots, *kmers, least_scores)
        };
        let seeded = self.run(Stage::Seed, seed)?;
        let rows = seeded.slots.min(slots.capacity);
        // A read of a lone class has a whole warp.
        let threads = count + (WARP - 1) * u64::from(seeded.classes[LONE_CLASS..].iter().sum::<u32>());
        self.run(Stage::Locate, |own| {
            index.launches_of_walks(rows).try_for_each(|part| {
                let (rows, count) = (own.rows.at(part.start as usize), part.end - part.start);
                let grid = index.gpu.striding(count);
                mem_seeds::locate_seeds(&own.stream, grid, index.ranks, index.samples[0], rows, count)
            })
        })?;
        let jobs = self
            .run(Stage::Chain, |own| mem_chains::chain_reads(own.timed()?, a_thread_each(threads), launch, slots))?
            .jobs;
        let longest = reads.iter().map(|&read| chunk.codes(read).len()).fold(0, usize::max);
        let counters = self.run(Stage::Extend, |own| {
            if longest * launch.parameters.scoring.matched as usize <= PACKED_SCORE {
                let cells = (longest + 1).saturating_sub(launch.parameters.min_seed_length as usize) as u64;
                let grid = Grid {
                    blocks: jobs.div_ceil(WARP),
                    threads: WARP,
                    shared_bytes: WARP * cells * size_of::<u32>() as u64,
                };
                let tiles = Grid { blocks: jobs.div_ceil(ORDERED_JOBS), threads: THREADS, shared_bytes: 0 };
                mem_regions::order_jobs(&own.stream, tiles, launch, slots, jobs)?;
                mem_regions::extend_by_threads(own.timed()?, grid, launch, slots, jobs)?;
            } else {
                mem_regions::extend_by_warps(own.timed()?, a_warp_each(jobs), launch, slots, jobs)?;
            }
            mem_regions::find_regions(own.timed()?, a_warp_each(count), launch, slots, output)
        })?;
        if is_first_try {
            self.note_demand(reads.len(), &counters);
        }
        monitor.time(Stage::Download, || {
            Ok(FoundInLaunch {
                spans: self.stream.download(&self.spans[1], 0..reads.len())?,
                hits: self.stream.download(&self.hits, 0..reads.len())?,
                failures: self.stream.download(&self.failures, 0..reads.len())?,
                regions: counters.regions.min(output.capacity) as usize,
            })
        })
    }

    /// Moves the `count` regions of the last launch to the store, if that has room.
    pub fn store_regions(&self, count: usize) -> Result<Option<StoredRegions>> {
        let Some(stored) = self.store.take(count) else { return Ok(None) };
        self.stream.copy(&self.regions, &self.store.regions, stored.range.clone())?;
        // Another stream may be the next to read them.
        self.stream.sleep().map(|()| Some(stored))
    }

    pub fn download_regions(&mut self, count: usize) -> Result<Vec<Region>> {
        self.monitor.time(Stage::Download, || self.stream.download(&self.regions, 0..count))
    }

    pub fn fetch(&mut self, stored: &[StoredRegions], spans: &[Span]) -> Result<Lists<Region>> {
        self.monitor.time(Stage::Download, || store::fetch(&mut self.stream, stored, spans))
    }

    /// Uploads the bonus of every proper distance, because the GPU's `erfc` and logarithm may round differently from
    /// the host's.
    fn upload_sizes(&mut self, sizes: &InsertSizes) -> Result<SizeTables> {
        let mut tables = SizeTables::default();
        let mut bonuses = Vec::new();
        for (orientation, size) in
            sizes.iter().enumerate().filter_map(|(orientation, size)| Some((orientation, (*size)?)))
        {
            tables.bonuses[orientation] = self.bonuses.at(bonuses.len());
            tables.least[orientation] = size.least;
            tables.most[orientation] = size.most;
            tables.in_use |= 1 << orientation;
            bonuses.extend(
                (size.least..=size.most).map(|distance| size.bonus(distance.into(), self.parameters.scoring.matched)),
            );
        }
        self.stream.upload(&self.bonuses, &bonuses).map(|()| tables)
    }

    fn rescue(&mut self, launch: MemLaunch, sizes: SizeTables, input: FoundRegions) -> Result<()> {
        /// The windows that a warp searches at once.
        const WINDOWS: u64 = 4;
        // The seeds' rows are not in use now.
        let (reads, grid) = (launch.count as usize, a_warp_each(launch.count.into()));
        let capacity = (self.rows.len() - reads) as u64;
        let plans = RescuePlans { attempts: self.rows.pointer(), planned: self.rows.at(reads), capacity };
        let plan = |own: &MemWorkspace| mem_rescue::plan_rescues(own.timed()?, grid, launch, sizes, input, plans);
        let planned = self.run(Stage::Rescue, plan)?.jobs.min(capacity);
        let search = |own: &MemWorkspace| {
            mem_rescue::search_windows(own.timed()?, a_warp_each(planned.div_ceil(WINDOWS)), launch, plans, planned)?;
            mem_rescue::rescue_reads(own.timed()?, grid, launch, sizes, input, plans)
        };
        self.run(Stage::Rescue, search).map(drop)
    }

    /// The alignments of each of `fragments`, and each fragment's `failure`, which is 0 if it was finished.
    pub fn finish(
        &mut self,
        sizes: &InsertSizes,
        chunk: &ReadChunk,
        found: &Lists<Region>,
        is_stored: bool,
        fragments: &[u32],
    ) -> Result<(Finished, Vec<u8>)> {
        let monitor = Arc::clone(&self.monitor);
        let mut reads = Vec::new();
        let mut mates = Vec::new();
        let renumber = |&fragment: &u32| {
            let fragment = chunk.fragments[fragment as usize];
            let first = reads.len() as u32;
            let second = if fragment.is_pair() { first + 1 } else { NO_MATE };
            reads.extend_from_slice(fragment.members());
            mates.extend_from_slice(&[second, first][..fragment.members().len()]);
            Fragment { reads: [first, second], ..fragment }
        };
        let fragments: Vec<_> = fragments.iter().map(renumber).collect();
        let (launch, sizes) = monitor.time(Stage::Upload, || {
            if is_stored {
                let spans: Vec<_> = reads.iter().map(|&read| found.spans[read as usize]).collect();
                self.stream.upload(&self.spans[1], &spans)?;
            } else {
                upload_lists(
                    &mut self.stream,
                    &self.regions,
                    &self.spans[1],
                    reads.iter().map(|&read| found.of(read)),
                )?;
            }
            self.stream.upload(&self.mates, &mates)?;
            self.stream.upload(&self.fragments, &fragments)?;
            let sizes = self.upload_sizes(sizes)?;
            anyhow::Ok((self.start(chunk, &reads, self.scratch.len())?, sizes))
        })?;
        let input = FoundRegions {
            regions: if is_stored { &self.store.regions } else { &self.regions }.pointer(),
            spans: self.spans[1].pointer(),
            mates: self.mates.pointer(),
            lists: self.lists.pointer(),
        };
        let output = ChosenAlignments {
            alignments: self.alignments.pointer(),
            spans: self.spans[2].pointer(),
            pairings: self.pairings.pointer(),
            capacity: self.alignments.len() as u64,
        };
        self.stream.fill(&self.spans[2], 0..reads.len(), 0)?;
        self.stream.fill(&self.pairings, 0..fragments.len(), 0)?;
        self.rescue(launch, sizes, input)?;
        let count = fragments.len() as u64;
        let listed = self.fragments.pointer();
        let choose = |own: &MemWorkspace| {
            mem_choice::choose_alignments(own.timed()?, a_warp_each(count), launch, sizes, input, listed, count, output)
        };
        let chosen = self.run(Stage::Pair, choose)?.alignments.min(output.capacity);
        let operations = self.operations.pointer();
        let room = self.operations.len() as u64;
        let trace = |own: &MemWorkspace| {
            mem_trace::trace_alignments(
                own.timed()?,
                a_warp_each(chosen),
                launch,
                output.alignments,
                chosen,
                operations,
                room,
            )
        };
        let traced = self.run(Stage::Trace, trace)?.operations.min(room);
        monitor.time(Stage::Download, || {
            let stream = &mut self.stream;
            let items = stream.download(&self.alignments, 0..chosen as usize)?;
            let finished = Finished {
                alignments: Lists { items, spans: stream.download(&self.spans[2], 0..reads.len())? },
                operations: stream.download(&self.operations, 0..traced as usize)?,
                pairings: stream.download(&self.pairings, 0..fragments.len())?,
            };
            let failures = stream.download(&self.failures, 0..reads.len())?;
            let worst =
                |fragment: &Fragment| fragment.members().iter().map(|&read| failures[read as usize]).fold(0, u8::max);
            Ok((finished, fragments.iter().map(worst).collect()))
        })
    }
}
