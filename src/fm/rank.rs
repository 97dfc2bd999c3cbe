//! Rank queries on the BWT. Both devices hold it in 32-byte blocks of 64 symbols, so that a query is one memory access.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::formats::bwa::reader::{BwtFile, damaged};
use crate::gpu::shared_struct;
use crate::seq::packed::{count_symbols, split_planes};
use crate::support::huge_pages::HugePageArray;
use crate::support::prefetch;

pub const COUNTS_DO_NOT_MATCH: &str = "the file is damaged, for its counts do not match its symbols";

/// Counts in a block are relative to its superblock of 2^32 symbols.
const SUPERBLOCK_BITS: u32 = 32;

/// The number of superblocks of a text of `length` symbols. The boundary after its last row may start another.
pub fn superblocks(length: u64) -> u64 {
    (length >> SUPERBLOCK_BITS) + 1
}

shared_struct! {
    /// The high and the low bits of 64 symbols, the first in the top bit.
    #[derive(Pod, Zeroable)]
    pub struct Planes = "ulonglong2" {
        high: u64 = x,
        low: u64 = y,
    }

    #[derive(Pod, Zeroable)]
    pub struct RankBlock = "RankBlock" {
        counts: [u32; 4],
        planes: Planes,
    }
}

pub fn block_count(file: &BwtFile) -> usize {
    2 * (file.header.length() / 128 + 1) as usize
}

/// The bytes of the .bwt file from the counts that precede symbol 128 × `index`. If that is past the end, they start at
/// the totals.
#[inline(always)]
fn stored_from(file: &BwtFile, index: u64) -> &[u8] {
    let width = file.dialect.width();
    &file.bytes()[(5 * width + index as usize * (4 * width + 32)).min(file.bytes().len() - 4 * width)..]
}

/// For each superblock and symbol, what a block's count is added to in an LF step: the rows that start with a smaller
/// symbol, and the symbol's count before the superblock.
pub fn bases(file: &BwtFile) -> Vec<[u64; 4]> {
    let base = |superblock: u64| {
        let counts: [u64; 4] = file.dialect.get(stored_from(file, superblock << (SUPERBLOCK_BITS - 7)));
        std::array::from_fn(|symbol| counts[symbol].wrapping_add(file.header.before(symbol) + 1))
    };
    (0..superblocks(file.header.length())).map(base).collect()
}

/// Fills `blocks` from the file on all cores, starting with block number `first`, which must be even.
///
/// Every stored count is checked against the symbols. That keeps each rank query in bounds and makes the LF mapping a
/// permutation, whatever the file holds.
pub fn convert(file: &BwtFile, first: usize, blocks: &mut [RankBlock]) -> Result<()> {
    const PART: usize = 1 << 13;
    let consistent = file.dialect.get(stored_from(file, 0)) == [0; 4]
        && file.dialect.get(stored_from(file, 1 << 40)) == file.header.counts()
        && blocks
            .par_chunks_mut(PART)
            .enumerate()
            .all(|(part, blocks)| convert_part(file, (first + part * PART) as u64 / 2, blocks));
    if consistent { Ok(()) } else { Err(damaged(&file.path, COUNTS_DO_NOT_MATCH)) }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn convert_part(file: &BwtFile, first: u64, blocks: &mut [RankBlock]) -> bool {
    let dialect = file.dialect;
    let mut consistent = true;
    for (index, pair) in (first..).zip(blocks.as_chunks_mut::<2>().0) {
        let stored = stored_from(file, index);
        let symbols = (file.header.length() - index * 128).min(128);
        let base: [u64; 4] = dialect.get(stored_from(file, index >> (SUPERBLOCK_BITS - 7) << (SUPERBLOCK_BITS - 7)));
        let mut counts = dialect.get::<4>(stored);
        let mut words = [0u64; 4];
        match (symbols, &stored[4 * dialect.width()..]) {
            (128, bytes) => words = bytemuck::pod_read_unaligned(&bytes[..32]),
            (_, bytes) => bytemuck::bytes_of_mut(&mut words)[..bytes.len().saturating_sub(4 * dialect.width())]
                .copy_from_slice(&bytes[..bytes.len().saturating_sub(4 * dialect.width())]),
        }
        let planes = words.map(|word| split_planes(word.rotate_left(32)));
        for (half, block) in pair.iter_mut().enumerate() {
            let length = symbols.saturating_sub(64 * half as u64).min(64);
            let present = !u64::MAX.unbounded_shr(length as u32);
            let first = planes[2 * half];
            let second = planes[2 * half + 1];
            let high = (first.0 << 32 | second.0) & present;
            let low = (first.1 << 32 | second.1) & present;
            *block = RankBlock {
                counts: std::array::from_fn(|symbol| counts[symbol].wrapping_sub(base[symbol]) as u32),
                planes: Planes { high, low },
            };
            let own = count_symbols(high, low, length);
            counts = std::array::from_fn(|symbol| counts[symbol].wrapping_add(own[symbol]));
        }
        consistent &= counts == dialect.get(stored_from(file, index + 1));
    }
    consistent
}

/// A BWT that the CPU can query. Intervals of rows are half-open.
pub trait Rank: Send + Sync + 'static {
    /// The row of the whole text, whose BWT symbol is the end marker.
    fn primary(&self) -> u64;
    fn rows(&self) -> u64;
    fn prefetch(&self, row: u64);
    /// One end of a backward-search step: the first row that starts with `symbol`, plus its occurrences in the BWT
    /// before `row`.
    fn step(&self, row: u64, symbol: u8) -> u64;
    /// The same for all four symbols.
    fn step_all(&self, row: u64) -> [u64; 4];
    /// The LF mapping: the BWT symbol of `row`, and the row of the suffix that starts with it. `row` must not be the
    /// primary.
    fn previous(&self, row: u64) -> (u8, u64);
}

