//! The block sorter for a text or a set that is on the GPU as a whole.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::kernels::{CoverView, TILE_WORDS, TextView, sets, suffixes};
use super::workspace::{BYTES_PER_ITEM, Workspace};
use crate::gpu::{Buffer, Gpu, Pointer, Stream};
use crate::seq::packed::PackedDna;
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::cover::{Cover, sample_count};
use crate::sufsort::cycle::{Cut, MOST_CUTS};
use crate::sufsort::plan::{Costs, Counts, Plan, Selection};
use crate::sufsort::text::Text;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;

/// For a text of which a GPU holds so many `symbols`.
pub fn costs<const BITS: u64>(symbols: u64) -> Costs {
    let bytes = PackedDna::bytes_for(symbols * BITS / 2);
    let tables = if Text::<BITS>::ENDS { SET_TABLE_BYTES } else { (MOST_CUTS * size_of::<Cut>()) as u64 };
    Costs {
        fixed: bytes + bytes / TILE_WORDS + (1 << 17) + tables,
        per_block_suffix: BYTES_PER_ITEM,
        per_sample: 4,
        shortest_period: 0,
    }
}

/// The GPU memory that counting a set takes.
pub const SET_TABLE_BYTES: u64 = 16 * Text::<4>::SLOTS as u64;

/// What is summed for each bucket of a set.
#[derive(Clone, Copy, PartialEq)]
pub enum Sums {
    Suffixes,
    /// The words that would store them, too.
    SuffixesAndWords,
}

/// `visit` calls its second argument with each chunk of the set.
pub fn count_set(
    stream: &mut Stream,
    sums: Sums,
    visit: impl FnOnce(&Stream, &dyn Fn(TextView<4>) -> Result<()>) -> Result<()>,
) -> Result<[Counts; 2]> {
    let slots = Text::<4>::SLOTS;
    let queue = &*stream;
    let tables = queue.gpu.allocate(2 * slots)?;
    queue.fill(&tables, 0..2 * slots, 0)?;
    let words = if sums == Sums::SuffixesAndWords { tables.at(slots) } else { Pointer::default() };
    visit(queue, &|chunk| {
        let mut grid = queue.gpu.striding(chunk.length.div_ceil(16 * 64));
        grid.blocks = grid.blocks.max(chunk.length >> 26);
        sets::count_set(queue, grid, chunk, tables.pointer(), words)
    })?;
    let mut list = |range| stream.download(&tables, range).map(Text::<4>::listed);
    Ok([list(0..slots)?, list(slots..2 * slots)?])
}

pub struct GpuSorter<'a, const BITS: u64> {
    work: Workspace<BITS>,
    text: Text<'a, BITS>,
    view: TextView<BITS>,
    cover: CoverView,
    monitor: &'a Monitor,
    _words: Buffer<u64>,
    _cuts: Buffer<Cut>,
    _cover_tables: [Buffer<u32>; 4],
}

impl<'a, const BITS: u64> GpuSorter<'a, BITS> {
    pub fn new(gpu: &Arc<Gpu>, text: Text<'a, BITS>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let mut work = monitor.time(Stage::Allocate, || Workspace::new(gpu, plan.capacity, text.length))?;
        let cover = Cover::new(plan.period);
        let samples = if plan.covered { sample_count(plan.period, text.length) } else { 0 };
        let stream = &mut work.stream;
        let tables = [
            stream.buffer_of(&cover.anchors)?,
            stream.buffer_of(&cover.ordinals)?,
            stream.buffer_of(&cover.members)?,
            gpu.allocate(samples as usize)?,
        ];
        let held = if text.is_mirrored { &text.words[..text.length as usize / 64 + 2] } else { text.words };
        let words = monitor.time(Stage::UploadText, || stream.buffer_of(held))?;
        let cuts = stream.buffer_of(text.cuts)?;
        let [anchors, ordinals, members, ranks] = tables.each_ref().map(Buffer::pointer);
        let cover = CoverView {
            anchors,
            ordinals,
            members,
            ranks,
            period_bits: plan.period.ilog2().into(),
            residues: cover.residues,
            samples,
            cuts: cuts.pointer(),
            cut_count: cuts.len() as u64,
        };
        Ok(GpuSorter {
            work,
            text,
            view: TextView { words: words.pointer(), length: text.length, is_mirrored: text.is_mirrored.into() },
            cover,
            monitor,
            _words: words,
            _cuts: cuts,
            _cover_tables: tables,
        })
    }
}

impl<const BITS: u64> BlockSorter for GpuSorter<'_, BITS> {
    fn prepare(&mut self) -> Result<Counts> {
        if self.cover.samples > 0 {
            self.work.rank_sample(self.view, self.cover)?;
        }
        if Text::<BITS>::ENDS {
            let [counts, _] = count_set(&mut self.work.stream, Sums::Suffixes, |_, count| count(self.view.known()))?;
            return Ok(counts);
        }
        let stream = &mut self.work.stream;
        let counts = stream.buffer_of(&vec![0u64; Text::<BITS>::SLOTS])?;
        let mut grid = stream.gpu.striding(self.text.length.div_ceil(32));
        grid.blocks = grid.blocks.max(self.text.length >> 31);
        suffixes::count_buckets(stream, grid, self.view.known(), counts.pointer())?;
        Ok(Text::<BITS>::listed(stream.download(&counts, 0..counts.len())?))
    }

    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let GpuSorter { ref mut work, view, cover, monitor, .. } = *self;
        let count = monitor.time(Stage::SortBlocksCollect, || work.collect(view, cover, selection))?;
        work.sort_block(count, view, cover, sampling, monitor)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        self.work.emit(range, first_row, interval)
    }
}
