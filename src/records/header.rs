//! Single header lines as users write them, with bwa's escapes.

use anyhow::{Context, Result, ensure};

use crate::support::quote;

const CONTROL_CHARACTER: &str = "a read group cannot hold a line break or another control character";

#[derive(Clone)]
pub struct ReadGroup {
    pub line: String,
    pub id: String,
}

/// Reads the escapes of a header line as bwa does.
fn unescape(text: &str) -> String {
    let mut line = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        line.push(match (character == '\\').then(|| characters.next()) {
            None => character,
            Some(Some('t')) => '\t',
            Some(Some('\\')) => '\\',
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            // bwa drops an escape that it does not know.
            Some(_) => continue,
        });
    }
    line
}

fn is_printable(line: &str) -> bool {
    line.chars().all(|character| character == '\t' || !character.is_control())
}

/// The value of a header line's first field with that two-letter `name`.
pub fn field_of<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split('\t').skip(1).find_map(|field| field.strip_prefix(name)?.strip_prefix(':'))
}

/// The header lines in `text`, in which `\t` stands for a tab and `\n` for a line break.
pub fn header_lines(text: &str) -> Result<Vec<String>> {
    let check = |line: &str| {
        ensure!(
            line.starts_with('@') && is_printable(line),
            "{} is no header line: each starts with '@', and has no control character but tabs",
            quote(line.as_bytes())
        );
        Ok(line.into())
    };
    unescape(text).lines().map(check).collect()
}

impl ReadGroup {
    /// Parses mem's `-R`. bwa expands the escapes of the header line twice, but those of the ID in the RG tags only once.
    pub fn parse_for_mem(text: &str) -> Result<ReadGroup> {
        let group = ReadGroup::parse(text)?;
        let line = unescape(&group.line);
        ensure!(is_printable(&line), CONTROL_CHARACTER);
        Ok(ReadGroup { line, ..group })
    }

    /// Parses `-r`, in which `\t` stands for a tab.
    pub fn parse(text: &str) -> Result<ReadGroup> {
        ensure!(!text.contains('\t'), r"a read group cannot hold a real tab; write \t, in single quotes");
        let line = unescape(text);
        ensure!(is_printable(&line), CONTROL_CHARACTER);
        let fields = line
            .strip_prefix("@RG\t")
            .context(r"a read group starts with '@RG\t', as in '@RG\tID:lane1\tSM:sample'")?;
        let id =
            fields.split('\t').find_map(|field| field.strip_prefix("ID:")).filter(|id| (1..256).contains(&id.len()));
        let id = id.context("a read group needs an ID field of 1 to 255 bytes")?.into();
        Ok(ReadGroup { line, id })
    }
}
