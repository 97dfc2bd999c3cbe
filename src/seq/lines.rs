//! The lines of a text file that people may have edited, and the fields of such a line.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::chunks::ChunkReader;
use super::input::Input;
use crate::machine::Machine;
use crate::support::declined::declined;
use crate::support::lock;

/// The separators of a table that a spreadsheet saved as CSV.
pub const CSV_SEPARATORS: &[u8] = b",;";
const MAX_LINE_BYTES: usize = 1 << 20;
/// How often the memory of what has been read is compared with the budget.
const LINES_PER_BUDGET_CHECK: u64 = 1 << 12;

/// A line that is neither blank nor a comment.
pub struct TextLine<'a> {
    /// Without the white space around it.
    pub text: &'a [u8],
    pub number: u64,
    /// Only the last line of a file can lack one, and it may then have been cut short.
    pub has_line_break: bool,
}

/// Collects what the lines of one file say.
pub trait LineParser {
    fn parse(&mut self, line: &TextLine) -> Result<()>;
    /// The memory of what it has collected.
    fn bytes(&self) -> u64;
}

/// What a line is in a file of some format.
pub enum LineRole {
    Data,
    Remark,
    /// Neither it nor any later line is read.
    End,
}

/// Gives `parser` every line that is not blank or a comment, and that `role_of` takes for data. Returns the file's name
/// for messages.
pub fn read_data_lines(
    path: &Path,
    machine: &Machine,
    role_of: fn(&[u8]) -> LineRole,
    parser: &mut dyn LineParser,
) -> Result<String> {
    let Input { name, chunks, summary, .. } = Input::open(path, machine)?;
    let mut reader = ChunkReader::new(chunks);
    let mut line = Vec::new();
    for number in 1.. {
        let start = reader.bytes_read();
        let Some(next) = reader.line(MAX_LINE_BYTES).with_context(|| name.clone())? else { break };
        next.clone_into(&mut line);
        let text = line.trim_ascii();
        let parsed = match (role_of(text), text) {
            _ if line.len() > MAX_LINE_BYTES || memchr::memchr(b'\r', text).is_some() => {
                Err(anyhow!("it is over the limit of 1 MiB, or has a carriage return inside; check the line breaks"))
            }
            (LineRole::End, _) => break,
            // A spreadsheet puts a comment in quotes if it has a comma.
            (LineRole::Remark, _) | (_, [] | [b'#', ..] | [b'"', b'#', ..]) => Ok(()),
            (LineRole::Data, _) => {
                let has_line_break = reader.bytes_read() - start > line.len() as u64;
                parser.parse(&TextLine { text, number, has_line_break })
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
        let length = line.iter().position(|byte| matches!(byte, b' ' | b'\t'));
        line.split_off(..length.unwrap_or(line.len())).unwrap_or_default()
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
pub fn whole_number(field: &[u8]) -> Option<u64> {
    let field = str::from_utf8(field).ok()?;
    match field.split_once("e+") {
        Some(_) => field
            .parse::<f64>()
            .ok()
            .filter(|number| number.fract() == 0.0 && *number >= 0.0)
            .map(|number| number as u64),
        None => field.strip_suffix(".0").unwrap_or(field).parse().ok(),
    }
}
