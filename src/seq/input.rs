//! Opens a file or a pipe, and yields its bytes in chunks, decompressed according to its first bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::bgzf;
use crate::support::lock;
use crate::support::pipeline::{Stream, ahead, generate};

const CHUNK_BYTES: usize = 2 << 20;

/// The size and the CRC-32 of a file as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub size: u64,
    pub checksum: u32,
}

struct Digesting(File, Arc<Mutex<Summary>>);

impl Read for Digesting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let digest = &mut lock(&self.1).digest;
        let mut hasher = crc32fast::Hasher::new_with_initial(digest.checksum);
        hasher.update(&buffer[..count]);
        *digest = Digest { size: digest.size + count as u64, checksum: hasher.finalize() };
        Ok(count)
    }
}

/// Opens `path`, or standard input for `-`, and gives the name to use in messages.
pub fn open_file(path: &Path) -> Result<(File, String)> {
    if path == Path::new("-") {
        let input = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned();
        return Ok((input.context("standard input is closed")?.into(), "standard input".into()));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok((file, path.display().to_string()))
}

pub(super) fn damaged(error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if error.raw_os_error().is_some() => error.into(),
        ErrorKind::UnexpectedEof => anyhow!("the compressed data is truncated; copy or download the file again"),
        _ => anyhow!("the compressed data is damaged ({error}); copy or download the file again"),
    }
}

pub(super) fn chunks_of(mut reader: impl Read + Send + 'static) -> Stream<Vec<u8>> {
    generate(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map_err(damaged)?;
        Ok((!chunk.is_empty()).then_some(chunk))
    })
}

/// What a file is that starts like this, if it is something that is not read.
fn foreign_kind(start: &[u8]) -> Option<&'static str> {
    let kinds: [(&[&[u8]], &str); 7] = [
        (&[b"BZh"], "compressed with bzip2; pass it through `bzcat`"),
        (&[b"\xfd7zXZ\0"], "compressed with xz; pass it through `xzcat`"),
        (&[b"PK\x03\x04"], "a zip archive; unpack it"),
        (&[b"\x1f\x8b", b"\x28\xb5\x2f\xfd"], "compressed twice; decompress it once"),
        (
            &[b"\xff\xfe", b"\xfe\xff", b">\0", b"\0>", b"@\0", b"\0@"],
            "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`",
        ),
        (&[b"LOCUS ", b"ID   "], "a GenBank or EMBL file; convert it to FASTA"),
        (&[b"CRAM", b"@HD\tVN:", b"@SQ\tSN:"], "a SAM or CRAM file; convert it with `samtools fastq`"),
    ];
    kinds.iter().find(|(marks, _)| marks.iter().any(|mark| start.starts_with(mark))).map(|kind| kind.1)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Bgzf,
    Stream,
}

/// What is known of a file once its chunks have ended.
#[derive(Default)]
pub struct Summary {
    pub digest: Digest,
    /// Where each BGZF block after the first starts, in the file and in the text.
    pub blocks: Vec<[u64; 2]>,
}

pub struct Input {
    pub name: String,
    /// Never empty. An error does not name the file.
    pub chunks: Stream<Vec<u8>>,
    pub is_bam: bool,
    pub compression: Option<Compression>,
    /// Those of a byte-order mark.
    pub skipped_bytes: usize,
    pub summary: Arc<Mutex<Summary>>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Input> {
        let (file, name) = open_file(path)?;
        Input::start(file, name.clone()).context(name)
    }

    fn start(file: File, name: String) -> Result<Input> {
        let summary = Arc::default();
        let mut magic = Vec::new();
        let mut file = Digesting(file, Arc::clone(&summary));
        file.by_ref().take(bgzf::HEADER_BYTES as u64).read_to_end(&mut magic)?;
        let raw = BufReader::with_capacity(1 << 18, Cursor::new(magic.clone()).chain(file));
        let (mut chunks, compression) = match magic[..] {
            _ if bgzf::block_size(&magic).is_some() => {
                (bgzf::chunks(raw, Arc::clone(&summary)), Some(Compression::Bgzf))
            }
            [0x1f, 0x8b, ..] => (chunks_of(MultiGzDecoder::new(raw)), Some(Compression::Stream)),
            // A frame, or the skippable frame that pzstd starts with.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                (chunks_of(zstd::Decoder::with_buffer(raw)?), Some(Compression::Stream))
            }
            _ => (chunks_of(raw), None),
        };
        // The first chunk holds enough to tell what the file is, however it was compressed.
        let mut first = chunks.next().transpose()?.unwrap_or_default();
        while first.len() < CHUNK_BYTES / 2
            && let Some(chunk) = chunks.next().transpose()?
        {
            first.extend(chunk);
        }
        if let Some(kind) = foreign_kind(&first) {
            bail!("this is {kind}");
        }
        let skipped_bytes = first.drain(..if first.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 }).count();
        let is_bam = first.starts_with(b"BAM\x01");
        let chunks = Box::new(ahead((!first.is_empty()).then_some(Ok(first)).into_iter().chain(chunks), 4));
        Ok(Input { name, chunks, is_bam, compression, skipped_bytes, summary })
    }
}

/// Reads a stream of chunks by lines or by counted bytes.
pub(super) struct ChunkReader {
    chunks: Stream<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
    /// Holds a line that spans chunks.
    joined: Vec<u8>,
    pub line_number: u64,
}

impl ChunkReader {
    pub fn new(chunks: Stream<Vec<u8>>) -> Self {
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
            self.position = self.position + piece;
            count = count - piece;
        }
        Ok(count == 0)
    }
}
