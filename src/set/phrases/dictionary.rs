//! Puts the distinct phrases in order, and joins them into the set that is sorted.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::parse::{DistinctPhrases, ParseSize};
use super::text::{PhraseText, WINDOW};
use crate::seq::packed::copy_symbols;
use crate::seq::string_set::StringSet;
use crate::support::huge_pages::{HugePageArray, as_atomic_halves};
use crate::support::prefetch;

/// Of the phrases that have one key.
const PREFETCHED_TIES: usize = 1 << 10;

/// A phrase of the dictionary.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Phrase {
    /// The position of its end marker in the dictionary.
    pub end: u64,
    /// The symbols at its end, with the end marker, that it shares with the phrase before it. A phrase that ends a
    /// string shares none with one that does not.
    pub shared: u32,
    /// The occurrences of the phrases before it.
    pub earlier: u32,
}

impl Phrase {
    /// Whether the phrase before it ends in the same `bases`.
    #[inline(always)]
    pub fn shares(&self, bases: u64) -> bool {
        u64::from(self.shared) > bases
    }
}

/// The distinct phrases, in the order of their reversed texts, so that those with a common suffix are neighbours.
pub struct Dictionary {
    pub text: StringSet,
    /// One more at the end has the totals.
    pub phrases: HugePageArray<Phrase>,
    /// This phrase and the later ones end a string.
    pub first_ending: usize,
    /// For each phrase, the row of its first occurrence in `Occurrences`.
    pub first_rows: Vec<u32>,
}

impl DistinctPhrases {
    /// The phrases' numbers in the order of their `key`, which settles most comparisons without a read of the text, and
    /// then as `compare` says.
    fn sorted(
        &self,
        key: &(dyn Fn(PhraseText) -> u64 + Sync),
        compare: &(dyn Fn(PhraseText, PhraseText) -> Ordering + Sync),
    ) -> Vec<u32> {
        let mut keyed: Vec<_> = self.texts.par_iter().zip(0..u32::MAX).map(|(&text, id)| (key(text), id)).collect();
        keyed.par_sort_unstable_by_key(|keyed| keyed.0);
        keyed.par_chunk_by_mut(|left, right| left.0 == right.0).filter(|tied| tied.len() > 1).for_each(|tied| {
            let text_of = |keyed: &(u64, u32)| &self.texts[keyed.1 as usize];
            let first = &tied[..tied.len().min(PREFETCHED_TIES)];
            first.iter().for_each(|keyed| prefetch(text_of(keyed)));
            first.iter().for_each(|keyed| self.prefetch_words(*text_of(keyed)));
            tied.par_sort_unstable_by(|left, right| compare(*text_of(left), *text_of(right)));
        });
        keyed.par_iter().map(|keyed| keyed.1).collect()
    }

    /// For each phrase, the occurrences of those that are less, given the `counts` of all.
    pub fn first_rows(&self, counts: &[u32]) -> Vec<u32> {
        let own = |text: PhraseText| &self.words[(text.start / 16) as usize..][..text.bases.div_ceil(16) as usize];
        let order =
            self.sorted(&|text| own(text).first().copied().unwrap_or(0), &|left, right| own(left).cmp(own(right)));
        let mut rows: Vec<_> = order.par_iter().map(|&number| counts[number as usize]).collect();
        rows.iter_mut().fold(0, |earlier, own| earlier + std::mem::replace(own, earlier));
        let mut first_rows = vec![0; counts.len()];
        let shared = as_atomic_halves(&mut first_rows);
        order.par_iter().zip(rows).for_each(|(&number, row)| shared[number as usize].store(row, Relaxed));
        first_rows
    }

    fn by_reversed_text(&self) -> Vec<u32> {
        let words = &self.words[..];
        let key = |text: PhraseText| {
            let symbol = |later| u64::from(text.symbol_from_end(words, later)) << (60 - 3 * later);
            (0..21).map(symbol).fold(u64::from(text.ends_string) << 63, |key, symbol| key | symbol)
        };
        self.sorted(&key, &|left, right| {
            let shared = left.shared_end(right, words);
            left.symbol_from_end(words, shared).cmp(&right.symbol_from_end(words, shared))
        })
    }
}

impl Dictionary {
    /// A record and a first row.
    pub const BYTES_PER_PHRASE: u64 = size_of::<Phrase>() as u64 + 4;
    /// What making it takes beside that: the caller's counts and first rows, and an order. The keys of a sort are freed
    /// before the records are made.
    pub const MAKING_BYTES_PER_PHRASE: u64 = 4 + 4 + 4;

    /// The phrase that holds `position`, searched for from an `earlier` one on. Past the text, it is the one with the totals.
    #[inline(always)]
    pub fn phrase_at(&self, position: u64, earlier: usize) -> usize {
        let phrases = &self.phrases[earlier..self.phrases.len() - 1];
        earlier + phrases.iter().take_while(|phrase| phrase.end < position).count()
    }

    /// The bases of the shortest suffix of a `phrase` that has rows. Equal suffixes are those of neighbouring phrases, and
    /// the first stands for all. The last window of a phrase has its rows as the start of the next, if there is one.
    #[inline(always)]
    pub fn shortest_suffix(&self, phrase: usize) -> u64 {
        u64::from(self.phrases[phrase].shared).max(if phrase < self.first_ending { WINDOW + 1 } else { 0 })
    }

    /// `counts` and `first_rows` go by the numbers of `distinct`.
    pub fn new(distinct: DistinctPhrases, size: ParseSize, counts: &[u32], first_rows: &[u32]) -> Result<Dictionary> {
        let order = distinct.by_reversed_text();
        let words = &distinct.words[..];
        let text_of = |index: usize| distinct.texts[order[index] as usize];
        let read_ahead = |index: usize| {
            if let Some(ahead) = order.get(index + 8..=index + 16) {
                distinct.prefetch_words(distinct.texts[ahead[0] as usize]);
                prefetch(&distinct.texts[ahead[8] as usize]);
            }
        };

        let mut phrases = HugePageArray::<Phrase>::zeroed(order.len() + 1)?;
        phrases[..order.len()].par_iter_mut().enumerate().for_each(|(index, phrase)| {
            read_ahead(index);
            let own = text_of(index);
            let before = index.checked_sub(1).map(text_of).filter(|before| before.ends_string == own.ends_string);
            let shared = before.map_or(0, |before| own.shared_end(before, words) + 1);
            *phrase = Phrase { end: own.bases.into(), shared, earlier: counts[order[index] as usize] };
        });
        let (mut position, mut earlier) = (0, 0);
        for phrase in phrases.iter_mut() {
            phrase.end += position;
            position = phrase.end + 1;
            earlier += std::mem::replace(&mut phrase.earlier, earlier);
        }

        let text = StringSet::filled(size.dictionary_symbols, size.distinct, size.longest, |first, target| {
            let last = first + 16 * target.len() as u64;
            for index in phrases.partition_point(|phrase| phrase.end < first)..order.len() {
                read_ahead(index);
                let own = text_of(index);
                let start = phrases[index].end - u64::from(own.bases);
                if start >= last {
                    break;
                }
                let (from, to) = (start.max(first), phrases[index].end.min(last));
                copy_symbols(target, 2 * (from - first), words, 2 * (own.start + from - start), 2 * (to - from));
            }
        })?;
        Ok(Dictionary {
            text,
            phrases,
            first_ending: order.partition_point(|&number| distinct.texts[number as usize].ends_string == 0),
            first_rows: order.par_iter().map(|&number| first_rows[number as usize]).collect(),
        })
    }
}
