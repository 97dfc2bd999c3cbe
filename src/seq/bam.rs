//! Takes reads from a BAM file as `bwa aln -b` does.

use anyhow::{Result, anyhow, ensure};
use noodles_bam::Record;

use super::alphabet::encode;
use super::chunks::ChunkReader;
use super::raw_read::RawRead;

const DAMAGED: &str = "the BAM data is truncated or damaged; copy the file again";
/// What a record may hold beside its bases and qualities. The library would believe any size.
const MAX_TAG_BYTES: usize = 1 << 24;

/// Which records to take, by their flags.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mates {
    pub single: bool,
    pub first: bool,
    pub second: bool,
    /// Leaves out secondary and supplementary records, which repeat a read.
    pub primary_only: bool,
    /// `bwa aln` shows missing qualities as the highest.
    pub invents_qualities: bool,
}

impl Mates {
    fn wants(self, flags: u16) -> bool {
        let first = flags & 0x40 != 0;
        let second = flags & 0x80 != 0;
        let is_chosen = !(self.single || self.first || self.second)
            || (self.first && first)
            || (self.second && second)
            || (self.single && !first && !second);
        is_chosen && !(self.primary_only && flags & 0x900 != 0)
    }
}

pub struct BamParser {
    reader: ChunkReader,
    mates: Mates,
    max_bases: usize,
    scratch: Vec<u8>,
    record: Record,
}

impl BamParser {
    /// Reads past the header, which like bwa it does not parse.
    pub fn new(reader: ChunkReader, mates: Mates, max_bases: usize) -> Result<Self> {
        let mut parser = BamParser { reader, mates, max_bases, scratch: Vec::new(), record: Record::default() };
        parser.skip(4)?;
        let text = parser.length()?;
        parser.skip(text)?;
        for _ in 0..parser.length()? {
            let name = parser.length()?;
            parser.skip(name + 4)?;
        }
        Ok(parser)
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.bytes_read()
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        ensure!(self.reader.bytes(count, |_| {})?, DAMAGED);
        Ok(())
    }

    fn take(&mut self, count: usize) -> Result<()> {
        ensure!(self.reader.bytes(count, |bytes| self.scratch.extend_from_slice(bytes))?, DAMAGED);
        Ok(())
    }

    /// Leaves its four bytes alone in `scratch`.
    fn length(&mut self) -> Result<usize> {
        self.scratch.clear();
        self.take(4)?;
        Ok(bytemuck::pod_read_unaligned::<u32>(&self.scratch) as usize)
    }

    /// Fills the cleared `read` with the next wanted record, as it was sequenced, if there is one.
    pub fn next(&mut self, read: &mut RawRead) -> Result<bool> {
        while self.reader.peek()?.is_some() {
            let size = self.length()?;
            ensure!((1..=MAX_TAG_BYTES + 2 * self.max_bases).contains(&size), DAMAGED);
            self.take(size)?;
            noodles_bam::io::Reader::from(&self.scratch[..])
                .read_record(&mut self.record)
                .map_err(|_| anyhow!(DAMAGED))?;
            if self.mates.wants(self.record.flags().bits()) {
                self.restore(read)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn restore(&self, read: &mut RawRead) -> Result<()> {
        let record = &self.record;
        read.name.extend_from_slice(record.name().map_or(b"*", |name| name));
        let bases = record.sequence().len();
        ensure!(
            bases <= self.max_bases,
            "the read is over the limit of {} bases; filter such reads out",
            self.max_bases
        );
        read.letters.extend(record.sequence().iter());
        read.fields.extend_from_slice(record.data().as_ref());
        read.qualities.extend(record.quality_scores().iter().map(|quality| quality.min(93) + b'!'));
        if self.mates.invents_qualities {
            read.qualities.resize(bases, b'~');
        }
        if record.flags().is_reverse_complemented() {
            read.letters.reverse();
            read.letters.iter_mut().for_each(|letter| *letter = b"TGCAN"[usize::from(encode(*letter))]);
            read.qualities.reverse();
        }
        Ok(())
    }
}
