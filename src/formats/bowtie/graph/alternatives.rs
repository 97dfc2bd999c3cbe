//! The variants, junctions, exons and haplotypes of an index, at their places in its text, and the .7 and .8 files.

use std::io::{self, Write};

use anyhow::Result;

use super::tables::GraphTables;
use crate::formats::bowtie::layout::{BYTE_ORDER, EbwtShape};
use crate::support::staging::StagedFile;

/// In the order of records at one position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AlternativeKind {
    Insertion,
    Single,
    Deletion,
    Junction,
    Exon,
}

/// A record of the .7 file. The order of the fields is that of the records.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alternative {
    /// A variant's first base or the one that it comes before, an intron's first, or an exon's second.
    pub position: u64,
    pub kind: AlternativeKind,
    /// A variant's length, an intron's last base, or an exon's last but one.
    pub extent: u64,
    /// A variant's bases, or the flags below.
    pub data: u64,
    /// A variant's number in its table.
    pub number: u32,
}

impl Alternative {
    pub const IS_FORWARD: u64 = 1;
    /// Another junction has the same bases on both sides, so neither is in a graph.
    pub const IS_EXCLUDED: u64 = 256;

    pub fn is_variant(&self) -> bool {
        self.kind < AlternativeKind::Junction
    }

    pub fn is_junction_in_graph(&self) -> bool {
        self.kind == AlternativeKind::Junction && self.data & Alternative::IS_EXCLUDED == 0
    }

    /// The position after the bases that it replaces.
    pub fn end(&self) -> u64 {
        match self.kind {
            AlternativeKind::Insertion => self.position,
            AlternativeKind::Single | AlternativeKind::Deletion => self.position + self.extent,
            AlternativeKind::Junction | AlternativeKind::Exon => self.extent + 1,
        }
    }

    /// The first and the last base of the haplotype that a variant makes alone.
    pub fn own_span(&self) -> [u64; 2] {
        [self.position, self.end().max(self.position + 1) - 1]
    }
}

#[derive(Clone, Copy)]
pub struct Haplotype {
    /// Its first and its last base.
    pub span: [u64; 2],
    /// Where its variants are in `Alternatives::members`.
    pub members: [u32; 2],
}

#[derive(Default)]
pub struct Alternatives {
    pub list: Vec<Alternative>,
    pub haplotypes: Vec<Haplotype>,
    /// Indexes into `list`.
    pub members: Vec<u32>,
    /// The indexes of the haplotypes by their first base. That is their own order, but for a link's unsorted file.
    pub by_position: Vec<u32>,
}

impl Alternatives {
    /// The memory for each record of the tables, which may also be a haplotype, and for the order of each.
    pub const BYTES_EACH: u64 = (size_of::<Alternative>() + size_of::<Haplotype>() + 4 * size_of::<u32>()) as u64;

    pub fn members_of(&self, haplotype: &Haplotype) -> &[u32] {
        &self.members[haplotype.members[0] as usize..haplotype.members[1] as usize]
    }

    pub fn variants_of(&self, haplotype: &Haplotype) -> impl Iterator<Item = Alternative> + Clone {
        self.members_of(haplotype).iter().map(|&index| self.list[index as usize])
    }

    pub fn write(&self, tables: &GraphTables, shape: &EbwtShape, [records, names]: [&StagedFile; 2]) -> Result<()> {
        records.write_from(0, |output| self.write_records(shape, output))?;
        names.write_from(0, |output| self.write_names(tables, shape, output))
    }

    /// The .7 file.
    fn write_records(&self, shape: &EbwtShape, output: &mut dyn Write) -> io::Result<()> {
        let word = |value: u64, output: &mut dyn Write| output.write_all(&value.to_le_bytes()[..shape.word]);
        output.write_all(&BYTE_ORDER)?;
        word(self.list.len() as u64, output)?;
        for own in &self.list {
            word(own.position, output)?;
            output.write_all(&[2u32, 1, 3, 5, 6][own.kind as usize].to_le_bytes())?;
            word(own.extent, output)?;
            output.write_all(&own.data.to_le_bytes())?;
        }
        word(self.haplotypes.len() as u64, output)?;
        self.haplotypes.iter().try_for_each(|haplotype| {
            let members = self.members_of(haplotype);
            let words = haplotype.span.into_iter().chain([members.len() as u64]);
            words.chain(members.iter().map(|&index| index.into())).try_for_each(|value| word(value, output))
        })
    }

    /// The .8 file.
    fn write_names(&self, tables: &GraphTables, shape: &EbwtShape, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(&BYTE_ORDER)?;
        output.write_all(&self.list.len().to_le_bytes()[..shape.word])?;
        self.list.iter().try_for_each(|own| {
            output.write_all(match own.kind {
                AlternativeKind::Junction => b"ss",
                AlternativeKind::Exon => b"exon",
                _ => tables.variants.as_ref().expect("it has come from that table").ids.get(own.number),
            })?;
            output.write_all(b"\n")
        })
    }
}
