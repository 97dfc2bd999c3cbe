//! Super-blocks: the positions of several ranges' suffixes, found in one scan of a set on the host.

use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::kernels::{CoverView, TextView, position_of};
use super::workspace::BlockWorkspace;
use crate::gpu::Buffer;
use crate::sufsort::alphabet::{Alphabet, DnaSet};
use crate::sufsort::plan::{BucketRange, Selection};
use crate::sufsort::scan::scan;
use crate::sufsort::text::PackedText;
use crate::support::huge_pages::HugePageArray;
use crate::support::lock;

pub const BYTES_PER_SUFFIX: u64 = size_of::<u32>() as u64;

/// A set cut into chunks, within which a position fits in 32 bits.
#[derive(Clone, Copy)]
pub struct Chunks<'a> {
    pub set: PackedText<'a, DnaSet>,
    /// A whole number of words.
    pub symbols: u64,
}

impl Chunks<'_> {
    pub fn count(&self) -> usize {
        self.set.length.div_ceil(self.symbols) as usize
    }

    pub fn start(&self, chunk: usize) -> u64 {
        chunk as u64 * self.symbols
    }

    fn words(&self, chunk: usize) -> Range<usize> {
        (self.start(chunk) / DnaSet::PER_WORD) as usize
            ..self.start(chunk + 1).min(self.set.length).div_ceil(DnaSet::PER_WORD) as usize
    }

    /// Calls `found` with the offset in `chunk` of each suffix in the selected buckets.
    pub fn scan(&self, chunk: usize, selection: &Selection, mut found: impl FnMut(u32)) {
        let start = self.start(chunk);
        scan(self.set, selection, self.words(chunk), &|_| u32::MAX, move |position| found((position - start) as u32));
    }
}

/// For each chunk, a list of offsets for each bucket range. The offsets of equal suffixes ascend.
pub struct SuperBlock {
    ranges: Vec<BucketRange>,
    /// Reused for every super-block, because faulting in fresh memory takes longer than filling it.
    offsets: HugePageArray<u32>,
    /// For each chunk, where each of its lists starts, and where the last ends.
    starts: Vec<Vec<usize>>,
}

/// What is left of a super-block's memory, and where that starts.
struct ListArena<'a>(Mutex<(usize, &'a mut [u32])>);

impl<'a> ListArena<'a> {
    /// Gives the starts and the memory of lists with these lengths.
    fn take(&self, lengths: impl Iterator<Item = usize>) -> Result<(Vec<usize>, Vec<&'a mut [u32]>)> {
        let (used, rest) = &mut *lock(&self.0);
        let mut starts = vec![*used];
        let list = |length| {
            *used += length;
            starts.push(*used);
            rest.split_off_mut(..length).context("the bucketer gained suffixes; check the device, and report this")
        };
        let lists = lengths.map(list).collect::<Result<_>>()?;
        Ok((starts, lists))
    }
}

fn selection_of(ranges: &[BucketRange]) -> Selection {
    Selection::buckets(ranges[0].buckets.start, ranges[ranges.len() - 1].buckets.end)
}

impl SuperBlock {
    pub fn with_room_for(suffixes: u64) -> Result<SuperBlock> {
        Ok(SuperBlock {
            ranges: Vec::new(),
            offsets: HugePageArray::zeroed(suffixes.max(1) as usize)?,
            starts: Vec::new(),
        })
    }

    /// The host bucketer: each thread scans whole chunks.
    pub fn list_on_host(&mut self, chunks: Chunks, ranges: &[BucketRange]) -> Result<()> {
        let arena = ListArena((0, &mut self.offsets[..]).into());
        // Another GPU's ranges may lie between these; they go to a list of their own that is dropped.
        let range_of = |index| {
            let bucket = DnaSet::bucket_at_index(index);
            let range = ranges.partition_point(|range| range.buckets.end <= bucket);
            ranges.get(range).filter(|range| range.buckets.contains(&bucket)).map_or(ranges.len(), |_| range) as u32
        };
        let range_of: Vec<u32> = (0..DnaSet::TABLE_SIZE).into_par_iter().map(range_of).collect();
        let list_chunk = |lists: &mut Vec<Vec<u32>>, chunk| {
            lists.iter_mut().for_each(Vec::clear);
            let (set, start, range_of, own) = (chunks.set, chunks.start(chunk), &range_of[..], &mut lists[..]);
            chunks.scan(chunk, &selection_of(ranges), move |offset| {
                let bucket = DnaSet::bucket(set.window(start + u64::from(offset)));
                own[range_of[DnaSet::table_index(bucket)] as usize].push(offset);
            });
            let (starts, targets) = arena.take(lists[..ranges.len()].iter().map(Vec::len))?;
            targets.into_iter().zip(lists).for_each(|(target, list)| target.copy_from_slice(list));
            Ok(starts)
        };
        let starts = (0..chunks.count()).into_par_iter().map_init(|| vec![Vec::new(); ranges.len() + 1], list_chunk);
        self.starts = starts.collect::<Result<_>>()?;
        self.ranges = ranges.to_vec();
        Ok(())
    }

