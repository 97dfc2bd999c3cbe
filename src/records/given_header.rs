//! The header lines of `-H`, which count against the host budget.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::header::header_lines;
use crate::support::budget::{Budget, Kept};
use crate::support::quote;

/// The text as it is kept here, in the run's header, with CRAM's checksums, and twice in BAM's or CRAM's framing.
const COPIES: u64 = 5;
/// The checks keep two entries for a line, in hash tables that may be less than half full: an ID and its line or library.
const TABLE_BYTES_PER_LINE: u64 = 2 * 3 * size_of::<(&str, &str)>() as u64;
/// BAM and CRAM hold a header's length in a signed 32-bit integer.
const MAX_BYTES: u64 = i32::MAX as u64;
/// bwa takes lines of up to 64 KiB.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct GivenHeader {
    /// Each line ends in a line feed.
    text: String,
    bytes: u64,
    lines: u64,
    tidies_lines: bool,
    kept: Kept,
    host: Arc<Budget>,
}

impl GivenHeader {
    /// Each argument is a line that starts with @, or names a file. Lines that pass the budget are only counted: the job's
    /// next `require` then refuses it, and names a budget that is enough for all.
    ///
    /// bwa expands `\t` in every line, which breaks an earlier run's @PG line if its command has a read group.
    /// With `tidies_lines`, a @PG line that has real tabs is taken as it is, and blanks at the end of any line are dropped.
    pub fn read(arguments: &[String], tidies_lines: bool, host: &Arc<Budget>) -> Result<GivenHeader> {
        let (kept, host) = (host.keep(0), Arc::clone(host));
        let mut header = GivenHeader { text: String::new(), bytes: 0, lines: 0, tidies_lines, kept, host };
        for argument in arguments {
            match argument.starts_with('@') {
                true => argument.lines().try_for_each(|line| header.push(line)).context("-H")?,
                false => header.read_file(argument).with_context(|| format!("-H {argument}"))?,
            }
        }
        Ok(header)
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> + Clone {
        self.text.lines()
    }

    fn push(&mut self, text: &str) -> Result<()> {
        let text = if self.tidies_lines { text.trim_end_matches(' ') } else { text };
        let is_literal = self.tidies_lines && text.starts_with("@PG\t");
        for line in header_lines(&if is_literal { text.replace('\\', r"\\") } else { text.into() })? {
            self.bytes += line.len() as u64 + 1;
            self.lines += 1;
            ensure!(self.bytes <= MAX_BYTES, "the header passes 2 GiB, which BAM cannot hold; give fewer lines");
            self.kept.raise_to(COPIES * self.bytes + TABLE_BYTES_PER_LINE * self.lines);
            if self.host.fits(0) {
                self.text.extend([&line, "\n"]);
            }
        }
        Ok(())
    }

    /// As in bwa, lines that do not start with @ are skipped, so the file may be a whole SAM file.
    fn read_file(&mut self, path: &str) -> Result<()> {
        let mut file = BufReader::new(File::open(path).context("cannot read the header lines")?);
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            if file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            ensure!(
                !bytes.contains(&0),
                "this is not plain text; save it as UTF-8 without compression, or pass <(samtools view -H FILE)"
            );
            let is_whole = bytes.ends_with(b"\n") || (bytes.len() as u64) < MAX_LINE_BYTES;
            let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            if line.starts_with(b"@") {
                ensure!(is_whole, "line {number} is longer than 1 MiB; shorten it");
                let text = str::from_utf8(line).with_context(|| format!("line {number} is not UTF-8; save it so"))?;
                self.push(text.trim_end_matches(['\r', '\n'])).with_context(|| format!("line {number}"))?;
                continue;
            }
            ensure!(
                !matches!(line.trim_ascii_start(), [b'@', ..] | [b'"', b'@', ..]),
                "line {number} has something before its '@', as in {}; remove that",
                quote(line.trim_ascii_end())
            );
            if !is_whole {
                file.skip_until(b'\n')?;
            }
        }
        Ok(())
    }
}
