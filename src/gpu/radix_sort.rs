//! Sorts 64-bit keys with 64-bit values; see kernels/radix_sort.cu.

use std::sync::Arc;

use anyhow::Result;

use super::{Buffer, Gpu, Grid, Stream, launch};

const SWEEP_TILE: usize = 4608;
const SWEEP_THREADS: u64 = 384;
const DIGITS: usize = 256;

/// CUB's look-back counts have 30 bits.
pub const MAX_PAIRS: u64 = (1 << 30) - (1 << 20);

/// Two buffers each of keys and values, at 32.25 bytes a pair. The first of each is current.
pub struct Pairs {
    pub keys: [Buffer<u64>; 2],
    pub values: [Buffer<u64>; 2],
    bins: Buffer<u32>,
    state: Buffer<u32>,
}

fn state_words(count: usize) -> usize {
    (count.div_ceil(SWEEP_TILE) + 1) * DIGITS
}

impl Pairs {
    pub fn new(gpu: &Arc<Gpu>, capacity: usize) -> Result<Self> {
        assert!(capacity as u64 <= MAX_PAIRS);
        Ok(Pairs {
            keys: [gpu.allocate(capacity)?, gpu.allocate(capacity)?],
            values: [gpu.allocate(capacity)?, gpu.allocate(capacity)?],
            bins: gpu.allocate(8 * DIGITS)?,
            state: gpu.allocate(state_words(capacity))?,
        })
    }

    /// Stably sorts the first `count` pairs, whose keys have at most `bits` bits.
    pub fn sort(&mut self, stream: &Stream, count: u64, bits: u64) -> Result<()> {
        self.sort_by_bytes(stream, count, 0..bits.div_ceil(8))
    }

    /// The same by a range of the keys' bytes, counted from the lowest.
    pub fn sort_by_bytes(&mut self, stream: &Stream, count: u64, bytes: std::ops::Range<u64>) -> Result<()> {
        let passes = bytes.end;
        let bins = self.bins.pointer();
        let state = self.state.pointer();
        stream.fill(&self.bins, 0..self.bins.len(), 0)?;
        let grid = Grid::striding(&stream.gpu, count.div_ceil(16));
        launch!(stream, RadixSort::count_digits, grid, self.keys[0].pointer(), count, passes, bins)?;
        launch!(stream, RadixSort::sum_digits, Grid::of_blocks(passes), bins)?;
        let grid = Grid { blocks: count.div_ceil(SWEEP_TILE as u64), threads: SWEEP_THREADS, shared_bytes: 0 };
        for pass in bytes {
            stream.fill(&self.state, 0..state_words(count as usize), 0)?;
            let [from, to] = [0, 1].map(|side| [self.keys[side].pointer(), self.values[side].pointer()]);
            launch!(stream, RadixSort::sweep_digit, grid, state, bins, from, to, count, pass)?;
            self.keys.swap(0, 1);
            self.values.swap(0, 1);
        }
        Ok(())
    }
}
