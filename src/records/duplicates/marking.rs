//! Holds sorted blocks back until a rule can judge their records.
//!
//! A verdict depends only on the records within some bases of its own. So each batch of blocks is judged afresh, with that
//! context on both sides, and the result does not depend on where blocks or batches end.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::batch::{BlockExtent, Neighbourhood, Verdict, Verdicts};
use super::held_blocks::HeldBlocks;
use super::rule::NeighbourhoodRule;
use crate::records::entry::UNPLACED;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

/// A batch spans about this many contexts or more, so that few records are judged twice.
const CONTEXTS_IN_BATCH: u64 = 8;
/// Where memory allows, a batch has this many blocks, and so many cores judge a part of it each.
const BLOCKS_IN_BATCH: usize = 16;
const MOST_PARTS: usize = 8;

/// The memory of each buffer, in bytes. More would save passes and temporary files, and change no verdict.
#[derive(Clone, Copy, Debug)]
pub struct MarkingMemory {
    pub waiting_blocks: usize,
    pub verdicts: usize,
    /// The rule's own.
    pub table: usize,
    pub list: usize,
}

impl MarkingMemory {
    pub fn within(bytes: usize) -> MarkingMemory {
        MarkingMemory { waiting_blocks: bytes / 2, verdicts: bytes / 16, table: bytes / 8 * 3, list: bytes / 16 }
    }
}

/// Sorted entries. Those past the end of `verdicts` are originals.
pub struct JudgedBlock {
    pub entries: Arc<Vec<u8>>,
    pub verdicts: Vec<Verdict>,
}

struct Marker {
    input: std::iter::Fuse<TryIter<(BlockExtent, Vec<u8>)>>,
    rule: Arc<dyn NeighbourhoodRule>,
    context: u64,
    memory: MarkingMemory,
    monitor: Arc<Monitor>,
    blocks: HeldBlocks,
    extents: VecDeque<BlockExtent>,
    /// How many of the held blocks have been passed on, and are kept only as context.
    passed_on: usize,
    /// The records that have been read, and the coordinate of the last. It is `UNPLACED` at the end of the input.
    records: u64,
    frontier: u64,
    /// Those of the current batch.
    verdicts: Verdicts,
}

impl Marker {
    /// Holds another block, if there is one.
    fn read_block(&mut self) -> Result<bool> {
        let Some((mut extent, bytes)) = self.input.next().transpose()? else {
            self.frontier = UNPLACED;
            return Ok(false);
        };
        extent.first_number = self.records;
        self.extents.push_back(extent);
        self.records += extent.records as u64;
        self.frontier = extent.last_coordinate;
        self.blocks.push_back(bytes).map(|()| true)
    }

    /// Whether all records have been read that lie up to so many `contexts` behind a block.
    fn has_read_past(&self, extent: &BlockExtent, contexts: u64) -> bool {
        self.frontier >= UNPLACED || self.frontier > extent.last_coordinate + contexts * self.context
    }

    fn drop_distant_context(&mut self) {
        let next = self.extents.get(self.passed_on).map_or(self.frontier, |next| next.first_coordinate);
        while self.passed_on > 0 && (next >= UNPLACED || self.extents[0].last_coordinate + self.context < next) {
            self.blocks.pop_front();
            self.extents.pop_front();
            self.passed_on -= 1;
        }
    }

