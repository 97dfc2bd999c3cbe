//! Reads the sequences of FASTA and FASTQ files into a string set, a chunk at a time.
//!
//! A chromosome is longer than a chunk, so FASTA is cut anywhere but inside a title. Each piece is parsed on a core of
//! its own, after an empty title that stands for the record which is still open.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use multiversion::multiversion;

use super::alphabet::misplaced;
use super::chunks::ChunkReader;
use super::fastx::{FastxParser, MAX_TITLE_BYTES};
use super::input::{Input, open_file};
use super::parse::{Collector, collect_reads};
use super::raw_read::RawRead;
use super::string_set::{Strands, StringSet, Strings};
use crate::machine::Machine;
use crate::support::figures::Count;
use crate::support::pipeline::{TryIter, generate, map_on_cores};
use crate::support::quote;

const MAX_STRING_BASES: usize = (1 << 32) - 1;
/// Bytes for each base of a FASTQ read, which is held whole: its letter, its quality, and both strands packed.
const READING_BYTES: u64 = 1 + 1 + 1;

/// Whole sequences, with a line of name and length for each if those are wanted.
struct ListedStrings {
    strings: Strings,
    listing: Option<Vec<u8>>,
    /// The sequences that were left out for being empty.
    empty: u64,
}

impl ListedStrings {
    fn new(strands: Strands, is_listed: bool) -> Self {
        ListedStrings { strings: Strings::new(strands), listing: is_listed.then(Vec::new), empty: 0 }
    }
}

fn list(listing: &mut Vec<u8>, name: &[u8], length: u64) -> Result<()> {
    listing.extend_from_slice(name);
    Ok(writeln!(listing, "\t{length}")?)
}

impl Collector for ListedStrings {
    #[inline(always)]
    fn add(&mut self, read: &mut RawRead) -> Result<()> {
        if read.letters.is_empty() {
            self.empty += 1;
            return Ok(());
        }
        self.strings.push(&read.letters);
        self.listing.iter_mut().try_for_each(|listing| list(listing, &read.name, read.letters.len() as u64))
    }
}

/// Text of a FASTA file that does not end inside a title.
struct FastaText {
    bytes: Vec<u8>,
    is_first: bool,
    starts_inside_a_line: bool,
}

/// Cuts FASTA whose first title starts at byte `first_title`.
fn fasta_texts(mut chunks: TryIter<Vec<u8>>, first_title: usize) -> TryIter<FastaText> {
    let mut waiting = Vec::new();
    let mut is_first = true;
    let mut is_inside_a_line = false;
    generate(move || {
        loop {
            let chunk = chunks.next().transpose()?;
            let has_ended = chunk.is_none();
            let mut bytes = std::mem::take(&mut waiting);
            match chunk {
                Some(chunk) if bytes.is_empty() => bytes = chunk,
                Some(chunk) => bytes.extend(chunk),
                None if bytes.is_empty() => return Ok(None),
                None => {}
            }
            let last_line = memchr::memrchr(b'\n', &bytes).map(|end| end + 1).or((!is_inside_a_line).then_some(0));
            // A title that is over the limit goes to the parser, which refuses it.
            let is_title =
                |&start: &usize| bytes.get(start) == Some(&b'>') && bytes.len() - start <= 2 * MAX_TITLE_BYTES;
            let cut = match last_line.filter(is_title) {
                _ if has_ended => bytes.len(),
                Some(title) => title,
                None => bytes.len() - usize::from(bytes.ends_with(b"\r")),
            };
            if cut <= if is_first { first_title } else { 0 } {
                waiting = bytes;
                continue;
            }
            waiting = bytes.split_off(cut);
            let starts_inside_a_line = std::mem::replace(&mut is_inside_a_line, !bytes.ends_with(b"\n"));
            return Ok(Some(FastaText { bytes, is_first: std::mem::take(&mut is_first), starts_inside_a_line }));
        }
    })
}

