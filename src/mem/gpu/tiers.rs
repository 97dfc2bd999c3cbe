//! Shares a chunk out among launches on the GPUs.
//!
//! The reads of a launch take their memory from common buffers. A read that finds these full is launched again beside
//! fewer others. A read that does not fit even alone is left to the CPU.

use std::sync::Arc;

use anyhow::Result;

use super::kernels::failure;
use super::reference::GpuReference;
use super::store::{RegionStore, StoredRegions};
use super::workspace::{Capacity, MOST_DISTANCES, MemWorkspace};
use crate::fm::bi_interval::KmerTable;
use crate::fm::gpu_index::GpuIndex;
use crate::fm::load::WorkingMemory;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::{PacFile, pac_bytes};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::with_available_memory;
use crate::mem::alignment::Finished;
use crate::mem::chunk::{Lists, ReadChunk, Span};
use crate::mem::estimate::UniqueHit;
use crate::mem::insert_size::InsertSizes;
use crate::mem::options::MemParameters;
use crate::mem::region::Region;
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::passes::{Passes, Unfinished, run_in_passes};
use crate::support::pipeline::Pool;

/// Several launches run at once, so that the card is busy while each waits for its slowest reads. There are more if the
/// card has room for that many of the largest workspaces.
const WORKSPACES: [u64; 2] = [8, 12];
/// The bytes of a workspace: the least if there is only one, the least for each of several, and the most that is
/// useful.
const WORKSPACE_BYTES: [u64; 3] = [32 * MIB, 192 * MIB, 2048 * MIB];
/// The store of regions gets this part of the memory, up to about what the chunks in flight need for human reads.
const STORE_DIVISOR: u64 = 6;
const MOST_STORE_BYTES: u64 = 3072 * MIB;
/// A read or a pair with more bases is left to the CPU. Much of its work would fall to one GPU thread, which is far
/// slower than a core, and a launch waits for its slowest read.
const LONGEST_ITEM: usize = 2_000;
/// Pairing takes time with the square of a fragment's regions, and checks no deadline meanwhile.
const MOST_REGIONS_WITH_WATCHDOG: usize = 4096;
/// A fragment with more regions is started before the others.
const HEAVY_REGIONS: usize = 100;

/// Where a read was finished: in the GPU's first pass, in a later one, or on the CPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    First,
    Later,
    Cpu,
}

/// What `find` gives for each read of a chunk: its regions, its place for the insert-size estimate, and its tier.
pub struct Found {
    /// While the regions wait on a GPU, this has no items, and its spans are places in that GPU's store.
    pub lists: Lists<Region>,
    pub hits: Vec<UniqueHit>,
    pub tiers: Vec<Tier>,
    stored: Vec<StoredRegions>,
}

impl Found {
    /// All `reads` are left to the CPU.
    pub fn nothing(reads: usize) -> Found {
        let (hits, tiers) = (vec![UniqueHit::default(); reads], vec![Tier::Cpu; reads]);
        Found { lists: Lists::empty(reads), hits, tiers, stored: Vec::new() }
    }

    pub fn is_on_gpu(&self) -> bool {
        !self.stored.is_empty()
    }

    fn move_to_host(&mut self, workspace: &mut MemWorkspace) -> Result<()> {
        if self.is_on_gpu() {
            self.lists = workspace.fetch(&std::mem::take(&mut self.stored), &self.lists.spans)?;
        }
        Ok(())
    }

    /// Adds the `count` regions that the last launch found for `reads`. They stay on the GPU if all others have.
    fn add(&mut self, workspace: &mut MemWorkspace, reads: &[u32], spans: Vec<Span>, count: usize) -> Result<()> {
        let stored = if self.lists.items.is_empty() { workspace.store_regions(count)? } else { None };
        if let Some(stored) = stored {
            for (&read, span) in reads.iter().zip(spans) {
                self.lists.spans[read as usize] = Span { start: span.start + stored.range.start as u32, ..span };
            }
            self.stored.push(stored);
        } else if count > 0 {
            self.move_to_host(workspace)?;
            self.lists.absorb(reads.iter().copied(), Lists { items: workspace.download_regions(count)?, spans });
        }
        Ok(())
    }
}

pub struct GpuAligner {
    workspaces: Pool<MemWorkspace>,
    gpus: usize,
    /// A fragment with more regions is left to the CPU.
    most_regions: usize,
}

/// The launches of one stage on a chunk. Their items are reads or fragments.
struct GpuPasses<'a> {
    capacity: Capacity,
    /// An item's reads, bases and regions.
    needs: &'a dyn Fn(u32) -> [usize; 3],
    /// Runs the stage, and gives each item's `failure`.
    run: &'a mut dyn FnMut(&[u32]) -> Result<Vec<u8>>,
    /// The most items that a launch may take, and the most that one of the current pass has taken.
    most_items: usize,
    largest_launch: usize,
}

