//! Runs `find` and `finish` on a chunk. A GPU takes the reads that it can, and the CPU's cores take the rest.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::alignment::Finished;
use super::chunk::{Lists, ReadChunk};
use super::cores::{CORE_BYTES, on_cores};
use super::cpu::{self, SeedFinder};
use super::estimate::UniqueHit;
use super::gpu::{Found, GpuAligner, Tier};
use super::insert_size::InsertSizes;
use super::options::{MemOptions, MemParameters};
use super::region::{MemContext, Region};
use super::seeds::{SeedMatch, Seeder};
use crate::fm::bi_interval::KmerTable;
use crate::fm::genome::Genome;
use crate::fm::load::{OnGpus, PlannedIndex, WorkingMemory};
use crate::fm::rank::Rank;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::support::figures::{Count, Stage};
use crate::support::{lock, threads};

/// A longer table would take more steps to make than it saves the few reads that are aligned on an index in place.
const IN_PLACE_KMER_LENGTH: usize = 7;

fn left_to_cpu(tiers: &[Tier]) -> Vec<u32> {
    (0..).zip(tiers).filter(|(_, tier)| **tier == Tier::Cpu).map(|(number, _)| number).collect()
}

pub struct MemAligner {
    pub context: MemContext,
    gpu: OnGpus<GpuAligner>,
    /// The k-mer table of the CPU's seeding. It is made when the CPU first gets a read.
    kmers: Mutex<Option<Arc<KmerTable>>>,
}

/// No k-mer of the table may be longer than the shortest seed.
fn kmer_length(parameters: &MemParameters, files: &IndexFiles) -> usize {
    KmerTable::length_for(files.rows()).min(parameters.min_seed_length as usize)
}

impl MemAligner {
    pub fn working_memory(parameters: &MemParameters, files: &IndexFiles) -> WorkingMemory {
        let length = kmer_length(parameters, files);
        let own = WorkingMemory {
            gpu: 0,
            host: rayon::current_num_threads() as u64 * CORE_BYTES,
            cpu: KmerTable::bytes_for(length),
        };
        Genome::working_memory(files) + GpuAligner::working_memory(files, length) + own
    }

    pub fn load(index: &Arc<PlannedIndex>, options: &MemOptions) -> Result<MemAligner> {
        let parameters = options.parameters;
        let mut genome = Genome::open(index)?;
        let annotations = Arc::get_mut(&mut genome.annotations).expect("they are not shared yet");
        annotations.alternates.retain(|_| !options.ignores_alternates);
        let alternates: Vec<bool> =
            annotations.contigs.iter().map(|contig| annotations.alternates.contains(contig.title)).collect();
        let reference = (Arc::clone(&genome.annotations), alternates.clone(), genome.pac.clone());
        let monitor = Arc::clone(&index.machine.monitor);
        let kmer_length = kmer_length(&parameters, &index.files);
        let gpu = genome.locator.load_with(move |indexes| {
            let (annotations, alternates, pac) = &reference;
            let make = || GpuAligner::new(indexes, parameters, &monitor, (annotations, alternates, pac), kmer_length);
            monitor.time(Stage::Allocate, make)
        })?;
        Ok(MemAligner { context: MemContext { parameters, genome, alternates }, gpu, kmers: None.into() })
    }

    pub fn machine(&self) -> &Machine {
        self.context.machine()
    }

    pub fn uses_gpus(&self) -> bool {
        self.gpu.get().is_some()
    }

    /// How many chunks each stage should work on at once to keep the GPUs busy.
    pub fn chunks_in_flight(&self) -> usize {
        self.gpu.get().map_or(0, GpuAligner::launches_at_once)
    }

    fn on_gpu<T>(&self, work: impl FnOnce(&GpuAligner) -> Result<T>) -> Result<Option<T>> {
        self.gpu.get().map_or(Ok(None), |gpu| self.machine().unless_failed(|| work(gpu)))
    }

