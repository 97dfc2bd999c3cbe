//! Writes a BWT that comes in slices, from a sort or from a merge, while the next slices are made.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow};

use crate::formats::fmd::{self, SliceRuns};
use crate::machine::Machine;
use crate::seq::string_set::{LETTERS, spell, unpack};
use crate::sufsort::Block;
use crate::support::figures::Stage;
use crate::support::output::Output;
use crate::support::pipeline::{TryIter, map_on_cores};
use crate::support::threads;

#[derive(Clone, Copy, PartialEq)]
pub enum SetFormat {
    /// One line over $ACGTN, as `ropebwt3 build`.
    Plain,
    /// Run-length coded, as `ropebwt3 build -d`.
    Fmd,
}

/// The rows that one core encodes.
pub enum BwtSlice {
    /// A range of a block's words.
    Sorted(Arc<Block>, Range<usize>),
    /// Runs, as `SliceRuns::of_ends` takes them.
    RunEnds(Vec<u32>),
}

fn of_words<T>(block: &Block, words: Range<usize>, convert: fn(&[u64], u64) -> T) -> T {
    convert(&block.symbols[words.clone()], block.rows - 16 * words.start as u64)
}

impl BwtSlice {
    fn runs(self) -> SliceRuns {
        match self {
            BwtSlice::Sorted(block, words) => SliceRuns::of(&of_words(&block, words, unpack)),
            BwtSlice::RunEnds(ends) => SliceRuns::of_ends(&ends),
        }
    }

    fn letters(self) -> Vec<u8> {
        match self {
            BwtSlice::Sorted(block, words) => of_words(&block, words, spell),
            BwtSlice::RunEnds(ends) => ends.into_iter().fold(Vec::new(), |mut letters, end| {
                letters.resize(end as usize >> 3, LETTERS[end as usize & 7]);
                letters
            }),
        }
    }
}

fn write(slices: TryIter<BwtSlice>, format: SetFormat, output: &mut Output) -> Result<()> {
    if format == SetFormat::Fmd {
        return fmd::write(map_on_cores(slices, |slice| Ok(slice.runs())), output);
    }
    map_on_cores(slices, |slice| Ok(slice.letters())).try_for_each(|letters| output.write(&letters?))?;
    output.write(b"\n")
}

pub type SliceSink<'a> = dyn FnMut(BwtSlice) -> Result<()> + 'a;

/// Where a BWT goes.
pub struct BwtTarget<'a> {
    pub format: SetFormat,
    pub output: &'a mut Output,
}

impl BwtTarget<'_> {
    /// Writes the slices that `produce` makes, of which so many may be `waiting`. What `produce` owns is freed before
    /// the writer needs memory for FMD's frames.
    pub fn write(
        self,
        machine: &Machine,
        waiting: usize,
        produce: impl FnOnce(&mut SliceSink) -> Result<()>,
    ) -> Result<()> {
        let (sender, slices) = sync_channel(waiting);
        std::thread::scope(|scope| {
            let writer = threads::spawn_in(scope, || {
                machine.monitor.time(Stage::Write, || write(Box::new(slices.into_iter()), self.format, self.output))
            })?;
            let produced = produce(&mut |slice| sender.send(Ok(slice)).map_err(|_| anyhow!("the writer stopped")));
            // After a failure, the writer gets the error and leaves the output unfinished. Its own error, if any, comes
            // first.
            let _ = produced.map_err(|error| sender.send(Err(error)));
            drop(sender);
            writer.join().expect("the writer panicked")
        })
    }
}
