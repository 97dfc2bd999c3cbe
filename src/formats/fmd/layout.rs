//! What the writer and the reader of FMD files share: blocks, their headers, and the rank frames.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use bytemuck::cast_slice_mut;

/// The most symbols in a set. A run of that length still fits in one word.
pub const MAX_SET_SYMBOLS: u64 = 1 << 44;
/// The version, blocks of 2^3 words, and six symbols.
pub const MAGIC: &[u8; 8] = b"RLD\x03\x03\0\x06\0";
pub const HEADER_BYTES: usize = 8 * (4 + 6);
pub const BLOCK_WORDS: usize = 8;
pub const BLOCK_BYTES: u64 = 8 * BLOCK_WORDS as u64;
/// ropebwt3 stores blocks in chunks of this many, and leaves the last word of each chunk empty.
const CHUNK_BLOCKS: u64 = 1 << 20;

/// The number of all symbols, and then the count of each of the six.
pub type SymbolTotals = [u64; 7];

/// The bits of each count in a block's header, by the type in the top two bits of its first word.
pub const COUNT_BITS: [usize; 3] = [16, 32, 64];

pub fn header_words(kind: usize) -> usize {
    (7 * COUNT_BITS[kind]).div_ceil(64)
}

/// The counts of the block before `block`, whose type must be one of the three.
#[inline(always)]
pub fn header_counts(block: &[u64; BLOCK_WORDS]) -> SymbolTotals {
    let header = |word: usize| if word == 0 { block[0] << 2 >> 2 } else { block[word] };
    let counts = |bits: usize| -> SymbolTotals {
        std::array::from_fn(|index| header(index * bits / 64) >> (index * bits % 64) & u64::MAX >> (64 - bits))
    };
    // Nearly every header is of the first type, whose shifts are then constants.
    if block[0] >> 62 == 0 { counts(COUNT_BITS[0]) } else { counts(COUNT_BITS[(block[0] >> 62) as usize]) }
}

/// The bits available for the header and the runs in block `number`.
pub fn room(number: u64) -> usize {
    64 * (BLOCK_WORDS - usize::from((number + 1).is_multiple_of(CHUNK_BLOCKS)))
}

/// Reads `bytes` of blocks from `offset` of `file`, and gives them to `take` in batches. `take` also gets the batch's
/// size in bytes, because the last block may be only a header.
pub fn read_blocks(
    file: &File,
    offset: u64,
    bytes: u64,
    mut take: impl FnMut(&[[u64; BLOCK_WORDS]], usize) -> Result<()>,
) -> Result<()> {
    let mut blocks = vec![[0u64; BLOCK_WORDS]; 1 << 12];
    let at_once = size_of_val(&blocks[..]);
    (0..bytes).step_by(at_once).try_for_each(|start| {
        let length = at_once.min((bytes - start) as usize);
        file.read_exact_at(&mut cast_slice_mut(&mut blocks)[..length], offset + start)?;
        take(&blocks[..length.div_ceil(8 * BLOCK_WORDS)], length)
    })
}

/// The rank frames. Frame k has the word offset and the preceding counts of the last block that starts before symbol k
/// * 2^`bits`.
pub struct Frames {
    /// Those that are settled and have not been taken.
    pub list: Vec<SymbolTotals>,
    settled: u64,
    count: u64,
    bits: u32,
    latest: SymbolTotals,
    /// The blocks that have been added, and the counts before the last of them.
    pub blocks: u64,
    pub before: SymbolTotals,
}

impl Frames {
    fn bits_for(symbols: u64, data_bytes: u64) -> u32 {
        (symbols / (data_bytes / BLOCK_BYTES + 1)).checked_ilog2().map_or(3, |bits| bits + 4)
    }

    pub fn count_for(symbols: u64, data_bytes: u64) -> u64 {
        symbols.div_ceil(1 << Frames::bits_for(symbols, data_bytes)) + 1
    }

    pub fn new(symbols: u64, data_bytes: u64) -> Frames {
        let (count, bits) = (Frames::count_for(symbols, data_bytes), Frames::bits_for(symbols, data_bytes));
        Frames { list: Vec::new(), settled: 0, count, bits, latest: [0; 7], blocks: 0, before: [0; 7] }
    }

    fn settle(&mut self, end: u64) {
        while self.settled < end.min(self.count) {
            self.list.push(self.latest);
            self.settled += 1;
        }
    }

    pub fn add(&mut self, block: &[u64; BLOCK_WORDS]) {
        self.before.iter_mut().zip(header_counts(block)).for_each(|(before, count)| *before += count);
        self.settle((self.before[0] >> self.bits) + 1);
        self.latest = self.before;
        self.latest[0] = self.blocks * BLOCK_WORDS as u64;
        self.blocks += 1;
    }

    /// Settles the rest, after the last block.
    pub fn finish(&mut self) {
        self.settle(self.count);
    }
}
