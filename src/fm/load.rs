//! Plans the memory of a job on an index, and loads the index on the device that the machine has.

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;

use super::gpu_index::GpuIndex;
use super::missing_bwt;
use super::rank::Ranks;
use crate::formats::bwa::reader::{BwtFile, IndexFiles, SaFile};
use crate::formats::manifest;
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::support::budget::Kept;
use crate::support::figures::{Fact, Stage};
use crate::support::{lock, threads};

/// A job's GPU resources. The cell is empty while the job runs on the CPU, and is filled if a GPU joins later.
pub type OnGpus<T> = Arc<OnceLock<T>>;

/// The memory that a job needs beside the BWTs and its batches of reads.
#[derive(Clone, Copy, Default)]
pub struct WorkingMemory {
    /// The least bytes on each GPU.
    pub gpu: u64,
    /// The host bytes on either device, and the further host bytes if the job runs on the CPU.
    pub host: u64,
    pub cpu: u64,
}

impl std::ops::Add for WorkingMemory {
    type Output = WorkingMemory;

    fn add(self, other: WorkingMemory) -> WorkingMemory {
        WorkingMemory { gpu: self.gpu + other.gpu, host: self.host + other.host, cpu: self.cpu + other.cpu }
    }
}

/// An index whose memory is planned. Its BWTs come into host memory when the CPU first needs them.
pub struct PlannedIndex {
    pub machine: Arc<Machine>,
    pub files: IndexFiles,
    /// The BWTs, if the CPU is to query their files instead of loading them.
    pub in_place: Option<Vec<BwtFile>>,
    /// The job's working memory and the BWTs.
    memory: WorkingMemory,
    on_host: Mutex<(Kept, Option<Arc<[Ranks]>>)>,
}

impl PlannedIndex {
    /// Reserves the job's host memory, so that reads can be batched in the rest while the index loads. If it does not
    /// fit, the budget's next `require` fails.
    pub fn new(machine: &Arc<Machine>, files: IndexFiles, working: WorkingMemory) -> Result<Arc<PlannedIndex>> {
        let ranks = files.loaded_bytes().0;
        let memory = working + WorkingMemory { gpu: ranks, host: files.bytes_in_memory(), cpu: ranks };
        let on_gpus = machine.leaves_index_to_gpus(ranks, memory.host + memory.cpu, memory.gpu)?;
        let kept = machine.host.keep(memory.host + if on_gpus { 0 } else { memory.cpu });
        if files.unsorted().is_some() {
            missing_bwt::require_memory(machine, &files)?;
        }
        Ok(PlannedIndex::of(machine, files, None, memory, kept))
    }

    /// For a job that needs the BWTs on the host with either device. It can start on the CPU however large they are.
    pub fn on_host_too(machine: &Arc<Machine>, files: IndexFiles, working: WorkingMemory) -> Arc<PlannedIndex> {
        let ranks = files.loaded_bytes().0;
        let memory = working + WorkingMemory { gpu: ranks, host: ranks, cpu: 0 };
        let kept = machine.host.keep(memory.host);
        PlannedIndex::of(machine, files, None, memory, kept)
    }

    /// For a job that would be done before the BWTs are loaded. It starts on the CPU however large they are.
    pub fn in_place(machine: &Arc<Machine>, files: IndexFiles, working: WorkingMemory) -> Result<Arc<PlannedIndex>> {
        let memory = working + WorkingMemory { gpu: files.loaded_bytes().0, host: 0, cpu: 0 };
        let bwts = files.bwts()?;
        Ok(PlannedIndex::of(machine, files, Some(bwts), memory, machine.host.keep(memory.host + memory.cpu)))
    }

    fn of(
        machine: &Arc<Machine>,
        files: IndexFiles,
        in_place: Option<Vec<BwtFile>>,
        memory: WorkingMemory,
        kept: Kept,
    ) -> Arc<PlannedIndex> {
        Arc::new(PlannedIndex { machine: Arc::clone(machine), files, in_place, memory, on_host: (kept, None).into() })
    }

    /// Sorts the BWT if the index has none of both strands. To be called once, before the BWT is first read.
    pub fn sort_missing_bwt(&self) -> Result<()> {
        missing_bwt::sort(&self.machine, &self.files)
    }

    /// The BWTs in host memory, which the first call loads. It is safe to call from a rayon job.
    pub fn host_ranks(&self) -> Result<Arc<[Ranks]>> {
        let (kept, ranks) = &mut *lock(&self.on_host);
        if ranks.is_none() {
            kept.raise_to(self.memory.host + self.memory.cpu);
            self.machine.host.require(0)?;
            let load = || threads::in_own_pool(|| self.files.bwts()?.iter().map(Ranks::load).collect());
            *ranks = Some(self.machine.monitor.time(Stage::LoadIndex, load)?);
        }
        Ok(ranks.clone().expect("they were just loaded"))
    }

    /// Returns false if the job is to run on the CPU.
    fn load_on_gpus(&self, samples: &[SaFile], equip: &impl Fn(&[Arc<GpuIndex>]) -> Result<()>) -> Result<bool> {
        let monitor = &self.machine.monitor;
        let bwts: Vec<BwtFile> = monitor.time(Stage::CheckIndex, || self.files.bwts())?;
        let equipped = self.machine.on_gpus(|gpus| {
            let load = |gpu: &Arc<Gpu>| {
                gpu.require(self.memory.gpu)?;
                GpuIndex::load(gpu, &bwts, samples).map(Arc::new)
            };
            equip(&monitor.time(Stage::LoadIndex, || gpus.iter().map(load).collect::<Result<Vec<_>>>())?)
        })?;
        Ok(equipped.is_some())
    }

    /// Loads the BWTs and `samples` on each GPU, and calls `equip` to set up the job's own GPU state. If the job runs
    /// or starts on the CPU, loads the BWTs into host memory instead.
    pub fn load(
        self: &Arc<Self>,
        samples: Vec<SaFile>,
        equip: impl Fn(&[Arc<GpuIndex>]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let PlannedIndex { machine, files, .. } = &**self;
        let monitor = &machine.monitor;
        let is_postponed = machine.is_without_gpus_yet();
        if !self.load_on_gpus(&samples, &equip)? {
            if self.in_place.is_none() {
                self.host_ranks()?;
            }
            let index = Arc::clone(self);
            let join = move || {
                // The job is using rayon's global pool, so the load gets a pool of its own.
                if let Err(error) = threads::in_own_pool(|| index.load_on_gpus(&samples, &equip)) {
                    index.machine.monitor.warn(format_args!("no GPU joins: {error:#}"));
                }
            };
            if is_postponed {
                machine.when_gpus_join(join);
            }
        }
        if files.has_stale_manifest {
            let manifest = files.path(manifest::EXTENSION);
            monitor.warn(format_args!(
                "{} is of an index that another program has replaced, and is ignored",
                manifest.display()
            ));
        }
        monitor.say(format_args!("loaded the {} index {}", files.dialect, files.prefix.display()));
        monitor.record(Fact::IndexReadySeconds, monitor.seconds());
        Ok(())
    }
}
