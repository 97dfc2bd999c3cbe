//! A file's bytes in chunks, and reading them by lines.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, anyhow};

use crate::support::digest::Digest;
use crate::support::pipeline::{TryIter, generate};

pub const CHUNK_BYTES: usize = 2 << 20;

/// What is known of a file once its chunks have ended.
#[derive(Default)]
pub struct Summary {
    pub digest: Digest,
    /// Where each BGZF block after the first starts, in the file and in the text.
    pub blocks: Vec<[u64; 2]>,
}

pub fn damaged(error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if error.raw_os_error().is_some() => error.into(),
        ErrorKind::UnexpectedEof => anyhow!("the compressed data is truncated; copy or download the file again"),
        _ => anyhow!("the compressed data is damaged ({error}); copy or download the file again"),
    }
}

pub fn chunks_of(mut reader: impl Read + Send + 'static) -> TryIter<Vec<u8>> {
    generate(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map_err(damaged)?;
        Ok((!chunk.is_empty()).then_some(chunk))
    })
}

/// Reads a stream of chunks by lines or by counted bytes.
pub struct ChunkReader {
    chunks: TryIter<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
    /// Holds a line that spans chunks.
    joined: Vec<u8>,
    pub line_number: u64,
}

impl ChunkReader {
    pub fn new(chunks: TryIter<Vec<u8>>) -> Self {
        ChunkReader { chunks, chunk: Vec::new(), position: 0, joined: Vec::new(), line_number: 0 }
    }

    /// The next byte, which stays unread.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        if self.position == self.chunk.len() {
            self.chunk = self.chunks.next().transpose()?.unwrap_or_default();
            self.position = 0;
        }
        Ok(self.chunk.get(self.position).copied())
    }

    /// The next line without its LF or CRLF, or the first `limit` bytes and more of a longer one.
    #[inline]
    pub fn line(&mut self, limit: usize) -> Result<Option<&[u8]>> {
        if self.peek()?.is_none() {
            return Ok(None);
        }
        self.line_number += 1;
        let start = self.position;
        let line = match memchr::memchr(b'\n', &self.chunk[start..]) {
            Some(length) => {
                self.position += length + 1;
                &self.chunk[start..start + length]
            }
            None => self.spanning_line(limit)?,
        };
        Ok(Some(line.strip_suffix(b"\r").unwrap_or(line)))
    }

    #[cold]
    fn spanning_line(&mut self, limit: usize) -> Result<&[u8]> {
        self.joined.clear();
        while self.joined.len() <= limit.saturating_add(1) && self.peek()?.is_some() {
            let rest = &self.chunk[self.position..];
            let end = memchr::memchr(b'\n', rest);
            self.joined.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            self.position += end.map_or(rest.len(), |end| end + 1);
            if end.is_some() {
                break;
            }
        }
        Ok(&self.joined)
    }

    /// Hands the next `count` bytes to `take`, in pieces. Returns false if the input ends first.
    pub fn bytes(&mut self, mut count: usize, mut take: impl FnMut(&[u8])) -> Result<bool> {
        while count > 0 && self.peek()?.is_some() {
            let piece = count.min(self.chunk.len() - self.position);
            take(&self.chunk[self.position..][..piece]);
            self.position += piece;
            count -= piece;
        }
        Ok(count == 0)
    }
}
