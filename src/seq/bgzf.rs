//! Inflates BGZF, whose gzip members state their own sizes, on all cores.

use std::io::{BufRead, Cursor, Read};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use flate2::bufread::MultiGzDecoder;

use super::chunks::{Summary, chunks_of, damaged};
use crate::support::lock;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

pub const HEADER_BYTES: usize = 18;
/// A block inflates to 64 KiB at most.
const MAX_BLOCK: usize = 1 << 16;
const BLOCKS_PER_CHUNK: usize = 32;

/// The size of the whole block that starts with `header`, if that is a BGZF header.
pub fn block_size(header: &[u8]) -> Option<usize> {
    match *header {
        [0x1f, 0x8b, 8, 4, _, _, _, _, _, _, 6, 0, b'B', b'C', 2, 0, low, high] => {
            Some(usize::from(u16::from_le_bytes([low, high])) + 1).filter(|&size| size >= HEADER_BYTES + 8)
        }
        _ => None,
    }
}

enum Members {
    Blocks(Vec<u8>),
    /// From an ordinary gzip member that follows the blocks.
    Inflated(Vec<u8>),
}

struct Splitter<R> {
    reader: Option<R>,
    rest: Option<TryIter<Vec<u8>>>,
    after_end_marker: bool,
    /// Where the next block starts, in the file and in the text.
    offsets: [u64; 2],
    summary: Arc<Mutex<Summary>>,
}

impl<R: BufRead + Send + 'static> Splitter<R> {
    fn next(&mut self) -> Result<Option<Members>> {
        let Some(mut reader) = self.reader.take() else {
            return Ok(self.rest.as_mut().and_then(Iterator::next).transpose()?.map(Members::Inflated));
        };
        let mut blocks = Vec::new();
        for _ in 0..BLOCKS_PER_CHUNK {
            let start = blocks.len();
            reader.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut blocks)?;
            let Some(size) = block_size(&blocks[start..]) else {
                let header = blocks.split_off(start);
                if header.is_empty() {
                    ensure!(
                        self.after_end_marker,
                        "the BGZF data is truncated, for it has no end marker; copy or download the file again"
                    );
                } else {
                    self.rest = Some(chunks_of(MultiGzDecoder::new(Cursor::new(header).chain(reader))));
                }
                return Ok(Some(Members::Blocks(blocks)));
            };
            blocks.resize(start + size, 0);
            reader.read_exact(&mut blocks[start + HEADER_BYTES..]).map_err(damaged)?;
            let inflated: u32 = bytemuck::pod_read_unaligned(&blocks[blocks.len() - 4..]);
            self.after_end_marker = inflated == 0;
            lock(&self.summary).blocks.extend((inflated > 0 && self.offsets[0] > 0).then_some(self.offsets));
            self.offsets = [self.offsets[0] + size as u64, self.offsets[1] + u64::from(inflated)];
        }
        self.reader = Some(reader);
        Ok(Some(Members::Blocks(blocks)))
    }
}

fn inflate(members: Members) -> Result<Vec<u8>> {
    match members {
        Members::Blocks(blocks) if !blocks.is_empty() => {
            let limit = BLOCKS_PER_CHUNK * MAX_BLOCK;
            let mut chunk = Vec::with_capacity(limit + 1);
            MultiGzDecoder::new(&blocks[..]).take(limit as u64 + 1).read_to_end(&mut chunk).map_err(damaged)?;
            ensure!(chunk.len() <= limit, "a BGZF block is larger than the format allows; compress the file again");
            Ok(chunk)
        }
        Members::Blocks(chunk) | Members::Inflated(chunk) => Ok(chunk),
    }
}

pub fn chunks(reader: impl BufRead + Send + 'static, summary: Arc<Mutex<Summary>>) -> TryIter<Vec<u8>> {
    let mut splitter = Splitter { reader: Some(reader), rest: None, after_end_marker: false, offsets: [0; 2], summary };
    let chunks = map_on_cores(generate(move || splitter.next()), inflate);
    Box::new(chunks.filter(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty)))
}
