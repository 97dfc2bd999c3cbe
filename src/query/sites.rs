//! A site, however it was found, and its text in `locate`'s output.

use super::rules::{Bulge, PamSide, SiteRules};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::seq::contigs::{Contigs, holes_in};
use crate::seq::decode;
use crate::seq::patterns::{Patterns, bases_of};

/// A line of BED beside its two names: two positions of 10 digits, the mismatches, the strand and six separators.
const BED_FIELD_BYTES: usize = 2 * 10 + 2 + 1 + 6;
/// A bulge's kind, size and offset, each after a tab.
const BULGE_FIELD_BYTES: usize = 4 + 2 + 3;

/// A site that a sweep found. The first word sorts as sites are listed: by pattern, start, length and strand.
pub type PackedSite = [u64; 2];
/// It has this many bits for its pattern.
pub const PATTERN_BITS: u32 = 19;

/// Where a pattern matches the reference. These sort as `locate` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PatternHit {
    pub pattern: usize,
    pub contig: usize,
    pub position: u64,
    pub length: u32,
    pub reverse: bool,
    pub mismatches: u32,
    pub bulge: Bulge,
}

/// The contig that has all `length` bases from `start`, if none of them is ambiguous.
pub fn contig_with(Annotations { contigs, holes, .. }: &Annotations, start: u64, length: usize) -> Option<usize> {
    let end = start.checked_add(length as u64)?;
    let contig = contigs.at(start);
    (end <= contigs.get(contig).end() && holes_in(holes, start..end).next().is_none()).then_some(contig)
}

/// The most that one site takes as a hit and as a line of BED, beside its pattern's name and its bases.
pub fn site_bytes(contigs: &Contigs) -> usize {
    let longest_name = contigs.iter().map(|contig| contig.title.len()).max().unwrap_or(0);
    size_of::<PatternHit>() + longest_name + BED_FIELD_BYTES + BULGE_FIELD_BYTES
}

pub fn add_counts(mut sums: Vec<u64>, counts: Vec<u64>) -> Vec<u64> {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    sums
}

pub fn put_number(text: &mut Vec<u8>, number: u64) {
    text.push(b'\t');
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub struct SitePrinter<'a> {
    pub pac: &'a PacFile,
    pub contigs: &'a Contigs,
    pub rules: &'a SiteRules,
}

impl SitePrinter<'_> {
    /// Appends a site's bases on its own strand, with the mismatches in lower case and a `-` for each base of an RNA bulge.
    pub fn spell(&self, hit: &PatternHit, guide: &[u8], text: &mut Vec<u8>) {
        let start = self.contigs.get(hit.contig).offset + hit.position;
        let length = u64::from(hit.length);
        let code = |offset| {
            if hit.reverse { 3 - self.pac.base(start + length - 1 - offset) } else { self.pac.base(start + offset) }
        };
        let before = if self.rules.pam_side == PamSide::FivePrime { self.rules.pam().len() } else { 0 };
        let partners = std::iter::repeat_n(None, before).chain(hit.bulge.partners(guide.len()));
        let mut next_partner = 0;
        for (code, partner) in (0..length).map(code).zip(partners.chain(std::iter::repeat(None))) {
            if let Some(partner) = partner {
                text.resize(text.len() + partner - next_partner, b'-');
                next_partner = partner + 1;
            }
            let differs = partner.is_some_and(|partner| bases_of(guide[partner]) >> code & 1 == 0);
            text.push(if differs { decode(code).to_ascii_lowercase() } else { decode(code) });
        }
    }

    pub fn bed_lines(&self, hits: &[PatternHit], patterns: &Patterns, with_sequence: bool) -> Vec<u8> {
        let mut text = Vec::new();
        for (index, hit) in hits.iter().enumerate() {
            text.extend_from_slice(self.contigs.get(hit.contig).title);
            put_number(&mut text, hit.position);
            put_number(&mut text, hit.position + u64::from(hit.length));
            text.push(b'\t');
            text.extend_from_slice(patterns.name(hit.pattern));
            put_number(&mut text, hit.mismatches.into());
            text.extend_from_slice(if hit.reverse { b"\t-" } else { b"\t+" });
            if with_sequence {
                if let Some(later) = hits.get(index + 8) {
                    self.pac.prefetch(self.contigs.get(later.contig).offset + later.position);
                }
                text.push(b'\t');
                self.spell(hit, patterns.letters(hit.pattern), &mut text);
            }
            if self.rules.has_bulges() {
                text.extend_from_slice(match hit.bulge.size {
                    0 => b"\tX",
                    1.. => b"\tDNA",
                    _ => b"\tRNA",
                });
                put_number(&mut text, hit.bulge.size.unsigned_abs().into());
                put_number(&mut text, hit.bulge.offset.into());
            }
            text.push(b'\n');
        }
        text
    }
}