/// What a text adds to the set. Its counts of lines and titles place an error.
struct FastaPiece {
    /// The bases that go on the record which was open before.
    continued: Option<Strings>,
    whole: ListedStrings,
    /// The name and the bases of the last record, which the next piece may continue. After a failure, only its name.
    opened: Option<(Vec<u8>, Strings)>,
    lines: u64,
    titles: u64,
    has_skipped_text: bool,
    failure: Option<anyhow::Error>,
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn parse_text(text: FastaText, mut whole: ListedStrings) -> FastaPiece {
    let FastaText { bytes, is_first, starts_inside_a_line } = text;
    let length = bytes.len() as u64;
    let is_joined = starts_inside_a_line && bytes[0] == b'>';
    // A line that goes on has been counted, and so has the one that a bare LF ends.
    let added_lines = u64::from(!is_first) + u64::from(starts_inside_a_line);
    let title = (!is_first).then(|| b">\n".to_vec());
    let end = length + title.as_ref().map_or(0, |title| title.len() as u64);
    let chunks = title.into_iter().chain((!is_joined).then_some(bytes));
    let mut parser = FastxParser::new(ChunkReader::new(Box::new(chunks.map(Ok))), MAX_STRING_BASES);
    let mut read = RawRead::default();
    let (mut continued, mut opened, mut titles) = (None, None, 0);
    let mut failure = is_joined.then(|| anyhow!(misplaced(b'>')));
    while failure.is_none() && opened.is_none() {
        read.clear();
        let is_continued = !is_first && continued.is_none();
        match parser.next(&mut read) {
            Ok(false) => break,
            Ok(true) if is_continued => continued = Some(Strings::of_bases(&read.letters)),
            Ok(true) if parser.bytes_read() < end => failure = whole.add(&mut read).err(),
            outcome => {
                failure = outcome.err();
                opened = (!is_continued).then(|| (std::mem::take(&mut read.name), Strings::of_bases(&read.letters)));
            }
        }
        titles += u64::from(!is_continued);
    }
    let lines = parser.line_number().saturating_sub(added_lines);
    FastaPiece { continued, whole, opened, lines, titles, has_skipped_text: parser.skipped_text, failure }
}

enum OpenFile {
    Reads(TryIter<ListedStrings>),
    Fasta(FastaFile),
}

struct FastaFile {
    name: String,
    pieces: TryIter<FastaPiece>,
    lines: u64,
    titles: u64,
    /// The name of the record that is open.
    record: Vec<u8>,
}

impl FastaFile {
    fn place(&self) -> String {
        let record = if self.record.is_empty() { String::new() } else { format!(" ({})", quote(&self.record)) };
        format!("{}, line {}, record {}{record}", self.name, self.lines, self.titles.max(1))
    }
}

pub struct SetReader<'a> {
    machine: &'a Machine,
    paths: &'a [PathBuf],
    strands: Strands,
    is_listed: bool,
    file: Option<OpenFile>,
    longest_read: u64,
}

impl<'a> SetReader<'a> {
    /// With `is_listed`, it also lists the name and the length of each sequence.
    pub fn new(machine: &'a Machine, paths: &'a [PathBuf], strands: Strands, is_listed: bool) -> Result<Self> {
        // A mistyped name should not wait for the files before it.
        paths.iter().filter(|path| !path.exists()).try_for_each(|path| open_file(path).map(drop))?;
        Ok(SetReader { machine, paths, strands, is_listed, file: None, longest_read: 0 })
    }

    /// The host memory that it holds beside the chunks.
    pub fn bytes(&self) -> u64 {
        READING_BYTES * self.longest_read
    }

    fn start(&mut self, mut input: Input) -> Result<()> {
        let SetReader { strands, is_listed, .. } = *self;
        let empty = move || ListedStrings::new(strands, is_listed);
        // The first chunk holds any text above the first title.
        let first = input.chunks.next().transpose().with_context(|| input.name.clone())?;
        let first_title = first.as_ref().filter(|_| !input.is_bam).and_then(|chunk| {
            let mut lines = [0].into_iter().chain(memchr::memchr_iter(b'\n', chunk).map(|end| end + 1));
            lines.find(|&start| matches!(chunk.get(start), Some(b'>' | b'@'))).filter(|&start| chunk[start] == b'>')
        });
        input.chunks = Box::new(first.map(Ok).into_iter().chain(input.chunks));
        self.file = Some(match first_title {
            Some(first_title) => {
                let pieces =
                    map_on_cores(fasta_texts(input.chunks, first_title), move |text| Ok(parse_text(text, empty())));
                OpenFile::Fasta(FastaFile { name: input.name, pieces, lines: 0, titles: 0, record: Vec::new() })
            }
            None => OpenFile::Reads(collect_reads(input, MAX_STRING_BASES, self.machine, move |_| empty())?),
        });
        Ok(())
    }

