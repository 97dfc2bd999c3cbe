//! Gathers entries into runs, and spills all but the last.

use std::sync::Arc;

use anyhow::Result;

use super::merge::merge;
use super::runs::{EntryFormat, MemoryRun, Segment, handles_of};
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, ahead, map_on_cores};
use crate::support::spill::Spill;

/// The sizes of a sort, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct SortSizes {
    /// The sort holds two runs: one is spilled while the next is filled.
    pub run: usize,
    /// A merge holds one segment of each of its runs, and the one before that until its entries have been copied.
    pub segment: usize,
    pub runs_in_merge: usize,
    pub output_block: usize,
}

impl SortSizes {
    /// Sizes with which a merge takes no more memory than a run.
    pub fn new(run: usize, output_block: usize) -> SortSizes {
        let segment = output_block.min(256 << 10);
        SortSizes { run, segment, runs_in_merge: (run / segment / 3).max(2), output_block }
    }
}

/// A run's memory counts the capacity of its blocks, so one that is far from full is copied. The sorter has one thread for
/// that, so whoever makes blocks on many should call this first.
pub fn without_slack(block: Vec<u8>) -> Vec<u8> {
    if block.len() < block.capacity() / 4 * 3 { block.as_slice().into() } else { block }
}

pub struct ExternalSorter<F: EntryFormat> {
    sizes: SortSizes,
    spill: Arc<Spill>,
    filling: MemoryRun<F::Key>,
    spilling: Option<TryIter<Vec<Segment<F::Key>>>>,
    spilled: Vec<Vec<Segment<F::Key>>>,
    pub entries: u64,
    monitor: Arc<Monitor>,
}

impl<F: EntryFormat> ExternalSorter<F> {
    pub fn new(sizes: SortSizes, spill: Arc<Spill>, monitor: Arc<Monitor>) -> Self {
        monitor.add(Count::Spills, 0);
        ExternalSorter {
            sizes,
            spill,
            filling: MemoryRun::default(),
            spilling: None,
            spilled: Vec::new(),
            entries: 0,
            monitor,
        }
    }

    pub fn push(&mut self, block: Vec<u8>) -> Result<()> {
        // The list of handles doubles as it grows.
        if self.filling.block_bytes + 2 * size_of_val(&self.filling.handles[..]) >= self.sizes.run {
            self.start_spilling()?;
        }
        let run = &mut self.filling;
        for handle in handles_of::<F>(&block, run.blocks.len()) {
            run.handles.push(handle?);
            self.entries += 1;
        }
        let block = without_slack(block);
        run.block_bytes += block.capacity();
        run.blocks.push(block.into());
        Ok(())
    }

    fn await_spill(&mut self) -> Result<()> {
        self.spilling.take().into_iter().flatten().try_for_each(|run| run.map(|run| self.spilled.push(run)))
    }

    fn start_spilling(&mut self) -> Result<()> {
        self.await_spill()?;
        let run = std::mem::take(&mut self.filling);
        let segment_bytes = self.sizes.segment;
        let spill = Arc::clone(&self.spill);
        let monitor = Arc::clone(&self.monitor);
        monitor.add(Count::Spills, 1);
        let work = move || {
            let segments = Box::new(run.into_segments(segment_bytes, &monitor).into_iter().map(Ok));
            map_on_cores(segments, move |segment| {
                monitor.time(Stage::Spill, || Segment::spilled::<F>(&segment.load::<F>()?, &spill))
            })
            .collect()
        };
        self.spilling = Some(ahead(std::iter::once_with(work), 1));
        Ok(())
    }

    /// All entries in order, in blocks.
    pub fn finish(mut self) -> Result<TryIter<Vec<u8>>> {
        self.await_spill()?;
        let ExternalSorter { sizes, spill, filling, spilled: mut runs, monitor, .. } = self;
        if runs.is_empty() {
            let segments = filling.into_segments(sizes.output_block, &monitor);
            return Ok(map_on_cores(Box::new(segments.into_iter().map(Ok)), Segment::load::<F>));
        }
        let folder = spill.folder.clone();
        drop(spill);
        runs.push(filling.into_segments(sizes.segment, &monitor));
        while runs.len() > sizes.runs_in_merge {
            let spill = Spill::create(&folder)?;
            let mut shorter = std::mem::take(&mut runs).into_iter().peekable();
            while shorter.peek().is_some() {
                let merged = merge::<F>(shorter.by_ref().take(sizes.runs_in_merge).collect(), sizes.segment);
                let spill = Arc::clone(&spill);
                runs.push(
                    map_on_cores(merged, move |bytes| Segment::spilled::<F>(&bytes, &spill)).collect::<Result<_>>()?,
                );
            }
        }
        Ok(merge::<F>(runs, sizes.output_block))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{check_property, silent};

    /// A byte of key, a byte of length, and then text.
    struct Short;

    impl EntryFormat for Short {
        type Key = u64;

        fn key_and_length(bytes: &[u8]) -> (u64, usize) {
            (bytes[0].into(), bytes[1].into())
        }
    }

    #[test]
    fn any_sizes_give_the_order_of_a_stable_sort() {
        let keys = prop::collection::vec(0..36u8, 0..400);
        check_property(100, (keys, 1..20_000usize, 1..200usize, 2..6usize), |(keys, run, segment, runs_in_merge)| {
            let entry = |(number, &key): (usize, _)| {
                let text = number.to_string();
                [&[key, 2 + text.len() as u8], text.as_bytes()].concat()
            };
            let mut all: Vec<_> = keys.iter().enumerate().map(entry).collect();
            let sizes = SortSizes { run, segment, runs_in_merge, output_block: 2 * segment };
            let spill = Spill::create(&std::env::temp_dir()).unwrap();
            let mut sorter = ExternalSorter::<Short>::new(sizes, spill, silent().into());
            all.chunks(7).flat_map(|some| [some.concat(), Vec::new()]).for_each(|block| sorter.push(block).unwrap());
            all.sort_by_key(|entry| entry[0]);
            assert_eq!(sorter.finish().unwrap().flat_map(Result::unwrap).collect::<Vec<_>>(), all.concat());
        });
    }
}
