//! The device bucketer for a set of short strings, whose super-blocks never leave the GPU.
//!
//! The set passes through the GPU once for each super-block, whose suffixes are copied out whole into a
//! store. Blocks are then collected and sorted as if the store were the set. That spares the host a random
//! access for every suffix, but the suffixes' own positions are lost.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::alphabets::GpuAlphabet;
use super::compact::{ChunkUploader, Compact, MOST_CHUNK_WORDS};
use super::kernels::{CoverView, TextView, regroup, sets};
use super::workspace::{BYTES_PER_ITEM, BlockWorkspace, FIXED_BYTES, tile_totals_bytes};
use crate::gpu::{Buffer, Gpu, Grid, Pointer};
use crate::sufsort::alphabet::{Alphabet, DnaSet};
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::plan::{BucketCounts, BucketRange, Plan, Selection};
use crate::sufsort::scan::list_buckets;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;

/// Each pass reads the whole set. For a set of more than this many times the GPU's memory, listing positions is cheaper.
const MOST_OVERSIZE: u64 = 16;
/// Windows reach past the last suffix, and must find valid codes there.
const PADDING_WORDS: usize = 2;
/// Counting takes a table of suffixes and one of words.
pub const TABLES_BYTES: u64 = (2 * DnaSet::TABLE_SIZE * size_of::<u64>()) as u64;
const WORD_BYTES: u64 = size_of::<u64>() as u64;

/// The words in a chunk of a set of `length` symbols, unless a GPU with `budget` is too small for passes to pay.
pub fn chunk_words(length: u64, budget: u64) -> Option<usize> {
    /// The uploader's buffers come to about three chunks at most, and so to 1/32 of the budget.
    const CHUNKS_IN_BUDGET: u64 = 96;
    let set_bytes = length * DnaSet::BITS / 8;
    let words = (budget / CHUNKS_IN_BUDGET / WORD_BYTES) as usize;
    (set_bytes / MOST_OVERSIZE <= budget).then(|| words.clamp(1 << 10, MOST_CHUNK_WORDS))
}

/// How a GPU's memory is divided between a block and the store.
#[derive(Clone, Copy, Debug)]
pub struct StorePlan {
    pub plan: Plan,
    pub store_words: u64,
}

impl StorePlan {
    /// For a set of `length` symbols whose longest string has `longest`, if `budget` beside the uploader is enough.
    pub fn new(length: u64, longest: u64, budget: u64) -> Option<StorePlan> {
        let fixed = TABLES_BYTES + FIXED_BYTES + PADDING_WORDS as u64 * WORD_BYTES;
        let room = budget.checked_sub(fixed).filter(|&room| room >= 1 << 19)?;
        // The store gets 3/4, but no more than it takes for the passes to cost less than the sorting.
        let store_words = (room / 4 * 3 / WORD_BYTES).min(length / 4 + (1 << 16));
        // A block gets the other 1/4, and must fit in the store even if all its suffixes are of the longest.
        let fitting = (room / 4 - tile_totals_bytes(store_words)) / BYTES_PER_ITEM;
        let capacity = fitting.min(store_words / (longest + 1).div_ceil(DnaSet::PER_WORD)).min(1 << 27);
        Some(StorePlan { plan: Plan { period: longest.next_power_of_two(), capacity, covered: false }, store_words })
    }
}

pub struct StoredSorter<'a> {
    uploader: ChunkUploader<'a>,
    work: BlockWorkspace,
    store: Buffer<u64>,
    /// For each tile of a chunk, the words stored before it.
    places: Buffer<u64>,
    /// For each chunk, the words stored before it and its own.
    used: Buffer<u64>,
    cover: CoverView,
    /// Each bucket with the words that store it.
    words: BucketCounts,
    /// Those that it will be asked for, in order.
    ranges: Vec<BucketRange>,
    /// The buckets in the store, and their words.
    held: Range<u64>,
    held_words: u64,
    monitor: &'a Monitor,
}

/// For each bucket of a set, its suffixes and the words that store them.
pub struct BucketSizes {
    pub suffixes: BucketCounts,
    words: BucketCounts,
}

