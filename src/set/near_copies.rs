//! Reads a part of near copies as phrases. Its text goes batch by batch, so it may be far longer than the memory.

use anyhow::Result;

use super::outputs::{SetFormat, SetOutputs};
use super::parts::{PartStack, SortedInput};
use super::phrases::{PhraseSet, has_long_strings};
use super::reading::{SetBuild, sorting_bytes};
use super::slices::BwtTarget;
use super::sorting::{sort_into, sort_phrases_into};
use crate::formats::fmd::MAX_SET_SYMBOLS;
use crate::seq::string_set::StringSet;
use crate::support::threads;

/// Planning a part waits for the GPU to open, so about this many symbols are read first.
const UNPLANNED_SYMBOLS: u64 = 1 << 30;
/// A batch has about one symbol for so many bytes of the host's room, and ends with a whole sequence.
const ROOM_PER_BATCH_SYMBOL: u64 = 128;

struct PhrasePart<'a> {
    phrases: PhraseSet<'a>,
    /// Its batches.
    inputs: Vec<SortedInput>,
    /// The batch after them, if that had far more phrases than DNA has as a rule, and there was no room for those.
    refused: Option<StringSet>,
    /// Whether it reaches the end of the input.
    is_last: bool,
}

impl<'a> SetBuild<'a> {
    /// If the strings that have been read are near copies, takes them, and reads on until their phrases fill a budget or
    /// there are `most_symbols`.
    fn read_phrases(&mut self, outputs: &mut SetOutputs, most_symbols: u64) -> Result<Option<PhrasePart<'a>>> {
        let SetBuild { machine, request, .. } = *self;
        let open_bytes = StringSet::bytes_for(self.set.open_bases());
        let Some(phrases) = PhraseSet::of_near_copies(machine, &self.set, open_bytes + self.reader.bytes())? else {
            return Ok(None);
        };
        machine.monitor.say("the sequences are near copies, so only their distinct phrases are kept and sorted");
        let mut longest = self.set.longest();
        let inputs = vec![SortedInput::of(&self.set.take_closed()?)];
        let mut part = PhrasePart { phrases, inputs, refused: None, is_last: false };
        let batch_symbols = machine.host.room() / ROOM_PER_BATCH_SYMBOL + 1;
        let mut is_more = true;
        while is_more || self.set.strings > 0 {
            // The next batch is read meanwhile. It stops short if a string is much longer than any so far.
            longest = longest.max(self.set.longest());
            let most_read = batch_symbols + 3 * longest;
            let reserved = StringSet::bytes_for(most_read) + self.reader.bytes();
            let symbols = self.set.symbols();
            if part.phrases.symbols() + symbols > most_symbols || !part.phrases.has_room_for(symbols, reserved)? {
                return Ok(Some(part));
            }
            let batch = self.set.take_closed()?;
            let added = std::thread::scope(|scope| {
                let add = || Ok(part.phrases.add(&batch, reserved)?.then(|| SortedInput::of(&batch)));
                let parser = threads::spawn_in(scope, add)?;
                is_more = self.read_while(outputs, |SetBuild { set, .. }| {
                    Ok(set.symbols() < batch_symbols && set.symbols_when_closed(request.strands) < most_read)
                })?;
                parser.join().expect("the parser panicked") as Result<_>
            })?;
            match added {
                _ if batch.strings == 0 => {}
                Some(input) => part.inputs.push(input),
                None => return Ok(Some(PhrasePart { refused: Some(batch), ..part })),
            }
        }
        Ok(Some(PhrasePart { is_last: true, ..part }))
    }

    /// Reads a part of long strings. Tells whether there was one, and the input is more than that.
    fn fill_with_long_strings(&mut self, outputs: &mut SetOutputs, parts: &PartStack) -> Result<bool> {
        let unplanned = UNPLANNED_SYMBOLS.min(self.merging_room(parts) / 4).max(1);
        let is_more = self.fill(outputs, unplanned, parts.is_empty())?;
        if !has_long_strings(&self.set) {
            return Ok(false);
        }
        if !is_more {
            return self.is_quicker_in_parts(parts);
        }
        let most_symbols = self.part_symbols(parts, 0)?;
        self.fill(outputs, most_symbols, parts.is_empty())
    }

    /// Sorts and merges parts that are held as phrases, for as long as the input is near copies. Gives the outputs back
    /// unless it has finished them.
    pub fn run_on_phrases<'o>(
        &mut self,
        mut outputs: SetOutputs<'o>,
        parts: &mut PartStack,
    ) -> Result<Option<SetOutputs<'o>>> {
        let machine = self.machine;
        while self.fill_with_long_strings(&mut outputs, parts)? {
            // Only the smaller side of a merge is walked, once more each time that its places fill the memory.
            let most_symbols = if parts.is_empty() { MAX_SET_SYMBOLS } else { 2 * self.merging_room(parts) };
            let Some(PhrasePart { phrases, inputs, refused, is_last }) =
                self.read_phrases(&mut outputs, most_symbols)?
            else {
                break;
            };
            let _unsorted = machine.host.keep(self.set.bytes() + self.reader.bytes());
            let reserved = refused.as_ref().map_or(0, StringSet::bytes);
            let sort = |target: BwtTarget| sort_phrases_into(machine, phrases, reserved, target);
            if is_last {
                self.log_input(&[&parts.sorted[..], &inputs].concat());
                if parts.is_empty() {
                    return outputs.finish(sort).map(|()| None);
                }
                parts.push(&inputs, true, sort)?;
                return outputs.finish(|target| parts.merge_all(target)).map(|()| None);
            }
            parts.push(&inputs, false, sort)?;
            if let Some(set) = refused {
                let reserved = sorting_bytes(set.symbols(), SetFormat::Fmd);
                parts
                    .push(&[SortedInput::of(&set)], false, |target| sort_into(machine, set, None, reserved, target))?;
            }
            parts.merge_due()?;
        }
        Ok(Some(outputs))
    }
}
