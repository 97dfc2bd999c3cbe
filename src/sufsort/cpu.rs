//! The CPU's block sorter.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::cover::{Cover, sample_count};
use super::cpu_ties::{Item, Suffixes};
use super::plan::{BUCKET_BITS, BUCKETS, Costs, NO_SPLITTER, Plan, Selection};
use super::{Block, Placing, Sorter};
use crate::seq::packed::PackedDna;
use crate::support::monitor::Monitor;
use crate::support::region::Region;
use crate::support::{lock, scramble};

/// A sample costs its rank and, while ranks are doubled, its share of two lists of groups.
pub const COSTS: Costs = Costs { fixed: 1 << 20, per_block_suffix: size_of::<Item>() as u64, per_sample: 4 + 16 };

/// The words of text that one task scans.
const TASK_WORDS: usize = 1 << 15;
/// Items are moved to their bucket's shared region this many at a time.
const FLUSH: usize = 32;

#[inline(always)]
fn bucket_at(words: &[u64], word: usize, offset: u32) -> u32 {
    let half = if offset < 16 { words[word] } else { words[word] << 32 | words[word + 1] >> 32 };
    (half << (offset % 16 * 2) >> (64 - BUCKET_BITS)) as u32
}

/// Calls `found` with each position in the `range` of words whose bucket is selected.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn scan(suffixes: &Suffixes, selection: &Selection, range: Range<usize>, found: &mut impl FnMut(u64)) {
    let (words, members) = (suffixes.words, &suffixes.cover.members);
    let (first, span) = (selection.first_bucket as u32, (selection.end_bucket - selection.first_bucket) as u32);
    for word in range {
        // Four overlapping 32-bit windows hold the buckets of eight suffixes each, which vectorises.
        let pair = u128::from(words[word]) << 64 | u128::from(words[word + 1]);
        let mut selected = 0;
        for offset in 0..32 {
            let window = (pair >> (96 - offset / 8 * 16)) as u32;
            let bucket = window << (offset % 8 * 2) >> (32 - BUCKET_BITS);
            selected |= u32::from(bucket.wrapping_sub(first) < span) << offset;
        }
        if selection.sample_only != 0 {
            selected &= members[word & (members.len() - 1)];
        }
        while selected != 0 {
            let position = word as u64 * 32 + u64::from(selected.trailing_zeros());
            if position < suffixes.length {
                found(position);
            }
            selected &= selected - 1;
        }
    }
}

pub struct CpuSorter<'a> {
    suffixes: Suffixes<'a>,
    items: Region<Item>,
    counts: Vec<u64>,
    monitor: &'a Monitor,
}

impl<'a> CpuSorter<'a> {
    pub fn new(text: &'a PackedDna, plan: Plan, monitor: &'a Monitor) -> Result<Self> {
        let ranks = (0..sample_count(plan.period, text.len()) as usize).into_par_iter().map(|_| 0.into()).collect();
        let suffixes = Suffixes { words: text.words(), length: text.len(), cover: Cover::new(plan.period), ranks };
        Ok(CpuSorter { suffixes, items: Region::zeroed(plan.capacity as usize)?, counts: Vec::new(), monitor })
    }

    /// The text's words in a few ranges for each thread.
    fn tasks(suffixes: &Suffixes) -> impl ParallelIterator<Item = Range<usize>> + use<> {
        let words = suffixes.length.div_ceil(32) as usize;
        let size = (words / (8 * rayon::current_num_threads())).max(TASK_WORDS);
        (0..words).into_par_iter().step_by(size).map(move |start| start..words.min(start + size))
    }

