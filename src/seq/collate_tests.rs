//! Collation against the pairs that were written, in random orders of the records and in budgets that spill.

use std::sync::Arc;

use anyhow::Result;

use super::bam::RecordChoice;
use super::collate::Collation;
use super::raw_read::Role;
use super::reads::{Purpose, ReadOptions, Reader};
use super::tags::TagFilter;
use super::{decode, oriented};
use crate::machine::{Machine, Resources};
use crate::support::figures::Count;
use crate::testing::{Device, Random, input_in_chunks, silent};

/// Each read of a single read or a pair: its name, its RG tag and its bases.
type TestFragment = Vec<(Vec<u8>, Vec<u8>, Vec<u8>)>;

fn record(name: &str, flags: u16, group: char, codes: &[u8]) -> Vec<u8> {
    let nibble = |&code: &u8| 1 << code;
    let stored = oriented(codes, flags & 0x10 != 0);
    let bases: Vec<u8> = stored.chunks(2).map(|two| nibble(&two[0]) << 4 | two.get(1).map_or(0, nibble)).collect();
    let fixed = [0, 0, name.len() as u32 + 1, u32::from(flags) << 16, codes.len() as u32, 0, 0, 0];
    let tag = format!("RGZ{group}\0");
    let body =
        [bytemuck::bytes_of(&fixed), name.as_bytes(), b"\0", &bases, &vec![30; codes.len()], tag.as_bytes()].concat();
    [&(body.len() as u32).to_le_bytes(), &body[..]].concat()
}

/// Pairs, single reads and orphans in two read groups that share their names, with secondary and supplementary records.
fn sample(random: &mut Random, count: usize) -> (Vec<Vec<u8>>, Vec<TestFragment>) {
    let mut records = Vec::new();
    let mut fragments = Vec::new();
    for number in 0..count {
        let (name, group) = (format!("read{}", number / 2), ['a', 'b'][number % 2]);
        let orphan = [0x41, 0x81][number / 2 % 2];
        let mut fragment = TestFragment::new();
        for &role in random.pick(&[&[0x41, 0x81][..], &[0x41, 0x81], &[0x41, 0x81], &[0], &[orphan]]) {
            let length = 1 + random.below(150);
            let codes = random.codes(length);
            records.push(record(&name, role | random.pick(&[0, 0x10]), group, &codes));
            if random.one_in(5) {
                records.push(record(&name, role | random.pick(&[0x100, 0x800]), group, &codes[..1]));
            }
            fragment.push((
                name.clone().into(),
                format!("RG:Z:{group}").into(),
                codes.into_iter().map(decode).collect(),
            ));
        }
        fragments.push(fragment);
    }
    (records, fragments)
}

fn collate(machine: &Machine, order: &str, records: &[Vec<u8>], singles_last: bool) -> Result<Vec<TestFragment>> {
    let header = format!("@HD\tVN:1.6\tSO:{order}\n");
    let bam =
        [b"BAM\x01", &(header.len() as u32).to_le_bytes(), header.as_bytes(), &[0; 4], &records.concat()].concat();
    let options = ReadOptions {
        purpose: Purpose::Mem { most_bases: 1000, keeps_comments: false },
        records: RecordChoice { primary_only: true, ..RecordChoice::default() },
        collation: Some(Collation { pairs_unflagged: false, singles_last }),
        temporary_folder: std::env::temp_dir(),
        tags: TagFilter { keeps_read_group: true, ..TagFilter::default() },
        ..ReadOptions::default()
    };
    let mut reader = Reader::new(input_in_chunks(&bam, 999), options, machine)?;
    let mut fragments: Vec<TestFragment> = Vec::new();
    while reader.refill()? > 0 {
        let (batch, next) = reader.waiting();
        let read = batch.read(next);
        if read.role != Role::SecondMate {
            fragments.push(TestFragment::new());
        }
        let bases = read.codes.iter().map(|&code| decode(code)).collect();
        fragments.last_mut().unwrap().push((read.name.into(), read.comment.into(), bases));
        reader.advance(1);
    }
    Ok(fragments)
}

fn machine_with(bytes: u64) -> Arc<Machine> {
    Machine::new(Resources { device: Device::Cpu, host_memory: Some(bytes), ..Resources::default() }, silent())
}

#[test]
fn any_order_of_the_records_gives_the_same_pairs_in_any_budget() {
    let [roomy, tight] = [1 << 30, 1 << 20].map(machine_with);
    for seed in 0..60 {
        let mut random = Random(seed);
        let count = if seed % 10 == 0 { 2500 } else { random.below(40) };
        let (mut records, mut expected) = sample(&mut random, count);
        // A short reach leaves many mates neighbours.
        let reach = random.pick(&[1, 2, 5, usize::MAX]);
        (1..records.len()).for_each(|place| records.swap(place, place - random.below(reach.min(place + 1))));
        let order = random.pick(&["unsorted", "queryname", "coordinate"]);
        let singles_last = random.one_in(2);
        let mut found = collate(&roomy, order, &records, singles_last).unwrap();
        assert!(found == collate(&tight, order, &records, singles_last).unwrap(), "seed {seed}");
        assert!(!singles_last || found.is_sorted_by_key(|fragment| fragment.len() == 1), "seed {seed}");
        found.sort();
        expected.sort();
        assert!(found == expected, "seed {seed}");
    }
    assert!(roomy.monitor.count(Count::Spills) == 0 && tight.monitor.count(Count::Spills) > 20);
}

#[test]
fn two_first_mates_of_one_name_are_refused_wherever_they_stand() {
    let machine = machine_with(1 << 30);
    let [first, other] = ["twice", "other"].map(|name| record(name, 0x41, 'a', &[0]));
    for records in [[&first, &first, &other], [&first, &other, &first]] {
        let error = collate(&machine, "unsorted", &records.map(Clone::clone), false).unwrap_err();
        assert!(format!("{error:#}").contains("the same mate of \"twice\""), "{error:#}");
    }
}
