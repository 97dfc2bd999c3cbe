//! Mate rescue: looks for a read near its confidently placed mate.

use std::f64::consts::FRAC_1_SQRT_2;

use super::insert_size::InsertDistribution;
use crate::dp::cigar::Operation;
use crate::dp::global::align_globally;
use crate::dp::local::align_locally;
use crate::fm::genome::Genome;
use crate::samse::placement::{AlnSite, BAND, Kind, Placement};
use crate::seq::batch::Read;
use crate::seq::{AMBIGUOUS, oriented};
use crate::support::c_math::{erfc, phred, truncate};

const MIN_MATCH: usize = 20;
const MIN_ANCHOR_QUALITY: u8 = 17;

/// Where to look for a read of `length` bases whose mate of `mate_length` bases lies at `mate`.
fn window(
    mate: &AlnSite,
    mate_length: usize,
    length: usize,
    inserts: &InsertDistribution,
    genome_length: u64,
) -> (i64, i64) {
    let mate_start = mate.position as i64;
    let mate_end = mate.position as i64 + mate_length as i64;
    let length = length as f64;
    let start = match mate.reverse {
        false => mate_start as f64 + inserts.mean - 3.0 * inserts.deviation - length * 1.5,
        true => mate_end as f64 - inserts.mean - 3.0 * inserts.deviation - length * 0.5,
    } as i64;
    let end = (start as f64 + 6.0 * inserts.deviation + 2.0 * length) as i64;
    if mate.reverse {
        // bwa compares the end without its sign, so a window before the genome becomes all that precedes the mate.
        (start.max(0), if end < 0 { mate_start } else { end.min(mate_start) })
    } else {
        (start.max(mate_end), end.min(genome_length as i64))
    }
}

/// Aligns `codes`, which are already on the forward strand, within a window.
fn search(genome: &Genome, codes: &[u8], (start, end): (i64, i64)) -> Option<AlnSite> {
    let ambiguous = codes.iter().filter(|&&code| code == AMBIGUOUS).count();
    let roomy = end - start >= MIN_MATCH as i64 && start + codes.len() as i64 <= genome.pac.length as i64;
    if !roomy || ambiguous as f32 / codes.len() as f32 >= 0.25 || codes.len() - ambiguous < MIN_MATCH {
        return None;
    }
    let reference: Vec<u8> = genome.pac.bases(start as u64, end as u64).collect();
    let local = align_locally(codes, &reference, MIN_MATCH as i32)?;
    let mut read = &codes[local.read.clone()];
    let mut bases = &reference[local.reference.clone()];
    let (score, mut cigar) = align_globally(read, bases, BAND);
    if score != local.score {
        return None;
    }
    let mut site = AlnSite { position: start as u64 + local.reference.start as u64, ..AlnSite::default() };
    for &(operation, length) in &cigar.0 {
        let codes = read.split_off(..if operation == Operation::Deletion { 0 } else { length as usize })?;
        let bases = bases.split_off(..if operation == Operation::Insertion { 0 } else { length as usize })?;
        let mismatches = codes.iter().zip(bases).filter(|&(&code, &base)| code != AMBIGUOUS && code != base).count();
        site.mismatches = site.mismatches.wrapping_add(mismatches as u8);
        if operation != Operation::Match {
            site.opens = site.opens.wrapping_add(1);
            site.extensions = site.extensions.wrapping_add((length - 1) as u8);
        }
    }
    cigar.push_front(Operation::Clip, local.read.start);
    cigar.push(Operation::Clip, codes.len() - local.read.end);
    Some(AlnSite { cigar: Some(cigar), ..site })
}

/// The Phred margin by which a site near the mate beats the read's own site, at which the pair would be a chimera.
fn advantage(own: &AlnSite, rescued: &AlnSite, inserts: &InsertDistribution, genome_length: u64) -> i32 {
    let cost = |site: &AlnSite| {
        let clipped = site.cigar.as_ref().map_or(0, |cigar| cigar.total(Operation::Clip));
        let edits =
            u64::from(site.mismatches) * 9 + u64::from(site.opens) * 13 + u64::from(site.extensions) * 2 + clipped * 3;
        truncate(edits as f64 / 3.0 * 8.0 + 0.499)
    };
    let as_chimera = truncate(f64::from(cost(own)) + phred(inserts.chimera_rate / genome_length as f64));
    // bwa takes the new insert to be 1.5 deviations from the mean, and rounds inside the logarithm.
    as_chimera.saturating_sub(cost(rescued) + truncate(phred(0.5 * erfc(FRAC_1_SQRT_2 * 1.5) + 0.499)))
}

