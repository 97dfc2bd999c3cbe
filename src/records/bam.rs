//! Records as BAM, before compression.

use anyhow::{Result, ensure};

use super::fields::{put_fields, put_integer};
use super::record::{Locus, Record, Value, flag};
use super::stored::{Fixed, SKIP};
use crate::dp::cigar::reference_length;
use crate::seq::contigs::Contigs;
use crate::support::quote;

/// With room for the record's size.
fn fixed_fields(record: &Record) -> Fixed {
    let numbers = |locus: Option<Locus>| locus.map_or([-1; 2], |locus| [locus.contig as i32, locus.position as i32]);
    let [contig, position] = numbers(record.locus);
    let [mate_contig, mate_position] = numbers(record.mate);
    let mut fixed = Fixed {
        size: 0,
        contig,
        position,
        name_length: record.name.len() as u8 + 1,
        quality: record.quality,
        bin: 0,
        operations: if has_long_cigar(record) { 2 } else { record.cigar.len() as u16 },
        flags: record.flags,
        bases: record.codes.unwrap_or_default().len() as u32,
        mate_contig,
        mate_position,
        template_length: record.template_length as i32,
    };
    let span = if fixed.has(flag::UNMAPPED) { 1 } else { reference_length(record.cigar).max(1) };
    fixed.set_bin(i64::from(position) + span as i64);
    fixed
}

fn put_tag(name: &[u8; 2], value: Value, read: &[u8], block: &mut Vec<u8>) -> Result<()> {
    if !matches!(value, Value::Fields(_)) {
        block.extend_from_slice(name);
    }
    match value {
        Value::Character(character) => block.extend_from_slice(&[b'A', character]),
        Value::Number(number) => put_integer(number.into(), block).expect("BAM has a type for any 32 bits"),
        Value::Text(text) => {
            block.push(b'Z');
            block.extend_from_slice(text);
            block.push(0);
        }
        Value::Fields(fields) => put_fields(fields, read, block)?,
    }
    Ok(())
}

/// A record counts its operations in 16 bits. More go into a CG tag, behind two that stand for them.
fn has_long_cigar(record: &Record) -> bool {
    record.cigar.len() > u16::MAX.into()
}

fn put_operations(record: &Record, block: &mut Vec<u8>) {
    block.extend(record.cigar.iter().flat_map(|&(operation, length)| (length << 4 | operation as u32).to_le_bytes()));
}

/// `text` is the header as SAM has it.
pub fn header(mut text: Vec<u8>, contigs: &Contigs) -> Result<Vec<u8>> {
    let length = i32::try_from(text.len())?;
    text.splice(..0, b"BAM\x01".iter().copied().chain(length.to_le_bytes()));
    text.extend((contigs.len() as u32).to_le_bytes());
    for contig in contigs.iter() {
        text.extend((contig.title.len() as u32 + 1).to_le_bytes());
        text.extend(contig.title.iter().chain(&[0]));
        text.extend((contig.length as u32).to_le_bytes());
    }
    Ok(text)
}

pub fn push(record: &Record, block: &mut Vec<u8>) -> Result<()> {
    ensure!(
        record.name.len() < 255,
        "the name of read {} is over BAM's limit of 254 bytes; shorten it, or write unsorted SAM",
        quote(record.name)
    );
    let start = block.len();
    block.extend_from_slice(bytemuck::bytes_of(&fixed_fields(record)));
    block.extend_from_slice(record.name);
    block.push(0);
    if has_long_cigar(record) {
        let clip = (record.codes.unwrap_or_default().len() as u32) << 4 | 4;
        block.extend_from_slice(bytemuck::bytes_of(&[clip, (reference_length(record.cigar) as u32) << 4 | SKIP]));
    } else {
        put_operations(record, block);
    }
    let nibble = |code: &u8| [1, 2, 4, 8, 15, 15, 15, 15][usize::from(code & 7)];
    let codes = record.codes.unwrap_or_default();
    block.extend(codes.chunks(2).map(|pair| nibble(&pair[0]) << 4 | pair.get(1).map_or(0, nibble)));
    // In SAM a lone '*' means that there are no qualities, and BAM must say the same.
    match record.qualities {
        None | Some(b"*") => block.resize(block.len() + codes.len(), 0xff),
        Some(qualities) => block.extend(qualities.iter().map(|quality| quality - b'!')),
    }
    for (name, value) in record.tags() {
        put_tag(name, value, record.name, block)?;
    }
    if has_long_cigar(record) {
        block.extend(b"CGBI".iter().copied().chain((record.cigar.len() as u32).to_le_bytes()));
        put_operations(record, block);
    }
    let size = (block.len() - start - 4) as u32;
    block[start..][..4].copy_from_slice(&size.to_le_bytes());
    Ok(())
}
