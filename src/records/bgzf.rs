//! Compresses into BGZF.

use std::io::Write;

use anyhow::Result;
use libdeflater::{CompressionLvl, Compressor};

/// The empty block that ends a BGZF file.
pub const END_MARKER: &[u8] = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03\0\0\0\0\0\0\0\0\0";

/// The bytes in a block before compression. As in htslib, so that a block that does not compress still fits in 64 KiB.
const BLOCK: usize = 0xff00;
/// The bytes that are compressed in one piece of work, and at one level.
pub const GROUP_BYTES: usize = 16 * BLOCK;

/// libdeflate's levels. The thorough one takes nearly twice as long, and mostly gains where reads overlap deeply.
const FAST_LEVEL: i32 = 1;
const THOROUGH_LEVEL: i32 = 4;
/// The thorough level is used where the fast one's output is this much larger, in percent.
const LEAST_GAIN: usize = 4;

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

fn deflater(level: i32) -> Compressor {
    Compressor::new(CompressionLvl::new(level).expect("both levels are valid"))
}

fn put_blocks(deflater: &mut Compressor, bytes: &[u8], output: &mut Vec<u8>) -> Result<()> {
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
    Ok(())
}

/// For a header, and for unsorted records, whose file is usually read once and deleted.
pub fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut output = Vec::with_capacity(bytes.len() / 2);
    put_blocks(&mut deflater(FAST_LEVEL), bytes, &mut output)?;
    Ok(output)
}

/// For a group of sorted records, whose file is kept. Both levels are tried on the first block.
pub fn compress_sorted(bytes: &[u8]) -> Result<Vec<u8>> {
    let (first, rest) = bytes.split_at(bytes.len().min(BLOCK));
    let [mut fast, mut thorough] = [FAST_LEVEL, THOROUGH_LEVEL].map(deflater);
    let [mut trial, mut output] = [Vec::new(), Vec::with_capacity(bytes.len() / 2)];
    put_blocks(&mut fast, first, &mut trial)?;
    put_blocks(&mut thorough, first, &mut output)?;
    let gains = 100 * trial.len() > (100 + LEAST_GAIN) * output.len();
    put_blocks(if gains { &mut thorough } else { &mut fast }, rest, &mut output)?;
    Ok(output)
}
