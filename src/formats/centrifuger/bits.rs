//! Centrifuger's vectors of bits, which fill each word from its low end, and their directories for rank.

use std::ops::Deref;

use anyhow::Result;

use crate::support::shelf::{Shelf, ShelvedWords};
use crate::support::staging::StagedFile;

/// The words that share an entry of the directory.
const GROUP_WORDS: usize = 8;
/// The words that are gathered for one write.
const WRITTEN_WORDS: usize = 1 << 17;
const HEADER_BYTES: u64 = 32;
/// The fields before the directory, and those of the unused support for select after it.
const DIRECTORY_HEADER_BYTES: u64 = 16;
const SELECT_BYTES: u64 = 20;

pub fn le_words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn le_ints(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A word whose lowest `count` bits are set, for 0 to 64.
#[inline(always)]
pub fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// The 64 bits from `position` on, with zeros past the end of `words`.
#[inline(always)]
pub fn bits_at(words: &[u64], position: u64) -> u64 {
    let (index, shift) = ((position / 64) as usize, position % 64);
    words[index] >> shift | words.get(index + 1).map_or(0, |next| next << 1 << (63 - shift))
}

#[derive(Default)]
pub struct BitVector<Words = Vec<u64>> {
    /// The bits after the last are zero.
    pub words: Words,
    pub length: u64,
}

impl BitVector {
    /// Appends the lowest `count` bits of `value`, whose others must be zero.
    #[inline(always)]
    pub fn push(&mut self, value: u64, count: u64) {
        let used = self.length % 64;
        if used > 0 {
            *self.words.last_mut().expect("it has bits") |= value << used;
        }
        if count > used.wrapping_neg() % 64 {
            self.words.push(value >> (used.wrapping_neg() % 64));
        }
        self.length += count;
    }

    fn append(&mut self, words: &[u64], length: u64) {
        self.words.reserve(words.len());
        for (start, &word) in (0..length).step_by(64).zip(words) {
            self.push(word, (length - start).min(64));
        }
    }

    pub fn kept_on(&self, shelf: &Shelf) -> Result<BitVector<ShelvedWords>> {
        Ok(BitVector { words: shelf.keep(&self.words)?, length: self.length })
    }
}

/// Joins the `pieces`, and gives `take` their words in parts. Each part but the last is a whole number of groups.
pub fn join(
    pieces: impl Iterator<Item = Result<BitVector<impl Deref<Target = [u64]>>>>,
    mut take: impl FnMut(&[u64]) -> Result<()>,
) -> Result<()> {
    let mut joined: BitVector = BitVector::default();
    for piece in pieces {
        let BitVector { words, length } = piece?;
        joined.append(&words, length);
        if joined.words.len() > WRITTEN_WORDS {
            let whole = (joined.length / 64) as usize / GROUP_WORDS * GROUP_WORDS;
            take(&joined.words[..whole])?;
            joined.words.drain(..whole);
            joined.length -= 64 * whole as u64;
        }
    }
    take(&joined.words)
}

/// The directory's entry for a group: the `ones` before it, and nine bits for those before each of its later words.
fn directory_entry(group: &[u64], ones: &mut u64) -> [u64; 2] {
    let mut within = 0;
    let mut fields = 0;
    for field in 0..GROUP_WORDS - 1 {
        within += group.get(field).map_or(0, |word| u64::from(word.count_ones()));
        fields |= within << (9 * field);
    }
    let before = *ones;
    *ones += within + group.get(GROUP_WORDS - 1).map_or(0, |word| u64::from(word.count_ones()));
    // The real builder leaves the fields of a last group of one word empty.
    [before, if group.len() == 1 { 0 } else { fields }]
}

/// A vector of bits in pieces, as it is stored with its directory.
#[derive(Default)]
pub struct RankedBits {
    pieces: Vec<BitVector<ShelvedWords>>,
    pub length: u64,
}

impl RankedBits {
    pub fn append(&mut self, piece: BitVector<ShelvedWords>) {
        self.length += piece.length;
        self.pieces.push(piece);
    }

    /// The bytes of its words and of its directory.
    fn array_bytes(length: u64) -> [u64; 2] {
        [8 * length.div_ceil(64), 16 * length.div_ceil(64 * GROUP_WORDS as u64)]
    }

    /// What Centrifuger records as its size in memory.
    pub fn size(&self) -> u64 {
        RankedBits::array_bytes(self.length).iter().sum()
    }

    pub fn stored_bytes(length: u64) -> u64 {
        let arrays: u64 = RankedBits::array_bytes(length).iter().sum();
        HEADER_BYTES + if length == 0 { 0 } else { arrays + DIRECTORY_HEADER_BYTES + SELECT_BYTES }
    }

    pub fn write(self, file: &StagedFile, offset: u64) -> Result<()> {
        let length = self.length;
        file.write_at(offset, &[le_words(&[self.size(), length]), le_ints(&[0, 0, 0, 3])].concat())?;
        if length == 0 {
            return Ok(());
        }
        let [word_bytes, directory_bytes] = RankedBits::array_bytes(length);
        let mut words_at = offset + HEADER_BYTES;
        file.write_at(words_at + word_bytes, &le_words(&[directory_bytes, word_bytes / 8]))?;
        let mut directory_at = words_at + word_bytes + DIRECTORY_HEADER_BYTES;
        let mut ones = 0;
        join(self.pieces.into_iter().map(Ok), |words| {
            let entries: Vec<[u64; 2]> =
                words.chunks(GROUP_WORDS).map(|group| directory_entry(group, &mut ones)).collect();
            for (at, words) in [(&mut words_at, words), (&mut directory_at, entries.as_flattened())] {
                file.write_at(*at, bytemuck::cast_slice(words))?;
                *at += size_of_val(words) as u64;
            }
            Ok(())
        })?;
        file.write_at(directory_at, &[le_words(&[0, length]), le_ints(&[0])].concat())
    }
}
