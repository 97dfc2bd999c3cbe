//! A block of records as a container with one slice, and the index of such containers.

use std::io::Write;

use anyhow::Result;

use super::framing::{BlockContent, ContainerHeader, Gzip, ReferenceSpan, plain_block, put_integers, put_long};
use super::reference::CramReference;
use super::series::DataSeries;
use crate::records::bam_view::records;

const SEVERAL_CONTIGS: ReferenceSpan = ReferenceSpan { contig: -2, start: 0, length: 0 };
const NO_CHECKSUM: [u8; 16] = [0; 16];

pub struct CramSlice {
    pub records: u64,
    bases: u64,
    span: ReferenceSpan,
    checksum: [u8; 16],
    /// The span that its records cover on each contig, for the index. Empty if they are not sorted.
    covered: Vec<ReferenceSpan>,
    compression_header: Vec<u8>,
    /// The encoded blocks of data, and the content IDs of the external ones. The core block is empty.
    pub blocks: Vec<u8>,
    content_ids: Vec<i32>,
}

/// The headers that come before a slice's data. They hold the number of earlier records, so only the writing thread can make them.
pub struct ContainerStart {
    pub start: Vec<u8>,
    slice_bytes: usize,
}

impl CramSlice {
    fn with_span(bytes: &[u8], reference: &CramReference, span: ReferenceSpan) -> Result<CramSlice> {
        let mut columns = DataSeries::new(reference, (span.contig != SEVERAL_CONTIGS.contig).then_some(span.start));
        let records = records(bytes).inspect(|record| columns.push(record)).count() as u64;
        let compression_header = plain_block(BlockContent::CompressionHeader, &columns.compression_header());
        let mut blocks = plain_block(BlockContent::Core, &[]);
        let content_ids = columns.put_blocks(&mut blocks)?;
        let DataSeries { bases, .. } = columns;
        Ok(CramSlice {
            records,
            bases,
            span,
            checksum: NO_CHECKSUM,
            covered: Vec::new(),
            compression_header,
            blocks,
            content_ids,
        })
    }

    /// `bytes` are BAM records.
    pub fn of_unsorted(bytes: &[u8], reference: &CramReference) -> Result<CramSlice> {
        CramSlice::with_span(bytes, reference, SEVERAL_CONTIGS)
    }

    /// `bytes` are BAM records in the order of their coordinates.
    pub fn of_sorted(bytes: &[u8], reference: &CramReference) -> Result<CramSlice> {
        let mut covered = Vec::<ReferenceSpan>::new();
        for record in records(bytes) {
            let contig = record.fixed.contig;
            if covered.last().is_none_or(|last| last.contig != contig) {
                covered.push(ReferenceSpan { contig, start: record.fixed.position + 1, length: 0 });
            }
            if let Some(last) = covered.last_mut().filter(|_| contig >= 0) {
                last.length = last.length.max((record.end() + 1 - i64::from(last.start)) as i32);
            }
        }
        let span = if let [only] = covered[..] { only } else { SEVERAL_CONTIGS };
        let checksum = usize::try_from(span.contig).map_or(NO_CHECKSUM, |contig| {
            let start = span.start as u64 - 1;
            reference.bases.checksum(contig, start..start + span.length as u64)
        });
        Ok(CramSlice { checksum, covered, ..CramSlice::with_span(bytes, reference, span)? })
    }

    pub fn container(&self, earlier_records: u64) -> ContainerStart {
        let CramSlice { records, bases, span, content_ids, compression_header, .. } = self;
        let mut header = Vec::new();
        put_integers(&mut header, [span.contig, span.start, span.length, *records as i32]);
        put_long(&mut header, earlier_records);
        put_integers(&mut header, [content_ids.len() as i32 + 1, content_ids.len() as i32]);
        // -1 says that no block holds an embedded reference.
        put_integers(&mut header, content_ids.iter().copied().chain([-1]));
        header.extend(self.checksum);
        let header = plain_block(BlockContent::SliceHeader, &header);
        let slice_bytes = header.len() + self.blocks.len();
        let container = ContainerHeader {
            bytes: compression_header.len() + slice_bytes,
            blocks: content_ids.len() + 3,
            span: *span,
            records: *records,
            earlier_records,
            bases: *bases,
            landmark: Some(compression_header.len()),
        };
        ContainerStart { start: [&container.encode()[..], compression_header, &header].concat(), slice_bytes }
    }
}

/// The text of a .crai file.
#[derive(Default)]
pub struct CramIndex(Vec<u8>);

impl CramIndex {
    /// The container starts at `offset` in the file.
    pub fn add(&mut self, offset: u64, container: &ContainerStart, slice: &CramSlice) -> Result<()> {
        let landmark = slice.compression_header.len();
        for ReferenceSpan { contig, start, length } in &slice.covered {
            writeln!(self.0, "{contig}\t{start}\t{length}\t{offset}\t{landmark}\t{}", container.slice_bytes)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Gzip::new().compress(&self.0)
    }
}