    /// Counts the selected suffixes and stores those that fit in `sizes`: one region for each bucket of
    /// the selection, or one for all.
    fn collect(&mut self, selection: &Selection, sizes: &[u64]) -> u64 {
        let (suffixes, mut rest) = (&self.suffixes, &mut self.items[..]);
        let regions: Vec<_> =
            sizes.iter().map(|&size| Mutex::new(rest.split_off_mut(..size as usize).expect("the plan fits"))).collect();
        let flush = |region: usize, items: &mut Vec<Item>| {
            let target = lock(&regions[region]).split_off_mut(..items.len());
            if let Some(target) = target {
                target.copy_from_slice(items);
            }
            items.clear();
        };
        let (filtered, flush_at) = (selection.is_filtered(), FLUSH.max(8192 / sizes.len()));
        let passes = |position| {
            scramble(position) <= selection.keep
                && (selection.lower == NO_SPLITTER || !suffixes.less(position, selection.lower))
                && (selection.upper == NO_SPLITTER || suffixes.less(position, selection.upper))
        };
        let collect_range = |range| {
            let (mut waiting, mut count) = (vec![Vec::new(); sizes.len()], 0);
            scan(suffixes, selection, range, &mut |position| {
                if !filtered || passes(position) {
                    let item = Item::new(suffixes.words, position);
                    let region =
                        (((item.key >> (64 - BUCKET_BITS)) - selection.first_bucket) as usize).min(sizes.len() - 1);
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
        Self::tasks(suffixes).map(collect_range).sum()
    }
}

impl Sorter for CpuSorter<'_> {
    fn prepare(&mut self) -> Result<Vec<u64>> {
        let samples = self.collect(&Selection::sample(), &[self.items.len() as u64]);
        self.suffixes.rank_sample(&mut self.items[..samples as usize]);

        let Suffixes { words, length, .. } = self.suffixes;
        let count_range = |range: Range<usize>| {
            let mut counts = vec![0; BUCKETS];
            for word in range {
                for offset in 0..(length - word as u64 * 32).min(32) as u32 {
                    counts[bucket_at(words, word, offset) as usize] += 1;
                }
            }
            counts
        };
        let add = |left: Vec<u64>, right: Vec<u64>| left.iter().zip(right).map(|(left, right)| left + right).collect();
        self.counts = Self::tasks(&self.suffixes).map(count_range).reduce(|| vec![0; BUCKETS], add);
        Ok(self.counts.clone())
    }

    fn sort(&mut self, selection: Selection, placing: Placing) -> Result<u64> {
        let (capacity, monitor) = (self.items.len() as u64, self.monitor);
        let sizes = match selection.is_filtered() {
            true => vec![capacity],
            false => self.counts[selection.first_bucket as usize..selection.end_bucket as usize].to_vec(),
        };
        let count = monitor.time("sort_blocks.collect", || self.collect(&selection, &sizes));
        if count <= capacity {
            let (mut rest, mut buckets) = (&mut self.items[..count as usize], Vec::new());
            for &size in &sizes {
                let first_row = placing.first_row + count - rest.len() as u64;
                buckets.extend(
                    rest.split_off_mut(..size.min(count) as usize)
                        .map(|bucket| (bucket, Placing { first_row, ..placing })),
                );
            }
            // The largest go first, so that no thread is left alone with one at the end.
            buckets.sort_by_key(|bucket| std::cmp::Reverse(bucket.0.len()));
            let sort = |(bucket, placing)| self.suffixes.sort_block(bucket, placing);
            monitor.add("cover_ties", buckets.into_iter().par_bridge().map(sort).sum());
        }
        Ok(count)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        let items = &self.items[range.start as usize..range.end as usize];
        let pack = |items: &[Item]| {
            items.iter().fold(0, |word, item| word << 2 | item.preceding_symbol()) << (64 - 2 * items.len())
        };
        let sampled = items.par_iter().skip((first_row.next_multiple_of(interval) - first_row) as usize);
        Ok(Block {
            first_row,
            rows: items.len() as u64,
            symbols: items.par_chunks(32).map(pack).collect(),
            primary: items.par_iter().position_any(|item| item.position() == 0).map(|row| first_row + row as u64),
            samples: sampled.step_by(interval as usize).map(Item::position).collect(),
        })
    }
}
