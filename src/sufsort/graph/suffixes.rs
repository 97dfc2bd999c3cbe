//! The BWT of a graph's reference, with the end as the largest symbol, and the walks between its rows and positions.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::ranks::{BLOCK_ROWS, RankedSymbols};
use super::sorted_pairs::SortedPairs;
use crate::sufsort::block::Block;
use crate::support::stop::Stop;
use crate::support::take_turns;

/// Walks that a thread takes on at a time.
const WALKS: usize = 1 << 12;
/// Once the graph's rows are known, the samples only start walks, and every such row is enough.
const SPARSE_INTERVAL: u64 = 1 << 10;
/// One sample is kept for each stretch of this many positions, to start the walk to a position before it.
const STRETCH: u64 = 64;

/// Positions that threads set at once, in four bytes each where the text allows it, or else five.
pub struct Positions {
    low: Vec<AtomicU32>,
    high: Vec<AtomicU8>,
}

impl Positions {
    pub fn bytes_for(count: u64, length: u64) -> u64 {
        count * if length >> 32 == 0 { 4 } else { 5 }
    }

    fn zeroed(count: u64, length: u64) -> Positions {
        let low = bytemuck::zeroed_vec(count as usize);
        Positions { low, high: bytemuck::zeroed_vec(if length >> 32 == 0 { 0 } else { count as usize }) }
    }

    #[inline(always)]
    fn set(&self, index: u64, position: u64) {
        self.low[index as usize].store(position as u32, Relaxed);
        self.high.get(index as usize).inspect(|high| high.store((position >> 32) as u8, Relaxed));
    }

    #[inline(always)]
    pub fn get(&self, index: u64) -> u64 {
        let high = self.high.get(index as usize).map_or(0, |high| high.load(Relaxed));
        u64::from(high) << 32 | u64::from(self.low[index as usize].load(Relaxed))
    }
}

/// The suffix of the end alone has the last row.
pub struct SortedSuffixes {
    pub(super) symbols: RankedSymbols,
    pub(super) length: u64,
    /// The row of the whole text, which holds an A that is not counted.
    primary: u64,
    first_rows: [u64; 4],
    /// The positions of the rows that `interval` divides.
    samples: Positions,
    interval: u64,
}

/// Takes the sorted blocks of the complemented text. Read backwards, their order is the text's with the end largest.
pub struct SuffixCollector {
    suffixes: SortedSuffixes,
    /// The sort's number for its last row, which the interval divides.
    last_row: u64,
}

impl SuffixCollector {
    /// The blocks' rows are numbered up to `last_row`, and every `interval`-th position is to be kept.
    pub fn new(length: u64, last_row: u64, interval: u64) -> Result<SuffixCollector> {
        let symbols = RankedSymbols::zeroed(length + 1)?;
        let samples = Positions::zeroed(length / interval + 1, length);
        let suffixes = SortedSuffixes { symbols, length, primary: 0, first_rows: [0; 4], samples, interval };
        Ok(SuffixCollector { suffixes, last_row })
    }

    /// `sampled` is the interval of the block's own samples.
    pub fn push(&mut self, block: &Block, sampled: u64) {
        let suffixes = &mut self.suffixes;
        let end = self.last_row + 1 - block.first_row;
        let primary = block.primary.map(|row| (row - block.first_row, self.last_row - row));
        for (done, &word) in (0..block.rows).step_by(32).zip(&block.symbols) {
            let count = (block.rows - done).min(32);
            let mut symbols = !word;
            if let Some((offset, row)) = primary.filter(|primary| primary.0 / 32 == done / 32) {
                symbols &= !(3 << (62 - offset % 32 * 2));
                suffixes.primary = row;
            }
            // A sorted word has its first row on top, so its order is already the reverse one.
            suffixes.symbols.put(end - done - count, symbols >> (64 - 2 * count));
        }
        let last = end.div_ceil(suffixes.interval);
        let set = |(number, position): (usize, u64)| suffixes.samples.set(last - 1 - number as u64, position);
        if sampled == suffixes.interval {
            block.samples.iter().copied().enumerate().for_each(set);
        } else {
            block.thinned_samples(sampled, suffixes.interval).enumerate().for_each(set);
        }
    }

