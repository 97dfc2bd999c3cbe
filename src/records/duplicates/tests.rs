//! Verdicts must not depend on the memory, or on where blocks end.

use bytemuck::{Zeroable, bytes_of};

use super::samtools::SamtoolsRule;
use super::{MarkingMemory, Verdict, with_verdicts};
use crate::records::bam_view::FixedFields;
use crate::records::entry::Signature;
use crate::records::record::flag::*;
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
