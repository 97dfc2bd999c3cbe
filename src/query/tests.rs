//! Every way of answering against a naive search of the FASTA file.

use std::cmp::Ordering;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;

use super::finder::{SLICE_COST, SiteFinder, Thresholds, slices};
use super::rules::{Bulge, PamSide, SiteRules};
use super::sites::{PatternHit, SitePrinter};
use super::suspects::Suspects;
use super::sweep::Sweeper;
use super::sweep_device::SweepDevice;
use super::sweep_limits::SweepLimits;
use crate::fm::rank::{Rank, Ranks};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::seq::patterns::Patterns;
use crate::support::figures::Count;
use crate::testing::*;

fn stands_for(code: u8, base: u8) -> bool {
    let bases: &[u8] = match code.to_ascii_uppercase() {
        b'U' => b"T",
        b'R' => b"AG",
        b'Y' => b"CT",
        b'S' => b"CG",
        b'W' => b"AT",
        b'K' => b"GT",
        b'M' => b"AC",
        b'B' => b"CGT",
        b'D' => b"AGT",
        b'H' => b"ACT",
        b'V' => b"ACG",
        b'N' => b"ACGT",
        own => return own == base,
    };
    bases.contains(&base)
}

/// The nuclease of a test. It keeps the rules in the form that the naive search reads.
#[derive(Default)]
struct Nuclease {
    most: u32,
    pam: &'static str,
    is_pam_first: bool,
    bulges: [usize; 2],
}

impl Nuclease {
    fn rules(&self) -> SiteRules {
        let rules = SiteRules::from(self.most).with_bulges(self.bulges[0] as u32, self.bulges[1] as u32);
        let side = if self.is_pam_first { PamSide::FivePrime } else { PamSide::ThreePrime };
        if self.pam.is_empty() { rules } else { rules.with_pam(self.pam, side) }
    }

    /// The fewest mismatches of a guide with these bases, the offset of the bulge, and the bases as `--sequence` gives them.
    fn best_pairing(&self, guide: &[u8], site: &[u8]) -> Option<(u32, u8, Vec<u8>)> {
        let (pam, target) = match self.is_pam_first {
            true => site.split_at(self.pam.len()),
            false => (&site[site.len() - self.pam.len()..], &site[..site.len() - self.pam.len()]),
        };
        if !self.pam.bytes().zip(pam).all(|(code, &base)| stands_for(code, base)) {
            return None;
        }
        let offsets = match target.len().cmp(&guide.len()) {
            Ordering::Equal => 0..1,
            Ordering::Less => 0..target.len(),
            Ordering::Greater if self.is_pam_first => 0..guide.len(),
            Ordering::Greater => 1..guide.len() + 1,
        };
        let width = guide.len().max(target.len());
        let pairing = |offset: usize| {
            let gapped =
                |letters: &[u8]| [&letters[..offset], &b"----"[..width - letters.len()], &letters[offset..]].concat();
            let mut shown = gapped(target);
            for (base, code) in shown.iter_mut().zip(gapped(guide)) {
                if code != b'-' && !stands_for(code, *base) {
                    base.make_ascii_lowercase();
                }
            }
            let mismatches = shown.iter().filter(|base| base.is_ascii_lowercase()).count() as u32;
            (mismatches, offset as u8, if self.is_pam_first { [pam, &shown].concat() } else { [&shown, pam].concat() })
        };
        offsets.map(pairing).min().filter(|best| best.0 <= self.most)
    }

    /// The sites in order, each with its bases.
    fn naive(&self, contigs: &[Vec<u8>], patterns: &[Vec<u8>]) -> Vec<(PatternHit, Vec<u8>)> {
        let mut hits = Vec::new();
        for (contig, bases) in contigs.iter().map(|bases| bases.to_ascii_uppercase()).enumerate() {
            let other = |base: &u8| b"ACGT".iter().position(|own| own == base).map_or(b'N', |code| b"TGCA"[code]);
            let opposite: Vec<u8> = bases.iter().rev().map(other).collect();
            for (pattern, guide) in patterns.iter().enumerate() {
                for span in guide.len().saturating_sub(self.bulges[1]).max(1)..=guide.len() + self.bulges[0] {
                    let length = span + self.pam.len();
                    let both = bases.windows(length).zip(opposite.windows(length).rev());
                    for (position, (forward, backward)) in (0..).zip(both).filter(|(_, site)| !site.1.contains(&b'N')) {
                        for (reverse, site) in [(false, forward), (true, backward)] {
                            let Some((mismatches, offset, shown)) = self.best_pairing(guide, site) else { continue };
                            let bulge = Bulge { size: (span as i64 - guide.len() as i64) as i8, offset };
                            let length = length as u32;
                            hits.push((
                                PatternHit { pattern, contig, position, length, reverse, mismatches, bulge },
                                shown,
                            ));
                        }
                    }
                }
            }
        }
        hits.sort();
        hits
    }
}

