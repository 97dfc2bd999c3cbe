//! The block sorter for a string set that stays on the host.
//!
//! A bucketer lists the positions of a super-block. For each block, the host then copies every suffix
//! into a slot of fixed size, and the GPU sorts the slots as if they were the set. Only strings longer
//! than a slot can leave ties, which the CPU settles through the difference cover.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::alphabets::GpuAlphabet;
use super::bucketer::{BYTES_PER_SUFFIX, Chunks, SlotPositions, SuperBlock};
use super::kernels::{CoverView, TextView, position_of, suffixes};
use super::workspace::{BYTES_PER_ITEM, BlockWorkspace, Depth, FIXED_BYTES};
use crate::gpu::pairs::MAX_PAIRS;
use crate::gpu::{Buffer, Gpu, Grid};
use crate::sufsort::alphabet::{Alphabet, DnaSet};
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::cpu::ties::RankedText;
use crate::sufsort::plan::{BucketRange, Selection, SortCosts, longest_period};
use crate::sufsort::text::PackedText;
use crate::support::figures::{Count, Stage};
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::prefetch_far;

/// The pinned memory that slots are uploaded through, for each suffix of a block.
const STAGING_BYTES_PER_SUFFIX: u64 = 4;
/// Ties that the CPU settles take the most beside that: an item, and for a group of two its start and its slice.
const TIE_BYTES_PER_SUFFIX: usize = size_of::<u64>() + (size_of::<u32>() + size_of::<&mut [u64]>()) / 2;
/// The host memory for each suffix of a block: those two, and its offset in a list that may be half full.
pub const HOST_BYTES_PER_BLOCK_SUFFIX: u64 =
    STAGING_BYTES_PER_SUFFIX + (TIE_BYTES_PER_SUFFIX + size_of::<u64>()) as u64;
/// Windows reach past the last slot, and must find valid codes there.
const PADDING_WORDS: usize = 2;
const PREFETCHED_SLOTS: usize = 64;

/// A slot holds the longest suffix and the symbol before it, unless strings are too long for that to pay.
pub fn slot_words(longest: u64) -> u64 {
    if longest < 20 * DnaSet::PER_WORD { (longest + 1).div_ceil(DnaSet::PER_WORD).max(2) } else { 4 }
}

pub fn costs(longest: u64) -> SortCosts {
    SortCosts {
        fixed: FIXED_BYTES + (PADDING_WORDS * size_of::<u64>()) as u64,
        per_block_suffix: BYTES_PER_ITEM + slot_words(longest) * size_of::<u64>() as u64,
        per_sample: 0,
        periods: 0..=longest_period::<DnaSet>(),
        most_suffixes: MAX_PAIRS,
    }
}

/// What finds the suffixes of a super-block.
#[derive(Clone, Copy, PartialEq)]
pub enum Bucketer {
    Device,
    Host,
}

#[derive(Clone, Copy)]
pub struct StreamPlan {
    /// The most suffixes in a block, and the most bytes in a super-block.
    pub capacity: u64,
    pub super_block_bytes: u64,
    pub slot_words: u64,
    pub bucketer: Bucketer,
}

/// Where each chunk's offsets in the current block are.
enum BlockLists {
    /// In the super-block's range that starts at this bucket.
    Listed(u64),
    Filtered(Vec<Vec<u32>>),
}

impl BlockLists {
    fn positions<'a>(&'a self, super_block: &'a SuperBlock, chunks: Chunks<'a>) -> SlotPositions<'a> {
        let lists = match self {
            BlockLists::Listed(bucket) => super_block.offsets(*bucket).expect("the range stays until the next block"),
            BlockLists::Filtered(lists) => lists.iter().map(Vec::as_slice).collect(),
        };
        SlotPositions::new(chunks, lists)
    }
}

pub struct StreamedSorter<'a> {
    suffixes: &'a RankedText<'a, DnaSet>,
    plan: StreamPlan,
    /// Those that it will be asked for, in order.
    ranges: Vec<BucketRange>,
    super_block: SuperBlock,
    block: BlockLists,
    work: BlockWorkspace,
    slots: Buffer<u64>,
    monitor: &'a Monitor,
}

