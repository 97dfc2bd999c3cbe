//! A list of FASTA files, one on each line, which a taxon may follow.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::input::open_file;
use super::lines::{unquoted, whole_number};
use crate::support::declined::declined;
use crate::support::memory::GIB;
use crate::support::quote;

const SEPARATORS: &[u8] = b"\t ,;";
const MAX_BYTES: u64 = GIB;

pub struct FileList {
    pub name: String,
    pub files: Vec<ListedFile>,
    pub has_blank_lines: bool,
}

pub struct ListedFile {
    pub path: PathBuf,
    pub line: usize,
    pub taxon: Option<u64>,
}

/// A path may hold any separator, so it is the longest start of the line that names a file.
fn parse_line(text: &[u8], line: usize) -> Result<ListedFile> {
    let ends = (1..=text.len()).rev().filter(|&end| text.get(end).is_none_or(|next| SEPARATORS.contains(next)));
    let mut splits = ends.map(|end| (Path::new(OsStr::from_bytes(unquoted(&text[..end]))), &text[end..]));
    let (path, rest) =
        splits.find(|(path, _)| path.metadata().is_ok_and(|file| !file.is_dir())).with_context(|| {
            format!("{} names no file; give one on each line, with a path from the current folder", quote(text))
        })?;
    // Only the separator after the path ends the taxon, so that `1,280` is not read as 1.
    let separator = rest.trim_ascii_start().first().filter(|byte| SEPARATORS.contains(byte));
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || Some(byte) == separator;
    let second = rest.split(is_separator).find(|field| !field.is_empty());
    Ok(ListedFile { path: path.into(), line, taxon: second.map(unquoted).and_then(whole_number) })
}

impl FileList {
    pub fn read(path: &Path) -> Result<FileList> {
        let (file, name) = open_file(path)?;
        let mut text = Vec::new();
        file.take(MAX_BYTES + 1).read_to_end(&mut text).with_context(|| format!("cannot read {name}"))?;
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
        ensure!(
            text.len() as u64 <= MAX_BYTES && !text.starts_with(b">") && !text.contains(&0),
            "{name} is not a list of files; save it as plain UTF-8 text, with a path on each line"
        );
        let lines = (1..).zip(text.split(|&byte| byte == b'\n'));
        let lines =
            lines.flat_map(|(line, text)| text.split(|&byte| byte == b'\r').map(move |text| (line, text.trim_ascii())));
        let is_data = |text: &[u8]| !text.starts_with(b"#") && text.iter().any(|byte| !SEPARATORS.contains(byte));
        let files = lines
            .filter(|(_, text)| is_data(text))
            .map(|(line, text)| parse_line(text, line).with_context(|| format!("{name}: line {line}")))
            .collect::<Result<Vec<_>>>()
            .map_err(declined)?;
        ensure!(!files.is_empty(), "{name} lists no file");
        Ok(FileList { name, has_blank_lines: files.len() < text.split_inclusive(|&byte| byte == b'\n').count(), files })
    }
}
