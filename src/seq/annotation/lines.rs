//! The lines of an annotation file, and the fields that all its formats have.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::machine::Machine;
use crate::seq::chunks::ChunkReader;
use crate::seq::contigs::MAX_CONTIG_BASES;
use crate::seq::input::Input;
use crate::support::declined::declined;
use crate::support::{lock, quote};

const MAX_LINE_BYTES: usize = 1 << 20;
/// How often the memory of what has been read is compared with the budget.
const LINES_PER_BUDGET_CHECK: u64 = 1 << 12;

/// STAR's files hold these as 0, 1 and 2.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strand {
    Unknown,
    Forward,
    Reverse,
}

impl Strand {
    pub fn parse(field: &[u8]) -> Result<Strand> {
        Ok(match field {
            b"+" => Strand::Forward,
            b"-" => Strand::Reverse,
            b"." | b"?" => Strand::Unknown,
            _ => bail!("the strand is {}; give +, - or a full stop", quote(field)),
        })
    }

    pub fn sign(self) -> char {
        ['.', '+', '-'][self as usize]
    }
}

/// A line that is neither blank nor a comment.
pub struct AnnotationLine<'a> {
    /// Without the white space around it.
    pub text: &'a [u8],
    pub number: u64,
    /// Only the last line of a file can lack one, and it may then have been cut short.
    pub has_line_break: bool,
}

/// Collects what the lines of one file say.
pub trait LineParser {
    fn parse(&mut self, line: &AnnotationLine) -> Result<()>;
    /// The memory of what it has collected.
    fn bytes(&self) -> u64;
}

/// Gives `parser` every line up to the sequences that may end a GFF3 file. Returns the file's name for messages.
pub fn read_lines(path: &Path, machine: &Machine, parser: &mut dyn LineParser) -> Result<String> {
    let Input { name, chunks, summary, .. } = Input::open(path, machine)?;
    let mut reader = ChunkReader::new(chunks);
    for number in 1.. {
        let start = reader.bytes_read();
        let Some(line) = reader.line(MAX_LINE_BYTES).with_context(|| name.clone())? else { break };
        let line = line.to_vec();
        let parsed = match line.trim_ascii() {
            text if line.len() > MAX_LINE_BYTES || memchr::memchr(b'\r', text).is_some() => {
                Err(anyhow!("it is over the limit of 1 MiB, or has a carriage return inside; check the line breaks"))
            }
            b"##FASTA" => break,
            // A spreadsheet puts a comment in quotes if it has a comma.
            [] | [b'#', ..] | [b'"', b'#', ..] => Ok(()),
            text if text.starts_with(b"track ") || text.starts_with(b"browser ") => Ok(()),
            text => {
                let has_line_break = reader.bytes_read() - start > line.len() as u64;
                parser.parse(&AnnotationLine { text, number, has_line_break })
            }
        };
        parsed.with_context(|| format!("{name}: line {number}")).map_err(declined)?;
        if number % LINES_PER_BUDGET_CHECK == 0 && !machine.host.fits(parser.bytes()) {
            let whole = lock(&summary).expected_text().unwrap_or(0.0);
            let growth = (whole / reader.bytes_read() as f64).max(2.0);
            return Err(machine.host.refusal((parser.bytes() as f64 * growth) as u64).context(name));
        }
    }
    Ok(name)
}

/// The first `N` words of a line, which blanks or tabs separate, and the rest of it.
pub fn split_words<const N: usize>(mut line: &[u8]) -> ([&[u8]; N], &[u8]) {
    let words = std::array::from_fn(|_| {
        line = line.trim_ascii_start();
        line.split_off(..memchr::memchr2(b' ', b'\t', line).unwrap_or(line.len())).unwrap_or_default()
    });
    (words, line)
}

/// A field without the blanks and the quotes that a spreadsheet or R puts around it.
pub fn unquoted(field: &[u8]) -> &[u8] {
    match field.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner,
        field => field,
    }
}

/// pandas writes 100 as 100.0, and R writes 100000 as 1e+05. A spreadsheet's 1.23E+08 has lost digits, and 1.000 may be
/// a thousand, so those are not numbers here.
fn whole_number(field: &str) -> Option<u32> {
    match field.split_once("e+") {
        Some(_) => field.parse::<f64>().ok().filter(|number| number.fract() == 0.0).map(|number| number as u32),
        None => field.strip_suffix(".0").unwrap_or(field).parse().ok(),
    }
}

/// A start and an end, which count from 1.
pub fn parse_span(fields: [&[u8]; 2]) -> Result<[u32; 2]> {
    let parse = |field: &[u8]| {
        let position = str::from_utf8(field).ok().and_then(whole_number);
        position
            .filter(|&position| (1..=MAX_CONTIG_BASES).contains(&u64::from(position)))
            .with_context(|| format!("{} is not a position; give a whole number from 1 to 2^31 - 1", quote(field)))
    };
    let [start, end] = [parse(fields[0])?, parse(fields[1])?];
    ensure!(
        start <= end,
        "the start, {start}, is after the end, {end}; give the lower position first on either strand"
    );
    Ok([start, end])
}
