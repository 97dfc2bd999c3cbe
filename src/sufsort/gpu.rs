//! The GPU's block sorter; see kernels/suffixes.cu.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::cover::{Cover, sample_count};
use super::gpu_ties::{BYTES_PER_ITEM, Workspace};
use super::plan::{BUCKETS, Costs, Plan, Selection};
use super::{Block, Placing, Sorter};
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream, launch};
use crate::seq::packed::PackedDna;
use crate::support::bit_length;
use crate::support::monitor::Monitor;

pub fn costs(length: u64) -> Costs {
    Costs { fixed: PackedDna::bytes_for(length) + (1 << 17), per_block_suffix: BYTES_PER_ITEM, per_sample: 4 }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TextView(Pointer, u64);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CoverView {
    tables: [Pointer; 4],
    period_bits: u64,
    residues: u64,
    samples: u64,
}

pub struct GpuSorter<'a> {
    work: Workspace,
    text: TextView,
    cover: CoverView,
    plan: Plan,
    monitor: &'a Monitor,
    _text_words: Buffer<u64>,
    _cover_tables: [Buffer<u32>; 4],
}

impl<'a> GpuSorter<'a> {
    pub fn new(gpu: &Arc<Gpu>, text: &PackedDna, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let mut work = monitor.time("allocate", || Workspace::new(Stream::new(gpu)?, plan.capacity as usize))?;
        let (cover, samples) = (Cover::new(plan.period), sample_count(plan.period, text.len()));
        let stream = &mut work.stream;
        stream.fill(&work.counters, 0..4, 0)?;
        let tables = [
            stream.buffer_of(&cover.anchors)?,
            stream.buffer_of(&cover.ordinals)?,
            stream.buffer_of(&cover.members)?,
            gpu.allocate(samples as usize)?,
        ];
        let words = monitor.time("upload_text", || stream.buffer_of(text.words()))?;
        Ok(GpuSorter {
            work,
            text: TextView(words.pointer(), text.len()),
            cover: CoverView {
                tables: tables.each_ref().map(Buffer::pointer),
                period_bits: plan.period.ilog2().into(),
                residues: cover.residues,
                samples,
            },
            plan,
            monitor,
            _text_words: words,
            _cover_tables: tables,
        })
    }

    fn collect(&mut self, selection: Selection) -> Result<u64> {
        let (work, grid) = (&mut self.work, Grid::of_threads(self.text.1.div_ceil(4 * 32)));
        let (capacity, total) = (self.plan.capacity, work.counters.pointer());
        launch!(
            work.stream,
            Suffixes::collect_suffixes,
            grid,
            self.text,
            self.cover,
            selection,
            capacity,
            work.targets(),
            total
        )?;
        Ok(work.take_counters()?[0])
    }

    /// Breaks ties around pivots until none is left or, in the sample, which has no `placing`, all have
    /// lasted a period.
    fn break_ties(&mut self, placing: Option<Placing>) -> Result<()> {
        let (work, ranked) = (&mut self.work, placing.is_some());
        for round in 0u64.. {
            // For a few ties, another wait for the device costs more than sorting them.
            if let Some(placing) =
                placing.filter(|placing| placing.interval > 2 && work.ties.count > self.plan.capacity / 256)
            {
                work.drop_untelling_groups(placing)?;
            }
            if work.ties.count == 0 {
                break;
            }
            let head_bits = bit_length(work.groups - 1) + self.cover.period_bits + 2;
            let tail = (64 - head_bits) / 2;
            let (grid, tallies) = (Grid::of_threads(work.ties.count), work.counters.at(1));
            let settings = [u64::from(ranked), round, tail];
            launch!(
                work.stream,
                Suffixes::pivot_keys,
                grid,
                self.text,
                self.cover,
                work.ties,
                settings,
                work.targets(),
                tallies
            )?;
            let counters = work.round(head_bits + 2 * tail)?;
            self.monitor.add("cover_ties", counters[2]);
            if !ranked && counters[1] == 0 {
                break;
            }
        }
        Ok(())
    }

    fn rank_sample(&mut self) -> Result<()> {
        let samples = self.collect(Selection::sample())?;
        // `rank_settled` knows the rows that are still tied by these ones.
        self.work.stream.fill(&self.work.order, 0..samples as usize, 0xff)?;
        self.work.begin(samples);
        let mut last_sorted = self.work.ties;
        self.work.round(64)?;
        self.break_ties(None)?;

        let (work, cover, rank_bits) = (&mut self.work, self.cover, bit_length(2 * samples));
        let mut stride = cover.residues;
        loop {
            let (ties, count) = (work.ties, last_sorted.count);
            let grid = Grid::of_threads(ties.count);
            launch!(
                work.stream,
                Suffixes::rank_settled,
                Grid::of_threads(count),
                cover,
                work.order.pointer(),
                last_sorted.rows,
                count
            )?;
            if ties.count == 0 {
                return Ok(());
            }
            launch!(work.stream, Suffixes::rank_tied, grid, cover, ties)?;
            launch!(work.stream, Suffixes::doubling_keys, grid, cover, ties, stride, rank_bits, work.targets())?;
            work.round(bit_length(work.groups - 1) + rank_bits)?;
            (last_sorted, stride) = (ties, stride * 2);
        }
    }
}

impl Sorter for GpuSorter<'_> {
    fn prepare(&mut self) -> Result<Vec<u64>> {
        self.rank_sample()?;
        let stream = &mut self.work.stream;
        let counts = stream.buffer_of(&[0u64; BUCKETS])?;
        let mut grid = Grid::striding(&stream.gpu, self.text.1.div_ceil(32));
        grid.blocks = grid.blocks.max(self.text.1 >> 31);
        launch!(stream, Suffixes::count_buckets, grid, self.text, counts.pointer())?;
        stream.download(&counts, 0..BUCKETS)
    }

    fn sort(&mut self, selection: Selection, placing: Placing) -> Result<u64> {
        let monitor = self.monitor;
        let count = monitor.time("sort_blocks.collect", || self.collect(selection))?;
        if count <= self.plan.capacity {
            self.work.begin(count);
            monitor.time("sort_blocks.first_keys", || self.work.round(64))?;
            monitor.time("sort_blocks.ties", || self.break_ties(Some(placing)))?;
        }
        Ok(count)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let Workspace { stream, pairs, order, counters, .. } = &mut self.work;
        let (rows, first_sampled) = (range.end - range.start, first_row.next_multiple_of(interval) - first_row);
        let [symbols, samples] = &pairs.keys;
        stream.fill(counters, 0..1, 0xff)?;
        let sizes = [rows, first_sampled, interval.ilog2().into()];
        let targets = [symbols.pointer(), samples.pointer(), counters.pointer()];
        launch!(stream, Suffixes::emit_rows, Grid::of_threads(rows), order.at(range.start as usize), sizes, targets)?;
        let symbols = stream.download(symbols, 0..rows.div_ceil(32) as usize)?;
        let samples = stream.download(samples, 0..rows.saturating_sub(first_sampled).div_ceil(interval) as usize)?;
        let primary = self.work.take_counters()?[0];
        Ok(Block { first_row, rows, symbols, primary: (primary != u64::MAX).then(|| first_row + primary), samples })
    }
}
