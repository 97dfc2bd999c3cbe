//! Sorts a set that is in memory: all its suffixes or, for near copies on the CPU, only those of its distinct phrases.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::phrase_rows::PhraseRows;
use super::phrases::{Dictionary, PhraseParse, TRIGGER_BITS};
use super::slices::{BwtSlice, BwtTarget, SliceSink};
use crate::machine::Machine;
use crate::seq::string_set::StringSet;
use crate::sufsort::{Arrangement, Block, NO_SAMPLES, Rows, SetFit, set_fit, sort_set};
use crate::support::figures::{Count, Stage};
use crate::support::memory::return_freed;

/// The sorted slices that may wait for the writer.
const WAITING_SLICES: usize = 256;
/// Shorter strings have few phrases but their first and last, which others rarely share.
const LEAST_MEAN_LENGTH: u64 = 1 << 10;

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

/// The dictionary of `set` and the memory to reserve while that is sorted, if it saves time and fits beside `reserved`,
/// which includes the set.
fn dictionary_of(machine: &Machine, set: &StringSet, reserved: u64) -> Result<Option<(Dictionary, u64)>> {
    let room = machine.host.room().saturating_sub(reserved);
    let most_phrases = (set.symbols() >> (TRIGGER_BITS - 1)).min(room / PhraseParse::BYTES_PER_PHRASE);
    let Some(parse) = PhraseParse::of(set, TRIGGER_BITS, most_phrases) else { return Ok(None) };
    let ([phrases, distinct], [symbols, longest]) = (parse.counts(), parse.dictionary_size());
    let text = StringSet::bytes_for(symbols);
    // Each phrase of the text has its start and two numbers, and each distinct one its text, a key, a rank and a record.
    let beside_set = text + 16 * phrases + 64 * distinct;
    let [ranking, kept] = PhraseRows::bytes_for([phrases, distinct], symbols);
    let after_set = reserved - set.bytes() + text;
    let sorting = after_set + kept + Block::most_bytes(1, symbols, 4, 1);
    // With its parsing and its look-up, a suffix of the dictionary costs about half as much again as one of the set.
    let pays = 5 * symbols < 3 * set.symbols() && longest <= u32::MAX.into();
    let fits = beside_set <= room && machine.host.fits(after_set + ranking);
    if !(pays && fits && set_fit(machine, symbols, longest, None, sorting)? == SetFit::Fast) {
        return Ok(None);
    }
    Ok(Some((parse.into_dictionary()?, sorting)))
}

pub fn sort_phrases(machine: &Machine, dictionary: Dictionary, reserved: u64, sink: &mut SliceSink) -> Result<()> {
    machine.monitor.add(Count::DictionarySymbols, dictionary.text.symbols());
    let rows = machine.monitor.time(Stage::ParsePhrases, || PhraseRows::new(dictionary));
    return_freed();
    // The runs of so many rows are small enough for all slices to wait.
    let (step, most_rows) = (machine.host.chunk_bytes() / 128, machine.host.chunk_bytes() as u32);
    // Suffixes that all follow one base give one run, whatever their order.
    sort_set(machine, &rows.dictionary, None, Rows { is_loose: true, ..Rows::ALL }, 1, reserved, &mut |block| {
        let firsts: Vec<_> = (0..block.samples.len()).step_by(step).collect();
        firsts.chunks(WAITING_SLICES / 2).try_for_each(|firsts| {
            let runs = |&first: &usize| rows.runs(&block, first..block.samples.len().min(first + step), most_rows);
            let slices: Vec<_> = firsts.par_iter().map(runs).collect();
            slices.into_iter().flatten().try_for_each(|ends| sink(BwtSlice::RunEnds(ends)))
        })
    })
}

/// Sorts `set` into `target`. The `reserved` bytes of host memory include the set's.
pub fn sort_into(
    machine: &Machine,
    set: StringSet,
    arrangement: Option<Arrangement>,
    reserved: u64,
    target: BwtTarget,
) -> Result<()> {
    target.write(machine, WAITING_SLICES, move |sink| {
        if set.symbols() >= LEAST_MEAN_LENGTH * set.strings && machine.on_gpus(|_| Ok(()))?.is_none() {
            let parsed = machine.monitor.time(Stage::ParsePhrases, || dictionary_of(machine, &set, reserved))?;
            return_freed();
            if let Some((dictionary, reserved)) = parsed {
                drop(set);
                return sort_phrases(machine, dictionary, reserved, sink);
            }
        }
        sort_suffixes(machine, &set, arrangement, reserved, sink)
    })
}
