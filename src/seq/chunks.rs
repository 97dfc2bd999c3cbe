//! A file's bytes in chunks, and reading them by lines.

use std::io::{self, BufRead, Cursor, ErrorKind, Read};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};

use crate::support::digest::Digest;
use crate::support::lock;
use crate::support::pipeline::{TryIter, ahead, generate};

/// What is known of a file so far.
#[derive(Default)]
pub struct Summary {
    /// The checksum of the bytes that have been read.
    pub digest: Digest,
    /// The size of the whole file, unless it is a pipe.
    pub size: Option<u64>,
    /// The compressed bytes that have been inflated, and the bytes of text that they gave.
    pub inflated: [u64; 2],
    /// In CRAM, the bytes that have been decoded, and the bytes of BAM that they gave.
    pub decoded: [u64; 2],
    /// If asked for, where each BGZF block after the first starts, in the file and in the text.
    pub blocks: Option<Vec<[u64; 2]>>,
}

impl Summary {
    /// About how many bytes of text the whole file holds.
    pub fn expected_text(&self) -> Option<f64> {
        let growth = |[stored, text]: [u64; 2]| text.max(1) as f64 / stored.max(1) as f64;
        Some(self.size? as f64 * growth(self.inflated) * growth(self.decoded))
    }
}

pub fn damaged(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::OutOfMemory => anyhow!("{error}"),
        _ if error.raw_os_error().is_some() => error.into(),
        ErrorKind::UnexpectedEof => anyhow!("the compressed data is truncated; copy or download the file again"),
        _ => anyhow!("the compressed data is damaged ({error}); copy or download the file again"),
    }
}

pub fn chunks_of(
    mut reader: impl Read + Send + 'static,
    size: usize,
    summary: Arc<Mutex<Summary>>,
) -> TryIter<Vec<u8>> {
    generate(move || {
        let mut chunk = Vec::with_capacity(size);
        reader.by_ref().take(size as u64).read_to_end(&mut chunk).map_err(damaged)?;
        let mut summary = lock(&summary);
        summary.inflated = [summary.digest.size, summary.inflated[1] + chunk.len() as u64];
        Ok((!chunk.is_empty()).then_some(chunk))
    })
}

/// Reads a file on a thread of its own, so that the one core that inflates it does not wait for the writer of a pipe.
pub struct ReadAhead {
    pieces: TryIter<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
}

impl ReadAhead {
    /// About ten of the `file`'s buffers are held.
    pub fn new(mut file: impl BufRead + Send + 'static) -> ReadAhead {
        let pieces = std::iter::from_fn(move || {
            let piece = file.fill_buf().map(<[u8]>::to_vec);
            file.consume(piece.as_ref().map_or(0, Vec::len));
            (!piece.as_ref().is_ok_and(Vec::is_empty)).then_some(Ok(piece))
        });
        ReadAhead { pieces: ahead(pieces, 8), piece: Cursor::default() }
    }
}

impl BufRead for ReadAhead {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.piece.fill_buf()?.is_empty()
            && let Some(piece) = self.pieces.next()
        {
            // The outer error says that the thread did not start.
            self.piece = Cursor::new(piece.map_err(|error| io::Error::new(ErrorKind::OutOfMemory, error))??);
        }
        self.piece.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.piece.consume(count);
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.piece.read(buffer)
    }
}

/// Reads a stream of chunks by lines or by counted bytes.
pub struct ChunkReader {
    chunks: TryIter<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
    /// Holds a line that spans chunks.
    joined: Vec<u8>,
    pub line_number: u64,
    /// The bytes of the chunks before this one.
    earlier: u64,
}

impl ChunkReader {
    pub fn new(chunks: TryIter<Vec<u8>>) -> Self {
        ChunkReader { chunks, chunk: Vec::new(), position: 0, joined: Vec::new(), line_number: 0, earlier: 0 }
    }

    pub fn bytes_read(&self) -> u64 {
        self.earlier + self.position as u64
    }

    /// The bytes that have not been read.
    pub fn into_rest(mut self) -> TryIter<Vec<u8>> {
        self.chunk.drain(..self.position);
        Box::new((!self.chunk.is_empty()).then_some(Ok(self.chunk)).into_iter().chain(self.chunks))
    }

    /// The part of the current line that is in this chunk, and whether the line ends there. A final CR stays.
    #[inline]
    pub fn part_of_line(&mut self) -> Result<(&[u8], bool)> {
        let at_end = self.peek()?.is_none();
        let rest = &self.chunk[self.position..];
        let length = memchr::memchr(b'\n', rest);
        self.position += length.map_or(rest.len(), |length| length + 1);
        Ok((&rest[..length.unwrap_or(rest.len())], at_end || length.is_some()))
    }

    /// The next byte, which stays unread.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<u8>> {
        if self.position == self.chunk.len() {
            self.earlier += self.chunk.len() as u64;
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
