//! Bases with their counts in blocks of one cache line, so that a rank is one memory access.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::support::huge_pages::HugePageArray;
use crate::support::prefetch;

pub const BLOCK_ROWS: u64 = 128;
/// Counts in a block are relative to its superblock of 2^32 rows.
const SUPERBLOCK_BITS: u32 = 32;
const LOW_BITS: u64 = 0x5555_5555_5555_5555;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct SymbolBlock {
    counts: [u32; 4],
    /// Two bits a row, the first row lowest.
    words: [u64; 4],
    /// A bit for each row, which a walk reads along with the symbol.
    marks: [u64; 2],
}

/// A window's few blocks come from the heap, since thousands of windows would each map and fault their own pages.
enum Blocks {
    Few(Vec<SymbolBlock>),
    Many(HugePageArray<SymbolBlock>),
}

pub struct RankedSymbols {
    blocks: Blocks,
    superblocks: Vec<[u64; 4]>,
}

/// The low bit of each symbol of `word` that is `base`.
#[inline(always)]
fn matches(word: u64, base: u8) -> u64 {
    let same = !(word ^ (LOW_BITS * u64::from(base)));
    same & same >> 1 & LOW_BITS
}

/// How often each base is among the first `count` symbols of `word`, whose other bits are clear.
#[inline(always)]
pub fn count_bases(word: u64, count: u64) -> [u64; 4] {
    crate::seq::packed::count_symbols(word >> 1 & LOW_BITS, word & LOW_BITS, count)
}

impl RankedSymbols {
    pub fn bytes_for(rows: u64) -> u64 {
        (rows / BLOCK_ROWS + 2) * size_of::<SymbolBlock>() as u64
    }

    /// So many rows of A, and some padding. Ranks are right only after `count`.
    pub(super) fn zeroed(rows: u64) -> Result<RankedSymbols> {
        let count = (rows / BLOCK_ROWS + 2) as usize;
        let blocks = if count < 1 << 15 {
            Blocks::Few(bytemuck::zeroed_vec(count))
        } else {
            Blocks::Many(HugePageArray::zeroed(count)?)
        };
        Ok(RankedSymbols { blocks, superblocks: Vec::new() })
    }

    #[inline(always)]
    fn blocks(&self) -> &[SymbolBlock] {
        match &self.blocks {
            Blocks::Few(blocks) => blocks,
            Blocks::Many(blocks) => blocks,
        }
    }

    #[inline(always)]
    fn blocks_mut(&mut self) -> &mut [SymbolBlock] {
        match &mut self.blocks {
            Blocks::Few(blocks) => blocks,
            Blocks::Many(blocks) => blocks,
        }
    }

    /// Sets up to 32 symbols from `row` on, which were A.
    #[inline]
    pub(super) fn put(&mut self, row: u64, symbols: u64) {
        let (index, shift) = ((row / 32) as usize, row % 32 * 2);
        let blocks = self.blocks_mut();
        blocks[index / 4].words[index % 4] |= symbols << shift;
        blocks[(index + 1) / 4].words[(index + 1) % 4] |= symbols >> 1 >> (63 - shift);
    }

    /// Counts the symbols before each block.
    pub(super) fn count(&mut self) {
        let mut superblocks = Vec::new();
        let mut totals = [0u64; 4];
        for blocks in self.blocks_mut().chunks_mut((1 << SUPERBLOCK_BITS) / BLOCK_ROWS as usize) {
            let before = totals;
            superblocks.push(before);
            for block in blocks {
                block.counts = std::array::from_fn(|base| (totals[base] - before[base]) as u32);
                for own in block.words.map(|word| count_bases(word, 32)) {
                    totals = std::array::from_fn(|base| totals[base] + own[base]);
                }
            }
        }
        self.superblocks = superblocks;
    }

    /// The 32 symbols from `row` on, the first lowest.
    #[inline(always)]
    pub fn window(&self, row: u64) -> u64 {
        let (index, shift) = ((row / 32) as usize, row % 32 * 2);
        let word = |index: usize| self.blocks()[index / 4].words[index % 4];
        word(index) >> shift | word(index + 1) << 1 << (63 - shift)
    }

    #[inline(always)]
    fn block(&self, row: u64) -> &SymbolBlock {
        &self.blocks()[(row / BLOCK_ROWS) as usize]
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, row: u64) {
        prefetch(self.blocks().as_ptr().wrapping_add((row / BLOCK_ROWS) as usize));
    }

    #[inline(always)]
    pub(super) fn symbol(&self, row: u64) -> u8 {
        (self.block(row).words[(row / 32 % 4) as usize] >> (row % 32 * 2) & 3) as u8
    }

    /// How often `base` occurs before `row`.
    #[inline(always)]
    pub fn rank(&self, base: u8, row: u64) -> u64 {
        let block = self.block(row);
        let bits = row % BLOCK_ROWS * 2;
        let found = |index: usize| {
            let wanted = !u64::MAX.unbounded_shl(bits.saturating_sub(64 * index as u64) as u32);
            matches(block.words[index], base) & wanted
        };
        let in_block = (found(0) | found(1) << 1).count_ones() + (found(2) | found(3) << 1).count_ones();
        self.superblocks[(row >> SUPERBLOCK_BITS) as usize][usize::from(base)]
            + u64::from(block.counts[usize::from(base)] + in_block)
    }

    pub(super) fn mark(&mut self, row: u64) {
        self.blocks_mut()[(row / BLOCK_ROWS) as usize].marks[(row / 64 % 2) as usize] |= 1 << (row % 64);
    }

    /// If `row` is marked, the marks before it in its block.
    #[inline(always)]
    pub(super) fn mark_in_block(&self, row: u64) -> Option<u64> {
        let [low, high] = self.block(row).marks.map(u128::from);
        let up_to_row = (high << 64 | low) << (127 - row % BLOCK_ROWS);
        (up_to_row >> 127 == 1).then(|| u64::from(up_to_row.count_ones()) - 1)
    }

    pub(super) fn marked_rows(&self) -> impl Iterator<Item = u64> {
        let words = (0..).step_by(64).zip(self.blocks().iter().flat_map(|block| block.marks));
        words.flat_map(|(first, word): (u64, u64)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| first + u64::from(rest.trailing_zeros()))
        })
    }

    /// The marks before each block, and then all of them.
    pub(super) fn count_marks(&self) -> Vec<u64> {
        let add = |total: &mut u64, block: &SymbolBlock| {
            *total += u64::from(block.marks[0].count_ones() + block.marks[1].count_ones());
            Some(*total)
        };
        [0].into_iter().chain(self.blocks().iter().scan(0, add)).collect()
    }
}
