//! From rows of the index to places on the reference.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::choice::Chosen;
use super::quality::{Evidence, qualities};
use crate::align::hits::Hit;
use crate::align::sai::REALIGN;
use crate::dp::cigar::Cigar;
use crate::dp::global::align_globally;
use crate::fm::genome::{Genome, NOWHERE};
use crate::formats::bwa::Dialect;
use crate::seq::batch::Read;
use crate::seq::oriented;
use crate::support::quote;

/// The least band of a global alignment.
pub const BAND: usize = 50;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Unmapped,
    Unique,
    Repeat,
    /// Placed by local alignment near its mate.
    Rescued,
}

/// A place, and the differences that the search counted there.
#[derive(Clone, Default)]
pub struct AlnSite {
    pub position: u64,
    pub reverse: bool,
    pub mismatches: u8,
    pub opens: u8,
    pub extensions: u8,
    /// Deleted bases less inserted ones, by which the span on the reference exceeds the read.
    pub shift: i32,
    /// `None` until the record is printed, and for an alignment without gaps or clips.
    pub cigar: Option<Cigar>,
}

#[derive(Clone, Default)]
pub struct Placement {
    pub kind: Kind,
    pub site: AlnSite,
    pub best: u32,
    pub second_best: u32,
    pub quality: u8,
    pub single_end_quality: u8,
    pub properly_paired: bool,
    pub alternatives: Vec<AlnSite>,
}

impl Placement {
    pub fn is_mapped(&self) -> bool {
        self.kind != Kind::Unmapped
    }
}

/// The hits to list beside the main occurrence: all of them, unless there are more than `limit` others.
pub fn listed_hits(hits: &[Hit], limit: i32) -> &[Hit] {
    let is_listed = limit > 0 && hits.iter().map(Hit::occurrences).sum::<u64>() <= limit as u64 + 1;
    if is_listed { hits } else { &[] }
}

/// The bases that a hit deletes, less those it inserts. A classic hit has only their sum, so each
/// way of splitting that is aligned, and the best one wins.
fn shift(genome: &Genome, hit: &Hit, codes: &[u8], start: u64) -> i32 {
    let gaps = hit.gaps() as i32;
    if genome.files().dialect != Dialect::Classic || gaps == 0 {
        return i32::from(hit.deletions) - i32::from(hit.insertions);
    }
    let score = |&shift: &i32| {
        let (position, reverse) = genome.orient(start, codes.len() as i64 + i64::from(shift));
        (position != NOWHERE).then(|| align(genome, &oriented(codes, reverse), position, shift).0)
    };
    (-gaps..=gaps).step_by(if hit.opens == 1 { 2 * gaps as usize } else { 2 }).max_by_key(score).unwrap_or(0)
}

fn align(genome: &Genome, codes: &[u8], position: u64, shift: i32) -> (i32, Cigar) {
    let span = (codes.len() as u64).saturating_add_signed(shift.into());
    let reference: Vec<u8> = genome.pac.bases(position, position + span).collect();
    align_globally(codes, &reference, BAND.max(codes.len().abs_diff(reference.len()) * 3 / 2))
}

pub fn site(genome: &Genome, hit: &Hit, codes: &[u8], start: u64) -> AlnSite {
    let shift = shift(genome, hit, codes, start);
    let (position, reverse) = genome.orient(start, codes.len() as i64 + i64::from(shift));
    AlnSite {
        position,
        reverse,
        mismatches: hit.mismatches,
        opens: hit.opens,
        extensions: hit.extensions,
        shift,
        cigar: None,
    }
}

/// Gives a gapped site its CIGAR.
pub fn refine(genome: &Genome, site: &mut AlnSite, codes: &[u8]) {
    if site.opens > 0 && site.cigar.is_none() {
        let mut cigar = align(genome, &oriented(codes, site.reverse), site.position, site.shift).1;
        site.position = (site.position + cigar.tidy_ends()).min(genome.pac.length - 1);
        site.cigar = Some(cigar);
    }
}