    /// Adds the next chunk to `set`. Gives the lines of the sequences that it completes, or `None` after the last file.
    pub fn read_into(&mut self, set: &mut StringSet) -> Result<Option<Vec<u8>>> {
        let SetReader { machine, strands, is_listed, .. } = *self;
        let mut listing = Vec::new();
        let append = |set: &mut StringSet, whole: ListedStrings, listing: &mut Vec<u8>| {
            machine.monitor.add(Count::EmptyReads, whole.empty);
            listing.extend(whole.listing.unwrap_or_default());
            set.append(whole.strings)
        };
        let close = |set: &mut StringSet, name: &[u8], listing: &mut Vec<u8>| match set.open_bases() {
            0 => {
                machine.monitor.add(Count::EmptyReads, 1);
                Ok(())
            }
            length if is_listed => list(listing, name, length).and_then(|()| set.close_string(strands)),
            _ => set.close_string(strands),
        };
        match &mut self.file {
            None => {
                let Some(path) = self.paths.split_off_first() else { return Ok(None) };
                self.start(Input::open(path, machine)?)?;
            }
            Some(OpenFile::Reads(reads)) => match reads.next().transpose()? {
                Some(whole) => {
                    self.longest_read = self.longest_read.max(whole.strings.longest());
                    append(set, whole, &mut listing)?;
                }
                None => self.file = None,
            },
            Some(OpenFile::Fasta(file)) => {
                let Some(piece) = file.pieces.next().transpose().with_context(|| file.place())? else {
                    close(set, &file.record, &mut listing)?;
                    self.file = None;
                    return Ok(Some(listing));
                };
                if piece.has_skipped_text {
                    machine.monitor.warn(format_args!("{}: the text above the first '>' is skipped", file.name));
                }
                let was_open = piece.continued.map(|bases| set.extend_string(bases)).transpose()?.is_some();
                ensure!(
                    set.open_bases() <= MAX_STRING_BASES as u64,
                    "{}: the sequence is over the limit of {MAX_STRING_BASES} bases; cut it",
                    file.place()
                );
                file.lines += piece.lines;
                file.titles += piece.titles;
                if let Some((name, bases)) = piece.opened {
                    let earlier = std::mem::replace(&mut file.record, name);
                    if was_open {
                        close(set, &earlier, &mut listing)?;
                    }
                    append(set, piece.whole, &mut listing)?;
                    set.extend_string(bases)?;
                }
                if let Some(error) = piece.failure {
                    return Err(error.context(file.place()));
                }
            }
        }
        Ok(Some(listing))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Device, check_property, input_in_chunks, machine};

    type Outcome = Result<(Vec<u64>, u64, Vec<u8>), String>;

    fn outcome(read: impl FnOnce(&mut StringSet, &mut Vec<u8>) -> Result<()>) -> Outcome {
        let (mut set, mut listing) = (StringSet::new().unwrap(), Vec::new());
        read(&mut set, &mut listing).map_err(|error| format!("{error:#}"))?;
        Ok((set.words()[..100].to_vec(), set.strings, listing))
    }

    #[test]
    fn pieces_of_fasta_give_the_set_and_the_errors_of_whole_records() {
        let machine = machine(&Device::Cpu);
        let records = prop::collection::vec(("[a-z]{0,9}( x>y)?", "[ACGTNacgtR]{0,70}"), 1..8);
        let layout = (1..90usize, prop::sample::select(&["\n", "\r\n", " \n\n"][..]), any::<bool>());
        let damage = prop::option::of((any::<prop::sample::Index>(), prop::sample::select(&b"\n\r>@\0"[..])));
        check_property(200, (records, layout, damage, 3..60usize), |(records, (width, end, is_cut), damage, chunk)| {
            let mut text = Vec::new();
            for (title, bases) in records {
                let lines = [format!(">{title}").as_bytes()]
                    .into_iter()
                    .chain(bases.as_bytes().chunks(width))
                    .collect::<Vec<_>>()
                    .join(end.as_bytes());
                text.extend([&lines, end.as_bytes()].concat());
            }
            text.truncate(text.len() - usize::from(is_cut));
            if let Some((place, byte)) = damage.filter(|_| text.len() > 1) {
                *place.get_mut(&mut text[1..]) = byte;
            }
            let expected = outcome(|set, listing| {
                let empty = |_| ListedStrings::new(Strands::Both, true);
                collect_reads(input_in_chunks(&text, text.len()), MAX_STRING_BASES, &machine, empty)?.try_for_each(
                    |whole| {
                        let whole = whole?;
                        listing.extend(whole.listing.unwrap());
                        set.append(whole.strings)
                    },
                )
            });
            let found = outcome(|set, listing| {
                let mut reader = SetReader::new(&machine, &[], Strands::Both, true)?;
                reader.start(input_in_chunks(&text, chunk))?;
                while let Some(lines) = reader.read_into(set)? {
                    listing.extend(lines);
                }
                Ok(())
            });
            assert_eq!(found, expected, "{}", text.escape_ascii());
        });
    }
}
