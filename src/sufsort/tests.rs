//! The sorters against a naive sort, with plans far smaller than any budget gives.

use std::sync::Arc;

use proptest::prelude::*;

use super::Rows;
use super::alphabet::{Alphabet, Dna, DnaSet};
use super::block::BlockSink;
use super::cover::sample_count;
use super::cpu::induced;
use super::cpu::sorter::CpuSorter;
use super::driver::{Driver, Sorters};
use super::gpu::alphabets::GpuAlphabet;
use super::gpu::compact::{self, CompactPlan};
use super::gpu::resident::{self, ResidentSorter};
use super::gpu::stored::{StorePlan, StoredSorter, TABLES_BYTES};
use super::gpu::streamed::{Bucketer, StreamPlan, StreamedSorter};
use super::gpu::watchdog::blocks_per_launch;
use super::plan::{BucketCounts, Plan};
use super::text::PackedText;
use super::weights::{LINE_POSITIONS, LISTED_WEIGHTS, RowWeights, UNLISTED, WeightLine};
use super::*;
use crate::gpu::{Description, Gpu};
use crate::machine::Machine;
use crate::seq::contigs::Hole;
use crate::seq::packed::{MAX_LENGTH, PackedDna, window};
use crate::seq::rand48::{BASE_CYCLE, Rand48};
use crate::seq::string_set::{Strands, StringSet, Strings, unpack};
use crate::support::figures::Count;
use crate::support::monitor::Monitor;
use crate::testing::*;

fn naive_suffix_array(codes: &[u8]) -> Vec<u64> {
    let mut positions: Vec<u64> = (0..=codes.len() as u64).collect();
    positions.sort_by_key(|&position| &codes[position as usize..]);
    positions
}

pub fn gpu_of(device: &Device) -> Option<Arc<Gpu>> {
    (*device == Device::Gpu).then(first_gpu)
}

/// `count` sorters that hold the whole text, on a GPU or else on the CPU, and the text's bucket counts.
pub fn resident_sorters<'a, A: GpuAlphabet>(
    gpu: &Option<Arc<Gpu>>,
    count: usize,
    text: PackedText<'a, A>,
    plan: Plan,
    monitor: &'a Monitor,
) -> (BucketCounts, Sorters<'a>) {
    if let Some(gpu) = gpu {
        let mut sorters: Vec<_> = (0..count).map(|_| ResidentSorter::new(gpu, text, plan, monitor).unwrap()).collect();
        return (
            resident::prepare(&mut sorters, text).unwrap(),
            sorters.into_iter().map(|own| Box::new(own) as _).collect(),
        );
    }
    let sorters: Vec<_> = (0..count).map(|_| CpuSorter::new(text, plan, monitor).unwrap()).collect();
    (sorters[0].counts.clone(), sorters.into_iter().map(|own| Box::new(own) as _).collect())
}

/// Sorts `codes` on `sorters` sorters and checks every block. Returns the run's monitor.
fn check(gpu: &Option<Arc<Gpu>>, codes: &[u8], plan: Plan, interval: u64, sorters: usize) -> Monitor {
    check_rows(codes, plan, 0, interval, |text, plan, monitor, sink| {
        let (counts, sorters) = resident_sorters(gpu, sorters, text, plan, monitor);
        Driver::new(text, &counts, plan, &Rows::ALL, interval, monitor).run(sorters, sink).unwrap();
    })
}

