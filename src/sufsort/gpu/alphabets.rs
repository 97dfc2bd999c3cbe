//! The kernels of each alphabet. The host's code reaches them through a table, so it is compiled only once.

use std::ops::Range;

use anyhow::Result;

use super::kernels::{CoverView, Pivoting, TILE_WORDS, TextView, Ties, WordPointer, bytes, sets, suffixes, ties};
use super::watchdog::in_launches;
use crate::gpu::{Grid, Pointer, Stream};
use crate::sufsort::alphabet::{Alphabet, ByteSet, Bytes, Dna, DnaSet, Protein};
use crate::sufsort::plan::{BucketCounts, Selection};
use crate::sufsort::scan::list_buckets;

/// These have the parameters of the kernels in kernels.rs.
pub type CountKernel = fn(&Stream, Grid, TextView, u64, u64, WordPointer) -> Result<()>;
pub type CollectKernel =
    fn(&Stream, Grid, TextView, CoverView, Selection, u64, u64, WordPointer, WordPointer, WordPointer) -> Result<()>;
type PivotKernel =
    fn(&Stream, Grid, TextView, CoverView, Ties, Pivoting, WordPointer, WordPointer, WordPointer) -> Result<()>;

/// An alphabet's constants, as `Alphabet` has them, and its kernels.
pub struct AlphabetKernels {
    pub bits: u64,
    pub per_word: u64,
    pub code_mask: u64,
    pub has_end_markers: bool,
    pub orders_ends_by_position: bool,
    pub table_size: usize,
    pub list_buckets: fn(Vec<u64>) -> BucketCounts,
    /// Without it, the CPU counts the buckets.
    pub count: Option<CountKernel>,
    pub collect: CollectKernel,
    pub pivot_keys: PivotKernel,
}

impl AlphabetKernels {
    const fn of<A: Alphabet>(count: Option<CountKernel>, collect: CollectKernel, pivot_keys: PivotKernel) -> Self {
        AlphabetKernels {
            bits: A::BITS,
            per_word: A::PER_WORD,
            code_mask: A::CODE_MASK,
            has_end_markers: A::HAS_END_MARKERS,
            orders_ends_by_position: A::ORDERS_ENDS_BY_POSITION,
            table_size: A::TABLE_SIZE,
            list_buckets: list_buckets::<A>,
            count,
            collect,
            pivot_keys,
        }
    }

    /// The tiles of a text of `length` symbols.
    pub fn tiles(&self, length: u64) -> u64 {
        length.div_ceil(TILE_WORDS * self.per_word)
    }

    /// Has `launch` count a text of `length` symbols: it gets a grid, and the words for that to stride over.
    pub fn count_in_launches(
        &self,
        stream: &Stream,
        length: u64,
        launch: &dyn Fn(Grid, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        /// An atomic addition for which the whole warp competes.
        const STEPS_PER_SUFFIX: u64 = 4;
        /// With more for each block, the 32-bit sums in its shared memory could wrap.
        const MOST_SUFFIXES_PER_BLOCK: u64 = 1 << 26;
        let steps = TILE_WORDS * self.per_word * STEPS_PER_SUFFIX;
        in_launches(stream, self.tiles(length), steps, &|tiles| {
            let words = tiles.start * TILE_WORDS..length.div_ceil(self.per_word).min(tiles.end * TILE_WORDS);
            let count = words.end - words.start;
            // A block adds its sums to the table when it ends, so each thread counts many words first.
            let mut grid = stream.gpu.striding(count.div_ceil(64));
            grid.blocks = grid.blocks.max(count * self.per_word / MOST_SUFFIXES_PER_BLOCK);
            launch(grid, words)
        })
    }
}

pub trait GpuAlphabet: Alphabet {
    const KERNELS: &AlphabetKernels;
}

impl GpuAlphabet for Dna {
    const KERNELS: &AlphabetKernels =
        &AlphabetKernels::of::<Dna>(Some(suffixes::count_dna), suffixes::collect_dna, ties::pivot_keys_dna);
}

impl GpuAlphabet for DnaSet {
    const KERNELS: &AlphabetKernels = &AlphabetKernels::of::<DnaSet>(
        Some(|stream, grid, set, first, end, counts| {
            sets::count_dna_set(stream, grid, set, first, end, counts, Pointer::default())
        }),
        suffixes::collect_dna_set,
        ties::pivot_keys_dna_set,
    );
}

impl GpuAlphabet for Protein {
    const KERNELS: &AlphabetKernels =
        &AlphabetKernels::of::<Protein>(None, bytes::collect_proteins, bytes::pivot_keys_proteins);
}

impl GpuAlphabet for Bytes {
    const KERNELS: &AlphabetKernels =
        &AlphabetKernels::of::<Bytes>(None, bytes::collect_bytes, bytes::pivot_keys_bytes);
}

impl GpuAlphabet for ByteSet {
    const KERNELS: &AlphabetKernels =
        &AlphabetKernels::of::<ByteSet>(None, bytes::collect_byte_set, bytes::pivot_keys_byte_set);
}
