//! The block sorter for a text or a set that is on the GPU as a whole.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::alphabets::GpuAlphabet;
use super::kernels::{CoverView, POSITION_BITS, TextView};
use super::workspace::{BYTES_PER_ITEM, BlockWorkspace, FIXED_BYTES, tile_totals_bytes};
use crate::gpu::{Buffer, Gpu};
use crate::seq::packed::PackedDna;
use crate::sufsort::alphabet::Alphabet;
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::cover::{Cover, sample_count};
use crate::sufsort::gap_fills::{GapFill, MOST_GAP_FILLS};
use crate::sufsort::plan::{BucketCounts, Plan, Selection, SortCosts, longest_period};
use crate::sufsort::text::PackedText;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::threads;

/// For a text of which a GPU holds `symbols` symbols.
pub fn costs<A: Alphabet>(symbols: u64) -> SortCosts {
    // `PackedDna` counts in symbols of two bits.
    let text = PackedDna::bytes_for(symbols * A::BITS / 2);
    let tile_totals = if A::ORDERS_ENDS_BY_POSITION { tile_totals_bytes(symbols.div_ceil(A::PER_WORD)) } else { 0 };
    let tables = A::TABLE_SIZE * size_of::<u64>() + MOST_GAP_FILLS * size_of::<GapFill>();
    // An item's depth, which can reach the period, has the bits that its position and its symbol leave.
    let deepest = u64::MAX >> (u64::from(POSITION_BITS) + A::CODE_BITS);
    SortCosts {
        fixed: text + FIXED_BYTES + tile_totals + tables as u64,
        per_block_suffix: BYTES_PER_ITEM,
        per_sample: size_of::<u32>() as u64,
        periods: 0..=longest_period::<A>().min(deepest),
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
}

/// Has each sorter rank its own copy of the sample, all at the same time. Returns the text's bucket counts.
pub fn prepare(sorters: &mut [ResidentSorter]) -> Result<BucketCounts> {
    let (first, others) = sorters.split_first_mut().expect("there is a GPU");
    std::thread::scope(|scope| {
        let start = |sorter| threads::spawn_in(scope, || ResidentSorter::rank_sample(sorter));
        let others: Vec<_> = others.iter_mut().map(start).collect::<Result<_>>()?;
        first.rank_sample()?;
        let counts = first.count_buckets()?;
        others.into_iter().try_for_each(|other| other.join().expect("ranking panicked"))?;
        Ok(counts)
    })
}

impl<'a> ResidentSorter<'a> {
    /// Allocates the buffers and uploads the text. `prepare` must follow.
    pub fn new<A: GpuAlphabet>(gpu: &Arc<Gpu>, text: PackedText<A>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let allocate = || BlockWorkspace::new(gpu, A::KERNELS, plan.capacity, text.length);
        let mut work = monitor.time(Stage::Allocate, allocate)?;
        let cover = Cover::new(plan.period);
        let samples = if plan.covered { sample_count(plan.period, text.length) } else { 0 };
        let stream = &mut work.stream;
        let tables = [
            stream.buffer_of(&cover.meeting_residues)?,
            stream.buffer_of(&cover.ordinals)?,
            stream.buffer_of(&cover.members)?,
            gpu.allocate(samples as usize)?,
        ];
        let held =
            if text.is_mirrored { &text.words[..(text.length / 2 / A::PER_WORD) as usize + 2] } else { text.words };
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
        })
    }

    fn rank_sample(&mut self) -> Result<()> {
        if self.cover.samples > 0 { self.work.rank_sample(self.view, self.cover) } else { Ok(()) }
    }

    fn count_buckets(&mut self) -> Result<BucketCounts> {
        let BlockWorkspace { alphabet, ref mut stream, .. } = self.work;
        let table = stream.gpu.allocate(alphabet.table_size)?;
        stream.fill(&table, 0..table.len(), 0)?;
        alphabet.count_in_launches(stream, self.view.length, &|grid, words| {
            (alphabet.count)(stream, grid, self.view, words.start, words.end, table.pointer())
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