fn check_rows(
    codes: &[u8],
    plan: Plan,
    first_row: u64,
    interval: u64,
    sort: impl FnOnce(PackedText<Dna>, Plan, &Monitor, &mut BlockSink),
) -> Monitor {
    let text = PackedDna::from_codes(codes).unwrap();
    let monitor = silent();
    let expected = naive_suffix_array(codes);
    let plan = Plan { capacity: plan.capacity.max(sample_count(plan.period, text.len())), ..plan };
    let text = PackedText::of_dna(&text);
    let position = |row: u64| expected[(row - first_row) as usize];
    let mut next_row = first_row;
    let context = format!("{} symbols, {plan:?}", codes.len());
    let mut sink = |block: Block| {
        assert_eq!(block.first_row, next_row, "{context}");
        let rows = next_row..next_row + block.rows;
        next_row = rows.end;
        let samples: Vec<u64> = rows.clone().filter(|row| row % interval == 0).map(position).collect();
        assert_eq!(block.samples, samples, "{context}");
        assert_eq!(block.primary, rows.clone().find(|&row| position(row) == 0), "{context}");
        for row in rows {
            let symbol = position(row).checked_sub(1).map_or(0, |before| codes[before as usize]);
            assert_eq!(window(&block.symbols, row - block.first_row) >> 62, u64::from(symbol), "{context}");
        }
        Ok(())
    };
    sort(text, plan, &monitor, &mut sink);
    assert_eq!((next_row, monitor.count(Count::Suffixes)), (first_row + text.length + 1, text.length), "{context}");
    monitor
}

#[test]
fn induced_rows_are_the_naive_ones() {
    let mut random = Random(10);
    let mut texts = [0, 1, 2, 8, 9, 10, 33, 300, 3000].map(|length| hard_texts(&mut random, length)).concat();
    // Without an anchor; with as many as can be; and long enough for several threads.
    texts.push(random.codes(2000).into_iter().map(|code| code.max(1)).collect());
    texts.extend([[0, 3].repeat(700), random.codes(300_000)]);
    for codes in texts {
        let capacity = if codes.len() > 3000 { 1 << 17 } else { 64 << random.below(8) };
        let plan = Plan { period: 64 << random.below(4), capacity, covered: true };
        let first_row = random.pick(&[0, 0, 1, 31, 1 << 40]);
        let interval = random.pick(&[1, 16, 32, NO_SAMPLES]);
        check_rows(&codes, plan, first_row, interval, |text, plan, monitor, sink| {
            induced::sort(text, plan, first_row, interval, monitor, sink).unwrap();
        });
    }
}

fn any_plan_gives_the_naive_order(device: &Device) {
    let mut random = Random(7);
    for length in [0, 1, 2, 31, 32, 33, 64, 65, 300, 1500, 6000] {
        for codes in hard_texts(&mut random, length) {
            let plan = Plan { period: 64 << random.below(7), capacity: 64 << random.below(8), covered: true };
            let interval = [1, 4, 32, NO_SAMPLES][random.below(4)];
            let sorters = [1, 1, 2, 3][random.below(4)];
            let threads = rayon::ThreadPoolBuilder::new().num_threads(1 + random.below(4)).build().unwrap();
            threads.install(|| check(&gpu_of(device), &codes, plan, interval, sorters));
        }
    }
}

fn both_strands_sort_naively_from_one(device: &Device) {
    let mut random = Random(8);
    for length in [1, 15, 16, 17, 31, 32, 33, 64, 700] {
        for forward in hard_texts(&mut random, length) {
            let codes = [forward.clone(), reverse_complement(&forward)].concat();
            let is_mirrored = |codes: &[u8]| PackedDna::from_codes(codes).unwrap().is_own_reverse_complement();
            let mut changed = codes.clone();
            changed[random.below(codes.len())] ^= 1;
            assert!(is_mirrored(&codes) && !is_mirrored(&changed) && !is_mirrored(&codes[1..]));
            check(&gpu_of(device), &codes, Plan { period: 64, capacity: 256, covered: true }, 1, 1);
        }
    }
}

