//! CRAM's numbers, blocks and containers.

use anyhow::Result;

use super::codecs::{CramVersion, RAW};

/// Appends a number as ITF-8, in which the first byte has a leading one for each byte that follows.
#[inline(always)]
pub fn put_integer(bytes: &mut Vec<u8>, number: i32) {
    match number as u32 {
        small @ ..0x80 => bytes.push(small as u8),
        short @ ..0x4000 => bytes.extend_from_slice(&(0x8000 | short as u16).to_be_bytes()),
        middling @ ..0x1000_0000 => put_long(bytes, middling.into()),
        large => {
            bytes.extend([0xf0 | large >> 28, large >> 20, large >> 12, large >> 4, large & 15].map(|part| part as u8))
        }
    }
}

/// Appends a number below 2^56 as LTF-8.
pub fn put_long(bytes: &mut Vec<u8>, number: u64) {
    let more = number.checked_ilog2().unwrap_or(0) as usize / 7;
    bytes.push(!(0xff >> more) | (number >> (8 * more)) as u8);
    bytes.extend_from_slice(&number.to_be_bytes()[8 - more..]);
}

pub fn put_integers(bytes: &mut Vec<u8>, numbers: impl IntoIterator<Item = i32>) {
    numbers.into_iter().for_each(|number| put_integer(bytes, number));
}

pub fn put_with_length(bytes: &mut Vec<u8>, contents: &[u8]) {
    put_integer(bytes, contents.len() as i32);
    bytes.extend_from_slice(contents);
}

fn put_checksum(bytes: &mut Vec<u8>, start: usize) {
    let checksum = crc32fast::hash(&bytes[start..]);
    bytes.extend(checksum.to_le_bytes());
}

#[derive(Clone, Copy)]
pub enum BlockContent {
    FileHeader = 0,
    CompressionHeader = 1,
    SliceHeader = 2,
    External = 4,
    Core = 5,
}

/// Appends a block of `size` bytes of data. `stored` is that data as `method` compresses it.
pub fn put_block(bytes: &mut Vec<u8>, method: u8, content: BlockContent, number: i32, stored: &[u8], size: usize) {
    let start = bytes.len();
    bytes.extend([method, content as u8]);
    put_integers(bytes, [number, stored.len() as i32, size as i32]);
    bytes.extend_from_slice(stored);
    put_checksum(bytes, start);
}

pub fn plain_block(content: BlockContent, data: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_block(&mut bytes, RAW, content, 0, data, data.len());
    bytes
}

/// A stretch of a contig. Positions count from 1.
#[derive(Clone, Copy, Default)]
pub struct ReferenceSpan {
    pub contig: i32,
    pub start: i32,
    pub length: i32,
}

#[derive(Default)]
pub struct ContainerHeader {
    /// The total size of its blocks.
    pub bytes: usize,
    pub blocks: usize,
    pub span: ReferenceSpan,
    pub records: u64,
    pub earlier_records: u64,
    pub bases: u64,
    /// Where its slice starts among its blocks' bytes.
    pub landmark: Option<usize>,
}

impl ContainerHeader {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = (self.bytes as i32).to_le_bytes().to_vec();
        put_integers(&mut bytes, [self.span.contig, self.span.start, self.span.length, self.records as i32]);
        put_long(&mut bytes, self.earlier_records);
        put_long(&mut bytes, self.bases);
        put_integers(&mut bytes, [self.blocks as i32, self.landmark.is_some().into()]);
        put_integers(&mut bytes, self.landmark.map(|landmark| landmark as i32));
        put_checksum(&mut bytes, 0);
        bytes
    }

    fn around(self, mut block: Vec<u8>) -> Vec<u8> {
        block.splice(..0, ContainerHeader { bytes: block.len(), blocks: 1, ..self }.encode());
        block
    }
}

/// The file definition, and the container that holds the SAM `header`.
pub fn file_start(mut header: Vec<u8>, version: CramVersion) -> Result<Vec<u8>> {
    header.splice(..0, i32::try_from(header.len())?.to_le_bytes());
    let mut bytes = ContainerHeader::default().around(plain_block(BlockContent::FileHeader, &header));
    bytes.splice(..0, [&b"CRAM\x03"[..], &[version as u8], &[0; 20]].concat());
    Ok(bytes)
}

/// The end-of-file container: its start position spells EOF, and its compression header has three empty maps.
pub fn file_end() -> Vec<u8> {
    let span = ReferenceSpan { contig: -1, start: i32::from_be_bytes(*b"\0EOF"), length: 0 };
    ContainerHeader { span, ..ContainerHeader::default() }
        .around(plain_block(BlockContent::CompressionHeader, &[1, 0].repeat(3)))
}
