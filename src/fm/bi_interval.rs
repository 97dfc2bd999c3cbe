//! Bi-intervals, which let an exact match grow at either end in the BWT of a text that holds both strands (an
//! FMD-index).

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::rank::Rank;
use crate::support::huge_pages::HugePageArray;
use crate::support::prefetch;

/// The suffix-array interval of a pattern, and that of its reverse complement. Both have `count` rows.
#[derive(Clone, Copy, Default)]
pub struct BiInterval {
    pub row: u64,
    opposite_row: u64,
    pub count: u64,
}

impl BiInterval {
    /// The bi-interval of the empty pattern.
    pub fn everywhere(ranks: &impl Rank) -> BiInterval {
        BiInterval { row: 0, opposite_row: 0, count: ranks.rows() }
    }

    /// The bi-interval of the reverse complement.
    #[inline(always)]
    fn flipped(self) -> BiInterval {
        BiInterval { row: self.opposite_row, opposite_row: self.row, count: self.count }
    }

    /// Backward extension. Sums wrap only with a damaged BWT that is read in place, whose intervals the caller must check.
    #[inline(always)]
    pub fn prepend(self, ranks: &impl Rank, code: u8) -> BiInterval {
        let low = ranks.step_all(self.row);
        let high = ranks.step_all(self.row.wrapping_add(self.count));
        let code = usize::from(code & 3);
        // The reverse complement gains the complement of `code` at its end, so its interval is a part of the old one.
        // The parts for this code and for the smaller ones, whose complements are larger, fill the end of that.
        let count = |symbol: usize| high[symbol].wrapping_sub(low[symbol]);
        let later = (0..4).map(|symbol| if symbol <= code { count(symbol) } else { 0 }).fold(0, u64::wrapping_add);
        BiInterval {
            row: low[code],
            opposite_row: self.opposite_row.wrapping_add(self.count).wrapping_sub(later),
            count: count(code),
        }
    }

    /// Forward extension, which is backward extension of the reverse complement.
    #[inline(always)]
    pub fn append(self, ranks: &impl Rank, code: u8) -> BiInterval {
        self.flipped().prepend(ranks, 3 - code).flipped()
    }

    #[inline(always)]
    pub fn prefetch_to_prepend(self, ranks: &impl Rank) {
        ranks.prefetch(self.row);
        ranks.prefetch(self.row.wrapping_add(self.count));
    }

    #[inline(always)]
    pub fn prefetch_to_append(self, ranks: &impl Rank) {
        self.flipped().prefetch_to_prepend(ranks);
    }
}

/// The suffix-array interval of every k-mer of one length. It saves the first k steps of each search.
pub struct KmerTable {
    pub length: usize,
    rows: HugePageArray<[u64; 2]>,
}

/// The numbers of a k-mer and of its reverse complement, at two bits a base.
#[derive(Clone, Copy, Default)]
pub struct Kmer([usize; 2]);

impl Kmer {
    #[inline(always)]
    pub fn of(codes: &[u8]) -> Kmer {
        let forward = codes.iter().fold(0, |kmer, &code| kmer << 2 | usize::from(code & 3));
        Kmer([forward, codes.iter().rev().fold(0, |kmer, &code| kmer << 2 | usize::from(!code & 3))])
    }
}

impl KmerTable {
    /// The length that keeps a table well below the size of the BWT.
    pub fn length_for(rows: u64) -> usize {
        (rows.ilog(4).saturating_sub(3) as usize).clamp(1, 12)
    }

    pub fn bytes_for(length: usize) -> u64 {
        (size_of::<[u64; 2]>() as u64) << (2 * length)
    }

    pub fn new(ranks: &impl Rank, length: usize) -> Result<KmerTable> {
        let mut rows = HugePageArray::zeroed(1 << (2 * length))?;
        rows[0] = [0, ranks.rows()];
        for shorter in (0..length).map(|length| 1 << (2 * length)) {
            let (with_a, rest) = rows.split_at_mut(shorter);
            let (with_c, rest) = rest.split_at_mut(shorter);
            let (with_g, with_t) = rest.split_at_mut(shorter);
            (with_a, with_c, with_g, with_t).into_par_iter().with_min_len(1 << 12).for_each(|(a, c, g, t)| {
                let [low, high] = a.map(|row| ranks.step_all(row));
                [*a, *c, *g, *t] = std::array::from_fn(|code| [low[code], high[code]]);
            });
        }
        Ok(KmerTable { length, rows })
    }

    /// The interval of the k-mer with this number, whose last base is in the low bits.
    #[inline(always)]
    pub fn rows(&self, number: usize) -> Range<u64> {
        self.rows[number][0]..self.rows[number][1]
    }

    #[inline(always)]
    pub fn prefetch(&self, kmer: Kmer) {
        kmer.0.into_iter().for_each(|number| prefetch(self.rows.as_ptr().wrapping_add(number)));
    }

    #[inline(always)]
    pub fn interval(&self, kmer: Kmer) -> BiInterval {
        let [own, opposite] = kmer.0.map(|number| self.rows[number]);
        // The counts differ only in a damaged index, where the smaller keeps both in bounds.
        let count = own[1].wrapping_sub(own[0]).min(opposite[1].wrapping_sub(opposite[0]));
        BiInterval { row: own[0], opposite_row: opposite[0], count }
    }
}