fn knowing_the_drawn_holes_changes_no_row(device: &Device) {
    let machine = machine(device);
    // Holes meet each other's bases in the middle, at their ends and within one of them.
    let places = [(100, 300_000), (300_200, 7), (301_000, 240_000), (541_000, 20_000), (562_000, 540_000)];
    let holes = places.map(|(offset, length)| Hole { offset, length, letter: b'N' });
    let mut text = PackedDna::from_codes(&Random(9).codes(1_102_300)).unwrap();
    let mut random = Rand48::new(11);
    holes.iter().for_each(|hole| text.overwrite(hole.offset..hole.end(), || random.base()));
    text.append_reverse_complement().unwrap();
    let fills = gap_fills::of_holes(&holes, Some(text.len()));
    let [forward, reverse] =
        [[100, 301_000 + BASE_CYCLE - 300_007], [text.len() - 1_102_000, text.len() - 1_102_000 + BASE_CYCLE]];
    assert_eq!(
        [forward, reverse].map(|[left, right]| gap_fills::shared_symbols(&fills, left, right)),
        [15_719, 15_712]
    );
    let rows = |machine: &Machine, drawn: &[Hole]| {
        let mut samples = Vec::new();
        let mut take = |block: Block| {
            samples.extend(block.samples);
            Ok(())
        };
        sort(machine, &text, drawn, Rows::ALL, 4, 0, &mut take).map(|()| samples).unwrap()
    };
    assert!(rows(&machine, &holes) == rows(&crate::testing::machine(&Device::Cpu), &[]));
}

fn any_small_text_sorts_naively(device: &Device) {
    // Few different pieces, many times over, give long ties.
    let pieces = prop::collection::vec((prop::collection::vec(0..4u8, 1..6), 1..60usize), 0..8);
    check_property(40, (pieces, 0..3u32, 0..6u32), |(pieces, period, interval)| {
        let codes: Vec<u8> = pieces.iter().flat_map(|(unit, times)| unit.repeat(*times)).collect();
        check(&gpu_of(device), &codes, Plan { period: 64 << period, capacity: 256, covered: true }, 1 << interval, 1);
    });
}

fn skew_splits_buckets_and_repeats_reach_the_cover(device: &Device) {
    let half = [Random(3).codes(2000), vec![0; 3000]].concat();
    let monitor = check(&gpu_of(device), &half.repeat(2), Plan { period: 256, capacity: 1000, covered: true }, 1, 1);
    assert!(
        monitor.count(Count::Blocks) >= 10
            && monitor.count(Count::SplitBuckets) == 1
            && monitor.count(Count::CoverTies) > 1000
    );
    let monitor = check(&gpu_of(device), &half[..2000], Plan { period: 256, capacity: 2000, covered: true }, 1, 1);
    assert_eq!([Count::Blocks, Count::SplitBuckets, Count::CoverTies].map(|name| monitor.count(name)), [1, 0, 0]);
}

/// Reads of every length, copies of one read, poly-A, near-identical genomes, and a mixture.
fn hard_sets(random: &mut Random) -> Vec<Vec<Vec<u8>>> {
    let genome = repeat_rich(random, 700);
    let read = |random: &mut Random| {
        let start = random.below(600);
        let length = random.below(100);
        mutate(random, &genome[start..start + length], 10, Changes::Substitutions)
    };
    let reads: Vec<_> = (0..80).map(|_| read(random)).collect();
    let genomes: Vec<_> = (0..5).map(|_| mutate(random, &genome, 2, Changes::WithIndels)).collect();
    let mixture = [&reads[..20], &genomes[..2], &[vec![0; 900], vec![4; 300], vec![1], vec![0; 900]]].concat();
    let poly_a = (0..60).map(|_| vec![0; 1 + random.below(70)]).collect();
    vec![vec![vec![2]], vec![vec![]; 200], vec![genome[..31].to_vec(); 150], poly_a, reads, genomes, mixture]
}

fn set_of(strings: &[Vec<u8>], strands: Strands) -> StringSet {
    let mut sequences = Strings::new(strands);
    let mut set = StringSet::new().unwrap();
    set.keep_starts();
    strings.iter().for_each(|string| sequences.push(letters(string).as_bytes()));
    set.append(sequences).unwrap();
    set
}

