//! Proteins, bytes, marks and texts that stay in host memory against a naive sort, and the limits by arithmetic.

use std::sync::Arc;

use super::all_rows::AllRows;
use super::alphabet::{Alphabet, ByteSet, Bytes, Dna, Protein};
use super::block::{Block, BlockSink, NO_SAMPLES, Rows};
use super::byte_text::{ByteText, ProteinSet};
use super::cover::sample_count;
use super::cpu::sorter::{self, CpuSorter};
use super::cpu::{induced, valleys};
use super::driver::Driver;
use super::gpu::alphabets::GpuAlphabet;
use super::gpu::kernels::POSITION_BITS;
use super::gpu::mapped::{self, MappedText};
use super::gpu::parts::{PartsPlan, PartsSort};
use super::gpu::resident::ResidentSorter;
use super::large_setup::{require_byte_memory, require_marked_memory, sort_marked, sort_proteins};
use super::marks::{MAX_MARKS, MarkedRow};
use super::plan::{MAX_SYMBOLS, Plan, periods};
use super::tests::{gpu_of, resident_sorters};
use super::text::PackedText;
use crate::gpu::pairs::MAX_PAIRS;
use crate::machine::{Machine, Resources};
use crate::seq::packed::PackedDna;
use crate::support::bit_length;
use crate::support::figures::Fact;
use crate::support::huge_pages::as_atomic;
use crate::support::memory::{GIB, MIB};
use crate::testing::*;

/// Checks the blocks that `sort` gives against a naive sort of `codes`, whose rows are numbered from `first_row`.
fn assert_naive<A: Alphabet>(
    codes: &[u16],
    marks: &[u64],
    (first_row, interval): (u64, u64),
    sort: impl FnOnce(&mut BlockSink) -> anyhow::Result<()>,
) {
    let mut suffixes: Vec<_> = (0..=codes.len()).map(|start| (&codes[start..], start as u64)).collect();
    if A::HAS_END_MARKERS {
        suffixes.pop();
        let strings = codes.split_inclusive(|&code| code == 0);
        let ended = strings.flat_map(|string| (0..string.len()).map(|start| &string[start..]));
        suffixes.iter_mut().zip(ended).for_each(|(suffix, ended)| suffix.0 = ended);
    }
    suffixes.sort_unstable();
    let position = |row: u64| suffixes[(row - first_row) as usize].1;
    let mut next_row = first_row;
    let mut sink = |block: Block| {
        let rows = next_row..next_row + block.rows;
        assert_eq!(std::mem::replace(&mut next_row, rows.end), block.first_row);
        assert!(block.samples.into_iter().eq(rows.clone().filter(|row| row % interval == 0).map(position)));
        assert_eq!(block.primary, rows.clone().find(|&row| position(row) == 0));
        let marked = |row| Some(MarkedRow { row, mark: marks.binary_search(&position(row)).ok()? });
        assert!(block.marked.into_iter().eq(rows.clone().filter_map(marked)));
        let symbols = PackedText::<A>::new(&block.symbols, block.rows);
        let preceding = |row| position(row).checked_sub(1).map_or(0, |before| u64::from(codes[before as usize]));
        assert!((1..=block.rows).map(|after| symbols.preceding(after)).eq(rows.map(preceding)));
        Ok(())
    };
    sort(&mut sink).unwrap();
    assert_eq!(next_row - first_row, suffixes.len() as u64);
}

/// Sorts with a random small plan. A GPU reads the text from either memory.
fn check_any_plan<A: GpuAlphabet>(device: &Device, random: &mut Random, text: PackedText<A>, codes: &[u16]) {
    let period = 64 << random.below(6);
    let capacity = (64 << random.below(7)).max(sample_count(period, text.length));
    let (plan, interval) = (Plan { period, capacity, covered: true }, random.pick(&[1, 8, NO_SAMPLES]));
    let (gpu, monitor) = (gpu_of(device), silent());
    let host = CpuSorter::new(text, plan, &monitor).unwrap();
    let count = 1 + random.below(2);
    let (counts, sorters) = match &gpu {
        Some(gpu) if text.length > 0 && random.one_in(2) => {
            let on_host = Arc::new(MappedText::new(gpu, &host.suffixes).unwrap());
            let sorter = |_| Box::new(ResidentSorter::mapped(gpu, text, &on_host, plan, &monitor).unwrap()) as _;
            (host.counts.clone(), (0..count).map(sorter).collect())
        }
        _ => resident_sorters(&gpu, count, text, plan, &monitor),
    };
    let driver = Driver::new(text, &counts, plan, &Rows::ALL, interval, &monitor);
    assert_naive::<A>(codes, text.marks, (0, interval), |sink| driver.run(sorters, sink));
}

