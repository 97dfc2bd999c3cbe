//! The device bucketer for a set of short strings, whose super-blocks never leave the GPU.
//!
//! The set passes through the GPU once for each super-block, whose suffixes are copied out whole into a
//! store. Blocks are then collected and sorted as if the store were the set. That spares the host a random
//! access for every suffix, but the suffixes' own positions are lost.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::compact::{ChunkUploader, Compact, MOST_CHUNK_WORDS};
use super::kernels::{CoverView, TILE_WORDS, TextView, regroup, sets};
use super::resident::{SET_TABLE_BYTES, Sums, count_set};
use super::workspace::{BYTES_PER_ITEM, Workspace};
use crate::gpu::{Buffer, Gpu, Grid, Pointer};
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::plan::{Counts, Plan, Run, Selection};
use crate::sufsort::text::Text;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;

/// Each pass costs the whole set. Past this many times the GPU's memory, listing positions is cheaper.
const MOST_OVERSIZE: u64 = 16;
/// Windows reach past the last suffix, where they must find codes.
const PADDING_WORDS: usize = 2;

/// The words in a chunk of a set of `length` symbols, unless a GPU with `budget` is too small for passes to pay.
pub fn chunk_words(length: u64, budget: u64) -> Option<usize> {
    (length / 2 / MOST_OVERSIZE <= budget).then(|| (budget as usize / 768).clamp(1 << 10, MOST_CHUNK_WORDS))
}

/// How a GPU's memory is shared between a block and the store.
#[derive(Clone, Copy, Debug)]
pub struct Shares {
    pub plan: Plan,
    pub store_words: u64,
}

impl Shares {
    /// For a set of `length` symbols whose longest string has `longest`, if `budget` beside the uploader is enough.
    pub fn new(length: u64, longest: u64, budget: u64) -> Option<Shares> {
        let room = budget.checked_sub(SET_TABLE_BYTES + (1 << 17)).filter(|&room| room >= 1 << 19)?;
        // The store gets most, up to the size at which passes cost less than sorting. It holds any block.
        let store_words = (room / 4 * 3 / 8).min(length / 4 + (1 << 16));
        let fitting = (room / 4 - 8 * store_words / TILE_WORDS) / BYTES_PER_ITEM;
        let capacity = fitting.min(store_words / (longest + 1).div_ceil(16)).min(1 << 27);
        Some(Shares { plan: Plan { period: longest.next_power_of_two(), capacity, covered: false }, store_words })
    }
}

pub struct StoredSorter<'a> {
    uploader: ChunkUploader<'a>,
    work: Workspace<4>,
    store: Buffer<u64>,
    /// For each tile of a chunk, and for each chunk, the words stored before it.
    places: Buffer<u64>,
    used: Buffer<u64>,
    cover: CoverView,
    counts: Counts,
    /// The same buckets, each with the words that store it.
    words: Counts,
    runs: Vec<Run>,
    /// The buckets in the store, and their words.
    held: Range<u64>,
    held_words: u64,
    monitor: &'a Monitor,
}

impl<'a> StoredSorter<'a> {
    /// Counts the set, and gives `None` if one bucket is too large for the store.
    pub fn new(gpu: &Arc<Gpu>, compact: &'a Compact<'a>, shares: Shares, monitor: &'a Monitor) -> Result<Option<Self>> {
        let uploader = ChunkUploader::new(gpu, compact)?;
        let mut work = Workspace::new(gpu, shares.plan.capacity, 16 * shares.store_words)?;
        let [counts, words] = count_set(&mut work.stream, Sums::SuffixesAndWords, |stream, count| {
            uploader.pass(stream, |_, chunk| count(chunk))
        })?;
        if words.iter().any(|bucket| bucket.1 > shares.store_words) {
            return Ok(None);
        }
        Ok(Some(StoredSorter {
            store: gpu.allocate(shares.store_words as usize + PADDING_WORDS)?,
            places: gpu.allocate(uploader.tiles())?,
            used: work.stream.buffer_of(&vec![0; 2 * uploader.chunks() + 1])?,
            cover: CoverView { period_bits: shares.plan.period.ilog2().into(), ..CoverView::default() },
            uploader,
            work,
            counts,
            words,
            runs: Vec::new(),
            held: 0..0,
            held_words: 0,
            monitor,
        }))
    }

    /// Stores the buckets of as many runs as fit, from the one that starts at `first`. With several GPUs,
    /// the others' runs between them are stored too.
    fn load(&mut self, first: u64) -> Result<()> {
        let words_to = |end| {
            let [from, to] = [first, end].map(|bucket| self.words.partition_point(|counted| counted.0 < bucket));
            self.words[from..to].iter().map(|bucket| bucket.1).sum::<u64>()
        };
        let room = (self.store.len() - PADDING_WORDS) as u64;
        let fitting = self.runs.partition_point(|run| run.buckets.end <= first || words_to(run.buckets.end) <= room);
        let end = self.runs[fitting - 1].buckets.end;
        self.held = first..end;
        self.held_words = words_to(end);

        let stream = &self.work.stream;
        let selection = Selection::buckets(first, end);
        let places = self.places.pointer();
        self.uploader.pass(stream, |number, chunk| {
            let tiles = chunk.tiles();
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
    fn prepare(&mut self) -> Result<Counts> {
        Ok(self.counts.clone())
    }

    fn expect(&mut self, runs: &[Run]) {
        self.runs = runs.to_vec();
    }

    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let monitor = self.monitor;
        let cover = self.cover;
        if !self.held.contains(&selection.first_bucket) {
            monitor.time(Stage::SortBlocksBucket, || self.load(selection.first_bucket))?;
        }
        let work = &mut self.work;
        let view = TextView::whole(self.store.pointer(), Text::<4>::PER_WORD * self.held_words);
        let count = monitor.time(Stage::SortBlocksCollect, || work.collect_stored(view, cover, selection))?;
        work.sort_block(count, view, cover, sampling, monitor)
    }

    /// Samples are positions in the store, which serve only as splitters.
    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        self.work.emit(range, first_row, interval)
    }
}
