//! Every way of answering against a naive search of the FASTA file.

use proptest::prelude::*;

use super::finder::{PatternHit, SLICE_COST, SiteFinder, Thresholds, slices};
use super::suspects::Suspects;
use crate::cli::run_on;
use crate::fm::rank::{Rank, Ranks};
use crate::formats::bwa::reader::IndexFiles;
use crate::seq::patterns::Patterns;
use crate::support::figures::Count;
use crate::testing::*;

fn stands_for(code: u8, base: u8) -> bool {
    let codes = [
        "AA", "CC", "GG", "TT", "UT", "RAG", "YCT", "SCG", "WAT", "KGT", "MAC", "BCGT", "DAGT", "HACT", "VACG", "NACGT",
    ];
    codes.iter().any(|entry| entry.as_bytes()[0] == code.to_ascii_uppercase() && entry.as_bytes()[1..].contains(&base))
}

fn naive(contigs: &[Vec<u8>], patterns: &[Vec<u8>], most: u32) -> Vec<PatternHit> {
    let mut hits = Vec::new();
    for (pattern, codes) in patterns.iter().enumerate() {
        for (contig, bases) in contigs.iter().enumerate() {
            for (position, window) in (0..).zip(bases.to_ascii_uppercase().windows(codes.len())) {
                let other = |base: &u8| b"ACGT".iter().position(|own| own == base).map(|code| b"TGCA"[code]);
                let Some(opposite) = window.iter().rev().map(other).collect::<Option<Vec<u8>>>() else { continue };
                for (reverse, strand) in [(false, window), (true, &opposite)] {
                    let mismatches =
                        codes.iter().zip(strand).filter(|(code, base)| !stands_for(**code, **base)).count() as u32;
                    hits.extend((mismatches <= most).then_some(PatternHit {
                        pattern,
                        contig,
                        position,
                        reverse,
                        mismatches,
                    }));
                }
            }
        }
    }
    hits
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
    let count = |pattern| expected.iter().filter(|hit| hit.pattern == pattern).count() as u64;
    assert_eq!(counts, patterns.all().map(count).collect::<Vec<_>>());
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
        32,
        (any::<u64>(), prop::sample::select(&[0, 0, 0, 1, 2, 3][..]), prop::sample::select(&["classic", "bwa"][..])),
        |(seed, most, format)| {
            let mut random = Random(seed);
            let contigs = random_contigs(&mut random);
            let record =
                |(number, bases): (usize, &Vec<u8>)| [format!(">c{number}\n").as_bytes(), bases, b"\n"].concat();
            std::fs::write(&prefix, contigs.iter().enumerate().flat_map(record).collect::<Vec<_>>()).unwrap();
            run_on(&machine, &format!("build --force --format {format} {}", prefix.display())).unwrap();
            let files = IndexFiles::open(&prefix).unwrap();
            let words = random_patterns(&mut random, &files.pac("pac").unwrap().bases(0, u64::MAX).collect::<Vec<_>>());
            let mut patterns = Patterns::default();
            words.iter().for_each(|word| patterns.push(b"", word).unwrap());
            let expected = naive(&contigs, &words, most);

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
    assert_eq!(machine.monitor.count(Count::PatternsOnGpu) > 0, *device != Device::Cpu);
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
        run_on(&machine(&Device::Cpu), &format!("build --force {flags} {}", prefix.display())).unwrap();
        let finder = SiteFinder::load(&planned_index(&machine(device), &prefix), Thresholds::new(0, 0)).unwrap();
        let suspects =
            Suspects::find(&finder.bwts, &finder.samples, &finder.annotations, 64, finder.locator.as_ref()).unwrap();
        let count = suspects.map(|suspects| suspects.among(0, 0..finder.bwts[0].rows).count());
        assert_eq!(count.map(|count| (200..1000).contains(&count)), is_found.then_some(true), "{flags}: {count:?}");
    }
}

on_both_devices!(
    counts_and_sites_are_those_of_a_naive_search,
    few_rows_are_suspect_and_sparse_samples_give_none_rather_than_too_few
);
