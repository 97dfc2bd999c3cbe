//! Makes bwa's records, with their flags and tags, from placed reads.

use std::path::PathBuf;

use anyhow::Result;

use super::cigar::{Cigar, Operation};
use super::encode::{Encoder, Fields, Locus, UNMAPPED};
use super::header::ReadGroup;
use super::placement::{Genome, Kind, Placement, oriented};
use crate::seq::reads::Read;
use crate::support::monitor::Monitor;

const PAIRED: u16 = 0x1;
const PROPER_PAIR: u16 = 0x2;
const MATE_UNMAPPED: u16 = 0x8;
const REVERSE: u16 = 0x10;
const MATE_REVERSE: u16 = 0x20;
const FIRST: u16 = 0x40;
const SECOND: u16 = 0x80;

/// Where records go and what they say.
#[derive(Clone, Default)]
pub struct Style {
    pub path: Option<PathBuf>,
    pub read_group: Option<ReadGroup>,
    /// Mends the records of bwa's that the SAM specification does not allow.
    pub strict: bool,
    pub no_unmapped: bool,
    pub command_line: String,
}

impl Style {
    pub fn is_bam(&self) -> bool {
        self.path
            .as_ref()
            .and_then(|path| path.extension())
            .is_some_and(|extension| extension.eq_ignore_ascii_case("bam"))
    }
}

/// A read with its final CIGAR and position.
struct Aligned<'a> {
    read: Read<'a>,
    placement: Placement,
    cigar: Cigar,
    locus: Option<Locus>,
    /// It runs past the end of its contig.
    bridges: bool,
}

impl Aligned<'_> {
    fn five_prime_end(&self) -> i64 {
        let site = &self.placement.site;
        (site.position + if site.reverse { self.cigar.reference_length() } else { 0 }) as i64
    }
}

/// Writes the records of one slice of reads.
pub struct Printer<'a> {
    genome: &'a Genome,
    style: &'a Style,
    /// `-R`, past which the search stopped counting second-best hits.
    max_best: i32,
    encoder: Encoder<'a>,
    text: Vec<u8>,
    /// Reads; of these, mapped; of these, unique, repeats and rescued; and properly paired reads.
    counts: [u64; 6],
}

impl<'a> Printer<'a> {
    pub fn new(genome: &'a Genome, style: &'a Style, max_best: i32, reads: usize) -> Self {
        let encoder = Encoder::new(style.is_bam(), &genome.annotations.contigs, reads * 400);
        Printer { genome, style, max_best, encoder, text: Vec::new(), counts: [0; 6] }
    }

    fn locus(&self, position: u64) -> Locus {
        let contig = self.genome.annotations.contig_at(position);
        (contig, position - self.genome.annotations.contigs[contig].offset)
    }

