//! DNA at two bits a base.

use anyhow::Result;
use rayon::prelude::*;

use crate::support::huge_pages::HugePageArray;

/// The most symbols in a text or a set. Kernels keep a position in 40 bits.
pub const MAX_LENGTH: u64 = 1 << 37;
/// Zero words after the last base, so that the sorter can read past the end of any suffix.
pub const PADDING_WORDS: usize = (1 << 14) + 20;

/// The 32 symbols from `position` on, where words hold their first symbol in the top bits.
#[inline(always)]
pub fn window(words: &[u64], position: u64) -> u64 {
    let index = (position / 32) as usize;
    let shift = position % 32 * 2;
    words[index] << shift | words.get(index + 1).map_or(0, |next| next >> 1 >> (63 - shift))
}

/// A mask of the first `count` symbols of a word, for 1 to 32.
fn first_symbols(count: u64) -> u64 {
    !0 << (64 - 2 * count)
}

/// Copies `count` symbols from `source[from..]` to `target[at..]`, which is zero from there on.
pub fn copy_symbols(target: &mut [u64], at: u64, source: &[u64], from: u64, count: u64) {
    let head = count.min(at.wrapping_neg() % 32);
    if head > 0 {
        target[(at / 32) as usize] |= (window(source, from) & first_symbols(head)) >> (at % 32 * 2);
    }
    let from = from + head;
    let count = count - head;
    if count == 0 {
        return;
    }
    let last = (count - 1) / 32;
    let target = &mut target[at.div_ceil(32) as usize..][..=last as usize];
    let shift = from % 32 * 2;
    let whole = &source[(from / 32) as usize..][..=last as usize];
    for ((word, first), second) in target.iter_mut().zip(whole).zip(&whole[1..]) {
        *word = first << shift | second >> 1 >> (63 - shift);
    }
    target[last as usize] = window(source, from + last * 32) & first_symbols(count - last * 32);
}

#[inline(always)]
pub fn reverse_symbols(word: u64) -> u64 {
    let word = word.swap_bytes();
    let word = (word & 0x0f0f_0f0f_0f0f_0f0f) << 4 | word >> 4 & 0x0f0f_0f0f_0f0f_0f0f;
    (word & 0x3333_3333_3333_3333) << 2 | word >> 2 & 0x3333_3333_3333_3333
}

/// Word `index` of the first `length` symbols in reverse order, XORed with `flip`. All ones there complement the
/// symbols.
fn reversed_word(words: &[u64], length: u64, index: usize, flip: u64) -> u64 {
    match length - index as u64 * 32 {
        left @ ..32 => (reverse_symbols(words[0]) ^ flip) << (64 - 2 * left),
        left => reverse_symbols(window(words, left - 32)) ^ flip,
    }
}

/// The high bits and the low bits of a word's 32 symbols, each in order.
#[inline(always)]
pub fn split_planes(word: u64) -> (u64, u64) {
    let gather = |bits: u64| {
        let bits = bits & 0x5555_5555_5555_5555;
        let bits = (bits | bits >> 1) & 0x3333_3333_3333_3333;
        let bits = (bits | bits >> 2) & 0x0f0f_0f0f_0f0f_0f0f;
        let bits = (bits | bits >> 4) & 0x00ff_00ff_00ff_00ff;
        let bits = (bits | bits >> 8) & 0x0000_ffff_0000_ffff;
        (bits | bits >> 16) & 0xffff_ffff
    };
    (gather(word >> 1), gather(word))
}

/// Counts each symbol among `length`, given as the bit planes `high` and `low`. Bits outside those symbols must be
/// zero.
#[inline(always)]
pub fn count_symbols(high: u64, low: u64, length: u64) -> [u64; 4] {
    let [high, low, both] = [high, low, high & low].map(|bits| u64::from(bits.count_ones()));
    [length + both - high - low, low - both, high - both, both]
}

/// Adds the 32 symbols of `word` to `counts`.
#[inline(always)]
pub fn count_word(word: u64, counts: &mut [u64; 4]) {
    const LOW_BITS: u64 = 0x5555_5555_5555_5555;
    let own = count_symbols(word >> 1 & LOW_BITS, word & LOW_BITS, 32);
    counts.iter_mut().zip(own).for_each(|(count, own)| *count += own);
}

