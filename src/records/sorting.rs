//! Sorts blocks of entries, has their duplicates marked, and encodes them in order.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::bam_view::BamView;
use super::barcodes::BarcodeCounts;
use super::block::BlockFormat;
use super::duplicates::{
    DuplicateSearch, EndSorter, JudgedBlock, MarkingMemory, NeighbourhoodRule, OPEN_SET_BYTES, Verdict, rule_for,
    with_verdicts, with_verdicts_of_slots,
};
use super::encoder::{EncodedBlock, Encoder};
use super::entry::{SortEntry, UnsortedEntries, entries};
use super::entry_order::ByCoordinate;
use super::options::RecordOptions;
use super::record::flag::*;
use super::tally::{LibraryCounts, add_each};
use crate::seq::contigs::Contigs;
use crate::support::budget::{Budget, Kept, Share};
use crate::support::external_sort::{ExternalSorter, SortSizes};
use crate::support::figures::{Count, Stage};
use crate::support::lock;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, map_on_cores};
use crate::support::spill::Spill;

fn search_for(options: &RecordOptions) -> Option<DuplicateSearch> {
    rule_for(options).map(|rule| rule.search())
}

/// A quarter of the host budget: 3/8 of it for the run that is being filled, 3/8 for the run that is being spilled or
/// for a merge, and 2/8 for marking duplicates.
pub struct SortMemory {
    share: Share,
    _kept: Kept,
    block_bytes: usize,
}