/// Fills the slots of `positions`, but for the `skipped` words of the first.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn fill_slots(
    set: PackedText<DnaSet>,
    positions: &[u64],
    slot_words: usize,
    mut skipped: usize,
    mut words: &mut [u64],
) {
    let mut slot = 0;
    while !words.is_empty() {
        if let Some(&later) = positions.get(slot + PREFETCHED_SLOTS) {
            let start = set.words.as_ptr().wrapping_add((later.saturating_sub(1) / DnaSet::PER_WORD) as usize);
            prefetch_far(start);
            prefetch_far(start.wrapping_add(slot_words));
        }
        let position = positions[slot];
        let own = words.split_off_mut(..words.len().min(slot_words - skipped)).unwrap_or_default();
        match position.checked_sub(1) {
            Some(before) => {
                let source = &set.words[(before / DnaSet::PER_WORD) as usize + skipped..][..=own.len()];
                let shift = before % DnaSet::PER_WORD * DnaSet::BITS;
                own.iter_mut()
                    .zip(source.windows(2))
                    .for_each(|(word, pair)| *word = pair[0] << shift | pair[1] >> 1 >> (63 - shift));
            }
            None => (skipped as u64..).zip(own).for_each(|(index, word)| {
                *word =
                    if index == 0 { set.window(0) >> DnaSet::BITS } else { set.window(DnaSet::PER_WORD * index - 1) }
            }),
        }
        slot += 1;
        skipped = 0;
    }
}

impl<'a> StreamedSorter<'a> {
    pub fn new(
        gpu: &Arc<Gpu>,
        suffixes: &'a RankedText<'a, DnaSet>,
        ranges: Vec<BucketRange>,
        plan: StreamPlan,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let mut work = BlockWorkspace::new(gpu, DnaSet::KERNELS, plan.capacity, plan.capacity)?;
        // All cores wait for each other after each staged piece, so a large block gets larger ones.
        if let mebibytes @ 32.. = STAGING_BYTES_PER_SUFFIX * plan.capacity / MIB {
            work.stream = work.stream.staging_in((mebibytes.min(128) * MIB) as usize)?;
        }
        let slots = gpu.allocate((plan.capacity * plan.slot_words) as usize + PADDING_WORDS)?;
        work.stream.fill(&slots, 0..slots.len(), 0)?;
        Ok(StreamedSorter {
            suffixes,
            plan,
            ranges,
            super_block: SuperBlock::with_room_for(
                suffixes.text.length.min(plan.super_block_bytes / BYTES_PER_SUFFIX),
            )?,
            block: BlockLists::Filtered(Vec::new()),
            work,
            slots,
            monitor,
        })
    }

