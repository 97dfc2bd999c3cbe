//! The weight of a suffix of the dictionary is the number of the set's rows that it stands for. It changes only a few
//! times along a phrase, so one read of memory tells it for nearly every position.

use std::ops::Range;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::dictionary::Dictionary;
use crate::support::huge_pages::HugePageArray;

/// Stands for a weight that the phrases must tell: a large one, one that its line has no room for, or that of a suffix
/// which may follow different symbols.
pub const UNLISTED: u8 = u8::MAX;
const LINE_POSITIONS: usize = 256;
const LISTED_WEIGHTS: usize = 23;
/// The lines that a core fills at a time.
const LINES_AT_ONCE: usize = if cfg!(test) { 3 } else { 1 << 8 };
/// A huge page of them, so that two threads do not both clear a new one.
const LINES_FOR_A_CORE: usize = 1 << 15;

/// The weights of some positions, in a line of the cache.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WeightLine {
    /// A bit for each position but the first, set where the weight is not that of the position before.
    changes: [u64; 4],
    /// For each of those words, the bits in the words before it.
    earlier: [u8; 4],
    /// The last is `UNLISTED`, and stands for all that follow.
    weights: [u8; LISTED_WEIGHTS + 1],
    /// The phrase of the first position.
    pub first_phrase: u32,
}

impl WeightLine {
    fn new(weights: &[u8; LINE_POSITIONS], first_phrase: usize) -> WeightLine {
        let mut differs = [0; LINE_POSITIONS];
        differs[1..].iter_mut().zip(weights.windows(2)).for_each(|(own, pair)| *own = u8::from(pair[0] != pair[1]));
        let mut line = WeightLine { first_phrase: first_phrase as u32, ..WeightLine::zeroed() };
        line.weights[0] = weights[0];
        let mut count = 0;
        for (word, differs) in differs.as_chunks::<64>().0.iter().enumerate() {
            // The product gathers the lowest bits of eight bytes in its top byte.
            let gather = |bytes| (u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            let mut changes = u64::from_le_bytes(std::array::from_fn(|byte| gather(differs.as_chunks().0[byte])));
            (line.changes[word], line.earlier[word]) = (changes, count as u8);
            while changes != 0 {
                count += 1;
                line.weights[count.min(LISTED_WEIGHTS)] = weights[64 * word + changes.trailing_zeros() as usize];
                changes &= changes - 1;
            }
        }
        line.weights[LISTED_WEIGHTS] = UNLISTED;
        line
    }

    /// The weight of a `position` of the dictionary that is in this line.
    #[inline(always)]
    pub fn weight(&self, position: u64) -> u8 {
        let word = position as usize % LINE_POSITIONS / 64;
        let changes = u32::from(self.earlier[word]) + (self.changes[word] << (63 - position % 64)).count_ones();
        self.weights[(changes as usize).min(LISTED_WEIGHTS)]
    }
}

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
        let ended = phrases[phrase..].iter().take_while(|phrase| phrase.end < end).count();
        for own in phrase..phrases.len().min(phrase + ended + 1) {
            self.weigh_suffixes(own, |positions, weight| {
                let [from, to] = [positions.start, positions.end].map(|at| (at.clamp(first, end) - first) as usize);
                weights[from..to].fill(weight);
            });
        }
        let starts = (first..).step_by(LINE_POSITIONS);
        for ((line, weights), start) in lines.iter_mut().zip(weights.as_chunks().0).zip(starts) {
            phrase += phrases[phrase..].iter().take_while(|phrase| phrase.end < start).count();
            *line = WeightLine::new(weights, phrase);
        }
    }
}

pub struct SuffixWeights(HugePageArray<WeightLine>);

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

    #[inline(always)]
    pub fn line_of(&self, position: u64) -> &WeightLine {
        &self.0[position as usize / LINE_POSITIONS]
    }
}
