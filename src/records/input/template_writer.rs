//! Filters and mends the records of whole templates, and makes a block of them for the sink.

use anyhow::Result;

use super::sanitize::append_sanitized;
use super::template::InputRecord;
use crate::records::bam_view::{BamView, records};
use crate::records::block::{BlockFormat, BlockWriter, RecordBlock};
use crate::records::fields::put_integer;
use crate::records::fixmate::{TAGS_OF_MAPPED_RECORDS, cigar_text, mate_score};
use crate::records::options::RecordOptions;
use crate::records::record::flag::*;
use crate::seq::bam_fields::Field;
use crate::seq::contigs::Contigs;

/// Whether samtools or Picard wrote the tag when it marked duplicates. Other programs use these names for other things.
fn is_of_earlier_marking(field: &Field, flags: u16) -> bool {
    match (&field.name, field.kind) {
        (b"dt" | b"DT", b'Z') => matches!(field.value, b"LB\0" | b"SQ\0"),
        (b"do", b'Z') => flags & DUPLICATE != 0,
        _ => false,
    }
}

/// The record that `samtools fixmate` describes in the mate's tags of `record`, if there is one.
fn mate_of<'a>(record: &BamView, primaries: &[Option<BamView<'a>>; 2]) -> Option<BamView<'a>> {
    let mut others = primaries.iter().flatten().filter(|other| !std::ptr::eq(other.bytes, record.bytes));
    match record.fixed.flags & (NOT_PRIMARY | PAIRED) {
        PAIRED => others.next(),
        flags if flags & (SUPPLEMENTARY | PAIRED) == SUPPLEMENTARY | PAIRED => {
            others.rfind(|other| other.fixed.has(SECOND) != record.fixed.has(SECOND))
        }
        _ => None,
    }
    .copied()
}

/// Appends a tag of `record`, with the value that `samtools fixmate` gives it. fixmate also adds these tags, and this does not.
fn append_mate_tag(field: Field, record: &BamView, mate: &BamView, bytes: &mut Vec<u8>) {
    let number = match &field.name {
        b"MC" if !(record.fixed.has(UNMAPPED) && mate.fixed.has(UNMAPPED)) => {
            return Field { kind: b'Z', value: &cigar_text(mate), ..field }.append(bytes);
        }
        b"MQ" if !mate.fixed.has(UNMAPPED) => mate.fixed.mapq.into(),
        b"ms" if !record.fixed.has(NOT_PRIMARY) => mate_score(mate),
        _ => return field.append(bytes),
    };
    bytes.extend_from_slice(&field.name);
    put_integer(number.into(), bytes).expect("BAM has a type for any 32 bits");
}

pub struct TemplateWriter<'a> {
    writer: BlockWriter<'a>,
    options: &'a RecordOptions,
    contigs: &'a Contigs,
    /// The current template's records that pass the filters, with their input numbers, and the one whose tags were edited last.
    kept: Vec<u8>,
    numbers: Vec<u64>,
    edited: Vec<u8>,
}

impl<'a> TemplateWriter<'a> {
    pub fn new(format: &'a BlockFormat, options: &'a RecordOptions, contigs: &'a Contigs, capacity: usize) -> Self {
        let writer = BlockWriter::new(format, options, contigs, capacity);
        TemplateWriter { writer, options, contigs, kept: Vec::new(), numbers: Vec::new(), edited: Vec::new() }
    }

    fn filter(&mut self, template: &[InputRecord]) {
        self.kept.clear();
        self.numbers.clear();
        for record in template {
            let is_unplaced = record.has(UNMAPPED) && (record.has(MATE_UNMAPPED) || !record.has(PAIRED));
            if record.view.fixed.mapq < self.options.min_mapq {
                self.writer.note_filtered(record.view.fixed.flags);
            } else if !(is_unplaced && self.options.no_unmapped) {
                self.numbers.push(record.number);
                match self.options.fixes_mates() {
                    true => append_sanitized(record.view, self.contigs, &mut self.kept),
                    false => self.kept.extend_from_slice(record.view.bytes),
                }
            }
        }
    }

    /// `template` has at most two primary records.
    pub fn push(&mut self, template: &[InputRecord]) -> Result<()> {
        self.filter(template);
        let fixes_mates = self.options.fixes_mates();
        let mut primaries = records(&self.kept).filter(|record| fixes_mates && !record.fixed.has(NOT_PRIMARY));
        let primaries = [primaries.next(), primaries.next()];
        for (mut record, &number) in records(&self.kept).zip(&self.numbers) {
            if self.options.marking.is_some() {
                let (mate, flags) = (mate_of(&record, &primaries), record.fixed.flags);
                let loses_alignment = fixes_mates && record.fixed.has(UNMAPPED);
                record.fixed.flags &= !DUPLICATE;
                self.edited.clear();
                record.append_editing_tags(&mut self.edited, |field, bytes| match &mate {
                    _ if loses_alignment && TAGS_OF_MAPPED_RECORDS.contains(&&field.name) => {}
                    _ if is_of_earlier_marking(&field, flags) => {}
                    Some(mate) => append_mate_tag(field, &record, mate, bytes),
                    None => field.append(bytes),
                });
                self.writer.push_bam(&BamView::first_of(&self.edited), number)?;
            } else {
                self.writer.push_bam(&record, number)?;
            }
        }
        self.writer.end_fragment();
        Ok(())
    }

    pub fn finish(self) -> Result<RecordBlock> {
        self.writer.finish()
    }
}
