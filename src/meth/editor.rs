//! Turns `mem`'s records of converted reads into bwa-meth's.
//!
//! If one record of a read or a pair fails QC, all do. So they are held until the last is known.

use std::ops::Range;

use anyhow::Result;

use super::options::{BisulfiteStrand, MethOptions};
use crate::dp::cigar::Operation;
use crate::mem::{ReadChunk, RecordTarget};
use crate::records::RecordOptions;
use crate::records::block::{BlockWriter, RecordBlock};
use crate::records::record::flag::*;
use crate::records::record::{COPIED_TAGS, Locus, Record, Tag, TagValue};
use crate::seq::patterns::{bases_of, complements};
use crate::seq::{AMBIGUOUS, Role, complement};

/// A record is a chimera's if its longest match is under this share of the read.
const LEAST_MATCHED_SHARE: f64 = 0.44;

/// A tag's value, whose text is in `HeldRecords::text`.
enum HeldValue {
    Plain(TagValue<'static>),
    Text(Range<usize>),
    Fields(Range<usize>),
}

struct HeldRecord {
    /// Its fields that borrow nothing.
    fixed: Record<'static>,
    read: usize,
    cigar: Range<usize>,
    codes: Range<usize>,
    qualities: Option<Range<usize>>,
    tags: Range<usize>,
}

#[derive(Default)]
struct HeldRecords {
    records: Vec<HeldRecord>,
    operations: Vec<(Operation, u32)>,
    text: Vec<u8>,
    tags: Vec<(&'static [u8; 2], HeldValue)>,
}

fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Range<usize> {
    list.extend_from_slice(items);
    list.len() - items.len()..list.len()
}

pub struct MethEditor<'a> {
    options: &'a MethOptions,
    output: &'a RecordOptions,
    chunk: &'a ReadChunk,
    block: BlockWriter<'a>,
    held: HeldRecords,
    failed_reads: u64,
}

impl<'a> MethEditor<'a> {
    /// `block` has the unconverted contigs.
    pub fn new(
        options: &'a MethOptions,
        output: &'a RecordOptions,
        chunk: &'a ReadChunk,
        block: BlockWriter<'a>,
    ) -> Self {
        MethEditor { options, output, chunk, block, held: HeldRecords::default(), failed_reads: 0 }
    }

    /// The block, and how many of its reads fail QC.
    pub fn finish(mut self) -> Result<(RecordBlock, u64)> {
        self.release()?;
        Ok((self.block.finish()?, self.failed_reads))
    }

    /// Whether `read` belongs with the held records. So do the mates of an interleaved file that are aligned as single reads. Only
    /// those at an even and the next odd place do, because `mem` never parts these.
    fn is_of_held_group(&self, read: usize, flags: u16) -> bool {
        let Some(last) = self.held.records.last().filter(|last| last.read != read) else { return true };
        let [earlier, own] = [last.read, read].map(|number| self.chunk.reads.read(number));
        match (last.fixed.flags | flags) & PAIRED {
            0 => own.role == Role::SecondMate && read == last.read | 1 && own.name == earlier.name,
            _ => last.fixed.flags & FIRST != 0 && flags & SECOND != 0,
        }
    }

    /// Holds the unconverted bases that `record` shows.
    fn hold_bases(&mut self, record: &Record, read: usize) -> Range<usize> {
        let codes = &self.chunk.unconverted[self.chunk.reads.span(read)];
        let text = &mut self.held.text;
        let range = append(text, codes);
        // bwa-meth leaves an unmapped read's bases as they were sequenced, even if it has its mate's reverse strand.
        if record.flags & (UNMAPPED | REVERSE) == REVERSE {
            let turned = &mut text[range.clone()];
            turned.reverse();
            turned.iter_mut().for_each(|code| *code = complement(*code));
            if !self.options.stands_for_script && codes.iter().fold(0, |most, &code| code.max(most)) > AMBIGUOUS {
                for letter in turned.iter_mut().filter(|code| **code > AMBIGUOUS) {
                    *letter = b"=ACMGRSVTWYHKDBN"[usize::from(complements(bases_of(*letter)))];
                }
            }
        }
        let clipped = |part: Option<&(Operation, u32)>| {
            part.filter(|part| part.0 == Operation::HardClip).map_or(0, |part| part.1 as usize)
        };
        range.start + clipped(record.cigar.first())..range.end - clipped(record.cigar.last())
    }

