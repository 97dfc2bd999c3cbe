//! A block on the GPU: collected, sorted in rounds that settle some items and regroup the rest, and emitted.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, Zeroable, bytes_of};

use super::plan::Selection;
use super::text::Text;
use super::{Block, Placing};
use crate::gpu::radix_sort::Pairs;
use crate::gpu::{Buffer, Gpu, Grid, Module, Pointer, Stream, launch};
use crate::support::bit_length;
use crate::support::monitor::Monitor;

/// `TILE` in kernels/regroup.cu and `TILE_WORDS` in kernels/selection.cuh.
const TILE: u64 = 512;
pub const TILE_WORDS: u64 = 1024;
pub const BYTES_PER_ITEM: u64 = 55;

/// An item's position; see kernels/text.cuh.
pub fn position_of(item: u64) -> u64 {
    item & ((1 << 40) - 1)
}

/// `Text` in kernels/text.cuh: the words and the length.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TextView(pub Pointer, pub u64);

/// `Cover` in kernels/text.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CoverView {
    pub tables: [Pointer; 4],
    pub period_bits: u64,
    pub residues: u64,
    pub samples: u64,
}

/// `Ties` in kernels/ties.cu: the items that are still tied.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ties {
    items: Pointer,
    rows: Pointer,
    groups: Pointer,
    group_starts: Pointer,
    pub count: u64,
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
    pub fn targets(&self) -> [Pointer; 2] {
        [self.pairs.keys[0].pointer(), self.pairs.values[0].pointer()]
    }

    /// Reads the counters and clears them.
    fn take_counters(&mut self) -> Result<Vec<u64>> {
        let counters = self.stream.download(&self.counters, 0..4)?;
        self.stream.fill(&self.counters, 0..4, 0)?;
        Ok(counters)
    }

    /// Counts the selected suffixes, and keys those that fit by their first word.
    pub fn collect(&mut self, text: TextView, cover: CoverView, selection: Selection) -> Result<u64> {
        let tiles = text.1.div_ceil(TILE_WORDS * Text::<BITS>::PER_WORD);
        let grid = Grid::of_blocks(tiles);
        let capacity = self.capacity;
        let targets = self.targets();
        let total = self.counters.pointer();
        if Text::<BITS>::ENDS {
            return self.collect_in_order(tiles, |stream, capacity, places| {
                launch!(stream, Suffixes::collect_set, grid, text, cover, selection, capacity, targets, places)
            });
        }
        launch!(self.stream, Suffixes::collect_text, grid, text, cover, selection, capacity, targets, total)?;
        Ok(self.take_counters()?[0])
    }

    /// The same from the store of a super-block.
    pub fn collect_stored(&mut self, store: TextView, cover: CoverView, selection: Selection) -> Result<u64> {
        let tiles = store.1.div_ceil(TILE_WORDS * Text::<BITS>::PER_WORD);
        let targets = self.targets();
        self.collect_in_order(tiles, |stream, capacity, places| {
            let grid = Grid::of_threads(32 * tiles);
            launch!(stream, Sets::collect_stored, grid, store, cover, selection, capacity, targets, places)
        })
    }

    /// Runs `scan(stream, capacity, places)` once to count each tile's suffixes, and again to place them.
    fn collect_in_order(&mut self, tiles: u64, scan: impl Fn(&Stream, u64, Pointer) -> Result<()>) -> Result<u64> {
        let stream = &self.stream;
        let places = self.totals.pointer();
        stream.fill(&self.totals, 0..tiles as usize, 0)?;
        scan(stream, 0, places)?;
        launch!(stream, Regroup::sum_totals, Grid::of_blocks(1), places, tiles, self.counters.pointer())?;
        scan(stream, self.capacity, places)?;
        Ok(self.take_counters()?[0])
    }

    /// Sorts the `count` suffixes that were collected, if they fit, and returns their count.
    pub fn sort_block(
        &mut self,
        count: u64,
        text: TextView,
        cover: CoverView,
        placing: Placing,
        monitor: &Monitor,
    ) -> Result<u64> {
        if count <= self.capacity {
            monitor.time("sort_blocks.first_keys", || self.sort_collected(count))?;
            let to_cover = monitor
                .time("sort_blocks.ties", || self.break_ties(text, cover, 1 << cover.period_bits, true, placing))?;
            monitor.add("cover_ties", to_cover);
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
        let tied = [
            self.pairs.values[1].pointer(),
            self.rows[0].pointer(),
            self.tied_groups.pointer(),
            self.group_starts.pointer(),
        ];
        let stream = &self.stream;
        let grid = Grid::of_threads(tiles * 32);
        launch!(stream, Regroup::count_ties, grid, keys, count, ending, totals)?;
        launch!(stream, Regroup::sum_totals, Grid::of_blocks(1), totals, tiles, self.counters.pointer())?;
        launch!(
            stream,
            Regroup::separate_ties,
            grid,
            keys,
            items,
            rows,
            count,
            ending,
            totals,
            self.order.pointer(),
            tied
        )?;
        let counters = self.take_counters()?;
        let [items, rows, groups, group_starts] = tied;
        self.ties = Ties { items, rows, groups, group_starts, count: counters[0] & 0xffff_ffff };
        self.groups = counters[0] >> 32;
        Ok(counters)
    }

    /// Settles, as they stand, the groups whose order cannot show in the output.
    fn drop_untelling_groups(&mut self, placing: Placing) -> Result<()> {
        // The second keys are free between sorts.
        let stream = &self.stream;
        let telling = &self.pairs.keys[1];
        let grid = Grid::of_threads(self.ties.count);
        stream.fill(telling, 0..self.groups.div_ceil(8) as usize, 0)?;
        launch!(
            stream,
            Ties::mark_telling_groups,
            grid,
            self.ties,
            placing.first_row,
            placing.interval,
            telling.pointer()
        )?;
        launch!(stream, Ties::telling_keys, grid, self.ties, telling.pointer(), self.targets())?;
        self.regroup(0).map(drop)
    }

    /// Breaks ties around pivots until none is left or, unless the cover is `ranked`, all have lasted
    /// `limit` symbols. Returns how many suffixes went to the cover.
    pub fn break_ties(
        &mut self,
        text: TextView,
        cover: CoverView,
        limit: u64,
        ranked: bool,
        placing: Placing,
    ) -> Result<u64> {
        let kernel = if Text::<BITS>::ENDS { "pivot_keys_set" } else { "pivot_keys_text" };
        let mut to_cover = 0;
        for round in 0u64.. {
            // For a few ties, another wait for the device costs more than sorting them.
            if placing.interval > 2 && self.ties.count > self.capacity / 256 {
                self.drop_untelling_groups(placing)?;
            }
            if self.ties.count == 0 {
                break;
            }
            let head_bits = bit_length(self.groups - 1) + cover.period_bits + 2;
            let tail = (64 - head_bits) / BITS;
            let pivoting = [limit, ranked.into(), round, tail];
            let targets = self.targets();
            let tallies = self.counters.at(1);
            let arguments = [
                bytes_of(&text),
                bytes_of(&cover),
                bytes_of(&self.ties),
                bytes_of(&pivoting),
                bytes_of(&targets),
                bytes_of(&tallies),
            ];
            self.stream.launch(Module::Ties, kernel, Grid::of_threads(self.ties.count), &arguments)?;
            let counters = self.round(head_bits + BITS * tail, Self::ENDING)?;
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
        // `rank_settled` knows the rows that are still tied by these ones.
        self.stream.fill(&self.order, 0..samples as usize, 0xff)?;
        self.sort_collected(samples)?;
        self.break_ties(text, cover, 1 << cover.period_bits, false, Placing::EVERY_ROW)?;

        let mut last_sorted = Ties { count: samples, ..Ties::default() };
        let mut stride = cover.residues;
        let rank_bits = bit_length(2 * samples);
        loop {
            let ties = self.ties;
            let Ties { rows, count, .. } = last_sorted;
            launch!(
                self.stream,
                Ties::rank_settled,
                Grid::of_threads(count),
                cover,
                self.order.pointer(),
                rows,
                count
            )?;
            if ties.count == 0 {
                return Ok(());
            }
            let grid = Grid::of_threads(ties.count);
            launch!(self.stream, Ties::rank_tied, grid, cover, ties)?;
            launch!(self.stream, Ties::doubling_keys, grid, cover, ties, stride, rank_bits, self.targets())?;
            self.round(bit_length(self.groups - 1) + rank_bits, 0)?;
            last_sorted = ties;
            stride = stride * 2;
        }
    }

    /// Settles the remaining ties in the order that `sort`, on the host, gives each group of items.
    pub fn settle_on_host(&mut self, sort: impl Fn(&mut [u64]) + Sync + Send) -> Result<()> {
        use rayon::prelude::*;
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
        let sizes = [rows, first_sampled, interval.ilog2().into(), BITS];
        let targets = [symbols.pointer(), samples.pointer(), counters.pointer()];
        launch!(stream, Suffixes::emit_rows, Grid::of_threads(rows), order.at(range.start as usize), sizes, targets)?;
        let symbols = stream.download(symbols, 0..rows.div_ceil(Text::<BITS>::PER_WORD) as usize)?;
        let samples = stream.download(samples, 0..rows.saturating_sub(first_sampled).div_ceil(interval) as usize)?;
        let primary = self.take_counters()?[0];
        Ok(Block { first_row, rows, symbols, primary: (primary != u64::MAX).then(|| first_row + primary), samples })
    }
}
