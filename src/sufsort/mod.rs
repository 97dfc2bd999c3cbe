//! Blockwise suffix sorting, streamed in order. Knows no file format; docs/design.md has the scheme.

mod bucketer;
mod compact;
mod cover;
mod cpu;
mod cpu_ties;
mod gpu;
mod gpu_block;
mod plan;
mod setup;
mod stored;
mod streamed;
#[cfg(test)]
mod tests;
mod text;

use std::ops::Range;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};

use crate::support::monitor::Monitor;
pub use plan::MAX_LENGTH;
use plan::{Counts, Plan, Run, Selection};
pub use setup::{Arrangement, require_memory, sort, sort_set};
use text::Text;

/// Consecutive rows of the suffix array. Row 0 of a text is its empty suffix; a set has no such row.
pub struct Block {
    pub first_row: u64,
    pub rows: u64,
    /// The symbol before each row's suffix, packed as the text is; 0 in the primary row.
    pub symbols: Vec<u64>,
    /// The row of the whole text, if it is among these.
    pub primary: Option<u64>,
    /// The positions of the rows that the sampling interval divides.
    pub samples: Vec<u64>,
}

impl Block {
    /// The symbols before the primary row and those after it, each as a start and a count.
    pub fn around_primary(&self) -> [(u64, u64); 2] {
        let before = self.primary.map_or(self.rows, |row| row - self.first_row);
        [(0, before), (before + 1, self.rows.saturating_sub(before + 1))]
    }

    /// The positions of the rows that `interval` divides, where this block was sampled by `sampled`.
    pub fn thinned_samples(&self, sampled: u64, interval: u64) -> impl Iterator<Item = u64> {
        let skipped = (self.first_row.next_multiple_of(interval) - self.first_row) / sampled;
        self.samples.iter().skip(skipped as usize).step_by((interval / sampled) as usize).copied()
    }
}

/// A sampling interval that only row 0 meets.
pub const NO_SAMPLES: u64 = 1 << 62;

type Sink<'a> = dyn FnMut(Block) -> Result<()> + 'a;

/// Where sorted suffixes will stand, and so which of them are sampled.
///
/// Tied suffixes that all follow the same symbol, and of which none is sampled or is the whole text,
/// give the same blocks in any order. Sorters leave those unsorted, which spares most long repeats.
#[derive(Clone, Copy)]
struct Placing {
    first_row: u64,
    interval: u64,
}

impl Placing {
    const EVERY_ROW: Placing = Placing { first_row: 0, interval: 1 };
}

/// One device's part in the scheme.
trait Sorter: Send {
    /// Ranks the suffixes of the difference cover, and counts all suffixes by bucket.
    fn prepare(&mut self) -> Result<Counts>;
    /// Tells which runs will be asked for, in order.
    fn expect(&mut self, _runs: &[Run]) {}
    /// Counts the selected suffixes and, if they fit, sorts them.
    fn sort(&mut self, selection: Selection, placing: Placing) -> Result<u64>;
    /// A range of the suffixes sorted last, as the rows from `first_row` on.
    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block>;
}

struct Driver<'a, const BITS: u64> {
    text: Text<'a, BITS>,
    plan: Plan,
    interval: u64,
    monitor: &'a Monitor,
}

