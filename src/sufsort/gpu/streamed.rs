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

use super::bucketer::{BYTES_PER_SUFFIX, Chunks, SuperBlock};
use super::kernels::{CoverView, TextView, position_of, suffixes};
use super::workspace::{BYTES_PER_ITEM, Depth, Workspace};
use crate::gpu::{Buffer, Gpu, Grid};
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::cpu::ties::Suffixes;
use crate::sufsort::plan::{Costs, Counts, Run, Selection};
use crate::sufsort::text::Text;
use crate::support::figures::{Count, Stage};
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::prefetch_far;
use crate::support::region::Region;

/// The host memory for each suffix of a block: its position, the worst that its ties or a filter take, and staging.
pub const HOST_BYTES_PER_BLOCK_SUFFIX: u64 = 8 + 20 + 4;

/// A slot holds the longest suffix and the symbol before it, unless strings are too long for that to pay.
pub fn slot_words(longest: u64) -> u64 {
    if longest < 20 * 16 { (longest + 1).div_ceil(16).max(2) } else { 4 }
}

pub fn costs(longest: u64) -> Costs {
    Costs {
        fixed: 1 << 17,
        per_block_suffix: BYTES_PER_ITEM + 8 * slot_words(longest),
        per_sample: 0,
        shortest_period: 0,
    }
}

/// What finds the suffixes of a super-block.
#[derive(Clone, Copy, PartialEq)]
pub enum Bucketer {
    Device,
    Host,
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// The most suffixes in a block, and the most bytes in a super-block.
    pub capacity: u64,
    pub super_block_bytes: u64,
    pub slot_words: u64,
    pub bucketer: Bucketer,
}

pub struct StreamedSorter<'a> {
    suffixes: &'a Suffixes<'a, 4>,
    counts: &'a Counts,
    shape: Shape,
    runs: Vec<Run>,
    super_block: SuperBlock,
    /// Those of the current block, by slot.
    positions: Region<u64>,
    work: Workspace<4>,
    slots: Buffer<u64>,
    monitor: &'a Monitor,
}

/// Fills the words from `first` on of the slots of `positions`.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn fill_slots(set: Text<4>, positions: &[u64], slot_words: usize, first: usize, mut words: &mut [u64]) {
    let mut slot = first / slot_words;
    let mut skipped = first % slot_words;
    while !words.is_empty() {
        if let Some(&later) = positions.get(slot + 64) {
            let start = set.words.as_ptr().wrapping_add((later.saturating_sub(1) / 16) as usize);
            prefetch_far(start);
            prefetch_far(start.wrapping_add(slot_words));
        }
        let position = positions[slot];
        let own = words.split_off_mut(..words.len().min(slot_words - skipped)).unwrap_or_default();
        match position.checked_sub(1) {
            Some(before) => {
                let source = &set.words[(before / 16) as usize + skipped..][..=own.len()];
                let shift = before % 16 * 4;
                own.iter_mut()
                    .zip(source.windows(2))
                    .for_each(|(word, pair)| *word = pair[0] << shift | pair[1] >> 1 >> (63 - shift));
            }
            None => (skipped as u64..).zip(own).for_each(|(index, word)| {
                *word = if index == 0 { set.window(0) >> 4 } else { set.window(16 * index - 1) }
            }),
        }
        slot += 1;
        skipped = 0;
    }
}

impl<'a> StreamedSorter<'a> {
    pub fn new(
        gpu: &Arc<Gpu>,
        suffixes: &'a Suffixes<'a, 4>,
        counts: &'a Counts,
        shape: Shape,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let mut work = Workspace::new(gpu, shape.capacity, shape.capacity)?;
        // All cores wait for each other after each staged piece, so a large block gets larger ones.
        if let mebibytes @ 32.. = 4 * shape.capacity / MIB {
            work.stream = work.stream.staging_in((mebibytes.min(128) * MIB) as usize)?;
        }
        let slots = gpu.allocate((shape.capacity * shape.slot_words) as usize + 2)?;
        // Windows reach past the last slot, where they must find codes.
        work.stream.fill(&slots, 0..slots.len(), 0)?;
        let positions = Region::zeroed(shape.capacity as usize)?;
        Ok(StreamedSorter {
            suffixes,
            counts,
            shape,
            runs: Vec::new(),
            super_block: SuperBlock::with_room_for(
                suffixes.text.length.min(shape.super_block_bytes / BYTES_PER_SUFFIX),
            )?,
            positions,
            work,
            slots,
            monitor,
        })
    }