fn counts_of(hits: &[PatternHit], patterns: &Patterns, most: u32) -> Vec<u64> {
    let mut counts = vec![vec![0; most as usize + 1]; patterns.all().len()];
    hits.iter().for_each(|hit| counts[hit.pattern][hit.mismatches as usize] += 1);
    counts.concat()
}

fn check(finder: &SiteFinder<impl Rank>, patterns: &Patterns, most: u32, expected: &[PatternHit]) {
    let mut hits = Vec::new();
    let mut counts = Vec::new();
    for run in slices(patterns, most, SLICE_COST) {
        let first = finder.counts(patterns, run.clone(), most).unwrap();
        // Some are cached by now.
        assert_eq!(finder.counts(patterns, run.clone(), most).unwrap(), first);
        counts.extend(first);
        hits.extend(
            finder.tasks(patterns, run, most).unwrap().flat_map(|task| finder.hits(patterns, &task, most).unwrap()),
        );
    }
    assert_eq!(hits, expected);
    assert_eq!(counts, counts_of(expected, patterns, most));
}

fn check_sweeps(
    machine: &Arc<Machine>,
    files: &IndexFiles,
    patterns: Patterns,
    nuclease: &Nuclease,
    expected: &[(PatternHit, Vec<u8>)],
) {
    let patterns = Arc::new(patterns);
    let (expected, sequences): (Vec<PatternHit>, Vec<&[u8]>) =
        expected.iter().map(|(hit, shown)| (*hit, &shown[..])).unzip();
    let whole = SweepLimits::new(files.bases(), 1 << 26, 1 << 20);
    // Seeds as for a large genome, and then too little room for them and for the sites.
    let with_long_seeds = SweepLimits { bases: 1 << 22, stretch: 100, gpu_starts: 1100, ..whole };
    let cramped = SweepLimits {
        batch_bytes: 20_000,
        sites: 18 + expected.len() / 8,
        task_bytes: 900,
        bases: 1 << 30,
        stretch: 333,
        ..whole
    };
    // The cores sift the text for a lone pattern.
    let singly = SweepLimits { batch_bytes: 1, ..whole };
    for (limits, has_device) in [(whole, true), (with_long_seeds, true), (cramped, true), (singly, false)] {
        let (pac, annotations) = (files.pac("pac").unwrap(), files.annotations().unwrap().into());
        let (rules, device) = (nuclease.rules(), has_device.then(|| SweepDevice::new(machine)));
        let sweeper = Arc::new(Sweeper { pac, annotations, rules, limits, stop: Default::default(), device });
        let (mut hits, mut counts) = (Vec::new(), Vec::new());
        for batch in limits.batches(&patterns, &sweeper.rules) {
            counts.extend(sweeper.counts(&patterns, batch.clone()).unwrap());
            let swept = sweeper.sites(&patterns, batch).unwrap();
            hits.extend(swept.flat_map(|sites| sweeper.hits(&patterns, &sites.unwrap())));
        }
        assert_eq!(hits, expected);
        assert_eq!(counts, counts_of(&expected, &patterns, nuclease.most));
        let printer = SitePrinter { pac: &sweeper.pac, contigs: &sweeper.annotations.contigs, rules: &sweeper.rules };
        for (hit, sequence) in hits.iter().zip(&sequences) {
            let mut shown = Vec::new();
            printer.spell(hit, patterns.letters(hit.pattern), &mut shown);
            assert_eq!(shown, *sequence);
        }
    }
}

fn indexed(prefix: &Path, contigs: &[Vec<u8>], format: &str) -> (IndexFiles, Vec<u8>) {
    let record = |(number, bases): (usize, &Vec<u8>)| [format!(">c{number}\n").as_bytes(), bases, b"\n"].concat();
    std::fs::write(prefix, contigs.iter().enumerate().flat_map(record).collect::<Vec<_>>()).unwrap();
    run_on_cpu(&format!("build --force --format {format} {}", prefix.display()));
    let files = IndexFiles::open(prefix).unwrap();
    let packed = files.pac("pac").unwrap().bases(0, u64::MAX).collect();
    (files, packed)
}

fn patterns_of(words: &[Vec<u8>]) -> Patterns {
    let mut patterns = Patterns::default();
    words.iter().for_each(|word| patterns.push(b"", word).unwrap());
    patterns
}

