//! The BWT of a set from the sorted suffixes of its distinct phrases, which is far less work for near copies.
//!
//! No suffix of a phrase that is longer than a window is a prefix of another, since it ends in its only trigger. So such
//! a suffix orders all places at which it occurs against all others. Among themselves they need an order only if they
//! follow different symbols, and then it is that of the phrases after them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::dictionary::{Dictionary, Phrase};
use super::occurrences::Occurrences;
use super::text::{WINDOW, symbol_before};
use crate::sufsort::Block;
use crate::support::huge_pages::HugePageArray;
use crate::support::prefetch;

/// A table has the phrase of one position of the dictionary in so many.
const LOOKUP_SPACING: u64 = 32;

/// Runs in slices of a bounded number of rows, as `BwtSlice::RunEnds` has them.
struct RunSlices {
    full: Vec<Vec<u32>>,
    ends: Vec<u32>,
    most_rows: u32,
}

impl RunSlices {
    #[inline(always)]
    fn push(&mut self, symbol: u8, mut rows: u32) {
        let symbol = u32::from(symbol);
        while rows > 0 {
            let last = self.ends.last().copied().unwrap_or(7);
            let taken = rows.min(self.most_rows - (last >> 3));
            self.ends.truncate(self.ends.len() - usize::from(last & 7 == symbol));
            self.ends.push(((last >> 3) + taken) << 3 | symbol);
            rows -= taken;
            if (last >> 3) + taken == self.most_rows {
                self.full.push(std::mem::take(&mut self.ends));
            }
        }
    }
}

/// The occurrences of a phrase that a merge has yet to take. They compare by the first of them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WaitingOccurrences {
    following: u32,
    row: u32,
    end: u32,
    /// The symbol before the suffix, or an end marker if that is the whole phrase.
    inner: u8,
}

pub struct PhraseRows {
    pub dictionary: Dictionary,
    occurrences: Occurrences,
    lookup: HugePageArray<u32>,
}

impl PhraseRows {
    pub fn lookup_bytes(dictionary_symbols: u64) -> u64 {
        4 * (dictionary_symbols / LOOKUP_SPACING + 1)
    }

    pub fn new(dictionary: Dictionary, occurrences: Occurrences) -> Result<PhraseRows> {
        const ENTRIES_AT_ONCE: usize = 1 << 14;
        let phrases = &dictionary.phrases[..];
        let mut lookup = HugePageArray::zeroed(dictionary.text.symbols().div_ceil(LOOKUP_SPACING) as usize)?;
        lookup.par_chunks_mut(ENTRIES_AT_ONCE).enumerate().for_each(|(index, entries)| {
            let first = (index * ENTRIES_AT_ONCE) as u64 * LOOKUP_SPACING;
            let mut number = phrases.partition_point(|phrase| phrase.end < first);
            for (entry, position) in entries.iter_mut().zip((first..).step_by(LOOKUP_SPACING as usize)) {
                number += phrases[number..].iter().take_while(|phrase| phrase.end < position).count();
                *entry = number as u32;
            }
        });
        Ok(PhraseRows { dictionary, occurrences, lookup })
    }

    /// The set's runs for some `rows` of a block of the dictionary, which has every row's position.
    pub fn runs(&self, block: &Block, rows: Range<usize>, most_rows: u32) -> Vec<Vec<u32>> {
        let (phrases, lookup) = (&self.dictionary.phrases[..], &self.lookup[..]);
        let entry_of = |position: u64| &lookup[(position / LOOKUP_SPACING) as usize];
        let mut runs = RunSlices { full: Vec::new(), ends: Vec::new(), most_rows };
        let mut waiting = BinaryHeap::new();
        for row in rows {
            if let Some(ahead) = block.samples.get(row + 16..=row + 32) {
                prefetch(&phrases[*entry_of(ahead[0]) as usize]);
                prefetch(&phrases[*entry_of(ahead[0]) as usize + 1]);
                prefetch(entry_of(ahead[16]));
            }
            let position = block.samples[row];
            let mut first = *entry_of(position) as usize;
            first += usize::from(phrases[first].end < position);
            while phrases[first].end < position {
                first += 1;
            }
            // Equal suffixes are those of neighbouring phrases, and the first stands for all.
            let bases = phrases[first].end - position;
            let shares = |phrase: &Phrase, bases: u64| u64::from(phrase.shared) > bases;
            if shares(&phrases[first], bases) || (bases <= WINDOW && first < self.dictionary.first_ending) {
                continue;
            }
            let symbol = symbol_before(&block.symbols, row as u64 + 1);
            let mut is_mixed = symbol == 0;
            let mut end = first + 1;
            while shares(&phrases[end], bases) {
                is_mixed |= !shares(&phrases[end], bases + 1);
                end += 1;
            }
            if is_mixed {
                self.merge_occurrences(first..end, bases, &mut waiting, &mut runs);
            } else {
                runs.push(symbol, phrases[end].earlier - phrases[first].earlier);
            }
        }
        runs.full.extend(Some(runs.ends).filter(|ends| !ends.is_empty()));
        runs.full
    }

    /// Adds the rows of the suffix of so many `bases` that some `phrases` end in, in the order of what follows them.
    fn merge_occurrences(
        &self,
        phrases: Range<usize>,
        bases: u64,
        waiting: &mut BinaryHeap<Reverse<WaitingOccurrences>>,
        runs: &mut RunSlices,
    ) {
        let Dictionary { text, phrases: all, first_rows, .. } = &self.dictionary;
        let (following, before) = (&self.occurrences.following[..], &self.occurrences.before[..]);
        waiting.extend(all[phrases.start..=phrases.end].windows(2).zip(&first_rows[phrases]).map(|(pair, &row)| {
            Reverse(WaitingOccurrences {
                following: following[row as usize],
                row,
                end: row + (pair[1].earlier - pair[0].earlier),
                inner: symbol_before(text.words(), pair[0].end - bases),
            })
        }));
        while let Some(Reverse(mut least)) = waiting.pop() {
            let own = least.row as usize..least.end as usize;
            let count = waiting.peek().map_or(own.len(), |Reverse(next)| {
                following[own.clone()].iter().take_while(|&&following| following < next.following).count()
            });
            match least.inner {
                0 => before[own.start..][..count].chunk_by(u8::eq).for_each(|run| runs.push(run[0], run.len() as u32)),
                inner => runs.push(inner, count as u32),
            }
            if count < own.len() {
                (least.row, least.following) = (least.row + count as u32, following[own.start + count]);
                waiting.push(Reverse(least));
            }
        }
    }
}
