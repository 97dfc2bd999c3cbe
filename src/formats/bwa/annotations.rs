//! The .ann and .amb files: where contigs and ambiguous runs lie in the packed text.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::layout::Dialect;
use crate::seq::contigs::{Contigs, Hole, MAX_CONTIG_BASES, split_title};
use crate::seq::reference::Reference;

/// The seed from which bwa draws the ambiguous bases. The .ann file records it, and samse seeds its choice of hits with
/// it.
pub const SEED: u32 = 11;
/// bwa cuts a comment at this length when it loads an index.
const MAX_COMMENT_BYTES: usize = 8190;
/// The most that a contig takes in the .ann file beside its title, and a hole in the .amb file.
pub const ANN_RECORD_BYTES: u64 = "0  (null)\n137438953472 2147483647 2147483647\n".len() as u64;
pub const AMB_LINE_BYTES: u64 = "137438953472 2147483647 N\n".len() as u64;

pub fn ann_text(reference: &Reference, dialect: Dialect) -> Result<Vec<u8>> {
    let mut text = format!("{} {} {SEED}\n", reference.length, reference.contigs.len()).into_bytes();
    let mut holes = &reference.holes[..];
    let mut comment = None;
    for contig in reference.contigs.iter() {
        let (name, own_comment) = split_title(contig.title);
        comment = match dialect {
            // bwa 0.5 repeats the last comment for a contig without one.
            Dialect::Classic => own_comment.or(comment),
            Dialect::Modern => own_comment.filter(|comment| !comment.is_empty()),
        };
        let comment = comment.unwrap_or(b"(null)");
        let own = holes.partition_point(|hole| hole.offset < contig.end());
        holes = &holes[own..];
        for part in [&b"0 "[..], name, if comment.is_empty() { b"" } else { b" " }, comment] {
            text.extend_from_slice(part);
        }
        writeln!(text, "\n{} {} {own}", contig.offset, contig.length)?;
    }
    Ok(text)
}

pub fn amb_text(reference: &Reference) -> Result<Vec<u8>> {
    let mut text = format!("{} {} {}\n", reference.length, reference.contigs.len(), reference.holes.len()).into_bytes();
    for hole in &reference.holes {
        writeln!(text, "{} {} {}", hole.offset, hole.length, char::from(hole.letter))?;
    }
    Ok(text)
}

/// Reads the lines of a file, each of which must end in a line break.
struct CompleteLines<'a> {
    rest: &'a [u8],
    number: u64,
}

impl<'a> CompleteLines<'a> {
    fn parse<T>(text: &'a [u8], parse: impl FnOnce(&mut Self) -> Option<T>) -> Result<T> {
        let mut lines = CompleteLines { rest: text, number: 0 };
        let parsed = parse(&mut lines).filter(|_| lines.rest.trim_ascii().is_empty());
        parsed.with_context(|| format!("line {} is damaged or is from another index", lines.number))
    }

    fn fields(&mut self) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
        self.number += 1;
        let (line, rest) = self.rest.split_at(memchr::memchr(b'\n', self.rest)? + 1);
        self.rest = rest;
        Some(line.split(u8::is_ascii_whitespace))
    }

    fn numbers(&mut self) -> Option<[u64; 3]> {
        let mut fields = self.fields()?;
        Some([number(fields.next())?, number(fields.next())?, number(fields.next())?])
    }
}

fn number(field: Option<&[u8]>) -> Option<u64> {
    std::str::from_utf8(field?).ok()?.parse().ok()
}

/// The contigs' comments in a valid .ann file, cut as bwa cuts them.
pub fn comments(text: &[u8]) -> Vec<Vec<u8>> {
    let comment = |line: &[u8]| {
        let title = split_title(line).1.unwrap_or_default().trim_ascii_start();
        let comment = split_title(title).1.filter(|&comment| comment != b"(null)").unwrap_or_default();
        comment[..comment.len().min(MAX_COMMENT_BYTES)].to_vec()
    };
    text.split(|&byte| byte == b'\n').skip(1).step_by(2).map(comment).collect()
}

/// The names in the first column of a .alt file, which is SAM.
fn alternate_names(alt: &[u8]) -> impl Iterator<Item = &[u8]> {
    let names = alt.split(|&byte| byte == b'\n').filter_map(|line| line.split(|byte| b"\t\r".contains(byte)).next());
    names.filter(|name| !name.starts_with(b"@"))
}

/// How many contigs of a .ann file a .alt file names.
pub fn count_alternates(ann: &[u8], alt: &[u8]) -> usize {
    let alternates: HashSet<&[u8]> = alternate_names(alt).collect();
    let titles = ann.split(|&byte| byte == b'\n').skip(1).step_by(2);
    let names = titles.filter_map(|line| line.split(u8::is_ascii_whitespace).skip(1).find(|name| !name.is_empty()));
    names.filter(|name| alternates.contains(name)).count()
}