    pub fn finish(self) -> SortedSuffixes {
        let mut suffixes = self.suffixes;
        suffixes.symbols.count();
        let counts = [0, 1, 2, 3].map(|base| suffixes.occurrences(base, suffixes.length + 1));
        suffixes.first_rows = std::array::from_fn(|base| counts[..base].iter().sum());
        suffixes
    }
}

/// Walks backwards from each start, a row and its position, to the wanted positions that follow it in `pairs`, and
/// fills in their rows. A start has the index of its first pair and the end of its pairs.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn walk_to(suffixes: &SortedSuffixes, starts: Vec<(u64, u64, usize, usize)>, pairs: &mut [(u64, u64)]) {
    take_turns(
        starts.into_iter(),
        #[inline(always)]
        |(row, position, first, end)| {
            if *position == pairs[*end - 1].0 {
                *end -= 1;
                pairs[*end].1 = *row;
                return end > first;
            }
            (*row, *position) = (suffixes.previous(*row), *position - 1);
            suffixes.symbols.view().prefetch(*row);
            true
        },
    );
}

/// Walks backwards from each start to the next sampled row, and notes the positions of the marked rows on the way.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn walk_past_marks(suffixes: &SortedSuffixes, starts: &[(u64, u64)], marks_before: &[u64], found: &Positions) {
    const LANES: usize = 32;
    let SortedSuffixes { first_rows, primary, interval, .. } = *suffixes;
    let symbols = suffixes.symbols.view();
    let mut waiting = starts.iter().copied();
    let mut walks: Vec<(u64, u64)> = waiting.by_ref().take(LANES).collect();
    // Each row is written here and kept only if it is marked, since a branch on that could not be predicted.
    let (mut marked, mut count) = ([(0, 0); 4 * LANES], 0);
    while !walks.is_empty() {
        let mut has_ended = false;
        for (row, position) in &mut walks {
            marked[count % (4 * LANES)] = (*row, *position);
            count += usize::from(symbols.is_marked(*row));
            let base = symbols.symbol(*row);
            let next =
                first_rows[usize::from(base)] + symbols.rank(base, *row) - u64::from((base == 0) & (*row > primary));
            if *position == 0 || next & (interval - 1) == 0 {
                (*row, *position) = waiting.next().unwrap_or((u64::MAX, 0));
                has_ended |= *row == u64::MAX;
            } else {
                (*row, *position) = (next, *position - 1);
            }
            symbols.prefetch(*row);
        }
        if has_ended {
            walks.retain(|walk| walk.0 != u64::MAX);
        }
        if count > 2 * LANES || walks.is_empty() {
            let marked = &mut marked[..std::mem::take(&mut count)];
            marked
                .iter_mut()
                .for_each(|(row, _)| *row = marks_before[(*row / BLOCK_ROWS) as usize] + symbols.marks_in_block(*row));
            marked.iter().for_each(|&(index, position)| found.set(index, position));
        }
    }
}

impl SortedSuffixes {
    /// What it holds at first, with the table that `find_rows` makes.
    pub fn bytes_for(length: u64, interval: u64) -> u64 {
        RankedSymbols::bytes_for(length + 1)
            + Positions::bytes_for(length / interval + 1, length)
            + length / STRETCH * 8
    }

    /// What it holds after `find_rows`, with the counts that `find_marked` makes.
    pub(super) fn later_bytes(length: u64) -> u64 {
        RankedSymbols::bytes_for(length + 1) + length / BLOCK_ROWS * 8 + length / SPARSE_INTERVAL * 5
    }

    #[inline(always)]
    fn occurrences(&self, base: u8, row: u64) -> u64 {
        self.symbols.rank(base, row) - u64::from(base == 0 && row > self.primary)
    }

    /// Where the boundary before `row` goes when `base` is prepended.
    #[inline(always)]
    pub(super) fn prepend(&self, base: u8, row: u64) -> u64 {
        self.first_rows[usize::from(base)] + self.occurrences(base, row)
    }

    /// Whether `base` stands before the suffix of `row`.
    #[inline(always)]
    pub(super) fn is_preceded_by(&self, base: u8, row: u64) -> bool {
        row != self.primary && self.symbols.view().symbol(row) == base
    }

    /// The row of the suffix that is one base longer.
    #[inline(always)]
    pub(super) fn previous(&self, row: u64) -> u64 {
        self.prepend(self.symbols.view().symbol(row), row)
    }

