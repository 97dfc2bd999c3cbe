//! A set of rows, as a bit for each, which many threads fill.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

/// The words that one thread visits at a time.
const STRETCH_WORDS: usize = 1 << 10;

pub struct RowSet(Vec<AtomicU64>);

impl RowSet {
    pub fn new(rows: u64) -> RowSet {
        RowSet((0..rows.div_ceil(64) as usize).into_par_iter().map(|_| 0.into()).collect())
    }

    #[inline(always)]
    pub fn insert(&self, row: u64) {
        self.0[(row / 64) as usize].fetch_or(1 << (row % 64), Relaxed);
    }

    pub fn words(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0.iter().map(|word| word.load(Relaxed))
    }

    pub fn numbered(self) -> NumberedRows {
        let ones = |words: &[AtomicU64]| words.iter().map(|word| u64::from(word.load(Relaxed).count_ones())).sum();
        let mut before: Vec<u64> = self.0.par_chunks(STRETCH_WORDS).map(ones).collect();
        before.iter_mut().fold(0, |sum, count| sum + std::mem::replace(count, sum));
        NumberedRows { set: self, before }
    }
}

/// The rows of a finished set, numbered in ascending order.
pub struct NumberedRows {
    set: RowSet,
    /// The rows before each stretch.
    before: Vec<u64>,
}

impl NumberedRows {
    /// Calls `visit` with each of `numbers` and its row, on all cores.
    pub fn visit(&self, numbers: Range<u64>, visit: impl Fn(u64, u64) + Sync) {
        let first = self.before.partition_point(|&before| before <= numbers.start).saturating_sub(1);
        let end = self.before.partition_point(|&before| before < numbers.end);
        (first..end).into_par_iter().for_each(|stretch| {
            let mut number = self.before[stretch];
            for (index, word) in self.set.0.iter().enumerate().skip(stretch * STRETCH_WORDS).take(STRETCH_WORDS) {
                let mut bits = word.load(Relaxed);
                while bits != 0 {
                    if numbers.contains(&number) {
                        visit(number, 64 * index as u64 + u64::from(bits.trailing_zeros()));
                    }
                    (bits, number) = (bits & (bits - 1), number + 1);
                }
            }
        });
    }
}
