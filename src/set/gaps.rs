//! Where the suffixes of one BWT fall among those of another.
//!
//! The rank of a suffix among the other's never falls from one row to the next, so the ranks are kept in Elias-Fano
//! code: row r with rank k sets bit (k >> l) + r, and keeps the low l bits of k. Walks can fill that in any order, and it
//! takes a few bits for each walked row however large the other BWT is. If even that is too much memory, the walks are
//! repeated for one window of the code after another.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use crate::gpu::shared_struct;
use crate::support::prefetch;

shared_struct! {
    /// The part of the code that is held.
    pub struct GapBounds = "GapBounds" {
        /// l, which is 0 or divides 64.
        pub low_bits: u64,
        pub first_bit: u64,
        /// A multiple of 64.
        pub bits: u64,
        pub first_row: u64,
        pub rows: u64,
    }
}

/// A place in the merged BWT: the rows of each of the two that come before it.
#[derive(Clone, Copy, Default)]
pub struct MergePoint {
    pub row: u64,
    pub rank: u64,
}

/// The bits of a window that hold the rows between two places.
pub struct GapSlice {
    pub points: Range<MergePoint>,
    first_word: usize,
}

impl GapBounds {
    /// The first of so many windows of about one size.
    pub fn first_of(windows: u64, low_bits: u64, walked_rows: u64, other_rows: u64) -> GapBounds {
        let bits = ((other_rows >> low_bits) + walked_rows + 1).div_ceil(windows).next_multiple_of(64);
        let rows = if low_bits == 0 { bits } else { walked_rows.div_ceil(windows) };
        GapBounds { low_bits, first_bit: 0, bits, first_row: 0, rows }
    }

    /// The first window of the code that takes the fewest passes in `bytes`. Low bits cost the walks a second write, so
    /// they must otherwise save half of the memory.
    pub fn within(bytes: u64, walked_rows: u64, other_rows: u64) -> GapBounds {
        let bounds = |windows, low_bits| GapBounds::first_of(windows, low_bits, walked_rows, other_rows);
        let windows = |low_bits| bounds(1, low_bits).bytes().div_ceil(bytes.max(64));
        let cost = |&low_bits: &u64| (windows(low_bits), bounds(1, low_bits).bytes() << low_bits.min(1));
        let low_bits = [0, 2, 4, 8].into_iter().min_by_key(cost).expect("there are choices");
        bounds(windows(low_bits), low_bits)
    }

    /// The high bits come first, and then the low ones.
    pub fn words(&self) -> usize {
        (self.bits / 64 + (self.rows * self.low_bits).div_ceil(64)) as usize
    }

    pub fn bytes(&self) -> u64 {
        8 * self.words() as u64
    }
}

#[derive(Clone, Copy)]
pub struct GapWindow<'a> {
    pub bounds: GapBounds,
    pub words: &'a [AtomicU64],
}

impl GapWindow<'_> {
    /// The high bit and the first low bit of a row, if the window holds it.
    #[inline(always)]
    fn bits_of(&self, row: u64, rank: u64) -> Option<(u64, u64)> {
        let GapBounds { low_bits, first_bit, bits, first_row, rows } = self.bounds;
        let high = ((rank >> low_bits) + row).wrapping_sub(first_bit);
        let index = row.wrapping_sub(first_row);
        (high < bits && index < rows).then(|| (high, bits + index * low_bits))
    }

    #[inline(always)]
    pub fn prefetch(&self, row: u64, rank: u64) {
        if let Some((high, low)) = self.bits_of(row, rank) {
            prefetch(self.words.as_ptr().wrapping_add((high / 64) as usize));
            prefetch(self.words.as_ptr().wrapping_add((low / 64) as usize));
        }
    }

    #[inline(always)]
    pub fn record(&self, row: u64, rank: u64) {
        if let Some((high, low)) = self.bits_of(row, rank) {
            self.words[(high / 64) as usize].fetch_or(1 << (high % 64), Relaxed);
            if self.bounds.low_bits > 0 {
                let kept = rank & ((1 << self.bounds.low_bits) - 1);
                self.words[(low / 64) as usize].fetch_or(kept << (low % 64), Relaxed);
            }
        }
    }

    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        self.words[index].load(Relaxed)
    }

    /// The rank of `row`, whose high bit is `bit` of the window.
    #[inline(always)]
    fn rank_of(&self, row: u64, bit: u64) -> u64 {
        let GapBounds { low_bits, first_bit, bits, first_row, .. } = self.bounds;
        let high = first_bit + bit - row;
        if low_bits == 0 {
            return high;
        }
        let low = bits + (row - first_row) * low_bits;
        high << low_bits | self.word((low / 64) as usize) >> (low % 64) & ((1 << low_bits) - 1)
    }

    /// Cuts a filled window, which begins at `start`, into slices of about `slice_rows` merged rows. Also gives the
    /// bounds of the next window, unless this one reaches `end`.
    pub fn slices(
        &self,
        mut start: MergePoint,
        end: MergePoint,
        slice_rows: u64,
    ) -> (Vec<GapSlice>, Option<GapBounds>) {
        let GapBounds { low_bits, first_bit, mut bits, first_row, rows } = self.bounds;
        let step = ((slice_rows >> low_bits) / 64).max(1) as usize;
        let high_words = &self.words[..(bits / 64) as usize];
        let ones = |words: &[AtomicU64]| words.iter().map(|word| u64::from(word.load(Relaxed).count_ones())).sum();
        let counts: Vec<u64> = high_words.par_chunks(step).map(ones).collect();
        if counts.iter().sum::<u64>() == rows && first_row + rows < end.row {
            // The rows have run out before the bits, so the later bits are not known.
            let last = (0..high_words.len()).rfind(|&index| self.word(index) != 0).expect("a window has rows");
            bits = 64 * (last as u64 + 1) - u64::from(self.word(last).leading_zeros());
        }
        let mut slices = Vec::new();
        for (first_word, count) in (0..bits.div_ceil(64) as usize).step_by(step).zip(counts) {
            let end_bit = bits.min(64 * (first_word + step) as u64);
            let row = start.row + count;
            let rank = match self.word(((end_bit - 1) / 64) as usize) >> ((end_bit - 1) % 64) & 1 {
                1 => self.rank_of(row - 1, end_bit - 1),
                _ => end.rank.min((first_bit + end_bit - row) << low_bits),
            };
            slices.push(GapSlice { points: start..MergePoint { row, rank }, first_word });
            start = MergePoint { row, rank };
        }
        let next = GapBounds { first_bit: first_bit + bits, first_row: start.row, ..self.bounds };
        (slices, (next.first_bit <= (end.rank >> low_bits) + end.row).then_some(next))
    }

    /// The ranks of a slice's rows, in order.
    #[inline(always)]
    pub fn ranks(&self, slice: &GapSlice) -> impl Iterator<Item = u64> {
        let mut index = slice.first_word;
        let mut word = self.word(index);
        (slice.points.start.row..slice.points.end.row).map(
            #[inline(always)]
            move |row| {
                while word == 0 {
                    index += 1;
                    word = self.word(index);
                }
                let bit = 64 * index as u64 + u64::from(word.trailing_zeros());
                word &= word - 1;
                self.rank_of(row, bit)
            },
        )
    }
}
