//! The scores of matches, mismatches and affine gaps.

use crate::gpu::shared_struct;
use crate::seq::AMBIGUOUS;

shared_struct! {
    /// A gap of `n` bases costs `open + n * extend`.
    pub struct Gap = "Gap" {
        pub open: i32,
        pub extend: i32,
    }

    pub struct Scoring = "Scoring" {
        pub matched: i32,
        /// A positive number that is subtracted, like the costs of gaps.
        pub mismatch: i32,
        pub deletion: Gap,
        pub insertion: Gap,
    }
}

impl Gap {
    #[inline(always)]
    pub fn cost(self, length: i32) -> i32 {
        self.open.wrapping_add(self.extend.wrapping_mul(length))
    }

    /// bwa's bound on the length of a gap that `score` can pay for. With an extension penalty of 0, its division gives
    /// 1.
    #[inline(always)]
    pub fn longest(self, score: i32) -> i32 {
        (score - self.open).checked_div(self.extend).map_or(1, |length| (length + 1).max(1))
    }
}

impl Scoring {
    /// The fixed scores of samse and sampe.
    pub const ALN: Scoring = Scoring {
        matched: 1,
        mismatch: 3,
        deletion: Gap { open: 5, extend: 1 },
        insertion: Gap { open: 5, extend: 1 },
    };

    /// The score of a read's code against a base that differs from it.
    #[inline(always)]
    pub fn unequal(&self, code: u8) -> i32 {
        if code == AMBIGUOUS { -1 } else { -self.mismatch }
    }

    #[inline(always)]
    pub fn pair(&self, code: u8, base: u8) -> i32 {
        if code == base { self.matched } else { self.unequal(code) }
    }

    pub fn ungapped(&self, codes: &[u8], bases: &[u8]) -> i32 {
        codes.iter().zip(bases).fold(0, |sum, (&code, &base)| sum.wrapping_add(self.pair(code, base)))
    }

    /// bwa's bound on the length of a gap of either kind that so many matches can pay for.
    #[inline(always)]
    pub fn longest_gap(&self, matches: i32) -> i32 {
        self.deletion.longest(matches * self.matched).max(self.insertion.longest(matches * self.matched))
    }

    /// The most that one difference can cost. Scores this close count as nearly tied.
    pub fn one_difference(&self) -> i32 {
        (self.matched + self.mismatch).max(self.deletion.cost(1)).max(self.insertion.cost(1))
    }
}
