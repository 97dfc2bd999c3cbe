//! The block sorter for a text or a set that is on the GPU as a whole, or mapped into its address space.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::alphabets::{CountKernel, GpuAlphabet};
use super::cover::GpuCover;
use super::kernels::TextView;
use super::mapped::{self, MappedText};
use super::marks::GpuMarks;
use super::workspace::{BYTES_PER_ITEM, BlockWorkspace, FIXED_BYTES, deepest_period, tile_totals_bytes};
use crate::gpu::pairs::MAX_PAIRS;
use crate::gpu::{Buffer, Gpu};
use crate::sufsort::alphabet::{Alphabet, Dna};
use crate::sufsort::block::{Block, BlockSorter, NO_SAMPLES, RowSampling};
use crate::sufsort::cover::sample_count;
use crate::sufsort::cpu::ties::RankedText;
use crate::sufsort::gap_fills::{GapFill, MOST_GAP_FILLS};
use crate::sufsort::plan::{BucketCounts, Plan, Selection, SortCosts};
use crate::sufsort::scan::count_buckets;
use crate::sufsort::text::PackedText;
use crate::sufsort::weights::WeightLine;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::threads;

/// For a text of which a GPU holds `symbols` symbols.
pub fn costs<A: Alphabet>(symbols: u64) -> SortCosts {
    let tile_totals = if A::ORDERS_ENDS_BY_POSITION { tile_totals_bytes(symbols.div_ceil(A::PER_WORD)) } else { 0 };
    let tables = A::TABLE_SIZE * size_of::<u64>() + MOST_GAP_FILLS * size_of::<GapFill>();
    SortCosts {
        fixed: A::bytes_for(symbols) + FIXED_BYTES + tile_totals + tables as u64,
        per_block_suffix: BYTES_PER_ITEM,
        per_sample: size_of::<u32>() as u64,
        periods: 0..=deepest_period::<A>(),
        most_suffixes: MAX_PAIRS,
    }
}

pub struct ResidentSorter<'a> {
    work: BlockWorkspace,
    view: TextView,
    cover: GpuCover,
    monitor: &'a Monitor,
    weights: Option<Buffer<WeightLine>>,
    /// What `view` points into.
    _words: Buffer<u64>,
    /// It is dropped after `work`, whose stream waits for the kernels that read it.
    _on_host: Option<Arc<MappedText<'a>>>,
}

/// Has each sorter rank its own copy of the sample, all at the same time. Returns the text's bucket counts.
pub fn prepare<A: GpuAlphabet>(sorters: &mut [ResidentSorter], text: PackedText<A>) -> Result<BucketCounts> {
    let (first, others) = sorters.split_first_mut().expect("there is a GPU");
    std::thread::scope(|scope| {
        let start = |sorter| threads::spawn_in(scope, || ResidentSorter::rank_sample(sorter));
        let others: Vec<_> = others.iter_mut().map(start).collect::<Result<_>>()?;
        let counts = if let Some(count) = A::KERNELS.count {
            first.rank_sample()?;
            first.count_buckets(count)?
        } else {
            let ranking = start(first)?;
            let counts = count_buckets(text);
            ranking.join().expect("ranking panicked").map(|()| counts)?
        };
        others.into_iter().try_for_each(|other| other.join().expect("ranking panicked"))?;
        Ok(counts)
    })
}

impl<'a> ResidentSorter<'a> {
    /// Allocates the buffers and uploads the text. `prepare` must follow.
    pub fn new<A: GpuAlphabet>(gpu: &Arc<Gpu>, text: PackedText<A>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let held =
            if text.is_mirrored { &text.words[..(text.length / 2 / A::PER_WORD) as usize + 2] } else { text.words };
        let samples = if plan.covered { sample_count(plan.period, text.length) } else { 0 };
        ResidentSorter::holding(gpu, text, held, samples, plan, monitor)
    }

    /// A sorter that reads the text and the finished ranks `on_host`, and needs no `prepare`.
    pub fn mapped<A: GpuAlphabet>(
        gpu: &Arc<Gpu>,
        text: PackedText<A>,
        on_host: &Arc<MappedText<'a>>,
        plan: Plan,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let mut sorter = ResidentSorter::holding(gpu, text, &[], 0, plan, monitor)?;
        sorter.view = TextView::whole(on_host.words.pointer_on(gpu)?, text.length);
        sorter.cover.view.ranks = on_host.ranks.pointer_on(gpu)?.cast();
        sorter.work.slowdown = mapped::SLOWDOWN;
        Ok(ResidentSorter { _on_host: Some(Arc::clone(on_host)), ..sorter })
    }

