//! The BWT of a set from the sorted suffixes of its distinct phrases, which is far less work for near copies.
//!
//! No suffix of a phrase that is longer than a window is a prefix of another, since it ends in its only trigger. So such
//! a suffix orders all places at which it occurs against all others. Among themselves they need an order only if they
//! follow different symbols, and then it is that of the phrases after them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use anyhow::Result;
use multiversion::multiversion;

use super::dictionary::Dictionary;
use super::occurrences::Occurrences;
use super::text::symbol_before;
use super::weights::{SuffixWeights, UNLISTED};
use crate::sufsort::Block;
use crate::support::{prefetch, prefetch_far};

/// The rows of the dictionary whose reads of memory are made to overlap.
const ROWS_AT_ONCE: usize = if cfg!(test) { 1 << 6 } else { 1 << 11 };
const PREFETCHED_ROWS: usize = 48;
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

/// Lists those of the `rows` of a block whose weight is not 0, each as `row << 8 | weight`, and counts them.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn weigh_rows(weights: &SuffixWeights, positions: &[u64], rows: Range<usize>, weighed: &mut [u32]) -> usize {
    let mut count = 0;
    for row in rows {
        if let Some(&ahead) = positions.get(row + PREFETCHED_ROWS) {
            prefetch_far(weights.line_of(ahead));
        }
        // The CPU could not predict a branch on the weight.
        let weight = weights.line_of(positions[row]).weight(positions[row]);
        weighed[count] = (row as u32) << 8 | u32::from(weight);
        count += usize::from(weight != 0);
    }
    count
}

pub struct PhraseRows {
    pub dictionary: Dictionary,
    occurrences: Occurrences,
    weights: SuffixWeights,
}

impl PhraseRows {
    pub fn new(dictionary: Dictionary, occurrences: Occurrences) -> Result<PhraseRows> {
        Ok(PhraseRows { weights: SuffixWeights::new(&dictionary)?, dictionary, occurrences })
    }

    /// The set's runs for some `rows` of a block of the dictionary, which has every row's position.
    pub fn runs(&self, block: &Block, rows: Range<usize>, most_rows: u32) -> Vec<Vec<u32>> {
        assert!(rows.end <= 1 << 24, "a row must leave room for its weight");
        let mut runs = RunSlices { full: Vec::new(), ends: Vec::new(), most_rows };
        let (mut weighed, mut unlisted, mut suffixes) = ([0; ROWS_AT_ONCE], Vec::new(), Vec::new());
        let mut waiting = BinaryHeap::new();
        let symbol_of = |row: u32| symbol_before(&block.symbols, u64::from(row) + 1);
        for first in rows.clone().step_by(ROWS_AT_ONCE) {
            let own = first..rows.end.min(first + ROWS_AT_ONCE);
            let count = weigh_rows(&self.weights, &block.samples, own, &mut weighed);
            let weighed = weighed[..count].iter().map(|&both| (both >> 8, both as u8));
            unlisted.extend(weighed.clone().filter(|&(_, weight)| weight == UNLISTED).map(|(row, _)| row));
            let position = |row: u32| block.samples[row as usize];
            unlisted.iter().for_each(|&row| self.prefetch_phrase(position(row)));
            suffixes.extend(unlisted.drain(..).map(|row| self.suffix_at(position(row), symbol_of(row))));
            suffixes.iter().for_each(|suffix| self.prefetch_occurrences(suffix));
            let mut suffixes = suffixes.drain(..);
            for (row, weight) in weighed {
                match weight {
                    UNLISTED => match suffixes.next().expect("each unlisted row has a suffix") {
                        SharedSuffix { phrases, bases, is_mixed: true } => {
                            self.merge_occurrences(phrases, bases, &mut waiting, &mut runs)
                        }
                        SharedSuffix { phrases, .. } => {
                            let [first, end] = [phrases.start, phrases.end].map(|at| self.dictionary.phrases[at]);
                            runs.push(symbol_of(row), end.earlier - first.earlier)
                        }
                    },
                    _ => runs.push(symbol_of(row), weight.into()),
                }
            }
        }
        runs.full.extend(Some(runs.ends).filter(|ends| !ends.is_empty()));
        runs.full
    }

    fn prefetch_phrase(&self, position: u64) {
        let first = self.weights.line_of(position).first_phrase as usize;
        [first, first + 4].into_iter().for_each(|at| prefetch(self.dictionary.phrases.as_ptr().wrapping_add(at)));
        prefetch(&self.dictionary.first_rows[first]);
    }

    /// The suffix at a `position` of the dictionary, which follows `symbol`. It has no phrases if it has no rows.
    fn suffix_at(&self, position: u64, symbol: u8) -> SharedSuffix {
        let phrases = &self.dictionary.phrases[..];
        let mut first = self.weights.line_of(position).first_phrase as usize;
        first += phrases[first..].iter().take_while(|phrase| phrase.end < position).count();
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
