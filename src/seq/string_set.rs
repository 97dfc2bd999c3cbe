//! A set of strings over $ACGTN, joined into one text of four bits a symbol.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::alphabet::{complement, encode};
use super::input::Input;
use super::packed::{MAX_LENGTH, PackedDna};
use super::parse::{Collector, collect_reads};
use super::raw_read::{Lengths, RawRead};
use crate::machine::Machine;
use crate::support::figures::Count;

/// The letter of each code. The end marker is 0.
const LETTERS: &[u8; 8] = b"$ACGTN??";
/// The longest string, which is held whole while it is read.
const MAX_STRING_BASES: usize = (1 << 32) - 1;
const CODES_AT_ONCE: usize = 1 << 13;
/// Bytes for each base of the string that is being read: its letter, the copy while that buffer grows, and both strands packed.
const READING_BYTES: u64 = 1 + 1 + 1;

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
    /// The sequences that were left out for being empty.
    empty: u64,
    listing: Option<Vec<u8>>,
}

impl Strings {
    pub fn new(strands: Strands) -> Strings {
        Strings { words: Vec::new(), codes: Vec::new(), lengths: Vec::new(), strands, empty: 0, listing: None }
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
    pub fn push(&mut self, letters: &[u8]) {
        self.words.reserve((letters.len() + 1) * self.strands as usize / 16);
        letters
            .chunks(CODES_AT_ONCE)
            .for_each(|letters| self.push_codes(letters.iter().map(|&letter| encode(letter) + 1)));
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

impl Collector for Strings {
    #[inline(always)]
    fn add(&mut self, read: &mut RawRead) -> Result<()> {
        if let (Some(listing), length @ 1..) = (&mut self.listing, read.dropped + read.letters.len()) {
            listing.extend_from_slice(&read.name);
            writeln!(listing, "\t{length}")?;
        }
        match (read.dropped, read.letters.len()) {
            (0, 0) => self.empty += 1,
            (0, _) => self.push(&read.letters),
            (dropped, held) => {
                self.lengths.extend(std::iter::repeat_n((dropped + held) as u64 + 1, self.strands as usize))
            }
        }
        Ok(())
    }
}

pub struct StringSet {
    /// Each four-bit symbol is stored as two bases.
    text: PackedDna,
    symbols: u64,
    longest: u64,
    pub strings: u64,
    /// 2 if every other string is the reverse complement of the one before, and otherwise 1.
    pub strands: u64,
    /// Where each string starts, if that is kept.
    pub starts: Option<Vec<u64>>,
    /// A line with the name and the length of each sequence, if that is kept, and the bytes of all lines.
    pub listing: Option<Vec<u8>>,
    listing_bytes: u64,
    /// Once the budget has run out, symbols are only counted, so that the refusal can name the need.
    is_storing: bool,
}

impl StringSet {
    pub fn new() -> Result<Self> {
        Ok(StringSet {
            text: PackedDna::zeroed(0)?,
            symbols: 0,
            longest: 0,
            strings: 0,
            strands: 2,
            starts: None,
            listing: None,
            listing_bytes: 0,
            is_storing: true,
        })
    }

    /// A set of `strings` whose `symbols` are those that `spell` appends for each range, on all cores.
    pub fn spelled(
        symbols: u64,
        strings: u64,
        longest: u64,
        spell: impl Fn(Range<u64>, &mut Vec<u8>) + Sync,
    ) -> Result<Self> {
        let mut text = PackedDna::zeroed(2 * symbols)?;
        text.fill_in_parts(|first, words| {
            let mut codes = Vec::new();
            for (words, start) in words.chunks_mut(CODES_AT_ONCE).zip((first / 2..).step_by(16 * CODES_AT_ONCE)) {
                codes.clear();
                spell(start..symbols.min(start + 16 * words.len() as u64), &mut codes);
                codes.resize(16 * words.len(), 0);
                words.iter_mut().zip(codes.as_chunks().0).for_each(|(word, codes)| *word = pack_word(codes));
            }
        });
        Ok(StringSet { text, symbols, longest, strings, strands: 1, ..StringSet::new()? })
    }

    /// Makes an empty set able to tell which string holds a position.
    pub fn keep_starts(&mut self) {
        self.starts = Some(Vec::new());
    }

    pub fn append(&mut self, mut packed: Strings) -> Result<()> {
        packed.codes.resize(packed.codes.len().next_multiple_of(16), 0);
        packed.pack();
        let before = self.symbols;
        let added = packed.lengths.iter().sum::<u64>();
        ensure!(
            before + added <= MAX_LENGTH,
            "the set has more than {MAX_LENGTH} symbols, which is the limit; build it in parts"
        );
        self.strands = self.strands.min(packed.strands as u64);
        self.longest = packed.lengths.iter().copied().fold(self.longest, u64::max);
        self.symbols = before + added;
        self.strings += packed.lengths.len() as u64;
        let listed = packed.listing.unwrap_or_default();
        self.listing_bytes += listed.len() as u64;
        if self.is_storing {
            self.listing.iter_mut().for_each(|listing| listing.extend_from_slice(&listed));
            self.text.append(&packed.words, 0, 2 * added)?;
            let starts =
                packed.lengths.iter().scan(before, |start, length| Some(std::mem::replace(start, *start + length)));
            if let Some(kept) = &mut self.starts {
                kept.extend(starts);
            }
        }
        Ok(())
    }

    /// Adds the sequences of FASTA or FASTQ files.
    pub fn read(&mut self, paths: &[PathBuf], strands: Strands, machine: &Machine) -> Result<()> {
        // A mistyped name should not wait for the files before it.
        paths.iter().filter(|path| !path.exists()).try_for_each(|path| super::input::open_file(path).map(drop))?;
        for path in paths {
            let held = machine.host.room().saturating_sub(self.bytes()) / READING_BYTES;
            let lengths = Lengths { most: MAX_STRING_BASES, held: held as usize };
            let is_listed = self.listing.is_some();
            let empty = move |_| Strings { listing: is_listed.then(Vec::new), ..Strings::new(strands) };
            for strings in collect_reads(Input::open(path, machine)?, lengths, machine, empty)? {
                let strings = strings?;
                machine.monitor.add(Count::EmptyReads, strings.empty);
                let longest = strings.lengths.iter().copied().fold(self.longest, u64::max);
                self.is_storing &= machine.host.fits(self.bytes() + READING_BYTES * longest);
                self.append(strings)?;
            }
        }
        Ok(())
    }

    /// The host memory that reading took. If that does not fit, the set has no text.
    pub fn reading_bytes(&self) -> u64 {
        self.bytes() + READING_BYTES * self.longest
    }

    pub fn words(&self) -> &[u64] {
        self.text.words()
    }

    /// The length of the text, end markers included.
    pub fn symbols(&self) -> u64 {
        self.symbols
    }

    /// The length of the longest string with its end marker.
    pub fn longest(&self) -> u64 {
        self.longest
    }

    /// The host memory that the whole set takes.
    pub fn bytes(&self) -> u64 {
        PackedDna::bytes_for(2 * self.symbols)
            + self.starts.as_ref().map_or(0, |_| 16 * self.strings)
            + 2 * self.listing_bytes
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