    /// The device bucketer must be able to hold every suffix of a chunk.
    fn chunks(&self) -> Chunks<'a> {
        let most = if self.shape.bucketer == Bucketer::Device { self.shape.capacity / 16 * 16 } else { 1 << 23 };
        Chunks { set: self.suffixes.text, symbols: most.min(1 << 26) }
    }

    /// Lists as many runs as fit, from the one that starts at `bucket`. One too large for that is not listed.
    fn load(&mut self, bucket: u64) -> Result<()> {
        let chunks = self.chunks();
        let runs = &self.runs[self.runs.partition_point(|run| run.buckets.start < bucket)..];
        let mut bytes = 0;
        let fits = |run: &&Run| {
            bytes += run.suffixes * BYTES_PER_SUFFIX + 8 * chunks.count() as u64;
            bytes <= self.shape.super_block_bytes
        };
        let runs = &runs[..runs.iter().take_while(fits).count()];
        if !runs.is_empty() {
            self.monitor.add(Count::SuperBlocks, 1);
            match self.shape.bucketer {
                Bucketer::Device => self.super_block.list_on_device(chunks, runs, &mut self.work, &self.slots),
                Bucketer::Host => self.super_block.list_on_host(chunks, runs),
            }?;
        }
        Ok(())
    }

    /// Counts the selected suffixes and, if they fit, lists their positions.
    fn list_positions(&mut self, selection: &Selection) -> u64 {
        let chunks = self.chunks();
        let listed = self.super_block.offsets(selection.first_bucket);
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
            let fits = total.fetch_add(kept.len() as u64, Relaxed) + kept.len() as u64 <= self.shape.capacity;
            if fits { kept } else { Vec::new() }
        };
        let filtered: Vec<Vec<u32>>;
        let lists = match &listed {
            Some(listed) if !selection.is_filtered() => listed.clone(),
            _ => {
                filtered = (0..chunks.count()).into_par_iter().map(filter_chunk).collect();
                filtered.iter().map(Vec::as_slice).collect()
            }
        };
        let mut rest = &mut self.positions[..];
        let targets: Vec<_> = lists.iter().filter_map(|list| rest.split_off_mut(..list.len())).collect();
        targets.into_par_iter().zip(&lists).enumerate().for_each(|(chunk, (target, list))| {
            target
                .iter_mut()
                .zip(*list)
                .for_each(|(position, &offset)| *position = chunks.start(chunk) + u64::from(offset));
        });
        total.into_inner().max(lists.iter().map(|list| list.len() as u64).sum())
    }

    fn upload_slots(&mut self, count: usize) -> Result<()> {
        const PART: usize = 1 << 14;
        let set = self.suffixes.text;
        let positions = &self.positions[..count];
        let slot_words = self.shape.slot_words as usize;
        self.work.stream.upload_with(&self.slots, 0..count * slot_words, |first, staged| {
            staged
                .par_chunks_mut(PART)
                .enumerate()
                .for_each(|(part, words)| fill_slots(set, positions, slot_words, first + part * PART, words));
            Ok(())
        })
    }
}

impl BlockSorter for StreamedSorter<'_> {
    fn prepare(&mut self) -> Result<Counts> {
        Ok(self.counts.clone())
    }

    fn expect(&mut self, runs: &[Run]) {
        self.runs = runs.to_vec();
    }

    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let monitor = self.monitor;
        if self.super_block.offsets(selection.first_bucket).is_none() {
            monitor.time(Stage::SortBlocksBucket, || self.load(selection.first_bucket))?;
        }
        let count = monitor.time(Stage::SortBlocksCollect, || self.list_positions(&selection));
        if count > self.shape.capacity {
            return Ok(count);
        }
        monitor.time(Stage::SortBlocksUpload, || self.upload_slots(count as usize))?;
        let work = &mut self.work;
        let symbols = 16 * self.shape.slot_words;
        let view = TextView::whole(self.slots.pointer(), count * symbols);
        let [keys, items] = work.targets();
        suffixes::collect_slots(&work.stream, Grid::of_threads(count), view, symbols, keys, items)?;
        monitor.time(Stage::SortBlocksFirstKeys, || work.sort_collected(count))?;
        let cover = CoverView { period_bits: symbols.next_power_of_two().ilog2().into(), ..CoverView::default() };
        monitor.time(Stage::SortBlocksTies, || work.break_ties(view, cover, Depth::Symbols(symbols - 1), sampling))?;
        monitor.add(Count::TiesSettledOnCpu, work.ties.count);
        if work.ties.count > 0 {
            let position = |item: &u64| self.positions[(position_of(*item) / symbols) as usize];
            let sort = |group: &mut [u64]| {
                group.par_sort_unstable_by(|left, right| self.suffixes.compare(position(left), position(right)))
            };
            monitor.time(Stage::SortBlocksTiesOnCpu, || work.settle_on_host(sort))?;
        }
        Ok(count)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let mut block = self.work.emit(range, first_row, interval)?;
        block
            .samples
            .iter_mut()
            .for_each(|sample| *sample = self.positions[(*sample / (16 * self.shape.slot_words)) as usize]);
        Ok(block)
    }
}
