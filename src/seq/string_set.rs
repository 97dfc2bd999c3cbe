//! A set of strings over $ACGTN, joined into one text of four bits a symbol.

use std::ops::Range;

use anyhow::Result;

use super::alphabet::{complement, encode};
use super::packed::{PackedDna, window};
use crate::support::digest::Digest;

/// The letter of each code. The end marker is 0.
pub const LETTERS: &[u8; 8] = b"$ACGTN??";
const CODES_AT_ONCE: usize = 1 << 13;

/// The strings that a sequence gives: itself, or its reverse complement too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strands {
    Forward = 1,
    Both = 2,
}

#[inline(always)]
fn pack_word(codes: &[u8; 16]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|byte| codes[2 * byte] << 4 | codes[2 * byte + 1]))
}

/// Packed strings that are about to be appended to a set.
pub struct Strings {
    words: Vec<u64>,
    /// Codes that do not fill a word yet.
    codes: Vec<u8>,
    /// The length of each string with its end marker.
    lengths: Vec<u64>,
    strands: Strands,
}

impl Strings {
    pub fn new(strands: Strands) -> Strings {
        Strings { words: Vec::new(), codes: Vec::new(), lengths: Vec::new(), strands }
    }

    /// A stretch of one string, for `StringSet::extend_string`.
    #[inline(always)]
    pub fn of_bases(letters: &[u8]) -> Strings {
        let mut bases = Strings::new(Strands::Forward);
        bases.push_forward(letters);
        bases
    }

    pub fn longest(&self) -> u64 {
        self.lengths.iter().copied().max().unwrap_or(0)
    }

    /// The words, and the number of their symbols.
    fn into_words(mut self) -> (Vec<u64>, u64) {
        let symbols = 16 * self.words.len() + self.codes.len();
        self.codes.resize(self.codes.len().next_multiple_of(16), 0);
        self.pack();
        (self.words, symbols as u64)
    }

    #[inline(always)]
    fn pack(&mut self) {
        self.words.extend(self.codes.as_chunks().0.iter().map(pack_word));
        self.codes.drain(..self.codes.len() / 16 * 16);
    }

    #[inline(always)]
    fn push_codes(&mut self, codes: impl Iterator<Item = u8>) {
        self.codes.extend(codes);
        if self.codes.len() >= CODES_AT_ONCE {
            self.pack();
        }
    }

    #[inline(always)]
    fn push_forward(&mut self, letters: &[u8]) {
        self.words.reserve((letters.len() + 1) * self.strands as usize / 16);
        letters
            .chunks(CODES_AT_ONCE)
            .for_each(|letters| self.push_codes(letters.iter().map(|&letter| encode(letter) + 1)));
    }

    #[inline(always)]
    pub fn push(&mut self, letters: &[u8]) {
        self.push_forward(letters);
        self.codes.push(0);
        if self.strands == Strands::Both {
            for letters in letters.rchunks(CODES_AT_ONCE) {
                self.push_codes(letters.iter().rev().map(|&letter| complement(encode(letter)) + 1));
            }
            self.codes.push(0);
        }
        self.lengths.extend(std::iter::repeat_n(letters.len() as u64 + 1, self.strands as usize));
    }
}

/// The reverse complement of a word of bases and N.
#[inline(always)]
fn reverse_complement(word: u64) -> u64 {
    const ONES: u64 = 0x1111_1111_1111_1111;
    let word = word.swap_bytes();
    let word = (word & 0x0f0f_0f0f_0f0f_0f0f) << 4 | word >> 4 & 0x0f0f_0f0f_0f0f_0f0f;
    // A base and its complement add up to 5, which is the code of N.
    5 * ONES - word + 5 * (word & word >> 2 & ONES)
}

/// A place between two sequences of a set, as the counts before it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SetCut {
    pub symbols: u64,
    pub strings: u64,
}

pub struct StringSet {
    /// Each four-bit symbol is stored as two bases.
    text: PackedDna,
    symbols: u64,
    /// The bases after those symbols, of a string that has no end marker yet.
    open_bases: u64,
    longest: u64,
    pub strings: u64,
    /// 2 if every other string is the reverse complement of the one before, and otherwise 1.
    pub strands: u64,
    /// Where each string starts, if that is kept.
    pub starts: Option<Vec<u64>>,
    /// Places at which the set can be split, at least so many symbols apart.
    cuts: Vec<SetCut>,
    cut_spacing: u64,
    /// Once the budget has run out, symbols are only counted, so that the refusal can name the need.
    is_storing: bool,
}

