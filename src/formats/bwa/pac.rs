//! The .pac file: four bases a byte, padded by up to a whole byte, then the length modulo 4.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use memmap2::Mmap;

use crate::seq::packed::{PackedDna, window};
use crate::support::prefetch;
use crate::support::staging::StagedFile;

/// The four symbols of each byte.
const fn table_of(alphabet: [u8; 4]) -> [[u8; 4]; 256] {
    let mut symbols = [[0; 4]; 256];
    let mut index = 0;
    while index < 1024 {
        symbols[index / 4][index % 4] = alphabet[(index / 4) >> (6 - index % 4 * 2) & 3];
        index += 1;
    }
    symbols
}

static CODES: [[u8; 4]; 256] = table_of([0, 1, 2, 3]);
static LETTERS: [[u8; 4]; 256] = table_of(*b"ACGT");

pub fn pac_bytes(length: u64) -> u64 {
    length / 4 + 2
}

/// Writes the first `length` bases of `text`.
pub fn write_pac(file: &StagedFile, text: &PackedDna, length: u64) -> Result<()> {
    const WORDS_AT_ONCE: usize = 1 << 19;
    let size = length as usize / 4;
    let mut bytes = Vec::new();
    for (index, words) in text.words()[..size.div_ceil(8)].chunks(WORDS_AT_ONCE).enumerate() {
        let offset = index * WORDS_AT_ONCE * 8;
        bytes.clear();
        bytes.extend(words.iter().map(|word| word.to_be_bytes()));
        file.write_at(offset as u64, &bytes.as_flattened()[..(bytes.len() * 8).min(size - offset)])?;
    }
    let last = (window(text.words(), length / 4 * 4) >> 56) as u8 & !(0xff >> (length % 4 * 2));
    file.write_at(size as u64, &[last, (length % 4) as u8])
}

/// A .pac file of the right size.
#[derive(Clone)]
pub struct PacFile {
    pub length: u64,
    pub bytes: Arc<Mmap>,
}

impl PacFile {
    #[inline(always)]
    pub fn base(&self, position: u64) -> u8 {
        self.bytes[(position / 4) as usize] >> (6 - position % 4 * 2) & 3
    }

    /// Starts fetching a short read's worth of bases on either side of `position`, which may be any number.
    #[inline]
    pub fn prefetch(&self, position: u64) {
        let byte = self.bytes.as_ptr().wrapping_add(position as usize / 4);
        [byte.wrapping_sub(32), byte.wrapping_add(32)].into_iter().for_each(prefetch);
    }

    /// The codes from `start` to `end`, as far as the reference goes.
    pub fn bases(&self, start: u64, end: u64) -> impl DoubleEndedIterator<Item = u8> {
        (start..end.min(self.length)).map(|position| self.base(position))
    }

    /// Appends the codes of the whole bytes that cover `range`, and returns where those of `range` itself are in
    /// `codes`.
    #[inline]
    pub fn unpack(&self, range: Range<usize>, codes: &mut Vec<u8>) -> Range<usize> {
        self.unpack_with(&CODES, range, codes)
    }

    #[inline(always)]
    fn unpack_with(&self, table: &[[u8; 4]; 256], range: Range<usize>, symbols: &mut Vec<u8>) -> Range<usize> {
        let bytes = &self.bytes[range.start / 4..range.end.div_ceil(4)];
        let first = symbols.len();
        symbols.resize(first + 4 * bytes.len(), 0);
        let fours = symbols[first..].as_chunks_mut().0;
        fours.iter_mut().zip(bytes).for_each(|(four, &byte)| *four = table[usize::from(byte)]);
        let first = first + range.start % 4;
        first..first + range.len()
    }

    /// Replaces `codes` with those from `start` to `end`, as far as the reference goes.
    pub fn copy_codes(&self, start: u64, end: u64, codes: &mut Vec<u8>) {
        self.replace_with(&CODES, start, end, codes);
    }

    /// The same as A, C, G and T.
    pub fn spell(&self, start: u64, end: u64, letters: &mut Vec<u8>) {
        self.replace_with(&LETTERS, start, end, letters);
    }

    fn replace_with(&self, table: &[[u8; 4]; 256], start: u64, end: u64, symbols: &mut Vec<u8>) {
        symbols.clear();
        let place = self.unpack_with(table, start.min(self.length) as usize..end.min(self.length) as usize, symbols);
        symbols.truncate(place.end);
        symbols.drain(..place.start);
    }
}
