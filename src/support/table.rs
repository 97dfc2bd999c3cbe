//! Tables as spreadsheets save them: with tabs, commas or semicolons, quotes, and empty rows.

pub const DELIMITERS: [u8; 3] = *b"\t,;";

pub struct TableRow {
    /// From 1.
    pub line: usize,
    /// Without the blanks around them.
    pub cells: csv::ByteRecord,
}

impl TableRow {
    /// A cell past the end of the row is empty.
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).unwrap_or_default()
    }
}

/// The rows of `text` that are not empty.
pub fn rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = TableRow> {
    let mut options = csv::ReaderBuilder::new();
    options.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut counted = 0;
    let mut line = 1;
    let row = move |cells: csv::Result<csv::ByteRecord>| {
        let cells = cells.expect("any bytes in memory are rows");
        // The library puts the start of a record before the line ends that it skips.
        let skipped = cells.position().map_or(0, |position| position.byte() as usize);
        let start = skipped + text[skipped..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        line += memchr::memchr2_iter(b'\n', b'\r', &text[counted..start])
            .filter(|at| !text[counted + at..].starts_with(b"\r\n"))
            .count();
        counted = start;
        TableRow { line, cells }
    };
    options.from_reader(text).into_byte_records().map(row).filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// A column's title without its letter case and punctuation, so that "Reads 1" is reads1.
pub fn plain_title(title: &[u8]) -> String {
    let letters = String::from_utf8_lossy(title).to_lowercase();
    letters.chars().filter(|letter| letter.is_alphanumeric()).collect()
}