fn random_contigs(random: &mut Random) -> Vec<Vec<u8>> {
    let contig = |_| {
        let length = 1 + random.below(if random.0.is_multiple_of(3) { 30 } else { 900 });
        let mut bases = letters(&repeat_rich(random, 1000)[..length]).into_bytes();
        for _ in 0..random.below(4) {
            let start = random.below(length);
            let stretch = &mut bases[start..length.min(start + 1 + random.below(40))];
            if random.below(3) == 0 { stretch.make_ascii_lowercase() } else { stretch.fill(b"NNR"[random.below(3)]) }
        }
        bases
    };
    (0..4).map(contig).collect()
}

/// Cut from the packed text, so that many cover the bases that stand for N, a contig's end, or the joint of the strands.
fn random_patterns(random: &mut Random, packed: &[u8]) -> Vec<Vec<u8>> {
    // Patterns of bases alone are searched in another way.
    let changes = random.pick(&[&b"ACGTacgt"[..], b"ACGTACGTacgtuNNRYSWKMBDHVn"]);
    // A GPU takes patterns of up to 63 bases.
    let most = random.pick(&[63, 200]);
    let both = [packed, &reverse_complement(packed)].concat();
    let pattern = |number: usize| {
        let longest = [4, 12, 30, 90][number % 4];
        let start = if number.is_multiple_of(7) { packed.len().saturating_sub(5) } else { random.below(both.len()) };
        let mut codes = both[start..both.len().min(start + 1 + random.below(longest))].to_vec();
        if number.is_multiple_of(5) {
            codes.extend(reverse_complement(&codes));
        }
        codes.truncate(most);
        let mut pattern = letters(&codes).into_bytes();
        for _ in 0..random.below(4) {
            pattern[random.below(codes.len())] = random.pick(changes);
        }
        pattern
    };
    (0..24).map(pattern).collect()
}

fn counts_and_sites_are_those_of_a_naive_search(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("text");
    let machine = machine(device);
    check_property(
        if *device == Device::Cpu { 32 } else { 12 },
        (any::<u64>(), prop::sample::select(&[0, 0, 0, 1, 2, 3][..]), prop::sample::select(&["classic", "bwa"][..])),
        |(seed, most, format)| {
            let mut random = Random(seed);
            let contigs = random_contigs(&mut random);
            let (files, packed) = indexed(&prefix, &contigs, format);
            let words = random_patterns(&mut random, &packed);
            let patterns = patterns_of(&words);
            let nuclease = Nuclease { most, ..Nuclease::default() };
            let expected = nuclease.naive(&contigs, &words);
            check_sweeps(&machine, &files, patterns_of(&words), &nuclease, &expected);
            let expected: Vec<_> = expected.into_iter().map(|site| site.0).collect();

            let by_index = Thresholds {
                nodes: u64::MAX,
                rows: 1 << 40,
                task_bytes: 1 << 40,
                places: 1 << 40,
                rows_cached: u64::MAX,
                rows_before_suspects: u64::MAX,
                searches_before_table: u64::MAX,
            };
            let by_suspects = Thresholds { rows_before_suspects: 0, searches_before_table: 0, ..by_index };
            let by_scan = Thresholds { nodes: 1, rows: 0, task_bytes: 20_000, ..by_index };
            let in_parts = Thresholds { task_bytes: 4000, places: 500, ..by_index };
            let mixed = Thresholds {
                nodes: 300,
                rows: 20,
                task_bytes: 3000,
                places: 15,
                rows_cached: 2,
                rows_before_suspects: 30,
                searches_before_table: 5,
            };
            for thresholds in [by_index, by_suspects, by_scan, in_parts, mixed] {
                check(&SiteFinder::open(&files, thresholds, Ranks::load).unwrap(), &patterns, most, &expected);
            }
            let on_device = SiteFinder::load(&planned_index(&machine, &prefix), mixed).unwrap();
            check(&on_device, &patterns, most, &expected);
            let in_place =
                SiteFinder::open(&IndexFiles::glance(&prefix).unwrap(), by_index, |file| Ok(file.clone())).unwrap();
            check(&in_place, &patterns, most, &expected);
        },
    );
    for count in [Count::PatternsOnGpu, Count::SweptOnGpu] {
        assert_eq!(machine.monitor.count(count) > 0, *device != Device::Cpu);
    }
}

