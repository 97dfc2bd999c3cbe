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
    /// Calls `visit` with each record and its number, for as long as it returns true. Tells whether it always did.
    pub fn all(&self, mut visit: impl FnMut(u64, &SortEntry) -> Result<bool>) -> Result<bool> {
        let (start, end) = (*self.coordinates.start(), *self.coordinates.end());
        for (index, extent) in self.extents.iter().enumerate() {
            if extent.last_coordinate < start || extent.first_coordinate > end {
                continue;
            }
            let bytes = self.blocks.load(index)?;
            let numbered = (extent.first_number..).zip(entries(&bytes));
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
