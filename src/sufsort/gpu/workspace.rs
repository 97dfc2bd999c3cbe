//! A block on the GPU: collected, sorted in rounds that settle some items and regroup the rest, and emitted.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::kernels::{CoverView, Pivoting, TILE, TILE_WORDS, TextView, Ties, regroup, sets, suffixes, ties};
use crate::gpu::pairs::Pairs;
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream};
use crate::sufsort::block::{Block, RowSampling};
use crate::sufsort::plan::Selection;
use crate::sufsort::text::Text;
use crate::support::bit_length;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;

/// What `Workspace::new` allocates for `items`, in the order of its fields.
const fn workspace_bytes(items: usize) -> usize {
    let wide = items + items.div_ceil(TILE as usize);
    let narrow = 2 * items + items + items / 2;
    Pairs::bytes_for(items) + wide * size_of::<u64>() + narrow * size_of::<u32>()
}

pub const BYTES_PER_ITEM: u64 = workspace_bytes(1 << 20).div_ceil(1 << 20) as u64;

/// How far ties are broken.
#[derive(Clone, Copy)]
pub enum Depth {
    /// Until all that are left share this many symbols.
    Symbols(u64),
    /// Until none is left, through the cover's ranks.
    Whole,
}

pub struct Workspace<const BITS: u64> {
    pub stream: Stream,
    pub capacity: u64,
    pub ties: Ties,
    /// Key kernels fill the first buffers. The second values hold the tied items meanwhile.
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

impl<const BITS: u64> Workspace<BITS> {
    /// The bits that are zero in a key that holds an end marker.
    const ENDING: u64 = if Text::<BITS>::ENDS { 15 } else { 0 };

