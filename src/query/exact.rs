//! Exact backward search for patterns without IUPAC codes, which never branches.

use std::ops::Range;

use multiversion::multiversion;

use super::search::{MatchedRows, Searched};
use crate::fm::bi_interval::KmerTable;
use crate::fm::rank::Rank;
use crate::seq::patterns::Patterns;
use crate::support::take_turns;

/// The code of a letter that is known to be a base.
#[inline(always)]
pub fn code_of(letter: u8) -> u8 {
    (letter >> 1 ^ letter >> 2) & 3
}

/// The value that is XORed with a code to give its symbol. The first BWT is searched for the reverse complement, and a classic index's
/// second for the reverse.
pub fn flip_for(bwt: usize) -> u8 {
    if bwt == 0 { 3 } else { 0 }
}

/// The matches of the patterns with these `numbers`, leaving out those without rows.
pub fn matches_among(
    numbers: Range<usize>,
    bwt: usize,
    rows: impl Iterator<Item = Range<u64>>,
) -> impl Iterator<Item = MatchedRows> {
    let found = numbers.zip(rows).filter(|(_, rows)| !rows.is_empty());
    found.map(move |(pattern, rows)| MatchedRows { pattern, bwt, rows, is_flipped: false, mismatches: 0 })
}

/// As `search` without mismatches, for plain patterns. `tables` has one for each BWT, or none.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn search_exactly<R: Rank>(
    bwts: &[R],
    tables: &[KmerTable],
    patterns: &Patterns,
    numbers: Range<usize>,
) -> Searched {
    let mut matches = Vec::with_capacity(numbers.len() * bwts.len());
    for (which, bwt) in bwts.iter().enumerate() {
        let flip = flip_for(which);
        let start = |pattern| {
            let letters = patterns.letters(pattern);
            let Some(table) = tables.get(which).filter(|table| table.length <= letters.len()) else {
                return (0..bwt.rows(), letters);
            };
            let (word, rest) = letters.split_at(table.length);
            let number = word.iter().rfold(0, |number, &letter| number << 2 | usize::from(code_of(letter) ^ flip));
            (table.rows(number), rest)
        };
        let mut searches: Vec<_> = numbers.clone().map(start).collect();
        let prefetch = |rows: &Range<u64>| [rows.start, rows.end].into_iter().for_each(|row| bwt.prefetch(row));
        take_turns(
            searches.iter_mut().inspect(|search| prefetch(&search.0)),
            #[inline(always)]
            |(rows, letters)| {
                let Some(&letter) = letters.split_off_first() else { return false };
                let symbol = code_of(letter) ^ flip;
                *rows = bwt.step(rows.start, symbol)..bwt.step(rows.end, symbol);
                let goes_on = rows.start < rows.end && !letters.is_empty();
                if goes_on {
                    prefetch(rows);
                }
                goes_on
            },
        );
        matches.extend(matches_among(numbers.clone(), which, searches.into_iter().map(|search| search.0)));
    }
    matches.sort_by_key(|found| found.pattern);
    Searched { matches, given_up: Vec::new() }
}
