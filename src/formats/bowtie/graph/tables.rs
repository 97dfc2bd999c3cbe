//! Reads HISAT2's four tables: variants, haplotypes, splice sites and exons. Their positions count from 0.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::extraction;
use super::variant_ids::IdIndex;
use crate::formats::settings::{IndexSettings, Quirks};
use crate::machine::Machine;
use crate::seq::annotation::lines::{Strand, read_lines};
use crate::seq::annotation::{Annotation, NameTable, read_annotation};
use crate::seq::lines::{LineParser, TextLine, split_words, unquoted};
use crate::seq::names::NameList;
use crate::support::{quote, threads};

/// So that the edges of a graph can be numbered in 32 bits.
const MOST_RECORDS: usize = 1 << 30;
/// An insertion's bases are stored in 64 bits.
const MOST_INSERTED: usize = 32;

/// A record with the place that its line names.
#[derive(Clone, Copy)]
pub struct Listed<T> {
    pub line: u32,
    /// Its number in `Table::contigs`.
    pub contig: u32,
    pub position: u32,
    pub own: T,
}

pub struct Table<T> {
    /// The file's name, for messages.
    pub name: String,
    pub contigs: NameTable,
    pub records: Vec<Listed<T>>,
}

#[derive(Clone, Copy)]
pub enum Change {
    Single(u8),
    Deletion(u32),
    /// The number of bases, and two bits for each, the last one lowest.
    Insertion(u8, u64),
    /// Its bases are not all A, C, G or T, or are too many.
    Unusable,
}

/// The other end of a splice site or an exon.
#[derive(Clone, Copy)]
pub struct Stranded {
    pub right: u32,
    pub is_forward: bool,
}

#[derive(Clone, Copy)]
pub struct Linked {
    pub right: u32,
    /// Where its variants end in `Haplotypes::members`.
    pub members_end: u32,
}

pub struct Variants {
    pub table: Table<Change>,
    pub ids: NameList,
}

#[derive(Default)]
pub struct Haplotypes {
    pub table: Table<Linked>,
    /// The numbers of variants. An ID stands for the last that has it.
    pub members: Vec<u32>,
    /// For a variant whose ID is repeated, the one before it with that ID.
    pub namesakes: FxHashMap<u32, u32>,
    pub unknown_ids: u64,
}

#[derive(Default)]
pub struct GraphTables {
    pub variants: Option<Variants>,
    pub haplotypes: Option<Haplotypes>,
    pub junctions: Option<Table<Stranded>>,
    pub exons: Option<Table<Stranded>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table { name: String::new(), contigs: NameTable::default(), records: Vec::new() }
    }
}

fn number(field: &[u8], what: &str) -> Result<u32> {
    let parsed = str::from_utf8(field).ok().and_then(|field| field.parse().ok());
    parsed
        .with_context(|| format!("{} is not a {what}; give a whole number below 2^32, and no title row", quote(field)))
}

/// The `N` fields of a line, which are named in `expected`.
fn fields<'a, const N: usize>(line: &TextLine<'a>, expected: &str) -> Result<[&'a [u8]; N]> {
    let (fields, rest) = split_words::<N>(line.text);
    ensure!(
        !fields[N - 1].is_empty() && rest.is_empty(),
        "it does not have {N} fields; give {expected}, with tabs between them"
    );
    Ok(fields.map(unquoted))
}

impl<T> Table<T> {
    fn add(&mut self, line: &TextLine, contig: &[u8], position: &[u8], own: T) -> Result<()> {
        ensure!(self.records.len() < MOST_RECORDS, "there are more than 2^30 records; leave the rare ones out");
        let last = self.records.last().map(|last| last.contig).filter(|&last| self.contigs.text(last) == contig);
        let contig = last.unwrap_or_else(|| self.contigs.number(contig));
        self.records.push(Listed { line: line.number as u32, contig, position: number(position, "position")?, own });
        Ok(())
    }

    /// Its name and the number of its records.
    fn size(&self) -> (&str, usize) {
        (&self.name, self.records.len())
    }

    fn held_bytes(&self) -> u64 {
        size_of_val(&self.records[..]) as u64 + self.contigs.bytes()
    }

