//! Encodes records into a block of the output file, on any thread. Sorted and unsorted output both go through here.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::bam_view::BamView;
use super::cram::{CramReference, CramSlice};
use super::index::IndexedRecord;
use super::record::Record;
use super::tally::{CountedFields, Tally};
use super::{bam, bgzf, sam};
use crate::dp::cigar::reference_length;
use crate::seq::contigs::Contigs;
use crate::support::lock;

#[derive(Clone)]
pub enum RecordFormat {
    Sam,
    CompressedSam,
    Bam,
    Cram(Arc<CramReference>),
}

impl RecordFormat {
    fn is_text(&self) -> bool {
        matches!(self, RecordFormat::Sam | RecordFormat::CompressedSam)
    }

    pub fn is_bgzf(&self) -> bool {
        matches!(self, RecordFormat::CompressedSam | RecordFormat::Bam)
    }
}

/// Records in the form that the output file holds.
pub enum EncodedBlock {
    /// SAM text or BGZF blocks. Sorted BGZF also lists its records for the index.
    Bytes(Vec<u8>, Vec<IndexedRecord>),
    Cram(CramSlice),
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
    /// SAM text or BAM records, before compression. CRAM is made from BAM records.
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
            self.indexed.push(IndexedRecord::new(record, self.bytes.len()));
        }
    }

    pub fn finish(self) -> Result<EncodedBlock> {
        let Encoder { encoding, bytes, mut indexed, tally, .. } = self;
        lock(&encoding.tally).absorb(tally);
        Ok(match &encoding.format {
            RecordFormat::Sam => EncodedBlock::Bytes(bytes, indexed),
            RecordFormat::Cram(reference) if encoding.is_sorted => {
                EncodedBlock::Cram(CramSlice::of_sorted(&bytes, reference)?)
            }
            RecordFormat::Cram(reference) => EncodedBlock::Cram(CramSlice::of_unsorted(&bytes, reference)?),
            RecordFormat::CompressedSam | RecordFormat::Bam => {
                let level = if encoding.is_sorted { bgzf::SORTED_LEVEL } else { bgzf::UNSORTED_LEVEL };
                let compressed = bgzf::compress(&bytes, level)?;
                bgzf::make_virtual(indexed.iter_mut().map(|record| &mut record.end_offset), bytes.len(), &compressed);
                EncodedBlock::Bytes(compressed, indexed)
            }
        })
    }
}