impl<const BITS: u64> Driver<'_, BITS> {
    /// The rows before those of the text's own positions.
    const FIRST_ROW: u64 = !Text::<BITS>::ENDS as u64;

    fn run(&self, mut sorters: Vec<Box<dyn Sorter + '_>>, sink: &mut Sink) -> Result<()> {
        let length = self.text.length;
        if Self::FIRST_ROW == 1 {
            let symbols = vec![self.text.preceding(length) << 62];
            let primary = (length == 0).then_some(0);
            sink(Block { first_row: 0, rows: 1, symbols, primary, samples: vec![length] })?;
        }
        self.monitor.record("cover_period", self.plan.period);
        self.monitor.record("block_capacity", self.plan.capacity);
        for name in ["split_buckets", "cover_ties"] {
            self.monitor.add(name, 0);
        }
        self.monitor.begin("suffixes", Some(length));
        match &mut sorters[..] {
            [sorter] => self.sort_share(&mut **sorter, 0, 1, &mut |block| block.map_or(Ok(()), &mut *sink)),
            _ => self.share_out(sorters, sink),
        }?;
        self.monitor.end();
        Ok(())
    }

    /// Deals the runs out to the sorters, and takes their blocks in turn.
    fn share_out<'s>(&self, sorters: Vec<Box<dyn Sorter + 's>>, sink: &mut Sink) -> Result<()> {
        let shares = sorters.len();
        std::thread::scope(|scope| {
            let start = |(share, mut sorter): (usize, Box<dyn Sorter + 's>)| {
                let (sender, receiver) = sync_channel(8);
                scope.spawn(move || {
                    let mut send = |block| sender.send(Ok(block)).map_err(|_| anyhow!("the sort was abandoned"));
                    if let Err(error) = self.sort_share(&mut *sorter, share, shares, &mut send) {
                        let _ = sender.send(Err(error));
                    }
                });
                receiver
            };
            let receivers: Vec<_> = sorters.into_iter().enumerate().map(start).collect();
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
        sorter: &mut dyn Sorter,
        share: usize,
        shares: usize,
        send: &mut dyn FnMut(Option<Block>) -> Result<()>,
    ) -> Result<()> {
        let counts = self.monitor.time("rank_sample", || sorter.prepare())?;
        let runs: Vec<Run> = plan::runs(&counts, self.plan.capacity).into_iter().skip(share).step_by(shares).collect();
        sorter.expect(&runs);
        for run in runs {
            self.sort_run(sorter, &run, &mut |block| send(Some(block)))?;
            send(None)?;
        }
        Ok(())
    }

    fn sort_run(&self, sorter: &mut dyn Sorter, run: &Run, sink: &mut Sink) -> Result<()> {
        let whole = Selection::buckets(run.buckets.start, run.buckets.end);
        let mut waiting = vec![whole];
        if run.suffixes > self.plan.capacity {
            self.monitor.add("split_buckets", 1);
            waiting = self.split(sorter, whole, run.suffixes)?;
        }
        // A piece's samples and its symbols each take a few megabytes at most.
        let piece = self.interval.min(16) << 20;
        let mut row = Self::FIRST_ROW + run.before;
        while let Some(selection) = waiting.pop() {
            let count = self
                .monitor
                .time("sort_blocks", || sorter.sort(selection, Placing { first_row: row, interval: self.interval }))?;
            if count > self.plan.capacity {
                waiting.extend(self.split(sorter, selection, count)?);
                continue;
            }
            for start in (0..count).step_by(piece as usize) {
                let range = start..count.min(start + piece);
                let block = self.monitor.time("emit", || sorter.emit(range, row + start, self.interval))?;
                self.monitor.time("wait_for_writers", || sink(block))?;
            }
            row += count;
            self.monitor.add("blocks", 1);
            self.monitor.advance(count);
        }
        ensure!(
            row == Self::FIRST_ROW + run.before + run.suffixes,
            "the sorter lost suffixes; check the device, and report this"
        );
        Ok(())
    }

    /// Cuts `count` suffixes at splitters drawn from a sorted random few. Gives the last part first.
    fn split(&self, sorter: &mut dyn Sorter, selection: Selection, count: u64) -> Result<Vec<Selection>> {
        let capacity = self.plan.capacity;
        let parts = (count * 4).div_ceil(capacity * 3);
        let mut share = (parts * 256).min(capacity / 2) as f64 / count as f64;
        let drawn = loop {
            let thinned = Selection { keep: (share * u64::MAX as f64) as u64, ..selection };
            match self.monitor.time("split_buckets", || sorter.sort(thinned, Placing::EVERY_ROW))? {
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
