//! Loads an index on the device that the machine has.

use std::sync::Arc;

use anyhow::Result;

use super::gpu_index::GpuIndex;
use super::rank::Ranks;
use crate::formats::bwa::reader::{BwtFile, IndexFiles, SaFile};
use crate::machine::Machine;
use crate::support::figures::{Fact, Stage};

/// The BWTs on the host, or what their user made of them on the GPUs.
pub enum Loaded<T> {
    Host(Arc<[Ranks]>),
    Gpus(T),
}

/// What a job takes beside the index.
#[derive(Clone, Copy)]
pub struct WorkingMemory {
    /// At least, on each GPU.
    pub gpu: u64,
    /// On the host, if the job runs on GPUs and if it does not.
    pub host_with_gpus: u64,
    pub host_alone: u64,
}

/// Loads BWTs into host memory, if the budget has room for them and for `working` bytes more.
pub fn load_on_host(machine: &Machine, bwts: &[BwtFile], working: u64) -> Result<Arc<[Ranks]>> {
    machine.require_host(Ranks::bytes_for(bwts) + working)?;
    machine.monitor.time(Stage::LoadIndex, || bwts.iter().map(Ranks::load).collect())
}

/// Loads `bwts` and `samples` on each GPU and calls `equip`, or if the job is to run on the CPU loads the BWTs there.
pub fn load<T>(
    machine: &Machine,
    files: &IndexFiles,
    bwts: &[BwtFile],
    samples: &[SaFile],
    working: WorkingMemory,
    equip: impl Fn(&[Arc<GpuIndex>]) -> Result<T>,
) -> Result<Loaded<T>> {
    let monitor = &machine.monitor;
    let on_gpus = machine.on_gpus(|gpus| {
        let load = |gpu| GpuIndex::load(gpu, bwts, samples, working.gpu).map(Arc::new);
        equip(&monitor.time(Stage::LoadIndex, || gpus.iter().map(load).collect::<Result<Vec<_>>>())?)
    })?;
    let loaded = match on_gpus {
        Some(equipped) => machine.require_host(working.host_with_gpus).map(|()| Loaded::Gpus(equipped))?,
        None => Loaded::Host(load_on_host(machine, bwts, working.host_alone)?),
    };
    monitor.say(format_args!("loaded the {} index {}", files.dialect, files.prefix.display()));
    monitor.record(Fact::IndexReadySeconds, monitor.seconds());
    Ok(loaded)
}
