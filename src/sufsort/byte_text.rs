//! Texts and sets whose symbols take one byte or two.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use rayon::prelude::*;

use super::alphabet::{Alphabet, ByteSet, Bytes, Protein};
use super::cpu::radix;
use super::plan::MAX_SYMBOLS;
use super::text::PackedText;
use crate::support::huge_pages::HugePageArray;

/// A huge page, so that two threads do not both clear a new one.
const PART_WORDS: usize = 1 << 18;

pub struct ByteText<A> {
    words: HugePageArray<u64>,
    length: u64,
    alphabet: PhantomData<A>,
}

/// Strings of the codes 1 to 31, each followed by a 0.
pub type ProteinSet = ByteText<Protein>;

impl<A: Alphabet> ByteText<A> {
    pub fn new() -> Result<Self> {
        Ok(ByteText { words: HugePageArray::zeroed(A::PADDING_WORDS)?, length: 0, alphabet: PhantomData })
    }

    pub fn bytes_for(length: u64) -> u64 {
        A::bytes_for(length)
    }

    /// The number of symbols, end markers included.
    pub fn len(&self) -> u64 {
        self.length
    }

    pub(super) fn packed(&self) -> PackedText<'_, A> {
        PackedText::new(&self.words[..self.length.div_ceil(A::PER_WORD) as usize + A::PADDING_WORDS], self.length)
    }

    /// Appends the codes that `encode` makes of each piece, and `zeros` zeros after each, on all cores.
    fn append_encoded<Code: Pod>(
        &mut self,
        pieces: &[impl AsRef<[u8]> + Sync],
        zeros: u64,
        encode: impl Fn(&mut [Code], &[u8]) + Sync,
    ) -> Result<()> {
        let mut length = self.length;
        let start_of = |piece: &[u8]| {
            length += piece.len() as u64 + zeros;
            length - piece.len() as u64 - zeros
        };
        let starts: Vec<u64> = pieces.iter().map(AsRef::as_ref).map(start_of).collect();
        ensure!(length <= MAX_SYMBOLS, "the text has more than {MAX_SYMBOLS} symbols, which is the limit");
        let [first_word, end_word] = [self.length / A::PER_WORD, length.div_ceil(A::PER_WORD)].map(|at| at as usize);
        self.words.grow(end_word + A::PADDING_WORDS)?;
        self.words[first_word..end_word].par_chunks_mut(PART_WORDS).enumerate().for_each(|(part, words)| {
            let codes: &mut [Code] = bytemuck::cast_slice_mut(words);
            let first = (first_word + part * PART_WORDS) as u64 * A::PER_WORD;
            let end = first + codes.len() as u64;
            // A word has its first code in its top bits, which come last in memory. The first word may hold earlier codes.
            codes[..A::PER_WORD as usize].reverse();
            let passed = starts.partition_point(|&start| start <= first).saturating_sub(1);
            for (piece, &start) in pieces[passed..].iter().zip(&starts[passed..]).take_while(|piece| *piece.1 < end) {
                let piece = piece.as_ref();
                let [from, to] = [first, end].map(|at| (at.saturating_sub(start) as usize).min(piece.len()));
                encode(&mut codes[start.saturating_sub(first) as usize..][..to - from], &piece[from..to]);
            }
            codes.chunks_exact_mut(A::PER_WORD as usize).for_each(<[Code]>::reverse);
        });
        self.length = length;
        Ok(())
    }
}

impl ByteText<Bytes> {
    pub fn of_bytes(bytes: &[u8]) -> Result<Self> {
        let mut text = ByteText::new()?;
        text.append_encoded(&[bytes], 0, <[u8]>::copy_from_slice).map(|()| text)
    }

    /// The bytes that `spell` gives for each of `items`.
    pub(super) fn spelled<T: Copy + Sync, const WIDTH: usize>(
        items: &[T],
        spell: impl Fn(T) -> [u8; WIDTH] + Sync,
    ) -> Result<Self> {
        let (length, mut text) = (items.len() * WIDTH, ByteText::new()?);
        text.words.grow(length.div_ceil(8) + Bytes::PADDING_WORDS)?;
        let parts = text.words[..length.div_ceil(8)].par_chunks_mut(PART_WORDS * WIDTH);
        parts.zip(items.par_chunks(PART_WORDS * 8)).for_each(|(words, items)| {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
            bytes.as_chunks_mut().0.iter_mut().zip(items).for_each(|(bytes, &item)| *bytes = spell(item));
            words.iter_mut().for_each(|word| *word = u64::from_be(*word));
        });
        Ok(ByteText { length: length as u64, ..text })
    }
}

impl ByteText<ByteSet> {
    pub fn of_strings(strings: &[impl AsRef<[u8]> + Sync]) -> Result<Self> {
        let encode = |codes: &mut [u16], bytes: &[u8]| {
            codes.iter_mut().zip(bytes).for_each(|(code, &byte)| *code = u16::from(byte) + 1)
        };
        let mut set = ByteText::new()?;
        set.append_encoded(strings, 1, encode).map(|()| set)
    }
}

impl ProteinSet {
    /// The memory of `order_of_strings`, with its result.
    pub const ORDER_BYTES_PER_STRING: u64 = (size_of::<(u64, u32)>() + size_of::<u32>()) as u64;

    /// Appends codes. A piece may end anywhere, but the set must end in an end marker when it is sorted.
    pub fn append(&mut self, pieces: &[impl AsRef<[u8]> + Sync]) -> Result<()> {
        self.append_encoded(pieces, 0, |codes: &mut [u8], piece| {
            assert!(u64::from(piece.iter().fold(0, |bits, code| bits | code)) < Protein::CODES, "not a protein's code");
            codes.copy_from_slice(piece);
        })
    }

    /// The indexes in `starts` in the order of the suffixes at those positions, which must ascend.
    pub fn order_of_strings(&self, starts: &[u64]) -> Vec<u32> {
        let text = self.packed();
        let count = u32::try_from(starts.len()).expect("a string's number fits in 32 bits");
        let mut keyed: Vec<_> = starts.par_iter().zip(0..count).map(|(&start, at)| (text.key(start), at)).collect();
        radix::sort(&mut keyed, |string| string.0);
        keyed.par_chunk_by_mut(|left, right| left.0 == right.0).filter(|tied| tied.len() > 1).for_each(|tied| {
            tied.iter_mut().for_each(|string| string.0 = starts[string.1 as usize]);
            tied.par_sort_unstable_by(|left, right| {
                let (_, order) = text.first_difference(left.0, right.0, 0, u64::MAX).expect("every string ends");
                order.then(left.cmp(right))
            });
        });
        keyed.par_iter().map(|string| string.1).collect()
    }
}
