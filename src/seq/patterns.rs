//! Patterns of IUPAC codes: given as words, or read from FASTA, FASTQ or a file with one on each line.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::alphabet::{AMBIGUOUS, any_fails, encode, misplaced};
use super::input::Input;
use super::parse::{Collector, collect_reads};
use super::raw_read::{Lengths, RawRead};
use crate::machine::Machine;
use crate::support::budget::PARSING_CORES;
use crate::support::pipeline::{TryIter, generate, map_on_some_cores};
use crate::support::quote;

pub const MAX_PATTERN_BASES: usize = 100_000;

static BASES: [u8; 256] = {
    let mut bases = [0; 256];
    let mut set = 1;
    while set < 16 {
        let letter = b"=ACMGRSVTWYHKDBN"[set] as usize;
        bases[letter] = set as u8;
        bases[letter | 0x20] = set as u8;
        set += 1;
    }
    bases[b'U' as usize] = 8;
    bases[b'u' as usize] = 8;
    bases
};

/// The bases that a letter stands for, as a bit for each code. A foreign letter has none.
#[inline(always)]
pub fn bases_of(letter: u8) -> u8 {
    BASES[usize::from(letter)]
}

#[inline(always)]
pub fn complements(bases: u8) -> u8 {
    (bases & 1) << 3 | (bases & 2) << 1 | (bases & 4) >> 1 | bases >> 3
}

/// Whether every letter is A, C, G or T.
#[inline(always)]
pub fn is_plain(letters: &[u8]) -> bool {
    !any_fails(letters, |letter| encode(letter) != AMBIGUOUS)
}

#[inline(always)]
fn check(letters: &[u8]) -> Result<()> {
    ensure!(!letters.is_empty(), "the pattern is empty; give it a base or leave it out");
    ensure!(letters.len() <= MAX_PATTERN_BASES, "the pattern is over the limit of {MAX_PATTERN_BASES} bases; split it");
    match letters.iter().position(|&letter| bases_of(letter) == 0) {
        None => Ok(()),
        Some(offset) if letters[offset] == b'\r' => bail!(misplaced(b'\r')),
        Some(offset) => bail!(
            "'{}' at position {} of {} is not a base or an IUPAC code; replace it",
            letters[offset].escape_ascii(),
            offset + 1,
            quote(letters)
        ),
    }
}

/// Checked patterns, each with a name.
#[derive(Default)]
pub struct Patterns {
    text: Vec<u8>,
    /// Where each one's name and its letters start, and where they end.
    places: Vec<[usize; 3]>,
}

impl Patterns {
    /// A pattern without a name is its own.
    #[inline(always)]
    pub fn push(&mut self, name: &[u8], letters: &[u8]) -> Result<()> {
        check(letters)?;
        let start = self.text.len();
        self.text.extend_from_slice(name);
        self.text.extend_from_slice(letters);
        self.places.push([start, start + name.len(), self.text.len()]);
        Ok(())
    }

    pub fn all(&self) -> Range<usize> {
        0..self.places.len()
    }

    #[inline(always)]
    pub fn letters(&self, number: usize) -> &[u8] {
        let [_, start, end] = self.places[number];
        &self.text[start..end]
    }

    pub fn name(&self, number: usize) -> &[u8] {
        let [start, end, _] = self.places[number];
        if start == end { self.letters(number) } else { &self.text[start..end] }
    }
}

impl Collector for Patterns {
    fn add(&mut self, read: &mut RawRead) -> Result<()> {
        ensure!(!any_fails(&read.name, |byte| !byte.is_ascii_control()), "the name has a control character; remove it");
        self.push(&read.name, &read.letters)
    }
}

/// A word of a command line.
#[derive(Clone)]
pub enum PatternSource {
    Letters(Vec<u8>),
    File(PathBuf),
}

impl PatternSource {
    /// A word that can be a pattern is one, so that its meaning does not depend on what files there are.
    pub fn of(word: &OsStr) -> Result<PatternSource> {
        let letters = word.as_encoded_bytes();
        match check(letters) {
            Ok(()) => Ok(PatternSource::Letters(letters.into())),
            Err(_) if word == "-" || Path::new(word).exists() => Ok(PatternSource::File(word.into())),
            Err(error) if letters.is_empty() || letters.len() > MAX_PATTERN_BASES => Err(error),
            Err(_) if letters.iter().any(|letter| b"./".contains(letter)) => Ok(PatternSource::File(word.into())),
            Err(error) => Err(error.context(format!("{} is neither a file nor a pattern", quote(letters)))),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        if let PatternSource::File(path) = self { Some(path) } else { None }
    }

    pub fn read(&self, machine: &Machine) -> Result<TryIter<Patterns>> {
        match self {
            PatternSource::File(path) => read_file(Input::open(path, machine)?, machine),
            PatternSource::Letters(letters) => {
                let word = String::from_utf8_lossy(letters);
                if Path::new(&*word).is_file() {
                    machine.monitor.warn(format_args!("{word} is taken as a pattern; write ./{word} for the file"));
                }
                let mut patterns = Patterns::default();
                patterns.push(b"", letters)?;
                Ok(Box::new([Ok(patterns)].into_iter()))
            }
        }
    }
}

fn read_file(mut input: Input, machine: &Machine) -> Result<TryIter<Patterns>> {
    ensure!(!input.is_bam, "{}: this is a BAM file; convert it with `samtools fastq`", input.name);
    let first = input.chunks.next().transpose().context(input.name.clone())?;
    let has_titles = matches!(first.as_deref().unwrap_or_default().trim_ascii_start(), [b'>' | b'@', ..]);
    input.chunks = Box::new(first.map(Ok).into_iter().chain(input.chunks));
    if has_titles {
        return collect_reads(input, None, Lengths::up_to(MAX_PATTERN_BASES), machine, |_| Patterns::default());
    }
    let name = input.name.clone();
    Ok(map_on_some_cores(whole_lines(input), PARSING_CORES, move |(earlier, text)| {
        let mut patterns = Patterns::default();
        let mut start = 0;
        for (line, end) in (earlier + 1..).zip(memchr::memchr_iter(b'\n', &text).chain([text.len()])) {
            let letters = text[start..end].trim_ascii();
            if !letters.is_empty() {
                patterns.push(b"", letters).with_context(|| format!("{name}, line {line}"))?;
            }
            start = end + 1;
        }
        Ok(patterns)
    }))
}

/// Texts that end where lines do, each with the number of lines before it.
fn whole_lines(mut input: Input) -> TryIter<(usize, Vec<u8>)> {
    let mut tail = Vec::new();
    let mut lines = 0;
    generate(move || {
        let mut text = std::mem::take(&mut tail);
        if let Some(chunk) = input.chunks.next().transpose().context(input.name.clone())? {
            text.extend_from_slice(&chunk);
            let end = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
            tail = text.split_off(end);
            if text.is_empty() && tail.len() > 2 * MAX_PATTERN_BASES {
                bail!("{}, line {}: the line is over the limit of {MAX_PATTERN_BASES} bases", input.name, lines + 1);
            }
        } else if text.is_empty() {
            return Ok(None);
        }
        let earlier = lines;
        lines += memchr::memchr_iter(b'\n', &text).count();
        Ok(Some((earlier, text)))
    })
}