    /// The device bucketer: each chunk goes into `buffer`, and its suffixes come back sorted by bucket.
    pub fn list_on_device(
        &mut self,
        chunks: Chunks,
        ranges: &[BucketRange],
        work: &mut BlockWorkspace,
        buffer: &Buffer<u64>,
    ) -> Result<()> {
        let arena = ListArena((0, &mut self.offsets[..]).into());
        let list_chunk = |chunk| {
            let words = chunks.words(chunk);
            let start = chunks.start(chunk);
            work.stream.upload_large(buffer, 0, &chunks.set.words[words.start..words.end + 2])?;
            let view = TextView::whole(buffer.pointer(), chunks.symbols.min(chunks.set.length - start));
            let count = work.collect(view, CoverView::default(), selection_of(ranges))?;
            // The bucket is the top bytes of the key.
            work.pairs.sort_by_bytes(&work.stream, count, 8 - DnaSet::BUCKET_BITS / 8..8)?;
            let items = work.stream.download(&work.pairs.values[0], 0..count as usize)?;
            let before = |bucket| {
                items.partition_point(|&item| DnaSet::bucket(chunks.set.key(start + position_of(item))) < bucket)
            };
            let parts: Vec<_> =
                ranges.iter().map(|range| &items[before(range.buckets.start)..before(range.buckets.end)]).collect();
            let (starts, targets) = arena.take(parts.iter().map(|part| part.len()))?;
            for (offset, &item) in targets.into_iter().flatten().zip(parts.into_iter().flatten()) {
                *offset = position_of(item) as u32;
            }
            Ok(starts)
        };
        self.starts = (0..chunks.count()).map(list_chunk).collect::<Result<_>>()?;
        self.ranges = ranges.to_vec();
        Ok(())
    }

    /// Each chunk's offsets in the range that starts at `bucket`, if that range is here.
    pub fn offsets(&self, bucket: u64) -> Option<Vec<&[u32]>> {
        let range = self.ranges.iter().position(|range| range.buckets.start == bucket)?;
        Some(self.starts.iter().map(|starts| &self.offsets[starts[range]..starts[range + 1]]).collect())
    }
}

/// The positions of a block's suffixes, by slot. They stay in their chunks' lists, because copying them into one array
/// would take a ninth of the sort's time.
pub struct SlotPositions<'a> {
    chunks: Chunks<'a>,
    lists: Vec<&'a [u32]>,
    /// The slots before each chunk's, and then all slots.
    earlier: Vec<usize>,
}

impl<'a> SlotPositions<'a> {
    pub fn new(chunks: Chunks<'a>, lists: Vec<&'a [u32]>) -> Self {
        let mut earlier = vec![0];
        lists.iter().for_each(|list| earlier.push(earlier[earlier.len() - 1] + list.len()));
        SlotPositions { chunks, lists, earlier }
    }

    pub fn count(&self) -> usize {
        self.earlier[self.lists.len()]
    }

    fn chunk_of(&self, slot: usize) -> usize {
        self.earlier.partition_point(|&earlier| earlier <= slot) - 1
    }

    pub fn get(&self, slot: usize) -> u64 {
        let chunk = self.chunk_of(slot);
        self.chunks.start(chunk) + u64::from(self.lists[chunk][slot - self.earlier[chunk]])
    }

    /// Replaces `positions` with those of the `slots`, as far as there are any.
    pub fn copy(&self, slots: Range<usize>, positions: &mut Vec<u64>) {
        positions.clear();
        for chunk in (self.chunk_of(slots.start)..self.lists.len()).take_while(|&chunk| self.earlier[chunk] < slots.end)
        {
            let (list, start) = (self.lists[chunk], self.chunks.start(chunk));
            let [first, end] =
                [slots.start, slots.end].map(|slot| slot.saturating_sub(self.earlier[chunk]).min(list.len()));
            positions.extend(list[first..end].iter().map(|&offset| start + u64::from(offset)));
        }
    }
}
