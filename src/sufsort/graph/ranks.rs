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

/// For each row of a block, the rows before it, in the order in which `rank` interleaves two words' matches.
static ROWS_BEFORE: [[u64; 2]; BLOCK_ROWS as usize] = {
    let mut masks = [[0; 2]; BLOCK_ROWS as usize];
    let mut row = 0;
    while row + 1 < masks.len() {
        masks[row + 1] = masks[row];
        masks[row + 1][row / 64] |= 1 << (row % 32 * 2 + row / 32 % 2);
        row += 1;
    }
    masks
};

/// The same symbols as plain slices, for a loop that would otherwise find them anew at each step.
#[derive(Clone, Copy)]
pub(super) struct SymbolView<'a> {
    blocks: &'a [SymbolBlock],
    superblocks: &'a [[u64; 4]],
}

impl SymbolView<'_> {
    #[inline(always)]
    fn block(&self, row: u64) -> &SymbolBlock {
        &self.blocks[(row / BLOCK_ROWS) as usize]
    }

    #[inline(always)]
    pub fn prefetch(self, row: u64) {
        prefetch(self.blocks.as_ptr().wrapping_add((row / BLOCK_ROWS) as usize));
    }

    #[inline(always)]
    pub fn symbol(self, row: u64) -> u8 {
        (self.block(row).words[(row / 32 % 4) as usize] >> (row % 32 * 2) & 3) as u8
    }

    #[inline(always)]
    pub fn rank(self, base: u8, row: u64) -> u64 {
        let (block, [low, high]) = (self.block(row), ROWS_BEFORE[(row % BLOCK_ROWS) as usize]);
        let pair = |first: usize| matches(block.words[first], base) | matches(block.words[first + 1], base) << 1;
        let in_block = (pair(0) & low).count_ones() + (pair(2) & high).count_ones();
        let base = usize::from(base % 4);
        self.superblocks[(row >> SUPERBLOCK_BITS) as usize][base] + u64::from(block.counts[base] + in_block)
    }

    #[inline(always)]
    pub fn is_marked(self, row: u64) -> bool {
        self.block(row).marks[(row / 64 % 2) as usize] >> (row % 64) & 1 == 1
    }

    /// The marks before `row` in its block.
    #[inline(always)]
    pub fn marks_in_block(self, row: u64) -> u64 {
        let [low, high] = self.block(row).marks.map(u128::from);
        ((high << 64 | low) & !(u128::MAX << (row % BLOCK_ROWS))).count_ones().into()
    }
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
    pub(super) fn view(&self) -> SymbolView<'_> {
        SymbolView { blocks: self.blocks(), superblocks: &self.superblocks }
    }

    /// How often `base` occurs before `row`.
    #[inline(always)]
    pub fn rank(&self, base: u8, row: u64) -> u64 {
        self.view().rank(base, row)
    }

    pub(super) fn mark(&mut self, row: u64) {
        self.blocks_mut()[(row / BLOCK_ROWS) as usize].marks[(row / 64 % 2) as usize] |= 1 << (row % 64);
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
