//! Reads the input of `build-set` as far as the budgets allow, and cuts it into parts that are sorted at full speed.

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::Result;

use super::outputs::{SetFormat, SetOutputRequest, SetOutputs};
use super::parts::{PartStack, SortedInput};
use super::rank::RankIndex;
use super::samples::SetSamples;
use crate::machine::Machine;
use crate::seq::packed::MAX_LENGTH;
use crate::seq::set_reader::SetReader;
use crate::seq::string_set::{SetCut, Strands, StringSet};
use crate::sufsort::{self, Arrangement, Block, NO_SAMPLES, SetFit};
use crate::support::figures::{Count, Stage};
use crate::support::memory::{GIB, MIB};

/// With less room, parts would be so small that their merges took most of the time.
pub const LEAST_ROOM_FOR_PARTS: u64 = 64 * MIB;
/// A part may end after about this many symbols.
pub const CUT_SPACING: u64 = 1 << 18;

pub struct SetRequest {
    pub inputs: Vec<PathBuf>,
    /// An FMD file whose strings come first.
    pub earlier: Option<PathBuf>,
    pub outputs: SetOutputRequest,
    pub strands: Strands,
    pub arrangement: Option<Arrangement>,
    /// The most symbols in a part, if that does not follow from the budgets alone.
    pub part_symbols: Option<u64>,
}

/// The host memory that a set of `symbols` and the writing of its BWT take.
pub fn sorting_bytes(symbols: u64, format: SetFormat) -> u64 {
    // FMD's frames take up to a sixteenth of a byte for each symbol.
    let frames = if format == SetFormat::Fmd { symbols / 16 } else { 0 };
    StringSet::bytes_for(symbols) + Block::most_bytes(3, symbols, 4, NO_SAMPLES) + frames
}

pub struct SetBuild<'a> {
    pub machine: &'a Machine,
    pub request: &'a SetRequest,
    pub reader: SetReader<'a>,
    /// What has been read and not yet sorted.
    pub set: StringSet,
}

