//! Cuts a sort into blocks, has the devices' sorters sort them, and streams them in order.

use std::ops::Range;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};

use super::alphabet::Alphabet;
use super::block::{Block, BlockSink, BlockSorter, RowSampling, Rows, emit_in_blocks};
use super::plan::{self, BucketCounts, BucketRange, Plan, Selection};
use super::text::PackedText;
use crate::support::figures::{Count, Fact, Stage};
use crate::support::monitor::Monitor;
use crate::support::threads;

pub type Sorters<'a> = Vec<Box<dyn BlockSorter + 'a>>;
/// Takes a sorter that has just sorted the next suffixes in order, with their number and their rows.
type SortedSink<'a, S> = dyn FnMut(&mut S, u64, RowSampling) -> Result<()> + 'a;

pub struct Driver<'a> {
    pub plan: Plan,
    pub interval: u64,
    length: u64,
    first_row: u64,
    is_loose: bool,
    /// The packed BWT symbol of the empty suffix, if the text has one.
    empty_suffix: Option<u64>,
    ranges: Vec<BucketRange>,
    monitor: &'a Monitor,
}

impl<'a> Driver<'a> {
    pub fn new<A: Alphabet>(
        text: PackedText<A>,
        counts: &BucketCounts,
        plan: Plan,
        rows: &Rows,
        interval: u64,
        monitor: &'a Monitor,
    ) -> Self {
        Driver {
            plan,
            interval,
            length: text.length,
            first_row: rows.first,
            is_loose: rows.is_loose,
            empty_suffix: (!A::HAS_END_MARKERS).then(|| text.preceding(text.length) << (64 - A::BITS)),
            ranges: plan::ranges_within(counts, A::buckets_from(&rows.first_symbols), plan.capacity),
            monitor,
        }
    }

    /// The bucket ranges that sorter `number` of `sorters` will be asked for, in order.
    pub fn ranges_of(&self, number: usize, sorters: usize) -> Vec<BucketRange> {
        self.ranges.iter().skip(number).step_by(sorters).cloned().collect()
    }

    /// Gives `sink` every row, in order.
    pub fn run(&self, mut sorters: Sorters, sink: &mut BlockSink) -> Result<()> {
        if let Some(symbol) = self.empty_suffix {
            sink(Block::of_empty_suffix(self.length, symbol, self.first_row, self.interval))?;
        }
        self.begin();
        match &mut sorters[..] {
            [sorter] => self.ranges.iter().try_for_each(|range| self.emit_range(&mut **sorter, range, sink)),
            _ => self.run_in_turns(sorters, sink),
        }?;
        self.monitor.end();
        Ok(())
    }

    /// Each block is sorted with no tie left, and `read` takes it from the sorter.
    pub fn run_without_emitting<S: BlockSorter>(&self, sorter: &mut S, read: &mut SortedSink<S>) -> Result<()> {
        self.begin();
        self.ranges.iter().try_for_each(|range| self.sort_range(sorter, range, 1, read))?;
        self.monitor.end();
        Ok(())
    }

    fn begin(&self) {
        self.monitor.record(Fact::CoverPeriod, self.plan.period);
        self.monitor.record(Fact::BlockCapacity, self.plan.capacity);
        for name in [Count::SplitBuckets, Count::CoverTies] {
            self.monitor.add(name, 0);
        }
        self.monitor.expect(self.ranges.iter().map(|range| range.suffixes).sum());
        self.monitor.begin("suffixes", Count::Suffixes);
    }

