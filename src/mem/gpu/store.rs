//! Memory on a GPU in which chunks' regions wait between `find` and `finish`. They are most of the bytes that would
//! otherwise cross the bus.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::gpu::{Buffer, Gpu, Stream};
use crate::mem::chunk::{Lists, Span};
use crate::mem::region::Region;
use crate::support::lock;

pub struct RegionStore {
    pub regions: Buffer<Region>,
    /// The ranges in use, in order.
    taken: Mutex<Vec<Range<usize>>>,
}

/// The regions of one launch. Dropping them frees their range.
pub struct StoredRegions {
    pub store: Arc<RegionStore>,
    pub range: Range<usize>,
}

impl RegionStore {
    pub fn new(gpu: &Arc<Gpu>, bytes: u64) -> Result<Arc<RegionStore>> {
        Ok(Arc::new(RegionStore {
            regions: gpu.allocate(bytes as usize / size_of::<Region>())?,
            taken: Mutex::default(),
        }))
    }

    /// The first free range of `count` regions. An empty one takes no room, and so is not given out.
    pub fn take(self: &Arc<Self>, count: usize) -> Option<StoredRegions> {
        let mut taken = lock(&self.taken);
        let starts = [0].into_iter().chain(taken.iter().map(|range| range.end));
        let ends = taken.iter().map(|range| range.start).chain([self.regions.len()]);
        let (place, (start, _)) =
            starts.zip(ends).enumerate().find(|(_, (start, end))| (1..=end - start).contains(&count))?;
        taken.insert(place, start..start + count);
        Some(StoredRegions { store: Arc::clone(self), range: start..start + count })
    }
}

impl Drop for StoredRegions {
    fn drop(&mut self) {
        lock(&self.store.taken).retain(|range| *range != self.range);
    }
}

/// Downloads the lists whose `spans` lie in the `stored` ranges.
pub fn fetch(stream: &mut Stream, stored: &[StoredRegions], spans: &[Span]) -> Result<Lists<Region>> {
    let mut items = Vec::with_capacity(stored.iter().map(|part| part.range.len()).sum());
    // Where each range starts in the store, and among the items.
    let mut starts = Vec::new();
    for StoredRegions { store, range } in stored {
        starts.push((range.start as u32, items.len() as u32));
        stream.download_with(&store.regions, range.clone(), |piece| items.extend_from_slice(piece))?;
    }
    starts.sort_unstable();
    let moved = |&span: &Span| match starts[..starts.partition_point(|own| own.0 <= span.start)].last() {
        Some((in_store, in_items)) if span.length > 0 => Span { start: span.start - in_store + in_items, ..span },
        _ => Span::default(),
    };
    Ok(Lists { spans: spans.iter().map(moved).collect(), items })
}
