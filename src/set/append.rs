//! Appends one part to an FMD file without storing the part. The cores load the file while a GPU sorts the part.

use anyhow::{Result, ensure};

use super::gaps::GapBounds;
use super::merge::{MergedSet, merge_sets};
use super::rank::RankIndex;
use super::slices::BwtTarget;
use crate::formats::fmd::FmdFile;
use crate::machine::Machine;
use crate::seq::string_set::StringSet;
use crate::sufsort::{Block, NO_SAMPLES, Rows, SetFit, set_fit, sort_set};
use crate::support::figures::{Count, Stage};
use crate::support::memory::return_freed;
use crate::support::threads;

/// What is set aside for the loaded file. That is about twice what DNA takes.
fn loaded_bytes(file: &FmdFile) -> u64 {
    let rows = file.header.symbols();
    RankIndex::most_bytes(rows).min(3 * file.header.file_bytes + rows / 64)
}

/// The host memory beside the sorter's.
fn reserved_bytes(file: &FmdFile, set: &StringSet) -> u64 {
    let (old, new) = (file.header.symbols(), set.symbols());
    let sorting = set.bytes() + Block::most_bytes(2, new, 4, NO_SAMPLES) + RankIndex::loading_bytes(old);
    let places = GapBounds::within(u64::MAX, old.min(new), old.max(new)).bytes();
    loaded_bytes(file) + RankIndex::most_bytes(new) + sorting.max(2 * places)
}

/// Whether a GPU sorts `set`, and there is ample memory for all of this at once.
pub fn can_append_directly(machine: &Machine, file: &FmdFile, set: &StringSet) -> Result<bool> {
    let reserved = reserved_bytes(file, set);
    Ok(machine.on_gpus(|_| Ok(()))?.is_some()
        && machine.host.fits(reserved + reserved / 8)
        && set_fit(machine, set.symbols(), set.longest(), None, reserved)? == SetFit::Fast)
}

pub fn append_directly(machine: &Machine, file: &FmdFile, set: StringSet, target: BwtTarget) -> Result<()> {
    let reserved = reserved_bytes(file, &set);
    let sets = [MergedSet::of(&file.header), MergedSet { rows: set.symbols(), strings: set.strings }];
    let load = |working: u64| {
        let (old, new) = std::thread::scope(|scope| {
            let load = || machine.monitor.time(Stage::LoadIndex, || RankIndex::load(file, loaded_bytes(file)));
            let loader = threads::spawn_in(scope, load)?;
            let new = RankIndex::of_sorted(set.symbols(), set.strings, |sink| {
                sort_set(machine, &set, None, Rows::ALL, NO_SAMPLES, reserved, sink)
            })?;
            anyhow::Ok((loader.join().expect("the loader panicked")?, new))
        })?;
        machine.monitor.add(Count::Parts, 1);
        drop(set);
        return_freed();
        // Its blocks were only counted if it is larger than was set aside.
        if old.bytes() > loaded_bytes(file) {
            drop(old);
            let [old] = RankIndex::load_all(machine, [file], new.bytes() + working)?;
            return Ok([old, new]);
        }
        let needed = old.bytes() + new.bytes() + working;
        ensure!(needed <= machine.host.room(), machine.host.refusal(needed));
        Ok([old, new])
    };
    merge_sets(machine, sets, Box::new(load), [file; 2], target)
}
