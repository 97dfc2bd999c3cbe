//! Merges sorted runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use anyhow::Result;

use super::runs::{EntryFormat, EntryHandle, MemoryRun, Segment, handles_of};
use crate::support::helpers::prefetch;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

/// A loaded segment, and how many of its entries have been merged.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MergeCursor<K> {
    bytes: Arc<Vec<u8>>,
    handles: Vec<EntryHandle<K>>,
    taken: usize,
    /// The number of the last merged block that took an entry of it, and the segment's place among that block's sources.
    last_use: Option<(u64, usize)>,
}

/// A segment in the heap, which sorts by its next key and then by its place among all segments. No two have the same
/// place, so cursors are never compared. They are boxed so that the heap moves few bytes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenSegment<K> {
    key: K,
    number: usize,
    cursor: Box<MergeCursor<K>>,
}

/// Segments are needed in the order of their first keys, so all cores can load them ahead. The one thread that merges
/// reads only their keys, and the cores then copy the entries.
pub fn merge<F: EntryFormat>(runs: Vec<Vec<Segment<F::Key>>>, block_bytes: usize) -> TryIter<Vec<u8>> {
    let mut segments: Vec<_> = runs.into_iter().flatten().enumerate().collect();
    segments.sort_by_key(|(_, segment)| segment.first_key);
    let mut loaded = map_on_cores(Box::new(segments.into_iter().map(Ok)), |(number, segment)| {
        let key = segment.first_key;
        let bytes = Arc::new(segment.load::<F>()?);
        let handles = handles_of::<F>(&bytes, 0).collect::<Result<_>>()?;
        Ok(OpenSegment { key, number, cursor: Box::new(MergeCursor { bytes, handles, taken: 0, last_use: None }) })
    });
    let mut open = BinaryHeap::<Reverse<OpenSegment<F::Key>>>::new();
    let mut next = None;
    let mut blocks = 0;
    let merged = generate(move || {
        let mut merged = MemoryRun::default();
        blocks += 1;
        while merged.block_bytes < block_bytes {
            if next.is_none() {
                next = loaded.next().transpose()?;
            }
            if let Some(due) = next.take_if(|next| open.peek().is_none_or(|least| *next < least.0)) {
                open.push(Reverse(due));
                continue;
            }
            let Some(mut least) = open.peek_mut() else { break };
            let OpenSegment { key, cursor, .. } = &mut least.0;
            let block = cursor.last_use.filter(|last| last.0 == blocks).map_or(merged.blocks.len(), |last| last.1);
            if block == merged.blocks.len() {
                merged.blocks.push(Arc::clone(&cursor.bytes));
                cursor.last_use = Some((blocks, block));
            }
            let handle = cursor.handles[cursor.taken];
            prefetch(cursor.handles.as_ptr().wrapping_add(cursor.taken + 4));
            merged.block_bytes += handle.bytes as usize;
            merged.handles.push(EntryHandle { block, ..handle });
            cursor.taken += 1;
            match cursor.handles.get(cursor.taken) {
                Some(following) => *key = following.key,
                None => drop(PeekMut::pop(least)),
            }
        }
        Ok(Some(merged).filter(|merged| !merged.handles.is_empty()))
    });
    map_on_cores(merged, |merged| Ok(merged.gather(0..merged.handles.len())))
}
