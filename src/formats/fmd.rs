//! ropebwt3's run-length format, FMD; docs/formats.md has the layout.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use bytemuck::{bytes_of, cast_slice, cast_slice_mut};

use crate::support::output::Output;

const BLOCK_WORDS: usize = 8;
/// The last word of every so many blocks stays empty.
const CHUNK_BLOCKS: u64 = 1 << 20;
const SPOOL_FAILURE: &str =
    "cannot write a temporary file beside the output, or in TMPDIR for a pipe; check the free space";

/// Runs of one code: the length, above three bits of code.
pub fn runs(codes: &[u8]) -> Vec<u64> {
    codes.chunk_by(|left, right| left == right).map(|run| (run.len() as u64) << 3 | u64::from(run[0])).collect()
}

/// A total, then a count for each symbol.
type Counts = [u64; 7];

/// The bits of each count in a block's header, by the type in the top two bits of its first word.
const COUNT_BITS: [usize; 3] = [16, 32, 64];

fn header_words(kind: usize) -> usize {
    (7 * COUNT_BITS[kind]).div_ceil(64)
}

/// The header and the frames depend on all the data, so the data waits in a temporary file.
pub struct Encoder {
    spool: BufWriter<File>,
    blocks: u64,
    block: [u64; BLOCK_WORDS],
    /// The bits of `block` in use, and how many it has.
    used: usize,
    room: usize,
    in_block: Counts,
    totals: Counts,
    /// It may go on in the next call.
    last_run: u64,
}

impl Encoder {
    pub fn new(output: &Output) -> Result<Self> {
        let spool = BufWriter::with_capacity(1 << 20, tempfile::tempfile_in(output.folder()).context(SPOOL_FAILURE)?);
        Ok(Encoder {
            spool,
            blocks: 0,
            block: [0; BLOCK_WORDS],
            used: 64 * header_words(0),
            room: 64 * BLOCK_WORDS,
            in_block: [0; 7],
            totals: [0; 7],
            last_run: 0,
        })
    }

    /// Each block starts with the counts of the one before.
    fn next_block(&mut self) -> Result<()> {
        self.spool.write_all(bytes_of(&self.block)).context(SPOOL_FAILURE)?;
        let kind = [1 << 14, 1 << 30].partition_point(|&limit| limit <= self.in_block[0]);
        self.block = [0; BLOCK_WORDS];
        self.block[0] = (kind as u64) << 62;
        for (index, count) in std::mem::take(&mut self.in_block).into_iter().enumerate() {
            self.block[index * COUNT_BITS[kind] / 64] |= count << (index * COUNT_BITS[kind] % 64);
            self.totals[index] += count;
        }
        self.blocks += 1;
        self.used = 64 * header_words(kind);
        self.room = 64 * (BLOCK_WORDS - usize::from((self.blocks + 1).is_multiple_of(CHUNK_BLOCKS)));
        Ok(())
    }

    /// Writes a run as its length in Elias's delta code, then its code.
    #[inline]
    fn encode(&mut self, run: u64) -> Result<()> {
        let length = run >> 3;
        let magnitude = u64::from((run >> 3).ilog2());
        let bits = run + (magnitude << (magnitude + 3));
        let width = (2 * (magnitude + 1).ilog2() + 4) as usize + magnitude as usize;
        // As in ropebwt3, a run that would fill the block exactly starts the next one.
        if self.used + width >= self.room {
            self.next_block()?;
        }
        let placed = u128::from(bits) << (128 - width - self.used % 64);
        self.block[self.used / 64] |= (placed >> 64) as u64;
        self.block[(self.used / 64 + 1) % BLOCK_WORDS] |= placed as u64;
        self.used += width;
        self.in_block[0] += length;
        self.in_block[1 + (run & 7) as usize] += length;
        Ok(())
    }

    pub fn push(&mut self, runs: &[u64]) -> Result<()> {
        for &run in runs {
            if self.last_run == 0 || (run ^ self.last_run) & 7 == 0 {
                self.last_run = run + (self.last_run & !7);
            } else {
                let whole = std::mem::replace(&mut self.last_run, run);
                self.encode(whole)?;
            }
        }
        Ok(())
    }

    /// At least one symbol must have been pushed.
    pub fn finish(mut self, output: &mut Output) -> Result<()> {
        self.encode(self.last_run)?;
        self.next_block()?;
        // The data ends with a block that has only its header.
        self.spool.write_all(bytes_of(&self.block)).context(SPOOL_FAILURE)?;
        let words = self.blocks * BLOCK_WORDS as u64 + self.used as u64 / 64;
        let frame_bits = (self.totals[0] / (self.blocks + 1)).checked_ilog2().map_or(3, |bits| bits + 4);
        let mut frames = vec![[0; 7]; self.totals[0].div_ceil(1 << frame_bits) as usize + 1];
        output.write(
            &[b"RLD\x03\x03\0\x06\0", bytes_of(&[0, 8 * words, frames.len() as u64]), cast_slice(&self.totals[1..])]
                .concat(),
        )?;

        let mut spool = self.spool.into_inner().context(SPOOL_FAILURE)?;
        spool.rewind()?;
        let mut blocks = vec![[0u64; BLOCK_WORDS]; 1 << 14];
        let mut before = [0; 7];
        for first in (0..=self.blocks).step_by(blocks.len()) {
            blocks.truncate((self.blocks + 1 - first) as usize);
            spool.read_exact(cast_slice_mut(&mut blocks))?;
            for (number, block) in (first..).zip(&blocks) {
                let bits = COUNT_BITS[(block[0] >> 62) as usize];
                let header = |word: usize| if word == 0 { block[0] << 2 >> 2 } else { block[word] };
                (0..7).for_each(|index| {
                    before[index] += header(index * bits / 64) >> (index * bits % 64) & u64::MAX >> (64 - bits)
                });
                // A frame holds the last block that starts before its first symbol.
                if let Some(frame) = frames.get_mut((before[0] >> frame_bits) as usize + 1) {
                    *frame = before;
                    frame[0] = number * BLOCK_WORDS as u64;
                }
            }
            let bytes: &[u8] = cast_slice(&blocks);
            output.write(&bytes[..bytes.len().min(8 * (words - first * BLOCK_WORDS as u64) as usize)])?;
        }
        for frame in 1..frames.len() {
            frames[frame] = if frames[frame][0] == 0 { frames[frame - 1] } else { frames[frame] };
        }
        output.write(cast_slice(&frames))
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn a_run_of_a_billion_takes_the_widest_header() {
        let folder = tempfile::tempdir().unwrap();
        let mut output = Output::create(Some(&folder.path().join("bwt"))).unwrap();
        let mut encoder = Encoder::new(&output).unwrap();
        encoder.push(&[3 << 3, 1 << 33 | 1, 5 << 3 | 1, 20_000 << 3 | 2, 1 << 3 | 5]).unwrap();
        encoder.push(&runs(&[1, 2, 3, 4].repeat(200))).unwrap();
        encoder.finish(&mut output).unwrap();
        output.finish().unwrap();
        // That of `ropebwt3 plain2fmd` 3.10 on the same symbols.
        assert_eq!(
            format!("{:x}", Sha256::digest(std::fs::read(folder.path().join("bwt")).unwrap())),
            "627f3dae4547193e4f695e713de9cff144cffed304baa0cbe720e0e201c5c0a5"
        );
    }
}
