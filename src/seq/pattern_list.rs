//! Works out from the first rows of a list of patterns where its titles end, and which columns hold the patterns and their names.
//!
//! Most letters are IUPAC codes, so a word such as "sgRNA" or "KRAS" is a valid pattern too. A row that may be either is refused.

use anyhow::{Result, bail, ensure};

use super::patterns::bases_of;
use crate::support::quote;
use crate::support::table::{DELIMITERS, TableRow, plain_title, rows};

const SAMPLED_ROWS: usize = 64;
/// A longer run of IUPAC codes is no word.
const LONGEST_WORD: usize = 12;
/// A title that has one of these is that of the patterns. Each has a letter that is no IUPAC code.
const PATTERN_WORDS: [&str; 11] =
    ["seq", "pattern", "guide", "spacer", "primer", "probe", "barcode", "oligo", "kmer", "motif", "bases"];
const NUCLEIC_ACIDS: [&str; 15] = [
    "dna", "cdna", "gdna", "ssdna", "dsdna", "rna", "grna", "sgrna", "crrna", "tracrrna", "shrna", "mrna", "trna",
    "rrna", "dsrna",
];

/// Whether `cell` is a title such as "sgRNA", although it consists of IUPAC codes.
#[inline]
pub fn names_nucleic_acid(cell: &[u8]) -> bool {
    let singular = if let [stem @ .., b's' | b'S'] = cell { stem } else { cell };
    matches!(singular, [.., b'N' | b'n', b'A' | b'a'])
        && NUCLEIC_ACIDS.iter().any(|name| singular.eq_ignore_ascii_case(name.as_bytes()))
}

fn is_name_title(cell: &[u8]) -> bool {
    let title = plain_title(cell);
    title.ends_with("name") || title.ends_with("id") || title == "label"
}

fn is_pattern_title(cell: &[u8]) -> bool {
    let title = plain_title(cell);
    let has_word = title.starts_with("target") || PATTERN_WORDS.iter().any(|word| title.contains(word));
    names_nucleic_acid(cell) || (has_word && !is_name_title(cell))
}

fn has_mixed_case(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_lowercase) && cell.iter().any(u8::is_ascii_uppercase)
}

fn plain_letters(cell: &[u8]) -> usize {
    cell.iter().filter(|letter| b"ACGTUN".contains(&letter.to_ascii_uppercase())).count()
}

fn is_pattern(cell: &[u8]) -> bool {
    !cell.is_empty() && cell.iter().all(|&letter| bases_of(letter) != 0) && !names_nucleic_acid(cell)
}

/// Whether `cell` is a pattern, or one with a typing error. That must be reported, and not skipped as a title.
fn is_meant_as_pattern(cell: &[u8]) -> bool {
    let quarters = if has_mixed_case(cell) || cell.contains(&b' ') { 3 } else { 2 };
    is_pattern(cell)
        || (!cell.is_empty() && 4 * plain_letters(cell) >= quarters * cell.len() && !is_pattern_title(cell))
}

/// Whether the `first` pattern of a list without a title differs from the `others` as a word would.
fn may_be_title<'a>(first: &[u8], mut others: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let is_cased_apart = has_mixed_case(first) && !others.clone().any(has_mixed_case);
    let is_short_and_vague =
        plain_letters(first) < first.len() && others.clone().all(|other| other.len() >= 2 * first.len());
    first.len() <= LONGEST_WORD
        && is_pattern(first)
        && (is_cased_apart || is_short_and_vague)
        && others.next().is_some()
}

/// The rows above the patterns that `column` would hold, and whether the last of them is the column's title.
fn title_rows(rows: &[TableRow], column: usize) -> (usize, bool) {
    // A title of the whole list, such as "KRAS", may stand above that of the column.
    let is_certain =
        |cell: &[u8]| is_meant_as_pattern(cell) && (cell.len() > LONGEST_WORD || plain_letters(cell) == cell.len());
    let certain = rows.iter().position(|row| is_certain(row.cell(column)));
    let first = rows.iter().position(|row| is_meant_as_pattern(row.cell(column)));
    let above = &rows[..certain.or(first).unwrap_or(1).min(rows.len())];
    match above.iter().rposition(|row| is_pattern_title(row.cell(column))) {
        Some(title) => (title + 1, true),
        None => (first.unwrap_or(0), false),
    }
}

