//! The alphabets of the texts that are sorted. alphabets.cuh and bytes.cu in kernels/sufsort have their twins.
//!
//! A text is packed into 64-bit words, with its first symbol in the top bits. A window is the word of symbols that
//! starts at some position, and a suffix's bucket is its first few symbols.

use std::ops::Range;

use crate::seq::packed::PADDING_WORDS;

pub trait Alphabet: Copy + Send + Sync + 'static {
    /// The width of a symbol in a packed text, which divides 32.
    const BITS: u64;
    /// The number of symbols. Their codes ascend from 0, so windows compare as numbers.
    const CODES: u64;
    /// Whether code 0 ends a string, so that comparisons stop there. Without end markers the text is one string, and
    /// its empty suffix has the first row.
    const HAS_END_MARKERS: bool;
    /// Whether suffixes that are equal up to their end markers are ordered by position. Otherwise they come in any
    /// order, and a GPU collects a block in one pass instead of two.
    const ORDERS_ENDS_BY_POSITION: bool;
    /// The symbols in a bucket. They must take fewer than 32 bits.
    const BUCKET_SYMBOLS: u64;
    /// With a shorter period, ranking the cover's sample costs the CPU more than the comparisons that it spares.
    const SHORTEST_CPU_PERIOD: u64;
    /// The symbols in the CPU's first key. More than a word's are squeezed into `CODE_BITS` each.
    const KEY_SYMBOLS: u64 = Self::PER_WORD;
    /// The words of zeros after a text.
    const PADDING_WORDS: usize = PADDING_WORDS;

    // The rest follows from the above.

    const PER_WORD: u64 = 64 / Self::BITS;
    /// The bits that the largest code needs.
    const CODE_BITS: u64 = (Self::CODES - 1).ilog2() as u64 + 1;
    const CODE_MASK: u64 = (1 << Self::CODE_BITS) - 1;
    const BUCKET_BITS: u64 = Self::BUCKET_SYMBOLS * Self::BITS;
    /// The size of a table with an entry for each bucket.
    const TABLE_SIZE: usize = 1 << (Self::CODE_BITS * Self::BUCKET_SYMBOLS);

    /// The memory of a text of `length` symbols.
    fn bytes_for(length: u64) -> u64 {
        (length * Self::BITS).div_ceil(8) + (Self::PADDING_WORDS * size_of::<u64>()) as u64
    }

    /// The top bit of each end marker in a window.
    #[inline(always)]
    fn end_markers(window: u64) -> u64 {
        let top_bits = (u64::MAX / ((1 << Self::BITS) - 1)) << (Self::BITS - 1);
        // Adding the low bits carries into the top bit of every symbol but a zero.
        let carried =
            if Self::CODE_BITS < Self::BITS { window + !top_bits } else { ((window & !top_bits) + !top_bits) | window };
        if Self::HAS_END_MARKERS { !carried & top_bits } else { 0 }
    }

    /// A window with zeros after its first end marker. Suffixes are sorted by such keys.
    #[inline(always)]
    fn up_to_end(window: u64) -> u64 {
        window & !u64::MAX.unbounded_shr(Self::end_markers(window).leading_zeros())
    }

    /// Whether a key's last symbol is at or after an end marker.
    #[inline(always)]
    fn has_ended(key: u64) -> bool {
        Self::HAS_END_MARKERS && key & Self::CODE_MASK == 0
    }

    #[inline(always)]
    fn bucket(key: u64) -> u64 {
        key >> (64 - Self::BUCKET_BITS)
    }

    /// The index in a table of the bucket of a `dense_key`.
    #[inline(always)]
    fn table_index_of_dense_key(key: u64) -> usize {
        match Self::KEY_SYMBOLS == Self::PER_WORD {
            true => Self::table_index(Self::bucket(key)),
            false => {
                (key >> ((Self::KEY_SYMBOLS - Self::BUCKET_SYMBOLS) * Self::CODE_BITS)) as usize % Self::TABLE_SIZE
            }
        }
    }

    /// The buckets that start with one of `codes`.
    fn buckets_from(codes: &Range<u64>) -> Range<u64> {
        let shift = Self::BUCKET_BITS - Self::BITS;
        codes.start << shift..codes.end << shift
    }

    /// A word's codes without the bits that none of them uses. Neighbours are joined in pairs, then in fours, and so on.
    #[inline(always)]
    fn squeezed(word: u64) -> u64 {
        let join = |word: u64, step: u32| {
            let width = Self::BITS << step;
            let lower = u64::MAX / ((1 << width) + 1);
            word & lower | (word & !lower) >> (width - (Self::CODE_BITS << step))
        };
        (0..Self::PER_WORD.ilog2()).fold(word, join)
    }

    /// A bucket's index in a table.
    #[inline(always)]
    fn table_index(bucket: u64) -> usize {
        (if Self::CODE_BITS == Self::BITS { bucket } else { Self::squeezed(bucket) }) as usize
    }

    fn bucket_at_index(index: usize) -> u64 {
        let code = |place| (index as u64 >> (place * Self::CODE_BITS) & Self::CODE_MASK) << (place * Self::BITS);
        (0..Self::BUCKET_SYMBOLS).map(code).sum()
    }
}