/// A range of one text, to be copied into another.
#[derive(Clone, Copy)]
pub struct TextSegment {
    pub from: u64,
    pub length: u64,
    pub is_reversed: bool,
    /// Changes the 32 symbols of a word, each on its own.
    pub convert: fn(u64) -> u64,
}

impl TextSegment {
    /// Adds its symbols in `range` to `target`, from symbol `at` on.
    fn copy(&self, source: &[u64], range: std::ops::Range<u64>, target: &mut [u64], mut at: u64) {
        let mut offset = range.start;
        while offset < range.end {
            let count = (32 - at % 32).min(range.end - offset);
            let symbols = match self.is_reversed {
                false => window(source, self.from + offset),
                true => reverse_symbols(window(source, self.from + self.length - offset - count)) << (64 - 2 * count),
            };
            target[(at / 32) as usize] |= ((self.convert)(symbols) & first_symbols(count)) >> (at % 32 * 2);
            offset += count;
            at += count;
        }
    }
}

/// A text over A, C, G and T, which are 0 to 3.
pub struct PackedDna {
    words: HugePageArray<u64>,
    length: u64,
}

impl PackedDna {
    pub fn bytes_for(length: u64) -> u64 {
        length.div_ceil(4) + PADDING_WORDS as u64 * 8
    }

    /// `length` times A.
    pub fn zeroed(length: u64) -> Result<Self> {
        Ok(PackedDna { words: HugePageArray::zeroed(length.div_ceil(32) as usize + PADDING_WORDS)?, length })
    }

    #[cfg(test)]
    pub fn from_codes(codes: &[u8]) -> Result<Self> {
        PackedDna::from_symbols(codes, |code| code)
    }

    /// `encode` gives each symbol's code, which must be below 4.
    pub fn from_symbols(codes: &[u8], encode: impl Fn(u8) -> u8 + Sync) -> Result<Self> {
        let mut text = PackedDna::zeroed(codes.len() as u64)?;
        text.words.par_iter_mut().zip(codes.par_chunks(32)).for_each(|(word, codes)| {
            *word = codes.iter().fold(0, |word, &code| word << 2 | u64::from(encode(code))) << (64 - 2 * codes.len());
        });
        Ok(text)
    }

