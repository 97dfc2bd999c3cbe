//! Sorts blocks of entries, has their duplicates marked, and encodes them in order.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::bam_view::BamView;
use super::block::BlockFormat;
use super::duplicates::{JudgedBlock, MarkingMemory, Verdict, with_verdicts};
use super::encoder::{EncodedBlock, Encoder};
use super::entry::{ByCoordinate, UnsortedEntries, entries};
use super::options::RecordOptions;
use super::record::flag;
use crate::seq::contigs::Contigs;
use crate::support::budget::{Budget, Kept, Share};
use crate::support::external_sort::{ExternalSorter, SortSizes};
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, map_on_cores};
use crate::support::spill::Spill;

/// A quarter of the host budget: 3/8 of it for the run that is being filled, 3/8 for the run that is being spilled or
/// for a merge, and 2/8 for marking duplicates.
pub struct SortMemory {
    share: Share,
    _kept: Kept,
    block_bytes: usize,
}

impl SortMemory {
    /// Also keeps `other_bytes`, for the sort's copy of the contigs and for the file's index.
    pub fn set_aside(host: &Arc<Budget>, other_bytes: u64) -> SortMemory {
        SortMemory { share: host.share(4), _kept: host.keep(other_bytes), block_bytes: host.chunk_bytes() }
    }

    fn eighths(&self, eighths: usize) -> usize {
        self.share.bytes() as usize / 8 * eighths
    }
}

/// Gives each unmapped read that follows its mate the verdict of that mate, which may be in the block before.
fn with_unmapped_mates(blocks: TryIter<JudgedBlock>) -> TryIter<JudgedBlock> {
    let mut previous = Verdict::Original;
    Box::new(blocks.map(move |block| {
        let mut block = block?;
        for (entry, verdict) in entries(&block.entries).zip(&mut block.verdicts) {
            if entry.signature().follows_mate != 0 {
                *verdict = previous;
            }
            previous = *verdict;
        }
        Ok(block)
    }))
}

/// Flags or removes the duplicates of a sorted block, and encodes it. Also gives the number of its entries.
fn encode(block: &JudgedBlock, removes: bool, format: &BlockFormat, contigs: &Contigs) -> Result<(EncodedBlock, u64)> {
    let mut encoder = Encoder::new(&format.encoding, contigs, block.entries.len());
    let mut flagged = Vec::new();
    let mut count = 0;
    let verdicts = block.verdicts.iter().chain(std::iter::repeat(&Verdict::Original));
    for (entry, &verdict) in entries(&block.entries).zip(verdicts) {
        count += 1;
        let mut record = entry.record;
        if verdict == Verdict::Original {
            encoder.push_from_bam(&record);
            continue;
        }
        if !record.fixed.has(flag::UNMAPPED) {
            encoder.tally.duplicates += 1;
            encoder.tally.optical_duplicates += u64::from(verdict == Verdict::Optical);
        }
        if let Some(rule) = format.duplicate_rule.as_ref().filter(|_| !removes) {
            record.fixed.flags |= flag::DUPLICATE;
            flagged.clear();
            record.append_with_tags(rule.tags(verdict), &mut flagged);
            encoder.push_from_bam(&BamView::first_of(&flagged));
        }
    }
    Ok((encoder.finish()?, count))
}

pub struct RecordSorter {
    sorter: ExternalSorter<ByCoordinate>,
    longest_offset: u32,
    memory: SortMemory,
    folder: PathBuf,
    monitor: Arc<Monitor>,
}

impl RecordSorter {
    /// Temporary files go into `folder`.
    pub fn new(memory: SortMemory, folder: PathBuf, monitor: Arc<Monitor>) -> Result<RecordSorter> {
        let sizes = SortSizes::new(memory.eighths(3), memory.block_bytes);
        let sorter = ExternalSorter::new(sizes, Spill::create(&folder)?, Arc::clone(&monitor));
        Ok(RecordSorter { sorter, longest_offset: 0, memory, folder, monitor })
    }

    pub fn push(&mut self, entries: UnsortedEntries) -> Result<()> {
        self.longest_offset = self.longest_offset.max(entries.longest_offset);
        self.sorter.push(entries.bytes)
    }

    /// Hands all records to `write`, in order.
    pub fn finish(
        self,
        options: &RecordOptions,
        format: BlockFormat,
        contigs: Contigs,
        write: &mut dyn FnMut(EncodedBlock) -> Result<()>,
    ) -> Result<()> {
        let RecordSorter { sorter, longest_offset, memory, folder, monitor } = self;
        monitor.add(Count::Sorted, 0);
        monitor.expect(sorter.entries);
        monitor.begin("sorted records", Count::Sorted);
        let sorted = sorter.finish()?;
        let mut judged: TryIter<_> = match format.duplicate_rule.clone() {
            Some(rule) => {
                let memory = MarkingMemory::within(memory.eighths(2));
                with_verdicts(sorted, rule, longest_offset, memory, folder, Arc::clone(&monitor))
            }
            None => Box::new(sorted.map(|bytes| Ok(JudgedBlock { entries: bytes?.into(), verdicts: Vec::new() }))),
        };
        if options.removes_whole_pairs() {
            judged = with_unmapped_mates(judged);
        }
        let removes = options.marking.is_some_and(|marking| marking.removes);
        let timer = Arc::clone(&monitor);
        let blocks = map_on_cores(judged, move |block| {
            let (block, count) = timer.time(Stage::Compress, || encode(&block, removes, &format, &contigs))?;
            timer.add(Count::Sorted, count);
            Ok(block)
        });
        for block in blocks {
            write(block?)?;
        }
        monitor.end();
        Ok(())
    }
}