/// Sorts a set with a random small plan, and compares it with a naive sort.
fn check_set(random: &mut Random, strings: &[Vec<u8>], gpu: &Option<Arc<Gpu>>, arrangement: Arrangement) {
    let set = set_of(strings, Strands::Forward);
    let monitor = silent();
    let text = PackedText::of_set(&set);
    let period = 64 << random.below(6);
    let covered = set.longest() > period || random.below(2) == 0;
    let plan = Plan { period, covered, capacity: (64 << random.below(6)).max(sample_count(period, text.length)) };
    let host = CpuSorter::new(text, plan, &monitor).unwrap();
    let interval = [1, NO_SAMPLES][random.below(2)];
    let shape = StreamPlan {
        capacity: plan.capacity,
        super_block_bytes: 500 << random.below(7),
        slot_words: 2 + random.below(6) as u64,
        bucketer: if arrangement == Arrangement::Device { Bucketer::Device } else { Bucketer::Host },
    };
    let count = 1 + random.below(2);
    let driver = Driver::new(text, &host.counts, plan, &Rows::ALL, interval, &monitor);
    let sorters = if arrangement == Arrangement::Resident {
        let (counts, sorters) = resident_sorters(gpu, count, text, plan, &monitor);
        assert_eq!(counts, host.counts);
        sorters
    } else {
        let streamed = |ranges| StreamedSorter::new(gpu.as_ref().unwrap(), &host.suffixes, ranges, shape, &monitor);
        (0..count).map(|number| Box::new(streamed(driver.ranges_of(number, count)).unwrap()) as _).collect()
    };
    assert_naive_order(strings, &set, driver, sorters);
}

fn assert_naive_order(strings: &[Vec<u8>], set: &StringSet, driver: Driver, sorters: Sorters) {
    let Driver { plan, interval, .. } = &driver;
    let mut symbols = Vec::new();
    let mut suffixes = Vec::new();
    let mut sink = |block: Block| {
        symbols.extend(unpack(&block.symbols, block.rows));
        suffixes.extend(block.samples.iter().map(|&position| set.string_at(position)));
        Ok(())
    };
    driver.run(sorters, &mut sink).unwrap();

    let mut expected: Vec<_> =
        (0..strings.len()).flat_map(|string| (0..=strings[string].len()).map(move |offset| (string, offset))).collect();
    expected.sort_by_key(|&(string, offset)| &strings[string][offset..]);
    let preceding =
        |&(string, offset): &(usize, usize)| offset.checked_sub(1).map_or(0, |before| strings[string][before] + 1);
    assert!(symbols.into_iter().eq(expected.iter().map(preceding)), "{plan:?}");
    assert!(
        *interval > 1
            || suffixes.into_iter().eq(expected.iter().map(|&(string, offset)| (string as u64, offset as u64))),
        "{plan:?}"
    );
}

fn any_arrangement_sorts_a_set_naively(device: &Device) {
    let arrangements = [Arrangement::Resident, Arrangement::Device, Arrangement::Host];
    let mut random = Random(9);
    for _ in 0..4 {
        for strings in hard_sets(&mut random) {
            arrangements[..if *device == Device::Gpu { 3 } else { 1 }]
                .iter()
                .for_each(|&arrangement| check_set(&mut random, &strings, &gpu_of(device), arrangement));
        }
    }
}