    /// The device bucketer must be able to hold every suffix of a chunk.
    fn chunks(&self) -> Chunks<'a> {
        let most = if self.plan.bucketer == Bucketer::Device {
            self.plan.capacity / DnaSet::PER_WORD * DnaSet::PER_WORD
        } else {
            1 << 23
        };
        Chunks { set: self.suffixes.text, symbols: most.min(1 << 26) }
    }

    /// Lists as many ranges as fit, from the one that starts at `bucket`. A range that is too large
    /// by itself is not listed, and each of its blocks scans the set.
    fn load(&mut self, bucket: u64) -> Result<()> {
        let chunks = self.chunks();
        let ranges = &self.ranges[self.ranges.partition_point(|range| range.buckets.start < bucket)..];
        let mut bytes = 0;
        let fits = |range: &&BucketRange| {
            bytes += range.suffixes * BYTES_PER_SUFFIX + 8 * chunks.count() as u64;
            bytes <= self.plan.super_block_bytes
        };
        let ranges = &ranges[..ranges.iter().take_while(fits).count()];
        if !ranges.is_empty() {
            self.monitor.add(Count::SuperBlocks, 1);
            match self.plan.bucketer {
                Bucketer::Device => self.super_block.list_on_device(chunks, ranges, &mut self.work, &self.slots),
                Bucketer::Host => self.super_block.list_on_host(chunks, ranges),
            }?;
        }
        Ok(())
    }

    /// Counts the selected suffixes and, if they fit, lists their positions.
    fn list_positions(&mut self, selection: &Selection) -> u64 {
        let chunks = self.chunks();
        let listed = self.super_block.offsets(selection.first_bucket);
        if let Some(listed) = listed.as_ref().filter(|_| !selection.is_filtered()) {
            self.block = BlockLists::Listed(selection.first_bucket);
            return listed.iter().map(|list| list.len() as u64).sum();
        }
        // The budget has room for the lists of one block, so the last block's are freed first.
        self.block = BlockLists::Filtered(Vec::new());
        let total = AtomicU64::new(0);
        let filter_chunk = |chunk| {
            let mut kept = Vec::new();
            let mut keep = |offset| {
                kept.extend(self.suffixes.passes(selection, chunks.start(chunk) + u64::from(offset)).then_some(offset))
            };
            match &listed {
                Some(listed) => listed[chunk].iter().copied().for_each(&mut keep),
                None => chunks.scan(chunk, selection, &mut keep),
            }
            let fits = total.fetch_add(kept.len() as u64, Relaxed) + kept.len() as u64 <= self.plan.capacity;
            if fits { kept } else { Vec::new() }
        };
        self.block = BlockLists::Filtered((0..chunks.count()).into_par_iter().map(filter_chunk).collect());
        total.into_inner()
    }

    fn upload_slots(&mut self) -> Result<()> {
        const PART: usize = 1 << 14;
        let set = self.suffixes.text;
        let positions = self.block.positions(&self.super_block, self.chunks());
        let slot_words = self.plan.slot_words as usize;
        self.work.stream.upload_with(&self.slots, 0..positions.count() * slot_words, |first, staged| {
            staged.par_chunks_mut(PART).enumerate().for_each_init(Vec::new, |own, (part, words)| {
                let first = first + part * PART;
                positions.copy(first / slot_words..(first + words.len()).div_ceil(slot_words) + PREFETCHED_SLOTS, own);
                fill_slots(set, own, slot_words, first % slot_words, words)
            });
            Ok(())
        })
    }
}

impl BlockSorter for StreamedSorter<'_> {
    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let monitor = self.monitor;
        if self.super_block.offsets(selection.first_bucket).is_none() {
            monitor.time(Stage::SortBlocksBucket, || self.load(selection.first_bucket))?;
        }
        let count = monitor.time(Stage::SortBlocksCollect, || self.list_positions(&selection));
        if count > self.plan.capacity {
            return Ok(count);
        }
        monitor.time(Stage::SortBlocksUpload, || self.upload_slots())?;
        let positions = self.block.positions(&self.super_block, self.chunks());
        let work = &mut self.work;
        let symbols = DnaSet::PER_WORD * self.plan.slot_words;
        let view = TextView::whole(self.slots.pointer(), count * symbols);
        let [keys, items] = work.targets();
        suffixes::collect_slots(&work.stream, Grid::of_threads(count), view, symbols, keys, items)?;
        monitor.time(Stage::SortBlocksFirstKeys, || work.sort_collected(count))?;
        let cover = CoverView { period_bits: symbols.next_power_of_two().ilog2().into(), ..CoverView::default() };
        monitor.time(Stage::SortBlocksTies, || work.break_ties(view, cover, Depth::Symbols(symbols - 1), sampling))?;
        monitor.add(Count::TiesSettledOnCpu, work.ties.count);
        if work.ties.count > 0 {
            let position = |item: &u64| positions.get((position_of(*item) / symbols) as usize);
            let sort = |group: &mut [u64]| {
                group.par_sort_unstable_by(|left, right| self.suffixes.compare(position(left), position(right)))
            };
            monitor.time(Stage::SortBlocksTiesOnCpu, || work.settle_on_host(sort))?;
        }
        Ok(count)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let mut block = self.work.emit(range, first_row, interval)?;
        let positions = self.block.positions(&self.super_block, self.chunks());
        let symbols = DnaSet::PER_WORD * self.plan.slot_words;
        block.samples.iter_mut().for_each(|sample| *sample = positions.get((*sample / symbols) as usize));
        Ok(block)
    }
}
