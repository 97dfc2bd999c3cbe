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
struct MergeCursor<K> {
    bytes: Arc<Vec<u8>>,
    handles: Vec<EntryHandle<K>>,
    taken: usize,
    /// The number of the last merged block that took an entry of it, and the segment's place among that block's sources.
    last_use: Option<(u64, usize)>,
}

/// The order of a segment's next entry: its key, and then the segment's place among all segments.
type MergeOrder<K> = (K, usize);

/// Segments are needed in the order of their first keys, so all cores can load them ahead. The one thread that merges
/// reads only their keys, and the cores then copy the entries.
pub fn merge<F: EntryFormat>(runs: Vec<Vec<Segment<F::Key>>>, block_bytes: usize) -> TryIter<Vec<u8>> {
    let mut segments: Vec<_> = runs.into_iter().flatten().enumerate().collect();
    segments.sort_by_key(|(_, segment)| segment.first_key);
    let mut loaded = map_on_cores(Box::new(segments.into_iter().map(Ok)), |(number, segment)| {
        let order = (segment.first_key, number);
        let bytes = Arc::new(segment.load()?);
        let handles = handles_of::<F>(&bytes, 0).collect::<Result<_>>()?;
        Ok((order, Box::new(MergeCursor { bytes, handles, taken: 0, last_use: None })))
    });
    // The heap holds each open cursor's place in `cursors`.
    let mut open = BinaryHeap::<Reverse<(MergeOrder<F::Key>, usize)>>::new();
    let mut cursors: Vec<Option<Box<MergeCursor<F::Key>>>> = Vec::new();
    let mut free_places = Vec::new();
    let mut next = None;
    let mut blocks = 0;
    let merged = generate(move || {
        let mut merged = MemoryRun::default();
        blocks += 1;
        while merged.block_bytes < block_bytes {
            if next.is_none() {
                next = loaded.next().transpose()?;
            }
            if let Some((order, due)) = next.take_if(|next| open.peek().is_none_or(|least| next.0 < least.0.0)) {
                let place = free_places.pop().unwrap_or(cursors.len());
                cursors.resize_with(cursors.len().max(place + 1), || None);
                cursors[place] = Some(due);
                open.push(Reverse((order, place)));
                continue;
            }
            let Some(mut least) = open.peek_mut() else { break };
            let place = least.0.1;
            let cursor = cursors[place].as_mut().expect("it is open");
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
            if let Some(following) = cursor.handles.get(cursor.taken) {
                least.0.0.0 = following.key;
            } else {
                PeekMut::pop(least);
                cursors[place] = None;
                free_places.push(place);
            }
        }
        Ok(Some(merged).filter(|merged| !merged.handles.is_empty()))
    });
    map_on_cores(merged, |merged| Ok(merged.gather(0..merged.handles.len())))
}
