//! The search as the commands use it: an index that is loaded on the machine's device, and batches that go to either
//! device.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::cpu;
use super::gpu::{GpuSearcher, LEAST_BYTES};
use super::hits::{Ending, Hit, HitCollector, Hits, PLANNED_HITS_PER_READ};
use super::job::BatchSearch;
use super::options::{AlnOptions, mode};
use super::rules::SearchSettings;
use crate::fm::genome::Genome;
use crate::fm::gpu_index::GpuIndex;
use crate::fm::load::{OnGpus, PlannedIndex, WorkingMemory};
use crate::seq::batch::Batch;
use crate::seq::reads::BatchSize;
use crate::support::figures::{Count, Stage};
use crate::support::lock;
use crate::support::memory::{GIB, MIB};
use crate::support::pipeline::{Pool, TryIter, map_on_threads};

const SEARCHERS_PER_GPU: u64 = 8;
/// The least host memory for batches. With less, a device would mostly wait for the slowest read of each.
pub const LEAST_BATCH_BYTES: u64 = 48 * MIB;

/// Batches are large enough that those in flight keep a GPU busy for as long as the slowest read takes. With `-N` every
/// read is slow and may have thousands of hits, so they are much smaller.
pub fn batch_size(options: &AlnOptions) -> BatchSize {
    let reads = if options.has(mode::EXHAUSTIVE) { 1 << 10 } else { 3 << 17 };
    // Beside its hits, a read is in two lists of reads to search. Its hits are also held as the GPU packs them, and
    // then as the .sai file does, neither of which is larger.
    let working_bytes = Hits::BYTES_PER_READ + 2 * size_of::<usize>() + PLANNED_HITS_PER_READ * size_of::<Hit>();
    BatchSize { reads, bytes: 64 << 20, working_bytes, in_flight: SEARCHERS_PER_GPU as usize + 1 }
}

pub struct Searcher {
    index: Arc<PlannedIndex>,
    gpu: OnGpus<Pool<GpuSearcher>>,
    /// Held by the batch that uses the memory which is set aside for the CPU's stacks.
    stacks: Mutex<()>,
}

fn equip(indexes: &[Arc<GpuIndex>]) -> Result<Pool<GpuSearcher>> {
    let mut searchers = Vec::new();
    for index in indexes {
        // Further searchers fill the GPU while one waits for its slowest reads.
        let available = index.gpu.available()?;
        let count = (1 + available / GIB).min(SEARCHERS_PER_GPU);
        searchers.extend(GpuSearcher::sharing(index, available, count)?);
    }
    Ok(Pool::new(searchers))
}

impl Searcher {
    pub fn working_memory() -> WorkingMemory {
        WorkingMemory { gpu: LEAST_BYTES, host: 0, cpu: cpu::least_stack_bytes() }
    }

    pub fn load(index: &Arc<PlannedIndex>) -> Result<Arc<Searcher>> {
        let gpu = OnGpus::default();
        let target = Arc::clone(&gpu);
        index.load(Vec::new(), move |indexes| equip(indexes).map(|searchers| _ = target.set(searchers)))?;
        Ok(Arc::new(Searcher { index: Arc::clone(index), gpu, stacks: Mutex::default() }))
    }

    /// Loads the index once, for locating too.
    pub fn load_with_genome(index: &Arc<PlannedIndex>) -> Result<(Arc<Searcher>, Genome)> {
        let genome = Genome::open(index)?;
        let gpu = genome.locator.load_with(equip)?;
        Ok((Arc::new(Searcher { index: Arc::clone(index), gpu, stacks: Mutex::default() }), genome))
    }

    /// Gives the hits of a read without bases, which a BAM file can have. Each root of its search is a hit at once.
    fn settle_empty(&self, settings: &SearchSettings, read: usize, hits: &mut HitCollector) {
        let roots = self.index.files.bwt_count();
        let hit =
            |root| Hit { high: self.index.files.rows(), in_second_bwt: roots == 2 && root == 0, ..Hit::default() };
        if roots as i32 > settings.rules.max_entries {
            return hits.begin(read, Ending::CutShort);
        }
        hits.begin(read, Ending::Whole);
        hits.append(read, (0..roots).rev().map(hit));
    }