    fn hold_tags(&mut self, record: &Record, read: usize, strand: Option<BisulfiteStrand>) -> Range<usize> {
        let HeldRecords { text, tags, .. } = &mut self.held;
        let first = tags.len();
        for &(name, value) in record.tags {
            let value = value.map(|value| match value {
                // Each of these alignments starts with the index's name of its contig, which the header lacks.
                TagValue::Text(list) if self.output.strict && matches!(name, b"SA" | b"XA" | b"XB") => {
                    let start = text.len();
                    list.split_inclusive(|&byte| byte == b';').for_each(|own| text.extend_from_slice(&own[1..]));
                    HeldValue::Text(start..text.len())
                }
                TagValue::Text(own) => HeldValue::Text(append(text, own)),
                TagValue::Fields(own) => HeldValue::Fields(append(text, own)),
                TagValue::Character(own) => HeldValue::Plain(TagValue::Character(own)),
                TagValue::Number(own) => HeldValue::Plain(TagValue::Number(own)),
            });
            tags.extend(value.map(|value| (name, value)));
            if name == COPIED_TAGS {
                let is_second = self.chunk.reads.role(read) == Role::SecondMate;
                tags.push((b"YC", HeldValue::Plain(TagValue::Text(if is_second { b"GA" } else { b"CT" }))));
            }
        }
        tags.extend(strand.map(|strand| (b"YD", HeldValue::Plain(TagValue::Text(strand.letter())))));
        first..tags.len()
    }

    /// Writes the held records.
    fn release(&mut self) -> Result<()> {
        let HeldRecords { records, operations, text, tags: held_tags } = &mut self.held;
        let has_failed = records.iter().any(|own| own.fixed.flags & QC_FAIL != 0);
        // bwa-meth leaves MQ as it was before the mate's MAPQ was lowered. Validators reject that, and `samtools fixmate` mends it.
        let mends_mate_quality = has_failed && (self.output.strict || self.output.fixes_mates());
        let mut tags: Vec<Tag> = Vec::with_capacity(16);
        for (number, own) in records.iter().enumerate() {
            let mate = || records.iter().find(|other| other.read != own.read && other.fixed.flags & NOT_PRIMARY == 0);
            tags.clear();
            for (name, value) in &held_tags[own.tags.clone()] {
                let value = match value {
                    HeldValue::Plain(value) if mends_mate_quality && *name == b"MQ" => {
                        mate().map_or(*value, |mate| TagValue::Number(mate.fixed.mapq.into()))
                    }
                    HeldValue::Plain(value) => *value,
                    HeldValue::Text(range) => TagValue::Text(&text[range.clone()]),
                    HeldValue::Fields(range) => TagValue::Fields(&text[range.clone()]),
                };
                tags.push((name, Some(value)));
            }
            self.block.push(&Record {
                name: self.chunk.reads.read(own.read).name,
                flags: if has_failed { own.fixed.flags & !PROPER_PAIR | QC_FAIL } else { own.fixed.flags },
                cigar: &operations[own.cigar.clone()],
                codes: (!own.codes.is_empty() || own.fixed.codes.is_some()).then(|| &text[own.codes.clone()]),
                qualities: own.qualities.clone().map(|range| &text[range]),
                tags: &tags,
                ..own.fixed
            })?;
            self.failed_reads += u64::from(has_failed && own.fixed.flags & NOT_PRIMARY == 0);
            if records.get(number + 1).is_none_or(|next| next.read != own.read && own.fixed.flags & PAIRED == 0) {
                self.block.end_fragment();
            }
        }
        records.clear();
        operations.clear();
        text.clear();
        held_tags.clear();
        Ok(())
    }
}

impl RecordTarget for MethEditor<'_> {
    fn push(&mut self, record: &Record, read: usize) -> Result<()> {
        if !self.is_of_held_group(read, record.flags) {
            self.release()?;
        }
        let mapped = record.locus.filter(|_| record.flags & UNMAPPED == 0);
        let strand = mapped.map(|locus| BisulfiteStrand::of_contig(locus.contig));
        let matches = record.cigar.iter().filter(|part| part.0 == Operation::Match);
        let longest_match = matches.map(|part| part.1).max().unwrap_or(0);
        let is_chimera = self.options.penalizes_chimeras
            && mapped.is_some()
            && f64::from(longest_match) < self.chunk.reads.span(read).len() as f64 * LEAST_MATCHED_SHARE;
        let fails = is_chimera || (strand.is_some() && strand == self.options.failed_strand);
        let unconverted = |locus: Locus| Locus { contig: locus.contig / 2, ..locus };
        let fixed = Record {
            name: &[],
            flags: record.flags | if fails { QC_FAIL } else { 0 },
            locus: record.locus.map(unconverted),
            mapq: if is_chimera { record.mapq.min(1) } else { record.mapq },
            cigar: &[],
            mate: record.mate.map(unconverted),
            // Mates on the two conversions of a contig were on two contigs for bwa.
            spells_mate_contig: record.locus.zip(record.mate).is_some_and(|(own, mate)| own.contig != mate.contig),
            template_length: record.template_length,
            codes: record.codes.map(|_| &[][..]),
            qualities: None,
            tags: &[],
        };
        let held = HeldRecord {
            fixed,
            read,
            cigar: append(&mut self.held.operations, record.cigar),
            codes: self.hold_bases(record, read),
            qualities: record.qualities.map(|qualities| append(&mut self.held.text, qualities)),
            tags: self.hold_tags(record, read, strand),
        };
        self.held.records.push(held);
        Ok(())
    }

    /// A group may go on in the next fragment, so `push` finds where it ends.
    fn end_fragment(&mut self) {}
}
