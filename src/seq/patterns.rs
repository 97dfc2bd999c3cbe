//! Patterns of IUPAC codes.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::alphabet::{AMBIGUOUS, any_fails, encode, misplaced};
use super::parse::Collector;
use super::raw_read::RawRead;
use crate::support::quote;

pub const MAX_PATTERN_BASES: usize = 100_000;

static BASES: [u8; 256] = {
    let mut bases = [0; 256];
    let mut set = 1;
    while set < 16 {
        let letter = b"=ACMGRSVTWYHKDBN"[set] as usize;
        bases[letter] = set as u8;
        bases[letter | 0x20] = set as u8;
        set += 1;
    }
    bases[b'U' as usize] = 8;
    bases[b'u' as usize] = 8;
    bases
};

/// The bases that a letter stands for, as a bit for each code. A foreign letter has none.
#[inline(always)]
pub fn bases_of(letter: u8) -> u8 {
    BASES[usize::from(letter)]
}

#[inline(always)]
pub fn complements(bases: u8) -> u8 {
    (bases & 1) << 3 | (bases & 2) << 1 | (bases & 4) >> 1 | bases >> 3
}

/// Whether every letter is A, C, G or T.
#[inline(always)]
pub fn is_plain(letters: &[u8]) -> bool {
    !any_fails(letters, |letter| encode(letter) != AMBIGUOUS)
}

#[inline(always)]
pub fn check(letters: &[u8]) -> Result<()> {
    ensure!(!letters.is_empty(), "the pattern is empty; give it a base or leave it out");
    ensure!(letters.len() <= MAX_PATTERN_BASES, "the pattern is over the limit of {MAX_PATTERN_BASES} bases; split it");
    match letters.iter().position(|&letter| bases_of(letter) == 0) {
        None => Ok(()),
        Some(offset) if letters[offset] == b'\r' => bail!(misplaced(b'\r')),
        Some(offset) => bail!(
            "'{}' at position {} of {} is not a base or an IUPAC code; replace it",
            letters[offset].escape_ascii(),
            offset + 1,
            quote(letters)
        ),
    }
}

/// Checked patterns, each with a name.
#[derive(Default)]
pub struct Patterns {
    text: Vec<u8>,
    /// Where each one's name and its letters start, and where they end.
    places: Vec<[usize; 3]>,
}

impl Patterns {
    /// A pattern without a name is its own.
    #[inline(always)]
    pub fn push(&mut self, name: &[u8], letters: &[u8]) -> Result<()> {
        check(letters)?;
        ensure!(!any_fails(name, |byte| !byte.is_ascii_control()), "the name has a control character; remove it");
        let start = self.text.len();
        self.text.extend_from_slice(name);
        self.text.extend_from_slice(letters);
        self.places.push([start, start + name.len(), self.text.len()]);
        Ok(())
    }

    /// One pattern of any length, unless it is empty or has a letter that is no IUPAC code.
    pub fn of_one(letters: &[u8]) -> Option<Patterns> {
        let is_valid = !letters.is_empty() && letters.iter().all(|&letter| bases_of(letter) != 0);
        is_valid.then(|| Patterns { text: letters.into(), places: vec![[0, 0, letters.len()]] })
    }

    pub fn all(&self) -> Range<usize> {
        0..self.places.len()
    }

    /// Cuts the patterns into slices that cost at most `most_cost`. A dearer pattern is a slice of its own.
    pub fn cut(&self, most_cost: u64, cost: impl Fn(usize) -> u64) -> Vec<Range<usize>> {
        let mut slices: Vec<Range<usize>> = Vec::new();
        let mut slice_cost = u64::MAX;
        for pattern in self.all() {
            let own = cost(pattern);
            slice_cost = slice_cost.saturating_add(own);
            match slices.last_mut().filter(|_| slice_cost <= most_cost) {
                Some(slice) => slice.end += 1,
                None => {
                    slices.push(pattern..pattern + 1);
                    slice_cost = own;
                }
            }
        }
        slices
    }

    #[inline(always)]
    pub fn letters(&self, number: usize) -> &[u8] {
        let [_, start, end] = self.places[number];
        &self.text[start..end]
    }

    pub fn name(&self, number: usize) -> &[u8] {
        let [start, end, _] = self.places[number];
        if start == end { self.letters(number) } else { &self.text[start..end] }
    }
}

impl Collector for Patterns {
    fn add(&mut self, read: &mut RawRead) -> Result<()> {
        self.push(&read.name, &read.letters)
    }
}
