//! An index loaded for searching, on the device that the machine has.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::cpu;
use super::gpu::{GpuSearcher, LEAST_BYTES};
use super::hits::Hits;
use super::options::{Options, mode};
use super::rules::Settings;
use crate::fm::genome::Genome;
use crate::fm::gpu_index::GpuIndex;
use crate::fm::load::{Loaded, WorkingMemory, load, load_on_host};
use crate::fm::rank::Ranks;
use crate::formats::bwa::reader::{BwtFile, IndexFiles};
use crate::machine::Machine;
use crate::seq::reads::{Batch, BatchSize};
use crate::support::figures::{Count, Stage};
use crate::support::lock;
use crate::support::memory::{GIB, MIB};
use crate::support::pipeline::{Pool, TryIter, map_on_threads};

const SEARCHERS_PER_GPU: u64 = 4;
/// Host memory for the batches in flight.
const BATCH_BYTES: u64 = 768 * MIB;

/// A batch keeps all warps of a GPU busy for about as long as its slowest read takes. With -N every read is
/// slow, and may have thousands of hits to hold.
pub fn batch_size(options: &Options) -> BatchSize {
    BatchSize { reads: if options.has(mode::EXHAUSTIVE) { 1 << 12 } else { 1 << 19 }, bytes: 64 << 20 }
}

pub struct Searcher {
    machine: Arc<Machine>,
    bwts: Vec<BwtFile>,
    gpu: Option<Pool<GpuSearcher>>,
    /// With a GPU, loaded only if a read is left to the CPU.
    host: Mutex<Option<Arc<[Ranks]>>>,
}

pub const WORKING: WorkingMemory =
    WorkingMemory { gpu: LEAST_BYTES, host_with_gpus: BATCH_BYTES, host_alone: BATCH_BYTES / 3 };

fn equip(indexes: &[Arc<GpuIndex>]) -> Result<Vec<GpuSearcher>> {
    let mut searchers = Vec::new();
    for index in indexes {
        // Further searchers fill the GPU while one waits for its slowest reads.
        let available = index.gpu.available()?;
        let count = (1 + available / GIB).min(SEARCHERS_PER_GPU);
        for _ in 0..count {
            searchers.push(GpuSearcher::new(index, available / count)?);
        }
    }
    Ok(searchers)
}

impl Searcher {
    pub fn load(machine: &Arc<Machine>, files: &IndexFiles) -> Result<Arc<Searcher>> {
        let bwts = machine.monitor.time(Stage::CheckIndex, || files.bwts())?;
        let loaded = load(machine, files, &bwts, &[], WORKING, equip)?;
        Ok(Searcher::new(machine, bwts, loaded))
    }

    /// Loads the index once, for locating too.
    pub fn load_with_genome(machine: &Arc<Machine>, files: &IndexFiles) -> Result<(Arc<Searcher>, Genome)> {
        let bwts = machine.monitor.time(Stage::CheckIndex, || files.bwts())?;
        let (genome, loaded) = Genome::load(machine, files, &bwts, WORKING, equip)?;
        Ok((Searcher::new(machine, bwts, loaded), genome))
    }

    fn new(machine: &Arc<Machine>, bwts: Vec<BwtFile>, loaded: Loaded<Vec<GpuSearcher>>) -> Arc<Searcher> {
        let (gpu, host) = match loaded {
            Loaded::Gpus(searchers) => (Some(Pool::new(searchers)), None),
            Loaded::Host(ranks) => (None, Some(ranks)),
        };
        Arc::new(Searcher { machine: Arc::clone(machine), bwts, gpu, host: host.into() })
    }

    fn host_index(&self) -> Result<Arc<[Ranks]>> {
        let mut host = lock(&self.host);
        let ranks = host.take().map_or_else(|| load_on_host(&self.machine, &self.bwts, BATCH_BYTES), Ok)?;
        Ok(Arc::clone(host.insert(ranks)))
    }

    /// Must not be called from a rayon job, for it waits for them.
    pub fn search(&self, settings: &Settings, batch: &Batch) -> Result<Hits> {
        let monitor = &self.machine.monitor;
        let mut hits = Hits::new(batch.len());
        let left = match &self.gpu {
            Some(searchers) => searchers.with(|searcher| {
                monitor.time(Stage::SearchOnGpu, || searcher.search(settings, batch, &mut hits, monitor))
            })?,
            None => (0..batch.len()).collect(),
        };
        if !left.is_empty() {
            let bwts = self.host_index()?;
            let room = self.machine.host_room().saturating_sub(Ranks::bytes_for(&self.bwts));
            monitor.time(Stage::SearchOnCpu, || {
                cpu::search(settings, &bwts, batch, &left, cpu::turns(settings, room), &mut hits)
            });
        }
        monitor.add(Count::Searched, batch.len() as u64);
        monitor.add(Count::FinishedOnCpu, left.len() as u64);
        monitor.add(Count::CutShort, hits.cut_short);
        monitor.add(Count::RuledOut, hits.ruled_out);
        Ok(hits)
    }

    /// Runs `work`, which searches, on enough batches at once to keep the device busy.
    pub fn overlap<T: Send + 'static, U: Send + 'static>(
        self: &Arc<Self>,
        batches: TryIter<T>,
        work: impl Fn(&Searcher, T) -> Result<U> + Send + Sync + 'static,
    ) -> TryIter<U> {
        let searcher = Arc::clone(self);
        let depth = self.gpu.as_ref().map_or(0, |gpu| gpu.size - 1);
        map_on_threads(batches, depth, move |batch| work(&searcher, batch))
    }

    /// Logs how the searches went.
    pub fn summarise(&self) {
        let monitor = &self.machine.monitor;
        let [searched, on_cpu, cut_short] =
            [Count::Searched, Count::FinishedOnCpu, Count::CutShort].map(|name| monitor.count(name));
        let share = if self.gpu.is_some() { format!(", of which the CPU finished {on_cpu}") } else { String::new() };
        monitor.say(format_args!("searched {searched} reads{share}; -m cut {cut_short} searches short"));
        if cut_short > 0 {
            monitor.warn(format_args!("{cut_short} reads may have lost a hit to the -m limit, as they do in bwa"));
        }
    }
}
