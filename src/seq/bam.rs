//! Takes reads from a BAM file as `bwa aln -b` does.

use anyhow::{Result, ensure};

use super::input::ChunkReader;
use super::records::RawRead;

const DAMAGED: &str = "the BAM data is truncated or damaged; copy the file again";
/// The fields of a record before its name.
const FIXED_BYTES: usize = 32;

/// Which records to take, by their flags.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mates {
    pub single: bool,
    pub first: bool,
    pub second: bool,
}

impl Mates {
    fn wants(self, flags: u16) -> bool {
        let first = flags & 0x40 != 0;
        let second = flags & 0x80 != 0;
        self == Mates::default()
            || (self.first && first)
            || (self.second && second)
            || (self.single && !first && !second)
    }
}

pub struct BamParser {
    reader: ChunkReader,
    mates: Mates,
    max_bases: usize,
    scratch: Vec<u8>,
}

impl BamParser {
    /// Reads past the header.
    pub fn new(reader: ChunkReader, mates: Mates, max_bases: usize) -> Result<Self> {
        let mut parser = BamParser { reader, mates, max_bases, scratch: Vec::new() };
        parser.skip(4)?;
        let text = parser.length()?;
        parser.skip(text)?;
        for _ in 0..parser.length()? {
            let name = parser.length()?;
            parser.skip(name + 4)?;
        }
        Ok(parser)
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        ensure!(self.reader.bytes(count, |_| {})?, DAMAGED);
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        self.scratch.clear();
        ensure!(self.reader.bytes(count, |piece| self.scratch.extend_from_slice(piece))?, DAMAGED);
        Ok(&self.scratch)
    }

    fn length(&mut self) -> Result<usize> {
        Ok(bytemuck::pod_read_unaligned::<u32>(self.take(4)?) as usize)
    }

    /// Fills the cleared `read` with the next wanted record, as it was sequenced, if there is one.
    pub fn next(&mut self, read: &mut RawRead) -> Result<bool> {
        while self.reader.peek()?.is_some() {
            let size = self.length()?;
            let fixed: [u32; 8] = bytemuck::pod_read_unaligned(self.take(FIXED_BYTES)?);
            let name = fixed[2] as u8 as usize;
            let cigar = fixed[3] as u16 as usize * 4;
            let flags = (fixed[3] >> 16) as u16;
            let bases = fixed[4] as usize;
            let packed = bases.div_ceil(2);
            let needed = name + cigar + bases.div_ceil(2) + bases;
            ensure!(name > 0 && FIXED_BYTES + needed <= size, DAMAGED);
            if !self.mates.wants(flags) {
                self.skip(size - FIXED_BYTES)?;
                continue;
            }
            ensure!(
                bases <= self.max_bases,
                "the read is over the limit of {} bases; filter such reads out",
                self.max_bases
            );
            let fields = self.take(needed)?;
            let (sequence, qualities) = fields[name + cigar..].split_at(packed);
            let reversed = flags & 0x10 != 0;
            let letters = if reversed { b"NTGNCNNNANNNNNNN" } else { b"NACNGNNNTNNNNNNN" };
            read.name.extend_from_slice(&fields[..name - 1]);
            read.letters
                .extend((0..bases).map(|index| letters[usize::from(sequence[index / 2] >> (4 - index % 2 * 4) & 15)]));
            read.qualities.extend(qualities.iter().map(|quality| quality.min(&93) + b'!'));
            if reversed {
                read.letters.reverse();
                read.qualities.reverse();
            }
            self.skip(size - FIXED_BYTES - needed)?;
            return Ok(true);
        }
        Ok(false)
    }
}
