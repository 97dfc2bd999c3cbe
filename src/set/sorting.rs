//! Sorts a set that is in memory: all its suffixes or, for near copies, only those of its distinct phrases.

use std::sync::Arc;

use anyhow::Result;

use super::phrases::PhraseSet;
use super::slices::{BwtSlice, BwtTarget, SliceSink};
use crate::machine::Machine;
use crate::seq::string_set::StringSet;
use crate::sufsort::{Arrangement, NO_SAMPLES, Rows, sort_set};

/// The sorted slices that may wait for the writer. They point into their block, while slices of runs hold their own.
const WAITING_SLICES: usize = 256;
const WAITING_RUNS: usize = 64;

fn sort_suffixes(
    machine: &Machine,
    set: &StringSet,
    arrangement: Option<Arrangement>,
    reserved: u64,
    sink: &mut SliceSink,
) -> Result<()> {
    // A slice has 16 symbols a word and at most 8 bytes a run, so its runs take at most two chunks.
    let slice_words = machine.host.chunk_bytes() / 64;
    sort_set(machine, set, arrangement, Rows::ALL, NO_SAMPLES, reserved, &mut |block| {
        let words = block.symbols.len();
        let mut ranges = (0..words).step_by(slice_words).map(|first| first..words.min(first + slice_words));
        let block = Arc::new(block);
        ranges.try_for_each(|range| sink(BwtSlice::Sorted(Arc::clone(&block), range)))
    })
}

/// Sorts `phrases` into `target`, beside `reserved` bytes of host memory.
pub fn sort_phrases_into(machine: &Machine, phrases: PhraseSet, reserved: u64, target: BwtTarget) -> Result<()> {
    target.write(machine, WAITING_RUNS, |sink| phrases.sort(reserved, sink))
}

/// Sorts `set` into `target`. The `reserved` bytes of host memory include the set's.
pub fn sort_into(
    machine: &Machine,
    set: StringSet,
    arrangement: Option<Arrangement>,
    reserved: u64,
    target: BwtTarget,
) -> Result<()> {
    let beside_set = reserved.saturating_sub(set.bytes());
    if machine.on_gpus(|_| Ok(()))?.is_none()
        && let Some(phrases) = PhraseSet::of_near_copies(machine, &set, beside_set)?
    {
        drop(set);
        return sort_phrases_into(machine, phrases, beside_set, target);
    }
    target.write(machine, WAITING_SLICES, move |sink| sort_suffixes(machine, &set, arrangement, reserved, sink))
}
