//! Records as SAM text.

use super::bam_view::BamView;
use super::record::{Locus, Record, TagValue};
use crate::dp::cigar::write_operations;
use crate::seq::contigs::Contigs;
use crate::seq::{AMBIGUOUS, decode};

#[inline(always)]
fn put_field(block: &mut Vec<u8>, text: &[u8]) {
    block.push(b'\t');
    block.extend_from_slice(text);
}

#[inline(always)]
fn put_number(block: &mut Vec<u8>, number: impl itoa::Integer) {
    put_field(block, itoa::Buffer::new().format(number).as_bytes());
}

/// Appends the first nine fields, from QNAME to TLEN.
#[inline(always)]
fn put_first_fields(record: &Record, contigs: &Contigs, block: &mut Vec<u8>) {
    let name_of = |locus: Option<Locus>| locus.map_or(&b"*"[..], |locus| contigs.get(locus.contig).title);
    let position_of = |locus: Option<Locus>| locus.map_or(0, |locus| locus.position + 1);
    let on_one_contig = record.mate.zip(record.locus).is_some_and(|(mate, own)| mate.contig == own.contig);
    block.extend_from_slice(record.name);
    put_number(block, record.flags);
    put_field(block, name_of(record.locus));
    put_number(block, position_of(record.locus));
    put_number(block, record.mapq);
    put_field(block, if record.cigar.is_empty() { b"*" } else { b"" });
    write_operations(record.cigar, block);
    put_field(block, if on_one_contig && !record.spells_mate_contig { b"=" } else { name_of(record.mate) });
    put_number(block, position_of(record.mate));
    put_number(block, record.template_length);
}

pub fn push(record: &Record, contigs: &Contigs, block: &mut Vec<u8>) {
    put_first_fields(record, contigs, block);
    put_field(block, if record.codes.is_some() { b"" } else { b"*" });
    block.extend(
        record.codes.unwrap_or_default().iter().map(|&code| if code > AMBIGUOUS { code } else { decode(code) }),
    );
    put_field(block, record.qualities.unwrap_or(b"*"));
    for (&[first, second], value) in record.tags() {
        let mut number = itoa::Buffer::new();
        let (kind, text) = match &value {
            TagValue::Character(character) => (b'A', std::slice::from_ref(character)),
            TagValue::Number(value) => (b'i', number.format(*value).as_bytes()),
            TagValue::Text(text) => (b'Z', *text),
            TagValue::Fields(fields) => {
                put_field(block, fields);
                continue;
            }
        };
        block.extend_from_slice(&[b'\t', first, second, b':', kind, b':']);
        block.extend_from_slice(text);
    }
    block.push(b'\n');
}

pub fn push_from_bam(record: &BamView, contigs: &Contigs, block: &mut Vec<u8>) {
    let fixed = &record.fixed;
    let locus = |contig: i32, position: i32| Some(Locus { contig: contig.try_into().ok()?, position: position as u64 });
    let first_fields = Record {
        name: record.name(),
        flags: fixed.flags,
        locus: locus(fixed.contig, fixed.position),
        mapq: fixed.mapq,
        cigar: &record.operations().collect::<Vec<_>>(),
        mate: locus(fixed.mate_contig, fixed.mate_position),
        spells_mate_contig: false,
        template_length: fixed.template_length.into(),
        codes: None,
        qualities: None,
        tags: &[],
    };
    put_first_fields(&first_fields, contigs, block);
    put_field(block, if fixed.bases == 0 { b"*" } else { b"" });
    record.spell(block);
    put_field(block, if record.has_qualities() { b"" } else { b"*" });
    if record.has_qualities() {
        block.extend(record.qualities().iter().map(|quality| quality + b'!'));
    }
    for field in record.fields() {
        block.push(b'\t');
        field.spell(block);
    }
    block.push(b'\n');
}