impl StringSet {
    pub fn new() -> Result<Self> {
        Ok(StringSet {
            text: PackedDna::zeroed(0)?,
            symbols: 0,
            open_bases: 0,
            longest: 0,
            strings: 0,
            strands: 2,
            starts: None,
            cuts: Vec::new(),
            cut_spacing: u64::MAX,
            is_storing: true,
        })
    }

    /// A set of `strings` whose `symbols` are written on all cores. `fill` gets a position, and zeroed words from there on.
    pub fn filled(symbols: u64, strings: u64, longest: u64, fill: impl Fn(u64, &mut [u64]) + Sync) -> Result<Self> {
        let mut text = PackedDna::zeroed(2 * symbols)?;
        text.fill_in_parts(|first, words| fill(first / 2, words));
        Ok(StringSet { text, symbols, longest, strings, strands: 1, ..StringSet::new()? })
    }

    /// The same with the symbols that `spell` appends for each range.
    pub fn spelled(
        symbols: u64,
        strings: u64,
        longest: u64,
        spell: impl Fn(Range<u64>, &mut Vec<u8>) + Sync,
    ) -> Result<Self> {
        StringSet::filled(symbols, strings, longest, |first, words| {
            let mut codes = Vec::new();
            for (words, start) in words.chunks_mut(CODES_AT_ONCE).zip((first..).step_by(16 * CODES_AT_ONCE)) {
                codes.clear();
                spell(start..symbols.min(start + 16 * words.len() as u64), &mut codes);
                codes.resize(16 * words.len(), 0);
                words.iter_mut().zip(codes.as_chunks().0).for_each(|(word, codes)| *word = pack_word(codes));
            }
        })
    }

    /// Makes an empty set able to tell which string holds a position.
    pub fn keep_starts(&mut self) {
        self.starts = Some(Vec::new());
    }

    /// Makes it note places at which it can be split, about every `spacing` symbols.
    pub fn keep_cuts(&mut self, spacing: u64) {
        self.cut_spacing = spacing;
    }

    /// From now on symbols are only counted, and the set cannot be sorted.
    pub fn count_only(&mut self) {
        self.is_storing = false;
    }

    /// Counts the strings of a sequence, each of `length` symbols.
    #[inline(always)]
    fn count_sequence(&mut self, length: u64, strands: Strands) {
        if let Some(starts) = &mut self.starts {
            starts.extend((0..strands as u64).map(|strand| self.symbols + strand * length));
        }
        self.symbols += strands as u64 * length;
        self.strings += strands as u64;
        self.strands = self.strands.min(strands as u64);
        self.longest = self.longest.max(length);
        if self.symbols - self.cuts.last().map_or(0, |cut| cut.symbols) >= self.cut_spacing {
            self.cuts.push(SetCut { symbols: self.symbols, strings: self.strings });
        }
    }

    /// Adds the symbols of `packed` to the text, and gives their number.
    fn store(&mut self, packed: Strings) -> Result<u64> {
        let (words, symbols) = packed.into_words();
        if self.is_storing {
            self.text.append(&words, 0, 2 * symbols)?;
        }
        Ok(symbols)
    }

    /// No string may be open.
    pub fn append(&mut self, packed: Strings) -> Result<()> {
        let strands = packed.strands;
        packed.lengths.iter().step_by(strands as usize).for_each(|&length| self.count_sequence(length, strands));
        self.store(packed).map(drop)
    }

    /// Adds `bases` to the open string.
    pub fn extend_string(&mut self, bases: Strings) -> Result<()> {
        self.open_bases += self.store(bases)?;
        Ok(())
    }

    pub fn open_bases(&self) -> u64 {
        self.open_bases
    }

