//! Encodes records into a block of the output file, on any thread. Sorted and unsorted output both go through here.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::bam_view::{BamView, records};
use super::cram::{CramReference, CramVersion};
use super::index::IndexedRecord;
use super::record::Record;
use super::tally::{CountedFields, Tally};
use super::{bam, sam};
use crate::dp::cigar::reference_length;
use crate::seq::contigs::Contigs;
use crate::support::lock;

#[derive(Clone)]
pub enum RecordFormat {
    Sam,
    CompressedSam,
    Bam,
    Cram(Arc<CramReference>, CramVersion),
}

impl RecordFormat {
    fn is_text(&self) -> bool {
        matches!(self, RecordFormat::Sam | RecordFormat::CompressedSam)
    }

    pub fn is_bgzf(&self) -> bool {
        matches!(self, RecordFormat::CompressedSam | RecordFormat::Bam)
    }
}

/// Records before compression: SAM text, or BAM records, from which CRAM is made too.
pub struct EncodedBlock {
    pub bytes: Vec<u8>,
    /// Listed for CRAM, which is cut between records, and for the index of sorted BGZF.
    pub(super) records: Vec<IndexedRecord>,
}

/// What all encoders of one file share.
#[derive(Clone)]
pub struct Encoding {
    pub format: RecordFormat,
    pub is_sorted: bool,
    pub counts_for_qc: bool,
    /// The counts of all records that have been encoded.
    pub tally: Arc<Mutex<Tally>>,
}

pub struct Encoder<'a> {
    encoding: &'a Encoding,
    contigs: &'a Contigs,
    bytes: Vec<u8>,
    indexed: Vec<IndexedRecord>,
    pub tally: Tally,
}

impl<'a> Encoder<'a> {
    pub fn new(encoding: &'a Encoding, contigs: &'a Contigs, capacity: usize) -> Self {
        Encoder { encoding, contigs, bytes: Vec::with_capacity(capacity), indexed: Vec::new(), tally: Tally::default() }
    }

    #[inline]
    fn count(&mut self, fields: CountedFields, span: impl FnOnce() -> i64) {
        self.tally.add(fields);
        if self.encoding.counts_for_qc {
            self.tally.add_for_qc(fields, span);
        }
    }

    /// Adds a record that comes straight from an aligner, and so is not sorted.
    pub fn push(&mut self, record: &Record) -> Result<()> {
        let [(contig, position), (mate_contig, mate_position)] = [record.locus, record.mate]
            .map(|locus| locus.map_or((-1, -1), |locus| (locus.contig as i32, locus.position as i64)));
        let Record { flags, mapq, template_length, .. } = *record;
        let fields = CountedFields { flags, mapq, contig, position, mate_contig, mate_position, template_length };
        self.count(fields, || reference_length(record.cigar) as i64);
        if !self.encoding.format.is_text() {
            return bam::push(record, &mut self.bytes);
        }
        sam::push(record, self.contigs, &mut self.bytes);
        Ok(())
    }

    pub fn push_from_bam(&mut self, record: &BamView) {
        let Encoding { format, is_sorted, .. } = self.encoding;
        let fixed = &record.fixed;
        let fields = CountedFields {
            flags: fixed.flags,
            mapq: fixed.mapq,
            contig: fixed.contig,
            position: fixed.position.into(),
            mate_contig: fixed.mate_contig,
            mate_position: fixed.mate_position.into(),
            template_length: fixed.template_length.into(),
        };
        self.count(fields, || record.reference_length());
        match format.is_text() {
            true => sam::push_from_bam(record, self.contigs, &mut self.bytes),
            false => self.bytes.extend_from_slice(record.bytes),
        }
        if *is_sorted && format.is_bgzf() {
            IndexedRecord::new(record, self.bytes.len()).append_to(&mut self.indexed);
        }
    }

    pub fn finish(self) -> Result<EncodedBlock> {
        let Encoder { encoding, mut bytes, mut indexed, tally, .. } = self;
        lock(&encoding.tally).absorb(tally);
        if let RecordFormat::Cram(..) = encoding.format {
            let mut end = 0;
            indexed.extend(records(&bytes).map(|record| {
                end += record.bytes.len();
                IndexedRecord::new(&record, end)
            }));
        }
        // Filters may have left little of what was reserved, and many such blocks then wait to be compressed together.
        if bytes.len() < bytes.capacity() / 2 {
            bytes.shrink_to_fit();
        }
        Ok(EncodedBlock { bytes, records: indexed })
    }
}
