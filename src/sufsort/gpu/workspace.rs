//! A block on the GPU: collected, sorted in rounds that settle some items and regroup the rest, and emitted.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::alphabets::{AlphabetKernels, CollectKernel};
use super::kernels::{
    CoverView, POSITION_BITS, Pivoting, TILE, TILE_WORDS, TextView, Ties, marks, regroup, sets, suffixes, ties, weights,
};
use super::marks::GpuMarks;
use super::watchdog::in_launches;
use crate::gpu::pairs::Pairs;
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream, THREADS, WARP};
use crate::sufsort::alphabet::Alphabet;
use crate::sufsort::block::{Block, RowSampling};
use crate::sufsort::marks::MarkedRow;
use crate::sufsort::plan::{Selection, longest_period};
use crate::sufsort::weights::{RowWeights, WeightLine};
use crate::support::bit_length;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;

const COUNTERS: usize = 4;

/// What `BlockWorkspace::new` allocates for a block of `items`.
const fn workspace_bytes(items: usize) -> usize {
    let (order, totals) = (items, items.div_ceil(TILE as usize));
    let (rows, tied_groups, group_starts) = (2 * items, items, items / 2 + 1);
    Pairs::bytes_for(items)
        + (order + COUNTERS + totals) * size_of::<u64>()
        + (rows + tied_groups + group_starts) * size_of::<u32>()
}

/// A workspace takes at most `FIXED_BYTES`, and `BYTES_PER_ITEM` for each item.
pub const FIXED_BYTES: u64 = workspace_bytes(1) as u64;
pub const BYTES_PER_ITEM: u64 = workspace_bytes(1 << 20).div_ceil(1 << 20) as u64;

/// What a workspace takes beside that, to collect in order from a text of `words` words: a total for each tile.
pub fn tile_totals_bytes(words: u64) -> u64 {
    words.div_ceil(TILE_WORDS) * size_of::<u64>() as u64
}

/// An item's depth, which can reach the period, has the bits that its position and its symbol leave.
pub fn deepest_period<A: Alphabet>() -> u64 {
    longest_period::<A>().min(u64::MAX >> (u64::from(POSITION_BITS) + A::CODE_BITS))
}

/// How far ties are broken.
#[derive(Clone, Copy)]
pub enum Depth {
    /// Until all that are left share this many symbols.
    Symbols(u64),
    /// Until none is left, through the cover's ranks.
    Whole,
}

/// A kernel that collects suffixes, and how much of the text each of its thread blocks takes.
struct TileScan {
    kernel: CollectKernel,
    tiles_per_block: u64,
    suffixes_per_word: u64,
}

pub struct BlockWorkspace {
    pub alphabet: &'static AlphabetKernels,
    pub stream: Stream,
    pub capacity: u64,
    pub ties: Ties,
    pub marks: Option<GpuMarks>,
    /// How many times as long reading the text takes as from the card's own memory.
    pub slowdown: u64,
    /// Key kernels write to the first buffers, and read the tied items from the second buffer of values.
    pub pairs: Pairs,
    /// The settled items, by row.
    order: Buffer<u64>,
    /// The grand total of a regrouping, then three words for key kernels to count in.
    counters: Buffer<u64>,
    groups: u64,
    rows: [Buffer<u32>; 2],
    tied_groups: Buffer<u32>,
    group_starts: Buffer<u32>,
    totals: Buffer<u64>,
}