/// One string of A, C, G and T.
#[derive(Clone, Copy)]
pub struct Dna;

impl Alphabet for Dna {
    const BITS: u64 = 2;
    const CODES: u64 = 4;
    const HAS_END_MARKERS: bool = false;
    const ORDERS_ENDS_BY_POSITION: bool = false;
    const BUCKET_SYMBOLS: u64 = 6;
    const SHORTEST_CPU_PERIOD: u64 = 2048;
}

/// A set of strings over `$ACGTN#`. `#` is the spacer that STAR's strings end in.
#[derive(Clone, Copy)]
pub struct DnaSet;

impl Alphabet for DnaSet {
    const BITS: u64 = 4;
    const CODES: u64 = 7;
    const HAS_END_MARKERS: bool = true;
    const ORDERS_ENDS_BY_POSITION: bool = true;
    const BUCKET_SYMBOLS: u64 = 6;
    const SHORTEST_CPU_PERIOD: u64 = 0;

    /// The default's result in fewer steps, by joining the codes in pairs first. Every scan calls it for each suffix.
    #[inline(always)]
    fn table_index(bucket: u64) -> usize {
        let pairs = (bucket & 0x07_0707 | bucket >> 1 & 0x38_3838) as usize;
        pairs & 0o77 | pairs >> 2 & 0o7700 | pairs >> 4 & 0o77_0000
    }
}

/// A set of strings of up to 31 letters.
#[derive(Clone, Copy)]
pub struct Protein;

impl Alphabet for Protein {
    const BITS: u64 = 8;
    const CODES: u64 = 32;
    const HAS_END_MARKERS: bool = true;
    const ORDERS_ENDS_BY_POSITION: bool = true;
    const BUCKET_SYMBOLS: u64 = 3;
    const SHORTEST_CPU_PERIOD: u64 = 4096;
    const KEY_SYMBOLS: u64 = 12;
}

/// One string of any bytes.
#[derive(Clone, Copy)]
pub struct Bytes;

impl Alphabet for Bytes {
    const BITS: u64 = 8;
    const CODES: u64 = 256;
    const HAS_END_MARKERS: bool = false;
    const ORDERS_ENDS_BY_POSITION: bool = false;
    const BUCKET_SYMBOLS: u64 = 2;
    const SHORTEST_CPU_PERIOD: u64 = 1024;
    /// As many symbols as follow a text of DNA.
    const PADDING_WORDS: usize = 4 * PADDING_WORDS;
}

/// A set of strings of any bytes. A byte's code is its value plus 1.
#[derive(Clone, Copy)]
pub struct ByteSet;

impl Alphabet for ByteSet {
    const BITS: u64 = 16;
    const CODES: u64 = 257;
    const HAS_END_MARKERS: bool = true;
    const ORDERS_ENDS_BY_POSITION: bool = true;
    const BUCKET_SYMBOLS: u64 = 1;
    const SHORTEST_CPU_PERIOD: u64 = 256;
    const KEY_SYMBOLS: u64 = 7;
}

#[test]
fn a_table_has_each_bucket_once_and_in_order() {
    fn check<A: Alphabet>() {
        let buckets: Vec<u64> = (0..A::TABLE_SIZE).map(A::bucket_at_index).collect();
        assert!(buckets.is_sorted() && buckets.into_iter().map(A::table_index).eq(0..A::TABLE_SIZE));
    }
    check::<Dna>();
    check::<DnaSet>();
    check::<Protein>();
    check::<Bytes>();
    check::<ByteSet>();
}
