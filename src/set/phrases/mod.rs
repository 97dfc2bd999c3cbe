//! Prefix-free parsing (Boucher and others, 2019): cuts a set into phrases, of which near copies share most. Only the
//! distinct phrases and the sequence of their numbers are kept and sorted, so the text can go as it is read.

mod dictionary;
mod occurrences;
mod parse;
mod rows;
mod text;
mod weights;

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow};

use self::dictionary::Dictionary;
use self::occurrences::Occurrences;
use self::parse::{ParseSize, PhraseParse};
use self::rows::PhraseRows;
use self::weights::SuffixWeights;
use super::slices::{BwtSlice, SliceSink};
use crate::machine::Machine;
use crate::seq::packed::MAX_LENGTH;
use crate::seq::string_set::StringSet;
use crate::sufsort::{Block, SetFit, WeighedBlock, set_fit, sort_weighed};
use crate::support::budget::MOST_CORES;
use crate::support::figures::{Count, Stage};
use crate::support::memory::return_freed;
use crate::support::pipeline::map_in_pool;
use crate::support::threads;

/// One window in 2 to this power starts a phrase. Longer phrases make the sequence shorter, but a variant then adds more
/// to the dictionary.
const TRIGGER_BITS: u32 = 7;
/// Shorter strings have few phrases but their first and last, which others rarely share.
const LEAST_MEAN_LENGTH: u64 = 1 << 10;
/// The stretches of rows that are turned into runs at once, if the host has no room to spare.
const EXPANDED_STRETCHES: usize = 64;
/// Otherwise so many blocks are, since a stretch with a common repeat takes far longer than the others. As
/// many again keep the cores busy while a GPU sorts the next ones.
const SPARE_BLOCKS: usize = 32;

pub fn has_long_strings(set: &StringSet) -> bool {
    set.strings > 0 && set.symbols() >= LEAST_MEAN_LENGTH * set.strings
}

/// The host memory of each step, beside the text that is being parsed and the sorter.
impl ParseSize {
    fn parsing_bytes(self) -> u64 {
        PhraseParse::bytes_for(self) + PhraseParse::TABLE_BYTES_PER_PHRASE * self.distinct
    }

    fn dictionary_bytes(self) -> u64 {
        StringSet::bytes_for(self.dictionary_symbols) + Dictionary::BYTES_PER_PHRASE * self.distinct
    }

    /// The most that it takes to make the dictionary, and then to sort the occurrences.
    fn ordering_bytes(self) -> u64 {
        let occurrences = 2 * Occurrences::BYTES_PER_ROW * self.phrases;
        let sorting = occurrences + Occurrences::making_bytes(self.phrases, self.distinct);
        self.dictionary_bytes()
            + Dictionary::MAKING_BYTES_PER_PHRASE * self.distinct
            + PhraseParse::bytes_for(self).max(sorting)
    }

    /// While the dictionary is sorted. The runs of one suffix, at four bytes each, may be as many as the phrases.
    fn sorting_bytes(self) -> u64 {
        self.dictionary_bytes()
            + SuffixWeights::bytes_for(self.dictionary_symbols)
            + (Occurrences::BYTES_PER_ROW + 4) * self.phrases
            + WeighedBlock::most_bytes(3, self.dictionary_symbols)
    }
}

/// Strings that are held as their phrases.
pub struct PhraseSet<'a> {
    machine: &'a Machine,
    parse: PhraseParse,
    /// The parse may have more, of strings for which there was no room.
    size: ParseSize,
}

impl<'a> PhraseSet<'a> {
    pub fn new(machine: &'a Machine, trigger_bits: u32) -> Result<Self> {
        Ok(PhraseSet { machine, parse: PhraseParse::new(trigger_bits)?, size: ParseSize::default() })
    }

    /// The whole strings of `set`, if their phrases save time and fit. `reserved` is the host memory that stays taken
    /// once the set is freed.
    pub fn of_near_copies(machine: &'a Machine, set: &StringSet, reserved: u64) -> Result<Option<Self>> {
        if !has_long_strings(set) {
            return Ok(None);
        }
        // With its parsing and its look-up, a suffix of the dictionary costs about half as much again as one of the set.
        let most_dictionary = set.symbols() / 5 * 3;
        let mut phrases = PhraseSet::new(machine, TRIGGER_BITS)?;
        Ok(phrases.add_within(set, reserved, most_dictionary)?.then_some(phrases))
    }

    pub fn symbols(&self) -> u64 {
        self.size.symbols
    }

    /// Whether `size` fits in `room`, where `text_bytes` are taken until it has been parsed.
    fn fits(size: ParseSize, room: u64, text_bytes: u64) -> bool {
        size.phrases.max(size.longest) < u32::MAX.into()
            && size.distinct < 1 << 31
            && size.dictionary_symbols <= MAX_LENGTH
            && (size.parsing_bytes() + text_bytes).max(size.ordering_bytes()) <= room
    }

    fn is_sorted_fast(&self, size: ParseSize, reserved: u64) -> Result<bool> {
        let fit = set_fit(self.machine, size.dictionary_symbols, size.longest, None, reserved + size.sorting_bytes());
        Ok(fit? == SetFit::Fast)
    }

