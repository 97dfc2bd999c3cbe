//! What a rule is given at a time: a stretch of sorted records, and the verdicts to fill in.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::held_blocks::HeldBlocks;
use crate::records::entry::{SortEntry, entries};
use crate::support::monitor::Monitor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Original,
    Duplicate,
    Optical,
}

/// The verdicts of consecutive records, which are numbered in the order of the sort.
pub struct Verdicts {
    pub first_number: u64,
    pub list: Vec<Verdict>,
}

impl Verdicts {
    /// The verdict of the record with that number, unless the record is only context.
    #[inline]
    fn get_mut(&mut self, number: u64) -> Option<&mut Verdict> {
        self.list.get_mut(number.checked_sub(self.first_number)? as usize)
    }

    #[inline]
    pub fn raise(&mut self, number: u64, verdict: Verdict) {
        if let Some(own) = self.get_mut(number) {
            *own = verdict.max(*own);
        }
    }

    /// Calls a record optical if it is a duplicate. An original stays one.
    pub fn make_optical(&mut self, number: u64) {
        if let Some(own @ Verdict::Duplicate) = self.get_mut(number) {
            *own = Verdict::Optical;
        }
    }
}

/// Which records a block of sorted entries holds.
#[derive(Clone, Copy)]
pub struct BlockExtent {
    pub first_number: u64,
    pub records: usize,
    pub first_coordinate: u64,
    pub last_coordinate: u64,
    /// The records that are too far from the block's end to be context for later blocks, and their bytes.
    distant_records: usize,
    distant_bytes: usize,
    /// All of those lie before this coordinate.
    context_start: u64,
}

impl BlockExtent {
    /// Of a block that is not empty. Its first record gets the number 0.
    pub fn of(block: &[u8], context: u64) -> BlockExtent {
        let offset_of = |entry: &SortEntry| entry.bytes.as_ptr().addr() - block.as_ptr().addr();
        let places: Vec<_> = entries(block).map(|entry| (entry.coordinate(), offset_of(&entry))).collect();
        let [first_coordinate, last_coordinate] = [places[0].0, places[places.len() - 1].0];
        let context_start = last_coordinate.saturating_sub(context);
        let distant_records = places.partition_point(|place| place.0 < context_start);
        BlockExtent {
            first_number: 0,
            records: places.len(),
            first_coordinate,
            last_coordinate,
            distant_records,
            distant_bytes: places[distant_records].1,
            context_start,
        }
    }
}

/// The sorted records in a range of coordinates. There may be any number, so they are read from disk if need be.
pub struct Neighbourhood<'a> {
    pub(super) blocks: &'a HeldBlocks,
    pub(super) extents: &'a VecDeque<BlockExtent>,
    pub(super) coordinates: RangeInclusive<u64>,
    /// The memory that the rule may take for one hash table at a time, and for the blocks of a `new_list`.
    pub table_bytes: usize,
    pub(super) list_bytes: usize,
    pub monitor: &'a Monitor,
}

impl Neighbourhood<'_> {
    /// The place and the extent of each block that may hold some of the records.
    fn overlapping(&self) -> impl Iterator<Item = (usize, &BlockExtent)> {
        let (start, end) = (*self.coordinates.start(), *self.coordinates.end());
        let overlaps = move |extent: &BlockExtent| extent.last_coordinate >= start && extent.first_coordinate <= end;
        self.extents.iter().enumerate().filter(move |(_, extent)| overlaps(extent))
    }

    /// An upper bound on the number of records.
    pub fn most_records(&self) -> usize {
        self.overlapping().map(|(_, extent)| extent.records).sum()
    }

    /// Calls `visit` with each record and its number, for as long as it returns true. Tells whether it always did.
    pub fn all(&self, mut visit: impl FnMut(u64, &SortEntry) -> Result<bool>) -> Result<bool> {
        let (start, end) = (*self.coordinates.start(), *self.coordinates.end());
        for (index, extent) in self.overlapping() {
            let bytes = self.blocks.load(index)?;
            let (skipped, offset) =
                if start >= extent.context_start { (extent.distant_records, extent.distant_bytes) } else { (0, 0) };
            let numbered = (extent.first_number + skipped as u64..).zip(entries(&bytes[offset..]));
            let from_start = numbered.skip_while(|(_, entry)| entry.coordinate() < start);
            for (number, entry) in from_start.take_while(|(_, entry)| entry.coordinate() <= end) {
                if !visit(number, &entry)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Room for a list of any length, and a good size for its blocks.
    pub fn new_list(&self) -> (HeldBlocks, usize) {
        let block_bytes = (self.list_bytes / 4).min(256 << 10);
        // One block is being filled or read beside those that are held, and one is its compressed copy.
        (HeldBlocks::new(self.list_bytes - 2 * block_bytes, self.blocks.folder.clone()), block_bytes)
    }
}
