//! Writes the .1, .2 and .4 files from sorted rows and from the sorted text.

use anyhow::Result;
use bytemuck::cast_slice;

use super::layout::{BYTE_ORDER, EbwtShape, LAST_SORTED_ROW};
use super::lookup;
use super::sides::Sides;
use crate::formats::kmers;
use crate::formats::rows::{BwtHeader, RowWriter};
use crate::seq::packed::{PackedDna, reverse_symbols};
use crate::sufsort::Block;
use crate::support::staging::StagedFile;

pub struct SideWriter<'a> {
    file: &'a StagedFile,
    shape: EbwtShape,
    /// Where the first side starts.
    offset: u64,
    sides: Sides,
    bytes: Vec<u8>,
}

impl<'a> SideWriter<'a> {
    pub fn new(file: &'a StagedFile, shape: EbwtShape, offset: u64, text: &PackedDna) -> Self {
        SideWriter { file, shape, offset, sides: Sides::new(shape, BwtHeader::of(text, 0).counts()), bytes: Vec::new() }
    }
}

impl RowWriter for SideWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        let offset = self.sides.push(block, &mut self.bytes);
        self.file.write_at(self.offset + offset, &self.bytes)
    }

    fn finish(&mut self, header: &BwtHeader) -> Result<()> {
        self.bytes.clear();
        self.shape.put_totals(&mut self.bytes, header);
        self.file.write_at(self.offset + self.shape.bwt_bytes(self.shape.padded_rows()), &self.bytes)
    }
}

pub struct SampleWriter<'a> {
    pub file: &'a StagedFile,
    pub shape: EbwtShape,
    pub sorted_interval: u64,
}

impl RowWriter for SampleWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        let shape = &self.shape;
        let samples: Vec<u64> = block.thinned_samples(self.sorted_interval, 1 << shape.offrate).collect();
        let mut bytes = Vec::with_capacity(samples.len() * shape.word);
        shape.put(&mut bytes, samples.into_iter().rev());
        let first = (LAST_SORTED_ROW + 1 - block.first_row - block.rows).div_ceil(1 << shape.offrate);
        self.file.write_at(BYTE_ORDER.len() as u64 + shape.words(first), &bytes)
    }

    fn finish(&mut self, _: &BwtHeader) -> Result<()> {
        self.file.write_at(0, &BYTE_ORDER)
    }
}

/// Writes the look-up table of a .1 file whose first side starts at `offset`.
pub fn write_lookup(file: &StagedFile, shape: &EbwtShape, offset: u64, text: &PackedDna) -> Result<()> {
    let whole = 0..text.len();
    let counts = kmers::count_long(text.words(), &whole, shape.lookup_bases);
    file.write_from(offset + shape.body_bytes() - shape.lookup_bytes(), |output| {
        lookup::table(shape, text.words(), &whole, counts, |bytes| output.write_all(bytes))
    })
}

/// Writes the .4 file: four bases a byte, the first in the low bits.
pub fn write_bases(file: &StagedFile, complemented: &PackedDna) -> Result<()> {
    let length = complemented.len();
    let (whole, rest) = complemented.words().split_at((length / 32) as usize);
    file.write_from(0, |output| {
        for words in whole.chunks(1 << 18) {
            output.write_all(cast_slice(&words.iter().map(|word| reverse_symbols(!word)).collect::<Vec<_>>()))?;
        }
        let last = reverse_symbols(!rest[0]) & !(!0 << (length % 32 * 2));
        output.write_all(&last.to_le_bytes()[..(length % 32).div_ceil(4) as usize])
    })
}