    /// The pairs of positions that `extract` finds in `annotation`.
    fn extracted(annotation: &Annotation, found: Vec<extraction::Extracted>) -> Table<Stranded> {
        let mut table = Table { name: annotation.name.clone(), ..Table::default() };
        for own in found {
            let contig = table.contigs.number(annotation.contigs.text(own.contig));
            let stranded = Stranded { right: own.right - 1, is_forward: own.strand == b'+' };
            table.records.push(Listed { line: own.line as u32, contig, position: own.left - 1, own: stranded });
        }
        table
    }
}

impl LineParser for Table<Stranded> {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let [contig, left, right, strand] = fields(line, "the contig, two positions and the strand")?;
        let own = Stranded { right: number(right, "position")?, is_forward: Strand::parse(strand)? == Strand::Forward };
        ensure!(number(left, "position")? <= own.right, "the first position is after the second; swap them");
        self.add(line, contig, left, own)
    }

    fn bytes(&self) -> u64 {
        self.held_bytes()
    }
}

impl LineParser for Variants {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let [id, kind, contig, position, data] =
            fields(line, "an ID, the kind, the contig, the position, and the bases or the length")?;
        let code = |letter: &u8| b"ACGT".iter().position(|base| base.eq_ignore_ascii_case(letter));
        let packed = data.iter().try_fold(0, |packed, letter| Some(packed << 2 | code(letter)? as u64));
        let change = match (kind, packed.filter(|_| data.len() <= MOST_INSERTED)) {
            (b"single", _) if data.len() > 1 => bail!("{} is not one base; give each allele a line", quote(data)),
            (b"single", Some(base)) => Change::Single(base as u8),
            (b"insertion", Some(bases)) => Change::Insertion(data.len() as u8, bases),
            (b"single" | b"insertion", None) => Change::Unusable,
            (b"deletion", _) => match number(data, "length")? {
                0 => bail!("the deletion has no bases; remove the line"),
                length => Change::Deletion(length),
            },
            _ => bail!(
                "the kind is {}; give single, deletion or insertion. HISAT2's scripts make this file of a VCF file",
                quote(kind)
            ),
        };
        self.ids.push(id)?;
        self.table.add(line, contig, position, change)
    }

    fn bytes(&self) -> u64 {
        self.table.held_bytes() + self.ids.bytes()
    }
}

/// Haplotypes whose members are still IDs, so that they can be read while the variants are.
struct NamedHaplotypes {
    table: Table<Linked>,
    members: NameList,
}

impl LineParser for NamedHaplotypes {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let [_, contig, left, right, ids] = fields(line, "an ID, the contig, two positions, and IDs with commas")?;
        let NamedHaplotypes { table, members } = self;
        ids.split(|&byte| byte == b',').filter(|id| !id.is_empty()).try_for_each(|id| members.push(id).map(drop))?;
        ensure!(
            members.len() < MOST_RECORDS as u64,
            "the haplotypes list more than 2^30 variants; leave the rare ones out"
        );
        let own = Linked { right: number(right, "position")?, members_end: members.len() as u32 };
        ensure!(number(left, "position")? <= own.right, "the first position is after the second; swap them");
        table.add(line, contig, left, own)
    }

    fn bytes(&self) -> u64 {
        self.table.held_bytes() + self.members.bytes()
    }
}

impl Haplotypes {
    fn new(named: NamedHaplotypes, variants: &Variants, machine: &Machine) -> Result<Haplotypes> {
        let numbers = named.members.len() * (size_of::<Option<u32>>() + size_of::<u32>()) as u64;
        let index_bytes = IdIndex::bytes_for(&variants.ids);
        machine.host.require(variants.bytes() + named.bytes() + index_bytes + numbers)?;
        let NamedHaplotypes { mut table, members: ids } = named;
        let index = IdIndex::new(&variants.ids);
        let found: Vec<_> = (0..ids.len() as u32).into_par_iter().map(|number| index.last(ids.get(number))).collect();
        let mut members = Vec::with_capacity(found.len());
        let mut start = 0;
        for Listed { own: Linked { members_end, .. }, .. } in &mut table.records {
            members.extend(found[std::mem::replace(&mut start, *members_end as usize)..start].iter().flatten());
            *members_end = members.len() as u32;
        }
        let unknown_ids = (found.len() - members.len()) as u64;
        Ok(Haplotypes { table, members, namesakes: index.namesakes(), unknown_ids })
    }

