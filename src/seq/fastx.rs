//! Parses FASTQ and FASTA reads, wrapped or not, and refuses damage.

use anyhow::{Result, anyhow, bail, ensure};

use super::alphabet::{any_fails, is_line_of_bases, is_sequence_letter, misplaced};
use super::chunks::ChunkReader;
use super::contigs::split_title;
use super::raw_read::RawRead;
use crate::support::quote;

pub const MAX_TITLE_BYTES: usize = 1 << 20;
const RECOPY: &str = "the file is truncated or damaged; copy it again";

/// Appends a sequence line's letters, leaving out blanks.
#[cold]
fn append_untidy(letters: &mut Vec<u8>, line: &[u8]) -> Result<()> {
    for &byte in line.iter().filter(|byte| !matches!(byte, b' ' | b'\t')) {
        // SOLiD writes one base of primer, or none, and then a digit for each colour.
        let is_colour = (b'0'..=b'3').contains(&byte) && letters.iter().skip(1).all(|&letter| letter == b'.');
        ensure!(!is_colour, "this is a colour-space (SOLiD) read, which bwa 0.6 and later do not align either");
        ensure!(is_sequence_letter(byte), misplaced(byte));
        letters.push(byte);
    }
    Ok(())
}

pub struct FastxParser {
    reader: ChunkReader,
    /// '@' or '>', once the first record has been seen.
    marker: Option<u8>,
    /// A record with more is refused.
    most_bases: usize,
    /// Whether there was text above the first record.
    pub skipped_text: bool,
}

impl FastxParser {
    pub fn new(reader: ChunkReader, most_bases: usize) -> Self {
        FastxParser { reader, marker: None, most_bases, skipped_text: false }
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.bytes_read()
    }

    pub fn line_number(&self) -> u64 {
        self.reader.line_number
    }

    /// Reads the next record's title. Only FASTA may have text above it: in FASTQ that is a lost read.
    #[inline(always)]
    fn title(&mut self, read: &mut RawRead) -> Result<bool> {
        let mut skipped = 0;
        let mut has_skipped_bases = false;
        while let Some(line) = self.reader.line(MAX_TITLE_BYTES)? {
            match (line, self.marker) {
                ([first @ (b'@' | b'>'), title @ ..], marker) if marker.is_none_or(|marker| marker == *first) => {
                    ensure!(skipped == 0 || *first == b'>', "there is text above the first '@'; the start of {RECOPY}");
                    ensure!(
                        !has_skipped_bases,
                        "there are bases above the first '>'; give them a title, or remove them"
                    );
                    ensure!(memchr::memchr(b'\r', title).is_none(), misplaced(b'\r'));
                    ensure!(
                        title.len() < MAX_TITLE_BYTES,
                        "the title is over the limit of 1 MiB; check the file's line breaks"
                    );
                    let (name, comment) = split_title(title);
                    read.name.extend_from_slice(name);
                    read.comment.extend_from_slice(comment.unwrap_or_default());
                    self.marker = Some(*first);
                    self.skipped_text |= skipped > 0;
                    return Ok(true);
                }
                _ if line.trim_ascii().is_empty() => {}
                (_, None) if skipped + line.len() <= MAX_TITLE_BYTES => {
                    skipped += line.len();
                    has_skipped_bases |= is_line_of_bases(line);
                }
                (_, None) => {
                    skipped = 1;
                    break;
                }
                _ => bail!("expected a title starting with '@', found {}; {RECOPY}", quote(line)),
            }
        }
        ensure!(skipped == 0, "no line starts with '@' or '>', so this is neither FASTQ nor FASTA");
        Ok(false)
    }

    #[inline(always)]
    fn sequence(&mut self, read: &mut RawRead) -> Result<()> {
        let is_fastq = self.marker == Some(b'@');
        let end = if is_fastq { b'+' } else { b'>' };
        while self.reader.peek()?.is_some_and(|next| next != end) {
            self.reader.line_number += 1;
            let mut line_bytes = 0;
            // A line may be a whole chromosome, so it is taken in parts.
            loop {
                let (part, is_last) = self.reader.part_of_line()?;
                let text = part.strip_suffix(b"\r").unwrap_or(part);
                let awaits_line_feed = !is_last && text.len() < part.len();
                if any_fails(text, is_sequence_letter) {
                    ensure!(
                        !is_fastq || line_bytes > 0 || !text.starts_with(b"@"),
                        "the record has no '+' line and no qualities; {RECOPY}"
                    );
                    append_untidy(&mut read.letters, text)?;
                } else {
                    read.letters.extend_from_slice(text);
                }
                line_bytes += text.len();
                ensure!(
                    read.letters.len().max(line_bytes / 2) <= self.most_bases,
                    "the read is over the limit of {} bases; filter such reads out",
                    self.most_bases
                );
                if is_last {
                    break;
                }
                ensure!(!awaits_line_feed || self.reader.peek()?.is_none_or(|next| next == b'\n'), misplaced(b'\r'));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn qualities(&mut self, read: &mut RawRead) -> Result<()> {
        let plus = self
            .reader
            .line(MAX_TITLE_BYTES)?
            .ok_or_else(|| anyhow!("the record ends before its qualities; {RECOPY}"))?;
        ensure!(plus.len() <= MAX_TITLE_BYTES, "the '+' line is over the limit of 1 MiB; check the file's line breaks");
        while read.qualities.len() < read.letters.len() {
            let Some(line) = self.reader.line(2 * self.most_bases)? else { break };
            let blanks = line.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            read.qualities.extend_from_slice(&line[..line.len() - blanks]);
        }
        let bases = read.letters.len();
        let qualities = read.qualities.len();
        ensure!(bases == qualities, "the qualities do not match the {bases} bases in length; {RECOPY}");
        ensure!(
            !any_fails(&read.qualities, |byte| byte.wrapping_sub(b'!') <= b'~' - b'!'),
            "a quality is not a character from '!' to '~'; {RECOPY}"
        );
        Ok(())
    }

    /// Fills the cleared `read` with the next record, if there is one.
    #[inline(always)]
    pub fn next(&mut self, read: &mut RawRead) -> Result<bool> {
        if !self.title(read)? {
            return Ok(false);
        }
        self.sequence(read)?;
        if self.marker == Some(b'@') {
            self.qualities(read)?;
        }
        Ok(true)
    }
}
