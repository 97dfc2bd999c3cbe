//! A set of strings over $ACGTN, joined into one text of four bits a symbol.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use multiversion::multiversion;

use super::alphabet::{complement, encode};
use super::input::Input;
use super::packed::{MAX_LENGTH, PackedDna};
use super::parse::{Collector, collect_reads};
use super::raw_read::RawRead;
use crate::support::figures::Count;
use crate::support::monitor::Monitor;
use crate::support::pipeline::map_on_some_cores;

/// The letter of each code. The end marker is 0.
const LETTERS: &[u8; 8] = b"$ACGTN??";
/// The longest string, which is held whole while it is read.
const MAX_STRING_BASES: usize = (1 << 32) - 1;

/// Sequences as they were read, each followed by a zero byte.
#[derive(Default)]
pub struct Sequences(Vec<u8>);

impl Sequences {
    /// `letters` must hold no zero byte.
    pub fn push(&mut self, letters: &[u8]) {
        self.0.extend_from_slice(letters);
        self.0.push(0);
    }
}

/// Sequences from a file, and how many empty ones were left out.
struct Gathered(Sequences, u64);

impl Collector for Gathered {
    #[inline(always)]
    fn add(&mut self, read: &mut RawRead) -> Result<()> {
        if read.letters.is_empty() {
            self.1 += 1
        } else {
            self.0.push(&read.letters)
        }
        Ok(())
    }
}

/// The strings that a sequence gives: itself, or its reverse complement too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strands {
    Forward = 1,
    Both = 2,
}

pub struct Packed {
    words: Vec<u64>,
    /// Each with its end marker.
    lengths: Vec<u64>,
    strands: Strands,
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn pack(sequences: &Sequences, strands: Strands) -> Packed {
    let mut codes = Vec::with_capacity(2 * sequences.0.len() + 16);
    let mut lengths = Vec::new();
    let mut start = 0;
    for end in memchr::memchr_iter(0, &sequences.0) {
        let letters = &sequences.0[std::mem::replace(&mut start, end + 1)..end];
        codes.extend(letters.iter().map(|&letter| encode(letter) + 1));
        codes.push(0);
        if strands == Strands::Both {
            codes.extend(letters.iter().rev().map(|&letter| complement(encode(letter)) + 1));
            codes.push(0);
        }
        lengths.extend(std::iter::repeat_n(letters.len() as u64 + 1, strands as usize));
    }
    codes.resize(codes.len().next_multiple_of(16), 0);
    let word =
        |codes: &[u8; 16]| u64::from_be_bytes(std::array::from_fn(|byte| codes[2 * byte] << 4 | codes[2 * byte + 1]));
    Packed { words: codes.as_chunks().0.iter().map(word).collect(), lengths, strands }
}

pub struct StringSet {
    /// A symbol takes the room of two bases.
    text: PackedDna,
    symbols: u64,
    longest: u64,
    pub strings: u64,
    /// 2 if every other string is the reverse complement of the one before, and otherwise 1.
    pub strands: u64,
    /// Where each string starts, if that is kept.
    pub starts: Option<Vec<u64>>,
    /// Past this many bytes, symbols are only counted, so that a refusal can name the need.
    most_bytes: u64,
}

impl StringSet {
    pub fn new(most_bytes: u64) -> Result<Self> {
        Ok(StringSet {
            text: PackedDna::zeroed(0)?,
            symbols: 0,
            longest: 0,
            strings: 0,
            strands: 2,
            starts: None,
            most_bytes,
        })
    }

    /// Makes an empty set able to tell which string holds a position.
    pub fn keep_starts(&mut self) {
        self.starts = Some(Vec::new());
    }

    pub fn append(&mut self, packed: &Packed) -> Result<()> {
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
        if self.bytes() <= self.most_bytes {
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
    pub fn read(&mut self, paths: &[PathBuf], strands: Strands, monitor: &Arc<Monitor>) -> Result<()> {
        // A mistyped name should not wait for the files before it.
        paths.iter().filter(|path| !path.exists()).try_for_each(|path| super::input::open_file(path).map(drop))?;
        for path in paths {
            let empty = |bytes| Gathered(Sequences(Vec::with_capacity(bytes)), 0);
            let gathered = collect_reads(Input::open(path)?, None, MAX_STRING_BASES, monitor, empty)?;
            let pack = move |Gathered(sequences, empty)| Ok((pack(&sequences, strands), empty));
            for packed in map_on_some_cores(gathered, 8, pack) {
                let (packed, empty) = packed?;
                monitor.add(Count::EmptyReads, empty);
                self.append(&packed)?;
            }
        }
        Ok(())
    }

    pub fn words(&self) -> &[u64] {
        self.text.words()
    }

    /// End markers included.
    pub fn symbols(&self) -> u64 {
        self.symbols
    }

    /// The length of the longest string with its end marker.
    pub fn longest(&self) -> u64 {
        self.longest
    }

    /// The host memory that the whole set takes.
    pub fn bytes(&self) -> u64 {
        PackedDna::bytes_for(2 * self.symbols) + self.starts.as_ref().map_or(0, |_| 16 * self.strings)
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

/// The same as letters.
pub fn spell(words: &[u64], count: u64) -> Vec<u8> {
    unpack(words, count).into_iter().map(|code| LETTERS[usize::from(code & 7)]).collect()
}
