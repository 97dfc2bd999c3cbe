//! The searches against a naive scan of the text, and the GPU's against the CPU's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::bounds::Guide;
use super::hits::{Ending, Hit, Hits, LEAST_LISTED_HITS};
use super::job::BatchSearch;
use super::options::{AlnOptions, mode};
use super::rules::{SearchRules, SearchSettings};
use super::searcher::{Searcher, batch_size};
use super::{cpu, filter, gpu};
use crate::fm::genome::Genome;
use crate::fm::gpu_index::GpuIndex;
use crate::fm::rank::Ranks;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;

use crate::samse::placement;
use crate::seq::batch::Batch;
use crate::seq::reads::{ReadOptions, Reader, Shard};
use crate::support::budget::Budget;
use crate::support::figures::Count;
use crate::testing::*;

struct SearchCase {
    machine: Arc<Machine>,
    files: IndexFiles,
    batch: Batch,
    _folder: tempfile::TempDir,
}

impl SearchCase {
    fn new(machine: &Arc<Machine>, format: &str, text: &[u8], reads: &[Vec<u8>]) -> SearchCase {
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("text");
        std::fs::write(&prefix, format!(">text\n{}\n", letters(text))).unwrap();
        run_on_cpu(&format!("build --format {format} {}", prefix.display()));
        let fasta: String = reads.iter().map(|read| format!(">read\n{}\n", letters(read))).collect();
        let reader = Reader::new(input_in_chunks(fasta.as_bytes(), 1000), ReadOptions::default(), machine);
        let batch = reader.unwrap().batches(batch_size(&AlnOptions::default()), Shard::ALL).next().unwrap().unwrap();
        SearchCase { machine: Arc::clone(machine), files: IndexFiles::open(&prefix).unwrap(), batch, _folder: folder }
    }

    fn search(&self, machine: &Arc<Machine>, options: &AlnOptions) -> Hits {
        let searcher = Searcher::load(&planned_index(machine, &self.files.prefix)).unwrap();
        searcher.search(&SearchSettings::new(options, &self.files), &self.batch).unwrap()
    }

    fn genome(&self) -> Genome {
        genome_at(&self.machine, &self.files.prefix)
    }
}

fn sample_reads(random: &mut Random, text: &[u8], count: usize, longest: usize, changes: Changes) -> Vec<Vec<u8>> {
    let read = |_| {
        let length = (1 + random.below(longest)).min(text.len());
        let start = random.below(text.len() - length + 1);
        let rate = random.below(3000 / longest);
        let read = mutate(random, &text[start..start + length], rate, changes);
        if random.below(2) == 0 { reverse_complement(&read) } else { read }
    };
    (0..count).map(read).collect()
}

/// The position, the strand and the mismatches of every ungapped occurrence.
fn scan(text: &[u8], read: &[u8], max_diff: u8) -> BTreeSet<(u64, bool, u8)> {
    let mut found = BTreeSet::new();
    for (reverse, codes) in [(false, read.to_vec()), (true, reverse_complement(read))] {
        for (position, window) in (0..).zip(text.windows(codes.len())) {
            let mismatches = window.iter().zip(&codes).filter(|(base, code)| base != code).count() as u8;
            found.extend((mismatches <= max_diff).then_some((position, reverse, mismatches)));
        }
    }
    found
}

fn the_exhaustive_search_finds_what_a_scan_does(device: &Device) {
    let machine = machine(device);
    let mut random = Random(11);
    let mut occurrences = 0;
    let mut texts = [hard_texts(&mut random, 1), hard_texts(&mut random, 400)].concat();
    texts.push(repeat_rich(&mut random, 3000));
    for (text, format) in texts.iter().flat_map(|text| [(text, "classic"), (text, "bwa")]) {
        let reads = sample_reads(&mut random, text, 20, 40, Changes::Substitutions);
        let max_diff = random.below(4) as u8;
        let case = SearchCase::new(&machine, format, text, &reads);
        let defaults = AlnOptions::default();
        let mode = defaults.mode | mode::EXHAUSTIVE;
        let options = AlnOptions {
            mode,
            max_differences: max_diff.into(),
            missed_fraction: -1.0,
            max_opens: 0,
            seed_length: 1000,
            max_best: i32::MAX,
            ..defaults
        };
        let hits = case.search(&machine, &options);
        let genome = case.genome();
        for (index, read) in reads.iter().enumerate() {
            let starts = genome.locate(&hits.of(index).iter().flat_map(Hit::rows).collect::<Vec<_>>()).unwrap();
            let sites = placement::alternatives(&genome, hits.of(index), read, &starts, u64::MAX);
            let found: BTreeSet<_> = sites.iter().map(|site| (site.position, site.reverse, site.mismatches)).collect();
            assert_eq!(found, scan(text, read, max_diff), "{format}, budget {max_diff}, read {}", letters(read));
            occurrences += found.len();
        }
    }
    assert!(occurrences > 10_000);
}

