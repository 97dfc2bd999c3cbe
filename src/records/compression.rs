//! Compresses a file's records on all cores. The blocks that they come in depend on the budget and the threads, so they are
//! first cut anew, at places that depend on the records alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use anyhow::Result;

use super::bam_view::records;
use super::bgzf::{self, LevelTrial};
use super::cram::{CramEncoder, CramSlice, SliceRule};
use super::encoder::EncodedBlock;
use super::index::IndexedRecord;
use super::options::RecordOptions;
use crate::support::budget::{Budget, Kept, Loan, MOST_CORES};
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, map_in_pool};

/// How many groups are compressed at once, and the memory for them.
pub struct CompressionMemory {
    groups: usize,
    group_bytes: usize,
    host: Arc<Budget>,
    _kept: Kept,
    _loan: Option<Loan>,
}

impl CompressionMemory {
    /// Of the budget's chunks for each block of output in flight, these are for its compression.
    const CHUNKS: usize = 5;

    /// `None` for plain SAM.
    pub fn set_aside(host: &Arc<Budget>, options: &RecordOptions) -> Option<CompressionMemory> {
        // A group is held as records, in CRAM as columns too, and compressed, with the coders' tables.
        let group_bytes = match options.ending()?.as_str() {
            "sam" => return None,
            "cram" => 3 * SliceRule::BYTES,
            _ => 3 * bgzf::GROUP_BYTES,
        };
        let most = rayon::current_num_threads().min(MOST_CORES) + 2;
        // The smallest chunks hold no group, so there is a reservation for one that is filled and one that is compressed.
        let groups = most.min(1 + most * Self::CHUNKS * host.chunk_bytes() / group_bytes);
        let kept = host.keep(group_bytes as u64 * 4 / 3);
        Some(CompressionMemory { groups, group_bytes, host: Arc::clone(host), _kept: kept, _loan: None })
    }

    /// Groups are written in order, so with one for each core the cores would often wait for the slowest.
    fn borrow_more(&mut self) {
        let loan = self.host.lend((self.groups * self.group_bytes) as u64);
        self.groups += loan.bytes() as usize / self.group_bytes;
        self._loan = Some(loan);
    }
}

/// Consecutive parts of blocks, which are compressed together.
#[derive(Default)]
struct RecordGroup {
    parts: Vec<(Arc<Vec<u8>>, Range<usize>)>,
    bytes: usize,
    /// For the index of a BGZF file: the records that end in the group.
    indexed: Vec<IndexedRecord>,
    trial: Option<Arc<LevelTrial>>,
}

impl RecordGroup {
    fn add(&mut self, block: &Arc<Vec<u8>>, range: Range<usize>) {
        self.bytes += range.len();
        self.parts.extend((!range.is_empty()).then(|| (Arc::clone(block), range)));
    }

    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(|(block, range)| &block[range.clone()])
    }

    fn into_bgzf(mut self) -> Result<CompressedGroup> {
        let compressed = bgzf::compress_group(self.parts(), self.trial.as_deref())?;
        bgzf::make_virtual(self.indexed.iter_mut().map(|record| &mut record.end_offset), self.bytes, &compressed);
        Ok(CompressedGroup::Bgzf(compressed, self.indexed))
    }
}

pub enum CompressedGroup {
    Bgzf(Vec<u8>, Vec<IndexedRecord>),
    Cram(CramSlice),
}

type WriteGroup<'a> = &'a mut dyn FnMut(CompressedGroup) -> Result<()>;

pub struct RecordCompressor {
    /// Present for CRAM. A group of BGZF has a fixed size.
    slice_rule: Option<SliceRule>,
    open: RecordGroup,
    /// The groups before the open one, and for sorted BGZF the trial that the last of them had.
    groups: u64,
    trial: Option<Arc<LevelTrial>>,
    is_sorted: bool,
    to_cores: Sender<Result<RecordGroup>>,
    from_cores: TryIter<CompressedGroup>,
    in_flight: usize,
    memory: CompressionMemory,
}

impl RecordCompressor {
    /// Makes BGZF unless it has an encoder for `cram`.
    pub fn new(cram: Option<CramEncoder>, is_sorted: bool, memory: CompressionMemory, monitor: Arc<Monitor>) -> Self {
        let slice_rule = cram.as_ref().map(|_| SliceRule::new(is_sorted));
        let (to_cores, groups) = channel();
        let from_cores = map_in_pool(Box::new(groups.into_iter()), 2 * (MOST_CORES + 2), move |group: RecordGroup| {
            monitor.time(Stage::Compress, || match &cram {
                Some(encoder) => encoder.encode(group.parts().flat_map(records)).map(CompressedGroup::Cram),
                None => group.into_bgzf(),
            })
        });
        RecordCompressor {
            slice_rule,
            open: RecordGroup::default(),
            groups: 0,
            trial: None,
            is_sorted,
            to_cores,
            from_cores,
            in_flight: 0,
            memory,
        }
    }

    fn write_oldest(&mut self, write: WriteGroup) -> Result<()> {
        self.in_flight -= 1;
        write(self.from_cores.next().expect("each group gives a result")?)
    }

    fn end_group(&mut self, write: WriteGroup) -> Result<()> {
        // Sorted records come only when the input has given its memory back.
        if self.is_sorted && self.groups == 0 {
            self.memory.borrow_more();
        }
        if self.in_flight == self.memory.groups {
            self.write_oldest(write)?;
        }
        if self.is_sorted && self.slice_rule.is_none() && self.groups.is_multiple_of(bgzf::GROUPS_PER_TRIAL) {
            self.trial = Some(LevelTrial::new(self.open.parts()).into());
        }
        self.open.trial = self.trial.clone();
        self.groups += 1;
        self.in_flight += 1;
        // The receiver is gone only if its thread did not start, and the results then hold the error.
        drop(self.to_cores.send(Ok(std::mem::take(&mut self.open))));
        Ok(())
    }

    /// Hands the groups that are ready to `write`, in order.
    pub fn push(&mut self, block: EncodedBlock, write: WriteGroup) -> Result<()> {
        let bytes = Arc::new(block.bytes);
        let mut start = 0;
        if self.slice_rule.is_some() {
            let mut end = 0;
            for record in block.records {
                let open_bytes = self.open.bytes + end - start;
                if self.slice_rule.as_mut().is_some_and(|rule| rule.ends_before(record.contig, open_bytes)) {
                    self.open.add(&bytes, std::mem::replace(&mut start, end)..end);
                    self.end_group(write)?;
                }
                end = record.end_offset as usize;
            }
            self.open.add(&bytes, start..end);
            return Ok(());
        }
        let mut records = block.records.into_iter().peekable();
        while start < bytes.len() {
            let end = bytes.len().min(start + bgzf::GROUP_BYTES - self.open.bytes);
            while let Some(mut record) = records.next_if(|record| record.end_offset <= end as u64) {
                record.end_offset = record.end_offset + self.open.bytes as u64 - start as u64;
                self.open.indexed.push(record);
            }
            self.open.add(&bytes, std::mem::replace(&mut start, end)..end);
            if self.open.bytes == bgzf::GROUP_BYTES {
                self.end_group(write)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, write: WriteGroup) -> Result<()> {
        if self.open.bytes > 0 {
            self.end_group(write)?;
        }
        (0..self.in_flight).try_for_each(|_| self.write_oldest(write))
    }
}
