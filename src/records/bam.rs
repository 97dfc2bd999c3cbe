//! Records as BAM, before compression.

use anyhow::{Result, ensure};

use super::record::{Locus, Record, Value, flag};
use super::sink::Encoder;
use crate::dp::cigar::reference_length;
use crate::seq::contigs::Contigs;
use crate::support::quote;

pub struct BamEncoder;

/// The smallest bin of the BAM index that holds the range.
fn bin(start: u64, end: u64) -> u16 {
    let level = (0..5).find(|level| start >> (14 + 3 * level) == (end - 1) >> (14 + 3 * level));
    level.map_or(0, |level| (((1 << (15 - 3 * level)) - 1) / 7 + (start >> (14 + 3 * level))) as u16)
}

/// The fields before the name, with room for the record's size.
fn fixed_fields(record: &Record) -> [u32; 9] {
    let numbers =
        |locus: Option<Locus>| locus.map_or([u32::MAX; 2], |locus| [locus.contig as u32, locus.position as u32]);
    let [contig, position] = numbers(record.locus);
    let [mate_contig, mate_position] = numbers(record.mate);
    let span = if record.flags & flag::UNMAPPED == 0 { reference_length(record.cigar).max(1) } else { 1 };
    let bin = record.locus.map_or(4680, |locus| bin(locus.position, locus.position + span));
    [
        0,
        contig,
        position,
        u32::from(bin) << 16 | u32::from(record.quality) << 8 | (record.name.len() as u32 + 1),
        u32::from(record.flags) << 16 | record.cigar.len() as u32,
        record.codes.unwrap_or_default().len() as u32,
        mate_contig,
        mate_position,
        record.template_length as u32,
    ]
}

/// A number takes the fewest bytes that hold it.
fn put_value(value: Value, block: &mut Vec<u8>) {
    match value {
        Value::Character(character) => block.extend_from_slice(&[b'A', character]),
        Value::Number(number) => {
            let (kind, width) = match number {
                ..0x100 => (b'C', 1),
                0x100..0x1_0000 => (b'S', 2),
                _ => (b'I', 4),
            };
            block.push(kind);
            block.extend_from_slice(&number.to_le_bytes()[..width]);
        }
        Value::Text(text) => {
            block.push(b'Z');
            block.extend_from_slice(text);
            block.push(0);
        }
    }
}

impl Encoder for BamEncoder {
    fn header(&self, mut text: Vec<u8>, contigs: &Contigs) -> Result<Vec<u8>> {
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

    fn push(&self, record: &Record, _: &Contigs, block: &mut Vec<u8>) -> Result<()> {
        ensure!(
            record.name.len() < 255,
            "the name of read {} is over BAM's limit of 254 bytes; shorten it, or write SAM",
            quote(record.name)
        );
        let start = block.len();
        block.extend_from_slice(bytemuck::bytes_of(&fixed_fields(record)));
        block.extend_from_slice(record.name);
        block.push(0);
        block.extend(
            record.cigar.iter().flat_map(|&(operation, length)| (length << 4 | operation as u32).to_le_bytes()),
        );
        let nibble = |code: &u8| [1, 2, 4, 8, 15, 15, 15, 15][usize::from(code & 7)];
        let codes = record.codes.unwrap_or_default();
        block.extend(codes.chunks(2).map(|pair| nibble(&pair[0]) << 4 | pair.get(1).map_or(0, nibble)));
        // In SAM a lone '*' means that there are no qualities, and BAM must say the same.
        match record.qualities {
            None | Some(b"*") => block.resize(block.len() + codes.len(), 0xff),
            Some(qualities) => block.extend(qualities.iter().map(|quality| quality - b'!')),
        }
        for (name, value) in record.tags() {
            block.extend_from_slice(name);
            put_value(value, block);
        }
        let size = (block.len() - start - 4) as u32;
        block[start..][..4].copy_from_slice(&size.to_le_bytes());
        Ok(())
    }
}