impl BlockWorkspace {
    /// For blocks of `capacity` suffixes, collected from texts of up to `length` symbols.
    pub fn new(gpu: &Arc<Gpu>, alphabet: &'static AlphabetKernels, capacity: u64, length: u64) -> Result<Self> {
        let size = capacity as usize;
        let mut stream = Stream::new(gpu)?;
        let tiles = if alphabet.orders_ends_by_position { alphabet.tiles(length) } else { 0 };
        Ok(BlockWorkspace {
            alphabet,
            capacity,
            ties: Ties::default(),
            marks: None,
            slowdown: 1,
            pairs: Pairs::new(gpu, size)?,
            order: gpu.allocate(size)?,
            counters: stream.buffer_of(&[0; COUNTERS])?,
            groups: 0,
            rows: [gpu.allocate(size)?, gpu.allocate(size)?],
            tied_groups: gpu.allocate(size)?,
            group_starts: gpu.allocate(size / 2 + 1)?,
            totals: gpu.allocate(capacity.div_ceil(TILE).max(tiles) as usize)?,
            stream,
        })
    }

    /// Where a key kernel writes its keys and items.
    pub fn targets(&self) -> [Pointer<u64>; 2] {
        [self.pairs.keys[0].pointer(), self.pairs.values[0].pointer()]
    }

    /// Reads the counters and clears them.
    fn take_counters(&mut self) -> Result<Vec<u64>> {
        let counters = self.stream.download(&self.counters, 0..COUNTERS)?;
        self.stream.fill(&self.counters, 0..COUNTERS, 0)?;
        Ok(counters)
    }

    /// The bits of a key's last symbol, which are zero once it has reached an end marker. Zero if no key can.
    fn last_symbol_mask(&self) -> u64 {
        if self.alphabet.has_end_markers { self.alphabet.code_mask } else { 0 }
    }

    /// The most steps, as the watchdog's limit counts them, that comparing two suffixes up to `limit` symbols takes.
    fn comparison_steps(&self, limit: u64) -> u64 {
        /// Fetching both suffixes and their ranks from random places.
        const FETCHING: u64 = 16;
        FETCHING + limit / self.alphabet.per_word
    }

    /// Counts the selected suffixes, and keys those that fit by their first word.
    pub fn collect(&mut self, text: TextView, cover: CoverView, selection: Selection) -> Result<u64> {
        let scan =
            TileScan { kernel: self.alphabet.collect, tiles_per_block: 1, suffixes_per_word: self.alphabet.per_word };
        self.collect_with(scan, text, cover, selection)
    }

    /// The same from the store of a super-block.
    pub fn collect_stored(&mut self, store: TextView, cover: CoverView, selection: Selection) -> Result<u64> {
        let scan = TileScan { kernel: sets::collect_stored, tiles_per_block: THREADS / WARP, suffixes_per_word: 1 };
        self.collect_with(scan, store, cover, selection)
    }

    fn collect_with(&mut self, scan: TileScan, text: TextView, cover: CoverView, selection: Selection) -> Result<u64> {
        let stream = &self.stream;
        let tiles = self.alphabet.tiles(text.sorted);
        let [keys, items] = self.targets();
        // A filter compares each suffix with two splitters.
        let comparing = if selection.is_filtered() { 2 * self.comparison_steps(1 << cover.period_bits) } else { 0 };
        let steps = scan.tiles_per_block * TILE_WORDS * scan.suffixes_per_word * (1 + comparing) * self.slowdown;
        let pass = |capacity, counts| {
            in_launches(stream, tiles.div_ceil(scan.tiles_per_block), steps, &|blocks| {
                let (grid, first_tile) =
                    (Grid::of_blocks(blocks.end - blocks.start), blocks.start * scan.tiles_per_block);
                (scan.kernel)(stream, grid, text, cover, selection, first_tile, capacity, keys, items, counts)
            })
        };
        if self.alphabet.orders_ends_by_position {
            // A first pass counts each tile's suffixes, so that the second can store them in order.
            let places = self.totals.pointer();
            stream.fill(&self.totals, 0..tiles as usize, 0)?;
            pass(0, places)?;
            regroup::sum_totals(stream, Grid::of_blocks(1), places, tiles, self.counters.pointer())?;
            pass(self.capacity, places)?;
        } else {
            pass(self.capacity, self.counters.pointer())?;
        }
        Ok(self.take_counters()?[0])
    }

