//! The block sorter for a text or a set that is on the GPU as a whole.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::cover::{Cover, sample_count};
use super::gpu_block::{BYTES_PER_ITEM, CoverView, TILE_WORDS, TextView, Workspace};
use super::plan::{Costs, Counts, Plan, Selection};
use super::text::Text;
use super::{Block, Placing, Sorter};
use crate::gpu::{Buffer, Gpu, Grid, launch};
use crate::support::monitor::Monitor;

/// For a text of this many bytes.
pub fn costs(bytes: u64) -> Costs {
    Costs { fixed: bytes + bytes / TILE_WORDS + (1 << 17), per_block_suffix: BYTES_PER_ITEM, per_sample: 4 }
}

pub struct GpuSorter<'a, const BITS: u64> {
    work: Workspace<BITS>,
    text: Text<'a, BITS>,
    view: TextView,
    cover: CoverView,
    monitor: &'a Monitor,
    _words: Buffer<u64>,
    _cover_tables: [Buffer<u32>; 4],
}

impl<'a, const BITS: u64> GpuSorter<'a, BITS> {
    pub fn new(gpu: &Arc<Gpu>, text: Text<'a, BITS>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let mut work = monitor.time("allocate", || Workspace::new(gpu, plan.capacity, text.length))?;
        let (cover, samples) =
            (Cover::new(plan.period), if plan.covered { sample_count(plan.period, text.length) } else { 0 });
        let stream = &mut work.stream;
        let tables = [
            stream.buffer_of(&cover.anchors)?,
            stream.buffer_of(&cover.ordinals)?,
            stream.buffer_of(&cover.members)?,
            gpu.allocate(samples as usize)?,
        ];
        let words = monitor.time("upload_text", || stream.buffer_of(text.words))?;
        let cover = CoverView {
            tables: tables.each_ref().map(Buffer::pointer),
            period_bits: plan.period.ilog2().into(),
            residues: cover.residues,
            samples,
        };
        Ok(GpuSorter {
            work,
            text,
            view: TextView(words.pointer(), text.length),
            cover,
            monitor,
            _words: words,
            _cover_tables: tables,
        })
    }
}

impl<const BITS: u64> Sorter for GpuSorter<'_, BITS> {
    fn prepare(&mut self) -> Result<Counts> {
        if self.cover.samples > 0 {
            self.work.rank_sample(self.view, self.cover)?;
        }
        // A set has too many buckets to count in shared memory.
        if Text::<BITS>::ENDS {
            return Ok(self.text.count_buckets());
        }
        let stream = &mut self.work.stream;
        let counts = stream.buffer_of(&vec![0u64; Text::<BITS>::SLOTS])?;
        let mut grid = Grid::striding(&stream.gpu, self.text.length.div_ceil(32));
        grid.blocks = grid.blocks.max(self.text.length >> 31);
        launch!(stream, Suffixes::count_buckets, grid, self.view, counts.pointer())?;
        Ok(Text::<BITS>::listed(stream.download(&counts, 0..counts.len())?))
    }

    fn sort(&mut self, selection: Selection, placing: Placing) -> Result<u64> {
        let GpuSorter { ref mut work, view, cover, monitor, .. } = *self;
        let count = monitor.time("sort_blocks.collect", || work.collect(view, cover, selection))?;
        if count <= work.capacity {
            monitor.time("sort_blocks.first_keys", || work.sort_collected(count))?;
            let to_cover = monitor
                .time("sort_blocks.ties", || work.break_ties(view, cover, 1 << cover.period_bits, true, placing))?;
            monitor.add("cover_ties", to_cover);
        }
        Ok(count)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        self.work.emit(range, first_row, interval)
    }
}