    /// From four symbols a byte, the first in the top bits, as .pac files hold them.
    pub fn from_bytes(bytes: &[u8], length: u64) -> Result<Self> {
        let mut text = PackedDna::zeroed(length)?;
        let bytes = &bytes[..length.div_ceil(4) as usize];
        text.words.par_iter_mut().zip(bytes.par_chunks(8)).for_each(|(word, bytes)| {
            *word = bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)) << (64 - 8 * bytes.len());
        });
        if !length.is_multiple_of(32) {
            text.words[(length / 32) as usize] &= first_symbols(length % 32);
        }
        Ok(text)
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// The text and its padding.
    pub fn words(&self) -> &[u64] {
        &self.words[..self.length.div_ceil(32) as usize + PADDING_WORDS]
    }

    pub fn symbol(&self, position: u64) -> u8 {
        (self.words[(position / 32) as usize] >> (62 - position % 32 * 2) & 3) as u8
    }

    fn make_room(&mut self, length: u64) -> Result<()> {
        self.words.grow(length.div_ceil(32) as usize + PADDING_WORDS)
    }

    /// Appends `count` symbols of `words`, from symbol `from` on.
    pub fn append(&mut self, words: &[u64], from: u64, count: u64) -> Result<()> {
        self.make_room(self.length + count)?;
        copy_symbols(&mut self.words, self.length, words, from, count);
        self.length += count;
        Ok(())
    }

    /// Appends `count` symbols on all cores. `next` makes the 32 from an offset on, out of the words that there are now.
    pub fn append_from_itself(&mut self, count: u64, next: impl Fn(&[u64], u64) -> u64 + Sync) -> Result<()> {
        let length = self.length;
        self.make_room(length + count)?;
        let shared = (length.wrapping_neg() % 32).min(count);
        let (earlier, later) = self.words.split_at_mut(length.div_ceil(32) as usize);
        let target = later[..(count - shared).div_ceil(32) as usize].par_iter_mut().with_min_len(1 << 14);
        target.enumerate().for_each(|(index, word)| {
            let offset = shared + 32 * index as u64;
            *word = next(earlier, offset) & first_symbols((count - offset).min(32));
        });
        let first = next(earlier, 0);
        copy_symbols(earlier, length, &[first], 0, shared);
        self.length += count;
        Ok(())
    }

    /// Moves the symbols from `start` on into a text of their own, without holding much of them twice.
    pub fn split_off(&mut self, start: u64) -> Result<PackedDna> {
        let mut rest = PackedDna::zeroed(self.length - start)?;
        let count = rest.length.div_ceil(32) as usize;
        let step = (count / 64).max(1 << 16);
        let first_word = start.div_ceil(32) as usize;
        let mut used = self.length.div_ceil(32) as usize;
        for (number, target) in rest.words[..count].chunks_mut(step).enumerate().rev() {
            let (source, from) = (&self.words[..], start + 32 * (number * step) as u64);
            let target = target.par_iter_mut().with_min_len(1 << 14);
            target.enumerate().for_each(|(index, word)| *word = window(source, from + 32 * index as u64));
            let kept = first_word + number * step;
            self.words.discard(kept..std::mem::replace(&mut used, kept));
        }
        self.overwrite(start..start.next_multiple_of(32), || 0);
        self.length = start;
        Ok(rest)
    }

    /// Replaces the symbols in `range` by what `next` gives.
    pub fn overwrite(&mut self, range: std::ops::Range<u64>, mut next: impl FnMut() -> u64) {
        let words = &mut *self.words;
        let mut position = range.start;
        while position < range.end {
            let skipped = position % 32;
            let count = (32 - position % 32).min(range.end - position);
            let symbols = (0..count).fold(0, |symbols, _| symbols << 2 | next()) << (64 - 2 * count);
            let word = &mut words[(position / 32) as usize];
            *word = *word & !(first_symbols(count) >> (2 * skipped)) | symbols >> (2 * skipped);
            position += count;
        }
    }

    /// Keeps the first `length` symbols.
    pub fn truncate(&mut self, length: u64) {
        self.overwrite(length..length.next_multiple_of(32), || 0);
        self.words[length.div_ceil(32) as usize..self.length.div_ceil(32) as usize]
            .par_chunks_mut(1 << 18)
            .for_each(|words| words.fill(0));
        self.length = length;
    }

    /// Replaces `bytes` by the symbols in `range`, each spelled as `alphabet` says.
    pub fn unpack(&self, range: std::ops::Range<u64>, alphabet: &[u8; 4], bytes: &mut Vec<u8>) {
        let count = (range.end - range.start) as usize;
        let spell = |packed: u8| [6, 4, 2, 0].map(|shift| alphabet[usize::from(packed) >> shift & 3]);
        // A table for four symbols at a time pays for itself only on a long range.
        let table = (count > 1024).then(|| std::array::from_fn::<_, 256, _>(|packed| spell(packed as u8)));
        bytes.resize(count.next_multiple_of(32), 0);
        for (position, fours) in range.step_by(32).zip(bytes.as_chunks_mut().0.as_chunks_mut::<8>().0) {
            let packed = fours.iter_mut().zip(window(&self.words, position).to_be_bytes());
            match &table {
                Some(table) => packed.for_each(|(four, packed)| *four = table[usize::from(packed)]),
                None => packed.for_each(|(four, packed)| *four = spell(packed)),
            }
        }
        bytes.truncate(count);
    }

    /// A new text that is the given segments of this one, joined.
    pub fn gather(&self, pieces: &[TextSegment]) -> Result<PackedDna> {
        let ends = pieces.iter().scan(0, |end, piece| {
            *end += piece.length;
            Some(*end)
        });
        let ends: Vec<u64> = ends.collect();
        let mut text = PackedDna::zeroed(ends.last().copied().unwrap_or(0))?;
        text.fill_in_parts(|first, target| {
            let last = first + 32 * target.len() as u64;
            let skipped = ends.partition_point(|&end| end <= first);
            let starts = pieces[skipped..].iter().zip(&ends[skipped..]).map(|(piece, end)| (piece, end - piece.length));
            for (piece, start) in starts.take_while(|&(_, start)| start < last) {
                let range = first.saturating_sub(start)..piece.length.min(last - start);
                piece.copy(&self.words, range, target, start.saturating_sub(first));
            }
        });
        Ok(text)
    }

    /// Fills the text on all cores. `fill` gets a part's first position and its words, and must leave zeros after the
    /// last symbol.
    pub fn fill_in_parts(&mut self, fill: impl Fn(u64, &mut [u64]) + Sync) {
        const WORDS: usize = 1 << 18;
        let parts = self.words[..self.length.div_ceil(32) as usize].par_chunks_mut(WORDS).enumerate();
        parts.for_each(|(number, words)| fill((number * WORDS * 32) as u64, words));
    }

    /// The text backwards, not complemented.
    pub fn reversed(&self) -> Result<PackedDna> {
        let mut reversed = PackedDna::zeroed(self.length)?;
        let words = self.words();
        let target = reversed.words[..self.length.div_ceil(32) as usize].par_iter_mut().with_min_len(1 << 18);
        target.enumerate().for_each(|(index, word)| *word = reversed_word(words, self.length, index, 0));
        Ok(reversed)
    }

    pub fn is_own_reverse_complement(&self) -> bool {
        let first_half = self.words[..self.length.div_ceil(64) as usize].par_iter().with_min_len(1 << 18);
        first_half.enumerate().all(|(index, &word)| word == reversed_word(&self.words, self.length, index, !0))
    }

    pub fn append_reverse_complement(&mut self) -> Result<()> {
        let length = self.length;
        self.make_room(2 * length)?;
        // The first symbols of the reverse complement fill up the forward text's last word. The rest start at a word
        // boundary.
        let shared = (length.wrapping_neg() % 32).min(length);
        let (forward, reverse) = self.words.split_at_mut(length.div_ceil(32) as usize);
        let target = reverse[..(length - shared).div_ceil(32) as usize].par_iter_mut().with_min_len(1 << 18);
        target.enumerate().for_each(|(index, word)| *word = reversed_word(forward, length - shared, index, !0));
        if shared > 0 {
            let first = reversed_word(forward, length, 0, !0);
            copy_symbols(forward, length, &[first], 0, shared);
        }
        self.length = 2 * length;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::check_property;

    fn assert_holds(text: &PackedDna, codes: &[u8]) {
        assert_eq!((text.len(), text.words()), (codes.len() as u64, PackedDna::from_codes(codes).unwrap().words()));
    }

    #[test]
    fn edits_agree_with_unpacked_text_at_every_alignment() {
        check_property(
            1000,
            (prop::collection::vec(0..4u8, 1..140), any::<prop::sample::Index>()),
            |(mut codes, start)| {
                let length = codes.len();
                let mut text = PackedDna::from_codes(&codes).unwrap();
                let backwards: Vec<u8> = codes.iter().rev().copied().collect();
                assert_holds(&text.reversed().unwrap(), &backwards);

                text.append_reverse_complement().unwrap();
                codes.extend(backwards.iter().map(|code| 3 - code));
                assert_holds(&text, &codes);

                text.append(PackedDna::from_codes(&backwards).unwrap().words(), 0, length as u64 / 2).unwrap();
                codes.extend(&backwards[..length / 2]);
                let start = start.index(length);
                let piece =
                    TextSegment { from: start as u64, length: length as u64, is_reversed: false, convert: |word| word };
                let pieces = [piece, TextSegment { is_reversed: true, convert: |word| !word, ..piece }];
                let part = &codes[start..][..length];
                let gathered = part.iter().copied().chain(part.iter().rev().map(|code| 3 - code));
                assert_holds(&text.gather(&pieces).unwrap(), &gathered.collect::<Vec<_>>());

                text.overwrite(start as u64..length as u64, || 2);
                codes[start..length].fill(2);
                assert_holds(&text, &codes);

                let mut unpacked = Vec::new();
                text.unpack(start as u64..text.len(), &[0, 1, 2, 3], &mut unpacked);
                assert_eq!(unpacked, codes[start..]);
                text.truncate(start as u64);
                assert_holds(&text, &codes[..start]);
            },
        );
    }
}