impl Passes<u32> for GpuPasses<'_> {
    fn launch(&mut self, items: &[u32], unfinished: &mut Unfinished<u32>) -> Result<usize> {
        let limits = [self.capacity.reads, self.capacity.bases, self.capacity.regions];
        let mut used = [0; 3];
        let fits = |item: &&u32| {
            used.iter_mut().zip((self.needs)(**item)).for_each(|(used, need)| *used += need);
            used.iter().zip(limits).all(|(&used, limit)| used <= limit)
        };
        let count = items.iter().take(self.most_items).take_while(fits).count();
        let failures = if count == 0 { vec![failure::FOR_CPU] } else { (self.run)(&items[..count])? };
        for (&item, failure) in items.iter().zip(failures).filter(|(_, failure)| *failure != 0) {
            match failure {
                failure::CROWDED if count > 1 => unfinished.crowded.push(item),
                _ => unfinished.given_up.push(item),
            }
        }
        self.largest_launch = self.largest_launch.max(count);
        Ok(count.max(1))
    }

    /// The finished items leave their room to the crowded ones. If hardly any finished, the launches are halved.
    fn make_room(&mut self, tried: usize, crowded: usize) -> bool {
        let largest = std::mem::take(&mut self.largest_launch);
        if crowded > tried * 7 / 8 {
            self.most_items = largest.min(crowded).div_ceil(2);
        }
        true
    }
}

/// Runs a stage on `items`, which are the numbers below their count in any order, and gives the tier of each.
fn run_stage(
    mut items: Vec<u32>,
    capacity: Capacity,
    needs: &dyn Fn(u32) -> [usize; 3],
    is_fit: impl Fn([usize; 3]) -> bool,
    run: &mut dyn FnMut(&[u32]) -> Result<Vec<u8>>,
) -> Result<Vec<Tier>> {
    let mut tiers = vec![Tier::Cpu; items.len()];
    items.retain(|&item| is_fit(needs(item)));
    items.iter().for_each(|&item| tiers[item as usize] = Tier::First);
    let mut passes = GpuPasses { capacity, needs, run, most_items: usize::MAX, largest_launch: 0 };
    let retried = run_in_passes(&mut passes, items)?;
    retried.finished_later.into_iter().for_each(|item| tiers[item as usize] = Tier::Later);
    retried.given_up.into_iter().for_each(|item| tiers[item as usize] = Tier::Cpu);
    Ok(tiers)
}

impl GpuAligner {
    pub fn working_memory(files: &IndexFiles, kmer_length: usize) -> WorkingMemory {
        let reference = pac_bytes(files.bases()) + files.annotation_bytes() + KmerTable::bytes_for(kmer_length);
        WorkingMemory { gpu: reference + WORKSPACE_BYTES[0], host: 0, cpu: 0 }
    }

    pub fn new(
        indexes: &[Arc<GpuIndex>],
        parameters: MemParameters,
        monitor: &Arc<Monitor>,
        (annotations, alternates, pac): (&Annotations, &[bool], &PacFile),
        kmer_length: usize,
    ) -> Result<GpuAligner> {
        let load = |index| GpuReference::load(index, annotations, alternates, pac, kmer_length).map(Arc::new);
        let references = indexes.iter().map(load).collect::<Result<Vec<_>>>()?;
        let gpus: Vec<_> = indexes.iter().map(|index| Arc::clone(&index.gpu)).collect();
        with_available_memory(&gpus, |available| {
            let [least, least_of_several, most] = WORKSPACE_BYTES;
            let store_bytes = (available.saturating_sub(least) / STORE_DIVISOR).min(MOST_STORE_BYTES);
            let rest = available - store_bytes;
            let count = (rest / least_of_several).clamp(1, WORKSPACES[0]).max((rest / most).min(WORKSPACES[1]));
            let bytes = (rest / count).clamp(least, most);
            GpuAligner::with_workspaces(&references, parameters, monitor, count, [bytes, store_bytes])
        })
    }