impl<'a> StoredSorter<'a> {
    /// Allocates the buffers. `assign` must follow.
    pub fn new(gpu: &Arc<Gpu>, compact: &'a Compact<'a>, sizes: StorePlan, monitor: &'a Monitor) -> Result<Self> {
        let StorePlan { plan, store_words } = sizes;
        let uploader = ChunkUploader::new(gpu, compact)?;
        let mut work = BlockWorkspace::new(gpu, DnaSet::KERNELS, plan.capacity, DnaSet::PER_WORD * store_words)?;
        Ok(StoredSorter {
            store: gpu.allocate(store_words as usize + PADDING_WORDS)?,
            places: gpu.allocate(uploader.tiles())?,
            used: work.stream.buffer_of(&vec![0; 2 * uploader.chunks() + 1])?,
            cover: CoverView { period_bits: plan.period.ilog2().into(), ..CoverView::default() },
            uploader,
            work,
            words: Vec::new(),
            ranges: Vec::new(),
            held: 0..0,
            held_words: 0,
            monitor,
        })
    }

    fn room(&self) -> u64 {
        (self.store.len() - PADDING_WORDS) as u64
    }

    /// Counts the set in one pass. Gives `None` if a bucket is too large for the store.
    pub fn measure_buckets(&mut self) -> Result<Option<BucketSizes>> {
        const SIZE: usize = DnaSet::TABLE_SIZE;
        let stream = &self.work.stream;
        let tables = stream.gpu.allocate(2 * SIZE)?;
        stream.fill(&tables, 0..2 * SIZE, 0)?;
        self.uploader.pass(stream, |_, chunk| {
            DnaSet::KERNELS.count_in_launches(stream, chunk.length, &|grid, words| {
                sets::count_dna_set(stream, grid, chunk, words.start, words.end, tables.pointer(), tables.at(SIZE))
            })
        })?;
        let mut list = |range| self.work.stream.download(&tables, range).map(list_buckets::<DnaSet>);
        let sizes = BucketSizes { suffixes: list(0..SIZE)?, words: list(SIZE..2 * SIZE)? };
        Ok(sizes.words.iter().all(|bucket| bucket.1 <= self.room()).then_some(sizes))
    }

    /// Tells it the `ranges` that it will be asked for, so that it can store several in one pass.
    pub fn assign(self, sizes: &BucketSizes, ranges: Vec<BucketRange>) -> Self {
        StoredSorter { words: sizes.words.clone(), ranges, ..self }
    }

    /// Stores the buckets of as many ranges as fit, from the one that starts at `first`. With several GPUs,
    /// the others' ranges between them are stored too.
    fn load(&mut self, first: u64) -> Result<()> {
        let words_to = |end| {
            let [from, to] = [first, end].map(|bucket| self.words.partition_point(|counted| counted.0 < bucket));
            self.words[from..to].iter().map(|bucket| bucket.1).sum::<u64>()
        };
        let room = self.room();
        let fitting =
            self.ranges.partition_point(|range| range.buckets.end <= first || words_to(range.buckets.end) <= room);
        let end = self.ranges[fitting - 1].buckets.end;
        self.held = first..end;
        self.held_words = words_to(end);

        let stream = &self.work.stream;
        let selection = Selection::buckets(first, end);
        let places = self.places.pointer();
        self.uploader.pass(stream, |number, chunk| {
            let tiles = DnaSet::KERNELS.tiles(chunk.length);
            let used = self.used.at(2 * number);
            let scan = |store: Pointer<u64>| {
                sets::store_suffixes(stream, Grid::of_blocks(tiles), chunk, selection, places, used, store)
            };
            // With no store, the scan only measures each tile.
            scan(Pointer::default())?;
            regroup::sum_totals(stream, Grid::of_blocks(1), places, tiles, self.used.at(2 * number + 1))?;
            scan(self.store.pointer())
        })?;
        stream.fill(&self.store, self.held_words as usize..self.held_words as usize + PADDING_WORDS, 0)?;
        let stored = self.work.stream.download(&self.used, self.used.len() - 1..self.used.len())?;
        ensure!(stored == [self.held_words], "the bucketer lost suffixes; check the device, and report this");
        self.monitor.add(Count::SuperBlocksOnGpu, 1);
        Ok(())
    }
}

impl BlockSorter for StoredSorter<'_> {
    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let monitor = self.monitor;
        let cover = self.cover;
        if !self.held.contains(&selection.first_bucket) {
            monitor.time(Stage::SortBlocksBucket, || self.load(selection.first_bucket))?;
        }
        let work = &mut self.work;
        let view = TextView::whole(self.store.pointer(), DnaSet::PER_WORD * self.held_words);
        let count = monitor.time(Stage::SortBlocksCollect, || work.collect_stored(view, cover, selection))?;
        work.sort_block(count, view, cover, sampling, monitor)
    }

    /// Samples are positions in the store, which serve only as splitters.
    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        self.work.emit(range, first_row, interval)
    }
}
