//! Shares a chunk out among launches. What finds no room is tried again with fewer others, and so with more room,
//! and what has none by itself is the CPU's.

use std::sync::Arc;

use anyhow::Result;

use super::kernels::failure;
use super::reference::GpuReference;
use super::workspace::{Capacity, MOST_DISTANCES, Workspace};
use crate::fm::cursor::WordTable;
use crate::fm::gpu_index::GpuIndex;
use crate::fm::load::WorkingMemory;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::{PacFile, pac_bytes};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::with_available_memory;
use crate::mem::alignment::Finished;
use crate::mem::chunk::{Chunk, Lists};
use crate::mem::insert_size::InsertSizes;
use crate::mem::options::Rules;
use crate::mem::region::Region;
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::pipeline::Pool;

/// Several launches run at once, so that the card is busy while each waits for its slowest reads.
const WORKSPACES: u64 = 8;
/// The least memory of a workspace, the least of each of several, and all that one has use for.
const WORKSPACE_BYTES: [u64; 3] = [32 * MIB, 192 * MIB, 2048 * MIB];
/// The most bases of a read or a pair. Much of a read's work falls to one thread, which is far slower than a core, and a
/// launch waits for its slowest. This also keeps a launch within the time that a card with a display allows.
const LONGEST_ITEM: usize = 2_000;
/// A fragment with more regions is started before the others.
const HEAVY_REGIONS: usize = 100;

/// Where a read was settled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    First,
    Later,
    Cpu,
}

pub struct GpuAligner {
    workspaces: Pool<Workspace>,
}

/// Runs `launch` until each of so many items has its tier. `needs` gives an item's reads, bases and regions, and
/// `launch` each item's failure.
fn settle(
    mut items: Vec<u32>,
    capacity: Capacity,
    needs: impl Fn(u32) -> [usize; 3],
    mut launch: impl FnMut(&[u32]) -> Result<Vec<u8>>,
) -> Result<Vec<Tier>> {
    let mut tiers = vec![Tier::Cpu; items.len()];
    items.retain(|&item| needs(item)[1] <= LONGEST_ITEM);
    items.iter().for_each(|&item| tiers[item as usize] = Tier::First);
    let limits = [capacity.reads, capacity.bases, capacity.regions];
    let mut waiting = vec![items];
    while let Some(mut items) = waiting.pop().filter(|items| !items.is_empty()) {
        let mut used = [0; 3];
        let fits = |item: &&u32| {
            used.iter_mut().zip(needs(**item)).for_each(|(used, need)| *used += need);
            used.iter().zip(limits).all(|(&used, limit)| used <= limit)
        };
        let fitting = items.iter().take_while(fits).count();
        let rest = items.split_off(fitting.max(1));
        let failures = if fitting == 0 { vec![failure::UNFIT] } else { launch(&items)? };
        let mut crowded = Vec::new();
        for (&item, failure) in items.iter().zip(failures).filter(|(_, failure)| *failure != 0) {
            tiers[item as usize] = Tier::Later;
            match failure {
                failure::NO_ROOM if items.len() > 1 => crowded.push(item),
                _ => tiers[item as usize] = Tier::Cpu,
            }
        }
        // Items that got nowhere together would do so again.
        let half = crowded.split_off(if crowded.len() > items.len() * 7 / 8 { crowded.len() / 2 } else { 0 });
        waiting.extend([rest, crowded, half].into_iter().filter(|items| !items.is_empty()));
    }
    Ok(tiers)
}

impl GpuAligner {
    pub fn working_memory(files: &IndexFiles, word_length: usize) -> WorkingMemory {
        let reference = pac_bytes(files.bases()) + files.annotation_bytes() + WordTable::bytes_for(word_length);
        WorkingMemory { gpu: reference + WORKSPACE_BYTES[0], host: 0, cpu: 0 }
    }

