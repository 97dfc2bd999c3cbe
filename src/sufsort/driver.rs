//! Cuts a sort into blocks, has the devices' sorters sort them, and streams them in order.

use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};

use super::block::{Block, BlockSink, BlockSorter, RowSampling, Rows};
use super::plan::{self, Plan, Run, Selection};
use super::text::Text;
use crate::support::figures::{Count, Fact, Stage};
use crate::support::monitor::Monitor;
use crate::support::threads;

pub struct Driver<'a, const BITS: u64> {
    pub text: Text<'a, BITS>,
    pub plan: Plan,
    pub interval: u64,
    pub rows: Rows,
    pub monitor: &'a Monitor,
}

impl<const BITS: u64> Driver<'_, BITS> {
    /// The first row of the text's own positions, which follows that of the empty suffix.
    fn first_row(&self) -> u64 {
        self.rows.first + u64::from(!Text::<BITS>::ENDS)
    }

    pub fn run(&self, mut sorters: Vec<Box<dyn BlockSorter + '_>>, sink: &mut BlockSink) -> Result<()> {
        let length = self.text.length;
        if !Text::<BITS>::ENDS {
            let first_row = self.rows.first;
            let symbols = vec![self.text.preceding(length) << 62];
            let primary = (length == 0).then_some(first_row);
            let samples = first_row.is_multiple_of(self.interval).then_some(length).into_iter().collect();
            sink(Block { first_row, rows: 1, symbols, primary, samples })?;
        }
        self.monitor.record(Fact::CoverPeriod, self.plan.period);
        self.monitor.record(Fact::BlockCapacity, self.plan.capacity);
        for name in [Count::SplitBuckets, Count::CoverTies] {
            self.monitor.add(name, 0);
        }
        self.monitor.expect(length);
        self.monitor.begin("suffixes", Count::Suffixes);
        match &mut sorters[..] {
            [sorter] => self.sort_share(&mut **sorter, 0, 1, &mut |block| block.map_or(Ok(()), &mut *sink)),
            _ => self.share_out(sorters, sink),
        }?;
        self.monitor.end();
        Ok(())
    }

    /// Deals the runs out to the sorters, and takes their blocks in turn.
    fn share_out<'s>(&self, sorters: Vec<Box<dyn BlockSorter + 's>>, sink: &mut BlockSink) -> Result<()> {
        let shares = sorters.len();
        std::thread::scope(|scope| {
            let start = |(share, mut sorter): (usize, Box<dyn BlockSorter + 's>)| {
                let (sender, receiver) = sync_channel(8);
                threads::spawn_in(scope, move || {
                    let mut send = |block| sender.send(Ok(block)).map_err(|_| anyhow!("the sort was abandoned"));
                    if let Err(error) = self.sort_share(&mut *sorter, share, shares, &mut send) {
                        let _ = sender.send(Err(error));
                    }
                })?;
                Ok(receiver)
            };
            let receivers: Vec<_> = sorters.into_iter().enumerate().map(start).collect::<Result<_>>()?;
            let mut turn = 0;
            while let Ok(message) = receivers[turn % shares].recv() {
                match message? {
                    Some(block) => sink(block)?,
                    None => turn += 1,
                }
            }
            Ok(())
        })
    }

    /// Sorts every `shares`-th run, and sends `None` after each.
    fn sort_share(
        &self,
        sorter: &mut dyn BlockSorter,
        share: usize,
        shares: usize,
        send: &mut dyn FnMut(Option<Block>) -> Result<()>,
    ) -> Result<()> {
        let counts = self.monitor.time(Stage::RankSample, || sorter.prepare())?;
        let buckets = Text::<BITS>::buckets_from(&self.rows.first_symbols);
        let runs = plan::runs_within(&counts, buckets, self.plan.capacity);
        let runs: Vec<Run> = runs.into_iter().skip(share).step_by(shares).collect();
        sorter.expect(&runs);
        for run in runs {
            self.sort_run(sorter, &run, &mut |block| send(Some(block)))?;
            send(None)?;
        }
        Ok(())
    }

    fn sort_run(&self, sorter: &mut dyn BlockSorter, run: &Run, sink: &mut BlockSink) -> Result<()> {
        let whole = Selection::buckets(run.buckets.start, run.buckets.end);
        let mut waiting = vec![whole];
        if run.suffixes > self.plan.capacity {
            self.monitor.add(Count::SplitBuckets, 1);
            waiting = self.split(sorter, whole, run.suffixes)?;
        }
        let mut row = self.first_row() + run.before;
        while let Some(selection) = waiting.pop() {
            self.monitor.stop.check()?;
            let sampling = RowSampling { first_row: row, interval: self.interval };
            let count = self.monitor.time(Stage::SortBlocks, || sorter.sort(selection, sampling))?;
            if count > self.plan.capacity {
                waiting.extend(self.split(sorter, selection, count)?);
                continue;
            }
            sorter.hand_on(count, sampling, self.monitor, sink)?;
            row += count;
            self.monitor.add(Count::Blocks, 1);
            self.monitor.add(Count::Suffixes, count);
        }
        ensure!(
            row == self.first_row() + run.before + run.suffixes,
            "the sorter lost suffixes; check the device, and report this"
        );
        Ok(())
    }

    /// Cuts `count` suffixes at splitters drawn from a sorted random few. Gives the last part first.
    fn split(&self, sorter: &mut dyn BlockSorter, selection: Selection, count: u64) -> Result<Vec<Selection>> {
        let capacity = self.plan.capacity;
        let parts = (count * 4).div_ceil(capacity * 3);
        let mut share = (parts * 256).min(capacity / 2) as f64 / count as f64;
        let drawn = loop {
            let thinned = Selection { keep: (share * u64::MAX as f64) as u64, ..selection };
            match self.monitor.time(Stage::SplitBuckets, || sorter.sort(thinned, RowSampling::EVERY_ROW))? {
                ..2 => share *= 1.5,
                drawn if drawn > capacity => share /= 2.0,
                drawn => break sorter.emit(0..drawn, 0, 1)?.samples,
            }
        };
        // The least drawn suffix is never a splitter, so every part is smaller than the whole.
        let parts = drawn.len().min(parts as usize);
        let splitters = (1..parts).map(|part| drawn[part * drawn.len() / parts]);
        let bounds: Vec<u64> = [selection.lower].into_iter().chain(splitters).chain([selection.upper]).collect();
        Ok(bounds.windows(2).rev().map(|pair| Selection { lower: pair[0], upper: pair[1], ..selection }).collect())
    }
}
