//! Some records as a container with one slice, and the index of such containers.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;

use super::codecs::{CramVersion, gzip};
use super::columns::RecordColumns;
use super::compression_header::SliceBlocks;
use super::framing::{BlockContent, ContainerHeader, ReferenceSpan, plain_block, put_integers, put_long};
use super::mates::link_mates;
use super::record::SliceRecord;
use super::reference::CramReference;
use super::tags::ReadGroupNumbers;
use crate::records::bam_view::BamView;
use crate::seq::local_reference::Checksum;

const SEVERAL_CONTIGS: ReferenceSpan = ReferenceSpan { contig: -2, start: 0, length: 0 };

/// Says where slices end, from the records alone.
pub struct SliceRule {
    is_sorted: bool,
    /// The contig of the last record, how many records it has had, and whether the open slice has another contig too.
    contig: i32,
    run: usize,
    is_mixed: bool,
}

impl SliceRule {
    /// The BAM records of a slice: about 10,000 reads of 150 bases, as in samtools.
    pub const BYTES: usize = 7 << 19;
    /// A reader loads every contig of a mixed slice whole. So only contigs with fewer records than this share a slice.
    const LONG_RUN: usize = 1000;

    pub fn new(is_sorted: bool) -> SliceRule {
        SliceRule { is_sorted, contig: i32::MIN, run: 0, is_mixed: false }
    }

    /// Whether the open slice, which has so many `bytes`, ends before the next record, which is on `contig`.
    #[inline]
    pub fn ends_before(&mut self, contig: i32, bytes: usize) -> bool {
        let is_new = self.is_sorted && contig != self.contig;
        let ends = bytes >= Self::BYTES || (self.run >= Self::LONG_RUN && (is_new || self.is_mixed));
        self.is_mixed = !ends && bytes > 0 && (self.is_mixed || is_new);
        self.run = if is_new { 1 } else { self.run + 1 };
        self.contig = contig;
        ends
    }
}

/// What all slices of one file share.
pub struct CramEncoder {
    reference: Arc<CramReference>,
    version: CramVersion,
    is_sorted: bool,
    read_groups: ReadGroupNumbers,
}

/// The span that sorted `records` cover on each contig.
fn covered_by(records: &[SliceRecord]) -> Vec<ReferenceSpan> {
    let span = |run: &[SliceRecord]| {
        let first = &run[0].view.fixed;
        let end = run.iter().map(|record| record.end).max().filter(|_| first.contig >= 0);
        let length = end.map_or(0, |end| (end - i64::from(first.position)).min(i32::MAX.into()) as i32);
        ReferenceSpan { contig: first.contig, start: if first.contig < 0 { 0 } else { first.position + 1 }, length }
    };
    records.chunk_by(|one, next| one.view.fixed.contig == next.view.fixed.contig).map(span).collect()
}

impl CramEncoder {
    /// `header` is SAM text.
    pub fn new(reference: Arc<CramReference>, version: CramVersion, is_sorted: bool, header: &[u8]) -> CramEncoder {
        CramEncoder { reference, version, is_sorted, read_groups: ReadGroupNumbers::new(header) }
    }

    /// Readers fail on a slice whose span is not within its contig. One of several contigs has no span.
    fn is_within_contig(&self, span: &ReferenceSpan) -> bool {
        let end = i64::from(span.start) - 1 + i64::from(span.length);
        span.contig < 0 || (span.start > 0 && end <= self.reference.length(span.contig))
    }

    pub fn encode<'a>(&self, records: impl Iterator<Item = BamView<'a>>) -> Result<CramSlice> {
        let records: Vec<_> = records.map(|view| SliceRecord::new(view, &self.reference)).collect::<Result<_>>()?;
        let covered = if self.is_sorted { covered_by(&records) } else { Vec::new() };
        let span = match covered[..] {
            [only] if self.is_within_contig(&only) => Some(only),
            _ => None,
        };
        let checksum = span.filter(|span| span.contig >= 0).map_or(0, |span| {
            let start = span.start as u64 - 1;
            self.reference.checksum(span.contig, start..start + span.length as u64)
        });
        let mut columns = RecordColumns::new(&self.reference, &self.read_groups, span.map(|span| span.start), &records);
        records.iter().zip(link_mates(&records)).try_for_each(|(record, link)| columns.push(record, link))?;
        Ok(CramSlice {
            records: records.len() as u64,
            bases: records.iter().map(|record| record.length as u64).sum(),
            span: span.unwrap_or(SEVERAL_CONTIGS),
            checksum,
            covered,
            blocks: SliceBlocks::new(&columns.series, &columns.tags, span.is_some(), self.version)?,
        })
    }
}

pub struct CramSlice {
    pub records: u64,
    bases: u64,
    span: ReferenceSpan,
    /// That of the span's letters, or 0 if it has none.
    checksum: Checksum,
    /// The span that its records cover on each contig, for the index. Empty if they are not sorted.
    covered: Vec<ReferenceSpan>,
    pub blocks: SliceBlocks,
}

/// The headers that come before a slice's data. They hold the number of earlier records, so only the writing thread can make them.
pub struct ContainerStart {
    pub start: Vec<u8>,
    slice_bytes: usize,
}

impl CramSlice {
    pub fn container(&self, earlier_records: u64) -> ContainerStart {
        let CramSlice { records, bases, span, blocks: SliceBlocks { compression_header, bytes, content_ids }, .. } =
            self;
        let mut header = Vec::new();
        put_integers(&mut header, [span.contig, span.start, span.length, *records as i32]);
        put_long(&mut header, earlier_records);
        put_integers(&mut header, [content_ids.len() as i32 + 1, content_ids.len() as i32]);
        // -1 says that no block holds an embedded reference.
        put_integers(&mut header, content_ids.iter().copied().chain([-1]));
        header.extend(self.checksum.to_be_bytes());
        let header = plain_block(BlockContent::SliceHeader, &header);
        let slice_bytes = header.len() + bytes.len();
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
        let landmark = slice.blocks.compression_header.len();
        for ReferenceSpan { contig, start, length } in &slice.covered {
            writeln!(self.0, "{contig}\t{start}\t{length}\t{offset}\t{landmark}\t{}", container.slice_bytes)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        gzip(&self.0)
    }
}
