//! Cuts a FASTA reference into chunks that can be parsed on their own, and parses one.

use anyhow::{Context, Result, bail, ensure};
use memchr::{memchr, memchr_iter, memrchr};
use multiversion::multiversion;

use super::alphabet::{AMBIGUOUS, any_fails, encode, is_sequence_letter, misplaced};
use super::contigs::Hole;
use super::input::Input;
use crate::support::declined::declined;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, generate};

/// The longest header line, and the most text that may stand above the first one.
pub const MAX_HEADER_BYTES: usize = 1 << 20;
/// A shorter line of bases above the first header may be a word.
const LEAST_SEQUENCE_LINE: usize = 8;

/// A piece of the file that does not end inside a header line.
pub struct FastaChunk {
    pub bytes: Vec<u8>,
    pub starts_line: bool,
}

pub fn cut(mut chunks: TryIter<Vec<u8>>) -> TryIter<FastaChunk> {
    let mut carried = Vec::new();
    let mut starts_line = true;
    generate(move || {
        let Some(mut bytes) = chunks.next().transpose()? else {
            return Ok((!carried.is_empty()).then(|| FastaChunk { bytes: std::mem::take(&mut carried), starts_line }));
        };
        if !carried.is_empty() {
            bytes = [std::mem::take(&mut carried), bytes].concat();
        }
        let last_line = memrchr(b'\n', &bytes).map(|end| end + 1).or(starts_line.then_some(0));
        match last_line.filter(|&start| bytes.get(start) == Some(&b'>') && bytes.len() - start <= MAX_HEADER_BYTES) {
            Some(start) => carried = bytes.split_off(start),
            // A carriage return is valid only before a line feed, so up to two at the chunk's end move to the next
            // chunk.
            None => carried.extend((0..2).map_while(|_| bytes.pop_if(|last| *last == b'\r'))),
        }
        let chunk = FastaChunk { starts_line, bytes };
        starts_line = chunk.bytes.last().map_or(starts_line, |&last| last == b'\n');
        Ok(Some(chunk))
    })
}

/// Where the first header starts in the first chunk, past any text above it.
fn first_header(bytes: &[u8]) -> Result<usize> {
    ensure!(
        !bytes.trim_ascii_start().starts_with(b"@"),
        "this is a FASTQ file, and a reference must be FASTA; check the order of the arguments"
    );
    let indented =
        |&start: &usize| bytes[..start].iter().rev().take_while(|&&byte| byte != b'\n').all(u8::is_ascii_whitespace);
    let start = memchr_iter(b'>', &bytes[..bytes.len().min(MAX_HEADER_BYTES)]).find(indented);
    let start =
        start.context("no line starts with '>', so this is not a FASTA file; give each sequence a header line")?;
    let is_sequence = |line: &[u8]| {
        line.len() >= LEAST_SEQUENCE_LINE && line.iter().all(|letter| b"ACGTUN".contains(&letter.to_ascii_uppercase()))
    };
    ensure!(
        !bytes[..start].split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).any(is_sequence),
        "there are bases above the first '>', which would be lost; give them a header line"
    );
    Ok(start)
}

/// Takes the text above the first header off `input`, and returns it.
pub fn skip_to_first_header(input: &mut Input, monitor: &Monitor) -> Result<Vec<u8>> {
    ensure!(!input.is_bam, "this is a BAM or CRAM file, and a reference must be FASTA");
    let mut first = input.chunks.next().context("the file is empty, and a reference must be FASTA")??;
    let above: Vec<u8> = first.drain(..first_header(&first).map_err(declined)?).collect();
    if !above.trim_ascii().is_empty() {
        monitor.warn(format_args!("{}: the text above the first '>' is skipped", input.name));
    }
    let rest = std::mem::replace(&mut input.chunks, Box::new(std::iter::empty()));
    input.chunks = Box::new([Ok(first)].into_iter().chain(rest));
    Ok(above)
}

/// Whether runs of lower-case letters are recorded.
#[derive(Clone, Copy, PartialEq)]
pub enum SoftMasking {
    Ignored,
    Recorded,
}

pub struct FastaHeader {
    /// The line without its '>'.
    pub title: Vec<u8>,
    /// The number of bases and of line breaks before it in the chunk.
    pub bases: u64,
    pub lines: u64,
    /// The line ends in a carriage return, which the title lacks.
    pub has_return: bool,
}

#[derive(Default)]
pub struct ParsedFasta {
    /// The packed bases. An ambiguous one has the code of A.
    pub words: Vec<u64>,
    pub bases: u64,
    pub lines: u64,
    pub headers: Vec<FastaHeader>,
    pub holes: Vec<Hole>,
    /// If asked for, the places where a run of letters outside A to Z starts or ends.
    pub case_changes: Vec<u64>,
    /// Blanks were skipped in a sequence line.
    pub has_blanks: bool,
    /// The error at which parsing stopped, after `lines` line breaks.
    pub problem: Option<anyhow::Error>,
}

/// Appends a sequence line's letters, leaving out the bytes that are `skipped`.
#[cold]
fn append_untidy(letters: &mut Vec<u8>, line: &[u8], skipped: &[u8]) -> Result<()> {
    for &byte in line.iter().filter(|byte| is_sequence_letter(**byte) || !skipped.contains(byte)) {
        ensure!(is_sequence_letter(byte), misplaced(byte));
        letters.push(byte);
    }
    Ok(())
}