/// The last row of the table of edit distances that starts with `row`.
fn last_row(left: &[u8], right: &[u8], mut row: Vec<usize>) -> Vec<usize> {
    for &code in left {
        let mut diagonal = row[0];
        row[0] += 1;
        for (column, &other) in right.iter().enumerate() {
            let best = (diagonal + usize::from(code != other)).min(row[column] + 1).min(row[column + 1] + 1);
            diagonal = std::mem::replace(&mut row[column + 1], best);
        }
    }
    row
}

fn edit_distance(left: &[u8], right: &[u8]) -> usize {
    last_row(left, right, (0..=right.len()).collect())[right.len()]
}

fn gapped_hits_are_as_close_as_they_claim(device: &Device) {
    let machine = machine(device);
    let mut random = Random(12);
    let text = repeat_rich(&mut random, 5000);
    let reads: Vec<_> = sample_reads(&mut random, &text, 2500, 90, Changes::WithIndels)
        .into_iter()
        .filter(|read| read.len() > 25)
        .collect();
    for format in ["bwa", "classic"] {
        let case = SearchCase::new(&machine, format, &text, &reads);
        let hits = case.search(&machine, &AlnOptions::default());
        let genome = case.genome();
        let mut gapped = 0;
        for (read, hit) in
            reads.iter().enumerate().flat_map(|(index, read)| hits.of(index).iter().map(move |hit| (read, hit)))
        {
            let site = placement::site(&genome, hit, read, genome.locate(&[hit.rows().start]).unwrap()[0]);
            let Some(bases) = text.get(site.position as usize..) else { continue };
            let codes = if site.reverse { reverse_complement(read) } else { read.clone() };
            let distance = edit_distance(&codes, &bases[..read.len().saturating_add_signed(site.shift as isize)]);
            assert!(distance <= usize::from(hit.mismatches) + hit.gaps() as usize, "{format}: {}", letters(read));
            gapped += hit.opens as usize;
        }
        assert!(gapped > 20);
    }
}

/// The fewest edits that make `read` a part of `text`.
fn least_edits(text: &[u8], read: &[u8]) -> usize {
    last_row(read, text, vec![0; text.len() + 1]).into_iter().min().unwrap()
}

#[test]
fn the_filter_rules_out_only_reads_that_are_too_far_from_the_text() {
    let machine = machine(&Device::Cpu);
    let mut random = Random(15);
    let rules = SearchRules::new(&AlnOptions::default(), 1);
    let mut filter = filter::Filter::default();
    let mut tight = 0;
    let mut far = 0;
    let mut ruled_out = 0;
    let texts = [hard_texts(&mut random, 300), vec![repeat_rich(&mut random, 1500), random.codes(1500)]].concat();
    for (text, format) in texts.iter().flat_map(|text| [(text, "classic"), (text, "bwa")]) {
        let case = SearchCase::new(&machine, format, text, &[vec![0]]);
        let bwts: Vec<_> = case.files.bwts().unwrap().iter().map(|file| Ranks::load(file).unwrap()).collect();
        let both = [text.clone(), reverse_complement(text)];
        // A bwa index also matches across the join of the strands.
        let strands = if format == "bwa" { vec![both.concat()] } else { both.to_vec() };
        for _ in 0..150 {
            let length = 10 + random.below(110);
            let strand = &strands[random.below(strands.len())];
            let last = strand.len() - length;
            let mut read =
                strand[[0, last, random.below(last), random.below(last)][random.below(4)]..][..length].to_vec();
            for _ in 0..random.below(9) {
                let place = random.below(read.len());
                let code = random.below(5) as u8;
                drop(read.splice(place..place + random.below(2), (random.below(3) > 0).then_some(code)));
            }
            let edits = strands.iter().map(|strand| least_edits(strand, &read)).min().unwrap();
            let guides: Vec<_> = read.iter().map(|&symbol| Guide { symbol, ..Guide::default() }).collect();
            for max_diff in 0..9 {
                let passed = filter::may_align(&mut filter, &rules, &bwts, &guides, max_diff);
                assert!(passed || edits > max_diff, "{format}, budget {max_diff}, read {}", letters(&read));
                tight += usize::from(edits == max_diff);
                far += usize::from(edits > max_diff);
                ruled_out += usize::from(!passed);
            }
        }
    }
    assert!(tight > 1000 && ruled_out > far * 3 / 4, "{tight} {ruled_out} {far}");
}