/// The contigs' lengths in the .ann file at `path`, if it can be read.
pub fn contig_lengths(path: &Path) -> Option<Vec<u64>> {
    let lines = BufReader::new(File::open(path).ok()?).split(b'\n');
    lines.skip(2).step_by(2).map(|line| number(line.ok()?.split(|&byte| byte == b' ').nth(1))).collect()
}

pub struct Annotations {
    pub length: u64,
    pub seed: u32,
    pub contigs: Contigs,
    pub holes: Vec<Hole>,
    /// The names in the .alt file.
    pub alternates: HashSet<Vec<u8>>,
}

/// The least bytes that a contig takes in a .ann file beside its name.
const LEAST_CONTIG_BYTES: usize = 9;

fn number_in_first_line(text: &[u8], field: usize) -> u64 {
    CompleteLines { rest: text, number: 0 }.numbers().map_or(0, |numbers| numbers[field])
}

impl Annotations {
    /// The most memory for the parsed contents of `ann` and `amb`, and for a SAM or BAM header that lists the contigs.
    pub fn bytes_for(ann: &[u8], amb: &[u8]) -> u64 {
        let contigs = Annotations::contig_count(ann);
        let names = ann.len() as u64 - contigs * LEAST_CONTIG_BYTES as u64;
        // A BAM header has each name twice, and its compressed copy has it once more.
        let header = 3 * names + contigs * b"@SQ\tSN:\tLN:2147483647\n123456789".len() as u64;
        names
            + contigs * Contigs::BYTES_EACH
            + header
            + 2 * number_in_first_line(amb, 2).min(amb.len() as u64) * size_of::<Hole>() as u64
    }

    /// The number of contigs that the .ann file states, which has not been checked yet.
    pub fn contig_count(ann: &[u8]) -> u64 {
        number_in_first_line(ann, 1).min((ann.len() / LEAST_CONTIG_BYTES) as u64)
    }

    /// The number of bases that the .ann file states, which has not been checked yet.
    pub fn stated_length(ann: &[u8]) -> u64 {
        number_in_first_line(ann, 0)
    }

    /// Parses the .ann file of a text of `length` bases.
    pub fn parse(text: &[u8], length: u64) -> Result<Annotations> {
        let annotations = CompleteLines::parse(text, |lines| {
            let [_, count, seed] = lines.numbers().filter(|numbers| numbers[0] == length)?;
            let mut contigs = Contigs::with_capacity((count as usize).min(text.len() / LEAST_CONTIG_BYTES));
            for _ in 0..count {
                // After `> name`, the name is empty and the comment stands in for it.
                let name = lines
                    .fields()?
                    .skip(1)
                    .find(|name| !name.is_empty())
                    .filter(|name| !name.iter().any(u8::is_ascii_control))?;
                let [_, length, _] = lines
                    .numbers()
                    .filter(|numbers| numbers[0] == contigs.bases() && numbers[1] <= MAX_CONTIG_BASES)?;
                contigs.push(name, length);
            }
            Some(Annotations {
                length: contigs.bases(),
                seed: seed.try_into().ok()?,
                contigs,
                holes: Vec::new(),
                alternates: HashSet::new(),
            })
        })?;
        ensure!(annotations.length == length, "its contigs do not add up to the {length} bases of the index");
        Ok(annotations)
    }

    pub fn parse_holes(&mut self, text: &[u8]) -> Result<()> {
        self.holes = CompleteLines::parse(text, |lines| {
            let [.., count] =
                lines.numbers().filter(|numbers| numbers[..2] == [self.length, self.contigs.len() as u64])?;
            let mut end = 0;
            let hole = |_| {
                let mut fields = lines.fields()?;
                let offset = number(fields.next()).filter(|&offset| offset >= end)?;
                let length = number(fields.next())?;
                end = offset.checked_add(length).filter(|&end| end <= self.length)?;
                Some(Hole { offset, length, letter: *fields.next()?.first()? })
            };
            (0..count).map(hole).collect()
        })?;
        Ok(())
    }

    pub fn parse_alternates(&mut self, alt: &[u8]) {
        self.alternates = alternate_names(alt).map(<[u8]>::to_vec).collect();
    }

    /// The ambiguous bases in a range as bwa counts them: only those of the first hole that a binary search finds.
    pub fn ambiguous_bases(&self, start: u64, end: u64) -> u64 {
        let mut holes = &self.holes[..];
        while let Some(hole) = holes.get(holes.len() / 2) {
            holes = match () {
                () if start >= hole.end() => &holes[holes.len() / 2 + 1..],
                () if end <= hole.offset => &holes[..holes.len() / 2],
                () => return end.min(hole.end()) - start.max(hole.offset),
            };
        }
        0
    }
}
