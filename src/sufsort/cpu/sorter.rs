//! Collects a block's suffixes on all cores, in regions that threads sort on their own.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use rayon::prelude::*;

use super::item::SuffixItem;
use super::kmers;
use super::ranks::SampleRanks;
use super::ties::RankedText;
use crate::sufsort::alphabet::{Alphabet, Bytes, Dna};
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::marks::{MarkedRow, MarksAhead};
use crate::sufsort::plan::{BucketCounts, Plan, Selection, SortCosts, longest_period, ranges_within};
use crate::sufsort::scan::{count_buckets, scan, word_ranges};
use crate::sufsort::text::PackedText;
use crate::support::figures::{Count, Stage};
use crate::support::huge_pages::HugePageArray;
use crate::support::lock;
use crate::support::monitor::Monitor;

/// A block is cut into about this many regions, each of whole buckets, which threads sort on their own.
const REGIONS: u64 = 512;
/// Items are moved to their shared region this many at a time.
const FLUSH: usize = 64;

pub fn costs<A: Alphabet>() -> SortCosts {
    // While it collects, a thread buffers items for each region. That is more than the radix sort copies later.
    const _: () = assert!(REGIONS as usize * FLUSH >= super::radix::MOST_COPIED);
    let collecting = 2 * REGIONS as usize * FLUSH * size_of::<SuffixItem>();
    // While it counts, a thread holds two tables and their sum. The list of counts is kept, and takes no more.
    let counting = 3 * A::TABLE_SIZE * size_of::<u64>();
    SortCosts {
        fixed: (rayon::current_num_threads() * collecting.max(counting) + counting) as u64,
        per_block_suffix: size_of::<SuffixItem>() as u64,
        per_sample: SampleRanks::BYTES_PER_SAMPLE,
        periods: A::SHORTEST_CPU_PERIOD..=longest_period::<A>(),
        // A rank and a place in the radix sort have 32 bits.
        most_suffixes: u32::MAX.into(),
    }
}

pub struct CpuSorter<'a, A> {
    pub suffixes: RankedText<'a, A>,
    pub counts: BucketCounts,
    pub(super) items: HugePageArray<SuffixItem>,
    /// Leaves out the suffixes that can be induced, and gives the others their context.
    is_partial: bool,
    /// For each word of a text of bytes, a bit for each suffix that is sorted. Empty if all are.
    subset: &'a [u8],
    monitor: &'a Monitor,
}

impl<'a> CpuSorter<'a, Dna> {
    /// A sorter of only the suffixes that induction starts from, which `counts` are of.
    pub(super) fn for_induction(
        text: PackedText<'a, Dna>,
        plan: Plan,
        counts: BucketCounts,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        Ok(CpuSorter { counts, is_partial: true, ..CpuSorter::with_ranked_sample(text, plan, monitor)? })
    }
}

impl<'a> CpuSorter<'a, Bytes> {
    /// A sorter of only the suffixes in `subset`, which `counts` are of.
    pub(super) fn for_subset(
        text: PackedText<'a, Bytes>,
        plan: Plan,
        subset: &'a [u8],
        counts: BucketCounts,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        Ok(CpuSorter { counts, subset, ..CpuSorter::with_ranked_sample(text, plan, monitor)? })
    }
}

impl<'a, A: Alphabet> CpuSorter<'a, A> {
    /// Ranks the difference cover's sample, and counts the buckets.
    pub fn new(text: PackedText<'a, A>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let sorter = CpuSorter::with_ranked_sample(text, plan, monitor)?;
        Ok(CpuSorter { counts: monitor.time(Stage::RankSample, || count_buckets(text)), ..sorter })
    }

    /// Only ranks the sample, so a block of its size is enough.
    pub fn with_ranked_sample(text: PackedText<'a, A>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let suffixes = RankedText { text, ranks: SampleRanks::new(plan, text.length) };
        let items = HugePageArray::zeroed(plan.capacity as usize)?;
        let mut sorter = CpuSorter { suffixes, items, counts: Vec::new(), is_partial: false, subset: &[], monitor };
        if plan.covered {
            monitor.time(Stage::RankSample, || {
                let samples = sorter.collect(&Selection::sample(), &sorter.regions(&Selection::sample()));
                sorter.suffixes.rank_sample(&mut sorter.items[..samples as usize]);
            });
        }
        Ok(sorter)
    }

    /// The first bucket and the size of each region. A selection of unknown size gets one region, of the whole block.
    fn regions(&self, selection: &Selection) -> Vec<(u64, u64)> {
        let capacity = self.items.len() as u64;
        if selection.is_filtered() || selection.sample_only != 0 {
            return vec![(0, capacity)];
        }
        let ranges = ranges_within(&self.counts, selection.first_bucket..selection.end_bucket, capacity / REGIONS);
        ranges.into_iter().map(|range| (range.buckets.start, range.suffixes)).collect()
    }

