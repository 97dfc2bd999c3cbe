//! Writes the SA file: the position of every row.

use anyhow::Result;
use rayon::prelude::*;

use super::packed::{self, PackedValues, PackedWriter, stream_bytes};
use super::strings::GenomeStrings;
use crate::formats::rows::{BwtHeader, RowWriter};
use crate::sufsort::Block;
use crate::support::staging::StagedFile;

/// The rows that one core takes at a time.
pub const TASK_ROWS: usize = 1 << 14;

pub fn file_bytes(strings: &GenomeStrings, strand_bit: u32) -> u64 {
    stream_bytes(strings.rows.iter().sum(), strand_bit + 1)
}

pub struct SuffixWriter<'a> {
    file: &'a StagedFile,
    strings: &'a GenomeStrings,
    strand_bit: u32,
    writer: PackedWriter<'a>,
    /// The previous block's values, which are written while the next block is packed.
    packed: Vec<PackedValues>,
}

impl<'a> SuffixWriter<'a> {
    pub fn new(file: &'a StagedFile, strings: &'a GenomeStrings, strand_bit: u32) -> Self {
        SuffixWriter {
            file,
            strings,
            strand_bit,
            writer: PackedWriter::new(file, 0, strings.rows.iter().sum(), strand_bit + 1),
            packed: Vec::new(),
        }
    }

    fn write_packed(&mut self) -> Result<()> {
        self.packed.drain(..).try_for_each(|piece| self.writer.append(&piece))
    }
}

impl RowWriter for SuffixWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        let SuffixWriter { strings, strand_bit, .. } = *self;
        let stored = |positions: &[u64]| {
            let mut piece = PackedValues::new(positions.len(), strand_bit + 1);
            let kept = positions.iter().filter(|&&position| strings.is_kept(position));
            piece.pack(kept.map(|&position| strings.stored(position, strand_bit)));
            piece
        };
        let mut pieces = Vec::new();
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| {
                block.samples.par_chunks(TASK_ROWS).with_max_len(1).map(stored).collect_into_vec(&mut pieces)
            });
            self.write_packed()
        })?;
        self.packed = pieces;
        Ok(())
    }

    fn finish(&mut self, _: &BwtHeader) -> Result<()> {
        self.write_packed()?;
        packed::finish([&mut self.writer].into_iter(), self.file, 0, file_bytes(self.strings, self.strand_bit))
    }
}