/// The column of the patterns, which is the only one that has mostly patterns, or a pattern's title, or mostly plain bases.
fn pattern_column(rows: &[TableRow]) -> Result<usize> {
    let most_are = |column: usize, test: &dyn Fn(&[u8]) -> bool| {
        let cells = rows[title_rows(rows, column).0..].iter().map(|row| row.cell(column));
        cells.clone().any(test) && 2 * cells.clone().filter(|cell| test(cell)).count() >= cells.len()
    };
    let tests: [&dyn Fn(usize) -> bool; 4] = [
        &|column| most_are(column, &is_meant_as_pattern),
        &|column| most_are(column, &is_pattern),
        &|column| title_rows(rows, column).1,
        &|column| most_are(column, &|cell| !cell.is_empty() && plain_letters(cell) == cell.len()),
    ];
    let is_used = |&column: &usize| rows.iter().any(|row| !row.cell(column).is_empty());
    let mut columns: Vec<_> = (0..rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)).filter(is_used).collect();
    for test in tests {
        if columns.iter().any(|&column| test(column)) {
            columns.retain(|&column| test(column));
        }
    }
    match columns[..] {
        [first, second, ..] if most_are(first, &is_meant_as_pattern) => bail!(
            "columns {} and {} may both be the patterns; give only the right one the title \"pattern\", or remove the other",
            first + 1,
            second + 1
        ),
        _ => Ok(columns.first().copied().unwrap_or(0)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListFormat {
    /// None if each line is just a pattern.
    pub delimiter: Option<u8>,
    pub pattern_column: usize,
    pub name_column: Option<usize>,
    /// The lines up to this one are titles.
    pub last_title_line: usize,
    /// Whether the last title is a known one for patterns.
    pub has_known_title: bool,
}

impl ListFormat {
    /// `start` is the first lines of the list.
    pub fn of(start: &[u8]) -> Result<ListFormat> {
        let sample = |delimiter| rows(start, delimiter).take(SAMPLED_ROWS).collect::<Vec<_>>();
        let split_rows = |delimiter: &u8| sample(*delimiter).iter().filter(|row| row.cells.len() > 1).count();
        let delimiter = DELIMITERS.into_iter().rev().max_by_key(split_rows).expect("there are some");
        let rows = sample(delimiter);
        let pattern_column = pattern_column(&rows)?;
        let (titles, has_known_title) = title_rows(&rows, pattern_column);
        let (titles, patterns) = rows.split_at(titles);
        if let [first, others @ ..] = patterns {
            let cell = first.cell(pattern_column);
            ensure!(
                has_known_title || !may_be_title(cell, others.iter().map(|row| row.cell(pattern_column))),
                "{} in line {} may be a title or a pattern; remove it if it is a title, and otherwise put the title \"pattern\" above it",
                quote(cell),
                first.line
            );
        }
        let columns =
            (0..rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)).filter(|&column| column != pattern_column);
        let mut filled = columns.filter(|&column| patterns.iter().any(|row| !row.cell(column).is_empty()));
        let titled = filled.clone().find(|&column| titles.last().is_some_and(|row| is_name_title(row.cell(column))));
        let has_bare_return = memchr::memchr_iter(b'\r', start).any(|at| start.get(at + 1) != Some(&b'\n'));
        let is_table = split_rows(&delimiter) > 0 || memchr::memchr(b'"', start).is_some() || has_bare_return;
        Ok(ListFormat {
            delimiter: is_table.then_some(delimiter),
            pattern_column,
            name_column: titled.or_else(|| filled.next()),
            last_title_line: titles.last().map_or(0, |row| row.line),
            has_known_title,
        })
    }
}