fn widened(codes: &[u8]) -> Vec<u16> {
    codes.iter().map(|&code| code.into()).collect()
}

/// Texts over four of the values in `range`, its ends among them, and one over all.
fn hard_bytes(random: &mut Random, length: usize, (least, most): (u8, u8)) -> Vec<Vec<u8>> {
    let any = |random: &mut Random| least + random.below(usize::from(most - least) + 1) as u8;
    let mut texts = hard_texts(random, length);
    for text in &mut texts {
        let values = [least, any(random), any(random), most];
        text.iter_mut().for_each(|code| *code = values[usize::from(*code)]);
    }
    texts.push((0..length).map(|_| any(random)).collect());
    texts
}

/// Strings cut from a text, so that many are empty, equal, or equal at their ends.
fn strings_of<'a>(random: &mut Random, text: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = random.pick(&[3, 20, 300, text.len()]).min(text.len());
    let string = |_| {
        let end = longest + random.below(3).min(text.len() - longest);
        &text[end - random.below(longest + 1)..end]
    };
    (0..2 * text.len() / longest.max(1) + 1).map(string).collect()
}

fn protein_set(random: &mut Random, codes: &[u8]) -> ProteinSet {
    let mut set = ProteinSet::new().unwrap();
    let pieces: Vec<_> = codes.chunks(1 + random.below(codes.len())).collect();
    pieces.chunks(3).for_each(|pieces| set.append(pieces).unwrap());
    set
}

const LENGTHS: [usize; 4] = [0, 9, 130, 1500];

fn any_bytes_sort_naively(device: &Device) {
    let random = &mut Random(31);
    for bytes in LENGTHS.map(|length| hard_bytes(random, length, (0, 255))).concat() {
        check_any_plan(device, random, ByteText::of_bytes(&bytes).unwrap().packed(), &widened(&bytes));
        let strings = strings_of(random, &bytes);
        let codes = strings.iter().flat_map(|string| string.iter().map(|&byte| u16::from(byte) + 1).chain([0]));
        check_any_plan(device, random, ByteText::of_strings(&strings).unwrap().packed(), &codes.collect::<Vec<_>>());
    }
}

fn any_proteins_sort_naively(device: &Device) {
    let random = &mut Random(32);
    for letters in LENGTHS.map(|length| hard_bytes(random, length, (1, 31))).concat() {
        let strings = strings_of(random, &letters);
        let codes = [strings.join(&0), vec![0]].concat();
        let set = protein_set(random, &codes);
        check_any_plan(device, random, set.packed(), &widened(&codes));

        let start_of =
            |start: &mut u64, string: &&[u8]| Some(std::mem::replace(start, *start + string.len() as u64 + 1));
        let mut expected: Vec<u32> = (0..strings.len() as u32).collect();
        expected.sort_by_key(|&number| strings[number as usize]);
        assert_eq!(set.order_of_strings(&strings.iter().scan(0, start_of).collect::<Vec<_>>()), expected);
    }
}

fn marked_rows_are_the_naive_ones(device: &Device) {
    let random = &mut Random(33);
    for codes in LENGTHS.map(|length| hard_texts(random, length)).concat() {
        let spacing = random.pick(&[1, 7, 300]);
        let marks: Vec<u64> = (0..codes.len() as u64).filter(|_| random.one_in(spacing)).collect();
        let dna = PackedDna::from_codes(&codes).unwrap();
        let mut text = PackedText::of_dna(&dna);
        text.marks = &marks;
        check_any_plan(device, random, text, &widened(&codes));
        if *device == Device::Cpu {
            let plan = Plan { period: 64, capacity: 512, covered: true };
            let sort = |sink: &mut BlockSink| induced::sort(text, plan, 15, 16, &silent(), sink);
            assert_naive::<Dna>(&widened(&codes), &marks, (15, 16), sort);
        }
    }
}