    /// Searches `reads` on the CPU. If a GPU joins the job meanwhile, this stops and returns the reads that are left.
    fn search_on_cpu(&self, job: &mut BatchSearch, reads: Vec<usize>) -> Result<Vec<usize>> {
        if reads.is_empty() {
            return Ok(reads);
        }
        let bwts = self.index.host_ranks()?;
        let machine = &self.index.machine;
        let wanted = cpu::most_stack_bytes(&job.settings.rules);
        let loan = machine.host.lend(wanted.min(machine.host.room() / 4));
        let turn = (loan.bytes() < wanted).then(|| lock(&self.stacks));
        let bytes = loan.bytes() + turn.as_ref().map_or(0, |_| cpu::least_stack_bytes());
        let count = reads.len();
        let may_hand_over = !job.was_on_gpu;
        let hands_over = || may_hand_over && self.gpu.get().is_some();
        let left = machine.monitor.time(Stage::SearchOnCpu, || cpu::search(job, &bwts, reads, bytes, &hands_over))?;
        machine.monitor.add(Count::FinishedOnCpu, (count - left.len()) as u64);
        Ok(left)
    }

    /// Searches `reads` on a GPU, if there is one, and returns the reads that are left for the CPU.
    fn search_on_gpu(&self, job: &mut BatchSearch, reads: Vec<usize>) -> Result<Vec<usize>> {
        let Some(searchers) = self.gpu.get() else { return Ok(reads) };
        let machine = &self.index.machine;
        job.was_on_gpu = true;
        let search =
            |searcher: &mut GpuSearcher| machine.monitor.time(Stage::SearchOnGpu, || searcher.search(job, &reads));
        let left = machine.unless_failed(|| searchers.with(search))?;
        Ok(left.unwrap_or_else(|| reads.into_iter().filter(|&read| !job.hits.has(read)).collect()))
    }

    /// The hits of each read. Must not be called from a rayon job, because it waits for them.
    pub fn search(&self, settings: &SearchSettings, batch: &Batch) -> Result<Hits> {
        let monitor = &self.index.machine.monitor;
        let mut job = BatchSearch::new(settings, batch, monitor, &self.index.machine.host);
        let (empty, mut left): (Vec<_>, Vec<_>) = (0..batch.len()).partition(|&read| batch.span(read).is_empty());
        empty.into_iter().for_each(|read| self.settle_empty(settings, read, &mut job.hits));
        monitor.add(Count::FinishedOnCpu, 0);
        while !left.is_empty() {
            left = self.search_on_gpu(&mut job, left)?;
            left = self.search_on_cpu(&mut job, left)?;
        }
        let BatchSearch { hits, meter, .. } = job;
        let hits = hits.finish()?;
        meter.advance(batch.len());
        monitor.add(Count::CutShort, hits.cut_short);
        monitor.add(Count::RuledOut, hits.ruled_out);
        Ok(hits)
    }

    /// Runs `work`, which searches, on enough batches at once to keep the device busy, and shows the progress.
    pub fn overlap<T: Send + 'static, U: Send + 'static>(
        self: &Arc<Self>,
        batches: TryIter<T>,
        work: impl Fn(&Searcher, T) -> Result<U> + Send + Sync + 'static,
    ) -> TryIter<U> {
        let monitor = &self.index.machine.monitor;
        monitor.add(Count::Searched, 0);
        monitor.begin("reads", Count::Searched);
        let searcher = Arc::clone(self);
        let depth = self.gpu.get().map_or(0, |gpu| gpu.size - 1);
        map_on_threads(batches, depth, move |batch| work(&searcher, batch))
    }

    /// Logs how the searches went.
    pub fn summarise(&self) {
        let monitor = &self.index.machine.monitor;
        let [searched, on_cpu, cut_short] =
            [Count::Searched, Count::FinishedOnCpu, Count::CutShort].map(|name| monitor.count(name));
        let share =
            if self.gpu.get().is_some() { format!(", of which the CPU finished {on_cpu}") } else { String::new() };
        monitor.say(format_args!("searched {searched} reads{share}; -m cut {cut_short} searches short"));
        if cut_short > 0 {
            monitor.warn(format_args!("{cut_short} reads may have lost a hit to the -m limit, as they do in bwa"));
        }
    }
}