impl SetBuild<'_> {
    /// Reads until the input ends, which gives false, or `has_room` no longer holds.
    pub fn read_while(
        &mut self,
        outputs: &mut SetOutputs,
        mut has_room: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<bool> {
        let machine = self.machine;
        machine.monitor.time(Stage::ReadReads, || {
            while has_room(self)? {
                let Some(listing) = self.reader.read_into(&mut self.set)? else { return Ok(false) };
                outputs.names.iter_mut().try_for_each(|names| names.write(&listing))?;
            }
            Ok(true)
        })
    }

    /// The host memory, beside the sorter's, for a build of `symbols` in one sort and for the walk after it.
    pub fn whole_bytes(&self, symbols: u64, strings: u64) -> u64 {
        let outputs = &self.request.outputs;
        let Some(shift) = outputs.walked_shift() else { return sorting_bytes(symbols, outputs.format) };
        let working = SetSamples::bytes_for(symbols, strings, shift).max(RankIndex::loading_bytes(symbols));
        sorting_bytes(symbols, SetFormat::Fmd).max(RankIndex::most_bytes(symbols) + working)
    }

    fn fit(&self, symbols: u64, reserved: u64) -> Result<SetFit> {
        let longest = self.set.longest().min(symbols);
        sufsort::set_fit(self.machine, symbols, longest, self.request.arrangement, reserved + self.reader.bytes())
    }

    /// Reads as much as one sort could take, or less if that is `most_symbols`. Gives false if that is all the input.
    pub fn fill(&mut self, outputs: &mut SetOutputs, most_symbols: u64, is_whole: bool) -> Result<bool> {
        // Asking the sorter takes a while, so it is asked about an eighth more than there is.
        let mut cleared = [0; 3];
        self.read_while(outputs, |build| {
            let set = &build.set;
            let now = [set.symbols_when_closed(build.request.strands), set.strings, set.longest()];
            if set.symbols() >= most_symbols || now[0] > MAX_LENGTH {
                return Ok(false);
            }
            let fits = |[symbols, strings, _]: [u64; 3]| -> Result<bool> {
                let reserved =
                    if is_whole { build.whole_bytes(symbols, strings) } else { sorting_bytes(symbols, SetFormat::Fmd) };
                let is_ample = build.machine.host.fits(reserved + build.reader.bytes() + 4 * symbols + GIB);
                Ok(is_ample || build.fit(symbols, reserved)? >= SetFit::Slow)
            };
            if now.iter().zip(cleared).all(|(&now, cleared)| now <= cleared) {
                return Ok(true);
            }
            let ahead = [now[0] + now[0] / 8, now[1] + now[1] / 8, now[2]];
            if fits(ahead)? {
                cleared = ahead;
                return Ok(true);
            }
            fits(now)
        })
    }

    /// How a part of `symbols` fares while it is among `held` symbols in memory.
    fn part_fit(&self, symbols: u64, held: u64) -> Result<SetFit> {
        self.fit(symbols, sorting_bytes(symbols, SetFormat::Fmd) + StringSet::bytes_for(held.saturating_sub(symbols)))
    }

    /// The memory for the places of a merge, beside two BWTs that may each be half as large again as their files.
    pub fn merging_room(&self, parts: &PartStack) -> u64 {
        let room = self.machine.host.room();
        room.saturating_sub(3 * parts.bytes()).max(room / 4)
    }

    /// The most symbols in a part that is sorted at full speed among `held` symbols.
    pub fn part_symbols(&self, parts: &PartStack, held: u64) -> Result<u64> {
        // The merge then has about a byte for each.
        let room = self.machine.host.room();
        let mut most = self.merging_room(parts).min(MAX_LENGTH);
        if self.machine.on_gpus(|_| Ok(()))?.is_none() {
            // The text and its phrases take a little more than a byte for each.
            most = most.min(room / 4 * 3);
        }
        let (mut fitting, mut too_many) = (0, most.min(self.request.part_symbols.unwrap_or(u64::MAX)) + 1);
        let mut symbols = too_many - 1;
        while too_many - fitting > 1 + fitting / 64 {
            *(if self.part_fit(symbols, held)? == SetFit::Fast { &mut fitting } else { &mut too_many }) = symbols;
            symbols = fitting.midpoint(too_many);
        }
        // Parts that are sorted slowly are still better than a great many.
        let least = if held > 0 { most.min(held) } else { most } / 64 + 1;
        Ok(fitting.max(least).min(self.request.part_symbols.unwrap_or(u64::MAX)))
    }

    /// Whether the strings that have been read exceed the GPU, while parts of them would not.
    pub fn is_quicker_in_parts(&self, parts: &PartStack) -> Result<bool> {
        let symbols = self.set.symbols();
        if self.fit(symbols, self.whole_bytes(symbols, self.set.strings))? != SetFit::ExceedsGpu {
            return Ok(false);
        }
        let most = self.part_symbols(parts, symbols)?;
        Ok(most >= CUT_SPACING.max(2 * self.set.longest()) && self.part_fit(most, symbols)? == SetFit::Fast)
    }

    /// Cuts the strings that have been read into parts. A short rest waits for more input, if there `is_more`.
    pub fn take_parts(&mut self, parts: &PartStack, is_more: bool) -> Result<VecDeque<StringSet>> {
        let all = self.set.cuts();
        let mut cuts: Vec<SetCut> = Vec::new();
        let mut later = &all[..];
        while let Some(last) = later.last() {
            let start = cuts.last().map_or(0, |cut| cut.symbols);
            let held = self.set.symbols_when_closed(self.request.strands) - start;
            let most = self.part_symbols(parts, held)?;
            if is_more && start > 0 && last.symbols - start < most / 2 {
                break;
            }
            let mut count = later.partition_point(|cut| cut.symbols - start <= most).max(1);
            // A shorter text may get a denser difference cover, and so need more memory.
            while count > 1 && self.part_fit(later[count - 1].symbols - start, held)? == SetFit::Refused {
                count = count * 7 / 8;
            }
            cuts.push(later[count - 1]);
            later = &later[count..];
        }
        let mut pieces = VecDeque::new();
        for cut in cuts.into_iter().rev() {
            pieces.push_front(self.set.split_off(cut)?);
        }
        let rest = pieces.pop_back().expect("there is a cut");
        pieces.push_front(std::mem::replace(&mut self.set, rest));
        Ok(pieces)
    }

    /// The error for a budget that cannot hold even a part. It reads on, only counting, to name one that can.
    pub fn refusal(&mut self, outputs: &mut SetOutputs) -> Result<anyhow::Error> {
        let strands = self.request.strands;
        self.set.count_only();
        self.read_while(outputs, |build| {
            Ok(build.set.symbols() < (16 * LEAST_ROOM_FOR_PARTS).max(4 * build.set.longest()))
        })?;
        let symbols = self.set.symbols_when_closed(strands);
        let reserved = self.whole_bytes(symbols, self.set.strings) + self.reader.bytes();
        sufsort::set_refusal(self.machine, symbols, self.set.longest(), self.request.arrangement, reserved)
    }

    pub fn log_input(&self, sorted: &[SortedInput]) {
        let strings = self.set.strings + sorted.iter().map(|input| input.strings).sum::<u64>();
        let symbols = self.set.symbols() + sorted.iter().map(|input| input.symbols).sum::<u64>();
        self.machine.monitor.say(format_args!("read {strings} strings of {symbols} symbols"));
        self.machine.monitor.add(Count::Strings, strings);
        self.machine.monitor.add(Count::Symbols, symbols);
    }
}
