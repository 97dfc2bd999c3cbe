//! Verdicts must not depend on the memory, or on where blocks end.

use bytemuck::{Zeroable, bytes_of};

use super::clusters::MOST_CLUSTERS;
use super::samtools::SamtoolsRule;
use super::{EndSorter, MarkingMemory, Verdict, with_verdicts};
use crate::records::bam_view::FixedFields;
use crate::records::ends::{Cluster, Compared, EndList, EndsKey, ReadEnds, UnclippedEnd};
use crate::records::entry::{Signature, UnsortedEntries};
use crate::records::record::flag::*;
use crate::records::tally::SetSizes;
use crate::testing::{Random, silent};

const LONGEST_OFFSET: usize = 400;

/// The entry of a read with no bases.
fn entry(name: &str, fixed: FixedFields, signature: Signature) -> Vec<u8> {
    let name_length = name.len() as u8 + 1;
    let fixed =
        FixedFields { size: (size_of::<FixedFields>() - 4) as u32 + u32::from(name_length), name_length, ..fixed };
    [bytes_of(&signature), bytes_of(&fixed), name.as_bytes(), b"\0"].concat()
}

fn verdicts(entries: &[Vec<u8>], in_block: usize, memory: MarkingMemory, distance: Option<u32>) -> Vec<Verdict> {
    let blocks: Vec<_> = entries.chunks(in_block).map(|some| Ok(some.concat())).collect();
    let rule = std::sync::Arc::new(SamtoolsRule::new(distance, false));
    let folder = std::env::temp_dir();
    let judged =
        with_verdicts(Box::new(blocks.into_iter()), rule, LONGEST_OFFSET as u32, memory, folder, silent().into());
    let (bytes, verdicts): (Vec<_>, Vec<_>) =
        judged.map(Result::unwrap).map(|block| (block.entries.to_vec(), block.verdicts)).unzip();
    assert!(bytes.concat() == entries.concat());
    verdicts.concat()
}

#[test]
fn a_deep_pile_waits_in_a_file_for_its_best_read() {
    let read = |number: usize| {
        let fixed = FixedFields { position: number as i32 / 1000 * 400, ..FixedFields::zeroed() };
        entry(&number.to_string(), fixed, Signature { score: number as u32 % 997, ..Signature::default() })
    };
    let verdicts = verdicts(&(0..3000).map(read).collect::<Vec<_>>(), 30, MarkingMemory::within(10_000), None);
    let originals = (0..).zip(verdicts).filter(|(_, verdict)| *verdict == Verdict::Original);
    assert_eq!(originals.map(|(number, _)| number).collect::<Vec<_>>(), [996, 1993, 2990]);
}

#[test]
fn any_memory_and_any_blocks_give_the_verdicts_of_one_batch() {
    for seed in 0..12 {
        let random = &mut Random(seed);
        let (mut contig, mut position) = (0, 0);
        let read = |number: usize| {
            position += if random.one_in(12) { random.pick(&[100, 100, 200, 400, 5000]) } else { 0 };
            if random.one_in(700) {
                (contig, position) = (contig + 1, 0);
            }
            let [contig, position] = if number < 1400 { [contig, position] } else { [-1; 2] };
            let flags =
                if contig < 0 { UNMAPPED } else { random.pick(&[0, REVERSE, PAIRED, PAIRED, PAIRED, SECONDARY]) };
            let fixed = FixedFields { contig, position, flags, ..FixedFields::zeroed() };
            let mut offset = || random.pick(&[0, 0, 0, 100, -100, LONGEST_OFFSET as i32, -(LONGEST_OFFSET as i32)]);
            let [five_prime_end, own_end] = [offset(), offset()];
            let [mate_end, score] = [random.below(2) as i32, random.below(3) as i32];
            let name = format!("m:{}:{}:{}", random.below(2), random.below(300), random.below(300));
            entry(
                &name,
                fixed,
                Signature { five_prime_end, own_end, mate_end, score: score as u32, ..Signature::default() },
            )
        };
        let entries: Vec<_> = (0..1500).map(read).collect();
        let distance = random.pick(&[None, Some(60), Some(60)]);
        let expected = verdicts(&entries, entries.len(), MarkingMemory::within(1 << 30), distance);
        assert!(expected.contains(&Verdict::Duplicate) && expected.contains(&Verdict::Optical) == distance.is_some());
        let memory = MarkingMemory {
            waiting_blocks: random.below(50_000),
            verdicts: random.below(300),
            table: 5000 + random.below(40_000),
            list: 1000 + random.below(20_000),
        };
        assert!(verdicts(&entries, 1 + random.below(60), memory, distance) == expected, "seed {seed}: {memory:?}");
    }
}