fn the_filter_leaves_the_hits_alone(device: &Device) {
    let machine = machine(device);
    let mut random = Random(16);
    let text = repeat_rich(&mut random, 30_000);
    let read = |_| {
        let length = 22 + random.below(30);
        let start = random.below(29_000);
        let read = mutate(&mut random, &text[start..start + length], 90, Changes::WithIndels);
        if random.below(2) == 0 { reverse_complement(&read) } else { read }
    };
    let reads: Vec<_> = (0..600).map(read).collect();
    for (format, max_entries) in [("bwa", 2_000_000), ("classic", 2_000_000), ("bwa", 1500), ("classic", 1500)] {
        let case = SearchCase::new(&machine, format, &text, &reads);
        // Without extensions their mode changes nothing, except that the filter needs one mode.
        let options = AlnOptions {
            max_entries,
            seed_length: 1024,
            missed_fraction: 0.01,
            max_opens: 2,
            max_extensions: 0,
            ..AlnOptions::default()
        };
        let unfiltered = AlnOptions { mode: options.mode & !mode::EXTENSIONS_ARE_DIFFERENCES, ..options };
        let found = case.search(&machine, &options);
        let expected = case.search(&machine, &unfiltered);
        (0..reads.len()).for_each(|read| assert_eq!(found.of(read), expected.of(read), "read {read}"));
        assert!(found.ruled_out > 20 && expected.ruled_out == 0, "{}", found.ruled_out);
        assert_eq!(found.cut_short > 0, max_entries == 1500);
    }
}

on_both_devices!(
    the_exhaustive_search_finds_what_a_scan_does,
    gapped_hits_are_as_close_as_they_claim,
    the_filter_leaves_the_hits_alone
);

fn assert_same(left: &Hits, right: &Hits) {
    (0..left.reads()).for_each(|read| assert_eq!(left.of(read), right.of(read), "read {read}"));
    assert_eq!((left.cut_short, left.ruled_out), (right.cut_short, right.ruled_out));
}

#[test]
fn small_stacks_on_the_cpu_change_no_hit() {
    let machine = machine(&Device::Cpu);
    let mut random = Random(17);
    let text = repeat_rich(&mut random, 200_000);
    let reads: Vec<_> = (0..30).map(|_| random.codes(14)).collect();
    let case = SearchCase::new(&machine, "bwa", &text, &reads);
    let options = AlnOptions {
        max_differences: 4,
        missed_fraction: -1.0,
        end_skip: 0,
        max_entries: 70_000,
        ..AlnOptions::default()
    };
    let options = AlnOptions { mode: options.mode | mode::EXHAUSTIVE, max_opens: 3, ..options };
    let bwts = [Ranks::load(&case.files.bwts().unwrap()[0]).unwrap()];
    let settings = SearchSettings::new(&options, &case.files);
    let monitor = silent();
    let mut job = BatchSearch::new(&settings, &case.batch, &monitor, &machine.host);
    // It is interrupted first, as by a GPU that joins.
    let asked = AtomicUsize::new(0);
    let left = cpu::search(&mut job, &bwts, (0..30).collect(), 7 << 20, &|| asked.fetch_add(1, Relaxed) > 12).unwrap();
    assert!(left.len() > 10 && left == Vec::from_iter((0..30).filter(|&read| !job.hits.has(read))));
    assert!(cpu::search(&mut job, &bwts, left, 7 << 20, &|| false).unwrap().is_empty());
    let hits = job.hits.finish().unwrap();
    assert!(hits.cut_short > 0);
    assert_same(&hits, &case.search(&machine, &options));
}

