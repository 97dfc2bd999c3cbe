//! The BWT of a set from the sorted suffixes of its distinct phrases, which is far less work for near copies.
//!
//! No suffix of a phrase that is longer than a window is a prefix of another, since it ends in its only trigger. So such
//! a suffix orders all places at which it occurs against all others. Among themselves they need an order only if they
//! follow different symbols, and then it is that of the phrases after them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::select_unpredictable;
use std::ops::Range;

use anyhow::Result;

use super::dictionary::Dictionary;
use super::occurrences::Occurrences;
use super::text::symbol_before;
use super::weights::SuffixWeights;
use crate::sufsort::WeighedBlock;
use crate::sufsort::weights::UnlistedRow;
use crate::support::{prefetch, prefetch_far};

/// The unlisted rows whose reads of memory are made to overlap.
const UNLISTED_AT_ONCE: usize = if cfg!(test) { 3 } else { 32 };
/// The listed rows whose runs are made without a check for the end of a slice.
const LISTED_AT_ONCE: usize = 1 << 8;
/// Of the phrases that end in one suffix.
const PREFETCHED_PHRASES: usize = 8;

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

    /// Pushes some `rows` of a block whose weights are all listed.
    fn push_listed(&mut self, block: &WeighedBlock, rows: Range<usize>) {
        for first in rows.clone().step_by(LISTED_AT_ONCE) {
            let weights = &block.rows.weights[first..rows.end.min(first + LISTED_AT_ONCE)];
            let total: u32 = weights.iter().map(|&weight| u32::from(weight)).sum();
            let runs = (first..).zip(weights).map(|(row, &weight)| (symbol_of(block, row), u32::from(weight)));
            let Some(mut last) = self.ends.pop_if(|last| (*last >> 3) + total < self.most_rows) else {
                runs.for_each(|(symbol, weight)| self.push(symbol, weight));
                continue;
            };
            let mut count = self.ends.len();
            self.ends.resize(count + weights.len() + 1, 0);
            // The loop has no branch on the rows, because the CPU could not predict one.
            for (symbol, weight) in runs {
                let symbol = select_unpredictable(weight == 0, last & 7, symbol.into());
                self.ends[count] = last;
                count += usize::from(symbol != last & 7);
                last = (last & !7) + (weight << 3 | symbol);
            }
            self.ends[count] = last;
            self.ends.truncate(count + 1);
        }
    }
}

#[inline(always)]
fn symbol_of(block: &WeighedBlock, row: usize) -> u8 {
    symbol_before(&block.symbols, row as u64 + 1)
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

/// A suffix of so many `bases` that some `phrases` end in.
struct SharedSuffix {
    phrases: Range<usize>,
    bases: u64,
    /// Whether its occurrences may follow different symbols.
    is_mixed: bool,
}

pub struct PhraseRows {
    pub dictionary: Dictionary,
    occurrences: Occurrences,
    pub weights: SuffixWeights,
}

impl PhraseRows {
    pub fn new(dictionary: Dictionary, occurrences: Occurrences) -> Result<PhraseRows> {
        Ok(PhraseRows { weights: SuffixWeights::new(&dictionary)?, dictionary, occurrences })
    }

    /// The set's runs for some `rows` of a block of the dictionary.
    pub fn runs(&self, block: &WeighedBlock, rows: Range<usize>, most_rows: u32) -> Vec<Vec<u32>> {
        let mut runs = RunSlices { full: Vec::new(), ends: Vec::new(), most_rows };
        let (mut suffixes, mut waiting, mut next_row) = (Vec::new(), BinaryHeap::new(), rows.start);
        let unlisted = &block.rows.unlisted;
        let [first, end] = [rows.start, rows.end].map(|row| unlisted.partition_point(|own| own.row() < row));
        for unlisted in unlisted[first..end].chunks(UNLISTED_AT_ONCE) {
            unlisted.iter().for_each(|own| prefetch(self.weights.line_of(own.position())));
            unlisted.iter().for_each(|own| self.prefetch_phrase(own.position()));
            let suffix = |own: &UnlistedRow| self.suffix_at(own.position(), symbol_of(block, own.row()));
            suffixes.extend(unlisted.iter().map(suffix));
            suffixes.iter().for_each(|suffix| self.prefetch_occurrences(suffix));
            for (own, SharedSuffix { phrases, bases, is_mixed }) in unlisted.iter().zip(suffixes.drain(..)) {
                runs.push_listed(block, std::mem::replace(&mut next_row, own.row() + 1)..own.row());
                if is_mixed {
                    self.merge_occurrences(phrases, bases, &mut waiting, &mut runs);
                } else {
                    let [first, end] = [phrases.start, phrases.end].map(|at| self.dictionary.phrases[at].earlier);
                    runs.push(symbol_of(block, own.row()), end - first);
                }
            }
        }
        runs.push_listed(block, next_row..rows.end);
        runs.full.extend(Some(runs.ends).filter(|ends| !ends.is_empty()));
        runs.full
    }

    fn prefetch_phrase(&self, position: u64) {
        let first = self.weights.phrase_near(position);
        [first, first + 4].into_iter().for_each(|at| prefetch(self.dictionary.phrases.as_ptr().wrapping_add(at)));
        prefetch(&self.dictionary.first_rows[first]);
    }

    /// The suffix at a `position` of the dictionary, which follows `symbol`. It has no phrases if it has no rows.
    fn suffix_at(&self, position: u64, symbol: u8) -> SharedSuffix {
        let phrases = &self.dictionary.phrases[..];
        let first = self.dictionary.phrase_at(position, self.weights.phrase_near(position));
        let bases = phrases[first].end - position;
        if bases < self.dictionary.shortest_suffix(first) {
            return SharedSuffix { phrases: first..first, bases, is_mixed: false };
        }
        let (mut end, mut is_mixed) = (first + 1, symbol == 0);
        while phrases[end].shares(bases) {
            is_mixed |= !phrases[end].shares(bases + 1);
            end += 1;
        }
        SharedSuffix { phrases: first..end, bases, is_mixed }
    }

    fn prefetch_occurrences(&self, suffix: &SharedSuffix) {
        let Dictionary { text, phrases, first_rows, .. } = &self.dictionary;
        for phrase in suffix.phrases.clone().take(if suffix.is_mixed { PREFETCHED_PHRASES } else { 0 }) {
            let (row, position) = (first_rows[phrase] as usize, phrases[phrase].end - suffix.bases);
            prefetch_far(&self.occurrences.following[row]);
            prefetch_far(&self.occurrences.before[row]);
            prefetch_far(&text.words()[position.saturating_sub(1) as usize / 16]);
        }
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
