//! A block on the GPU: rounds of sorting that settle some items and regroup the rest.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::Placing;
use crate::gpu::radix_sort::Pairs;
use crate::gpu::{Buffer, Grid, Pointer, Stream, launch};

/// `TILE` in kernels/regroup.cu.
const TILE: u64 = 512;
pub const BYTES_PER_ITEM: u64 = 55;

/// The items that are still tied, as kernels see them.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ties {
    pub items: Pointer,
    pub rows: Pointer,
    pub groups: Pointer,
    pub group_starts: Pointer,
    pub count: u64,
}

pub struct Workspace {
    pub stream: Stream,
    /// Key kernels fill the first buffers. The second values hold the tied items meanwhile.
    pub pairs: Pairs,
    /// The settled items, by row.
    pub order: Buffer<u64>,
    /// The grand total of a regrouping, then three words for key kernels to count in.
    pub counters: Buffer<u64>,
    pub ties: Ties,
    pub groups: u64,
    rows: [Buffer<u32>; 2],
    tied_groups: Buffer<u32>,
    group_starts: Buffer<u32>,
    totals: Buffer<u64>,
}

impl Workspace {
    pub fn new(stream: Stream, capacity: usize) -> Result<Self> {
        let gpu = &stream.gpu;
        Ok(Workspace {
            pairs: Pairs::new(gpu, capacity)?,
            order: gpu.allocate(capacity)?,
            counters: gpu.allocate(4)?,
            ties: Ties::default(),
            groups: 0,
            rows: [gpu.allocate(capacity)?, gpu.allocate(capacity)?],
            tied_groups: gpu.allocate(capacity)?,
            group_starts: gpu.allocate(capacity / 2 + 1)?,
            totals: gpu.allocate(capacity.div_ceil(TILE as usize))?,
            stream,
        })
    }

    /// Where a key kernel writes its keys and items.
    pub fn targets(&self) -> [Pointer; 2] {
        [self.pairs.keys[0].pointer(), self.pairs.values[0].pointer()]
    }

    /// Reads the counters and clears them.
    pub fn take_counters(&mut self) -> Result<Vec<u64>> {
        let counters = self.stream.download(&self.counters, 0..4)?;
        self.stream.fill(&self.counters, 0..4, 0)?;
        Ok(counters)
    }

    /// Starts a block of `count` items, all of them unsettled.
    pub fn begin(&mut self, count: u64) {
        self.ties = Ties { count, ..Ties::default() };
    }

    /// Sorts the unsettled items by their keys of `bits` bits, and settles those with unique keys.
    /// Returns the counters.
    pub fn round(&mut self, bits: u64) -> Result<Vec<u64>> {
        self.pairs.sort(&self.stream, self.ties.count, bits)?;
        self.regroup()
    }

    /// Settles, as they stand, the groups whose order cannot show in the output.
    pub fn drop_untelling_groups(&mut self, placing: Placing) -> Result<()> {
        // The second keys are free between sorts.
        let (stream, telling, grid) = (&self.stream, &self.pairs.keys[1], Grid::of_threads(self.ties.count));
        stream.fill(telling, 0..self.groups.div_ceil(8) as usize, 0)?;
        launch!(
            stream,
            Suffixes::mark_telling_groups,
            grid,
            self.ties,
            placing.first_row,
            placing.interval,
            telling.pointer()
        )?;
        launch!(stream, Suffixes::telling_keys, grid, self.ties, telling.pointer(), self.targets())?;
        self.regroup().map(drop)
    }

    fn regroup(&mut self) -> Result<Vec<u64>> {
        let Ties { count, rows, .. } = self.ties;
        self.rows.swap(0, 1);
        let (tiles, totals, [keys, items]) = (count.div_ceil(TILE), self.totals.pointer(), self.targets());
        let tied = [
            self.pairs.values[1].pointer(),
            self.rows[0].pointer(),
            self.tied_groups.pointer(),
            self.group_starts.pointer(),
        ];
        let (stream, grid) = (&self.stream, Grid::of_threads(tiles * 32));
        launch!(stream, Regroup::count_ties, grid, keys, count, totals)?;
        launch!(stream, Regroup::sum_totals, Grid::of_blocks(1), totals, tiles, self.counters.pointer())?;
        launch!(stream, Regroup::separate_ties, grid, keys, items, rows, count, totals, self.order.pointer(), tied)?;
        let counters = self.take_counters()?;
        let [items, rows, groups, group_starts] = tied;
        self.ties = Ties { items, rows, groups, group_starts, count: counters[0] & 0xffff_ffff };
        self.groups = counters[0] >> 32;
        Ok(counters)
    }
}
