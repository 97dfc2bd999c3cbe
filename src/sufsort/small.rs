//! Sorts many short texts on one core, each within its cache.

use std::ops::Range;

use multiversion::multiversion;

use super::block::Block;
use crate::seq::packed::{copy_symbols, window};

/// An item is this many symbols of its suffix, above its position.
const KEY_SYMBOLS: usize = 24;
const POSITION_BITS: u32 = 16;
/// Two passes over digits of this size leave few items out of order.
const DIGIT_BITS: u32 = 11;

#[derive(Default)]
pub struct SmallSorter {
    words: Vec<u64>,
    items: Vec<u64>,
    spare: Vec<u64>,
    /// For each position, the first row of the suffixes that it is tied with.
    ranks: Vec<u16>,
    tied: Vec<Range<usize>>,
}

fn position_of(item: u64) -> usize {
    usize::from(item as u16)
}

/// Orders the items by their top two digits.
#[inline(always)]
fn sort_by_digits(items: &mut [u64], spare: &mut [u64]) {
    let digit = |item: u64, place: usize| (item >> (64 - DIGIT_BITS * (2 - place as u32))) as usize % (1 << DIGIT_BITS);
    let mut starts = [[0u32; 1 << DIGIT_BITS]; 2];
    for &item in &*items {
        (0..2).for_each(|place| starts[place][digit(item, place)] += 1);
    }
    let mut pass = |place: usize, from: &[u64], to: &mut [u64]| {
        let starts = &mut starts[place];
        starts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for &item in from {
            let start = &mut starts[digit(item, place)];
            to[*start as usize] = item;
            *start += 1;
        }
    };
    pass(0, items, spare);
    pass(1, spare, items);
}

/// Calls `found` with each run of two or more of `items` that agree above `shift` bits.
#[inline(always)]
fn for_each_tie(items: &mut [u64], shift: u32, mut found: impl FnMut(Range<usize>, &mut [u64])) {
    let mut start = 0;
    while let Some(skipped) = items[start..].windows(2).position(|pair| (pair[0] ^ pair[1]) >> shift == 0) {
        start += skipped;
        let end = start + items[start..].iter().take_while(|item| (*item ^ items[start]) >> shift == 0).count();
        found(start..end, &mut items[start..end]);
        start = end;
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn sort_by_keys(sorter: &mut SmallSorter, length: usize) {
    let SmallSorter { words, items, spare, tied, .. } = sorter;
    items.resize(length.next_multiple_of(32), 0);
    for ((items, pair), first) in items.as_chunks_mut::<32>().0.iter_mut().zip(words.windows(2)).zip((0..).step_by(32))
    {
        for (item, offset) in items.iter_mut().zip(0..) {
            let symbols = pair[0] << (2 * offset) | pair[1] >> 1 >> (63 - 2 * offset);
            *item = symbols >> POSITION_BITS << POSITION_BITS | (first + offset);
        }
    }
    items.truncate(length);
    spare.resize(length, 0);
    sort_by_digits(items, spare);
    for_each_tie(items, 64 - 2 * DIGIT_BITS, |rows, group| {
        group.sort_unstable();
        for_each_tie(group, POSITION_BITS, |own, _| tied.push(rows.start + own.start..rows.start + own.end));
    });
}

impl SmallSorter {
    /// The most symbols in a text.
    pub const MOST_SYMBOLS: u64 = 1 << POSITION_BITS;

    /// Settles the tied rows by prefix doubling.
    fn break_ties(&mut self) {
        let SmallSorter { items, ranks, tied, .. } = self;
        let length = items.len();
        ranks.resize(length, 0);
        items.iter().enumerate().for_each(|(row, &item)| ranks[position_of(item)] = row as u16);
        let mut depth = KEY_SYMBOLS;
        while !tied.is_empty() {
            for rows in &*tied {
                items[rows.clone()].iter().for_each(|&item| ranks[position_of(item)] = rows.start as u16);
            }
            for rows in &*tied {
                for item in &mut items[rows.clone()] {
                    let position = position_of(*item);
                    // Suffixes with none that far on sort first, the shortest first.
                    let next =
                        ranks.get(position + depth).map_or(length - 1 - position, |&rank| length + usize::from(rank));
                    *item = (next << POSITION_BITS | position) as u64;
                }
            }
            for rows in std::mem::take(tied) {
                let group = &mut items[rows.clone()];
                group.sort_unstable();
                group.iter().zip(rows.clone()).for_each(|(&item, row)| ranks[position_of(item)] = row as u16);
                for_each_tie(group, POSITION_BITS, |own, _| tied.push(rows.start + own.start..rows.start + own.end));
            }
            depth *= 2;
        }
    }

    /// All rows of the text that is a `range` of `words`, as `sort` gives them from `first_row` on.
    pub fn sort(&mut self, words: &[u64], range: Range<u64>, first_row: u64, interval: u64) -> Block {
        let length = range.end - range.start;
        assert!(length < Self::MOST_SYMBOLS);
        self.words.clear();
        self.words.resize(length.div_ceil(32) as usize + 1, 0);
        copy_symbols(&mut self.words, 0, words, range.start, length);
        sort_by_keys(self, length as usize);
        self.break_ties();

        self.items.insert(0, length);
        // The text is shifted by one symbol, so that each position holds its preceding symbol, and position 0 an A.
        let shifted =
            self.words.iter().scan(0, |carried, word| Some(std::mem::replace(carried, word << 62) | word >> 2));
        self.spare.clear();
        self.spare.extend(shifted);
        let preceding = |item: u64| window(&self.spare[position_of(item) / 32..][..1], item % 32) >> 62;
        let pack =
            |items: &[u64]| items.iter().fold(0, |word, &item| word << 2 | preceding(item)) << (64 - 2 * items.len());
        let sampled = self.items.iter().skip((first_row.next_multiple_of(interval) - first_row) as usize);
        Block {
            first_row,
            rows: length + 1,
            symbols: self.items.chunks(32).map(pack).collect(),
            primary: Some(first_row + self.ranks.first().map_or(0, |&rank| u64::from(rank) + 1)),
            samples: sampled.step_by(interval as usize).map(|&item| position_of(item) as u64).collect(),
            marked: Vec::new(),
            weights: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seq::packed::PackedDna;
    use crate::testing::{Random, hard_texts};

    #[test]
    fn any_window_sorts_naively() {
        let mut random = Random(3);
        let mut sorter = SmallSorter::default();
        for length in [3, 31, 32, 33, 700, 4000] {
            for codes in hard_texts(&mut random, length + 5) {
                let text = PackedDna::from_codes(&codes).unwrap();
                let codes = &codes[2..2 + length];
                let mut expected: Vec<u64> = (0..=length as u64).collect();
                expected.sort_by_key(|&position| &codes[position as usize..]);
                let block = sorter.sort(text.words(), 2..2 + length as u64, 7, 1);
                assert_eq!(block.samples, expected);
                assert_eq!(expected[block.primary.unwrap() as usize - 7], 0);
                for (row, position) in (0..).zip(expected) {
                    let symbol = position.checked_sub(1).map_or(0, |before| codes[before as usize]);
                    assert_eq!(window(&block.symbols, row) >> 62, u64::from(symbol));
                }
            }
        }
    }
}
