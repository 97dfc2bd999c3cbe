//! The two kinds of text that are sorted, as `Text` in kernels/sufsort/text.cuh.

use std::cmp::Ordering;
use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;

use super::cycle::{self, Cut};
use super::plan::{Counts, Selection};
use crate::seq::packed::{PackedDna, window};
use crate::seq::string_set::StringSet;
use crate::support::prefetch;

/// A suffix's bucket is its first six symbols.
const BUCKET_SYMBOLS: u64 = 6;

/// With 2 bits a symbol, DNA. With 4, a string set, in which 0 ends a string, every code is below 8, and
/// suffixes that are equal up to their end markers stand in the order of their positions.
#[derive(Clone, Copy)]
pub struct Text<'a, const BITS: u64> {
    /// Followed by at least one period of zeros.
    pub words: &'a [u64],
    pub length: u64,
    /// Its second half is the reverse complement of its first, which is all that a GPU holds.
    pub is_mirrored: bool,
    pub cuts: &'a [Cut],
}

impl<'a> Text<'a, 2> {
    pub fn of_dna(text: &'a PackedDna) -> Self {
        Text { words: text.words(), length: text.len(), is_mirrored: text.is_own_reverse_complement(), cuts: &[] }
    }
}

impl<'a> Text<'a, 4> {
    pub fn of_set(set: &'a StringSet) -> Self {
        Text { words: set.words(), length: set.symbols(), is_mirrored: false, cuts: &[] }
    }
}

