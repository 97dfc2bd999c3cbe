//! Inflates BGZF, whose gzip members state their own sizes, on all cores.

use std::io::{BufRead, Cursor, Read};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use flate2::bufread::MultiGzDecoder;

use super::chunks::{Summary, chunks_of, damaged};
use super::gzip::{Members, Warn, may_start_member, skip_tail};
use crate::support::lock;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

pub const HEADER_BYTES: usize = 18;
/// A block inflates to 64 KiB at most.
const MAX_BLOCK: usize = 1 << 16;

/// The size of the whole block that starts with `header`, if that is a BGZF header.
pub fn block_size(header: &[u8]) -> Option<usize> {
    match *header {
        [0x1f, 0x8b, 8, 4, _, _, _, _, _, _, 6, 0, b'B', b'C', 2, 0, low, high] => {
            Some(usize::from(u16::from_le_bytes([low, high])) + 1).filter(|&size| size >= HEADER_BYTES + 8)
        }
        _ => None,
    }
}

enum BgzfPart {
    Blocks(Vec<u8>),
    /// From an ordinary gzip member that follows the blocks.
    Inflated(Vec<u8>),
}

struct BlockSplitter<R> {
    reader: Option<R>,
    rest: Option<TryIter<Vec<u8>>>,
    after_end_marker: bool,
    /// Where the next block starts, in the file and in the text.
    offsets: [u64; 2],
    summary: Arc<Mutex<Summary>>,
    chunk_bytes: usize,
    warn: Warn,
}

impl<R: BufRead + Send + 'static> BlockSplitter<R> {
    fn next(&mut self) -> Result<Option<BgzfPart>> {
        let Some(mut reader) = self.reader.take() else {
            return Ok(self.rest.as_mut().and_then(Iterator::next).transpose()?.map(BgzfPart::Inflated));
        };
        let mut blocks = Vec::new();
        for _ in 0..self.chunk_bytes / MAX_BLOCK {
            let start = blocks.len();
            reader.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut blocks)?;
            let Some(size) = block_size(&blocks[start..]) else {
                let header = blocks.split_off(start);
                if may_start_member(&header) {
                    let members = Members::new(Cursor::new(header).chain(reader), Arc::clone(&self.warn));
                    self.rest = Some(chunks_of(members, self.chunk_bytes, Arc::clone(&self.summary)));
                } else {
                    ensure!(
                        self.after_end_marker,
                        "the BGZF data has no end marker, so it may be truncated; copy or download the file again or, if it is known to be whole, pass it through `zcat`"
                    );
                    skip_tail(Cursor::new(header).chain(reader), &self.warn)?;
                }
                return Ok(Some(BgzfPart::Blocks(blocks)));
            };
            blocks.resize(start + size, 0);
            reader.read_exact(&mut blocks[start + HEADER_BYTES..]).map_err(damaged)?;
            let inflated: u32 = bytemuck::pod_read_unaligned(&blocks[blocks.len() - 4..]);
            self.after_end_marker = inflated == 0;
            let mut summary = lock(&self.summary);
            if let Some(starts) = &mut summary.blocks {
                starts.extend((inflated > 0 && self.offsets[0] > 0).then_some(self.offsets));
            }
            self.offsets = [self.offsets[0] + size as u64, self.offsets[1] + u64::from(inflated)];
            summary.inflated = self.offsets;
        }
        self.reader = Some(reader);
        Ok(Some(BgzfPart::Blocks(blocks)))
    }
}

fn inflate(part: BgzfPart, limit: usize) -> Result<Vec<u8>> {
    match part {
        BgzfPart::Blocks(blocks) if !blocks.is_empty() => {
            let mut chunk = Vec::with_capacity(limit + 1);
            MultiGzDecoder::new(&blocks[..]).take(limit as u64 + 1).read_to_end(&mut chunk).map_err(damaged)?;
            ensure!(chunk.len() <= limit, "a BGZF block is larger than the format allows; compress the file again");
            Ok(chunk)
        }
        BgzfPart::Blocks(chunk) | BgzfPart::Inflated(chunk) => Ok(chunk),
    }
}

pub fn chunks(
    reader: impl BufRead + Send + 'static,
    chunk_bytes: usize,
    summary: Arc<Mutex<Summary>>,
    warn: Warn,
) -> TryIter<Vec<u8>> {
    let mut splitter = BlockSplitter {
        reader: Some(reader),
        rest: None,
        after_end_marker: false,
        offsets: [0; 2],
        summary,
        chunk_bytes,
        warn,
    };
    let chunks = map_on_cores(generate(move || splitter.next()), move |part| inflate(part, chunk_bytes));
    Box::new(chunks.filter(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty)))
}
