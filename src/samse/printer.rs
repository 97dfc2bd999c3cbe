//! Makes bwa's records, with their flags and tags, from placed reads.

use anyhow::Result;

use super::placement::{self, Kind, Placement};
use crate::dp::cigar::{Cigar, Operation, write_operations};
use crate::fm::genome::Genome;
use crate::records::RecordOptions;
use crate::records::block::{BlockFormat, BlockWriter, RecordBlock};
use crate::records::record::flag::*;
use crate::records::record::{COPIED_TAGS, Locus, Record, TagValue};
use crate::seq::batch::Read;
use crate::seq::contigs::restore_holes;
use crate::seq::tags::{self, ShownBases};
use crate::seq::{oriented, oriented_in};
use crate::support::figures::Count;
use crate::support::monitor::Monitor;

/// A read with its final CIGAR and position.
struct AlignedRead<'a> {
    read: Read<'a>,
    placement: Placement,
    cigar: Cigar,
    locus: Option<Locus>,
    /// The alignment runs past the end of its contig. bwa flags it as unmapped, but prints its position and CIGAR.
    bridges: bool,
}

impl AlignedRead<'_> {
    fn five_prime_end(&self) -> i64 {
        let site = &self.placement.site;
        (site.position + if site.reverse { self.cigar.reference_length() } else { 0 }) as i64
    }
}

/// All but the first two count only reads that are mapped.
#[derive(Default)]
struct ReadCounts {
    reads: u64,
    paired: u64,
    mapped: u64,
    unique: u64,
    repeats: u64,
    rescued: u64,
    properly_paired: u64,
}

/// Writes the records of one slice of reads.
pub struct Printer<'a> {
    genome: &'a Genome,
    options: &'a RecordOptions,
    /// `-R`, past which the search stopped counting second-best hits.
    max_best: i32,
    block: BlockWriter<'a>,
    /// The record's qualities, the reference under it, and the texts of its MD and XA tags.
    qualities: Vec<u8>,
    reference: Vec<u8>,
    md_text: Vec<u8>,
    alternatives: Vec<u8>,
    kept_tags: Vec<u8>,
    counts: ReadCounts,
}

impl<'a> Printer<'a> {
    pub fn new(
        genome: &'a Genome,
        options: &'a RecordOptions,
        format: &'a BlockFormat,
        max_best: i32,
        block_bytes: usize,
    ) -> Self {
        let [qualities, reference, md_text, alternatives, kept_tags] = Default::default();
        let block = BlockWriter::new(format, options, &genome.annotations.contigs, block_bytes);
        Printer {
            genome,
            options,
            max_best,
            block,
            qualities,
            reference,
            md_text,
            alternatives,
            kept_tags,
            counts: ReadCounts::default(),
        }
    }

    fn locus(&self, position: u64) -> Locus {
        let contig = self.genome.annotations.contigs.at(position);
        Locus { contig, position: position - self.genome.annotations.contigs.get(contig).offset }
    }

