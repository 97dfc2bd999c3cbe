//! ropebwt3's sampled suffix array, and the list of names that goes with it. docs/sets.md has the layout.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::write::GzEncoder;

use crate::machine::Machine;
use crate::seq::chunks::ChunkReader;
use crate::seq::input::Input;
use crate::support::bit_length;
use crate::support::output::Output;
use crate::support::paths::with_suffix;

pub const SSA_HEADER_BYTES: usize = 28;
/// The most that `--ssa-shift` may be.
pub const MAX_SSA_SHIFT: u32 = 30;

/// The samples of the BWT at `bwt`, where ropebwt3 looks for them.
pub fn samples_path(bwt: &Path) -> PathBuf {
    with_suffix(bwt, "ssa")
}

/// The same for its names and lengths.
pub fn names_path(bwt: &Path) -> PathBuf {
    with_suffix(bwt, "len.gz")
}

/// The low bits of a sample, which hold its string.
pub fn string_bits(strings: u64) -> u32 {
    bit_length(strings - 1).max(1) as u32
}

/// What comes before the strings of the end markers and the samples. One row in 2^`shift` is sampled.
pub fn ssa_header(shift: u32, strings: u64, samples: u64) -> Vec<u8> {
    [b"SSA\x01", bytemuck::bytes_of(&[shift, string_bits(strings)]), bytemuck::bytes_of(&[strings, samples])].concat()
}

/// The shift that a header states, if it is one that can be used.
pub fn stated_shift(header: &[u8; SSA_HEADER_BYTES]) -> Option<u32> {
    Some(bytemuck::pod_read_unaligned(&header[4..8])).filter(|&shift| shift <= MAX_SSA_SHIFT)
}

/// Writes the list of names as they come.
pub struct NamesWriter {
    output: Output,
    encoder: GzEncoder<Vec<u8>>,
    waiting: Vec<u8>,
}

impl NamesWriter {
    /// The encoder gets pieces of one size, so that its bytes do not depend on how the lines were batched.
    const PIECE_BYTES: usize = 1 << 16;

    pub fn create(bwt: &Path) -> Result<NamesWriter> {
        let encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        Ok(NamesWriter { output: Output::create(Some(&names_path(bwt)))?, encoder, waiting: Vec::new() })
    }

    pub fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.waiting.extend_from_slice(lines);
        let whole = self.waiting.len() / Self::PIECE_BYTES * Self::PIECE_BYTES;
        for piece in self.waiting[..whole].chunks(Self::PIECE_BYTES) {
            self.encoder.write_all(piece)?;
            self.output.write(&std::mem::take(self.encoder.get_mut()))?;
        }
        self.waiting.drain(..whole);
        Ok(())
    }

    /// Returns the file, to be put in place.
    pub fn finish(mut self) -> Result<Output> {
        self.encoder.write_all(&self.waiting)?;
        self.output.write(&self.encoder.finish()?)?;
        Ok(self.output)
    }
}

/// Gives `take` the name and the length of each sequence in the list at `path`, but for empty ones, which are no strings.
pub fn read_names(path: &Path, machine: &Machine, mut take: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
    const MAX_LINE_BYTES: usize = 2 << 20;
    let Input { name, chunks, .. } = Input::open(path, machine)?;
    let mut reader = ChunkReader::new(chunks);
    for number in 1u64.. {
        let Some(line) = reader.line(MAX_LINE_BYTES).with_context(|| name.clone())? else { break };
        if line.trim_ascii().is_empty() {
            continue;
        }
        let mut fields = line.split(|&byte| byte == b'\t');
        let sequence = fields.next().unwrap_or_default();
        let length = fields.next().and_then(|length| std::str::from_utf8(length.trim_ascii()).ok()?.parse().ok());
        match length.with_context(|| format!("{name}, line {number}: expected a name, a tab and a length; mend it"))? {
            0 => {}
            length => take(sequence, length)?,
        }
    }
    Ok(())
}
