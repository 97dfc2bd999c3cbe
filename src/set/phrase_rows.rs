//! The BWT of a set from the sorted suffixes of its distinct phrases, which is far less work for near copies.
//!
//! No suffix of a phrase that is longer than a window is a prefix of another, since it ends in its only trigger. So such
//! a suffix orders all places at which it occurs against all others. Among themselves they need an order only if they
//! follow different symbols, and then it is that of the phrases after them.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::phrases::{Dictionary, Phrase, WINDOW, symbol_before};
use crate::seq::string_set::StringSet;
use crate::sufsort::Block;
use crate::support::prefetch;

/// A table has the phrase of one position of the dictionary in so many.
const LOOKUP_SPACING: u64 = 32;

/// The rank of each suffix of a sequence, by prefix doubling. `items` are `a symbol << 32 | its place`, and no two
/// suffixes are compared past a symbol that `ends`.
fn suffix_ranks(mut items: Vec<u64>, ends: impl Fn(usize) -> bool + Sync) -> Vec<AtomicU32> {
    let place_of = |item: u64| item as u32 as usize;
    let ranks: Vec<AtomicU32> = items.par_iter().map(|_| 0.into()).collect();
    items.par_sort_unstable();
    let first_address = items.as_ptr().addr();
    // Equal strings stay in the order of their places.
    let is_tied = |left: &u64, right: &u64| left >> 32 == right >> 32;
    let rank_and_keep_if_tied = |group| {
        let group: &mut [u64] = group;
        let row = ((group.as_ptr().addr() - first_address) / size_of::<u64>()) as u32;
        group.iter().for_each(|&item| ranks[place_of(item)].store(row, Relaxed));
        (group.len() > 1).then_some(group)
    };
    let first_groups = items.par_chunk_by_mut(|left, right| is_tied(left, right) && !ends(place_of(*left)));
    let mut groups: Vec<_> = first_groups.filter_map(rank_and_keep_if_tied).collect();
    let mut depth = 1;
    while !groups.is_empty() {
        groups.par_iter_mut().for_each(|group| {
            for item in group.iter_mut() {
                *item = u64::from(ranks[place_of(*item) + depth].load(Relaxed)) << 32 | place_of(*item) as u64;
            }
            group.sort_unstable();
        });
        let parts = groups.into_par_iter().flat_map_iter(|group| group.chunk_by_mut(is_tied));
        groups = parts.filter_map(rank_and_keep_if_tied).collect();
        depth *= 2;
    }
    ranks
}

/// Runs in slices of a bounded number of rows, as `BwtSlice::RunEnds` has them.
struct RunSlices {
    full: Vec<Vec<u32>>,
    ends: Vec<u32>,
    most_rows: u32,
}

impl RunSlices {
    #[inline(always)]
    fn push(&mut self, symbol: u32, mut rows: u32) {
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

pub struct PhraseRows {
    pub dictionary: StringSet,
    phrases: Vec<Phrase>,
    first_ending: usize,
    lookup: Vec<u32>,
    /// For one phrase after another, each occurrence as `the rank of what follows << 3 | the symbol before it`.
    occurrences: Vec<u64>,
}

impl PhraseRows {
    /// The most memory beside the dictionary's text, while it is made and afterwards, for so many `phrases` of the text
    /// and `distinct` ones.
    pub fn bytes_for([phrases, distinct]: [u64; 2], dictionary_symbols: u64) -> [u64; 2] {
        let tables = size_of::<Phrase>() as u64 * distinct + 4 * dictionary_symbols / LOOKUP_SPACING;
        // The sequence, the items and ranks, and two lists of groups; then the occurrences, and those that are sorted.
        [tables + 4 * distinct + (8 + 8 + 4 + 16) * phrases, tables + (8 + 8) * phrases]
    }

    pub fn new(Dictionary { text, phrases, first_ending, ranks, sequence }: Dictionary) -> PhraseRows {
        let id_at = |place: usize| (sequence[place] >> 3) as usize;
        let ends = |place| id_at(place) >= first_ending;
        let item = |place| u64::from(ranks[id_at(place)]) << 32 | place as u64;
        let following = suffix_ranks((0..sequence.len()).into_par_iter().map(item).collect(), ends);
        let mut next: Vec<u32> = phrases.iter().map(|phrase| phrase.earlier).collect();
        let mut occurrences = vec![0; sequence.len()];
        for (place, entry) in sequence.iter().enumerate() {
            let key = if ends(place) { place as u64 } else { following[place + 1].load(Relaxed).into() };
            let slot = &mut next[id_at(place)];
            occurrences[*slot as usize] = key << 3 | entry & 7;
            *slot += 1;
        }
        let mut lookup = Vec::with_capacity((text.symbols() / LOOKUP_SPACING + 1) as usize);
        for (id, phrase) in (0..).zip(&phrases) {
            lookup.resize((phrase.end / LOOKUP_SPACING + 1) as usize, id);
        }
        PhraseRows { dictionary: text, phrases, first_ending, lookup, occurrences }
    }

    /// The set's runs for some `rows` of a block of the dictionary, which has every row's position.
    pub fn runs(&self, block: &Block, rows: Range<usize>, most_rows: u32) -> Vec<Vec<u32>> {
        let PhraseRows { phrases, lookup, occurrences, .. } = self;
        let entry_of = |position: u64| (position / LOOKUP_SPACING) as usize;
        let mut runs = RunSlices { full: Vec::new(), ends: Vec::new(), most_rows };
        let mut mixed = Vec::new();
        for row in rows {
            if let Some(ahead) = block.samples.get(row + 8..=row + 16) {
                prefetch(&phrases[lookup[entry_of(ahead[0])] as usize]);
                prefetch(&lookup[entry_of(ahead[8])]);
            }
            let position = block.samples[row];
            let mut first = lookup[entry_of(position)] as usize;
            while phrases[first].end < position {
                first += 1;
            }
            // Equal suffixes are those of neighbouring phrases, and the first stands for all.
            let bases = phrases[first].end - position;
            let shares = |phrase: &Phrase, bases: u64| u64::from(phrase.shared) > bases;
            if shares(&phrases[first], bases) || (bases <= WINDOW && first < self.first_ending) {
                continue;
            }
            let symbol = symbol_before(&block.symbols, row as u64 + 1) as u32;
            let mut is_mixed = symbol == 0;
            let mut end = first + 1;
            while shares(&phrases[end], bases) {
                is_mixed |= !shares(&phrases[end], bases + 1);
                end += 1;
            }
            if !is_mixed {
                runs.push(symbol, phrases[end].earlier - phrases[first].earlier);
                continue;
            }
            mixed.clear();
            for pair in phrases[first..=end].windows(2) {
                // Before a whole phrase stands an end marker in the dictionary, and in the set what each occurrence says.
                let inner = symbol_before(self.dictionary.words(), pair[0].end - bases);
                let own = &occurrences[pair[0].earlier as usize..pair[1].earlier as usize];
                mixed.extend(
                    own.iter().map(|&occurrence| if inner == 0 { occurrence } else { occurrence & !7 | inner }),
                );
            }
            if mixed.iter().any(|occurrence| (occurrence ^ mixed[0]) & 7 != 0) {
                mixed.sort_unstable();
            }
            for run in mixed.chunk_by(|left, right| (left ^ right) & 7 == 0) {
                runs.push(run[0] as u32 & 7, run.len() as u32);
            }
        }
        runs.full.extend(Some(runs.ends).filter(|ends| !ends.is_empty()));
        runs.full
    }
}