    /// Sorts the `count` suffixes that were collected, if they fit, and returns their count.
    pub fn sort_block(
        &mut self,
        count: u64,
        text: TextView,
        cover: CoverView,
        sampling: RowSampling,
        monitor: &Monitor,
    ) -> Result<u64> {
        if count <= self.capacity {
            monitor.time(Stage::SortBlocksFirstKeys, || self.sort_collected(count))?;
            let to_cover =
                monitor.time(Stage::SortBlocksTies, || self.break_ties(text, cover, Depth::Whole, sampling))?;
            monitor.add(Count::CoverTies, to_cover);
        }
        Ok(count)
    }

    /// Starts a block with the `count` suffixes that were collected, and sorts them by their first word.
    pub fn sort_collected(&mut self, count: u64) -> Result<()> {
        self.ties = Ties { count, ..Ties::default() };
        self.round(64, self.last_symbol_mask()).map(drop)
    }

    /// Sorts the unsettled items by their keys of `bits` bits, and regroups them. Returns the counters.
    fn round(&mut self, bits: u64, last_symbol_mask: u64) -> Result<Vec<u64>> {
        self.pairs.sort(&self.stream, self.ties.count, bits)?;
        self.regroup(last_symbol_mask)
    }

    /// Settles the items whose key is unique or has reached an end marker.
    fn regroup(&mut self, last_symbol_mask: u64) -> Result<Vec<u64>> {
        let Ties { count, rows, .. } = self.ties;
        self.rows.swap(0, 1);
        let tiles = count.div_ceil(TILE);
        let totals = self.totals.pointer();
        let [keys, items] = self.targets();
        let tied = Ties {
            items: self.pairs.values[1].pointer(),
            rows: self.rows[0].pointer(),
            groups: self.tied_groups.pointer(),
            group_starts: self.group_starts.pointer(),
            count: 0,
        };
        let stream = &self.stream;
        let grid = Grid::of_warps(tiles);
        regroup::count_ties(stream, grid, keys, count, last_symbol_mask, totals)?;
        regroup::sum_totals(stream, Grid::of_blocks(1), totals, tiles, self.counters.pointer())?;
        regroup::separate_ties(
            stream,
            grid,
            keys,
            items,
            rows,
            count,
            last_symbol_mask,
            totals,
            self.order.pointer(),
            tied.items,
            tied.rows,
            tied.groups,
            tied.group_starts,
        )?;
        let counters = self.take_counters()?;

        self.ties = Ties { count: counters[0] & 0xffff_ffff, ..tied };
        self.groups = counters[0] >> 32;
        Ok(counters)
    }

    /// Settles in their present order the groups whose order cannot show in the output.
    fn drop_insignificant_groups(&mut self, sampling: RowSampling) -> Result<()> {
        // The second keys are free between sorts.
        let stream = &self.stream;
        let significant = &self.pairs.keys[1];
        let grid = Grid::of_threads(self.ties.count);
        stream.fill(significant, 0..self.groups.div_ceil(8) as usize, 0)?;
        ties::mark_significant_groups(
            stream,
            grid,
            self.ties,
            sampling.first_row,
            sampling.interval,
            self.alphabet.code_mask,
            significant.pointer().cast(),
        )?;
        if let Some(GpuMarks { view, .. }) = self.marks {
            let Ties { items, groups, count, .. } = self.ties;
            marks::keep_marked_groups(stream, grid, view, items, groups, count, significant.pointer().cast())?;
        }
        let [keys, items] = self.targets();
        ties::significance_keys(stream, grid, self.ties, significant.pointer().cast(), keys, items)?;
        self.regroup(0).map(drop)
    }

