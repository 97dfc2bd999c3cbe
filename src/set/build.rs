//! `build-set` and `merge-set`. A set that fits the host's budget is sorted whole, and a larger one in parts.

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::append::{append_directly, can_append_directly};
use super::outputs::{SetFormat, SetOutputRequest, SetOutputs};
use super::parts::{PartStack, SortedInput};
pub use super::reading::SetRequest;
use super::reading::{CUT_SPACING, LEAST_ROOM_FOR_PARTS, SetBuild, sorting_bytes};
use super::sorting::sort_into;
use crate::machine::Machine;
use crate::seq::set_reader::SetReader;
use crate::seq::string_set::{SetCut, StringSet};
use crate::support::figures::Count;

impl SetBuild<'_> {
    /// Reads past the input that an earlier run has sorted, and checks that it is the same.
    fn skip_sorted(&mut self, outputs: &mut SetOutputs, parts: &PartStack) -> Result<()> {
        for &input in &parts.sorted {
            let SortedInput { symbols, strings, .. } = input;
            self.machine.host.require(StringSet::bytes_for(symbols))?;
            self.read_while(outputs, |build| Ok(build.set.symbols() < symbols))?;
            ensure!(self.set.symbols() >= symbols && self.set.strings >= strings, parts.other_input());
            let rest = self.set.split_off(SetCut { symbols, strings })?;
            ensure!(SortedInput::of(&std::mem::replace(&mut self.set, rest)) == input, parts.other_input());
        }
        if let strings @ 1.. = parts.sorted.iter().map(|input| input.strings).sum::<u64>() {
            self.machine.monitor.say(format_args!("going on after the {strings} strings that an earlier run sorted"));
        }
        Ok(())
    }

    /// Whether there are strings, and no flag says how to sort them.
    fn is_one_plain_part(&self) -> bool {
        self.set.strings > 0 && self.request.part_symbols.is_none() && self.request.arrangement.is_none()
    }

    fn run(mut self, mut outputs: SetOutputs, parts: &mut PartStack) -> Result<()> {
        let SetBuild { machine, request, .. } = self;
        self.skip_sorted(&mut outputs, parts)?;
        if request.part_symbols.is_none() && request.arrangement.is_none() {
            let Some(unfinished) = self.run_on_phrases(outputs, parts)? else { return Ok(()) };
            outputs = unfinished;
        }
        loop {
            let is_first = parts.is_empty();
            let most_symbols = match is_first {
                true => request.part_symbols.map_or(u64::MAX, |most| most + 1),
                false => self.part_symbols(parts, 0)?,
            };
            let is_more = self.fill(&mut outputs, most_symbols, is_first)?;
            if !is_more {
                ensure!(
                    self.set.strings > 0 || !is_first,
                    "{}: there are no sequences, so there is no BWT to write",
                    request.inputs[0].display()
                );
                self.log_input(&parts.sorted);
                if is_first && !self.is_quicker_in_parts(parts)? {
                    let set = std::mem::replace(&mut self.set, StringSet::new()?);
                    let reserved = self.whole_bytes(set.symbols(), set.strings);
                    return outputs.finish(|target| sort_into(machine, set, request.arrangement, reserved, target));
                }
            }
            if let Some(file) = parts.sole_given().filter(|_| !is_more && self.is_one_plain_part())
                && can_append_directly(machine, file, &self.set)?
            {
                return outputs.finish(|target| append_directly(machine, file, self.set, target));
            }
            let is_out_of_room = is_more && self.set.symbols() < most_symbols;
            if is_out_of_room && (self.set.strings == 0 || !machine.host.fits(LEAST_ROOM_FOR_PARTS)) {
                return Err(self.refusal(&mut outputs)?);
            }
            let mut pieces = if self.set.strings > 0 { self.take_parts(parts, is_more)? } else { VecDeque::new() };
            let _unsorted = machine.host.keep(self.set.bytes() + self.reader.bytes());
            while let Some(piece) = pieces.pop_front() {
                let held: u64 = pieces.iter().map(|piece| piece.symbols() / 2).sum();
                let reserved = held + sorting_bytes(piece.symbols(), SetFormat::Fmd);
                let is_last = !is_more && pieces.is_empty();
                parts.push(&[SortedInput::of(&piece)], is_last, |target| {
                    sort_into(machine, piece, request.arrangement, reserved, target)
                })?;
            }
            if !is_more {
                return outputs.finish(|target| parts.merge_all(target));
            }
            parts.merge_due()?;
        }
    }
}

pub fn build_set(machine: &Machine, request: &SetRequest) -> Result<()> {
    let earlier = request.earlier.as_slice();
    let mut outputs = SetOutputs::create(machine, &request.outputs, earlier)?;
    let reader = SetReader::new(machine, &request.inputs, request.strands, outputs.names.is_some())?;
    let mut parts = PartStack::new(machine, outputs.open_earlier(earlier, Some(request.strands))?, outputs.folder());
    parts.keep_beside(&request.outputs.path)?;
    let mut set = StringSet::new()?;
    set.keep_cuts(request.part_symbols.map_or(CUT_SPACING, |most| CUT_SPACING.min(most / 16)));
    let outcome = SetBuild { machine, request, reader, set }.run(outputs, &mut parts);
    parts.close(outcome)
}

/// Writes the BWT of the strings of all `inputs`, which are FMD files, in their order.
pub fn merge_set(machine: &Machine, inputs: &[PathBuf], request: &SetOutputRequest) -> Result<()> {
    let mut outputs = SetOutputs::create(machine, request, inputs)?;
    let files = outputs.open_earlier(inputs, None)?;
    machine.monitor.add(Count::Strings, files.iter().map(|file| file.header.strings()).sum());
    machine.monitor.add(Count::Symbols, files.iter().map(|file| file.header.symbols()).sum());
    let mut parts = PartStack::new(machine, files, outputs.folder());
    outputs.finish(|target| parts.merge_all(target))
}
