//! The weight of a suffix of the dictionary is the number of the set's rows that it stands for. It changes only a few
//! times along a phrase, so one read of memory tells it for nearly every position. The phrases must tell a large
//! weight, and the rows of a suffix that may follow different symbols, so those are `UNLISTED`.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::dictionary::Dictionary;
use crate::sufsort::weights::{LINE_POSITIONS, UNLISTED, WeightLine};
use crate::support::huge_pages::HugePageArray;

/// The lines that a core fills at a time.
const LINES_AT_ONCE: usize = if cfg!(test) { 3 } else { 1 << 8 };
/// A huge page of them, so that two threads do not both clear a new one.
const LINES_FOR_A_CORE: usize = 1 << 15;

impl Dictionary {
    /// Gives `weigh` the positions in a `phrase` whose weight is not 0, with that weight.
    fn weigh_suffixes(&self, phrase: usize, mut weigh: impl FnMut(Range<u64>, u8)) {
        let phrases = &self.phrases[..];
        let (own, shortest) = (phrases[phrase], self.shortest_suffix(phrase));
        let mut bases = own.end - phrase.checked_sub(1).map_or(0, |before| phrases[before].end + 1);
        let mut end = phrase + 1;
        // The symbols before a suffix may differ if it is a whole phrase, and where more phrases begin to share it.
        while bases >= shortest {
            end += phrases[end..].iter().take_while(|later| later.shares(bases)).count();
            let weight = (phrases[end].earlier - own.earlier).min(UNLISTED.into()) as u8;
            let least = u64::from(phrases[end].shared).max(shortest);
            weigh(own.end - bases..own.end - bases + 1, UNLISTED);
            weigh(own.end - bases + 1..own.end - least + 1, weight);
            let Some(shorter) = least.checked_sub(1) else { break };
            bases = shorter;
        }
    }

    /// Fills the `lines` from the position `first` on. `weights` is room to work in.
    fn fill_lines(&self, first: u64, lines: &mut [WeightLine], weights: &mut Vec<u8>) {
        let phrases = &self.phrases[..self.phrases.len() - 1];
        weights.clear();
        weights.resize(lines.len() * LINE_POSITIONS, 0);
        let end = first + weights.len() as u64;
        let mut phrase = phrases.partition_point(|phrase| phrase.end < first);
        for own in phrase..phrases.len().min(self.phrase_at(end, phrase) + 1) {
            self.weigh_suffixes(own, |positions, weight| {
                let [from, to] = [positions.start, positions.end].map(|at| (at.clamp(first, end) - first) as usize);
                weights[from..to].fill(weight);
            });
        }
        let starts = (first..).step_by(LINE_POSITIONS);
        for ((line, weights), start) in lines.iter_mut().zip(weights.as_chunks().0).zip(starts) {
            phrase = self.phrase_at(start, phrase);
            *line = WeightLine::new(weights, phrase as u32);
        }
    }
}

/// A line's tag is the phrase of its first position.
pub struct SuffixWeights(pub HugePageArray<WeightLine>);

impl SuffixWeights {
    pub fn bytes_for(dictionary_symbols: u64) -> u64 {
        size_of::<WeightLine>() as u64 * dictionary_symbols.div_ceil(LINE_POSITIONS as u64)
    }

    pub fn new(dictionary: &Dictionary) -> Result<SuffixWeights> {
        let mut lines = HugePageArray::zeroed((dictionary.text.symbols() as usize).div_ceil(LINE_POSITIONS))?;
        let groups = lines.par_chunks_mut(LINES_AT_ONCE).with_min_len(LINES_FOR_A_CORE / LINES_AT_ONCE);
        groups.enumerate().for_each_init(Vec::new, |weights, (index, lines)| {
            dictionary.fill_lines((index * LINES_AT_ONCE * LINE_POSITIONS) as u64, lines, weights)
        });
        Ok(SuffixWeights(lines))
    }

    /// The phrase of a position shortly before `position`.
    pub fn phrase_near(&self, position: u64) -> usize {
        self.line_of(position).tag as usize
    }

    pub fn line_of(&self, position: u64) -> &WeightLine {
        &self.0[position as usize / LINE_POSITIONS]
    }
}