    /// Ends the open string, and adds its reverse complement on all cores if `strands` are both.
    pub fn close_string(&mut self, strands: Strands) -> Result<()> {
        let bases = std::mem::take(&mut self.open_bases);
        let end = self.symbols + bases;
        self.count_sequence(bases + 1, strands);
        if self.is_storing {
            self.text.append(&[0], 0, 2)?;
        }
        if self.is_storing && strands == Strands::Both {
            self.text.append_from_itself(2 * bases, |words, offset| {
                let word = match 2 * end - offset {
                    left @ ..32 => words[0] >> (64 - 2 * left),
                    left => window(words, left - 32),
                };
                reverse_complement(word)
            })?;
            self.text.append(&[0], 0, 2)?;
        }
        Ok(())
    }

    /// The symbols that there will be once the open string has been closed, if it does not grow.
    pub fn symbols_when_closed(&self, strands: Strands) -> u64 {
        self.symbols + if self.open_bases > 0 { strands as u64 * (self.open_bases + 1) } else { 0 }
    }

    /// The places at which the set can be split. The last is after its last whole string.
    pub fn cuts(&self) -> Vec<SetCut> {
        let end = SetCut { symbols: self.symbols, strings: self.strings };
        self.cuts.iter().copied().filter(|&cut| cut != end).chain([end]).collect()
    }

    /// Moves all that follows `cut`, with any open string, into a set of its own. Starts must not be kept.
    pub fn split_off(&mut self, cut: SetCut) -> Result<StringSet> {
        let later = self.cuts.split_off(self.cuts.partition_point(|own| own.symbols <= cut.symbols));
        let after = |own: SetCut| SetCut {
            symbols: own.symbols - cut.symbols,
            strings: own.strings.saturating_sub(cut.strings),
        };
        let SetCut { symbols, strings } = after(SetCut { symbols: self.symbols, strings: self.strings });
        let rest = StringSet {
            text: self.text.split_off(2 * cut.symbols)?,
            symbols,
            open_bases: std::mem::take(&mut self.open_bases),
            longest: self.longest.min(symbols),
            strings,
            starts: None,
            cuts: later.into_iter().map(after).collect(),
            ..*self
        };
        (self.symbols, self.strings, self.longest) = (cut.symbols, cut.strings, self.longest.min(cut.symbols));
        Ok(rest)
    }

    /// Takes out the whole strings, and keeps any open one.
    pub fn take_closed(&mut self) -> Result<StringSet> {
        let open = self.split_off(SetCut { symbols: self.symbols, strings: self.strings })?;
        Ok(std::mem::replace(self, open))
    }

    /// The CRC-32 of the text.
    pub fn checksum(&self) -> u32 {
        Digest::of(bytemuck::cast_slice(&self.words()[..self.symbols.div_ceil(16) as usize])).checksum
    }

    pub fn words(&self) -> &[u64] {
        self.text.words()
    }

    /// The length of the text, end markers included.
    pub fn symbols(&self) -> u64 {
        self.symbols
    }

    /// The length of the longest string with its end marker, or more in a set that was split.
    pub fn longest(&self) -> u64 {
        self.longest.max(self.open_bases)
    }

    pub fn bytes_for(symbols: u64) -> u64 {
        PackedDna::bytes_for(2 * symbols)
    }

    /// The host memory that the whole set takes.
    pub fn bytes(&self) -> u64 {
        StringSet::bytes_for(self.symbols + self.open_bases) + self.starts.as_ref().map_or(0, |_| 16 * self.strings)
    }

    /// The number of the string that holds `position`, and the offset in it. The starts must be kept.
    pub fn string_at(&self, position: u64) -> (u64, u64) {
        let starts = self.starts.as_ref().expect("the starts are kept");
        let string = starts.partition_point(|&start| start <= position) - 1;
        (string as u64, position - starts[string])
    }
}

/// The codes of the first `count` symbols of `words`.
pub fn unpack(words: &[u64], count: u64) -> Vec<u8> {
    let codes = |word: &u64| word.to_be_bytes().map(|byte| [byte >> 4, byte & 15]);
    let mut codes = words.iter().map(codes).collect::<Vec<_>>().into_flattened().into_flattened();
    codes.truncate(count as usize);
    codes
}

/// The first `count` symbols of `words` as letters.
pub fn spell(words: &[u64], count: u64) -> Vec<u8> {
    unpack(words, count).into_iter().map(|code| LETTERS[usize::from(code & 7)]).collect()
}
