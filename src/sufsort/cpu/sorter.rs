//! Collects a block's suffixes on all cores, in regions that threads sort on their own.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use rayon::prelude::*;

use super::ties::{Item, Suffixes};
use super::words;
use crate::sufsort::block::{Block, BlockSorter, RowSampling};
use crate::sufsort::cover::{Cover, sample_count};
use crate::sufsort::plan::{Costs, Counts, Plan, Selection, runs_within};
use crate::sufsort::text::{Text, scan};
use crate::support::figures::{Count, Stage};
use crate::support::lock;
use crate::support::monitor::Monitor;
use crate::support::region::Region;

/// A sample costs its rank and, while ranks are doubled, its share of two lists of groups.
pub fn costs<const BITS: u64>() -> Costs {
    // A thread's items that wait for their regions, which are more than a radix sort copies; or its counts, and those
    // that they are added to.
    const _: () = assert!(REGIONS as usize * FLUSH >= super::radix::MOST_COPIED);
    let waiting = 2 * REGIONS as usize * FLUSH * size_of::<Item>();
    let counts = 3 * Text::<BITS>::SLOTS * size_of::<u64>();
    let fixed = rayon::current_num_threads() * waiting.max(counts) + counts;
    // A core compares 2,048 bases in about the time that it takes to rank a sample, of which that period has few.
    let shortest_period = if Text::<BITS>::ENDS { 0 } else { 2048 };
    Costs { fixed: fixed as u64, per_block_suffix: size_of::<Item>() as u64, per_sample: 4 + 16, shortest_period }
}

/// A block is cut into about this many regions, each of whole buckets, which threads sort on their own.
const REGIONS: u64 = 512;
/// Items are moved to their shared region this many at a time.
const FLUSH: usize = 64;

pub struct CpuSorter<'a, const BITS: u64> {
    pub suffixes: Suffixes<'a, BITS>,
    pub(super) items: Region<Item>,
    counts: Counts,
    /// Leaves out the suffixes that can be induced.
    is_partial: bool,
    monitor: &'a Monitor,
}

impl<'a, const BITS: u64> CpuSorter<'a, BITS> {
    pub fn new(text: Text<'a, BITS>, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let samples = if plan.covered { sample_count(plan.period, text.length) } else { 0 };
        let ranks = (0..samples as usize).into_par_iter().map(|_| 0.into()).collect();
        let suffixes = Suffixes { text, cover: Cover::new(plan.period), ranks };
        let items = Region::zeroed(plan.capacity as usize)?;
        Ok(CpuSorter { suffixes, items, counts: Vec::new(), is_partial: false, monitor })
    }

    pub(super) fn of_words_that_must_be_sorted(self, counts: Counts) -> Self {
        CpuSorter { counts, is_partial: true, ..self }
    }

    /// The first bucket and the size of each region. A selection of unknown size has one, of all the room.
    fn regions(&self, selection: &Selection) -> Vec<(u64, u64)> {
        let capacity = self.items.len() as u64;
        if selection.is_filtered() || selection.sample_only != 0 {
            return vec![(0, capacity)];
        }
        let runs = runs_within(&self.counts, selection.first_bucket..selection.end_bucket, capacity / REGIONS);
        runs.into_iter().map(|run| (run.buckets.start, run.suffixes)).collect()
    }

    /// Counts the selected suffixes and stores those that fit in their regions.
    fn collect(&mut self, selection: &Selection, regions: &[(u64, u64)]) -> u64 {
        let suffixes = &self.suffixes;
        let mut rest = &mut self.items[..];
        let rooms: Vec<_> = regions
            .iter()
            .map(|region| Mutex::new(rest.split_off_mut(..region.1 as usize).expect("the plan fits")))
            .collect();
        let region_of = |slot| {
            regions.partition_point(|region| region.0 <= Text::<BITS>::bucket_of_slot(slot)).saturating_sub(1) as u16
        };
        let region_of: Vec<u16> =
            (0..Text::<BITS>::SLOTS).into_par_iter().with_min_len(1 << 12).map(region_of).collect();
        let flush = |region: usize, items: &mut Vec<Item>| {
            let target = lock(&rooms[region]).split_off_mut(..items.len());
            if let Some(target) = target {
                target.copy_from_slice(items);
            }
            items.clear();
        };
        let filtered = selection.is_filtered();
        let is_partial = self.is_partial;
        let members = &suffixes.cover.members;
        let wanted = |word: usize| {
            let start = word * Text::<BITS>::PER_WORD as usize;
            match selection.sample_only {
                0 if is_partial => words::sorted_among([word, word + 1].map(|word| suffixes.text.words[word])),
                0 => u32::MAX,
                _ => members[(start / 32) & (members.len() - 1)] >> (start % 32),
            }
        };
        let flush_at = FLUSH.max(8192 / regions.len());
        let collect_range = |range| {
            let mut waiting = vec![Vec::new(); regions.len()];
            let mut count = 0;
            scan(suffixes.text, selection, range, &wanted, &mut |position| {
                if !filtered || suffixes.passes(selection, position) {
                    let note = if is_partial { words::note_on(suffixes.text, position) } else { 0 };
                    let item = Item::new(suffixes.text, position).with_note(note);
                    let region = usize::from(region_of[Text::<BITS>::slot(Text::<BITS>::bucket(item.key))]);
                    waiting[region].push(item);
                    count += 1;
                    if waiting[region].len() == flush_at {
                        flush(region, &mut waiting[region]);
                    }
                }
            });
            waiting.iter_mut().enumerate().for_each(|(region, items)| flush(region, items));
            count
        };
        suffixes.text.tasks().map(collect_range).sum()
    }
}

impl<const BITS: u64> BlockSorter for CpuSorter<'_, BITS> {
    fn prepare(&mut self) -> Result<Counts> {
        if !self.suffixes.ranks.is_empty() {
            let samples = self.collect(&Selection::sample(), &self.regions(&Selection::sample()));
            self.suffixes.rank_sample(&mut self.items[..samples as usize]);
        }
        if !self.is_partial {
            self.counts = self.suffixes.text.count_buckets();
        }
        Ok(self.counts.clone())
    }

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
        let pack = |items: &[Item]| {
            items.iter().fold(0, |word, item| word << BITS | item.preceding_symbol())
                << (64 - BITS * items.len() as u64)
        };
        let sampled = items.par_iter().skip((first_row.next_multiple_of(interval) - first_row) as usize);
        Ok(Block {
            first_row,
            rows: items.len() as u64,
            symbols: items.par_chunks(Text::<BITS>::PER_WORD as usize).map(pack).collect(),
            primary: items.par_iter().position_any(|item| item.position() == 0).map(|row| first_row + row as u64),
            samples: sampled.step_by(interval as usize).map(Item::position).collect(),
        })
    }
}
