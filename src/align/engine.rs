//! An index loaded for searching, for locating or for both, on the device that the machine has.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::gpu::{GpuSearcher, LEAST_BYTES};
use super::hits::Hits;
use super::options::{Options, mode};
use super::{Settings, cpu};
use crate::index::device::{GpuIndex, load_on_host};
use crate::index::files::{BwtFile, IndexFiles};
use crate::index::locate::{self, Locator};
use crate::index::rank::Ranks;
use crate::machine::Machine;
use crate::seq::reads::{Batch, BatchSize};
use crate::support::lock;
use crate::support::memory::{GIB, MIB};
use crate::support::pipeline::{Pool, Stream, map_on_threads};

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
    gpu: Option<(Pool<GpuSearcher>, usize)>,
    /// With a GPU, loaded only if a read is left to the CPU.
    host: Mutex<Option<Arc<[Ranks]>>>,
}

/// Loads the index once for the roles that a command needs.
pub fn load(
    machine: &Arc<Machine>,
    files: &IndexFiles,
    searching: bool,
    locating: bool,
) -> Result<(Arc<Searcher>, Option<Locator>)> {
    let monitor = &machine.monitor;
    let bwts = monitor.time("check_index", || files.bwts())?;
    let samples = if locating { monitor.time("check_index", || files.samples(&bwts))? } else { Vec::new() };
    let on_gpus = machine.on_gpus(|gpus| {
        let working = u64::from(searching) * LEAST_BYTES + u64::from(locating) * locate::GPU_BYTES;
        let load = |gpu| Ok(Arc::new(GpuIndex::load(gpu, &bwts, &samples, working)?));
        let indexes: Vec<_> = monitor.time("load_index", || gpus.iter().map(load).collect::<Result<_>>())?;
        let locator = locating.then(|| locate::Engine::on_gpus(&indexes)).transpose()?;
        let mut searchers = Vec::new();
        for index in indexes.iter().filter(|_| searching) {
            // Further searchers fill the GPU while one waits for its slowest reads.
            let available = index.gpu.available()?;
            let count = (1 + available / GIB).min(SEARCHERS_PER_GPU);
            (0..count).try_for_each(|_| {
                GpuSearcher::new(index, available / count).map(|searcher| searchers.push(searcher))
            })?;
        }
        Ok((searchers, locator))
    })?;
    let (gpu, host, engine) = match on_gpus {
        Some((searchers, locator)) => {
            machine.require_host(BATCH_BYTES)?;
            let count = searchers.len();
            (Some((Pool::new(searchers), count)), None, locator)
        }
        None => {
            let ranks = load_on_host(machine, &bwts, BATCH_BYTES / 3)?;
            (None, Some(Arc::clone(&ranks)), locating.then_some(locate::Engine::Cpu(ranks, samples)))
        }
    };
    monitor.say(format_args!("loaded the {} index {}", files.format, files.prefix.display()));
    monitor.record("index_ready_seconds", monitor.seconds());
    let searcher = Searcher { machine: Arc::clone(machine), bwts, gpu, host: host.into() };
    Ok((Arc::new(searcher), engine.map(|engine| Locator::new(files, engine))))
}

impl Searcher {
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
            Some((searchers, _)) => searchers.with(|searcher| {
                monitor.time("search_on_gpu", || searcher.search(settings, batch, &mut hits, monitor))
            })?,
            None => (0..batch.len()).collect(),
        };
        if !left.is_empty() {
            let bwts = self.host_index()?;
            let room = self.machine.host_room().saturating_sub(Ranks::bytes_for(&self.bwts));
            monitor.time("search_on_cpu", || {
                cpu::search(settings, &bwts, batch, &left, cpu::turns(settings, room), &mut hits)
            });
        }
        monitor.add("searched", batch.len() as u64);
        monitor.add("finished_on_cpu", left.len() as u64);
        monitor.add("cut_short", hits.cut_short);
        monitor.add("ruled_out", hits.ruled_out);
        Ok(hits)
    }

    /// Runs `work`, which searches, on enough batches at once to keep the device busy.
    pub fn overlap<T: Send + 'static, U: Send + 'static>(
        self: &Arc<Self>,
        batches: Stream<T>,
        work: impl Fn(&Searcher, T) -> Result<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        let searcher = Arc::clone(self);
        let depth = self.gpu.as_ref().map_or(0, |gpu| gpu.1 - 1);
        map_on_threads(batches, depth, move |batch| work(&searcher, batch))
    }

    /// Logs how the searches went.
    pub fn summarise(&self) {
        let monitor = &self.machine.monitor;
        let [searched, on_cpu, cut_short] =
            ["searched", "finished_on_cpu", "cut_short"].map(|name| monitor.count(name));
        let share = if self.gpu.is_some() { format!(", of which the CPU finished {on_cpu}") } else { String::new() };
        monitor.say(format_args!("searched {searched} reads{share}; -m cut {cut_short} searches short"));
        if cut_short > 0 {
            monitor.warn(format_args!("{cut_short} reads may have lost a hit to the -m limit, as they do in bwa"));
        }
    }
}
