//! Writes records as SAM text or as BAM.

use std::io::Write;

use anyhow::{Result, ensure};
use libdeflater::{CompressionLvl, Compressor};

use super::cigar::Cigar;
use crate::seq::reference::Contig;
use crate::support::quote;

/// A contig's number and a position in it, from 0.
pub type Locus = (usize, u64);

/// The eleven fields that every record has.
pub struct Fields<'a> {
    pub name: &'a [u8],
    pub flags: u16,
    pub locus: Option<Locus>,
    pub quality: u8,
    pub cigar: &'a Cigar,
    pub mate: Option<Locus>,
    pub template_length: i64,
    pub codes: &'a [u8],
    pub qualities: &'a [u8],
}

pub const UNMAPPED: u16 = 0x4;
/// The empty block that ends a BGZF file.
pub const BAM_END: &[u8] = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0\x1b\0\x03\0\0\0\0\0\0\0\0\0";

pub struct Encoder<'a> {
    bam: bool,
    contigs: &'a [Contig],
    bytes: Vec<u8>,
    record_start: usize,
}

/// The smallest bin of the BAM index that holds the range.
fn bin(start: u64, end: u64) -> u16 {
    let level = (0..5).find(|level| start >> (14 + 3 * level) == (end - 1) >> (14 + 3 * level));
    level.map_or(0, |level| (((1 << (15 - 3 * level)) - 1) / 7 + (start >> (14 + 3 * level))) as u16)
}

/// Compresses into BGZF blocks.
fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    // As in htslib, so that a block that does not compress still fits in 64 KiB.
    const BLOCK: usize = 0xff00;
    // The fastest level: the usual reader of this file is `samtools sort`.
    let mut deflater = Compressor::new(CompressionLvl::new(1).expect("1 is a level"));
    let mut output = Vec::with_capacity(bytes.len() / 2);
    let mut deflated = vec![0; deflater.deflate_compress_bound(BLOCK)];
    for block in bytes.chunks(BLOCK) {
        let start = output.len();
        let length = deflater.deflate_compress(block, &mut deflated)?;
        output.extend_from_slice(&BAM_END[..18]);
        output.extend_from_slice(&deflated[..length]);
        output.write_all(bytemuck::bytes_of(&[crc32fast::hash(block), block.len() as u32]))?;
        let size = u16::try_from(output.len() - start - 1)?;
        output[start + 16..start + 18].copy_from_slice(&size.to_le_bytes());
    }
    Ok(output)
}

