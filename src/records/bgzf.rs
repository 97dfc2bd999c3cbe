//! Compresses into BGZF.

use std::io::Write;
use std::sync::OnceLock;

use anyhow::Result;
use libdeflater::{CompressionLvl, Compressor};

/// The empty block that ends a BGZF file.
pub const END_MARKER: &[u8] = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03\0\0\0\0\0\0\0\0\0";

/// The bytes in a block before compression. As in htslib, so that a block that does not compress still fits in 64 KiB.
const BLOCK: usize = 0xff00;
/// The bytes that are compressed in one piece of work.
pub const GROUP_BYTES: usize = 16 * BLOCK;
/// So many groups of sorted records share a level. A trial for each group would add a fifth to its time.
pub const GROUPS_PER_TRIAL: u64 = 32;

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

/// Compresses the concatenation of `parts`, which have about so many `bytes`. Only a block that spans parts is copied.
fn compress_at<'a>(level: i32, parts: impl IntoIterator<Item = &'a [u8]>, bytes: usize) -> Result<Vec<u8>> {
    let mut deflater = Compressor::new(CompressionLvl::new(level).expect("both levels are valid"));
    let mut deflated = vec![0; deflater.deflate_compress_bound(BLOCK)];
    let mut output = Vec::with_capacity(bytes / 2);
    let mut put = |block: &[u8]| -> Result<()> {
        let start = output.len();
        let length = deflater.deflate_compress(block, &mut deflated)?;
        output.extend_from_slice(&END_MARKER[..18]);
        output.extend_from_slice(&deflated[..length]);
        output.write_all(bytemuck::bytes_of(&[crc32fast::hash(block), block.len() as u32]))?;
        let size = u16::try_from(output.len() - start - 1)?;
        output[start + 16..start + 18].copy_from_slice(&size.to_le_bytes());
        Ok(())
    };
    let mut spanning = Vec::new();
    for part in parts {
        let (missing, part) = part.split_at(part.len().min((BLOCK - spanning.len()) % BLOCK));
        spanning.extend_from_slice(missing);
        if spanning.len() == BLOCK {
            put(&spanning)?;
            spanning.clear();
        }
        let (whole, rest) = part.as_chunks::<BLOCK>();
        whole.iter().try_for_each(|block| put(block))?;
        spanning.extend_from_slice(rest);
    }
    if !spanning.is_empty() {
        put(&spanning)?;
    }
    Ok(output)
}

/// For a header.
pub fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    compress_at(FAST_LEVEL, [bytes], bytes.len())
}

/// Chooses the level of some groups by trying both on their first block. The first core that needs the level does that.
pub struct LevelTrial {
    block: Vec<u8>,
    level: OnceLock<i32>,
}

impl LevelTrial {
    pub fn new<'a>(parts: impl Iterator<Item = &'a [u8]>) -> LevelTrial {
        let mut block = Vec::with_capacity(BLOCK);
        parts.for_each(|part| block.extend_from_slice(&part[..part.len().min(BLOCK - block.len())]));
        LevelTrial { block, level: OnceLock::new() }
    }

    fn level(&self) -> i32 {
        let size_at = |level| compress_at(level, [&self.block[..]], BLOCK).expect("any block fits").len();
        let gains = || 100 * size_at(FAST_LEVEL) > (100 + LEAST_GAIN) * size_at(THOROUGH_LEVEL);
        *self.level.get_or_init(|| if gains() { THOROUGH_LEVEL } else { FAST_LEVEL })
    }
}

/// Unsorted records have no `trial`, because their file is usually read once and deleted.
pub fn compress_group<'a>(parts: impl Iterator<Item = &'a [u8]>, trial: Option<&LevelTrial>) -> Result<Vec<u8>> {
    compress_at(trial.map_or(FAST_LEVEL, LevelTrial::level), parts, GROUP_BYTES)
}