    /// With `count` workspaces of so many `bytes` and a store on each GPU.
    pub fn with_workspaces(
        references: &[Arc<GpuReference>],
        parameters: MemParameters,
        monitor: &Arc<Monitor>,
        count: u64,
        [bytes, store_bytes]: [u64; 2],
    ) -> Result<GpuAligner> {
        let has_watchdog = references.iter().any(|reference| reference.index.gpu.description.has_watchdog);
        let gpus = references.len();
        let stores = references.iter().map(|reference| RegionStore::new(&reference.index.gpu, store_bytes));
        let stores = stores.collect::<Result<Vec<_>>>()?;
        let cards = references.iter().zip(&stores).cycle().take(gpus * count as usize);
        let workspaces =
            cards.map(|(reference, store)| MemWorkspace::new(reference, store, parameters, monitor, bytes));
        Ok(GpuAligner {
            workspaces: Pool::new(workspaces.collect::<Result<_>>()?),
            gpus,
            most_regions: if has_watchdog { MOST_REGIONS_WITH_WATCHDOG } else { usize::MAX },
        })
    }

    /// Whether an item with these reads, bases and regions is worth a try on a GPU.
    fn takes(&self, [_, bases, regions]: [usize; 3]) -> bool {
        bases <= LONGEST_ITEM && regions <= self.most_regions
    }

    /// Those of one stage. The two stages share the workspaces.
    pub fn launches_at_once(&self) -> usize {
        self.workspaces.size.min(self.gpus * WORKSPACES[0] as usize)
    }

    /// The regions stay on the GPU if it has room, and no read is left to the CPU.
    pub fn find(&self, chunk: &ReadChunk) -> Result<Found> {
        let mut found = Found::nothing(chunk.reads.len());
        self.workspaces.with(|workspace| {
            let reads = (0..chunk.reads.len() as u32).collect();
            let mut capacity = workspace.capacity();
            capacity.reads = workspace.reads_per_launch(chunk.reads.len());
            let mut is_first = true;
            found.tiers = run_stage(
                reads,
                capacity,
                &|read| [1, chunk.codes(read).len(), 0],
                |needs| self.takes(needs),
                &mut |reads| {
                    let launch = workspace.find(chunk, reads, std::mem::take(&mut is_first))?;
                    reads.iter().zip(launch.hits).for_each(|(&read, hit)| found.hits[read as usize] = hit);
                    found.add(workspace, reads, launch.spans, launch.regions)?;
                    Ok(launch.failures)
                },
            )?;
            if found.tiers.contains(&Tier::Cpu) {
                found.move_to_host(workspace)?;
            }
            Ok(found)
        })
    }

    /// Lends `work` a workspace of the GPU on which the regions wait, or any if they are on the host.
    fn beside<T>(&self, found: &Found, work: impl FnOnce(&mut MemWorkspace) -> T) -> T {
        let is_beside =
            |own: &MemWorkspace| found.stored.first().is_none_or(|part| Arc::ptr_eq(&part.store, &own.store));
        self.workspaces.with_one_that(is_beside, work)
    }

    /// Downloads regions that wait on a GPU.
    pub fn fetch(&self, found: &Found) -> Result<Lists<Region>> {
        self.beside(found, |workspace| workspace.fetch(&found.stored, &found.lists.spans))
    }

    /// The alignments of the fragments, and the tier of each.
    pub fn finish(&self, sizes: &InsertSizes, chunk: &ReadChunk, found: &Found) -> Result<(Finished, Vec<Tier>)> {
        let mut finished = Finished::empty(chunk.reads.len(), chunk.fragments.len());
        if sizes.iter().flatten().map(|size| (size.least..=size.most).size_hint().0).sum::<usize>() > MOST_DISTANCES {
            return Ok((finished, vec![Tier::Cpu; chunk.fragments.len()]));
        }
        let needs = |fragment: u32| {
            let members = chunk.fragments[fragment as usize].members();
            let bases = members.iter().map(|&read| chunk.codes(read).len()).sum();
            [members.len(), bases, members.iter().map(|&read| found.lists.spans[read as usize].range().len()).sum()]
        };
        let (mut fragments, light): (Vec<_>, Vec<_>) =
            (0..chunk.fragments.len() as u32).partition(|&fragment| needs(fragment)[2] > HEAVY_REGIONS);
        fragments.extend(light);
        let tiers = self.beside(found, |workspace| {
            run_stage(fragments, workspace.capacity(), &needs, |needs| self.takes(needs), &mut |fragments| {
                let (part, failures) = workspace.finish(sizes, chunk, &found.lists, found.is_on_gpu(), fragments)?;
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
        let mut launch = |items: &[u32]| {
            let failure = |&item| if item == 2 || items.len() > 2 { failure::CROWDED } else { 0 };
            Ok(items.iter().map(failure).collect())
        };
        let tiers =
            run_stage((0..10).collect(), capacity, &needs, |needs| needs[1] <= LONGEST_ITEM, &mut launch).unwrap();
        assert!(tiers[..3] == [Tier::Cpu; 3] && tiers[3..] == [Tier::Later; 7]);
    }
}