impl SortMemory {
    /// Also keeps `other_bytes`, for the sort's copy of the contigs and for the file's index.
    pub fn set_aside(host: &Arc<Budget>, options: &RecordOptions, other_bytes: u64) -> SortMemory {
        let sorts_ends = matches!(search_for(options), Some(DuplicateSearch::ByEnds { .. }));
        let kept = host.keep(other_bytes + if sorts_ends { OPEN_SET_BYTES } else { 0 });
        SortMemory { share: host.share(4), _kept: kept, block_bytes: host.chunk_bytes() }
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

/// Counts a record for `--duplicate-metrics`.
fn count_in_library(entry: &SortEntry, verdict: Verdict, options: &RecordOptions, counts: &mut LibraryCounts) {
    let fixed = &entry.record.fixed;
    // fixmate leaves a read whose mate is missing flagged as paired, and it is then judged as a single read.
    let is_paired =
        fixed.flags & (PAIRED | MATE_UNMAPPED) == PAIRED && (fixed.mate_contig >= 0 || !options.fixes_mates());
    let reads = match fixed {
        _ if fixed.has(UNMAPPED) => return counts.unmapped += 1,
        _ if fixed.has(NOT_PRIMARY) => return counts.not_primary += 1,
        _ if is_paired => &mut counts.paired_reads,
        _ => &mut counts.single_reads,
    };
    add_each(reads, [1, (verdict != Verdict::Original).into(), (verdict == Verdict::Optical).into()]);
}

/// Flags or removes the duplicates of a sorted block, and encodes it. Also gives the number of its entries.
fn encode(
    block: &JudgedBlock,
    options: &RecordOptions,
    format: &BlockFormat,
    contigs: &Contigs,
) -> Result<(EncodedBlock, u64)> {
    let mut encoder = Encoder::new(&format.encoding, contigs, block.entries.len());
    let marking = options.marking.unwrap_or_default();
    let type_tag =
        |value: &[u8]| marking.type_tag().map_or(Vec::new(), |name| [&name[..], b"Z", value, b"\0"].concat());
    let [of_library, of_sequencing] = [type_tag(b"LB"), type_tag(b"SQ")];
    let mut flagged = Vec::new();
    let mut count = 0;
    let verdicts = block.verdicts.iter().chain(std::iter::repeat(&Verdict::Original));
    for (entry, &verdict) in entries(&block.entries).zip(verdicts) {
        count += 1;
        if options.duplicate_metrics.is_some() {
            let counts = encoder.tally.libraries.entry(entry.signature().library).or_default();
            count_in_library(&entry, verdict, options, counts);
        }
        let mut record = entry.record;
        if verdict == Verdict::Original {
            encoder.push_from_bam(&record);
            continue;
        }
        if !record.fixed.has(UNMAPPED | NOT_PRIMARY) {
            encoder.tally.duplicates += 1;
            encoder.tally.optical_duplicates += u64::from(verdict == Verdict::Optical);
        }
        if !marking.removes {
            record.fixed.flags |= DUPLICATE;
            flagged.clear();
            record
                .append_with_tags(if verdict == Verdict::Optical { &of_sequencing } else { &of_library }, &mut flagged);
            encoder.push_from_bam(&BamView::first_of(&flagged));
        }
    }
    Ok((encoder.finish()?, count))
}

/// A rule's `DuplicateSearch`, with what it has gathered from the entries so far.
enum StartedSearch {
    Nearby { rule: Arc<dyn NeighbourhoodRule>, longest_offset: u32 },
    ByEnds(Box<EndSorter>),
}

pub struct RecordSorter {
    sorter: ExternalSorter<ByCoordinate>,
    search: Option<StartedSearch>,
    barcodes: BarcodeCounts,
    options: RecordOptions,
    memory: SortMemory,
    folder: PathBuf,
    monitor: Arc<Monitor>,
}

impl RecordSorter {
    /// Temporary files go into `folder`.
    pub fn new(options: &RecordOptions, memory: SortMemory, folder: PathBuf, monitor: Arc<Monitor>) -> Result<Self> {
        let sizes = SortSizes::new(memory.eighths(3), memory.block_bytes);
        let sorter = ExternalSorter::new(sizes, Spill::create(&folder)?, Arc::clone(&monitor));
        let search = match search_for(options) {
            None => None,
            Some(DuplicateSearch::Nearby(rule)) => Some(StartedSearch::Nearby { rule, longest_offset: 0 }),
            Some(DuplicateSearch::ByEnds { optical_distance }) => {
                let ends = EndSorter::new(optical_distance, memory.eighths(2), folder.clone(), Arc::clone(&monitor))?;
                Some(StartedSearch::ByEnds(ends.into()))
            }
        };
        let (barcodes, options) = (BarcodeCounts::default(), options.clone());
        Ok(RecordSorter { sorter, search, barcodes, options, memory, folder, monitor })
    }

    pub fn push(&mut self, mut entries: UnsortedEntries) -> Result<()> {
        match &mut self.search {
            None => {}
            Some(StartedSearch::Nearby { longest_offset, .. }) => {
                *longest_offset = entries.longest_offset.max(*longest_offset)
            }
            Some(StartedSearch::ByEnds(ends)) => ends.push(&mut entries)?,
        }
        self.barcodes.absorb(entries.barcodes, &self.monitor);
        self.sorter.push(entries.bytes)
    }

    /// Hands all records to `write`, in order.
    pub fn finish(
        self,
        format: BlockFormat,
        contigs: Contigs,
        write: &mut dyn FnMut(EncodedBlock) -> Result<()>,
    ) -> Result<()> {
        let RecordSorter { sorter, search, barcodes, options, memory, folder, monitor } = self;
        barcodes.check(&options, &monitor)?;
        monitor.add(Count::Sorted, 0);
        monitor.expect(sorter.entries);
        monitor.begin("sorted records", Count::Sorted);
        let sorted = sorter.finish()?;
        let judged: TryIter<_> = match search {
            None => Box::new(sorted.map(|bytes| Ok(JudgedBlock { entries: bytes?.into(), verdicts: Vec::new() }))),
            Some(StartedSearch::Nearby { rule, longest_offset }) => {
                let memory = MarkingMemory::within(memory.eighths(2));
                let judged = with_verdicts(sorted, rule, longest_offset, memory, folder, Arc::clone(&monitor));
                if options.removes_whole_pairs() { with_unmapped_mates(judged) } else { judged }
            }
            Some(StartedSearch::ByEnds(ends)) => {
                let (slots, set_sizes) = ends.finish()?;
                lock(&format.encoding.tally).sets = set_sizes;
                with_verdicts_of_slots(sorted, slots)
            }
        };
        let timer = Arc::clone(&monitor);
        let blocks = map_on_cores(judged, move |block| {
            let (block, count) = timer.time(Stage::Compress, || encode(&block, &options, &format, &contigs))?;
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
