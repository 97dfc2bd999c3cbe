//! Reads a conversion table: the name of a sequence and its taxon on each line.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::machine::Machine;
use crate::seq::lines::{
    CSV_SEPARATORS, LineParser, LineRole, TextLine, read_data_lines, split_words, unquoted, whole_number,
};
use crate::support::quote;

const MOST_TITLE_LINES: u64 = 8;

/// Takes a name and its taxon, and returns the memory of all that it has taken.
type RowSink<'a> = dyn FnMut(&[u8], u64) -> Result<u64> + 'a;

struct TableParser<'a, 'b> {
    sink: &'a mut RowSink<'b>,
    is_plain: bool,
    /// The first line, if it and all so far are titles.
    title: Option<String>,
    rows: u64,
    bytes: u64,
}

/// A name may have a comma, so tabs and blanks are tried first.
fn split_row(line: &[u8]) -> [&[u8]; 2] {
    let (words, _) = split_words::<2>(line);
    let is_separator = |byte: &u8| CSV_SEPARATORS.contains(byte);
    if whole_number(unquoted(words[1])).is_some() && !words[0].last().is_some_and(is_separator) {
        return words.map(unquoted);
    }
    let mut fields = line.split(is_separator).map(unquoted);
    match [fields.next(), fields.next()] {
        // No name has a blank, so the comma in `name 1,280` is in the number.
        [Some(name), Some(taxon)] if !name.iter().any(u8::is_ascii_whitespace) => [name, taxon],
        _ => words.map(unquoted),
    }
}

impl LineParser for TableParser<'_, '_> {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let [name, taxon] = split_row(line.text);
        let id = whole_number(taxon);
        let is_plain = split_words(line.text).0 == [name, taxon] && taxon.iter().all(u8::is_ascii_digit);
        ensure!(
            !self.is_plain || (is_plain && id.is_some()),
            "the real builder would misread it; give a name, a tab and a number"
        );
        match id {
            _ if name.is_empty() && taxon.is_empty() => {}
            Some(id) if !name.is_empty() => {
                self.bytes = (self.sink)(name, id)?;
                self.rows += 1;
            }
            // A first word with a digit is more likely an accession whose taxon is missing than a title.
            None if self.rows == 0 && line.number <= MOST_TITLE_LINES && !name.iter().any(u8::is_ascii_digit) => {
                self.title.get_or_insert_with(|| quote(line.text));
            }
            _ => bail!("{} is not a name and a taxon; give these in the first two columns", quote(line.text)),
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// Gives `sink` each row, and returns the file's name for messages. With `is_plain`, only a name, blanks and digits
/// make a row; otherwise the table may have a title, and be CSV.
pub fn read_conversion_table(path: &Path, is_plain: bool, machine: &Machine, sink: &mut RowSink) -> Result<String> {
    let mut parser = TableParser { sink, is_plain, title: None, rows: 0, bytes: 0 };
    let name = read_data_lines(path, machine, |_| LineRole::Data, &mut parser)?;
    ensure!(
        parser.rows > 0,
        "{name}: no line has a name and a taxon{}; give these in the first two columns",
        parser.title.map(|title| format!(", and the first is {title}")).unwrap_or_default()
    );
    Ok(name)
}
