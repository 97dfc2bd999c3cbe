//! What the writer and the reader of FMD files share: blocks and their headers.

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
