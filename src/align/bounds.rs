//! Lower bounds on the differences that the rest of a read needs, which prune the search.
//!
//! Positions count from the read's 3' end, and the search goes from the last position down.

use super::rules::Rules;
use crate::fm::rank::{Rank, Ranks};
use crate::seq::{AMBIGUOUS, complement};

/// All that the search needs at one position.
#[derive(Clone, Copy, Default)]
pub struct Guide {
    pub symbol: u8,
    /// The differences that this position and the lower ones need.
    pub bound: u8,
    /// The spare differences needed to spend one here, in the read and in the seed (0 outside it).
    pub need: u8,
    pub seed_need: u8,
    /// The position does not narrow the occurrences, so with just `need` to spare no mismatch is tried.
    pub flat: bool,
    pub seed_flat: bool,
}

/// An exact match that starts again whenever it fails.
#[derive(Clone, Copy, Default)]
struct Stretch {
    low: u64,
    high: u64,
    restarts: u8,
}

impl Stretch {
    #[inline(always)]
    fn extend(&mut self, bwt: &Ranks, symbol: u8) {
        self.low = bwt.step(self.low, symbol);
        self.high = bwt.step(self.high, symbol);
        if symbol == AMBIGUOUS || self.low == self.high {
            *self = Stretch { low: 0, high: bwt.rows, restarts: (self.restarts + 1).min(254) };
        }
        bwt.prefetch(self.low);
        bwt.prefetch(self.high);
    }
}

/// The bounds for one root of one read.
#[derive(Default)]
pub struct Bounds {
    pub guides: Vec<Guide>,
    /// The occurrences of the exact stretch that ends at each position.
    widths: Vec<u64>,
    whole: Stretch,
    seed: Stretch,
}

impl Bounds {
    pub fn clear(&mut self, rows: u64) {
        self.guides.clear();
        self.widths.clear();
        self.whole = Stretch { low: 0, high: rows, restarts: 0 };
        self.seed = self.whole;
    }

    /// Adds the next position of `read`.
    #[inline(always)]
    pub fn extend(&mut self, rules: &Rules, root: usize, bwt: &Ranks, read: &[u8]) {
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
                guide.seed_need = before.restarts + 1;
                guide.seed_flat =
                    self.seed.restarts == before.restarts && self.seed.high - self.seed.low == before.high - before.low;
            }
        }
        self.whole.extend(bwt, measured);
        self.guides.push(Guide { bound: self.whole.restarts, ..guide });
        self.widths.push(self.whole.high - self.whole.low);
        self.relate(position);
    }

    /// Derives what `position` takes from the one below it.
    #[inline(always)]
    fn relate(&mut self, position: usize) {
        if let Some(below) = position.checked_sub(1) {
            let bound = self.guides[below].bound;
            let guide = &mut self.guides[position];
            guide.need = bound + 1;
            guide.flat = bound == guide.bound && self.widths[below] == self.widths[position];
        }
    }

    /// A hit's occurrences no longer count towards the widths below its last difference. Where none are
    /// left, a difference is needed, and the width becomes a value that equals no neighbour's.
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
