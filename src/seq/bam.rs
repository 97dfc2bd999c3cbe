//! Reads the header and the records of a BAM file, and gives each read back as it was sequenced.

use anyhow::{Result, ensure};
use bytemuck::pod_read_unaligned;

use super::alphabet::encode;
use super::bam_fields::Field;
use super::chunks::ChunkReader;
use super::raw_read::{RawRead, Role};

const DAMAGED: &str = "the BAM data is truncated or damaged; copy the file again";
/// The most that a record may hold beside its bases and qualities, so that a damaged size cannot fill the memory.
const MAX_TAG_BYTES: usize = 1 << 24;
const MAX_READ_GROUP_BYTES: usize = 1 << 24;
/// The fields from the contig's number to the template's length.
const FIXED_BYTES: usize = 32;

const REVERSE: u16 = 0x10;
const FIRST_MATE: u16 = 0x40;
const SECOND_MATE: u16 = 0x80;
const SECONDARY_OR_SUPPLEMENTARY: u16 = 0x900;

/// The records that `bwa aln`'s -0, -1 and -2 take. With none of them set, it takes all.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct MateFilter {
    pub single: bool,
    pub first: bool,
    pub second: bool,
}

impl MateFilter {
    pub fn takes_all(self) -> bool {
        self == MateFilter::default()
    }

    fn takes(self, flags: u16) -> bool {
        let first = flags & FIRST_MATE != 0;
        let second = flags & SECOND_MATE != 0;
        self.takes_all() || (self.first && first) || (self.second && second) || (self.single && !first && !second)
    }
}

fn take_length(reader: &mut ChunkReader) -> Result<usize> {
    let mut bytes = [0; 4];
    let mut filled = 0;
    let is_whole = reader.bytes(4, |part| {
        bytes[filled..][..part.len()].copy_from_slice(part);
        filled += part.len();
    })?;
    ensure!(is_whole, DAMAGED);
    Ok(u32::from_le_bytes(bytes) as usize)
}

pub fn says_sorted_by_position(line: &[u8]) -> bool {
    line.starts_with(b"@HD\t") && line.split(|&byte| byte == b'\t').any(|field| field == b"SO:coordinate")
}

/// What an aligner needs of a BAM header.
#[derive(Clone, Default)]
pub struct BamHeader {
    pub is_sorted_by_position: bool,
    /// The @RG lines.
    pub read_groups: Vec<String>,
}

impl BamHeader {
    /// Reads up to the first record.
    pub fn read(reader: &mut ChunkReader) -> Result<BamHeader> {
        take_length(reader)?;
        let text_bytes = take_length(reader)?;
        // The other lines are dropped as they pass, for there may be millions of @SQ lines.
        let mut kept = Vec::new();
        let mut line_start = 0;
        let is_whole = reader.bytes(text_bytes, |text| {
            for part in text.split_inclusive(|&byte| byte == b'\n') {
                kept.extend_from_slice(&part[..part.len().min(MAX_READ_GROUP_BYTES - kept.len())]);
                if part.ends_with(b"\n") {
                    let is_kept = matches!(kept.get(line_start..line_start + 4), Some(b"@HD\t" | b"@RG\t"));
                    line_start = if is_kept { kept.len() } else { line_start };
                    kept.truncate(line_start);
                }
            }
        })?;
        ensure!(is_whole, DAMAGED);
        ensure!(line_start < MAX_READ_GROUP_BYTES, "the @RG lines are over the limit of 16 MiB; split the file");
        for _ in 0..take_length(reader)? {
            let name_bytes = take_length(reader)?;
            ensure!(reader.bytes(name_bytes + 4, |_| {})?, DAMAGED);
        }
        let text = String::from_utf8_lossy(&kept);
        let lines = || text.trim_end_matches('\0').lines();
        Ok(BamHeader {
            is_sorted_by_position: lines().any(|line| says_sorted_by_position(line.as_bytes())),
            read_groups: lines().filter(|line| line.starts_with("@RG\t")).map(Into::into).collect(),
        })
    }
}

/// A record without its leading size. Its parts are known to lie within it.
#[derive(Clone, Copy)]
pub struct BamRecord<'a>(pub &'a [u8]);

impl<'a> BamRecord<'a> {
    fn flags(self) -> u16 {
        pod_read_unaligned(&self.0[14..16])
    }

