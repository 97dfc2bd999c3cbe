//! What the writers of sorted rows share.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::seq::packed::{PackedDna, copy_symbols, count_word};
use crate::sufsort::Block;
use crate::support::staging::StagedFile;

/// The primary row and the cumulative symbol counts of a BWT, which bwa calls `primary` and `L2`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct BwtHeader {
    /// The row whose suffix is the whole text.
    pub primary: u64,
    /// How many symbols are at most A, C, G and T.
    pub cumulative: [u64; 4],
}

impl BwtHeader {
    pub fn of(text: &PackedDna, primary: u64) -> BwtHeader {
        let add = |left: [u64; 4], right: [u64; 4]| std::array::from_fn(|symbol| left[symbol] + right[symbol]);
        let [_, c, g, t] = text.words().par_chunks(1 << 16).map(count_words).reduce(|| [0; 4], add);
        BwtHeader { primary, cumulative: [c + g + t, g + t, t, 0].map(|greater| text.len() - greater) }
    }

    pub fn length(&self) -> u64 {
        self.cumulative[3]
    }

    pub fn counts(&self) -> [u64; 4] {
        std::array::from_fn(|symbol| self.cumulative[symbol] - self.before(symbol))
    }

    /// How many symbols are less than `symbol`.
    pub fn before(&self, symbol: usize) -> u64 {
        symbol.checked_sub(1).map_or(0, |lesser| self.cumulative[lesser])
    }

    pub fn values(&self) -> impl Iterator<Item = u64> + use<> {
        [self.primary].into_iter().chain(self.cumulative)
    }
}

/// A file of known size, each of whose bytes is written once.
pub trait WriteAt: Sync {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()>;
}

impl WriteAt for StagedFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        StagedFile::write_at(self, offset, bytes)
    }
}

/// For a file that exists only in memory.
impl WriteAt for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_all_at(bytes, offset)
            .context("cannot keep the BWT in memory; build it with `bwtsw-gpu index --force`")
    }
}

/// Turns sorted rows into one file.
pub trait RowWriter: Send {
    fn push(&mut self, block: &Block) -> Result<()>;
    fn finish(&mut self, header: &BwtHeader) -> Result<()>;
}

/// BWT symbols that wait until they fill whole blocks of a file.
#[derive(Default)]
pub struct SymbolQueue {
    words: Vec<u64>,
    length: u64,
}

impl SymbolQueue {
    pub fn push(&mut self, words: &[u64], from: u64, count: u64) {
        self.words.resize((self.length + count).div_ceil(32) as usize, 0);
        copy_symbols(&mut self.words, self.length, words, from, count);
        self.length += count;
    }

    pub fn push_without_primary(&mut self, block: &Block) {
        block.around_primary().into_iter().for_each(|(from, count)| self.push(&block.symbols, from, count));
    }

    /// Changes the symbol that is `back` places from the end from an A to a T.
    pub fn complement_a(&mut self, back: u64) {
        let position = self.length - back;
        self.words[(position / 32) as usize] |= 3 << (62 - position % 32 * 2);
    }

    /// Removes the longest prefix whose length is a multiple of `multiple`, and gives it to `take`. `multiple` is 1 or
    /// a multiple of 32.
    pub fn drain<T>(&mut self, multiple: u64, take: impl FnOnce(&[u64], u64) -> T) -> T {
        let symbols = self.length / multiple * multiple;
        let taken = take(&self.words[..symbols.div_ceil(32) as usize], symbols);
        self.words.drain(..symbols.div_ceil(32) as usize);
        self.length -= symbols;
        taken
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn count_words(words: &[u64]) -> [u64; 4] {
    let mut counts = [0; 4];
    words.iter().for_each(|&word| count_word(word, &mut counts));
    counts
}