/// The verdict of each of the `members`, which get a slot each, and the sizes of their sets.
fn verdicts_by_ends(members: &[ReadEnds], in_block: usize, bytes: usize) -> (Vec<Verdict>, SetSizes) {
    let mut sorter = EndSorter::new(60, bytes, std::env::temp_dir(), silent().into()).unwrap();
    for some in members.chunks(in_block) {
        let mut ends = EndList { members: some.into(), slots: some.len() as u32 };
        (1..).zip(&mut ends.members).for_each(|(slot, member)| member.cluster.verdict_slot = slot);
        sorter.push(&mut UnsortedEntries { ends, ..UnsortedEntries::default() }).unwrap();
    }
    let (slots, sizes) = sorter.finish().unwrap();
    ((1..=members.len() as u32).map(|slot| slots.get(slot)).collect(), sizes)
}

fn member_at(compared: Compared, [x, y]: [usize; 2]) -> ReadEnds {
    let key = EndsKey::new(compared, 0, 0);
    let cluster = Cluster { x: x as i32, y: y as i32, ..Cluster::zeroed() };
    ReadEnds { key, outranks_single_reads: key.has_two_ends().into(), cluster, ..ReadEnds::zeroed() }
}

#[test]
fn sorted_ends_give_the_same_verdicts_in_any_memory() {
    let random = &mut Random(1);
    let member = |_| {
        let ends = [3000, 2].map(|places| UnclippedEnd {
            contig: 0,
            position: random.below(places) as i32,
            is_reverse: false,
        });
        let compared = if random.one_in(3) { Compared::FivePrimeEnd(ends[0]) } else { Compared::Mates(ends) };
        ReadEnds { score: random.below(2) as i16, ..member_at(compared, [random.below(200), random.below(200)]) }
    };
    let members: Vec<_> = (0..12_000).map(member).collect();
    let expected = verdicts_by_ends(&members, members.len(), 1 << 30);
    assert!([Verdict::Original, Verdict::Duplicate, Verdict::Optical].iter().all(|kind| expected.0.contains(kind)));
    // The least of these merges in several passes, and has the verdicts in a file.
    for bytes in [15_000, 300_000] {
        assert!(verdicts_by_ends(&members, 70, bytes) == expected, "{bytes}");
    }
}

#[test]
fn optical_duplicates_are_sought_in_a_set_up_to_picards_limit() {
    let compared = Compared::Mates([UnclippedEnd { contig: 0, position: 0, is_reverse: false }; 2]);
    // Each of ten rows is one chain.
    let members: Vec<_> = (0..=MOST_CLUSTERS).map(|own| member_at(compared, [own / 10 * 60, own % 10 * 61])).collect();
    for (size, optical) in [(MOST_CLUSTERS, MOST_CLUSTERS - 10), (MOST_CLUSTERS + 1, 0)] {
        let (_, sizes) = verdicts_by_ends(&members[..size], 5000, 1 << 30);
        assert_eq!(Vec::from_iter(sizes), [((size as u64, optical as u64), 1)]);
    }
}