    /// Whether there is room for so many `symbols` of ordinary DNA, even if none of their phrases is known.
    pub fn has_room_for(&self, symbols: u64, reserved: u64) -> Result<bool> {
        let phrases = symbols >> (TRIGGER_BITS - 1);
        let size = ParseSize {
            phrases: self.size.phrases + phrases,
            distinct: self.size.distinct + phrases,
            dictionary_symbols: self.size.dictionary_symbols + symbols + text::WINDOW * phrases,
            ..self.size
        };
        let room = self.machine.host.room().saturating_sub(reserved);
        Ok(PhraseSet::fits(size, room, StringSet::bytes_for(symbols)) && self.is_sorted_fast(size, reserved)?)
    }

    /// Adds the whole strings of `set` if there is room. If not, it stays as it was, and must be given no more.
    pub fn add(&mut self, set: &StringSet, reserved: u64) -> Result<bool> {
        self.add_within(set, reserved, u64::MAX)
    }

    fn add_within(&mut self, set: &StringSet, reserved: u64, most_dictionary: u64) -> Result<bool> {
        let Machine { host, monitor, .. } = self.machine;
        let (room, text_bytes) = (host.room().saturating_sub(reserved), set.bytes());
        let allowed =
            |size: ParseSize| size.dictionary_symbols <= most_dictionary && PhraseSet::fits(size, room, text_bytes);
        // The lists of a round take a few chunks for each core even if every string has one base.
        let round_words = host.chunk_bytes() / 32 * rayon::current_num_threads().min(MOST_CORES);
        let is_added = monitor.time(Stage::ParsePhrases, || self.parse.add(set, round_words, allowed))?
            && self.is_sorted_fast(self.parse.size, reserved)?;
        if is_added {
            self.size = self.parse.size;
        }
        Ok(is_added)
    }

    fn into_rows(self, reserved: u64) -> Result<PhraseRows> {
        let (machine, monitor) = (self.machine, &self.machine.monitor);
        let (distinct, sequence) = self.parse.finish_at(self.size)?;
        let (dictionary, first_rows) = monitor.time(Stage::OrderPhrases, || {
            let counts = sequence.counts(distinct.texts.len());
            let first_rows = distinct.first_rows(&counts);
            return_freed();
            anyhow::Ok((Dictionary::new(distinct, self.size, &counts, &first_rows)?, first_rows))
        })?;
        return_freed();
        let reserved =
            reserved + self.size.dictionary_bytes() + Dictionary::MAKING_BYTES_PER_PHRASE * self.size.distinct;
        let sort = || Occurrences::new(machine, sequence, first_rows, reserved);
        PhraseRows::new(dictionary, monitor.time(Stage::SortPhrases, sort)?)
    }

    /// Gives `sink` the BWT of the strings.
    pub fn sort(self, reserved: u64, sink: &mut SliceSink) -> Result<()> {
        let PhraseSet { machine, size, .. } = self;
        machine.monitor.add(Count::Phrases, size.phrases);
        machine.monitor.add(Count::DictionarySymbols, size.dictionary_symbols);
        let spare_bytes = WeighedBlock::most_bytes(2 * SPARE_BLOCKS as u64, size.dictionary_symbols);
        let is_ample = self.is_sorted_fast(size, reserved + spare_bytes)?;
        let (spare_blocks, spare_bytes) = if is_ample { (SPARE_BLOCKS, spare_bytes) } else { (0, 0) };
        let rows = &Arc::new(self.into_rows(reserved)?);
        return_freed();
        // The runs of so many rows take an eighth of a chunk or less, unless their occurrences are mixed.
        let (step, most_rows) = (machine.host.chunk_bytes() / 32, machine.host.chunk_bytes() as u32);
        let at_once = EXPANDED_STRETCHES.max(spare_blocks * Block::most_rows(1) as usize / step);
        let stretches = move |block: WeighedBlock| {
            let (count, block) = (block.rows.weights.len(), Arc::new(block));
            (0..count).step_by(step).map(move |first| Ok((Arc::clone(&block), first..count.min(first + step))))
        };
        let (shared, monitor) = (Arc::clone(rows), Arc::clone(&machine.monitor));
        let expand = move |(block, own): (Arc<WeighedBlock>, _)| {
            Ok(monitor.time(Stage::ExpandPhrases, || shared.runs(&block, own, most_rows)))
        };
        std::thread::scope(|scope| {
            let (sender, blocks) = sync_channel(spare_blocks);
            let sorter = threads::spawn_in(scope, move || {
                let send = &mut |block| sender.send(block).map_err(|_| anyhow!("the writer stopped"));
                let reserved = reserved + size.sorting_bytes() + spare_bytes;
                // Suffixes that all follow one base give one run, whatever their order.
                sort_weighed(machine, &rows.dictionary.text, &rows.weights.0, reserved, send)
            })?;
            let written = map_in_pool(Box::new(blocks.into_iter().flat_map(stretches)), at_once, expand)
                .try_for_each(|slices| slices?.into_iter().try_for_each(|ends| sink(BwtSlice::RunEnds(ends))));
            written.and(sorter.join().expect("the sorter panicked"))
        })
    }
}