    fn base_count(self) -> usize {
        pod_read_unaligned::<u32>(&self.0[16..20]) as usize
    }

    /// Where the bases, the qualities and the tags start.
    fn offsets(self) -> [usize; 3] {
        let operations = usize::from(pod_read_unaligned::<u16>(&self.0[12..14]));
        let bases = FIXED_BYTES + usize::from(self.0[8]) + 4 * operations;
        let qualities = bases + self.base_count().div_ceil(2);
        [bases, qualities, qualities + self.base_count()]
    }

    pub fn name(self) -> &'a [u8] {
        let name = &self.0[FIXED_BYTES..][..self.0[8].into()];
        name.strip_suffix(b"\0").unwrap_or(name)
    }

    /// Whether it has a contig, which an unmapped read with a mapped mate has too.
    pub fn is_placed(self) -> bool {
        pod_read_unaligned::<i32>(&self.0[..4]) >= 0
    }

    pub fn role(self) -> Role {
        match self.flags() & (FIRST_MATE | SECOND_MATE) {
            _ if self.flags() & SECONDARY_OR_SUPPLEMENTARY != 0 => Role::NotPrimary,
            FIRST_MATE => Role::FirstMate,
            SECOND_MATE => Role::SecondMate,
            _ => Role::Single,
        }
    }

    pub fn read_group(self) -> Option<&'a [u8]> {
        let mut fields = &self.0[self.offsets()[2]..];
        std::iter::from_fn(|| Field::take(&mut fields)).find(|field| field.name == *b"RG").map(|field| field.value)
    }

    /// Fills the cleared `read`.
    pub fn restore(self, read: &mut RawRead) {
        let [bases, qualities, fields] = self.offsets();
        read.name.extend_from_slice(self.name());
        read.role = self.role();
        let letters = |&byte: &u8| [byte >> 4, byte & 15].map(|code| b"=ACMGRSVTWYHKDBN"[usize::from(code)]);
        read.letters.extend(self.0[bases..qualities].iter().flat_map(letters));
        read.letters.truncate(self.base_count());
        let qualities = &self.0[qualities..fields];
        if qualities.iter().any(|&quality| quality != 0xff) {
            read.qualities.extend(qualities.iter().map(|&quality| quality.min(93) + b'!'));
        }
        read.fields.extend_from_slice(&self.0[fields..]);
        read.are_fields_reversed = self.flags() & REVERSE != 0;
        if read.are_fields_reversed {
            read.letters.reverse();
            read.letters.iter_mut().for_each(|letter| *letter = b"TGCAN"[usize::from(encode(*letter))]);
            read.qualities.reverse();
        }
    }
}

/// Which records of a file are reads.
#[derive(Clone, Copy, Default)]
pub struct RecordChoice {
    pub mates: MateFilter,
    /// Leaves out secondary and supplementary records, which repeat a read.
    pub primary_only: bool,
}

/// The chosen records, in the order of the file.
pub struct BamReader {
    reader: ChunkReader,
    choice: RecordChoice,
    max_bases: usize,
    record: Vec<u8>,
    /// The number of the current record among all of the file's, from 1.
    pub number: u64,
}

impl BamReader {
    /// `reader` is past the header.
    pub fn new(reader: ChunkReader, choice: RecordChoice, max_bases: usize) -> Self {
        BamReader { reader, choice, max_bases, record: Vec::new(), number: 0 }
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.bytes_read()
    }

    pub fn current(&self) -> BamRecord<'_> {
        BamRecord(&self.record)
    }

    /// Moves to the next chosen record. Returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.number += 1;
            if self.reader.peek()?.is_none() {
                return Ok(false);
            }
            let size = take_length(&mut self.reader)?;
            ensure!((FIXED_BYTES..=MAX_TAG_BYTES + 2 * self.max_bases).contains(&size), DAMAGED);
            self.record.clear();
            ensure!(self.reader.bytes(size, |bytes| self.record.extend_from_slice(bytes))?, DAMAGED);
            let record = self.current();
            ensure!(record.offsets()[2] <= size, DAMAGED);
            if self.choice.mates.takes(record.flags())
                && !(self.choice.primary_only && record.role() == Role::NotPrimary)
            {
                let most = self.max_bases;
                ensure!(
                    record.base_count() <= most,
                    "the read is over the limit of {most} bases; filter such reads out"
                );
                return Ok(true);
            }
        }
    }
}