/// Moves one read of a pair that is not proper next to the other, if it aligns there.
pub fn rescue(genome: &Genome, inserts: &InsertDistribution, reads: &[Read; 2], placements: &mut [Placement; 2]) {
    if placements[0].properly_paired || placements.iter().all(|placement| placement.quality < MIN_ANCHOR_QUALITY) {
        return;
    }
    let candidate = |own: usize| {
        let mate = Some(&placements[1 - own]).filter(|mate| mate.is_mapped())?;
        let window = window(&mate.site, reads[1 - own].length, reads[own].length, inserts, genome.pac.length);
        let reverse = !mate.site.reverse;
        let site = AlnSite { reverse, ..search(genome, &oriented(reads[own].trimmed(), reverse), window)? };
        let margin = if placements[own].is_mapped() {
            advantage(&placements[own].site, &site, inserts, genome.pac.length)
        } else {
            255
        };
        (margin >= 0).then_some((site, margin.min(255) as u8))
    };
    let qualities = placements.each_ref().map(|placement| placement.quality);
    let (own, (site, margin), quality) = match [0, 1].map(candidate) {
        [Some(first), Some(_)] if qualities[0] < qualities[1] => (0, first, qualities[1] - qualities[0]),
        [Some(_), Some(second)] => (1, second, qualities[0] - qualities[1]),
        [Some(first), None] => (0, first, qualities[1]),
        [None, Some(second)] => (1, second, qualities[0]),
        [None, None] => return,
    };
    if site.position == placements[own].site.position {
        return;
    }
    let quality = quality.min(qualities[1 - own].saturating_sub(qualities[own] / 2 + 8).max(1));
    let single_end_quality = placements[1 - own].single_end_quality.min(quality);
    for placement in placements.iter_mut() {
        placement.quality = quality;
        placement.single_end_quality = single_end_quality;
        placement.properly_paired = true;
    }
    let moved = &mut placements[own];
    moved.kind = Kind::Rescued;
    moved.site = site;
    moved.quality = quality.min(margin);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dp::cigar::Cigar;
    use crate::testing::*;

    const INSERTS: InsertDistribution =
        InsertDistribution { mean: 300.0, deviation: 20.0, longest: 420, chimera_rate: 1e-5, pairs: 100 };

    /// Rescues `mate` beside a read at 100 that has the quality `anchor`.
    fn rescued(text: &[u8], mate: &[u8], anchor: u8) -> Placement {
        let machine = machine(&Device::Cpu);
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("text");
        std::fs::write(&prefix, format!(">text\n{}\n", letters(text))).unwrap();
        run_on_cpu(&format!("index {}", prefix.display()));
        let genome = genome_at(&machine, &prefix);
        let mate = reverse_complement(mate);
        let reads = [&text[100..150], &mate].map(|codes| Read {
            comment: &[],
            name: b"",
            barcode: b"",
            codes,
            qualities: b"",
            length: codes.len(),
            role: Default::default(),
        });
        let site = AlnSite { position: 100, ..AlnSite::default() };
        let mut placements =
            [Placement { kind: Kind::Unique, site, quality: anchor, ..Placement::default() }, Placement::default()];
        rescue(&genome, &INSERTS, &reads, &mut placements);
        placements[1].clone()
    }

    #[test]
    fn a_mate_is_found_in_its_window_and_clipped_where_it_stops_matching() {
        let text = Random(3).codes(1000);
        let mate: Vec<u8> = text[350..390].iter().copied().chain(text[390..400].iter().map(|code| code ^ 1)).collect();
        let Placement { kind, site, quality, properly_paired, .. } = rescued(&text, &mate, 37);
        assert!(kind == Kind::Rescued && site.reverse && properly_paired);
        assert_eq!((site.position, quality), (350, 29));
        assert_eq!(site.cigar, Some(Cigar(vec![(Operation::Match, 40), (Operation::Clip, 10)])));
    }

    #[test]
    fn a_weak_anchor_a_far_mate_or_a_tie_rescues_nothing() {
        let mut text = Random(3).codes(1000);
        assert!(rescued(&text, &text[350..400], 17).is_mapped() && !rescued(&text, &text[350..400], 16).is_mapped());
        assert!(!rescued(&text, &text[700..750], 37).is_mapped());
        text.copy_within(350..400, 280);
        assert!(!rescued(&text, &text[350..400], 37).is_mapped());
    }
}
