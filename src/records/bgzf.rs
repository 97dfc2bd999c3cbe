//! Compresses into BGZF.

use std::io::Write;

use anyhow::Result;
use libdeflater::{CompressionLvl, Compressor};

/// The empty block that ends a BGZF file.
pub const END_MARKER: &[u8] = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03\0\0\0\0\0\0\0\0\0";

/// Compression levels. An unsorted file is usually read once and deleted, and a sorted one is kept.
pub const UNSORTED_LEVEL: i32 = 1;
pub const SORTED_LEVEL: i32 = 3;
/// The bytes in a block before compression. As in htslib, so that a block that does not compress still fits in 64 KiB.
const BLOCK: usize = 0xff00;

/// Turns ascending `offsets` into `length` plain bytes into virtual offsets into their `compressed` form.
pub fn make_virtual<'a>(offsets: impl Iterator<Item = &'a mut u64>, length: usize, compressed: &[u8]) {
    let mut plain_start = 0;
    let mut start = 0;
    for offset in offsets {
        while plain_start < length && *offset as usize >= length.min(plain_start + BLOCK) {
            plain_start = length.min(plain_start + BLOCK);
            start += usize::from(u16::from_le_bytes([compressed[start + 16], compressed[start + 17]])) + 1;
        }
        *offset = (start as u64) << 16 | (*offset - plain_start as u64);
    }
}

pub fn compress(bytes: &[u8], level: i32) -> Result<Vec<u8>> {
    let mut deflater = Compressor::new(CompressionLvl::new(level).expect("both levels are valid"));
    let mut output = Vec::with_capacity(bytes.len() / 2);
    let mut deflated = vec![0; deflater.deflate_compress_bound(BLOCK)];
    for block in bytes.chunks(BLOCK) {
        let start = output.len();
        let length = deflater.deflate_compress(block, &mut deflated)?;
        output.extend_from_slice(&END_MARKER[..18]);
        output.extend_from_slice(&deflated[..length]);
        output.write_all(bytemuck::bytes_of(&[crc32fast::hash(block), block.len() as u32]))?;
        let size = u16::try_from(output.len() - start - 1)?;
        output[start + 16..start + 18].copy_from_slice(&size.to_le_bytes());
    }
    Ok(output)
}
