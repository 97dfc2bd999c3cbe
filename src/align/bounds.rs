//! The lower bound D that prunes the search, with the results of bwa's `bwt_cal_width` and `gap_shadow`.
//!
//! Positions count from the read's 3' end, and the search goes from the last position down to 0. D(i) is a lower bound
//! on the differences of any hit within positions 0 to i. It is found by matching those positions exactly, and starting
//! again after each base at which the match fails: every failure needs a difference of its own. A position's width is
//! the number of occurrences of the exact match that ends there. The seed, which is the first `-l` bases of the read,
//! has bounds of its own.

use super::rules::SearchRules;
use crate::fm::rank::{Rank, Ranks};
use crate::seq::{AMBIGUOUS, complement};

/// All that the search needs at one position.
#[derive(Clone, Copy, Default)]
pub struct Guide {
    /// The code that the search matches here.
    pub symbol: u8,
    /// D at this position.
    pub bound: u8,
    /// A node may have a difference here only with this many to spare: D at the position below, plus one. The second is
    /// the same for the seed, and 0 outside it.
    pub spare_needed: u8,
    pub seed_spare_needed: u8,
    /// D and the width are the same as at the position below. bwa then tries no mismatch here with just `spare_needed`
    /// to spare. The second is the same for the seed.
    pub same_width: bool,
    pub seed_same_width: bool,
}

/// The interval of an exact match that starts again whenever it fails. `restarts` is D.
#[derive(Clone, Copy, Default)]
struct ExactMatch {
    low: u64,
    high: u64,
    restarts: u8,
}

impl ExactMatch {
    #[inline(always)]
    fn extend(&mut self, bwt: &Ranks, symbol: u8) {
        self.low = bwt.step(self.low, symbol);
        self.high = bwt.step(self.high, symbol);
        if symbol == AMBIGUOUS || self.low == self.high {
            *self = ExactMatch { low: 0, high: bwt.rows, restarts: (self.restarts + 1).min(254) };
        }
        bwt.prefetch(self.low);
        bwt.prefetch(self.high);
    }
}

/// The bounds of one read for one root; see `SearchRules::roots`.
#[derive(Default)]
pub struct Bounds {
    pub guides: Vec<Guide>,
    /// The width at each position.
    widths: Vec<u64>,
    whole: ExactMatch,
    seed: ExactMatch,
}

impl Bounds {
    pub fn clear(&mut self, rows: u64) {
        self.guides.clear();
        self.widths.clear();
        self.whole = ExactMatch { low: 0, high: rows, restarts: 0 };
        self.seed = self.whole;
    }

    /// Adds the next position of `read`.
    #[inline(always)]
    pub fn extend(&mut self, rules: &SearchRules, root: usize, bwt: &Ranks, read: &[u8]) {
        let position = self.guides.len();
        let seed_length = rules.seed_length as usize;
        let base = read[read.len() - 1 - position];
        let measured = if root == 1 { complement(base) } else { base };
        let mut guide = Guide {
            symbol: if root + 1 == rules.roots as usize { complement(base) } else { base },
            ..Guide::default()
        };
        if read.len() > seed_length && position + seed_length >= read.len() {
            let before = self.seed;
            self.seed.extend(bwt, measured);
            if position + seed_length > read.len() {
                guide.seed_spare_needed = before.restarts + 1;
                guide.seed_same_width =
                    self.seed.restarts == before.restarts && self.seed.high - self.seed.low == before.high - before.low;
            }
        }
        self.whole.extend(bwt, measured);
        self.guides.push(Guide { bound: self.whole.restarts, ..guide });
        self.widths.push(self.whole.high - self.whole.low);
        self.relate(position);
    }

    /// Sets the fields of `position` that depend on the position below it.
    #[inline(always)]
    fn relate(&mut self, position: usize) {
        if let Some(below) = position.checked_sub(1) {
            let bound = self.guides[below].bound;
            let guide = &mut self.guides[position];
            guide.spare_needed = bound + 1;
            guide.same_width = bound == guide.bound && self.widths[below] == self.widths[position];
        }
    }

    /// Takes a hit's `occurrences` off the widths below `end`, which is its last difference, so that the search does
    /// not find them again. Where none are left, D becomes 1, and the width becomes a value that equals no neighbour's.
    pub fn cast_shadow(&mut self, occurrences: u64, end: usize, rows: u64) {
        let mut unique = rows - 1;
        for (width, guide) in self.widths[..end].iter_mut().zip(&mut self.guides) {
            if *width == occurrences {
                unique = unique.wrapping_sub(1);
                *width = unique;
                guide.bound = 1;
            } else if *width > occurrences {
                *width -= occurrences;
            }
        }
        (0..self.guides.len().min(end + 1)).for_each(|position| self.relate(position));
    }
}