fn append_unseen(letters: &mut Vec<u8>, line: &[u8]) -> Result<()> {
    letters.extend_from_slice(line);
    Ok(())
}

/// Collects the headers, and has `append` add the letters of each sequence line.
#[inline(always)]
fn split_lines(
    chunk: &FastaChunk,
    append: impl Fn(&mut Vec<u8>, &[u8]) -> Result<()>,
    letters: &mut Vec<u8>,
    parsed: &mut ParsedFasta,
) -> Result<()> {
    let mut start = 0;
    for end in memchr_iter(b'\n', &chunk.bytes).chain([chunk.bytes.len()]) {
        let line = &chunk.bytes[start..end];
        let text = line.strip_suffix(b"\r").unwrap_or(line);
        match text {
            [b'>', title @ ..] if start > 0 || chunk.starts_line => {
                if memchr(b'\r', title).is_some() {
                    bail!(misplaced(b'\r'));
                }
                ensure!(
                    line.len() <= MAX_HEADER_BYTES,
                    "the header is over the limit of 1 MiB; check the file's line breaks"
                );
                parsed.headers.push(FastaHeader {
                    title: title.to_vec(),
                    bases: letters.len() as u64,
                    lines: parsed.lines,
                    has_return: text.len() < line.len(),
                });
            }
            _ => append(letters, text)?,
        }
        parsed.lines += u64::from(end < chunk.bytes.len());
        start = end + 1;
    }
    Ok(())
}

/// Notes the ambiguous letters of one word. A hole ends where the letter changes or a contig starts.
fn note_holes(parsed: &mut ParsedFasta, first: u64, letters: &[u8]) {
    let next_header = |parsed: &ParsedFasta, from| {
        parsed.headers.get(parsed.headers.partition_point(|header| header.bases < from)).map(|header| header.bases)
    };
    let mut boundary = next_header(parsed, first);
    for (offset, &letter) in (first..).zip(letters) {
        let starts_contig = boundary == Some(offset);
        if starts_contig {
            boundary = next_header(parsed, offset + 1);
        }
        match parsed.holes.last_mut() {
            Some(hole) if !starts_contig && hole.letter == letter && hole.end() == offset => hole.length += 1,
            _ if encode(letter) == AMBIGUOUS => parsed.holes.push(Hole { offset, length: 1, letter }),
            _ => {}
        }
    }
}

/// Packs eight codes, one a byte and each below 4, with the first in the top bits.
#[inline(always)]
fn pack_eight(codes: [u8; 8]) -> u64 {
    let codes = u64::from_be_bytes(codes) & 0x0303_0303_0303_0303;
    let codes = (codes | codes >> 6) & 0x000f_000f_000f_000f;
    let codes = (codes | codes >> 12) & 0x0000_00ff_0000_00ff;
    (codes | codes >> 24) & 0xffff
}

/// Packs 32 codes in the same way.
#[inline(always)]
pub fn pack_word(codes: &[u8; 32]) -> u64 {
    codes.as_chunks().0.iter().fold(0, |word, &eight| word << 16 | pack_eight(eight))
}

/// The chunk's headers and counts, and the letters of its sequence lines without the bytes that are `skipped`.
#[inline(always)]
pub fn split(chunk: &FastaChunk, skipped: &[u8]) -> (ParsedFasta, Vec<u8>) {
    let mut parsed = ParsedFasta::default();
    let mut letters = Vec::with_capacity(chunk.bytes.len() + 32);
    if split_lines(chunk, append_unseen, &mut letters, &mut parsed).is_err() || any_fails(&letters, is_sequence_letter)
    {
        parsed = ParsedFasta::default();
        letters = Vec::new();
        let append = |letters: &mut Vec<u8>, line: &[u8]| append_untidy(letters, line, skipped);
        parsed.problem = split_lines(chunk, append, &mut letters, &mut parsed).err();
        parsed.has_blanks = true;
    }
    parsed.bases = letters.len() as u64;
    (parsed, letters)
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn parse(chunk: &FastaChunk, case: SoftMasking) -> ParsedFasta {
    let (mut parsed, mut letters) = split(chunk, b" \t");
    letters.resize(letters.len().next_multiple_of(32), b'A');
    parsed.words.reserve(letters.len() / 32);
    for (first, letters) in (0..).step_by(32).zip(letters.as_chunks::<32>().0) {
        let mut codes = [0; 32];
        codes.iter_mut().zip(letters).for_each(|(code, &letter)| *code = encode(letter));
        parsed.words.push(pack_word(&codes));
        if any_fails(&codes, |code| code < AMBIGUOUS) {
            note_holes(&mut parsed, first, letters);
        }
        if case == SoftMasking::Recorded {
            let lower = letters
                .iter()
                .enumerate()
                .fold(0u32, |bits, (index, letter)| bits | u32::from(!letter.is_ascii_uppercase()) << index);
            let mut changes = lower ^ (lower << 1 | (parsed.case_changes.len() % 2) as u32);
            while changes != 0 {
                parsed.case_changes.push(first + u64::from(changes.trailing_zeros()));
                changes &= changes - 1;
            }
        }
    }
    parsed.case_changes.extend((parsed.case_changes.len() % 2 == 1).then_some(parsed.bases));
    parsed
}