    /// Gives `positions`, and the end, each with its row. Afterwards most samples are dropped.
    pub(super) fn find_rows(&mut self, positions: impl Iterator<Item = u64>) -> SortedPairs {
        if self.interval == 1 && self.length >> 32 == 0 {
            let mut rows = vec![0; self.length as usize + 1];
            (0..)
                .zip(&self.samples.low)
                .for_each(|(row, position): (u32, _)| rows[position.load(Relaxed) as usize] = row);
            let pair = |position: u64| (position, rows[position as usize].into());
            return SortedPairs::new(positions.chain([self.length]).map(pair).collect());
        }
        // Each stretch keeps its first sample, as its offset above its row. The last one has the end if nothing else.
        const NONE: u64 = u64::MAX;
        const ROW_BITS: u32 = 48;
        let stretches: Vec<_> = (0..=self.length / STRETCH).map(|_| AtomicU64::new(NONE)).collect();
        let keep = |row: u64, position: u64| {
            let (first, sample) = (&stretches[(position / STRETCH) as usize], (position % STRETCH) << ROW_BITS | row);
            // Any sample will do, so a race between threads is harmless.
            first.store(sample.min(first.load(Relaxed)), Relaxed);
        };
        let count = self.samples.low.len();
        (0..count).into_par_iter().with_min_len(1 << 17).for_each(|index| {
            keep(index as u64 * self.interval, self.samples.get(index as u64));
        });
        let sample_after = |position: u64| {
            let samples = (position / STRETCH..).zip(&stretches[(position / STRETCH) as usize..]);
            let mut samples =
                samples.map(|(stretch, sample)| (stretch, sample.load(Relaxed))).filter(|own| own.1 != NONE);
            let start = samples.find(|(stretch, sample)| stretch * STRETCH + (sample >> ROW_BITS) >= position);
            let unpack = |(stretch, sample)| (sample % (1 << ROW_BITS), stretch * STRETCH + (sample >> ROW_BITS));
            start.map_or((self.length, self.length), unpack)
        };

        let mut pairs: Vec<(u64, u64)> = positions.chain([self.length]).map(|position| (position, 0)).collect();
        pairs.par_sort_unstable();
        pairs.dedup();
        pairs.par_chunks_mut(WALKS).for_each(|pairs| {
            // Positions that have one sample after them share a walk, so no stretch is walked many times over.
            let mut starts: Vec<(u64, u64, usize, usize)> = Vec::new();
            for (index, &(wanted, _)) in pairs.iter().enumerate() {
                match starts.last_mut() {
                    Some((_, position, _, end)) if *position >= wanted => *end += 1,
                    _ => starts.extend([sample_after(wanted)].map(|(row, position)| (row, position, index, index + 1))),
                }
            }
            walk_to(self, starts, pairs);
        });

        if (2..SPARSE_INTERVAL).contains(&self.interval) {
            let sparse = Positions::zeroed(self.length / SPARSE_INTERVAL + 1, self.length);
            for index in 0..=self.length / SPARSE_INTERVAL {
                sparse.set(index, self.samples.get(index * SPARSE_INTERVAL / self.interval));
            }
            (self.samples, self.interval) = (sparse, SPARSE_INTERVAL);
        }
        SortedPairs::new(pairs)
    }

    /// The positions of the marked rows, in the rows' order. Every row is walked once: a walk from each marked row to
    /// a sample would take quadratic time in a text that repeats itself.
    pub(super) fn find_marked(&self, stop: &Stop) -> Result<Positions> {
        let marks_before = self.symbols.count_marks();
        let found = Positions::zeroed(marks_before[marks_before.len() - 1], self.length);
        if self.interval == 1 {
            (0..).zip(self.symbols.marked_rows()).for_each(|(index, row)| found.set(index, self.samples.get(row)));
            return Ok(found);
        }
        let sampled = (0..self.samples.low.len() as u64).map(|index| (index * self.interval, self.samples.get(index)));
        let end = (!self.length.is_multiple_of(self.interval)).then_some((self.length, self.length));
        let starts: Vec<(u64, u64)> = sampled.chain(end).collect();
        starts
            .par_chunks(WALKS / 8)
            .try_for_each(|starts| stop.check().map(|()| walk_past_marks(self, starts, &marks_before, &found)))?;
        Ok(found)
    }
}