/// The sites of `hits`, whose rows start at `starts`, other than `position`.
pub fn alternatives(genome: &Genome, hits: &[Hit], codes: &[u8], starts: &[u64], position: u64) -> Vec<AlnSite> {
    let occurrences = hits.iter().flat_map(|hit| hit.rows().map(move |_| hit)).zip(starts);
    let sites = occurrences.map(|(hit, &start)| site(genome, hit, codes, start));
    sites.filter(|site| site.position != position && site.position != NOWHERE).collect()
}

/// Compares an ungapped hit's mismatches with the reference. A .sai file has no checksum, so this is what finds a wrong one.
fn check(genome: &Genome, site: &AlnSite, read: &Read, source: &str, unpacked: &mut Vec<u8>) -> Result<()> {
    if site.opens == 0 && site.position != NOWHERE {
        let end = genome.pac.length.min(site.position + read.length as u64);
        unpacked.clear();
        let place = genome.pac.unpack(site.position as usize..end as usize, unpacked);
        let bases = unpacked[place].iter().copied();
        let codes = read.trimmed().iter();
        let matches = match site.reverse {
            false => bases.zip(codes).filter(|&(base, &code)| base == code).count(),
            true => bases.zip(codes.rev()).filter(|&(base, &code)| 3 - base == code).count(),
        };
        let name = read.name;
        ensure!(
            read.length - matches == usize::from(site.mismatches),
            "{source}: the hit of read {} does not match the reference, so the file is from other reads or another index, or the index is damaged; {REALIGN}",
            quote(name)
        );
    }
    Ok(())
}

/// Places a slice of reads at their chosen hits, with up to `limit` alternatives each. `budgets` has the
/// most differences for each length of read, and `source` is where the hits came from.
pub fn place(
    genome: &Genome,
    batch: &Chosen,
    slice: Range<usize>,
    budgets: &[u8],
    limit: i32,
    source: &str,
) -> Result<Vec<Placement>> {
    let chosen = || slice.clone().filter_map(|read| Some((read, batch.choices[read]?)));
    let alternative_rows = |read| {
        match batch.hits.of(read) {
            [hit] if hit.occurrences() == 1 => &[],
            hits => listed_hits(hits, limit),
        }
        .iter()
        .flat_map(Hit::rows)
    };
    let rows: Vec<u64> =
        chosen().flat_map(|(read, choice)| [choice.row].into_iter().chain(alternative_rows(read))).collect();
    let evidence = chosen().map(|(read, choice)| {
        let at_budget = batch.hits.of(read)[choice.hit].mismatches == budgets[batch.reads.span(read).len()];
        Evidence { best: choice.best, second_best: choice.second_best, at_budget: at_budget.into() }
    });
    let starts = genome.locate(&rows)?;
    let qualities = qualities(&genome.locator, &evidence.collect::<Vec<_>>())?;

    let mut placements = vec![Placement::default(); slice.len()];
    let mut starts = &starts[..];
    let mut unpacked = Vec::new();
    for ((index, choice), quality) in chosen().zip(qualities) {
        starts.get(8).inspect(|&&later| genome.pac.prefetch(genome.orient(later, 0).0));
        let read = batch.reads.read(index);
        let hits = batch.hits.of(index);
        let own = starts.split_off(..1 + alternative_rows(index).count()).expect("each row has a start");
        let site = site(genome, &hits[choice.hit], read.trimmed(), own[0]);
        check(genome, &site, &read, source, &mut unpacked)?;
        placements[index - slice.start] = Placement {
            kind: if site.position == NOWHERE {
                Kind::Unmapped
            } else if choice.best > 1 {
                Kind::Repeat
            } else {
                Kind::Unique
            },
            alternatives: alternatives(genome, hits, read.trimmed(), &own[1..], site.position),
            site,
            best: choice.best,
            second_best: choice.second_best,
            quality,
            single_end_quality: quality,
            properly_paired: false,
        };
    }
    Ok(placements)
}
