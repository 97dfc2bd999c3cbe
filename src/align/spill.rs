//! Temporary files for the stacks and the hits that do not fit in the host budget. The files have no names, so nothing
//! is left of them however the run ends.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use bytemuck::{CheckedBitPattern, NoUninit, cast_slice, checked};
use memmap2::Mmap;

use crate::support::mapped;

fn failure() -> String {
    format!(
        "cannot keep a temporary file in {} for what the search has no memory for; free some space there, set TMPDIR, or raise --host-memory",
        std::env::temp_dir().display()
    )
}

fn created(file: &mut Option<File>) -> Result<&mut File> {
    match file {
        Some(file) => Ok(file),
        missing => Ok(missing.insert(tempfile::tempfile().with_context(failure)?)),
    }
}

/// The items in a segment of a `SegmentFile`, and the bytes that it has for them.
pub const SEGMENT_ITEMS: usize = 1024;
const SEGMENT_BYTES: u64 = 32 << 10;

/// Where `SEGMENT_ITEMS` items lie in a `SegmentFile`.
#[derive(Clone, Copy)]
struct FileSegment(u64);

/// Holds segments that come and go in any order. It is created when the first is stored.
#[derive(Default)]
struct SegmentFile {
    file: Option<File>,
    segments: u64,
    free: Vec<FileSegment>,
}

impl SegmentFile {
    fn store<T: NoUninit>(&mut self, items: &[T; SEGMENT_ITEMS]) -> Result<FileSegment> {
        const { assert!((SEGMENT_ITEMS * size_of::<T>()) as u64 <= SEGMENT_BYTES) };
        let segment = self.free.pop().unwrap_or_else(|| {
            self.segments += 1;
            FileSegment((self.segments - 1) * SEGMENT_BYTES)
        });
        created(&mut self.file)?.write_all_at(cast_slice(items), segment.0).with_context(failure)?;
        Ok(segment)
    }

    /// `T` is the type that was stored.
    fn load<T: CheckedBitPattern>(&self, segment: FileSegment) -> Result<Vec<T>> {
        let mut bytes = vec![0; SEGMENT_ITEMS * size_of::<T>()];
        let file = self.file.as_ref().expect("the segment was stored");
        file.read_exact_at(&mut bytes, segment.0).with_context(failure)?;
        Ok(bytes.chunks(size_of::<T>()).map(checked::pod_read_unaligned).collect())
    }

    /// Lets another segment take its place.
    fn discard(&mut self, segment: FileSegment) {
        self.free.push(segment);
    }
}

/// The parts of one read's search that were moved to a file: the bottom of each stack, and hits.
///
/// The search cannot stop for an error while it pops, so a failure to read is kept, and `into_hits` reports it.
#[derive(Default)]
pub struct SpilledSearch {
    file: SegmentFile,
    stacks: Vec<Vec<FileSegment>>,
    hits: Vec<FileSegment>,
    failure: Option<anyhow::Error>,
}

impl SpilledSearch {
    /// Moves the whole segments of `items[movable]` to the file, and gives them in order.
    fn store<T: NoUninit>(&mut self, items: &mut Vec<T>, movable: Range<usize>) -> Result<Vec<FileSegment>> {
        let segments = items[movable.clone()].as_chunks().0.iter().map(|segment| self.file.store(segment));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        items.drain(movable.start..movable.start + segments.len() * SEGMENT_ITEMS);
        items.shrink_to_fit();
        Ok(segments)
    }

    /// Each stack keeps at least its top entry, so a stack that has not been popped looks empty only if it is.
    pub fn store_stacks<T: NoUninit>(&mut self, stacks: &mut [Vec<T>]) -> Result<()> {
        self.stacks.resize_with(stacks.len(), Vec::new);
        for (score, stack) in stacks.iter_mut().enumerate() {
            let segments = self.store(stack, 0..stack.len().saturating_sub(1))?;
            self.stacks[score].extend(segments);
        }
        Ok(())
    }

    /// `hits` keeps at least its first. The stored hits belong between that and the others that it keeps.
    pub fn store_hits<T: NoUninit>(&mut self, hits: &mut Vec<T>) -> Result<()> {
        let segments = self.store(hits, hits.len().min(1)..hits.len())?;
        self.hits.extend(segments);
        Ok(())
    }

    /// Takes the top segment of the stack of `score`. It is empty if none is stored.
    #[cold]
    pub fn reload_stack<T: CheckedBitPattern>(&mut self, score: usize) -> Vec<T> {
        let Some(segment) = self.stacks.get_mut(score).and_then(Vec::pop) else { return Vec::new() };
        self.file.discard(segment);
        self.file.load(segment).map_err(|error| self.failure = Some(error)).unwrap_or_default()
    }

    #[cold]
    pub fn has_hit<T: CheckedBitPattern>(&mut self, is_wanted: impl Fn(&T) -> bool) -> bool {
        self.hits.iter().any(|&segment| {
            let hits = self.file.load(segment).map_err(|error| self.failure = Some(error));
            hits.unwrap_or_default().iter().any(&is_wanted)
        })
    }

    /// Passes the stored hits to `take`, in order.
    pub fn into_hits<T: CheckedBitPattern>(self, mut take: impl FnMut(&[T])) -> Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        self.hits.iter().try_for_each(|&segment| self.file.load(segment).map(|hits| take(&hits)))
    }
}

/// A list that is written once, in order, and then read at random.
#[derive(Default)]
pub struct ListFile(Option<File>);

impl ListFile {
    pub fn append<T: NoUninit>(&mut self, items: &[T]) -> Result<()> {
        created(&mut self.0)?.write_all(cast_slice(items)).with_context(failure)
    }

    pub fn map(mut self) -> Result<MappedList> {
        // SAFETY: no other process can open the file, and this one no longer writes to it.
        let bytes = unsafe { Mmap::map(&*created(&mut self.0)?) }.with_context(failure)?;
        Ok(MappedList { bytes, touched: 0.into() })
    }
}

pub struct MappedList {
    bytes: Mmap,
    /// The bytes that were read since the pages were last released.
    touched: AtomicUsize,
}

impl MappedList {
    /// `T` is the type that was stored. Pages that were read go back to the system's cache now and then, so that the
    /// process does not grow to the size of the list.
    pub fn get<T: CheckedBitPattern>(&self, items: Range<usize>) -> &[T] {
        const PAGE_BYTES: usize = 4096;
        const MOST_RESIDENT_BYTES: usize = 1 << 20;
        let bytes = &self.bytes[items.start * size_of::<T>()..items.end * size_of::<T>()];
        if self.touched.fetch_add(bytes.len().max(PAGE_BYTES), Relaxed) > MOST_RESIDENT_BYTES {
            self.touched.store(0, Relaxed);
            // SAFETY: a file is behind the map.
            unsafe { mapped::release(&self.bytes) };
        }
        checked::cast_slice(bytes)
    }
}
