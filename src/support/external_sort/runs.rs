//! Sorted runs of entries, in memory or spilled, and the segments that they are cut into.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::support::figures::Stage;
use crate::support::helpers::{prefetch, prefetch_behind};
use crate::support::monitor::Monitor;
use crate::support::spill::{Column, Spill, Spilled};

pub trait SortKey: Copy + Ord + Default + Send + Sync + 'static {}

impl SortKey for u64 {}
impl SortKey for (u64, u64) {}

/// How entries, which stand one after another in blocks of bytes, are told apart and ordered.
pub trait EntryFormat: 'static {
    type Key: SortKey;

    /// The key and the length of the entry that `bytes` start with.
    fn key_and_length(bytes: &[u8]) -> (Self::Key, usize);

    /// Some entries as they are spilled.
    fn split(entries: &[u8]) -> Vec<Column<'_>> {
        vec![Column::of_rows(entries)]
    }

    /// The entries from what `split` gave, joined.
    fn join(columns: Vec<u8>) -> Vec<u8> {
        columns
    }
}

/// An entry's key, and where it is in its run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryHandle<K> {
    pub key: K,
    pub block: usize,
    pub offset: u32,
    pub bytes: u32,
}

/// The handles of the entries in `block`, which has this `number`.
pub fn handles_of<F: EntryFormat>(block: &[u8], number: usize) -> impl Iterator<Item = Result<EntryHandle<F::Key>>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (offset, (key, bytes)) = (end < block.len()).then(|| (end, F::key_and_length(&block[end..])))?;
        end += bytes;
        prefetch_behind(&block[offset..end]);
        Some(offset.try_into().map(|offset| EntryHandle { key, block: number, offset, bytes: bytes as u32 }))
    })
    .map(|handle| Ok(handle?))
}

#[derive(Default)]
pub struct MemoryRun<K> {
    pub blocks: Vec<Arc<Vec<u8>>>,
    pub handles: Vec<EntryHandle<K>>,
    pub block_bytes: usize,
}

impl<K: SortKey> MemoryRun<K> {
    pub fn gather(&self, range: Range<usize>) -> Vec<u8> {
        let handles = &self.handles[range];
        let bytes_of =
            |handle: &EntryHandle<K>| &self.blocks[handle.block][handle.offset as usize..][..handle.bytes as usize];
        let mut segment = Vec::with_capacity(handles.iter().map(|handle| handle.bytes as usize).sum());
        for (index, handle) in handles.iter().enumerate() {
            let later = handles.get(index + 4).map_or(&[][..], bytes_of);
            later.iter().step_by(64).take(8).for_each(|byte| prefetch(byte));
            segment.extend_from_slice(bytes_of(handle));
        }
        segment
    }

    pub fn into_segments(mut self, segment_bytes: usize, monitor: &Monitor) -> Vec<Segment<K>> {
        monitor.time(Stage::SortRecords, || self.handles.par_sort_unstable());
        let run = Arc::new(self);
        let mut segments = Vec::new();
        let mut start = 0;
        let mut bytes = 0;
        for (end, handle) in (1..).zip(&run.handles) {
            bytes += handle.bytes as usize;
            if bytes >= segment_bytes || end == run.handles.len() {
                segments.push(Segment {
                    first_key: run.handles[start].key,
                    storage: SegmentStorage::Memory(Arc::clone(&run), start..end),
                });
                start = end;
                bytes = 0;
            }
        }
        segments
    }
}

enum SegmentStorage<K> {
    Memory(Arc<MemoryRun<K>>, Range<usize>),
    File(Spilled),
}

/// Some consecutive entries of a sorted run.
pub struct Segment<K> {
    pub first_key: K,
    storage: SegmentStorage<K>,
}

impl<K: SortKey> Segment<K> {
    pub fn load<F: EntryFormat<Key = K>>(self) -> Result<Vec<u8>> {
        match self.storage {
            SegmentStorage::Memory(run, range) => Ok(run.gather(range)),
            SegmentStorage::File(spilled) => spilled.load().map(F::join),
        }
    }

    pub fn spilled<F: EntryFormat<Key = K>>(bytes: &[u8], spill: &Arc<Spill>) -> Result<Self> {
        let storage = SegmentStorage::File(spill.store_columns(&F::split(bytes))?);
        Ok(Segment { first_key: F::key_and_length(bytes).0, storage })
    }
}
