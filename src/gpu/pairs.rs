//! Sorts 64-bit keys with 64-bit values; see kernels/gpu/radix_sort.cu.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::device::Gpu;
use super::interface::{Grid, Pointer, kernel_module};
use super::memory::Buffer;
use super::stream::Stream;

const SWEEP_TILE: usize = 4608;
const SWEEP_THREADS: u64 = 384;
const DIGITS: usize = 256;
const MAX_PASSES: usize = 8;

kernel_module! {
    mod radix_sort = "gpu/radix_sort" {
        const "Sweep::TILE_ITEMS" = SWEEP_TILE;
        const "SWEEP_THREADS" = SWEEP_THREADS;
        const "DIGITS" = DIGITS;
        const "MAX_PASSES" = MAX_PASSES;
        fn count_digits(keys: Pointer<u64>, count: u64, passes: u64, bins: Pointer<u32>);
        fn sum_digits(bins: Pointer<u32>);
        fn sweep_digit(
            state: Pointer<i32>, bins: Pointer<u32>, keys: Pointer<u64>, values: Pointer<u64>,
            sorted_keys: Pointer<u64>, sorted_values: Pointer<u64>, count: u64, pass: u64,
        );
    }
}

/// CUB's look-back counts have 30 bits.
pub const MAX_PAIRS: u64 = (1 << 30) - (1 << 20);

/// Two buffers each of keys and values. The first of each is current.
pub struct Pairs {
    pub keys: [Buffer<u64>; 2],
    pub values: [Buffer<u64>; 2],
    bins: Buffer<u32>,
    state: Buffer<i32>,
}

const fn state_words(count: usize) -> usize {
    (count.div_ceil(SWEEP_TILE) + 1) * DIGITS
}

impl Pairs {
    /// What `new` allocates.
    pub const fn bytes_for(capacity: usize) -> usize {
        4 * capacity * size_of::<u64>() + (MAX_PASSES * DIGITS + state_words(capacity)) * size_of::<u32>()
    }

    pub fn new(gpu: &Arc<Gpu>, capacity: usize) -> Result<Self> {
        assert!(capacity as u64 <= MAX_PAIRS);
        Ok(Pairs {
            keys: [gpu.allocate(capacity)?, gpu.allocate(capacity)?],
            values: [gpu.allocate(capacity)?, gpu.allocate(capacity)?],
            bins: gpu.allocate(MAX_PASSES * DIGITS)?,
            state: gpu.allocate(state_words(capacity))?,
        })
    }

    /// Stably sorts the first `count` pairs, whose keys have at most `bits` bits.
    pub fn sort(&mut self, stream: &Stream, count: u64, bits: u64) -> Result<()> {
        self.sort_by_bytes(stream, count, 0..bits.div_ceil(8))
    }

    /// The same by a range of the keys' bytes, counted from the lowest.
    pub fn sort_by_bytes(&mut self, stream: &Stream, count: u64, bytes: Range<u64>) -> Result<()> {
        let passes = bytes.end;
        let bins = self.bins.pointer();
        let state = self.state.pointer();
        stream.fill(&self.bins, 0..self.bins.len(), 0)?;
        radix_sort::count_digits(
            stream,
            stream.gpu.striding(count.div_ceil(16)),
            self.keys[0].pointer(),
            count,
            passes,
            bins,
        )?;
        radix_sort::sum_digits(stream, Grid::of_blocks(passes), bins)?;
        let grid = Grid { blocks: count.div_ceil(SWEEP_TILE as u64), threads: SWEEP_THREADS, shared_bytes: 0 };
        for pass in bytes {
            stream.fill(&self.state, 0..state_words(count as usize), 0)?;
            let [keys, sorted_keys] = self.keys.each_ref().map(Buffer::pointer);
            let [values, sorted_values] = self.values.each_ref().map(Buffer::pointer);
            radix_sort::sweep_digit(stream, grid, state, bins, keys, values, sorted_keys, sorted_values, count, pass)?;
            self.keys.swap(0, 1);
            self.values.swap(0, 1);
        }
        Ok(())
    }
}