impl<'a> Encoder<'a> {
    pub fn new(bam: bool, contigs: &'a [Contig], capacity: usize) -> Self {
        Encoder { bam, contigs, bytes: Vec::with_capacity(capacity), record_start: 0 }
    }

    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn put_number(&mut self, number: impl itoa::Integer) {
        self.put(itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn header(&mut self, text: &[u8]) -> Result<()> {
        if !self.bam {
            self.put(text);
            return Ok(());
        }
        for part in
            [b"BAM\x01", &i32::try_from(text.len())?.to_le_bytes(), text, &(self.contigs.len() as u32).to_le_bytes()]
        {
            self.put(part);
        }
        for contig in self.contigs {
            for part in [
                &(contig.name.len() as u32 + 1).to_le_bytes(),
                &contig.name[..],
                b"\0",
                &(contig.length as u32).to_le_bytes(),
            ] {
                self.put(part);
            }
        }
        Ok(())
    }

    pub fn begin(&mut self, fields: &Fields) -> Result<()> {
        if self.bam {
            ensure!(
                fields.name.len() < 255,
                "the name of read {} is over BAM's limit of 254 bytes; shorten it, or write SAM",
                quote(fields.name)
            );
            self.begin_bam(fields);
        } else {
            self.begin_sam(fields);
        }
        Ok(())
    }

    fn begin_sam(&mut self, fields: &Fields) {
        let contigs = self.contigs;
        let name_of = |locus: Option<Locus>| locus.map_or(&b"*"[..], |locus| &contigs[locus.0].name);
        let position_of = |locus: Option<Locus>| locus.map_or(0, |locus| locus.1 + 1);
        self.put(fields.name);
        self.put(b"\t");
        self.put_number(fields.flags);
        self.put(b"\t");
        self.put(name_of(fields.locus));
        for number in [position_of(fields.locus), fields.quality.into()] {
            self.put(b"\t");
            self.put_number(number);
        }
        self.put(if fields.cigar.0.is_empty() { b"\t*" } else { b"\t" });
        fields.cigar.write(&mut self.bytes);
        self.put(b"\t");
        self.put(if fields.mate.zip(fields.locus).is_some_and(|(mate, own)| mate.0 == own.0) {
            b"="
        } else {
            name_of(fields.mate)
        });
        for number in [position_of(fields.mate) as i64, fields.template_length] {
            self.put(b"\t");
            self.put_number(number);
        }
        self.put(b"\t");
        self.bytes.extend(fields.codes.iter().map(|&code| b"ACGTNNNN"[usize::from(code & 7)]));
        self.put(if fields.qualities.is_empty() { b"\t*" } else { b"\t" });
        self.put(fields.qualities);
    }

    fn begin_bam(&mut self, fields: &Fields) {
        let numbers =
            |locus: Option<Locus>| locus.map_or([u32::MAX; 2], |(contig, position)| [contig as u32, position as u32]);
        let [contig, position] = numbers(fields.locus);
        let [mate_contig, mate_position] = numbers(fields.mate);
        let span = if fields.flags & UNMAPPED == 0 { fields.cigar.reference_length().max(1) } else { 1 };
        let bin = fields.locus.map_or(4680, |(_, start)| bin(start, start + span));
        self.record_start = self.bytes.len();
        self.put(bytemuck::bytes_of(&[
            0,
            contig,
            position,
            u32::from(bin) << 16 | u32::from(fields.quality) << 8 | (fields.name.len() as u32 + 1),
            u32::from(fields.flags) << 16 | fields.cigar.0.len() as u32,
            fields.codes.len() as u32,
            mate_contig,
            mate_position,
            fields.template_length as u32,
        ]));
        self.put(fields.name);
        self.put(b"\0");
        self.bytes.extend(
            fields.cigar.0.iter().flat_map(|&(operation, length)| (length << 4 | operation as u32).to_le_bytes()),
        );
        let nibble = |code: &u8| [1, 2, 4, 8, 15, 15, 15, 15][usize::from(code & 7)];
        self.bytes.extend(fields.codes.chunks(2).map(|pair| nibble(&pair[0]) << 4 | pair.get(1).map_or(0, nibble)));
        // In SAM a lone '*' means that there are no qualities, and BAM must say the same.
        match fields.qualities {
            b"" | b"*" => self.bytes.resize(self.bytes.len() + fields.codes.len(), 0xff),
            qualities => self.bytes.extend(qualities.iter().map(|quality| quality - b'!')),
        }
    }

    fn tag(&mut self, name: &[u8; 2], kind: u8) {
        if self.bam {
            self.put(&[name[0], name[1], kind])
        } else {
            self.put(&[b'\t', name[0], name[1], b':', kind, b':'])
        }
    }

    pub fn character(&mut self, name: &[u8; 2], value: u8) {
        self.tag(name, b'A');
        self.put(&[value]);
    }

    pub fn number(&mut self, name: &[u8; 2], value: u32) {
        let (kind, width) = if value < 1 << 8 {
            (b'C', 1)
        } else if value < 1 << 16 {
            (b'S', 2)
        } else {
            (b'I', 4)
        };
        self.tag(name, if self.bam { kind } else { b'i' });
        if self.bam { self.put(&value.to_le_bytes()[..width]) } else { self.put_number(value) }
    }

    /// Left out if empty.
    pub fn text(&mut self, name: &[u8; 2], value: &[u8]) {
        if !value.is_empty() {
            self.tag(name, b'Z');
            self.put(value);
            self.put(if self.bam { b"\0" } else { b"" });
        }
    }

    pub fn end(&mut self) {
        if self.bam {
            let size = (self.bytes.len() - self.record_start - 4) as u32;
            self.bytes[self.record_start..][..4].copy_from_slice(&size.to_le_bytes());
        } else {
            self.put(b"\n");
        }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        if self.bam { compress(&self.bytes) } else { Ok(self.bytes) }
    }
}