fn rows_get_the_weights_of_their_positions(device: &Device) {
    let (random, monitor) = (&mut Random(12), silent());
    for strings in hard_sets(random) {
        let set = set_of(&strings, Strands::Forward);
        let mut given = Vec::new();
        while given.len() < set.symbols() as usize + LINE_POSITIONS {
            let longest = random.pick(&[2, 20, 100]);
            given.extend(vec![random.pick(&[0, 1, 2, 254, UNLISTED]); 1 + random.below(longest)]);
        }
        let lines: Vec<_> = given.as_chunks().0.iter().map(|weights| WeightLine::new(weights, 0)).collect();
        let weight_at = |position: usize| {
            let earlier = &given[position / LINE_POSITIONS * LINE_POSITIONS..=position];
            if earlier.chunk_by(u8::eq).count() > LISTED_WEIGHTS { UNLISTED } else { given[position] }
        };
        let mut text = PackedText::of_set(&set);
        text.weights = &lines;
        let codes = unpack(text.words, text.length);
        let mut positions: Vec<_> = (0..codes.len()).collect();
        positions.sort_by_key(|&position| &codes[position..text.next_end(position as u64) as usize]);

        let plan = Plan { period: 256, covered: true, capacity: sample_count(256, text.length).max(64) };
        let (counts, sorters) = resident_sorters(&gpu_of(device), 1 + random.below(2), text, plan, &monitor);
        let mut rest = &positions[..];
        let mut sink = |block: Block| {
            assert_eq!(block.weights.is_some(), *device == Device::Gpu);
            let own = rest.split_off(..block.rows as usize).unwrap();
            let RowWeights { weights, unlisted } = WeighedBlock::of(block, &lines).rows;
            assert!(weights.into_iter().eq(own.iter().map(|&position| weight_at(position))));
            let expected = own.iter().copied().enumerate().filter(|&(_, position)| weight_at(position) == UNLISTED);
            assert!(unlisted.iter().map(|own| (own.row(), own.position() as usize)).eq(expected));
            Ok(())
        };
        Driver::new(text, &counts, plan, &Rows::ALL, 1, &monitor).run(sorters, &mut sink).unwrap();
        assert!(rest.is_empty());
    }
    assert!(monitor.count(Count::SplitBuckets) > 0);
}

/// Sorts a set on `count` stored sorters and compares it with a naive sort. False if a bucket is too large for the store.
fn check_stored(
    gpu: &Arc<Gpu>,
    count: usize,
    (strings, set): (&[Vec<u8>], &StringSet),
    sizes: StorePlan,
    chunk_words: usize,
    monitor: &Monitor,
) -> bool {
    let text = PackedText::of_set(set);
    let compact = CompactPlan::new(text, set.strands, chunk_words).encode().unwrap();
    let mut sorters: Vec<_> = (0..count).map(|_| StoredSorter::new(gpu, &compact, sizes, monitor).unwrap()).collect();
    let Some(buckets) = sorters[0].measure_buckets().unwrap() else { return false };
    let driver = Driver::new(text, &buckets.suffixes, sizes.plan, &Rows::ALL, NO_SAMPLES, monitor);
    let assigned =
        sorters.into_iter().zip(0..).map(|(own, number)| own.assign(&buckets, driver.ranges_of(number, count)));
    let sorters = assigned.map(|own| Box::new(own) as _).collect();
    assert_naive_order(strings, set, driver, sorters);
    true
}

#[test]
#[ignore = "needs a GPU"]
fn super_blocks_on_the_gpu_sort_a_set_naively() {
    let mut random = Random(10);
    let monitor = silent();
    let mut refused = 0;
    for _ in 0..8 {
        for mut strings in hard_sets(&mut random) {
            strings.iter_mut().for_each(|string| string.truncate(compact::LONGEST as usize - 1));
            let set = set_of(&strings, [Strands::Both, Strands::Forward][random.below(2)]);
            if set.strands == 2 {
                strings = strings.iter().flat_map(|string| [string.clone(), reverse_complement(string)]).collect();
            }
            let capacity = 64 << random.below(4);
            let plan = Plan { period: set.longest().next_power_of_two(), capacity, covered: false };
            let store_words = (capacity * (set.longest() + 1).div_ceil(DnaSet::PER_WORD)) << random.below(5);
            let (sizes, chunk_words) = (StorePlan { plan, store_words }, 7 << (4 * random.below(3)));
            let count = 1 + random.below(2);
            refused += usize::from(!check_stored(&first_gpu(), count, (&strings, &set), sizes, chunk_words, &monitor));
        }
    }
    assert!((1..28).contains(&refused), "{refused}");
    assert!(monitor.count(Count::SuperBlocksOnGpu) > 100 && monitor.count(Count::SplitBuckets) > 10);
}

