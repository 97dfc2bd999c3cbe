//! Runs the two stages on a chunk: on a GPU as far as that goes, and the rest on the CPU.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::alignment::Finished;
use super::chunk::{Chunk, Lists};
use super::cores::{CORE_BYTES, on_cores};
use super::cpu;
use super::gpu::{GpuAligner, Tier};
use super::insert_size::InsertSizes;
use super::options::{Options, Rules};
use super::region::{Region, Setting};
use super::seeds::Seeder;
use crate::fm::cursor::WordTable;
use crate::fm::genome::Genome;
use crate::fm::load::{OnGpus, PlannedIndex, WorkingMemory};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::support::figures::{Count, Stage};
use crate::support::{lock, threads};

/// What the first stage gives for each read of a chunk.
pub struct Regions {
    pub lists: Lists<Region>,
    tiers: Vec<Tier>,
}

fn left_to_cpu(tiers: &[Tier]) -> Vec<u32> {
    (0..).zip(tiers).filter(|(_, tier)| **tier == Tier::Cpu).map(|(number, _)| number).collect()
}

pub struct Aligner {
    pub setting: Setting,
    gpu: OnGpus<GpuAligner>,
    /// Made when the CPU first needs it.
    words: Mutex<Option<Arc<WordTable>>>,
}

fn word_length(rules: &Rules, files: &IndexFiles) -> usize {
    WordTable::length_for(files.rows()).min(rules.least_seed as usize)
}

impl Aligner {
    pub fn working_memory(rules: &Rules, files: &IndexFiles) -> WorkingMemory {
        let length = word_length(rules, files);
        let own = WorkingMemory {
            gpu: 0,
            host: rayon::current_num_threads() as u64 * CORE_BYTES,
            cpu: WordTable::bytes_for(length),
        };
        Genome::working_memory(files) + GpuAligner::working_memory(files, length) + own
    }

    pub fn load(index: &Arc<PlannedIndex>, options: &Options) -> Result<Aligner> {
        let rules = options.rules;
        let mut genome = Genome::open(index)?;
        let annotations = Arc::get_mut(&mut genome.annotations).expect("they are not shared yet");
        annotations.alternates.retain(|_| !options.ignores_alternates);
        let alternates: Vec<bool> =
            annotations.contigs.iter().map(|contig| annotations.alternates.contains(contig.title)).collect();
        let reference = (Arc::clone(&genome.annotations), alternates.clone(), genome.pac.clone());
        let monitor = Arc::clone(&index.machine.monitor);
        let word_length = word_length(&rules, &index.files);
        let gpu = genome.locator.load_with(move |indexes| {
            let (annotations, alternates, pac) = &reference;
            let make = || GpuAligner::new(indexes, rules, &monitor, (annotations, alternates, pac), word_length);
            monitor.time(Stage::Allocate, make)
        })?;
        Ok(Aligner { setting: Setting { rules, genome, alternates }, gpu, words: None.into() })
    }

    pub fn machine(&self) -> &Machine {
        self.setting.machine()
    }

    pub fn uses_gpus(&self) -> bool {
        self.gpu.get().is_some()
    }

    /// How many more than two chunks a stage should work on at once.
    pub fn depth(&self) -> usize {
        self.gpu.get().map_or(0, |gpu| gpu.launches_at_once().saturating_sub(2))
    }

    fn on_gpu<T>(&self, work: impl FnOnce(&GpuAligner) -> Result<T>) -> Result<Option<T>> {
        self.gpu.get().map_or(Ok(None), |gpu| self.machine().unless_failed(|| work(gpu)))
    }

    /// Neither stage may be called from a rayon job, for they wait for them.
    pub fn find(&self, chunk: &Chunk) -> Result<Regions> {
        let index = &self.setting.genome.locator.index;
        let monitor = &index.machine.monitor;
        let reads = chunk.reads.len();
        let (mut found, tiers) =
            self.on_gpu(|gpu| gpu.find(chunk))?.unwrap_or_else(|| (Lists::empty(reads), vec![Tier::Cpu; reads]));
        let left = left_to_cpu(&tiers);
        if left.is_empty() {
            return Ok(Regions { lists: found, tiers });
        }
        let ranks = &index.host_ranks()?[0];
        let words = match &mut *lock(&self.words) {
            Some(words) => Arc::clone(words),
            missing => {
                let make =
                    || threads::in_own_pool(|| WordTable::new(ranks, word_length(&self.setting.rules, &index.files)));
                Arc::clone(missing.insert(monitor.time(Stage::LookupTable, make)?.into()))
            }
        };
        let seeder = Seeder { rules: &self.setting.rules, ranks, words: &words };
        let find = |reads: &[u32], allowance: &mut _| cpu::find(&self.setting, seeder, chunk, reads, allowance);
        let parts = on_cores(&index.machine.host, left, &|read| chunk.codes(read).len(), &find)?;
        found.items.reserve(parts.iter().map(|(_, part)| part.items.len()).sum());
        parts.into_iter().for_each(|(reads, part)| found.absorb(reads.into_iter(), part));
        Ok(Regions { lists: found, tiers })
    }

    pub fn finish(&self, sizes: &InsertSizes, chunk: &Chunk, regions: &Regions) -> Result<Finished> {
        let found = &regions.lists;
        let fragments = chunk.fragments.len();
        let nothing = || (Finished::empty(chunk.reads.len(), fragments), vec![Tier::Cpu; fragments]);
        let (mut finished, tiers) = self.on_gpu(|gpu| gpu.finish(sizes, chunk, found))?.unwrap_or_else(nothing);
        let mut counts = [0; 3];
        for (fragment, &tier) in chunk.fragments.iter().zip(&tiers) {
            fragment.members().iter().for_each(|&read| counts[tier.max(regions.tiers[read as usize]) as usize] += 1);
        }
        let names = [Count::FinishedInFirstPass, Count::FinishedInLaterPasses, Count::FinishedOnCpu];
        names.into_iter().zip(counts).for_each(|(name, count)| self.machine().monitor.add(name, count));
        let left = left_to_cpu(&tiers);
        let bases = |fragment: u32| {
            chunk.fragments[fragment as usize].members().iter().map(|&read| chunk.codes(read).len()).sum()
        };
        let finish = |fragments: &[u32], allowance: &mut _| {
            Ok(cpu::finish(&self.setting, sizes, chunk, found, fragments, allowance))
        };
        let parts = on_cores(&self.machine().host, left, &bases, &finish)?;
        parts.into_iter().for_each(|(fragments, part)| finished.absorb(chunk, &fragments, part));
        Ok(finished)
    }
}
