//! Where patterns come from: the command line, FASTA, FASTQ, or a list that may have titles and names.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::input::Input;
use super::parse::collect_reads;
use super::pattern_list::{ListFormat, names_nucleic_acid};
use super::patterns::{MAX_PATTERN_BASES, Patterns, check};
use crate::machine::Machine;
use crate::support::budget::PARSING_CORES;
use crate::support::pipeline::{TryIter, generate, map_on_some_cores};
use crate::support::{quote, table};

/// A word of a command line.
#[derive(Clone)]
pub enum PatternSource {
    Letters(Vec<u8>),
    File(PathBuf),
}

impl PatternSource {
    /// A word that is both a pattern and the name of a file is refused.
    pub fn of(word: &OsStr) -> Result<PatternSource> {
        let letters = word.as_encoded_bytes();
        match check(letters) {
            Ok(()) if Path::new(word).is_file() => {
                let word = word.display();
                bail!(
                    "{word} is both a pattern and a file; write ./{word} for the file, or the pattern in other letter case"
                )
            }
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
                let mut patterns = Patterns::default();
                patterns.push(b"", letters)?;
                Ok(Box::new([Ok(patterns)].into_iter()))
            }
        }
    }
}

fn read_file(mut input: Input, machine: &Machine) -> Result<TryIter<Patterns>> {
    let name = input.name.clone();
    let first = input.chunks.next().transpose().context(name.clone())?;
    let start = first.as_deref().unwrap_or_default();
    let has_records =
        matches!(start.trim_ascii_start(), [b'>' | b'@', ..]) || memchr::memmem::find(start, b"\n>").is_some();
    let format = (!has_records && !input.is_bam).then(|| ListFormat::of(start)).transpose().context(name.clone())?;
    input.chunks = Box::new(first.map(Ok).into_iter().chain(input.chunks));
    let Some(format) = format else {
        return collect_reads(input, MAX_PATTERN_BASES, machine, |_| Patterns::default());
    };
    if format.last_title_line > 0 && !format.has_known_title {
        let line = format.last_title_line;
        machine
            .monitor
            .warn(format_args!("{name}: the text up to line {line} is no pattern, and is taken for a title"));
    }
    Ok(map_on_some_cores(whole_lines(input), PARSING_CORES, move |(earlier, text)| {
        parse_list(&name, format, earlier, &text)
    }))
}

/// The patterns in `text`, which has `earlier` lines of the list before it.
fn parse_list(file: &str, format: ListFormat, earlier: usize, text: &[u8]) -> Result<Patterns> {
    let mut patterns = Patterns::default();
    let mut add = |line: usize, name: &[u8], letters: &[u8]| {
        // Lists that were joined repeat their title.
        if line <= format.last_title_line || names_nucleic_acid(letters) {
            return Ok(());
        }
        patterns.push(name, letters).with_context(|| format!("{file}, line {line}"))
    };
    if let Some(delimiter) = format.delimiter {
        for row in table::rows(text, delimiter) {
            let name = format.name_column.map_or(&[][..], |column| row.cell(column));
            add(earlier + row.line, name, row.cell(format.pattern_column))?;
        }
    } else {
        // This is several times as fast as the parser of tables, which lists of millions of words need.
        let mut start = 0;
        for (line, end) in (earlier + 1..).zip(memchr::memchr_iter(b'\n', text).chain([text.len()])) {
            if let letters @ [_, ..] = text[start..end].trim_ascii() {
                add(line, b"", letters)?;
            }
            start = end + 1;
        }
    }
    Ok(patterns)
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