    /// Seeds reads with `ranks`, and with a table of its k-mers of that `length`.
    fn seed_finder(&self, ranks: &impl Rank, length: usize) -> Result<impl Fn(&[&[u8]]) -> Vec<SeedMatch>> {
        let kmers = match &mut *lock(&self.kmers) {
            Some(kmers) => Arc::clone(kmers),
            missing => {
                let make = || threads::in_own_pool(|| KmerTable::new(ranks, length));
                Arc::clone(missing.insert(self.machine().monitor.time(Stage::LookupTable, make)?.into()))
            }
        };
        Ok(move |reads: &[&[u8]]| Seeder { parameters: &self.context.parameters, ranks, kmers: &kmers }.find(reads))
    }

    /// The regions of each read. Must not be called from a rayon job, because it waits for them.
    pub fn find(&self, chunk: &ReadChunk) -> Result<Found> {
        let found = self.on_gpu(|gpu| gpu.find(chunk))?;
        self.find_on_cpu(chunk, found.unwrap_or_else(|| Found::nothing(chunk.reads.len())))
    }

    /// Adds the reads that were left to the CPU.
    fn find_on_cpu(&self, chunk: &ReadChunk, mut found: Found) -> Result<Found> {
        let index = &self.context.genome.locator.index;
        let left = left_to_cpu(&found.tiers);
        if left.is_empty() {
            return Ok(found);
        }
        let on_cpu = |seed: SeedFinder| {
            let find = |reads: &[u32], allowance: &mut _| cpu::find(&self.context, seed, chunk, reads, allowance);
            on_cores(&index.machine.host, left, &|read| chunk.codes(read).len(), &find)
        };
        let length = kmer_length(&self.context.parameters, &index.files);
        let parts = match &index.in_place {
            Some(bwts) => on_cpu(&self.seed_finder(&bwts[0], length.min(IN_PLACE_KMER_LENGTH))?),
            None => on_cpu(&self.seed_finder(&index.host_ranks()?[0], length)?),
        }?;
        found.lists.items.reserve(parts.iter().map(|(_, part)| part.items.len()).sum());
        for (reads, part) in parts {
            for (place, &read) in (0..).zip(&reads) {
                found.hits[read as usize] = UniqueHit::among(&self.context.parameters, part.of(place));
            }
            found.lists.absorb(reads.into_iter(), part);
        }
        Ok(found)
    }

    /// The regions that wait on a GPU. If that has failed, they are found again.
    fn fetch(&self, chunk: &ReadChunk, regions: &Found) -> Result<Lists<Region>> {
        let again = || Ok(self.find_on_cpu(chunk, Found::nothing(chunk.reads.len()))?.lists);
        self.on_gpu(|gpu| gpu.fetch(regions))?.map_or_else(again, Ok)
    }

    /// The alignments of each read. Must not be called from a rayon job either.
    pub fn finish(&self, sizes: &InsertSizes, chunk: &ReadChunk, regions: &Found) -> Result<Finished> {
        let fragments = chunk.fragments.len();
        let nothing = || (Finished::empty(chunk.reads.len(), fragments), vec![Tier::Cpu; fragments]);
        let (mut finished, tiers) = self.on_gpu(|gpu| gpu.finish(sizes, chunk, regions))?.unwrap_or_else(nothing);
        let mut counts = [0; 3];
        for (fragment, &tier) in chunk.fragments.iter().zip(&tiers) {
            fragment.members().iter().for_each(|&read| counts[tier.max(regions.tiers[read as usize]) as usize] += 1);
        }
        let names = [Count::FinishedInFirstPass, Count::FinishedInLaterPasses, Count::FinishedOnCpu];
        names.into_iter().zip(counts).for_each(|(name, count)| self.machine().monitor.add(name, count));
        let left = left_to_cpu(&tiers);
        let fetched = (regions.is_on_gpu() && !left.is_empty()).then(|| self.fetch(chunk, regions)).transpose()?;
        let found = fetched.as_ref().unwrap_or(&regions.lists);
        let bases = |fragment: u32| {
            chunk.fragments[fragment as usize].members().iter().map(|&read| chunk.codes(read).len()).sum()
        };
        let finish = |fragments: &[u32], allowance: &mut _| {
            Ok(cpu::finish(&self.context, sizes, chunk, found, fragments, allowance))
        };
        let parts = on_cores(&self.machine().host, left, &bases, &finish)?;
        parts.into_iter().for_each(|(fragments, part)| finished.absorb(chunk, &fragments, part));
        Ok(finished)
    }
}
