//! Finds duplicates in sorts of their ends, before the records come out of theirs.
//!
//! Sets with two ends are judged first. Their mates then join the second sort, of single reads, but only those at whose
//! 5' end a single read may start. That is few in a run of pairs, which so sorts one entry for each pair and not three.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::marking::JudgedBlock;
use super::sets::SetJudge;
use super::slots::VerdictSlots;
use crate::records::ends::{ByEndsHash, EndsKey, ReadEnds};
use crate::records::entry::{UnsortedEntries, entries};
use crate::records::tally::SetSizes;
use crate::support::external_sort::{ExternalSorter, SortSizes};
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, map_on_cores};
use crate::support::spill::Spill;

/// With more, a filter would miss the caches more often than it saves an entry.
const MOST_FILTER_BYTES: usize = 16 << 20;

/// A Bloom filter with one hash, of the keys of single reads.
struct KeyFilter(Vec<u8>);

impl KeyFilter {
    fn byte_and_bit(&self, key: &EndsKey) -> (usize, u8) {
        let hash = key.hash();
        ((((hash >> 32) * self.0.len() as u64) >> 32) as usize, 1 << (hash % 8))
    }

    fn insert(&mut self, key: &EndsKey) {
        let (byte, bit) = self.byte_and_bit(key);
        self.0[byte] |= bit;
    }

    fn may_have(&self, key: &EndsKey) -> bool {
        let (byte, bit) = self.byte_and_bit(key);
        self.0[byte] & bit != 0
    }

    /// The mates of the pairs in `block` that may outrank a single read.
    fn mates_in(&self, block: &[u8]) -> Vec<u8> {
        let pairs = ReadEnds::all_in(block).filter(|pair| pair.outranks_single_reads != 0);
        let keys = pairs.flat_map(|pair| pair.key.of_each_mate()).filter(|key| self.may_have(key));
        bytemuck::pod_collect_to_vec(&keys.map(ReadEnds::of_mate).collect::<Vec<_>>())
    }
}

pub struct EndSorter {
    with_two_ends: ExternalSorter<ByEndsHash>,
    with_one_end: ExternalSorter<ByEndsHash>,
    single_reads: KeyFilter,
    slots: u32,
    verdict_bytes: usize,
    optical_distance: u32,
    folder: PathBuf,
    monitor: Arc<Monitor>,
}

impl EndSorter {
    /// Of its `bytes`, 3/16 go to each of the two runs of the first sort, 2/16 to each of the second's, 1/16 to the filter, 3/16
    /// to the verdicts, and the rest to the blocks in flight. Temporary files go into `folder`.
    pub fn new(optical_distance: u32, bytes: usize, folder: PathBuf, monitor: Arc<Monitor>) -> Result<EndSorter> {
        let sixteenth = bytes / 16;
        let block_bytes = (sixteenth / 64).clamp(4 << 10, 1 << 20);
        let sorter = |run| -> Result<_> {
            Ok(ExternalSorter::new(SortSizes::new(run, block_bytes), Spill::create(&folder)?, Arc::clone(&monitor)))
        };
        Ok(EndSorter {
            with_two_ends: sorter(3 * sixteenth)?,
            with_one_end: sorter(2 * sixteenth)?,
            single_reads: KeyFilter(vec![0; sixteenth.clamp(1, MOST_FILTER_BYTES)]),
            slots: 0,
            verdict_bytes: 3 * sixteenth,
            optical_distance,
            folder,
            monitor,
        })
    }

    /// Takes the ends of a block, and numbers its slots on from those of the blocks before.
    pub fn push(&mut self, block: &mut UnsortedEntries) -> Result<()> {
        let earlier = self.slots;
        self.slots = earlier.checked_add(block.ends.slots).context(
            "this duplicate rule takes at most 4,294,967,295 reads or pairs; mark each library in a run of its own",
        )?;
        let renumbered = |slot: u32| if slot == 0 { 0 } else { earlier + slot };
        block.edit_signatures(0, |signature, _| signature.verdict_slot = renumbered(signature.verdict_slot));
        let [mut with_two_ends, mut with_one_end] = [Vec::new(), Vec::new()];
        for mut member in std::mem::take(&mut block.ends.members) {
            member.cluster.verdict_slot = renumbered(member.cluster.verdict_slot);
            let list = if member.key.has_two_ends() { &mut with_two_ends } else { &mut with_one_end };
            list.extend_from_slice(bytemuck::bytes_of(&member));
            if !member.key.has_two_ends() {
                self.single_reads.insert(&member.key);
            }
        }
        self.with_two_ends.push(with_two_ends)?;
        self.with_one_end.push(with_one_end)
    }

    /// Judges all sets.
    pub fn finish(self) -> Result<(VerdictSlots, SetSizes)> {
        let EndSorter { with_two_ends, mut with_one_end, single_reads, monitor, .. } = self;
        let verdicts = VerdictSlots::new(self.slots, self.verdict_bytes, &self.folder)?;
        let mut judge = SetJudge::new(self.optical_distance, verdicts);
        for block in map_on_cores(with_two_ends.finish()?, move |block| Ok((single_reads.mates_in(&block), block))) {
            let (mates, block) = block?;
            monitor.time(Stage::MarkDuplicates, || judge.add(&block));
            with_one_end.push(mates)?;
        }
        for block in with_one_end.finish()? {
            let block = block?;
            monitor.time(Stage::MarkDuplicates, || judge.add(&block));
        }
        Ok(judge.finish())
    }
}

/// Gives each of the `sorted` records the verdict in its slot.
pub fn with_verdicts_of_slots(sorted: TryIter<Vec<u8>>, slots: VerdictSlots) -> TryIter<JudgedBlock> {
    map_on_cores(sorted, move |bytes| {
        let verdicts = entries(&bytes).map(|entry| slots.get(entry.signature().verdict_slot)).collect();
        Ok(JudgedBlock { entries: bytes.into(), verdicts })
    })
}
