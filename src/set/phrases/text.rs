//! Where the phrases of a packed text start, and their symbols.
//!
//! A phrase runs from the start of a string or from a trigger through the next trigger, or to the end of the string. A
//! trigger is a window whose first half has a small hash. Neighbours overlap by a window.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use multiversion::multiversion;

use crate::seq::packed::window;

/// The symbols of a trigger, which fill a word.
pub const WINDOW: u64 = 16;
const ONES: u64 = 0x1111_1111_1111_1111;

/// The 16 symbols from `position` on.
#[inline(always)]
fn word_at(words: &[u64], position: u64) -> u64 {
    window(words, 2 * position)
}

/// The symbol before `position`, which is an end marker at the start of the text too.
#[inline(always)]
pub fn symbol_before(words: &[u64], position: u64) -> u8 {
    position.checked_sub(1).map_or(0, |before| (words[(before / 16) as usize] >> (60 - before % 16 * 4)) as u8 & 15)
}

#[inline(always)]
fn has_end_marker(word: u64) -> bool {
    (word | word >> 1 | word >> 2) & ONES != ONES
}

/// A tandem repeat with a unit of up to six bases could start a phrase at each unit.
#[inline(always)]
fn is_periodic(word: u64) -> bool {
    (4..=6).any(|unit| (word ^ word << (4 * unit)) >> (4 * unit) == 0)
}

/// A bit for each symbol of `word` at which the hash is at most `limit`. It is written so that it vectorises across words.
#[inline(always)]
fn small_hashes(word: u64, next: u64, limit: u32) -> u32 {
    let halves = [(word >> 32) as u32, word as u32, (next >> 32) as u32];
    (0..16).fold(0, |small, offset| {
        let shift = offset % 8 * 4;
        let key = halves[offset / 8] << shift | halves[offset / 8 + 1] >> 1 >> (31 - shift);
        small | u32::from(key.wrapping_mul(0x9e37_79b1) <= limit) << offset
    })
}

/// The triggers that start in a range of `words`, and the positions after its end markers, in order. About one window
/// in 2^`trigger_bits` is a trigger.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn phrase_starts(words: &[u64], range: Range<usize>, trigger_bits: u32) -> Vec<u64> {
    const GROUP: usize = 64;
    let mut starts = Vec::new();
    for first in range.clone().step_by(GROUP) {
        let own = &words[first..=range.end.min(first + GROUP)];
        let mut marks = [0; GROUP];
        for ((mark, &word), &next) in marks.iter_mut().zip(own).zip(&own[1..]) {
            *mark = small_hashes(word, next, u32::MAX >> trigger_bits) | u32::from(has_end_marker(word)) << 16;
        }
        let mut marked =
            marks.iter().enumerate().fold(0u64, |marked, (index, &mark)| marked | u64::from(mark != 0) << index);
        while marked != 0 {
            let index = marked.trailing_zeros() as usize;
            marked &= marked - 1;
            let mut offsets = if marks[index] >> 16 == 0 { marks[index] } else { 0xffff };
            while offsets != 0 {
                let offset = offsets.trailing_zeros();
                offsets &= offsets - 1;
                let position = 16 * (first + index) as u64 + u64::from(offset);
                let word = word_at(words, position);
                let is_trigger = marks[index] >> offset & 1 == 1 && !has_end_marker(word) && !is_periodic(word);
                if word >> 60 == 0 {
                    starts.push(position + 1);
                } else if is_trigger && symbol_before(words, position) != 0 {
                    starts.push(position);
                }
            }
        }
    }
    starts
}

/// A phrase where it stands in a text.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PhraseText {
    pub start: u64,
    pub bases: u32,
    /// 1 or 0.
    pub ends_string: u32,
}

impl PhraseText {
    /// The phrase at `start`, if the next is at `next`.
    #[inline(always)]
    pub fn between(words: &[u64], start: u64, next: u64) -> PhraseText {
        let ends_string = symbol_before(words, next) == 0;
        let bases = if ends_string { next - 1 - start } else { next + WINDOW - start };
        PhraseText { start, bases: bases as u32, ends_string: ends_string.into() }
    }

    /// Whether the two are equal if their `words` are.
    #[inline(always)]
    pub fn has_shape_of(self, other: PhraseText) -> bool {
        (self.bases, self.ends_string) == (other.bases, other.ends_string)
    }

    /// Its symbols, with zeros after the last.
    #[inline(always)]
    pub fn words(self, words: &[u64]) -> impl Iterator<Item = u64> {
        let (count, shift) = (self.bases.div_ceil(16) as usize, self.start % 16 * 4);
        let last_mask = u64::MAX << (self.bases.wrapping_neg() % 16 * 4);
        words[(self.start / 16) as usize..][..=count].windows(2).enumerate().map(move |(index, pair)| {
            (pair[0] << shift | pair[1] >> 1 >> (63 - shift)) & if index + 1 == count { last_mask } else { u64::MAX }
        })
    }

    /// The symbol that has `later` of its bases after it, or an end marker if it has no more than those.
    #[inline(always)]
    pub fn symbol_from_end(self, words: &[u64], later: u32) -> u8 {
        if later < self.bases { symbol_before(words, self.start + u64::from(self.bases - later)) } else { 0 }
    }

    /// How many of their last bases two phrases share.
    pub fn shared_end(self, other: PhraseText, words: &[u64]) -> u32 {
        let most = self.bases.min(other.bases);
        let mut shared = 0;
        while shared < most {
            let count = (most - shared).min(16);
            let last = |phrase: PhraseText| {
                word_at(words, phrase.start + u64::from(phrase.bases - shared - count)) >> (64 - 4 * count)
            };
            match last(self) ^ last(other) {
                0 => shared += count,
                different => return shared + different.trailing_zeros() / 4,
            }
        }
        most
    }
}