/// One BWT in host memory.
pub struct Ranks {
    blocks: HugePageArray<RankBlock>,
    bases: Vec<[u64; 4]>,
    pub primary: u64,
    pub rows: u64,
}

impl Ranks {
    pub fn load(file: &BwtFile) -> Result<Ranks> {
        let mut blocks = HugePageArray::zeroed(block_count(file))?;
        // The file and its blocks are never both in memory whole.
        const SLAB: usize = 1 << 22;
        for (slab, blocks) in blocks.chunks_mut(SLAB).enumerate() {
            file.release();
            convert(file, slab * SLAB, blocks)?;
        }
        let bases = bases(file);
        file.release();
        Ok(Ranks { blocks, bases, primary: file.header.primary, rows: file.header.length() + 1 })
    }

    /// The place of a row's symbol in the blocks, which leave out the end marker.
    #[inline(always)]
    fn position(&self, row: u64) -> u64 {
        row - u64::from(row > self.primary)
    }
}

impl Rank for Ranks {
    #[inline(always)]
    fn primary(&self) -> u64 {
        self.primary
    }

    #[inline(always)]
    fn rows(&self) -> u64 {
        self.rows
    }

    #[inline(always)]
    fn prefetch(&self, row: u64) {
        prefetch(self.blocks.as_ptr().wrapping_add((self.position(row) / 64) as usize));
    }

    #[inline(always)]
    fn step(&self, row: u64, symbol: u8) -> u64 {
        let position = self.position(row);
        let symbol = usize::from(symbol & 3);
        let block = &self.blocks[(position / 64) as usize];
        let matches = (block.planes.high ^ (symbol as u64 >> 1).wrapping_sub(1))
            & (block.planes.low ^ (symbol as u64 & 1).wrapping_sub(1));
        let own = (matches & !(u64::MAX >> (position % 64))).count_ones();
        self.bases[(position >> SUPERBLOCK_BITS) as usize][symbol] + u64::from(block.counts[symbol]) + u64::from(own)
    }

    #[inline(always)]
    fn step_all(&self, row: u64) -> [u64; 4] {
        let position = self.position(row);
        let block = &self.blocks[(position / 64) as usize];
        let bases = &self.bases[(position >> SUPERBLOCK_BITS) as usize];
        let before = !(u64::MAX >> (position % 64));
        let own = count_symbols(block.planes.high & before, block.planes.low & before, position % 64);
        std::array::from_fn(|symbol| bases[symbol] + u64::from(block.counts[symbol]) + own[symbol])
    }

    #[inline(always)]
    fn previous(&self, row: u64) -> (u8, u64) {
        let position = self.position(row);
        let block = &self.blocks[(position / 64) as usize];
        let shift = 63 - position % 64;
        let symbol = ((block.planes.high >> shift & 1) << 1 | block.planes.low >> shift & 1) as u8;
        (symbol, self.step(row, symbol))
    }
}

/// Queries the mapped file directly, for jobs so small that converting it would take longer. Its counts are unchecked,
/// so each result is clamped to the rows.
impl Rank for BwtFile {
    fn primary(&self) -> u64 {
        self.header.primary
    }

    fn rows(&self) -> u64 {
        self.header.length() + 1
    }

    #[inline(always)]
    fn prefetch(&self, row: u64) {
        let stored = stored_from(self, row / 128).as_ptr();
        [stored, stored.wrapping_add(63)].into_iter().for_each(prefetch);
    }

    #[inline(always)]
    fn step(&self, row: u64, symbol: u8) -> u64 {
        self.step_all(row)[usize::from(symbol)]
    }

    #[inline(always)]
    fn step_all(&self, row: u64) -> [u64; 4] {
        const LOW_BITS: u64 = 0x5555_5555;
        let position = row - u64::from(row > self.primary());
        let stored = stored_from(self, position / 128);
        let mut counts = self.dialect.get::<4>(stored);
        for (word, first) in stored_words(self, position).zip((0..position % 128).step_by(16)) {
            let length = (position % 128 - first).min(16);
            let symbols = u64::from(word) >> (32 - 2 * length);
            let own = count_symbols(symbols >> 1 & LOW_BITS, symbols & LOW_BITS, length);
            counts = std::array::from_fn(|symbol| counts[symbol].saturating_add(own[symbol]));
        }
        std::array::from_fn(|symbol| counts[symbol].saturating_add(self.header.before(symbol) + 1).min(self.rows()))
    }

    #[inline(always)]
    fn previous(&self, row: u64) -> (u8, u64) {
        let position = row - u64::from(row > self.primary());
        let word = stored_words(self, position).nth(position as usize % 128 / 16).unwrap_or_default();
        let symbol = (word >> (30 - position % 16 * 2) & 3) as u8;
        (symbol, self.step(row, symbol).min(self.rows() - 1))
    }
}

/// The words of 16 symbols, from the start of the 128 that hold `position`.
#[inline(always)]
fn stored_words(file: &BwtFile, position: u64) -> impl Iterator<Item = u32> {
    let bytes = &stored_from(file, position / 128)[4 * file.dialect.width()..];
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seq::packed::MAX_LENGTH;

    #[test]
    fn the_last_row_of_the_longest_text_has_a_superblock() {
        assert_eq!((superblocks(MAX_LENGTH - 1), superblocks(MAX_LENGTH)), (32, 33));
        // A classic index has two BWTs, each of one superblock.
        assert_eq!(superblocks(u32::MAX.into()), 1);
    }
}
