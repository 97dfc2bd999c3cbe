//! The block sorter for a text or a set that is on the GPU as a whole, or mapped into its address space.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::alphabets::{CountKernel, GpuAlphabet};
use super::kernels::{CoverView, TextView};
use super::mapped::{self, MappedText};
use super::marks::GpuMarks;
use super::workspace::{BYTES_PER_ITEM, BlockWorkspace, FIXED_BYTES, deepest_period, tile_totals_bytes};
use crate::gpu::pairs::MAX_PAIRS;
use crate::gpu::{Buffer, Gpu};
use crate::sufsort::alphabet::Alphabet;
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::cover::{Cover, sample_count};
use crate::sufsort::gap_fills::{GapFill, MOST_GAP_FILLS};
use crate::sufsort::plan::{BucketCounts, Plan, Selection, SortCosts};
use crate::sufsort::scan::count_buckets;
use crate::sufsort::text::PackedText;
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
    cover: CoverView,
    monitor: &'a Monitor,
    /// The buffers that the two views point into.
    _words: Buffer<u64>,
    _gap_fills: Buffer<GapFill>,
    _cover_tables: [Buffer<u32>; 4],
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
        sorter.cover.ranks = on_host.ranks.pointer_on(gpu)?.cast();
        sorter.work.slowdown = mapped::SLOWDOWN;
        Ok(ResidentSorter { _on_host: Some(Arc::clone(on_host)), ..sorter })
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
        let cover = Cover::new(plan.period);
        work.marks = GpuMarks::upload(&mut work.stream, text.marks, text.length)?;
        let stream = &mut work.stream;
        let tables = [
            stream.buffer_of(&cover.meeting_residues)?,
            stream.buffer_of(&cover.ordinals)?,
            stream.buffer_of(&cover.members)?,
            gpu.allocate(samples as usize)?,
        ];
        let words = monitor.time(Stage::UploadText, || stream.buffer_of(held))?;
        let gap_fills = stream.buffer_of(text.gap_fills)?;
        let [meeting_residues, ordinals, members, ranks] = tables.each_ref().map(Buffer::pointer);
        let cover = CoverView {
            meeting_residues,
            ordinals,
            members,
            ranks,
            period_bits: plan.period.ilog2().into(),
            residues: cover.residues,
            samples,
            gap_fills: gap_fills.pointer(),
            gap_fill_count: gap_fills.len() as u64,
        };
        Ok(ResidentSorter {
            work,
            view: TextView { words: words.pointer(), length: text.length, is_mirrored: text.is_mirrored.into() },
            cover,
            monitor,
            _words: words,
            _gap_fills: gap_fills,
            _cover_tables: tables,
            _on_host: None,
        })
    }

    fn rank_sample(&mut self) -> Result<()> {
        if self.cover.samples > 0 { self.work.rank_sample(self.view, self.cover) } else { Ok(()) }
    }

    fn count_buckets(&mut self, count: CountKernel) -> Result<BucketCounts> {
        let BlockWorkspace { alphabet, ref mut stream, .. } = self.work;
        let table = stream.gpu.allocate(alphabet.table_size)?;
        stream.fill(&table, 0..table.len(), 0)?;
        alphabet.count_in_launches(stream, self.view.length, &|grid, words| {
            count(stream, grid, self.view, words.start, words.end, table.pointer())
        })?;
        stream.download(&table, 0..table.len()).map(alphabet.list_buckets)
    }
}

impl BlockSorter for ResidentSorter<'_> {
    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let ResidentSorter { ref mut work, view, cover, monitor, .. } = *self;
        let count = monitor.time(Stage::SortBlocksCollect, || work.collect(view, cover, selection))?;
        work.sort_block(count, view, cover, sampling, monitor)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        self.work.emit(range, first_row, interval)
    }
}