    fn align<'b>(&self, read: Read<'b>, mut placement: Placement) -> Aligned<'b> {
        let mapped = placement.is_mapped();
        let trimmed = read.codes.len() - read.length;
        let site = &mut placement.site;
        if mapped {
            self.genome.refine(site, read.trimmed());
        }
        // bwa gives even an unmapped read a CIGAR if it was trimmed.
        let whole = || {
            if mapped || (trimmed > 0 && !self.style.strict) { Cigar::matching(read.length) } else { Cigar::default() }
        };
        let mut cigar = site.cigar.take().unwrap_or_else(whole);
        match site.reverse {
            _ if trimmed == 0 || cigar.0.is_empty() => {}
            true => cigar.push_front(Operation::Clip, trimmed),
            false => cigar.push(Operation::Clip, trimmed),
        }
        let position = site.position;
        let locus = mapped.then(|| self.locus(position));
        let bridges = locus.is_some_and(|(contig, start)| {
            start + cigar.reference_length() > self.genome.annotations.contigs[contig].length
        });
        if self.style.strict && (bridges || cigar.total(Operation::Match) == 0) {
            return Aligned {
                read,
                placement: Placement::default(),
                cigar: Cigar::default(),
                locus: None,
                bridges: false,
            };
        }
        Aligned { read, placement, cigar, locus, bridges }
    }

    pub fn single(&mut self, read: Read, placement: Placement) -> Result<()> {
        let own = self.align(read, placement);
        if self.tally(&own) || !self.style.no_unmapped {
            self.print(&own, None, 0, read.barcode)?;
        }
        Ok(())
    }

    /// With `no_unmapped`, a pair is left out only if neither read is mapped, so that no mate is missing.
    pub fn pair(&mut self, reads: [Read; 2], [first, second]: [Placement; 2]) -> Result<()> {
        let mut pair = [self.align(reads[0], first), self.align(reads[1], second)];
        if self.style.strict && pair[0].locus.map(|locus| locus.0) != pair[1].locus.map(|locus| locus.0) {
            pair.iter_mut().for_each(|own| own.placement.properly_paired = false);
        }
        if self.tally(&pair[0]) | self.tally(&pair[1]) || !self.style.no_unmapped {
            let barcode = [reads[0].barcode, reads[1].barcode].concat();
            self.print(&pair[0], Some(&pair[1]), PAIRED | FIRST, &barcode)?;
            self.print(&pair[1], Some(&pair[0]), PAIRED | SECOND, &barcode)?;
        }
        Ok(())
    }

    /// Counts a read, and returns whether its flags call it mapped.
    fn tally(&mut self, own: &Aligned) -> bool {
        let mapped = own.locus.is_some() && !own.bridges;
        let Placement { kind, properly_paired, .. } = &own.placement;
        let facts = [true, *kind == Kind::Unique, *kind == Kind::Repeat, *kind == Kind::Rescued, *properly_paired];
        self.counts[0] += 1;
        self.counts[1..].iter_mut().zip(facts).for_each(|(count, fact)| *count += u64::from(mapped && fact));
        mapped
    }

    fn print(&mut self, own: &Aligned, mate: Option<&Aligned>, role: u16, barcode: &[u8]) -> Result<()> {
        let read = own.read;
        let placement = &own.placement;
        let mapped_mate = mate.filter(|mate| mate.locus.is_some());
        // An unmapped read stands where its mate does and, in bwa, on the same strand.
        let locus = own.locus.or(mapped_mate.and_then(|mate| mate.locus));
        let reverse =
            mapped_mate.filter(|_| own.locus.is_none() && !self.style.strict).unwrap_or(own).placement.site.reverse;
        let flags = [
            (PROPER_PAIR, placement.properly_paired),
            (UNMAPPED, own.locus.is_none() || own.bridges),
            (MATE_UNMAPPED, mate.is_some() && mapped_mate.is_none()),
            (REVERSE, locus.is_some() && reverse),
            (MATE_REVERSE, mapped_mate.is_some_and(|mate| mate.placement.site.reverse)),
        ];
        let same_contig = mapped_mate.filter(|mate| own.locus.map(|locus| locus.0) == mate.locus.map(|locus| locus.0));
        let codes = oriented(read.codes, reverse);
        self.text.clear();
        if reverse {
            self.text.extend(read.qualities.iter().rev())
        } else {
            self.text.extend(read.qualities)
        }
        let no_cigar = Cigar::default();
        self.encoder.begin(&Fields {
            name: read.name,
            flags: flags.iter().filter(|flag| flag.1).fold(role, |flags, flag| flags | flag.0),
            locus,
            quality: if locus.is_some() { placement.quality } else { 0 },
            cigar: if locus.is_some() { &own.cigar } else { &no_cigar },
            mate: mate.and_then(|mate| mate.locus.or(locus)),
            template_length: same_contig.map_or(0, |mate| mate.five_prime_end() - own.five_prime_end()),
            codes: &codes,
            qualities: &self.text,
        })?;
        self.encoder.text(b"RG", self.style.read_group.as_ref().map_or(b"", |group| group.id.as_bytes()));
        self.encoder.text(b"BC", barcode);
        if read.length < read.codes.len() {
            self.encoder.number(b"XC", read.length as u32);
        }
        if own.locus.is_some() {
            let pair_quality =
                mapped_mate.map_or(0, |mate| mate.placement.single_end_quality.min(placement.single_end_quality));
            self.print_alignment_tags(own, &codes, mate.map(|_| pair_quality));
            self.print_alternatives(own);
        }
        self.encoder.end();
        Ok(())
    }

    fn print_alignment_tags(&mut self, own: &Aligned, codes: &[u8], pair_quality: Option<u8>) {
        let placement = &own.placement;
        let site = &own.placement.site;
        let encoder = &mut self.encoder;
        let end = site.position + own.cigar.reference_length();
        let ambiguous = self.genome.annotations.ambiguous_bases(site.position, end);
        self.text.clear();
        let mismatches = own.cigar.describe(codes, self.genome.pac.bases(site.position, end), &mut self.text);
        let gaps = own.cigar.total(Operation::Insertion) + own.cigar.total(Operation::Deletion);
        encoder.character(b"XT", if ambiguous > 10 { b'N' } else { b"NURM"[placement.kind as usize] });
        encoder.number(b"NM", mismatches + gaps as u32);
        if ambiguous > 0 {
            encoder.number(b"XN", ambiguous as u32);
        }
        if let Some(pair_quality) = pair_quality {
            encoder.number(b"SM", placement.single_end_quality.into());
            encoder.number(b"AM", pair_quality.into());
        }
        if placement.kind != Kind::Rescued {
            encoder.number(b"X0", placement.best);
            if placement.best as i32 <= self.max_best {
                encoder.number(b"X1", placement.second_best);
            }
        }
        encoder.number(b"XM", site.mismatches.into());
        encoder.number(b"XO", site.opens.into());
        encoder.number(b"XG", u32::from(site.opens) + u32::from(site.extensions));
        encoder.text(b"MD", &self.text);
    }

    fn print_alternatives(&mut self, own: &Aligned) {
        self.text.clear();
        for mut site in own.placement.alternatives.iter().cloned() {
            self.genome.refine(&mut site, own.read.trimmed());
            let (contig, position) = self.locus(site.position);
            let differences = u32::from(site.mismatches) + u32::from(site.opens) + u32::from(site.extensions);
            let text = &mut self.text;
            let mut number = itoa::Buffer::new();
            text.extend_from_slice(&self.genome.annotations.contigs[contig].name);
            text.extend_from_slice(if site.reverse { b",-" } else { b",+" });
            text.extend_from_slice(number.format(position + 1).as_bytes());
            text.push(b',');
            // bwa shows the untrimmed length here.
            site.cigar.unwrap_or_else(|| Cigar::matching(own.read.codes.len())).write(text);
            text.push(b',');
            text.extend_from_slice(number.format(differences).as_bytes());
            text.push(b';');
        }
        self.encoder.text(b"XA", &self.text);
    }

    pub fn finish(self, monitor: &Monitor) -> Result<Vec<u8>> {
        for (name, count) in
            ["reads", "mapped", "unique", "repeats", "rescued", "properly_paired"].into_iter().zip(self.counts)
        {
            monitor.add(name, count);
        }
        monitor.advance(self.counts[0]);
        self.encoder.finish()
    }
}