#[test]
fn stacks_and_hits_in_temporary_files_change_no_hit() {
    let machine = machine(&Device::Cpu);
    let mut random = Random(19);
    let text = random.codes(60_000);
    let reads: Vec<_> = (0..2).map(|_| random.codes(9)).collect();
    for format in ["bwa", "classic"] {
        let case = SearchCase::new(&machine, format, &text, &reads);
        let usual = AlnOptions::default();
        let mode = usual.mode | mode::EXHAUSTIVE;
        let options =
            AlnOptions { mode, max_differences: 4, missed_fraction: -1.0, end_skip: 4, max_best: i32::MAX, ..usual };
        let bwts: Vec<_> = case.files.bwts().unwrap().iter().map(|file| Ranks::load(file).unwrap()).collect();
        let settings = SearchSettings::new(&options, &case.files);
        let (monitor, host) = (silent(), Budget::new(Some(0)));
        let mut job = BatchSearch::new(&settings, &case.batch, &monitor, &host);
        assert!(cpu::search(&mut job, &bwts, vec![0, 1], 100_000, &|| false).unwrap().is_empty());
        let hits = job.hits.finish().unwrap();
        assert!(hits.of(0).len() > LEAST_LISTED_HITS + 1024 && hits.of(0).iter().any(|hit| hit.opens > 0));
        assert_same(&hits, &case.search(&machine, &options));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpu_stops_at_the_same_entry_as_the_cpu() {
    let gpu = machine(&Device::Gpu);
    let cpu = machine(&Device::Cpu);
    let mut random = Random(13);
    let mut cut_short = 0;
    let text = repeat_rich(&mut random, 30_000);
    let reads = [
        sample_reads(&mut random, &text, 150, 80, Changes::WithIndels),
        sample_reads(&mut random, &text, 4, 600, Changes::WithIndels),
    ]
    .concat();
    for format in ["bwa", "classic"] {
        let case = SearchCase::new(&cpu, format, &text, &reads);
        for max_entries in [0, 1, 2, 7, 50, 300, 301, 2000, 20_000] {
            let options = AlnOptions {
                max_entries,
                seed_length: 1024,
                missed_fraction: 0.01,
                max_opens: 2,
                ..AlnOptions::default()
            };
            let expected = case.search(&cpu, &options);
            assert_same(&case.search(&gpu, &options), &expected);
            cut_short += expected.cut_short;
        }
    }
    assert!(cut_short > 500 && gpu.monitor.count(Count::FinishedOnCpu) == 0);
}

/// The CPU neither settles sole hits nor guesses.
#[test]
#[ignore = "needs a GPU"]
fn sole_hits_and_guesses_change_no_hit_at_any_limit() {
    let gpu = machine(&Device::Gpu);
    let cpu = machine(&Device::Cpu);
    let mut random = Random(18);
    // Near copies are rivals that share most pieces of a read, and exact ones give a hit several occurrences.
    let unique = random.codes(20_000);
    let copies =
        [0, 10, 30, 60].map(|rate| mutate(&mut random, &unique[rate * 40..][..2500], rate, Changes::WithIndels));
    let text = [unique, copies.concat()].concat();
    let read = |number: usize| {
        let length = 16 + random.below(70);
        let mut read = text[random.below(if number.is_multiple_of(3) { 20_000 } else { 5000 })..][..length].to_vec();
        for _ in 0..number % 4 {
            read[random.below(length)] = random.below(5) as u8;
        }
        if random.below(2) == 0 { reverse_complement(&read) } else { read }
    };
    let reads: Vec<_> = (0..200).map(read).collect();
    let case = SearchCase::new(&cpu, "bwa", &text, &reads);
    let usual = AlnOptions::default();
    let limits = [30, 150, 400, 1000, 2500, 6000, 2_000_000].map(|max_entries| AlnOptions { max_entries, ..usual });
    let cheap_gaps = [0, 3, 6, 7, 9].map(|open_penalty| AlnOptions { open_penalty, max_entries: 4000, ..usual });
    let max_diffs = [0, 1, 2].map(|max_differences| AlnOptions { max_differences, missed_fraction: -1.0, ..usual });
    let seeds = [0, 1].map(|seed_differences| AlnOptions { seed_differences, ..usual });
    let mut cut_short = 0;
    for options in [&limits[..], &cheap_gaps, &max_diffs, &seeds].concat() {
        let expected = case.search(&cpu, &options);
        assert_same(&case.search(&gpu, &options), &expected);
        cut_short += expected.cut_short;
    }
    let sole_hits = gpu.monitor.count(Count::SoleHits);
    assert!(cut_short > 200 && sole_hits > 600, "{cut_short} {sole_hits}");
}

#[test]
#[ignore = "needs a GPU"]
fn heavy_reads_finish_in_later_passes_or_on_the_cpu() {
    let cpu = machine(&Device::Cpu);
    let mut random = Random(14);
    let text = random.codes(200_000);
    let mut reads: Vec<_> = (0..40).map(|_| random.codes(11)).collect();
    reads.push(text[..3000].to_vec());
    let case = SearchCase::new(&cpu, "bwa", &text, &reads);
    let defaults = AlnOptions::default();
    let mode = defaults.mode | mode::EXHAUSTIVE;
    let options =
        AlnOptions { mode, max_differences: 5, missed_fraction: -1.0, max_opens: 0, max_best: i32::MAX, ..defaults };
    let index = Arc::new(GpuIndex::load(&first_gpu(), &case.files.bwts().unwrap(), &[]).unwrap());
    let monitor = silent();
    let expected = case.search(&cpu, &options);
    let settings = SearchSettings::new(&options, &case.files);
    // Without a budget to borrow from, the hits go to a file.
    let host = Budget::new(Some(0));
    let mut job = BatchSearch::new(&settings, &case.batch, &monitor, &host);
    let mut searchers = gpu::GpuSearcher::sharing(&index, gpu::LEAST_BYTES, 1).unwrap();
    assert_eq!(searchers[0].search(&mut job, &Vec::from_iter(0..41)).unwrap(), [40]);
    assert!(monitor.count(Count::FinishedInLaterPasses) > 0);
    job.hits.begin(40, Ending::Whole);
    job.hits.append(40, expected.of(40).iter().copied());
    assert_same(&job.hits.finish().unwrap(), &expected);
}
