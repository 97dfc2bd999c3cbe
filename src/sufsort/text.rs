//! A packed text over any alphabet, and the comparison of its suffixes. kernels/sufsort/text.cuh has the GPU's twin.

use std::cmp::Ordering;
use std::marker::PhantomData;

use super::alphabet::{Alphabet, Dna, DnaSet};
use super::gap_fills::{self, GapFill};
use super::weights::WeightLine;
use crate::seq::packed::{PackedDna, window};
use crate::seq::string_set::StringSet;
use crate::support::prefetch;

#[derive(Clone, Copy)]
pub struct PackedText<'a, A> {
    /// Followed by at least one period of zeros.
    pub words: &'a [u64],
    pub length: u64,
    /// Its second half is the reverse complement of its first, so a GPU holds only the first.
    pub is_mirrored: bool,
    pub gap_fills: &'a [GapFill],
    /// The positions whose rows are reported, in ascending order.
    pub marks: &'a [u64],
    /// A GPU that has room for these beside the text looks them up.
    pub weights: &'a [WeightLine],
    alphabet: PhantomData<A>,
}

impl<'a> PackedText<'a, Dna> {
    pub fn of_dna(text: &'a PackedDna) -> Self {
        PackedText { is_mirrored: text.is_own_reverse_complement(), ..PackedText::new(text.words(), text.len()) }
    }
}

impl<'a> PackedText<'a, DnaSet> {
    pub fn of_set(set: &'a StringSet) -> Self {
        PackedText::new(set.words(), set.symbols())
    }
}

impl<'a, A: Alphabet> PackedText<'a, A> {
    pub fn new(words: &'a [u64], length: u64) -> Self {
        const { assert!(32 % A::BITS == 0 && A::CODE_BITS <= A::BITS && A::BUCKET_BITS < 32) };
        PackedText {
            words,
            length,
            is_mirrored: false,
            gap_fills: &[],
            marks: &[],
            weights: &[],
            alphabet: PhantomData,
        }
    }

    /// The position of the first end marker from `position` on.
    #[inline]
    pub fn next_end(&self, position: u64) -> u64 {
        let mut word = (position / A::PER_WORD) as usize;
        let mut ends = A::end_markers(self.words[word]) & u64::MAX >> (position % A::PER_WORD * A::BITS);
        while ends == 0 {
            word += 1;
            ends = A::end_markers(self.words[word]);
        }
        word as u64 * A::PER_WORD + u64::from(ends.leading_zeros()) / A::BITS
    }

    #[inline(always)]
    pub fn window(&self, position: u64) -> u64 {
        // `window` counts in symbols of two bits.
        window(self.words, position * A::BITS / 2)
    }

    /// A word of symbols from `position` on, with zeros after an end marker.
    #[inline(always)]
    pub fn key(&self, position: u64) -> u64 {
        A::up_to_end(self.window(position))
    }

    /// The `KEY_SYMBOLS` from `position` on, with zeros after an end marker. The CPU sorts by these first.
    #[inline(always)]
    pub fn dense_key(&self, position: u64) -> u64 {
        if A::KEY_SYMBOLS == A::PER_WORD {
            return self.key(position);
        }
        let [mut first, mut second] = [position, position + A::PER_WORD].map(|position| self.window(position));
        if A::end_markers(first) | A::end_markers(second) != 0 {
            first = A::up_to_end(first);
            second = if A::has_ended(first) { 0 } else { A::up_to_end(second) };
        }
        let more = A::KEY_SYMBOLS - A::PER_WORD;
        A::squeezed(first) << (more * A::CODE_BITS) | A::squeezed(second >> (64 - more * A::BITS))
    }

    /// The symbol before `position`, or 0 at the start.
    #[inline(always)]
    pub fn preceding(&self, position: u64) -> u64 {
        let symbol =
            |at: u64| self.words[(at / A::PER_WORD) as usize] << (at % A::PER_WORD * A::BITS) >> (64 - A::BITS);
        position.checked_sub(1).map_or(0, symbol)
    }

    #[inline(always)]
    pub fn prefetch(&self, position: u64) {
        prefetch(self.words.as_ptr().wrapping_add((position / A::PER_WORD) as usize));
    }

    /// The first offset from `from` to `limit` at which two suffixes differ or both end, and their order there.
    #[inline]
    pub fn first_difference(&self, left: u64, right: u64, from: u64, limit: u64) -> Option<(u64, Ordering)> {
        if A::BITS >= 8 {
            return self.first_difference_in_bytes(left, right, from, limit);
        }
        let mut offset = from;
        while offset < limit {
            let ours = self.key(left + offset);
            let theirs = self.key(right + offset);
            let deciding_bits = if ours != theirs { ours ^ theirs } else { A::end_markers(ours) };
            if deciding_bits != 0 {
                offset += u64::from(deciding_bits.leading_zeros()) / A::BITS;
                return (offset < limit).then_some((offset, ours.cmp(&theirs)));
            }
            offset += A::PER_WORD;
            // Only a comparison that is already long is worth a search of the gap fills. Sets have none.
            if !A::HAS_END_MARKERS && offset == from + 8 * A::PER_WORD {
                offset = offset.max(gap_fills::shared_symbols(self.gap_fills, left, right));
            }
        }
        None
    }

    /// The same where a word has few symbols, and a comparison therefore takes many.
    #[inline(always)]
    fn first_difference_in_bytes(&self, left: u64, right: u64, from: u64, limit: u64) -> Option<(u64, Ordering)> {
        let windows_from = |position: u64| {
            let shift = position % A::PER_WORD * A::BITS;
            let pairs = self.words[(position / A::PER_WORD) as usize..].windows(2);
            pairs.map(move |pair| ((u128::from(pair[0]) << 64 | u128::from(pair[1])) << shift >> 64) as u64)
        };
        let mut offset = from;
        for (ours, theirs) in windows_from(left + from).zip(windows_from(right + from)) {
            let deciding_bits = ours ^ theirs | A::end_markers(ours);
            if deciding_bits != 0 {
                let passed = u64::from(deciding_bits.leading_zeros()) / A::BITS;
                let symbol = |window: u64| window >> (64 - A::BITS - passed * A::BITS);
                return (offset + passed < limit).then(|| (offset + passed, symbol(ours).cmp(&symbol(theirs))));
            }
            offset += A::PER_WORD;
            if offset >= limit {
                break;
            }
        }
        None
    }
}