    fn key_around_pivots(&self, text: TextView, cover: CoverView, pivoting: Pivoting) -> Result<()> {
        let BlockWorkspace { ref stream, alphabet, ties, .. } = *self;
        let [keys, items] = self.targets();
        let tallies = self.counters.at(1);
        let steps = THREADS * self.comparison_steps(pivoting.limit) * self.slowdown;
        in_launches(stream, ties.count.div_ceil(THREADS), steps, &|blocks| {
            let grid = Grid::of_blocks(blocks.end - blocks.start);
            let pivoting = Pivoting { first: blocks.start * THREADS, ..pivoting };
            (alphabet.pivot_keys)(stream, grid, text, cover, ties, pivoting, keys, items, tallies)
        })
    }

    /// Breaks ties around pivots. Returns how many suffixes went to the cover.
    pub fn break_ties(&mut self, text: TextView, cover: CoverView, depth: Depth, sampling: RowSampling) -> Result<u64> {
        let limit = match depth {
            Depth::Symbols(symbols) => symbols,
            Depth::Whole => 1 << cover.period_bits,
        };
        let ranked = matches!(depth, Depth::Whole);
        let mut to_cover = 0;
        for round in 0u64.. {
            // For a few ties, another wait for the device costs more than sorting them.
            if sampling.interval > 2 && self.ties.count > self.capacity / 256 {
                self.drop_insignificant_groups(sampling)?;
            }
            if self.ties.count == 0 {
                break;
            }
            // A key has the group, the side of the pivot with the common prefix, and as many symbols as still fit.
            let head_bits = bit_length(self.groups - 1) + cover.period_bits + 2;
            let tail = (64 - head_bits) / self.alphabet.bits;
            let pivoting = Pivoting { limit, ranked: ranked.into(), round, tail, first: 0 };
            self.key_around_pivots(text, cover, pivoting)?;
            let counters = self.round(head_bits + self.alphabet.bits * tail, self.last_symbol_mask())?;
            to_cover += counters[2];
            if !ranked && counters[1] == 0 {
                break;
            }
        }
        Ok(to_cover)
    }

    /// Sorts the sample by a period of symbols and then by prefix doubling, and fills the cover's ranks.
    pub fn rank_sample(&mut self, text: TextView, cover: CoverView) -> Result<()> {
        let samples = self.collect(text, cover, Selection::sample())?;
        // `rank_settled` takes a row of all ones for one that is still tied.
        self.stream.fill(&self.order, 0..samples as usize, 0xff)?;
        self.sort_collected(samples)?;
        self.break_ties(text, cover, Depth::Symbols(1 << cover.period_bits), RowSampling::EVERY_ROW)?;

        let mut last_sorted = Ties { count: samples, ..Ties::default() };
        let mut stride = cover.residues;
        let rank_bits = bit_length(2 * samples);
        loop {
            let ties = self.ties;
            let Ties { rows, count, .. } = last_sorted;
            ties::rank_settled(&self.stream, Grid::of_threads(count), cover, self.order.pointer(), rows, count)?;
            if ties.count == 0 {
                return Ok(());
            }
            let grid = Grid::of_threads(ties.count);
            ties::rank_tied(&self.stream, grid, cover, ties)?;
            let [keys, items] = self.targets();
            ties::doubling_keys(&self.stream, grid, cover, ties, stride, rank_bits, keys, items)?;
            self.round(bit_length(self.groups - 1) + rank_bits, 0)?;
            last_sorted = ties;
            stride *= 2;
        }
    }

    /// Settles the remaining ties in the order that `sort`, on the host, gives each group of items.
    pub fn settle_on_host(&mut self, sort: impl Fn(&mut [u64]) + Sync + Send) -> Result<()> {
        let mut items = self.stream.download(&self.pairs.values[1], 0..self.ties.count as usize)?;
        let starts = self.stream.download(&self.group_starts, 0..self.groups as usize + 1)?;
        let mut rest = &mut items[..];
        let groups: Vec<_> =
            starts.windows(2).filter_map(|ends| rest.split_off_mut(..(ends[1] - ends[0]) as usize)).collect();
        groups.into_par_iter().for_each(sort);
        // Items differ from each other, so they serve as their own keys.
        self.stream.upload(&self.pairs.keys[0], &items)?;
        self.stream.upload(&self.pairs.values[0], &items)?;
        self.regroup(0).map(drop)
    }