#[test]
#[ignore = "needs a GPU"]
fn under_a_watchdog_kernels_are_cut_into_launches_and_give_the_same_rows() {
    let card = Description { has_watchdog: true, multiprocessors: 1, ..first_gpu().description.clone() };
    let gpu = Gpu::open(&card, None).unwrap();
    let monitor = silent();
    let random = &mut Random(11);
    // With this period a launch filters one tile, or compares 4,096 tied suffixes of DNA.
    let period = 1 << 19;
    assert_eq!([1 << 27, 256 * period / 32].map(|steps| blocks_per_launch(&card, steps)), [1, 16]);
    assert_eq!(blocks_per_launch(&Description { has_watchdog: false, ..card }, u64::MAX), u64::MAX);

    // Four tiles, each with part of a bucket that is larger than a block, and nearly every suffix tied.
    let unit = |random: &mut Random| [vec![0; 14], random.codes(26)].concat();
    let units: Vec<_> = (0..500).map(|_| unit(random)).collect();
    let codes: Vec<u8> = (0..2500).flat_map(|_| units[random.below(units.len())].clone()).collect();
    let sorted = check(&Some(gpu.clone()), &codes, Plan { period, capacity: 20_000, covered: true }, 1, 1);
    assert_eq!(sorted.count(Count::SplitBuckets), 1);

    let strings: Vec<_> = codes[..40_000].chunks(40).map(Vec::from).collect();
    let set = set_of(&strings, Strands::Forward);
    let text = PackedText::of_set(&set);
    let plan = Plan { period, capacity: 8000, covered: false };
    let (counts, sorters) = resident_sorters(&Some(gpu.clone()), 1, text, plan, &monitor);
    assert_naive_order(&strings, &set, Driver::new(text, &counts, plan, &Rows::ALL, 1, &monitor), sorters);
    assert!(check_stored(&gpu, 1, (&strings, &set), StorePlan { plan, store_words: 40_000 }, 1 << 10, &monitor));
    assert_eq!(monitor.count(Count::SplitBuckets), 2);

    // A launch counts 2^24 suffixes.
    let words: Vec<u64> = (0..(1 << 19) + 2000).map(crate::support::scramble).chain([0; 40]).collect();
    let text = PackedText::<Dna>::new(&words, (words.len() as u64 - 40) * Dna::PER_WORD);
    let plan = Plan { period: 64, capacity: 64, covered: false };
    assert!(resident_sorters(&Some(gpu), 1, text, plan, &monitor).0 == scan::count_buckets(text));
}

#[test]
fn a_block_and_the_store_fit_the_gpus_budget() {
    for length in [1, 5000, 2_000_000_000, 20_000_000_000, MAX_LENGTH] {
        for (budget, longest) in
            (22..38).flat_map(|bits| [1, 101, compact::LONGEST].map(|longest| (3 << bits, longest)))
        {
            let StorePlan { plan, store_words } = StorePlan::new(length, longest, budget).unwrap();
            let taken = 8 * store_words + 55 * plan.capacity;
            assert!(taken + TABLES_BYTES < budget && plan.capacity >= 64);
            assert!(plan.capacity * (longest + 1).div_ceil(16) <= store_words);
        }
    }
}

#[test]
fn the_longest_text_fits_every_field_that_holds_a_position_or_a_rank() {
    // The streamed sorter's slots lie further apart than the set's own suffixes, but there are fewer.
    let furthest =
        (MAX_LENGTH + 32 * crate::seq::packed::PADDING_WORDS as u64).max(crate::gpu::pairs::MAX_PAIRS * 20 * 16);
    assert!(furthest < 1 << super::gpu::kernels::POSITION_BITS);
    let plan = Plan::new(MAX_LENGTH, MAX_LENGTH, u64::MAX, &super::cpu::sorter::costs::<Dna>()).unwrap();
    assert!(2 * sample_count(plan.period, MAX_LENGTH) <= u32::MAX.into());
}

on_both_devices!(
    any_plan_gives_the_naive_order,
    both_strands_sort_naively_from_one,
    knowing_the_drawn_holes_changes_no_row,
    any_small_text_sorts_naively,
    skew_splits_buckets_and_repeats_reach_the_cover,
    any_arrangement_sorts_a_set_naively,
    rows_get_the_weights_of_their_positions
);
