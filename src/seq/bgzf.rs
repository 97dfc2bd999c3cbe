//! Inflates BGZF, whose gzip members state their own sizes, on all cores.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use libdeflater::Decompressor;

use super::chunks::{Summary, chunks_of, damaged};
use super::gzip::{Members, Warn, may_start_member, skip_tail};
use crate::support::lock;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

pub const HEADER_BYTES: usize = 18;
const TRAILER_BYTES: usize = 8;
/// A block inflates to 64 KiB at most.
const MAX_BLOCK: usize = 1 << 16;

/// The size of the whole block that starts with `header`, if that is a BGZF header.
pub fn block_size(header: &[u8]) -> Option<usize> {
    match *header {
        [0x1f, 0x8b, 8, 4, _, _, _, _, _, _, 6, 0, b'B', b'C', 2, 0, low, high] => {
            Some(usize::from(u16::from_le_bytes([low, high])) + 1).filter(|&size| size >= HEADER_BYTES + TRAILER_BYTES)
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
            let inflated = u64::from(trailer(&blocks)[1]);
            self.after_end_marker = inflated == 0;
            let mut summary = lock(&self.summary);
            if let Some(starts) = &mut summary.blocks {
                starts.extend((inflated > 0 && self.offsets[0] > 0).then_some(self.offsets));
            }
            self.offsets = [self.offsets[0] + size as u64, self.offsets[1] + inflated];
            summary.inflated = self.offsets;
        }
        self.reader = Some(reader);
        Ok(Some(BgzfPart::Blocks(blocks)))
    }
}

/// The checksum and the size of the text, with which a block ends.
fn trailer(block: &[u8]) -> [u32; 2] {
    bytemuck::pod_read_unaligned(&block[block.len() - TRAILER_BYTES..])
}

/// libdeflate is twice as fast as an inflater that can pause, and a block needs no pause.
fn inflate(mut blocks: &[u8], limit: usize) -> Result<Vec<u8>> {
    let mut inflater = Decompressor::new();
    let mut chunk = Vec::with_capacity(limit);
    while let Some(block) = blocks.get(..HEADER_BYTES).and_then(block_size).and_then(|size| blocks.split_off(..size)) {
        let [checksum, size] = trailer(block);
        let (start, size) = (chunk.len(), size as usize);
        ensure!(
            start + size <= limit,
            "a BGZF block is damaged or larger than the format allows; compress the file again"
        );
        chunk.resize(start + size, 0);
        let inflated =
            inflater.deflate_decompress(&block[HEADER_BYTES..block.len() - TRAILER_BYTES], &mut chunk[start..]);
        if inflated != Ok(size) || crc32fast::hash(&chunk[start..]) != checksum {
            return Err(damaged(io::Error::other("a BGZF block does not match its checksum")));
        }
    }
    Ok(chunk)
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
    let chunks = map_on_cores(generate(move || splitter.next()), move |part| match part {
        BgzfPart::Blocks(blocks) => inflate(&blocks, chunk_bytes),
        BgzfPart::Inflated(chunk) => Ok(chunk),
    });
    Box::new(chunks.filter(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, GzBuilder};

    use super::*;

    fn block_of(text: &[u8]) -> Vec<u8> {
        let mut encoder = GzBuilder::new().extra(*b"BC\x02\0\0\0").write(Vec::new(), Compression::fast());
        encoder.write_all(text).unwrap();
        let mut block = encoder.finish().unwrap();
        block[HEADER_BYTES - 2] = u8::try_from(block.len() - 1).unwrap();
        block
    }

    fn text_of(file: Vec<u8>) -> Result<Vec<u8>> {
        let chunks = chunks(Cursor::new(file), 2 * MAX_BLOCK, Arc::default(), Arc::new(|_| ()));
        Ok(chunks.collect::<Result<Vec<_>>>()?.concat())
    }

    #[test]
    fn a_changed_byte_is_refused_or_changes_nothing() {
        // With texts of one size, a block whose stated size takes in the next one has a trailer of the right length.
        let texts: [&[u8]; 4] = [b"ACGTACGTAAAAAAAA", b"TTGACCAGTTGACCAG", b"GGGGGGGGCATCATCA", b""];
        let file = texts.map(block_of).concat();
        assert_eq!(text_of(file.clone()).unwrap(), texts.concat());
        let first_block = block_size(&file[..HEADER_BYTES]).unwrap();
        for place in HEADER_BYTES - 2..first_block {
            let values =
                if place == HEADER_BYTES - 2 { (0..=255).collect() } else { vec![file[place] ^ 1, !file[place]] };
            for value in values {
                let mut changed = file.clone();
                changed[place] = value;
                assert!(text_of(changed).ok().is_none_or(|text| text == texts.concat()), "{value} at {place}");
            }
        }
    }
}