impl<const BITS: u64> Text<'_, BITS> {
    pub const PER_WORD: u64 = 64 / BITS;
    pub const ENDS: bool = BITS == 4;
    /// The bits of a symbol that can be set, and the number of slots that buckets are packed into.
    const CODE_BITS: u64 = if Self::ENDS { 3 } else { 2 };
    pub const SLOTS: usize = 1 << (Self::CODE_BITS * BUCKET_SYMBOLS);

    /// The top bit of each end marker in a window.
    #[inline(always)]
    fn ends(window: u64) -> u64 {
        if Self::ENDS { !(window + 0x7777_7777_7777_7777) & 0x8888_8888_8888_8888 } else { 0 }
    }

    pub fn count_ends(words: &[u64]) -> u64 {
        words.iter().map(|&word| u64::from(Self::ends(word).count_ones())).sum()
    }

    /// The position of a set's first end marker from `position` on.
    #[inline]
    pub fn next_end(&self, position: u64) -> u64 {
        let mut word = (position / Self::PER_WORD) as usize;
        let mut ends = Self::ends(self.words[word]) & u64::MAX >> (position % Self::PER_WORD * BITS);
        while ends == 0 {
            word += 1;
            ends = Self::ends(self.words[word]);
        }
        word as u64 * Self::PER_WORD + u64::from(ends.leading_zeros()) / BITS
    }

    /// Whether a key's last symbol is at or after an end marker.
    #[inline(always)]
    pub fn has_ended(key: u64) -> bool {
        Self::ENDS && key & 15 == 0
    }

    #[inline(always)]
    fn cut(window: u64) -> u64 {
        window & !u64::MAX.unbounded_shr(Self::ends(window).leading_zeros())
    }

    #[inline(always)]
    pub fn window(&self, position: u64) -> u64 {
        window(self.words, position * BITS / 2)
    }

    /// A word of symbols from `position` on, with zeros after an end marker.
    #[inline(always)]
    pub fn key(&self, position: u64) -> u64 {
        Self::cut(self.window(position))
    }

    /// The symbol before `position`, or 0 at the start.
    #[inline(always)]
    pub fn preceding(&self, position: u64) -> u64 {
        let symbol =
            |at: u64| self.words[(at / Self::PER_WORD) as usize] << (at % Self::PER_WORD * BITS) >> (64 - BITS);
        position.checked_sub(1).map_or(0, symbol)
    }

    #[inline(always)]
    pub fn prefetch(&self, position: u64) {
        prefetch(self.words.as_ptr().wrapping_add((position / Self::PER_WORD) as usize));
    }

    /// The first offset from `from` to `limit` at which two suffixes differ or both end, and their order there.
    #[inline]
    pub fn first_difference(&self, left: u64, right: u64, from: u64, limit: u64) -> Option<(u64, Ordering)> {
        let mut offset = from;
        while offset < limit {
            let ours = self.key(left + offset);
            let theirs = self.key(right + offset);
            let deciding_bits = if ours != theirs { ours ^ theirs } else { Self::ends(ours) };
            if deciding_bits != 0 {
                offset += u64::from(deciding_bits.leading_zeros()) / BITS;
                return (offset < limit).then_some((offset, ours.cmp(&theirs)));
            }
            offset += Self::PER_WORD;
            if !Self::ENDS && offset == from + 8 * Self::PER_WORD {
                offset = offset.max(cycle::shared_symbols(self.cuts, left, right));
            }
        }
        None
    }

    #[inline(always)]
    pub fn bucket(key: u64) -> u64 {
        key >> (64 - BUCKET_SYMBOLS * BITS)
    }

    /// The buckets that start with one of `symbols`.
    pub fn buckets_from(symbols: &Range<u64>) -> Range<u64> {
        let shift = (BUCKET_SYMBOLS - 1) * BITS;
        symbols.start << shift..symbols.end << shift
    }

    /// A bucket without its unused bits, to index a table with.
    #[inline(always)]
    pub fn slot(bucket: u64) -> usize {
        let pairs = (bucket & 0x07_0707 | bucket >> 1 & 0x38_3838) as usize;
        if Self::ENDS { pairs & 0o77 | pairs >> 2 & 0o7700 | pairs >> 4 & 0o77_0000 } else { bucket as usize }
    }

    pub fn bucket_of_slot(slot: usize) -> u64 {
        (0..BUCKET_SYMBOLS)
            .map(|symbol| (slot as u64 >> (symbol * Self::CODE_BITS) & ((1 << Self::CODE_BITS) - 1)) << (symbol * BITS))
            .sum()
    }

    /// The words of the text in a few ranges for each thread.
    pub fn tasks(&self) -> impl ParallelIterator<Item = Range<usize>> + use<BITS> {
        let words = self.length.div_ceil(Self::PER_WORD) as usize;
        let size = (words / (4 * rayon::current_num_threads())).max(1 << 15);
        (0..words).into_par_iter().step_by(size).map(move |start| start..words.min(start + size))
    }

    pub fn count_buckets(&self) -> Counts {
        let count = |range| {
            let mut counts = vec![0; Self::SLOTS];
            count_slots(*self, range, &mut counts);
            counts
        };
        let add = |left: Vec<u64>, right: Vec<u64>| left.iter().zip(right).map(|(left, right)| left + right).collect();
        Self::listed(self.tasks().map(count).reduce_with(add).unwrap_or_default())
    }

    /// From a count for each slot. What follows an end marker does not make another bucket.
    pub fn listed(by_slot: Vec<u64>) -> Counts {
        let mut counts = Counts::new();
        for (slot, count) in by_slot.into_iter().enumerate().filter(|slot| slot.1 > 0) {
            let bucket = Self::bucket(Self::cut(Self::bucket_of_slot(slot) << (64 - BUCKET_SYMBOLS * BITS)));
            match counts.last_mut() {
                Some(last) if last.0 == bucket => last.1 += count,
                _ => counts.push((bucket, count)),
            }
        }
        counts
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn count_slots<const BITS: u64>(text: Text<BITS>, words: Range<usize>, counts: &mut [u64]) {
    let per_word = Text::<BITS>::PER_WORD;
    let start = words.start as u64 * per_word;
    let end = text.length.min(words.end as u64 * per_word);
    let mut slot = Text::<BITS>::slot(Text::<BITS>::bucket(text.window(start)));
    for first in (start..end).step_by(per_word as usize) {
        let mut incoming = text.window(first + BUCKET_SYMBOLS);
        for _ in first..end.min(first + per_word) {
            counts[slot] += 1;
            slot = (slot << Text::<BITS>::CODE_BITS | (incoming >> (64 - BITS)) as usize) % Text::<BITS>::SLOTS;
            incoming <<= BITS;
        }
    }
}

/// The words that `scan` tests at once.
const TILE_WORDS: usize = 32;

/// For each word but the last, a bit for each of its positions whose bucket is selected. The first position has the lowest.
#[inline(always)]
fn select<const BITS: u64>(words: &[u64; TILE_WORDS + 1], selection: &Selection) -> [u32; TILE_WORDS] {
    let first = selection.first_bucket as u32;
    let span = (selection.end_bucket - selection.first_bucket) as u32;
    let among = |own: u32, next: u32| {
        (0..32 / BITS as u32).fold(0, |selected, offset| {
            let window = own << (offset * BITS as u32) | next >> 1 >> (31 - offset * BITS as u32);
            selected | u32::from((window >> (32 - BUCKET_SYMBOLS * BITS)).wrapping_sub(first) < span) << offset
        })
    };
    let mut selected = [0; TILE_WORDS];
    // In halves of words, so that a vector has a lane for each of eight words.
    for (index, selected) in selected.iter_mut().enumerate() {
        let [high, low, next] = [words[index] >> 32, words[index], words[index + 1] >> 32].map(|half| half as u32);
        *selected = among(high, low) | among(low, next) << (32 / BITS);
    }
    selected
}

/// Calls `found` with each position in a range of words whose bucket is selected, and whose bit is set in what `wanted`
/// gives for its word. The first position has the lowest bit.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn scan<const BITS: u64>(
    text: Text<BITS>,
    selection: &Selection,
    words: Range<usize>,
    wanted: &impl Fn(usize) -> u32,
    found: &mut impl FnMut(u64),
) {
    // Offsets wait here, so that whether a word has any takes no branch, which could not be predicted.
    let mut waiting = [0u16; 32 * TILE_WORDS + 4];
    for first_word in words.clone().step_by(TILE_WORDS) {
        let tile = text.words[first_word..].first_chunk().expect("the text is padded");
        let mut count = 0;
        for (index, selected) in select::<BITS>(tile, selection).into_iter().take(words.end - first_word).enumerate() {
            let mut selected = selected & wanted(first_word + index);
            let mut end = count;
            count += selected.count_ones() as usize;
            loop {
                for place in &mut waiting[end..end + 4] {
                    *place = (index as u32 * Text::<BITS>::PER_WORD as u32 + selected.trailing_zeros()) as u16;
                    selected &= selected.wrapping_sub(1);
                }
                end += 4;
                if selected == 0 {
                    break;
                }
            }
        }
        let start = first_word as u64 * Text::<BITS>::PER_WORD;
        let positions = waiting[..count].iter().map(|&offset| start + u64::from(offset));
        positions.filter(|&position| position < text.length).for_each(&mut *found);
    }
}
