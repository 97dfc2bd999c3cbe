//! A block of records as a container with one slice, and the index of such containers.

use std::io::Write;

use anyhow::Result;

use super::framing::{ContainerHeader, Content, Gzip, Span, plain_block, put_integers, put_long};
use super::reference::CramReference;
use super::series::Columns;
use crate::records::stored::records;

const SEVERAL_CONTIGS: Span = Span { contig: -2, start: 0, length: 0 };
const NO_CHECKSUM: [u8; 16] = [0; 16];

pub struct Slice {
    pub records: u64,
    bases: u64,
    span: Span,
    checksum: [u8; 16],
    /// What it covers of each contig, if it is sorted.
    covered: Vec<Span>,
    compression_header: Vec<u8>,
    /// The blocks of data, and the numbers of all but the core block, which is empty.
    pub blocks: Vec<u8>,
    numbers: Vec<i32>,
}

/// What comes before a slice's data. It counts the earlier records, so only the writing thread can make it.
pub struct Container {
    pub start: Vec<u8>,
    slice_bytes: usize,
}

impl Slice {
    fn with_span(bytes: &[u8], reference: &CramReference, span: Span) -> Result<Slice> {
        let mut columns = Columns::new(reference, (span.contig != SEVERAL_CONTIGS.contig).then_some(span.start));
        let records = records(bytes).inspect(|record| columns.push(record)).count() as u64;
        let compression_header = plain_block(Content::CompressionHeader, &columns.compression_header());
        let mut blocks = plain_block(Content::Core, &[]);
        let numbers = columns.put_blocks(&mut blocks)?;
        let Columns { bases, .. } = columns;
        Ok(Slice {
            records,
            bases,
            span,
            checksum: NO_CHECKSUM,
            covered: Vec::new(),
            compression_header,
            blocks,
            numbers,
        })
    }

    /// `bytes` are BAM records.
    pub fn new(bytes: &[u8], reference: &CramReference) -> Result<Slice> {
        Slice::with_span(bytes, reference, SEVERAL_CONTIGS)
    }

    pub fn of_sorted(bytes: &[u8], reference: &CramReference) -> Result<Slice> {
        let mut covered = Vec::<Span>::new();
        for record in records(bytes) {
            let contig = record.fixed.contig;
            if covered.last().is_none_or(|last| last.contig != contig) {
                covered.push(Span { contig, start: record.fixed.position + 1, length: 0 });
            }
            if let Some(last) = covered.last_mut().filter(|_| contig >= 0) {
                last.length = last.length.max((record.end() + 1 - i64::from(last.start)) as i32);
            }
        }
        let span = if let [only] = covered[..] { only } else { SEVERAL_CONTIGS };
        let checksum = usize::try_from(span.contig).map_or(NO_CHECKSUM, |contig| {
            let start = span.start as u64 - 1;
            reference.checksum(contig, start..start + span.length as u64)
        });
        Ok(Slice { checksum, covered, ..Slice::with_span(bytes, reference, span)? })
    }

    pub fn container(&self, earlier_records: u64) -> Container {
        let Slice { records, bases, span, numbers, compression_header, .. } = self;
        let mut header = Vec::new();
        put_integers(&mut header, [span.contig, span.start, span.length, *records as i32]);
        put_long(&mut header, earlier_records);
        put_integers(&mut header, [numbers.len() as i32 + 1, numbers.len() as i32]);
        // The last says that no block holds the reference.
        put_integers(&mut header, numbers.iter().copied().chain([-1]));
        header.extend(self.checksum);
        let header = plain_block(Content::SliceHeader, &header);
        let slice_bytes = header.len() + self.blocks.len();
        let container = ContainerHeader {
            bytes: compression_header.len() + slice_bytes,
            blocks: numbers.len() + 3,
            span: *span,
            records: *records,
            earlier_records,
            bases: *bases,
            landmark: Some(compression_header.len()),
        };
        Container { start: [&container.encode()[..], compression_header, &header].concat(), slice_bytes }
    }
}

/// The text of a .crai file.
#[derive(Default)]
pub struct CramIndex(Vec<u8>);

impl CramIndex {
    /// The container starts at `offset` in the file.
    pub fn add(&mut self, offset: u64, container: &Container, slice: &Slice) -> Result<()> {
        let landmark = slice.compression_header.len();
        for Span { contig, start, length } in &slice.covered {
            writeln!(self.0, "{contig}\t{start}\t{length}\t{offset}\t{landmark}\t{}", container.slice_bytes)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Gzip::new().compress(&self.0)
    }
}