    fn marked_rows(&mut self, range: Range<u64>, first_row: u64) -> Result<Vec<MarkedRow>> {
        let Some(GpuMarks { view, .. }) = self.marks else { return Ok(Vec::new()) };
        let (order, rows) = (self.order.at(range.start as usize), range.end - range.start);
        let [listed, total] = [&self.pairs.keys[0], &self.counters].map(Buffer::pointer);
        marks::list_marked_rows(&self.stream, Grid::of_threads(rows), view, order, rows, listed, total)?;
        let count = self.take_counters()?[0];
        let mut listed = self.stream.download(&self.pairs.keys[0], 0..count as usize)?;
        listed.sort_unstable();
        Ok(listed.iter().map(|&word| MarkedRow { row: first_row + (word >> 32), mark: word as u32 as usize }).collect())
    }

    pub fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let marked = self.marked_rows(range.clone(), first_row)?;
        let BlockWorkspace { alphabet, stream, pairs, order, counters, .. } = self;
        let rows = range.end - range.start;
        let first_sampled = first_row.next_multiple_of(interval) - first_row;
        let [symbols, samples] = &pairs.keys;
        stream.fill(counters, 0..1, 0xff)?;
        suffixes::emit_rows(
            stream,
            Grid::of_threads(rows),
            order.at(range.start as usize),
            rows,
            first_sampled,
            interval.ilog2().into(),
            alphabet.bits,
            alphabet.code_mask,
            symbols.pointer(),
            samples.pointer(),
            counters.pointer(),
        )?;
        // With a byte or more for each row, one core copies more slowly than the GPU sorts.
        let download = if alphabet.bits < 8 { Stream::download } else { Stream::download_large };
        let symbols = download(stream, symbols, 0..rows.div_ceil(alphabet.per_word) as usize)?;
        let samples = download(stream, samples, 0..rows.saturating_sub(first_sampled).div_ceil(interval) as usize)?;
        let primary = self.take_counters()?[0];
        Ok(Block {
            first_row,
            rows,
            symbols,
            primary: (primary != u64::MAX).then(|| first_row + primary),
            samples,
            marked,
            weights: None,
        })
    }

    /// The weights of a range of the suffixes sorted last.
    pub fn weigh(&mut self, lines: &Buffer<WeightLine>, range: Range<u64>) -> Result<RowWeights> {
        let (order, rows) = (self.order.at(range.start as usize), range.end - range.start);
        let [unlisted, bytes, total] = [&self.pairs.keys[0], &self.pairs.keys[1], &self.counters].map(Buffer::pointer);
        let grid = Grid::of_threads(rows);
        weights::weigh_rows(&self.stream, grid, lines.pointer(), order, rows, bytes.cast(), unlisted, total)?;
        let count = self.take_counters()?[0];
        let mut weights = Vec::with_capacity(rows.next_multiple_of(8) as usize);
        let keep = |words: &[u64]| weights.extend_from_slice(bytemuck::cast_slice(words));
        self.stream.download_with(&self.pairs.keys[1], 0..rows.div_ceil(8) as usize, keep)?;
        weights.truncate(rows as usize);
        if count > 1 {
            self.pairs.sort_by_bytes(&self.stream, count, u64::from(POSITION_BITS / 8)..8)?;
        }
        let mut unlisted = Vec::with_capacity(count as usize);
        let keep = |words: &[u64]| unlisted.extend_from_slice(bytemuck::cast_slice(words));
        self.stream.download_with(&self.pairs.keys[0], 0..count as usize, keep)?;
        Ok(RowWeights { weights, unlisted })
    }
}
