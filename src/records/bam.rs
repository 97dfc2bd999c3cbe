//! Records as BAM, before compression.

use anyhow::{Result, ensure};

use super::bam_view::{FixedFields, SKIP};
use super::fields::{put_fields, put_integer};
use super::record::{Locus, Record, TagValue, flag};
use crate::dp::cigar::reference_length;
use crate::seq::contigs::Contigs;
use crate::support::quote;

/// BAM's four bits for each of a `Record`'s codes.
static NIBBLES: [u8; 256] = {
    let mut nibbles = [15; 256];
    let mut nibble = 1;
    while nibble < 16 {
        nibbles[b"=ACMGRSVTWYHKDBN"[nibble as usize] as usize] = nibble;
        nibble += 1;
    }
    [nibbles[0], nibbles[1], nibbles[2], nibbles[3]] = [1, 2, 4, 8];
    nibbles
};

fn put_bases(codes: &[u8], block: &mut Vec<u8>) {
    let (pairs, last) = codes.as_chunks();
    let start = block.len();
    block.resize(start + pairs.len(), 0);
    // Most reads have only A, C, G and T, and for those a sum gives the nibbles in a loop that vectorises.
    let mut seen = 0;
    for (byte, &pair) in block[start..].iter_mut().zip(pairs) {
        let pair = u16::from_le_bytes(pair);
        let [low, high] = [pair & 0x101, pair >> 1 & 0x101];
        let nibbles = 0x101 + low + 3 * high + 3 * (low & high);
        *byte = (nibbles << 4 | nibbles >> 8) as u8;
        seen |= pair;
    }
    let nibble = |&code: &u8| NIBBLES[usize::from(code)];
    if seen & !0x303 != 0 {
        block.truncate(start);
        block.extend(pairs.iter().map(|[first, second]| nibble(first) << 4 | nibble(second)));
    }
    block.extend(last.first().map(|code| nibble(code) << 4));
}

/// The size is left at 0, for the caller to fill in.
fn fixed_fields(record: &Record) -> FixedFields {
    let numbers = |locus: Option<Locus>| locus.map_or([-1; 2], |locus| [locus.contig as i32, locus.position as i32]);
    let [contig, position] = numbers(record.locus);
    let [mate_contig, mate_position] = numbers(record.mate);
    let mut fixed = FixedFields {
        size: 0,
        contig,
        position,
        name_length: record.name.len() as u8 + 1,
        mapq: record.mapq,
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

#[inline(always)]
fn put_tag(name: &[u8; 2], value: TagValue, read: &[u8], block: &mut Vec<u8>) -> Result<()> {
    if !matches!(value, TagValue::Fields(_)) {
        block.extend_from_slice(name);
    }
    match value {
        TagValue::Character(character) => block.extend_from_slice(&[b'A', character]),
        TagValue::Number(number) => put_integer(number.into(), block).expect("BAM has a type for any 32 bits"),
        TagValue::Text(text) => {
            block.push(b'Z');
            block.extend_from_slice(text);
            block.push(0);
        }
        TagValue::Fields(fields) => put_fields(fields, read, block)?,
    }
    Ok(())
}

/// BAM counts CIGAR operations in 16 bits. A longer CIGAR goes into a CG tag, and two placeholders take its place.
fn has_long_cigar(record: &Record) -> bool {
    record.cigar.len() > u16::MAX.into()
}

fn put_operations(record: &Record, block: &mut Vec<u8>) {
    block.extend(record.cigar.iter().flat_map(|&(operation, length)| (length << 4 | operation as u32).to_le_bytes()));
}

/// The start of a BAM file, from the header as SAM `text`.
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
    let codes = record.codes.unwrap_or_default();
    put_bases(codes, block);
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