    /// A sorter of the suffixes that start in `part`, which begins with a period, and their bucket counts. Its positions
    /// and its `marks` count from the part's start. The card holds the part and the period after it.
    pub fn of_part(
        gpu: &Arc<Gpu>,
        suffixes: &RankedText<Dna>,
        part: Range<u64>,
        marks: &[u64],
        plan: Plan,
        monitor: &'a Monitor,
    ) -> Result<(Self, BucketCounts)> {
        let RankedText { text, ranks } = suffixes;
        let sorted = part.end - part.start;
        let words = &text.words[(part.start / Dna::PER_WORD) as usize..];
        let mut own = PackedText::<Dna>::new(words, sorted);
        own.marks = marks;
        let held = &words[..((sorted + plan.period) / Dna::PER_WORD) as usize + 3];
        let [first, end] =
            [part.start, text.length.min(part.end + plan.period)].map(|position| sample_count(plan.period, position));
        let mut sorter = ResidentSorter::holding(gpu, own, held, end - first, plan, monitor)?;
        sorter.view.length = text.length - part.start;
        let ranks = &ranks.as_slice()[first as usize..end as usize];
        sorter.work.stream.upload_with(&sorter.cover.ranks, 0..ranks.len(), |offset, piece| {
            piece.iter_mut().zip(&ranks[offset..]).for_each(|(copy, rank)| *copy = rank.load(Relaxed));
            Ok(())
        })?;
        let counts = sorter.count_buckets(Dna::KERNELS.count.expect("DNA has that kernel"))?;
        Ok((sorter, counts))
    }

    /// A sorter whose card has the words `held` of the text, and room for the ranks of `samples`.
    fn holding<A: GpuAlphabet>(
        gpu: &Arc<Gpu>,
        text: PackedText<A>,
        held: &[u64],
        samples: u64,
        plan: Plan,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let allocate = || BlockWorkspace::new(gpu, A::KERNELS, plan.capacity, text.length);
        let mut work = monitor.time(Stage::Allocate, allocate)?;
        work.marks = GpuMarks::upload(&mut work.stream, text.marks, text.length)?;
        let stream = &mut work.stream;
        let cover = GpuCover::new(stream, plan.period, samples, text.gap_fills)?;
        let words = monitor.time(Stage::UploadText, || stream.buffer_of(held))?;
        let weights = (!text.weights.is_empty()).then(|| stream.buffer_of(text.weights)).transpose()?;
        Ok(ResidentSorter {
            work,
            view: TextView { is_mirrored: text.is_mirrored.into(), ..TextView::whole(words.pointer(), text.length) },
            cover,
            monitor,
            weights,
            _words: words,
            _on_host: None,
        })
    }

    fn rank_sample(&mut self) -> Result<()> {
        if self.cover.view.samples > 0 { self.work.rank_sample(self.view, self.cover.view) } else { Ok(()) }
    }

    fn count_buckets(&mut self, count: CountKernel) -> Result<BucketCounts> {
        let BlockWorkspace { alphabet, ref mut stream, .. } = self.work;
        let table = stream.gpu.allocate(alphabet.table_size)?;
        stream.fill(&table, 0..table.len(), 0)?;
        alphabet.count_in_launches(stream, self.view.sorted, &|grid, words| {
            count(stream, grid, self.view, words.start, words.end, table.pointer())
        })?;
        stream.download(&table, 0..table.len()).map(alphabet.list_buckets)
    }
}

impl BlockSorter for ResidentSorter<'_> {
    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let ResidentSorter { ref mut work, view, cover: GpuCover { view: cover, .. }, monitor, .. } = *self;
        let count = monitor.time(Stage::SortBlocksCollect, || work.collect(view, cover, selection))?;
        work.sort_block(count, view, cover, sampling, monitor)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let Some(lines) = &self.weights else { return self.work.emit(range, first_row, interval) };
        let block = self.work.emit(range.clone(), first_row, NO_SAMPLES)?;
        Ok(Block { samples: Vec::new(), weights: Some(self.work.weigh(lines, range)?), ..block })
    }

    fn positions(&mut self, count: u64) -> Result<Vec<u64>> {
        Ok(self.work.emit(0..count, 0, 1)?.samples)
    }
}