    /// Gives each sorter a thread and its bucket ranges, and takes the ranges' blocks from them in turn.
    fn run_in_turns<'s>(&self, sorters: Sorters<'s>, sink: &mut BlockSink) -> Result<()> {
        let count = sorters.len();
        std::thread::scope(|scope| {
            let start = |(number, mut sorter): (usize, Box<dyn BlockSorter + 's>)| {
                let (sender, receiver) = sync_channel(8);
                threads::spawn_in(scope, move || {
                    let send = |block| sender.send(Ok(block)).map_err(|_| anyhow!("the sort was abandoned"));
                    // `None` marks the end of a range.
                    let sent = self.ranges_of(number, count).iter().try_for_each(|range| {
                        self.emit_range(&mut *sorter, range, &mut |block| send(Some(block)))?;
                        send(None)
                    });
                    if let Err(error) = sent {
                        let _ = sender.send(Err(error));
                    }
                })?;
                Ok(receiver)
            };
            let receivers: Vec<_> = sorters.into_iter().enumerate().map(start).collect::<Result<_>>()?;
            let mut turn = 0;
            while let Ok(message) = receivers[turn % count].recv() {
                match message? {
                    Some(block) => sink(block)?,
                    None => turn += 1,
                }
            }
            Ok(())
        })
    }

    fn emit_range(&self, sorter: &mut dyn BlockSorter, range: &BucketRange, sink: &mut BlockSink) -> Result<()> {
        self.sort_range(sorter, range, self.interval, &mut |sorter, count, RowSampling { first_row, interval, .. }| {
            let mut emit = |rows: Range<u64>| sorter.emit(rows.clone(), first_row + rows.start, interval);
            emit_in_blocks(count, Block::most_rows(interval), &mut emit, self.monitor, sink)
        })
    }

    /// Sorts a range as one block or, if it is too large, as several.
    fn sort_range<S: BlockSorter + ?Sized>(
        &self,
        sorter: &mut S,
        range: &BucketRange,
        interval: u64,
        sorted: &mut SortedSink<S>,
    ) -> Result<()> {
        let whole = Selection::buckets(range.buckets.start, range.buckets.end);
        let mut waiting = vec![whole];
        if range.suffixes > self.plan.capacity {
            self.monitor.add(Count::SplitBuckets, 1);
            waiting = self.split(sorter, whole, range.suffixes)?;
        }
        let first_row = self.first_row + u64::from(self.empty_suffix.is_some()) + range.before;
        let mut row = first_row;
        while let Some(selection) = waiting.pop() {
            self.monitor.stop.check()?;
            // A splitter may part equal suffixes, so that neither side sees all the symbols before them.
            let sampling =
                RowSampling { first_row: row, interval, is_loose: self.is_loose && !selection.is_filtered() };
            let count = self.monitor.time(Stage::SortBlocks, || sorter.sort(selection, sampling))?;
            if count > self.plan.capacity {
                waiting.extend(self.split(sorter, selection, count)?);
                continue;
            }
            sorted(sorter, count, sampling)?;
            row += count;
            self.monitor.add(Count::Blocks, 1);
            self.monitor.add(Count::Suffixes, count);
        }
        ensure!(row == first_row + range.suffixes, "the sorter lost suffixes; check the device, and report this");
        Ok(())
    }

    /// Cuts `count` suffixes into parts, at splitters taken from a sorted random sample. Gives the last part first.
    fn split<S: BlockSorter + ?Sized>(
        &self,
        sorter: &mut S,
        selection: Selection,
        count: u64,
    ) -> Result<Vec<Selection>> {
        let capacity = self.plan.capacity;
        // Parts aim at 3/4 of a block, and 256 samples for each make it unlikely that one overflows.
        let parts = (count * 4).div_ceil(capacity * 3);
        let mut share = (parts * 256).min(capacity / 2) as f64 / count as f64;
        let drawn = loop {
            let thinned = Selection { hash_limit: (share * u64::MAX as f64) as u64, ..selection };
            match self.monitor.time(Stage::SplitBuckets, || sorter.sort(thinned, RowSampling::EVERY_ROW))? {
                ..2 => share *= 1.5,
                drawn if drawn > capacity => share /= 2.0,
                drawn => break sorter.positions(drawn)?,
            }
        };
        // The least drawn suffix is never a splitter, so every part is smaller than the whole.
        let parts = drawn.len().min(parts as usize);
        let splitters = (1..parts).map(|part| drawn[part * drawn.len() / parts]);
        let bounds: Vec<u64> = [selection.lower].into_iter().chain(splitters).chain([selection.upper]).collect();
        Ok(bounds.windows(2).rev().map(|pair| Selection { lower: pair[0], upper: pair[1], ..selection }).collect())
    }
}
