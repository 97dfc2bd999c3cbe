//! ropebwt3's sampled suffix array, and the list of names that goes with it. docs/formats.md has the layout.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::write::GzEncoder;

use crate::seq::string_set::{StringSet, unpack};
use crate::sufsort::Block;
use crate::support::bit_length;
use crate::support::output::Output;
use crate::support::paths::with_suffix;

/// The two files, where ropebwt3 looks for them.
pub fn paths(bwt: &Path) -> [PathBuf; 2] {
    ["ssa", "len.gz"].map(|extension| with_suffix(bwt, extension))
}

/// For each end marker in `block`, the number of the string that starts in its row. `block` must have every row's
/// position.
pub fn closed_strings(set: &StringSet, block: &Block) -> impl Iterator<Item = u64> {
    let rows = unpack(&block.symbols, block.rows).into_iter().zip(&block.samples);
    rows.filter(|row| row.0 == 0).map(|(_, &position)| set.string_at(position).0)
}

pub struct SsaWriter {
    outputs: [Output; 2],
    shift: u32,
    /// The file has the samples after the strings of all end markers, so the samples are kept until the sort ends.
    samples: Vec<u64>,
}

fn sample_count(set: &StringSet, shift: u32) -> u64 {
    (set.symbols() - set.strings).div_ceil(1 << shift)
}

fn string_bits(set: &StringSet) -> u32 {
    bit_length(set.strings - 1).max(1) as u32
}

impl SsaWriter {
    /// One row in 2^`shift` is sampled.
    pub fn create(bwt: &Path, shift: u32) -> Result<SsaWriter> {
        let [samples, names] = paths(bwt).map(|path| Output::create(Some(&path)));
        Ok(SsaWriter { outputs: [samples?, names?], shift, samples: Vec::new() })
    }

    pub fn bytes_for(&self, set: &StringSet) -> u64 {
        8 * sample_count(set, self.shift)
    }

    /// Takes the blocks in order, each with the position of every row.
    pub fn add(&mut self, set: &StringSet, block: &Block) -> Result<()> {
        let output = &mut self.outputs[0];
        if block.first_row == 0 {
            let count = sample_count(set, self.shift);
            self.samples.reserve_exact(count as usize);
            let widths = [self.shift, string_bits(set)];
            output.write(
                &[b"SSA\x01", bytemuck::bytes_of(&widths), bytemuck::bytes_of(&[set.strings, count])].concat(),
            )?;
        }
        let rows = (block.first_row..).zip(&block.samples);
        let sampled =
            rows.filter(|(row, _)| *row >= set.strings && (row - set.strings).is_multiple_of(1 << self.shift));
        let places = sampled.map(|(_, &position)| set.string_at(position));
        self.samples.extend(places.map(|(string, offset)| offset << string_bits(set) | string));
        output.write(bytemuck::cast_slice(&closed_strings(set, block).collect::<Vec<_>>()))
    }

    /// Writes the samples and the names, and returns the two files to be put in place. `set` must have kept its
    /// listing.
    pub fn finish(mut self, set: &StringSet) -> Result<[Output; 2]> {
        self.outputs[0].write(bytemuck::cast_slice(&self.samples))?;
        self.outputs[1].write_with(|file| {
            let mut encoder = GzEncoder::new(file, flate2::Compression::fast());
            encoder.write_all(set.listing.as_deref().unwrap_or_default())?;
            encoder.try_finish()
        })?;
        Ok(self.outputs)
    }
}
