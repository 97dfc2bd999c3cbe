//! The rank frames, which follow from the headers of all blocks. Frame k has the word offset and the preceding counts of
//! the last block that starts before symbol k * 2^`bits`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::layout::{BLOCK_BYTES, BLOCK_WORDS, COUNT_BITS, HEADER_BYTES, SymbolTotals, header_counts};
use crate::support::budget::MOST_CORES;

/// The bytes of blocks that one core takes at a time.
const BATCH_BYTES: u64 = if cfg!(test) { 1 << 9 } else { 1 << 18 };

/// Consecutive blocks of a file.
pub struct BlockBatch {
    pub blocks: Vec<[u64; BLOCK_WORDS]>,
    /// The last block of a file is only a header.
    length: usize,
    /// The number of the first, and the counts in the headers before it.
    pub first: u64,
    pub before: SymbolTotals,
}

/// A damaged file may have any counts, and is refused later.
fn add(totals: &mut SymbolTotals, counts: SymbolTotals) {
    totals.iter_mut().zip(counts).for_each(|(total, count)| *total = total.saturating_add(count));
}

impl BlockBatch {
    /// Also gives the sum of its headers.
    fn read(file: &File, start: u64, length: usize) -> Result<(BlockBatch, SymbolTotals)> {
        let mut blocks = vec![[0; BLOCK_WORDS]; length.div_ceil(BLOCK_BYTES as usize)];
        file.read_exact_at(&mut cast_slice_mut(&mut blocks)[..length], HEADER_BYTES as u64 + start)?;
        let mut totals = [0; 7];
        let typed = blocks.iter().filter(|block| block[0] >> 62 < COUNT_BITS.len() as u64);
        typed.for_each(|block| add(&mut totals, header_counts(block)));
        Ok((BlockBatch { blocks, length, first: start / BLOCK_BYTES, before: [0; 7] }, totals))
    }

    pub fn bytes(&self) -> &[u8] {
        &cast_slice(&self.blocks)[..self.length]
    }
}

#[derive(Clone, Copy)]
pub struct Frames {
    pub count: u64,
    bits: u32,
    data_bytes: u64,
}

impl Frames {
    pub fn new(symbols: u64, data_bytes: u64) -> Frames {
        let bits = (symbols / (data_bytes / BLOCK_BYTES + 1)).checked_ilog2().map_or(3, |bits| bits + 4);
        Frames { count: symbols.div_ceil(1 << bits) + 1, bits, data_bytes }
    }

    /// The frames that the headers of `batch` settle. The last batch settles all that are left.
    fn of(self, batch: &BlockBatch) -> Vec<SymbolTotals> {
        let up_to = |before: &SymbolTotals| ((before[0] >> self.bits) + 1).min(self.count);
        let frame = |block: u64, mut before: SymbolTotals| {
            before[0] = block * BLOCK_WORDS as u64;
            before
        };
        let mut before = batch.before;
        let settled = if batch.first == 0 { 0 } else { up_to(&before) };
        let mut frames = Vec::new();
        for (number, block) in (batch.first..).zip(&batch.blocks) {
            let earlier = before;
            add(&mut before, header_counts(block));
            frames.resize((up_to(&before) - settled) as usize, frame(number.saturating_sub(1), earlier));
        }
        let end = batch.first + batch.blocks.len() as u64;
        if end * BLOCK_BYTES >= self.data_bytes {
            frames.resize((self.count - settled) as usize, frame(end - 1, before));
        }
        frames
    }

    /// Reads the blocks of `file` on all cores, where `inspect` must refuse a header of no type. Gives `take` each batch
    /// in order, with what `inspect` made of it and with its frames. Returns the sum of all headers.
    pub fn scan<T: Send>(
        self,
        file: &File,
        inspect: impl Fn(&BlockBatch) -> Result<T> + Sync,
        mut take: impl FnMut(&BlockBatch, T, Vec<SymbolTotals>) -> Result<()>,
    ) -> Result<SymbolTotals> {
        let at_once = rayon::current_num_threads().min(MOST_CORES) as u64 * BATCH_BYTES;
        let mut totals = [0; 7];
        for first in (0..self.data_bytes).step_by(at_once as usize) {
            let starts: Vec<u64> =
                (first..self.data_bytes.min(first + at_once)).step_by(BATCH_BYTES as usize).collect();
            let read = |start| BlockBatch::read(file, start, BATCH_BYTES.min(self.data_bytes - start) as usize);
            let mut batches: Vec<_> = starts.into_par_iter().map(read).collect::<Result<_>>()?;
            for (batch, own) in &mut batches {
                batch.before = totals;
                add(&mut totals, *own);
            }
            let made: Vec<Result<_>> =
                batches.par_iter().map(|(batch, _)| Ok((inspect(batch)?, self.of(batch)))).collect();
            for ((batch, _), made) in batches.iter().zip(made) {
                made.and_then(|(inspected, frames)| take(batch, inspected, frames))?;
            }
        }
        Ok(totals)
    }
}
