//! Opens a file or a pipe, and yields its bytes in chunks, decompressed according to its first bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;

use super::bgzf;
use super::chunks::{CHUNK_BYTES, Summary, chunks_of};
use crate::support::lock;
use crate::support::pipeline::{TryIter, ahead};

struct Digesting(File, Arc<Mutex<Summary>>);

impl Read for Digesting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        lock(&self.1).digest.extend(&buffer[..count]);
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

pub struct Input {
    pub name: String,
    /// Never empty. An error does not name the file.
    pub chunks: TryIter<Vec<u8>>,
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
