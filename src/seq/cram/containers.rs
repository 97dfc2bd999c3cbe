//! Cuts a CRAM file into its containers. Their checksums are tested here, so that damaged data never reaches a codec.

use anyhow::{Context, Result, ensure};

use crate::seq::chunks::ChunkReader;

const TRUNCATED: &str = "the CRAM data is truncated; copy or download the file again";
const DAMAGED: &str = "the CRAM data is damaged, as a checksum shows; copy or download the file again";
/// The magic number, the version and the file's ID.
const DEFINITION_BYTES: usize = 26;
const LZMA: u8 = 3;
/// The container that ends a file has this as its position.
const END_OF_FILE: i32 = i32::from_be_bytes(*b"\0EOF");
/// So that a damaged count cannot fill the memory before its checksum is reached.
const MAX_SLICES: i32 = 1 << 20;

pub fn starts_cram(bytes: &[u8]) -> bool {
    matches!(bytes, [b'C', b'R', b'A', b'M', 1..=4, ..])
}

#[derive(Default)]
pub struct Container {
    pub bytes: Vec<u8>,
    /// -1 if its records have no contig, and -2 if they have several.
    pub contig: i32,
    start: i32,
    /// The bases of the reference that its records cover.
    pub span: u64,
    pub records: u64,
    /// The number of its first record in the file, from 1.
    pub first_record: u64,
    bases: u64,
    /// The size of its blocks before compression.
    pub plain_bytes: u64,
}

impl Container {
    /// The memory of decoding it: the stored and the plain blocks, htslib's records, and the same as BAM.
    pub fn decoding_bytes(&self) -> u64 {
        2 * (self.bytes.len() as u64 + self.plain_bytes) + 4 * self.bases.min(1 << 56) + 300 * self.records
    }
}

pub struct ContainerReader {
    reader: ChunkReader,
    /// What has been read of the current container.
    bytes: Vec<u8>,
    records: u64,
    is_after_end: bool,
}

impl ContainerReader {
    /// Also gives the container of the SAM header, with the file's definition in front of its bytes.
    pub fn open(reader: ChunkReader) -> Result<(ContainerReader, Container)> {
        let mut containers = ContainerReader { reader, bytes: Vec::new(), records: 0, is_after_end: false };
        let version = &containers.take(DEFINITION_BYTES)?[4..];
        ensure!(
            matches!(version, [3, 0 | 1, ..]),
            "this is CRAM {}.{}, and only 3.0 and 3.1 are read; convert it with `samtools view -b`",
            version[0],
            version[1]
        );
        let (mut header, end) = containers.header()?;
        header.plain_bytes = containers.block(end)?;
        // The rest is room for the header to grow into.
        containers.take(end - containers.bytes.len())?;
        header.bytes = std::mem::take(&mut containers.bytes);
        Ok((containers, header))
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        ensure!(self.reader.bytes(count, |part| self.bytes.extend_from_slice(part))?, TRUNCATED);
        Ok(&self.bytes[self.bytes.len() - count..])
    }

    /// A number whose first byte has a leading one for each that follows, of which there are at most `most`.
    fn number(&mut self, most: u32) -> Result<u64> {
        let first = self.take(1)?[0];
        let more = first.leading_ones().min(most);
        let start = u64::from(first) & 0xff >> more;
        Ok(self.take(more as usize)?.iter().fold(start, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// ITF-8, of whose fifth byte only the low half counts.
    fn integer(&mut self) -> Result<i32> {
        let start = self.bytes.len();
        let number = self.number(4)?;
        Ok(if self.bytes.len() - start == 5 { number >> 8 << 4 | number & 15 } else { number } as i32)
    }

    fn size(&mut self) -> Result<u64> {
        u64::try_from(self.integer()?).ok().context(DAMAGED)
    }

    fn check_since(&mut self, start: usize) -> Result<()> {
        let checksum = crc32fast::hash(&self.bytes[start..]);
        ensure!(self.take(4)? == checksum.to_le_bytes(), DAMAGED);
        Ok(())
    }

    /// Reads a container's header. Also gives the length that `bytes` will have at the container's end.
    fn header(&mut self) -> Result<(Container, usize)> {
        let first = self.bytes.len();
        let length: u32 = bytemuck::pod_read_unaligned(self.take(4)?);
        let (contig, start, span, records) = (self.integer()?, self.integer()?, self.integer()?, self.size()?);
        let (_earlier_records, bases, _blocks, slices) =
            (self.number(8)?, self.number(8)?, self.integer()?, self.integer()?);
        ensure!(slices <= MAX_SLICES, DAMAGED);
        (0..slices).try_for_each(|_| self.integer().map(drop))?;
        self.check_since(first)?;
        let (span, first_record) = (span.unsigned_abs().into(), self.records + 1);
        let container = Container { contig, start, span, records, first_record, bases, ..Container::default() };
        Ok((container, self.bytes.len() + length as usize))
    }

    /// Reads a block of the container that ends at `end`, and gives its size before compression.
    fn block(&mut self, end: usize) -> Result<u64> {
        let start = self.bytes.len();
        let method = self.take(2)?[0];
        let (_content_id, stored, plain) = (self.integer()?, self.size()? as usize, self.size()?);
        ensure!(self.bytes.len() + stored + 4 <= end, DAMAGED);
        self.take(stored)?;
        self.check_since(start)?;
        ensure!(
            method != LZMA || plain == 0,
            "a CRAM block is compressed with LZMA, which is not read; pass the file through `samtools view -u`"
        );
        Ok(plain)
    }

    fn next_with_records(&mut self) -> Result<Option<Container>> {
        while self.reader.peek()?.is_some() {
            let (mut container, end) = self.header()?;
            while self.bytes.len() < end {
                container.plain_bytes += self.block(end)?;
            }
            container.bytes = std::mem::take(&mut self.bytes);
            self.records += container.records;
            self.is_after_end = (container.records, container.contig, container.start) == (0, -1, END_OF_FILE);
            if container.records > 0 {
                return Ok(Some(container));
            }
        }
        ensure!(self.is_after_end, TRUNCATED);
        Ok(None)
    }

    /// The next container that has records.
    pub fn next(&mut self) -> Result<Option<Container>> {
        self.next_with_records().with_context(|| format!("after record {}", self.records))
    }
}