/// Guides from beside the text's PAMs, with substitutions, codes and gaps. Some cover a contig's end or an N.
fn random_guides(random: &mut Random, packed: &[u8], nuclease: &Nuclease) -> Vec<Vec<u8>> {
    let both = letters(&[packed, &reverse_complement(packed)].concat()).into_bytes();
    let guide = |_| {
        let length = random.pick(&[3, 11, 17, 20, 20, 20, 23, 30, if nuclease.bulges == [0, 0] { 130 } else { 40 }]);
        let site = |start: usize| both.iter().copied().cycle().skip(start).take(length + nuclease.pam.len()).collect();
        let bare =
            |site: &Vec<u8>| site[if nuclease.is_pam_first { nuclease.pam.len() } else { 0 }..][..length].to_vec();
        let sites = (random.below(both.len())..).take(200).map(site);
        let found = sites.into_iter().find(|site| nuclease.best_pairing(&bare(site), site).is_some());
        let mut guide = found.as_ref().map_or_else(|| letters(&random.codes(length)).into_bytes(), bare);
        for _ in 0..random.below(nuclease.most as usize + 2) {
            guide[random.below(length)] = random.pick(b"ACGTACGTACGTacguNRYB");
        }
        match (random.below(4), random.below(length - 2)) {
            (0, at) => drop(guide.drain(at..=at + random.below(2))),
            (1, at) => guide.insert(at, b'A'),
            (2, at) if random.one_in(4) => guide[at..length.min(at + 6)].fill(b'N'),
            _ => {}
        }
        guide
    };
    (0..10).map(guide).collect()
}

fn sites_with_pams_and_bulges_are_those_of_a_naive_search(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let machine = machine(device);
    let mut kinds = std::collections::BTreeSet::new();
    for seed in seeds(28) {
        let mut random = Random(seed);
        let pam = random.pick(&["NGG", "NGG", "TTTV", "NNGRRT", "ng", "N", ""]);
        let bulges = random.pick(&[[0, 0], [0, 0], [0, 0], [1, 1], [1, 1], [2, 0], [0, 2], [4, 4]]);
        let nuclease =
            Nuclease { most: seed as u32 % 7, pam, is_pam_first: !pam.is_empty() && random.one_in(2), bulges };
        let mut contigs = random_contigs(&mut random);
        // The naive search is slow where nearly every place has a PAM.
        if pam.len() < 3 && bulges != [0, 0] {
            contigs.iter_mut().for_each(|bases| bases.truncate(100));
        }
        let (files, packed) = indexed(&folder.path().join("text"), &contigs, random.pick(&["classic", "bwa"]));
        let guides = random_guides(&mut random, &packed, &nuclease);
        let expected = nuclease.naive(&contigs, &guides);
        println!("seed {seed}");
        let swept = machine.monitor.count(Count::SweptOnGpu);
        check_sweeps(&machine, &files, patterns_of(&guides), &nuclease, &expected);
        // Only the cramped list of sites hands any of the text to the CPU.
        assert_eq!(machine.monitor.count(Count::SweptOnGpu) >= swept + 5 * files.bases(), *device != Device::Cpu);
        let whole = expected.iter().map(|site| site.0).filter(|hit| hit.length > 16);
        kinds.extend(whole.map(|hit| (nuclease.is_pam_first, hit.reverse, hit.bulge.size.signum())));
    }
    assert_eq!(kinds.len(), 12);
}

fn few_rows_are_suspect_and_sparse_samples_give_none_rather_than_too_few(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("text");
    let bases = letters(&repeat_rich(&mut Random(31), 200_000));
    std::fs::write(
        &prefix,
        format!(">a\n{}NNNN{}\n>b\n{}\n", &bases[..50_000], &bases[50_000..99_000], &bases[99_000..]),
    )
    .unwrap();
    for (flags, is_found) in
        [("--format bwa", true), ("--format classic", true), ("--format bwa --sa-interval 65536", false)]
    {
        run_on_cpu(&format!("build --force {flags} {}", prefix.display()));
        let finder = SiteFinder::load(&planned_index(&machine(device), &prefix), Thresholds::new(0, 0)).unwrap();
        let suspects =
            Suspects::find(&finder.bwts, &finder.samples, &finder.annotations, 64, finder.locator.as_ref()).unwrap();
        let count = suspects.map(|suspects| suspects.among(0, 0..finder.bwts[0].rows).count());
        assert_eq!(count.map(|count| (200..1000).contains(&count)), is_found.then_some(true), "{flags}: {count:?}");
    }
}

on_both_devices!(
    counts_and_sites_are_those_of_a_naive_search,
    sites_with_pams_and_bulges_are_those_of_a_naive_search,
    few_rows_are_suspect_and_sparse_samples_give_none_rather_than_too_few
);