    /// Counts the selected suffixes and stores those that fit in their regions.
    fn collect(&mut self, selection: &Selection, regions: &[(u64, u64)]) -> u64 {
        let suffixes = &self.suffixes;
        let mut rest = &mut self.items[..];
        let unfilled: Vec<_> = regions
            .iter()
            .map(|region| Mutex::new(rest.split_off_mut(..region.1 as usize).expect("the plan fits")))
            .collect();
        let region_of = region_table(regions, A::TABLE_SIZE, A::bucket_at_index);
        let flush = |region: usize, items: &mut Vec<SuffixItem>| {
            let target = lock(&unfilled[region]).split_off_mut(..items.len());
            if let Some(target) = target {
                target.copy_from_slice(items);
            }
            items.clear();
        };
        let filtered = selection.is_filtered();
        let (is_partial, subset) = (self.is_partial, self.subset);
        let members = &suffixes.ranks.cover.members;
        let wanted = |word: usize| {
            let start = word * A::PER_WORD as usize;
            match selection.sample_only {
                0 if is_partial => kmers::sorted_among([word, word + 1].map(|word| suffixes.text.words[word])),
                0 if A::BITS == 8 && !subset.is_empty() => subset[word].into(),
                0 => u32::MAX,
                _ => members[(start / 32) & (members.len() - 1)] >> (start % 32),
            }
        };
        let flush_at = FLUSH.max(8192 / regions.len());
        let marks = if selection.sample_only == 0 { suffixes.text.marks } else { &[] };
        let reach = if is_partial { kmers::K } else { 0 };
        let collect_range = |range: Range<usize>| {
            let mut marks = MarksAhead::from(marks, (range.start as u64 * A::PER_WORD).saturating_sub(reach));
            let mut waiting = vec![Vec::new(); regions.len()];
            let mut count = 0;
            scan(
                suffixes.text,
                selection,
                range,
                &wanted,
                #[inline(always)]
                |position| {
                    if !filtered || suffixes.passes(selection, position) {
                        let context = if is_partial { kmers::context_of(suffixes.text.words, position) } else { 0 };
                        let item = SuffixItem::new(suffixes.text, position).with_context(context);
                        let item = item.marked_if(marks.reaches(position, reach));
                        let region = usize::from(region_of[A::table_index_of_dense_key(item.key)]);
                        waiting[region].push(item);
                        count += 1;
                        if waiting[region].len() == flush_at {
                            flush(region, &mut waiting[region]);
                        }
                    }
                },
            );
            waiting.iter_mut().enumerate().for_each(|(region, items)| flush(region, items));
            count
        };
        word_ranges(suffixes.text.length.div_ceil(A::PER_WORD) as usize).map(collect_range).sum()
    }
}

/// The region of each entry of a table of buckets.
fn region_table(regions: &[(u64, u64)], size: usize, bucket_at_index: fn(usize) -> u64) -> Vec<u16> {
    let region_of = |bucket| regions.partition_point(|region| region.0 <= bucket).saturating_sub(1) as u16;
    (0..size).into_par_iter().with_min_len(1 << 12).map(|index| region_of(bucket_at_index(index))).collect()
}

impl<A: Alphabet> BlockSorter for CpuSorter<'_, A> {
    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64> {
        let regions = self.regions(&selection);
        let monitor = self.monitor;
        let count = monitor.time(Stage::SortBlocksCollect, || self.collect(&selection, &regions));
        if let Some(mut rest) = self.items.get_mut(..count as usize) {
            let mut parts = Vec::new();
            for (_, size) in regions {
                let first_row = sampling.first_row + count - rest.len() as u64;
                parts.extend(
                    rest.split_off_mut(..size.min(count) as usize)
                        .map(|part| (part, RowSampling { first_row, ..sampling })),
                );
            }
            // The largest go first, so that no thread is left alone with one at the end.
            parts.sort_by_key(|part| std::cmp::Reverse(part.0.len()));
            let sort = |(part, sampling)| self.suffixes.sort_block(part, sampling);
            monitor.add(Count::CoverTies, parts.into_iter().par_bridge().map(sort).sum());
        }
        Ok(count)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let items = &self.items[range.start as usize..range.end as usize];
        let pack = |items: &[SuffixItem]| {
            items.iter().fold(0, |word, item| word << A::BITS | item.preceding_symbol::<A>())
                << (64 - A::BITS * items.len() as u64)
        };
        let sampled = items.par_iter().skip((first_row.next_multiple_of(interval) - first_row) as usize);
        let marks = self.suffixes.text.marks;
        let marked_row = |(row, item): (usize, &SuffixItem)| {
            let mark = item.is_marked().then(|| marks.binary_search(&item.position()))?.ok()?;
            Some(MarkedRow { row: first_row + row as u64, mark })
        };
        let searched = if marks.is_empty() { &[] } else { items };
        Ok(Block {
            first_row,
            rows: items.len() as u64,
            symbols: items.par_chunks(A::PER_WORD as usize).map(pack).collect(),
            primary: items.par_iter().position_any(|item| item.position() == 0).map(|row| first_row + row as u64),
            samples: sampled.step_by(interval as usize).map(SuffixItem::position).collect(),
            marked: searched.par_iter().enumerate().filter_map(marked_row).collect(),
            weights: None,
        })
    }
}