    /// For blocks of `capacity` suffixes, collected from texts of up to `length` symbols.
    pub fn new(gpu: &Arc<Gpu>, capacity: u64, length: u64) -> Result<Self> {
        let size = capacity as usize;
        let mut stream = Stream::new(gpu)?;
        let tiles = if Text::<BITS>::ENDS { length.div_ceil(TILE_WORDS * Text::<BITS>::PER_WORD) } else { 0 };
        Ok(Workspace {
            capacity,
            ties: Ties::default(),
            pairs: Pairs::new(gpu, size)?,
            order: gpu.allocate(size)?,
            counters: stream.buffer_of(&[0; 4])?,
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
        let counters = self.stream.download(&self.counters, 0..4)?;
        self.stream.fill(&self.counters, 0..4, 0)?;
        Ok(counters)
    }

    /// Counts the selected suffixes, and keys those that fit by their first word.
    pub fn collect(&mut self, text: TextView<BITS>, cover: CoverView, selection: Selection) -> Result<u64> {
        let tiles = text.tiles();
        let grid = Grid::of_blocks(tiles);
        let capacity = self.capacity;
        let [keys, items] = self.targets();
        let total = self.counters.pointer();
        if Text::<BITS>::ENDS {
            return self.collect_in_order(tiles, |stream, capacity, places| {
                suffixes::collect_set(stream, grid, text.known(), cover, selection, capacity, keys, items, places)
            });
        }
        suffixes::collect_text(&self.stream, grid, text.known(), cover, selection, capacity, keys, items, total)?;
        Ok(self.take_counters()?[0])
    }

    /// The same from the store of a super-block.
    pub fn collect_stored(&mut self, store: TextView<4>, cover: CoverView, selection: Selection) -> Result<u64> {
        let tiles = store.tiles();
        let [keys, items] = self.targets();
        self.collect_in_order(tiles, |stream, capacity, places| {
            let grid = Grid::of_warps(tiles);
            sets::collect_stored(stream, grid, store, cover, selection, capacity, keys, items, places)
        })
    }

    /// Runs `scan(stream, capacity, places)` once to count each tile's suffixes, and again to place them.
    fn collect_in_order(&mut self, tiles: u64, scan: impl Fn(&Stream, u64, Pointer<u64>) -> Result<()>) -> Result<u64> {
        let stream = &self.stream;
        let places = self.totals.pointer();
        stream.fill(&self.totals, 0..tiles as usize, 0)?;
        scan(stream, 0, places)?;
        regroup::sum_totals(stream, Grid::of_blocks(1), places, tiles, self.counters.pointer())?;
        scan(stream, self.capacity, places)?;
        Ok(self.take_counters()?[0])
    }

    /// Sorts the `count` suffixes that were collected, if they fit, and returns their count.
    pub fn sort_block(
        &mut self,
        count: u64,
        text: TextView<BITS>,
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
        self.round(64, Self::ENDING).map(drop)
    }

    /// Sorts the unsettled items by their keys of `bits` bits, and regroups them. Returns the counters.
    fn round(&mut self, bits: u64, ending: u64) -> Result<Vec<u64>> {
        self.pairs.sort(&self.stream, self.ties.count, bits)?;
        self.regroup(ending)
    }

    /// Settles the items whose key is unique or has none of the `ending` bits.
    fn regroup(&mut self, ending: u64) -> Result<Vec<u64>> {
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
        regroup::count_ties(stream, grid, keys, count, ending, totals)?;
        regroup::sum_totals(stream, Grid::of_blocks(1), totals, tiles, self.counters.pointer())?;
        regroup::separate_ties(
            stream,
            grid,
            keys,
            items,
            rows,
            count,
            ending,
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

    /// Settles, as they stand, the groups whose order cannot show in the output.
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
            significant.pointer().cast(),
        )?;
        let [keys, items] = self.targets();
        ties::significance_keys(stream, grid, self.ties, significant.pointer().cast(), keys, items)?;
        self.regroup(0).map(drop)
    }

    fn key_around_pivots(&self, text: TextView<BITS>, cover: CoverView, pivoting: Pivoting) -> Result<()> {
        let grid = Grid::of_threads(self.ties.count);
        let [keys, items] = self.targets();
        let tallies = self.counters.at(1);
        if Text::<BITS>::ENDS {
            ties::pivot_keys_set(&self.stream, grid, text.known(), cover, self.ties, pivoting, keys, items, tallies)
        } else {
            ties::pivot_keys_text(&self.stream, grid, text.known(), cover, self.ties, pivoting, keys, items, tallies)
        }
    }

    /// Breaks ties around pivots. Returns how many suffixes went to the cover.
    pub fn break_ties(
        &mut self,
        text: TextView<BITS>,
        cover: CoverView,
        depth: Depth,
        sampling: RowSampling,
    ) -> Result<u64> {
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
            let head_bits = bit_length(self.groups - 1) + cover.period_bits + 2;
            let tail = (64 - head_bits) / BITS;
            let pivoting = Pivoting { limit, ranked: ranked.into(), round, tail };
            self.key_around_pivots(text, cover, pivoting)?;
            let counters = self.round(head_bits + BITS * tail, Self::ENDING)?;
            to_cover += counters[2];
            if !ranked && counters[1] == 0 {
                break;
            }
        }
        Ok(to_cover)
    }

    /// Sorts the sample by a period of symbols and then by prefix doubling, and fills the cover's ranks.
    pub fn rank_sample(&mut self, text: TextView<BITS>, cover: CoverView) -> Result<()> {
        let samples = self.collect(text, cover, Selection::sample())?;
        // `rank_settled` knows the rows that are still tied by these ones.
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

    pub fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let Workspace { stream, pairs, order, counters, .. } = self;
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
            BITS,
            symbols.pointer(),
            samples.pointer(),
            counters.pointer(),
        )?;
        let symbols = stream.download(symbols, 0..rows.div_ceil(Text::<BITS>::PER_WORD) as usize)?;
        let samples = stream.download(samples, 0..rows.saturating_sub(first_sampled).div_ceil(interval) as usize)?;
        let primary = self.take_counters()?[0];
        Ok(Block { first_row, rows, symbols, primary: (primary != u64::MAX).then(|| first_row + primary), samples })
    }
}