    pub fn new(
        indexes: &[Arc<GpuIndex>],
        rules: Rules,
        monitor: &Arc<Monitor>,
        (annotations, alternates, pac): (&Annotations, &[bool], &PacFile),
        word_length: usize,
        most_bytes: u64,
    ) -> Result<GpuAligner> {
        let load = |index| GpuReference::load(index, annotations, alternates, pac, word_length).map(Arc::new);
        let references = indexes.iter().map(load).collect::<Result<Vec<_>>>()?;
        let gpus: Vec<_> = indexes.iter().map(|index| Arc::clone(&index.gpu)).collect();
        with_available_memory(&gpus, |available| {
            let [least, least_of_several, most] = WORKSPACE_BYTES;
            let count = (available / least_of_several).clamp(1, WORKSPACES);
            let bytes = (available / count).clamp(least, most).min(most_bytes);
            let references = references.iter().cycle().take(references.len() * count as usize);
            let workspaces = references.map(|reference| Workspace::new(reference, rules, monitor, bytes));
            Ok(GpuAligner { workspaces: Pool::new(workspaces.collect::<Result<_>>()?) })
        })
    }

    pub fn launches_at_once(&self) -> usize {
        self.workspaces.size
    }

    /// The regions of the reads, and the tier of each.
    pub fn find(&self, chunk: &Chunk) -> Result<(Lists<Region>, Vec<Tier>)> {
        let mut found = Lists::empty(chunk.reads.len());
        let tiers = self.workspaces.with(|workspace| {
            let reads = (0..chunk.reads.len() as u32).collect();
            settle(
                reads,
                workspace.capacity(),
                |read| [1, chunk.codes(read).len(), 0],
                |reads| {
                    let (part, failures) = workspace.find(chunk, reads)?;
                    found.absorb(reads.iter().copied(), part);
                    Ok(failures)
                },
            )
        })?;
        Ok((found, tiers))
    }

    /// The alignments of the fragments, and the tier of each.
    pub fn finish(&self, sizes: &InsertSizes, chunk: &Chunk, found: &Lists<Region>) -> Result<(Finished, Vec<Tier>)> {
        let mut finished = Finished::empty(chunk.reads.len(), chunk.fragments.len());
        if sizes.iter().flatten().map(|size| (size.least..=size.most).size_hint().0).sum::<usize>() > MOST_DISTANCES {
            return Ok((finished, vec![Tier::Cpu; chunk.fragments.len()]));
        }
        let needs = |fragment: u32| {
            let members = chunk.fragments[fragment as usize].members();
            let bases = members.iter().map(|&read| chunk.codes(read).len()).sum();
            [members.len(), bases, members.iter().map(|&read| found.of(read).len()).sum()]
        };
        let (mut fragments, light): (Vec<_>, Vec<_>) =
            (0..chunk.fragments.len() as u32).partition(|&fragment| needs(fragment)[2] > HEAVY_REGIONS);
        fragments.extend(light);
        let tiers = self.workspaces.with(|workspace| {
            settle(fragments, workspace.capacity(), needs, |fragments| {
                let (part, failures) = workspace.finish(sizes, chunk, found, fragments)?;
                finished.absorb(chunk, fragments, part);
                Ok(failures)
            })
        })?;
        Ok((finished, tiers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowded_items_get_fewer_neighbours_and_the_cpu_gets_what_fits_nowhere() {
        let capacity = Capacity::within(WORKSPACE_BYTES[0]);
        let needs = |item| match item {
            0 => [1, LONGEST_ITEM + 1, 0],
            1 => [1, 100, capacity.regions + 1],
            _ => [1, 100, 0],
        };
        // Item 2 has no room even alone, and the others only among two.
        let launch = |items: &[u32]| {
            let failure = |&item| if item == 2 || items.len() > 2 { failure::NO_ROOM } else { 0 };
            Ok(items.iter().map(failure).collect())
        };
        let tiers = settle((0..10).collect(), capacity, needs, launch).unwrap();
        assert!(tiers[..3] == [Tier::Cpu; 3] && tiers[3..] == [Tier::Later; 7]);
    }
}