    fn bytes(&self) -> u64 {
        self.table.held_bytes() + (size_of_val(&self.members[..]) + 16 * self.namesakes.len()) as u64
    }
}

impl GraphTables {
    pub fn read(settings: &IndexSettings, machine: &Machine) -> Result<GraphTables> {
        let files = &settings.graph;
        let spans = |path: &Path| {
            let mut table = Table::default();
            table.name = read_lines(path, machine, &mut table)?;
            anyhow::Ok(table)
        };
        let mut tables = GraphTables {
            junctions: files.splice_sites.as_deref().map(spans).transpose()?,
            exons: files.exons.as_deref().map(spans).transpose()?,
            ..GraphTables::default()
        };
        let read_gtf = |path: &Path| {
            let annotation = read_annotation(path, &settings.star.tags, machine)?;
            anyhow::Ok(extraction::extract(&annotation).map(|found| Table::<Stranded>::extracted(&annotation, found)))
        };
        let read_haplotypes = |path: &Path| {
            let mut named = NamedHaplotypes { table: Table::default(), members: NameList::new()? };
            named.table.name = read_lines(path, machine, &mut named)?;
            anyhow::Ok(named)
        };
        let extracted = std::thread::scope(|scope| {
            let reading_gtf = threads::spawn_in(scope, || files.gtf.as_deref().map(read_gtf).transpose())?;
            if let Some(path) = &files.variants {
                let reading =
                    threads::spawn_in(scope, || files.haplotypes.as_deref().map(read_haplotypes).transpose())?;
                let mut variants = Variants { table: Table::default(), ids: NameList::new()? };
                variants.table.name = read_lines(path, machine, &mut variants)?;
                let named = reading.join().expect("reading does not panic")?;
                tables.haplotypes = named.map(|named| Haplotypes::new(named, &variants, machine)).transpose()?;
                tables.variants = Some(variants);
            }
            reading_gtf.join().expect("reading does not panic")
        })?;
        let spans = [&tables.junctions, &tables.exons].into_iter().flatten().map(Table::size);
        let variants = tables.variants.iter().map(|variants| variants.table.size());
        let haplotypes = tables.haplotypes.iter().map(|haplotypes| haplotypes.table.size());
        for (name, records) in spans.chain(variants).chain(haplotypes) {
            ensure!(
                records > 0 || settings.quirks == Quirks::Kept,
                "{name} is empty; make it again, or leave its flag out if there is nothing to list"
            );
        }
        if let Some([junctions, exons]) = extracted {
            (tables.junctions, tables.exons) = (Some(junctions), Some(exons));
        }
        Ok(tables)
    }

    pub fn bytes(&self) -> u64 {
        let spans = [&self.junctions, &self.exons].into_iter().flatten().map(Table::held_bytes);
        spans
            .chain(self.variants.iter().map(Variants::bytes))
            .chain(self.haplotypes.iter().map(Haplotypes::bytes))
            .sum()
    }

    /// The variants, splice sites and exons.
    pub fn records(&self) -> u64 {
        let spans = [&self.junctions, &self.exons].into_iter().flatten().map(|table| table.records.len());
        spans.chain(self.variants.iter().map(|variants| variants.table.records.len())).sum::<usize>() as u64
    }

    /// The paths that they add to the reference, and the bases on those.
    pub fn detours(&self) -> (u64, u64) {
        let junctions = self.junctions.as_ref().map_or(0, |table| table.records.len());
        let variants = self.variants.as_ref().map_or(&[][..], |variants| &variants.table.records);
        let bases_of =
            |listed: &Listed<Change>| if let Change::Insertion(count, _) = listed.own { count.into() } else { 1 };
        let (haplotypes, bases): (usize, u64) = match &self.haplotypes {
            None => (variants.len(), variants.iter().map(bases_of).sum()),
            Some(Haplotypes { table, members, .. }) => {
                let spans = table.records.iter().map(|listed| u64::from(listed.own.right - listed.position));
                (table.records.len(), spans.chain(members.iter().map(|&own| bases_of(&variants[own as usize]))).sum())
            }
        };
        ((junctions + haplotypes) as u64, bases)
    }
}