    /// Fills in the verdicts of at least one block, if any is left.
    fn judge_batch(&mut self) -> Result<bool> {
        self.drop_distant_context();
        while self.extents.get(self.passed_on).is_none_or(|first| !self.has_read_past(first, CONTEXTS_IN_BATCH))
            && self.read_block()?
        {}
        let parts = rayon::current_num_threads().min(MOST_PARTS);
        let wanted = self.passed_on + BLOCKS_IN_BATCH * parts / MOST_PARTS;
        while self.extents.len() <= wanted
            && self.blocks.free_bytes() > self.memory.waiting_blocks / 2
            && self.read_block()?
        {}
        let Some(&first) = self.extents.get(self.passed_on) else { return Ok(false) };
        let records_through = |last: &BlockExtent| (last.first_number - first.first_number) as usize + last.records;
        // The parts' verdicts are copied into one list.
        let can_join =
            |own: &&BlockExtent| self.has_read_past(own, 1) && 2 * records_through(own) <= self.memory.verdicts;
        let joined = self.extents.range(self.passed_on..).take_while(can_join).count().max(1);
        let batch: Vec<BlockExtent> = self.extents.range(self.passed_on..).take(joined).copied().collect();
        // In a pile every part would judge the same records, each with a smaller table.
        let contexts = (batch[joined - 1].last_coordinate - first.first_coordinate) / self.context.max(1);
        let parts = parts.min(joined).min((contexts / CONTEXTS_IN_BATCH) as usize).max(1);
        let (blocks, extents, rule, monitor) = (&self.blocks, &self.extents, &self.rule, &*self.monitor);
        let (context, memory) = (self.context, self.memory);
        let judge = |part: &[BlockExtent]| {
            let (first, last) = (part[0], part[part.len() - 1]);
            let list = vec![Verdict::Original; part.iter().map(|extent| extent.records).sum()];
            let mut verdicts = Verdicts { first_number: first.first_number, list };
            if first.first_coordinate < UNPLACED {
                let end = (last.last_coordinate + context).min(UNPLACED - 1);
                let coordinates = first.first_coordinate.saturating_sub(context)..=end;
                let [table_bytes, list_bytes] = [memory.table, memory.list].map(|bytes| bytes / parts);
                let records = Neighbourhood { blocks, extents, coordinates, table_bytes, list_bytes, monitor };
                monitor.time(Stage::MarkDuplicates, || rule.judge(&records, &mut verdicts))?;
            }
            Ok(verdicts.list)
        };
        self.verdicts = Verdicts { first_number: first.first_number, list: Vec::new() };
        let lists: Vec<Vec<Verdict>> = batch.par_chunks(joined.div_ceil(parts)).map(judge).collect::<Result<_>>()?;
        self.verdicts.list = lists.concat();
        Ok(true)
    }

    fn next(&mut self) -> Result<Option<JudgedBlock>> {
        let judged = self.verdicts.first_number + self.verdicts.list.len() as u64;
        if self.extents.get(self.passed_on).is_none_or(|next| next.first_number >= judged) && !self.judge_batch()? {
            return Ok(None);
        }
        let BlockExtent { first_number, records, .. } = self.extents[self.passed_on];
        let verdicts = self.verdicts.list[(first_number - self.verdicts.first_number) as usize..][..records].into();
        let entries = self.blocks.load(self.passed_on)?;
        self.passed_on += 1;
        Ok(Some(JudgedBlock { entries, verdicts }))
    }
}

/// Gives each of the `sorted` blocks, of which none is empty, its verdicts. Temporary files go into `folder`.
pub fn with_verdicts(
    sorted: TryIter<Vec<u8>>,
    rule: Arc<dyn NeighbourhoodRule>,
    longest_offset: u32,
    memory: MarkingMemory,
    folder: PathBuf,
    monitor: Arc<Monitor>,
) -> TryIter<JudgedBlock> {
    let context = rule.context_bases(longest_offset.into());
    let mut marker = Marker {
        // Every later stage waits for the marker's one thread, so that thread looks at no record.
        input: map_on_cores(sorted, move |block| Ok((BlockExtent::of(&block, context), block))).fuse(),
        context,
        rule,
        memory,
        monitor,
        blocks: HeldBlocks::new(memory.waiting_blocks, folder),
        extents: VecDeque::new(),
        passed_on: 0,
        records: 0,
        frontier: 0,
        verdicts: Verdicts { first_number: 0, list: Vec::new() },
    };
    generate(move || marker.next())
}
