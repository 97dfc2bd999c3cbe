//! The sorters against a naive sort, with plans far smaller than any budget gives.

use proptest::prelude::*;

use super::Rows;
use super::block::{BlockSink, BlockSorter};
use super::cover::sample_count;
use super::cpu::induced;
use super::cpu::sorter::CpuSorter;
use super::driver::Driver;
use super::gpu::compact::{self, Layout};
use super::gpu::resident::{GpuSorter, SET_TABLE_BYTES};
use super::gpu::stored::{Shares, StoredSorter};
use super::gpu::streamed::{Bucketer, Shape, StreamedSorter};
use super::plan::Plan;
use super::text::Text;
use super::*;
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

fn resident<'a, const BITS: u64>(
    device: &Device,
    text: Text<'a, BITS>,
    plan: Plan,
    monitor: &'a Monitor,
) -> Box<dyn BlockSorter + 'a> {
    match device {
        Device::Gpu => Box::new(GpuSorter::new(&first_gpu(), text, plan, monitor).unwrap()),
        _ => Box::new(CpuSorter::new(text, plan, monitor).unwrap()),
    }
}

/// Sorts `codes` on `sorters` sorters and checks every block. Returns the run's monitor.
fn check(device: &Device, codes: &[u8], plan: Plan, interval: u64, sorters: usize) -> Monitor {
    check_rows(codes, plan, 0, interval, |text, plan, monitor, sink| {
        let sorters = (0..sorters).map(|_| resident(device, text, plan, monitor)).collect();
        Driver { text, plan, interval, rows: Rows::ALL, monitor }.run(sorters, sink).unwrap();
    })
}

fn check_rows(
    codes: &[u8],
    plan: Plan,
    first_row: u64,
    interval: u64,
    sort: impl FnOnce(Text<2>, Plan, &Monitor, &mut BlockSink),
) -> Monitor {
    let text = PackedDna::from_codes(codes).unwrap();
    let monitor = silent();
    let expected = naive_suffix_array(codes);
    let plan = Plan { capacity: plan.capacity.max(sample_count(plan.period, text.len())), ..plan };
    let text = Text::of_dna(&text);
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
            let sorter = CpuSorter::new(text, plan, monitor).unwrap();
            induced::sort((plan, sorter), first_row, interval, monitor, sink).unwrap();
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
            threads.install(|| check(device, &codes, plan, interval, sorters));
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
            check(device, &codes, Plan { period: 64, capacity: 256, covered: true }, 1, 1);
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
    let cuts = cycle::cuts_of(&holes, Some(text.len()));
    let [forward, reverse] =
        [[100, 301_000 + BASE_CYCLE - 300_007], [text.len() - 1_102_000, text.len() - 1_102_000 + BASE_CYCLE]];
    assert_eq!([forward, reverse].map(|[left, right]| cycle::shared_symbols(&cuts, left, right)), [15_719, 15_712]);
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
        check(device, &codes, Plan { period: 64 << period, capacity: 256, covered: true }, 1 << interval, 1);
    });
}

fn skew_splits_buckets_and_repeats_reach_the_cover(device: &Device) {
    let half = [Random(3).codes(2000), vec![0; 3000]].concat();
    let monitor = check(device, &half.repeat(2), Plan { period: 256, capacity: 1000, covered: true }, 1, 1);
    assert!(
        monitor.count(Count::Blocks) >= 10
            && monitor.count(Count::SplitBuckets) == 1
            && monitor.count(Count::CoverTies) > 1000
    );
    let monitor = check(device, &half[..2000], Plan { period: 256, capacity: 2000, covered: true }, 1, 1);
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
fn check_set(random: &mut Random, strings: &[Vec<u8>], device: &Device, arrangement: Arrangement) {
    let set = set_of(strings, Strands::Forward);
    let monitor = silent();
    let text = Text::of_set(&set);
    let period = 64 << random.below(6);
    let covered = set.longest() > period || random.below(2) == 0;
    let plan = Plan { period, covered, capacity: (64 << random.below(6)).max(sample_count(period, text.length)) };
    let mut host = CpuSorter::new(text, plan, &monitor).unwrap();
    let counts = host.prepare().unwrap();
    let interval = [1, NO_SAMPLES][random.below(2)];
    let shape = Shape {
        capacity: plan.capacity,
        super_block_bytes: 500 << random.below(7),
        slot_words: 2 + random.below(6) as u64,
        bucketer: if arrangement == Arrangement::Device { Bucketer::Device } else { Bucketer::Host },
    };
    let sorter = |_| match arrangement {
        Arrangement::Resident => resident(device, text, plan, &monitor),
        _ => Box::new(StreamedSorter::new(&first_gpu(), &host.suffixes, &counts, shape, &monitor).unwrap()),
    };
    let sorters = (0..1 + random.below(2)).map(sorter).collect();
    assert_naive_order(strings, &set, Driver { text, plan, interval, rows: Rows::ALL, monitor: &monitor }, sorters);
}

fn assert_naive_order(
    strings: &[Vec<u8>],
    set: &StringSet,
    driver: Driver<4>,
    sorters: Vec<Box<dyn BlockSorter + '_>>,
) {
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
                .for_each(|&arrangement| check_set(&mut random, &strings, device, arrangement));
        }
    }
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
            let text = Text::of_set(&set);
            let capacity = 64 << random.below(4);
            let plan = Plan { period: set.longest().next_power_of_two(), capacity, covered: false };
            let store_words = (capacity * (set.longest() + 1).div_ceil(16)) << random.below(5);
            let shares = Shares { plan, store_words };
            let compact = Layout::new(text, set.strands, 7 << (4 * random.below(3))).encode().unwrap();
            let sorter = |_| Some(Box::new(StoredSorter::new(&first_gpu(), &compact, shares, &monitor).unwrap()?) as _);
            match (0..1 + random.below(2)).map(sorter).collect() {
                Some(sorters) => assert_naive_order(
                    &strings,
                    &set,
                    Driver { text, plan, interval: NO_SAMPLES, rows: Rows::ALL, monitor: &monitor },
                    sorters,
                ),
                None => refused += 1,
            }
        }
    }
    assert!((1..28).contains(&refused), "{refused}");
    assert!(monitor.count(Count::SuperBlocksOnGpu) > 100 && monitor.count(Count::SplitBuckets) > 10);
}

#[test]
fn the_shares_of_a_gpu_fit_its_budget() {
    for length in [1, 5000, 2_000_000_000, 20_000_000_000, MAX_LENGTH] {
        for (budget, longest) in
            (22..38).flat_map(|bits| [1, 101, compact::LONGEST].map(|longest| (3 << bits, longest)))
        {
            let Shares { plan, store_words } = Shares::new(length, longest, budget).unwrap();
            let taken = 8 * store_words + 55 * plan.capacity;
            assert!(taken + SET_TABLE_BYTES < budget && plan.capacity >= 64);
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
    let plan = Plan::new(MAX_LENGTH, MAX_LENGTH, u64::MAX, &super::cpu::sorter::costs::<2>()).unwrap();
    assert!(2 * sample_count(plan.period, MAX_LENGTH) <= u32::MAX.into());
}

on_both_devices!(
    any_plan_gives_the_naive_order,
    both_strands_sort_naively_from_one,
    knowing_the_drawn_holes_changes_no_row,
    any_small_text_sorts_naively,
    skew_splits_buckets_and_repeats_reach_the_cover,
    any_arrangement_sorts_a_set_naively
);