on_both_devices!(any_bytes_sort_naively, any_proteins_sort_naively, marked_rows_are_the_naive_ones);

#[test]
fn rows_induced_from_valleys_are_the_naive_ones() {
    let random = &mut Random(36);
    let mut texts = [0, 1, 2, 7, 8, 9, 17, 130, 1500].map(|length| hard_bytes(random, length, (0, 255))).concat();
    // Long enough for several threads, with a 0 at the start, and with runs.
    texts.push([0].into_iter().chain((0..150_000).map(|_| random.pick(&[0, 0, 1, 255, 255]))).collect());
    for bytes in texts {
        let period = 64 << random.below(4);
        let capacity = (64 << random.below(6)).max(sample_count(period, bytes.len() as u64));
        let (text, mut rows) = (ByteText::of_bytes(&bytes).unwrap(), vec![u64::MAX; bytes.len()]);
        valleys::sort(text.packed(), Plan { period, capacity, covered: true }, as_atomic(&mut rows), &silent())
            .unwrap();
        assert!(rows.is_sorted_by(|&left, &right| bytes[left as usize..] < bytes[right as usize..]));
        assert!(rows.iter().all(|&position| position < bytes.len() as u64));
    }
}

#[test]
fn pieces_are_appended_across_the_parts_of_threads() {
    let random = &mut Random(34);
    let codes: Vec<u8> = (0..5_000_000).map(|_| random.below(32) as u8).collect();
    for _ in 0..3 {
        let set = protein_set(random, &codes);
        assert!((1..=set.len()).map(|after| set.packed().preceding(after) as u8).eq(codes.iter().copied()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_card_that_is_too_small_for_the_text_reads_it_from_host_memory() {
    let random = &mut Random(35);
    // The context takes 640 MiB, and the rest is less than the text with its padding and a block.
    let resources = Resources { device: Device::Gpu, gpu_memory: Some(640 * MIB + 330_000), ..Resources::default() };
    let codes = repeat_rich(random, 20_000).repeat(3);
    let (text, marks) = (PackedDna::from_codes(&codes).unwrap(), [0, 19_999, 45_000, 59_999]);
    let proteins: Vec<u8> =
        codes.chunks(5000).flat_map(|string| string.iter().map(|code| code + 1).chain([0])).collect();
    let set = protein_set(random, &proteins);

    let machines = [(); 2].map(|()| Machine::new(resources.clone(), silent()));
    let rows = Rows { first: 15, ..Rows::ALL };
    let sort = |sink: &mut BlockSink| sort_marked(&machines[0], &text, &marks, rows, 16, 0, sink);
    assert_naive::<Dna>(&widened(&codes), &marks, (15, 16), sort);
    assert_naive::<Protein>(&widened(&proteins), &[], (0, 8), |sink| sort_proteins(&machines[1], &set, 8, 0, sink));
    assert!(machines.iter().all(|machine| machine.monitor.figures().facts[&Fact::Bucketer] == "mapped"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_text_that_is_sorted_in_parts_has_the_naive_rows() {
    let random = &mut Random(37);
    let (gpu, monitor) = (&gpu_of(&Device::Gpu).unwrap(), &silent());
    for codes in [1, 130, 1100, 2500].map(|length| hard_texts(random, length)).concat() {
        let marks: Vec<u64> = (0..codes.len() as u64).filter(|_| random.one_in(40)).collect();
        let dna = PackedDna::from_codes(&codes).unwrap();
        let mut text = PackedText::of_dna(&dna);
        text.marks = &marks;
        let period = 64 << random.below(3);
        let cover = Plan { period, capacity: sample_count(period, text.length), covered: true };
        let part_symbols = (text.length / (2 + random.below(3) as u64) + 1).next_multiple_of(period);
        let blocks = Plan { capacity: 256 << random.below(3), ..cover };
        let plan = PartsPlan { cover, blocks, part_symbols, walks: 1 + random.below(3) as u64 };
        let suffixes = &CpuSorter::with_ranked_sample(text, cover, monitor).unwrap().suffixes;
        let sort = PartsSort { gpu, suffixes, on_host: &MappedText::new(gpu, suffixes).unwrap(), plan, monitor };
        // With every row sampled, the positions of a part are located in several turns.
        let (first_row, interval) = (random.below(20) as u64, random.pick(&[1, 16, NO_SAMPLES]));
        assert_naive::<Dna>(&widened(&codes), &marks, (first_row, interval), |sink| {
            AllRows::fill_and_emit(text, first_row, interval, monitor, sink, |all| sort.fill(all))
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_card_that_holds_half_of_a_text_sorts_it_in_parts() {
    let random = &mut Random(38);
    // The runs make gaps whose bytes wrap, also by a carry from their neighbours.
    let codes = [random.codes(800_000), vec![0; 1000], random.codes(300_000), [2, 1].repeat(500)].concat();
    let text = PackedDna::from_codes(&codes).unwrap();
    let resources = Resources { device: Device::Gpu, gpu_memory: Some(640 * MIB + 750_000), ..Resources::default() };
    let machine = Machine::new(resources, silent());
    let sort = |sink: &mut BlockSink| sort_marked(&machine, &text, &[7, 900_000], Rows::ALL, 16, 0, sink);
    assert_naive::<Dna>(&widened(&codes), &[7, 900_000], (0, 16), sort);
    assert_eq!(machine.monitor.figures().facts[&Fact::Bucketer], "parts");
}

#[test]
fn the_longest_text_has_a_plan_whose_fields_all_fit() {
    /// A GPU can sort up to `on_gpu` symbols.
    fn check<A: GpuAlphabet>(on_gpu: u64) {
        let plan = Plan::new(MAX_SYMBOLS, MAX_SYMBOLS, 128 * GIB, &sorter::costs::<A>()).unwrap();
        assert!(sample_count(plan.period, MAX_SYMBOLS) <= plan.capacity && plan.capacity <= u32::MAX.into());
        assert!(A::HAS_END_MARKERS || plan.period + 2 * A::PER_WORD < A::PADDING_WORDS as u64 * A::PER_WORD);

        let cover_of = |length| Plan::new(length, length, 256 * GIB, &mapped::cover_costs::<A>());
        assert!(on_gpu == MAX_SYMBOLS || cover_of(2 * on_gpu).is_err());
        let cover = cover_of(on_gpu).unwrap();
        let plan = mapped::plan::<A>(on_gpu, cover, 24 * GIB).unwrap();
        assert!(sample_count(plan.period, on_gpu) <= u32::MAX.into() && plan.capacity <= MAX_PAIRS);
        // An item holds a position, a symbol and a depth. A key holds a group, a side and at least one symbol.
        assert!(bit_length(on_gpu - 1) <= POSITION_BITS.into());
        assert!(u64::from(POSITION_BITS) + A::CODE_BITS + bit_length(plan.period) <= 64);
        assert!(bit_length(MAX_PAIRS / 2) + u64::from(plan.period.ilog2()) + 2 + A::BITS <= 64);
        assert!(A::KERNELS.tiles(on_gpu) <= i32::MAX as u64);

        let host_memory = Some(A::bytes_for(MAX_SYMBOLS) + 128 * GIB);
        let machine = Machine::new(Resources { device: Device::Cpu, host_memory, ..Resources::default() }, silent());
        require_byte_memory::<A>(&machine, MAX_SYMBOLS, A::bytes_for(MAX_SYMBOLS)).unwrap();
        assert!(require_byte_memory::<A>(&machine, MAX_SYMBOLS + 1, 0).unwrap_err().to_string().contains("the limit"));
        assert!(require_marked_memory(&machine, 1 << 33, MAX_MARKS + 1, 0).is_err());
    }
    check::<Dna>(MAX_SYMBOLS);
    assert!(PartsPlan::new(MAX_SYMBOLS, 24 * GIB, 100).unwrap().cover.capacity <= u32::MAX.into());
    check::<Protein>(MAX_SYMBOLS);
    check::<Bytes>(1 << 39);
    check::<ByteSet>(1 << 38);
    // The CPU's key has 20 bits for the side of the pivot, which is less than twice the period.
    assert!(periods().all(|period| 2 * period <= 1 << 20));
}