    fn align<'b>(&self, read: Read<'b>, mut placement: Placement) -> AlignedRead<'b> {
        let mapped = placement.is_mapped();
        let trimmed = read.codes.len() - read.length;
        let site = &mut placement.site;
        if mapped {
            placement::refine(self.genome, site, read.trimmed());
        }
        // bwa gives even an unmapped read a CIGAR if it was trimmed.
        let whole = || {
            if mapped || (trimmed > 0 && !self.options.strict) {
                Cigar::matching(read.length)
            } else {
                Cigar::default()
            }
        };
        let mut cigar = site.cigar.take().unwrap_or_else(whole);
        match site.reverse {
            _ if trimmed == 0 || cigar.0.is_empty() => {}
            true => cigar.push_front(Operation::Clip, trimmed),
            false => cigar.push(Operation::Clip, trimmed),
        }
        let position = site.position;
        let locus = mapped.then(|| self.locus(position));
        let bridges = locus.is_some_and(|locus| {
            locus.position + cigar.reference_length() > self.genome.annotations.contigs.get(locus.contig).length
        });
        if self.options.strict && (bridges || cigar.total(Operation::Match) == 0) {
            return AlignedRead {
                read,
                placement: Placement::default(),
                cigar: Cigar::default(),
                locus: None,
                bridges: false,
            };
        }
        AlignedRead { read, placement, cigar, locus, bridges }
    }

    pub fn single(&mut self, read: Read, placement: Placement) -> Result<()> {
        let own = self.align(read, placement);
        if self.tally(&own) || !self.options.no_unmapped {
            self.print(&own, None, 0, read.barcode)?;
        }
        self.block.end_fragment();
        Ok(())
    }

    /// With `no_unmapped`, a pair is left out only if neither read is mapped, so that no mate is missing.
    pub fn pair(&mut self, reads: [Read; 2], [first, second]: [Placement; 2]) -> Result<()> {
        let mut pair = [self.align(reads[0], first), self.align(reads[1], second)];
        if self.options.strict && pair[0].locus.map(|locus| locus.contig) != pair[1].locus.map(|locus| locus.contig) {
            pair.iter_mut().for_each(|own| own.placement.properly_paired = false);
        }
        self.counts.paired += 2;
        if self.tally(&pair[0]) | self.tally(&pair[1]) || !self.options.no_unmapped {
            let barcode = [reads[0].barcode, reads[1].barcode].concat();
            self.print(&pair[0], Some(&pair[1]), PAIRED | FIRST, &barcode)?;
            self.print(&pair[1], Some(&pair[0]), PAIRED | SECOND, &barcode)?;
        }
        self.block.end_fragment();
        Ok(())
    }

    /// Counts a read, and returns whether its flags call it mapped.
    fn tally(&mut self, own: &AlignedRead) -> bool {
        let mapped = own.locus.is_some() && !own.bridges;
        let counts = &mut self.counts;
        counts.reads += 1;
        if mapped {
            counts.mapped += 1;
            counts.unique += u64::from(own.placement.kind == Kind::Unique);
            counts.repeats += u64::from(own.placement.kind == Kind::Repeat);
            counts.rescued += u64::from(own.placement.kind == Kind::Rescued);
            counts.properly_paired += u64::from(own.placement.properly_paired);
        }
        mapped
    }

    fn print(&mut self, own: &AlignedRead, mate: Option<&AlignedRead>, role: u16, barcode: &[u8]) -> Result<()> {
        let read = own.read;
        let placement = &own.placement;
        let mapped_mate = mate.filter(|mate| mate.locus.is_some());
        // An unmapped read gets its mate's position and, in bwa, its mate's strand.
        let locus = own.locus.or(mapped_mate.and_then(|mate| mate.locus));
        let reverse =
            mapped_mate.filter(|_| own.locus.is_none() && !self.options.strict).unwrap_or(own).placement.site.reverse;
        let flags = [
            (PROPER_PAIR, placement.properly_paired),
            (UNMAPPED, own.locus.is_none() || own.bridges),
            (MATE_UNMAPPED, mate.is_some() && mapped_mate.is_none()),
            (REVERSE, locus.is_some() && reverse),
            (MATE_REVERSE, mapped_mate.is_some_and(|mate| mate.placement.site.reverse)),
        ];
        let same_contig =
            mapped_mate.filter(|mate| own.locus.map(|locus| locus.contig) == mate.locus.map(|locus| locus.contig));
        let codes = oriented(read.codes, reverse);
        let (edits, ambiguous) = self.describe(own, &codes);
        self.list_alternatives(own);
        let qualities = oriented_in(&mut self.qualities, read.qualities, reverse);
        let bases = ShownBases { read_length: codes.len(), is_reverse: reverse, range: 0..codes.len() };
        let comment = if self.options.keeps_tags {
            tags::for_record(read.comment, bases, &mut self.kept_tags)
        } else {
            read.comment
        };

        let Placement { site, kind, single_end_quality, .. } = placement;
        let placed = own.locus.is_some();

        let number = |wanted: bool, number: u32| wanted.then_some(TagValue::Number(number));
        let pair_quality = mapped_mate.map_or(0, |mate| mate.placement.single_end_quality.min(*single_end_quality));
        let searched = placed && *kind != Kind::Rescued;
        let tags = [
            (b"RG", self.options.read_group.as_ref().map(|group| TagValue::Text(group.id.as_bytes()))),
            (b"BC", TagValue::text(barcode)),
            (b"XC", number(read.length < read.codes.len(), read.length as u32)),
            (b"XT", placed.then_some(TagValue::Character(if ambiguous > 10 { b'N' } else { b"NURM"[*kind as usize] }))),
            (b"NM", number(placed, edits)),
            (b"XN", number(ambiguous > 0, ambiguous)),
            (b"SM", number(placed && mate.is_some(), (*single_end_quality).into())),
            (b"AM", number(placed && mate.is_some(), pair_quality.into())),
            (b"X0", number(searched, placement.best)),
            (b"X1", number(searched && placement.best as i32 <= self.max_best, placement.second_best)),
            (b"XM", number(placed, site.mismatches.into())),
            (b"XO", number(placed, site.opens.into())),
            (b"XG", number(placed, u32::from(site.opens) + u32::from(site.extensions))),
            (b"MD", TagValue::text(&self.md_text)),
            (b"XA", TagValue::text(&self.alternatives)),
            (COPIED_TAGS, TagValue::fields(comment)),
        ];
        let prints_empty = codes.is_empty() && !self.options.strict;
        let record = Record {
            name: read.name,
            flags: flags.iter().filter(|flag| flag.1).fold(role, |flags, flag| flags | flag.0),
            locus,
            mapq: if locus.is_some() { placement.quality } else { 0 },
            cigar: if locus.is_some() { &own.cigar.0 } else { &[] },
            mate: mate.and_then(|mate| mate.locus.or(locus)),
            spells_mate_contig: false,
            template_length: same_contig.map_or(0, |mate| mate.five_prime_end() - own.five_prime_end()),
            codes: Some(&codes[..]).filter(|codes| prints_empty || !codes.is_empty()),
            qualities: Some(qualities).filter(|qualities| prints_empty || !qualities.is_empty()),
            tags: &tags,
        };
        self.block.push(&record)
    }

    /// Writes the MD tag's text. Returns the edit distance, and the number of ambiguous reference bases under the read.
    fn describe(&mut self, own: &AlignedRead, codes: &[u8]) -> (u32, u32) {
        self.md_text.clear();
        if own.locus.is_none() {
            return (0, 0);
        }
        let start = own.placement.site.position;
        let end = start + own.cigar.reference_length();
        self.genome.pac.copy_codes(start, end, &mut self.reference);
        if self.options.strict {
            restore_holes(&self.genome.annotations.holes, start, &mut self.reference);
        }
        let mismatches = own.cigar.describe(codes, &self.reference, &mut self.md_text);
        let gaps = own.cigar.total(Operation::Insertion) + own.cigar.total(Operation::Deletion);
        (mismatches + gaps as u32, self.genome.annotations.ambiguous_bases(start, end) as u32)
    }

    fn list_alternatives(&mut self, own: &AlignedRead) {
        self.alternatives.clear();
        for mut site in own.placement.alternatives.iter().filter(|_| own.locus.is_some()).cloned() {
            placement::refine(self.genome, &mut site, own.read.trimmed());
            let Locus { contig, position } = self.locus(site.position);
            let differences = u32::from(site.mismatches) + u32::from(site.opens) + u32::from(site.extensions);
            let text = &mut self.alternatives;
            let mut number = itoa::Buffer::new();
            text.extend_from_slice(self.genome.annotations.contigs.get(contig).title);
            text.extend_from_slice(if site.reverse { b",-" } else { b",+" });
            text.extend_from_slice(number.format(position + 1).as_bytes());
            text.push(b',');
            // For an ungapped hit in XA, bwa prints the read's untrimmed length.
            write_operations(&site.cigar.unwrap_or_else(|| Cigar::matching(own.read.codes.len())).0, text);
            text.push(b',');
            text.extend_from_slice(number.format(differences).as_bytes());
            text.push(b';');
        }
    }

    pub fn finish(self, monitor: &Monitor) -> Result<RecordBlock> {
        let ReadCounts { reads, paired, mapped, unique, repeats, rescued, properly_paired } = self.counts;
        monitor.add(Count::Reads, reads);
        monitor.add(Count::Mapped, mapped);
        monitor.add(Count::Unique, unique);
        monitor.add(Count::Repeats, repeats);
        monitor.add(Count::Rescued, rescued);
        monitor.add(Count::Paired, paired);
        monitor.add(Count::ProperlyPaired, properly_paired);
        self.block.finish()
    }
}
