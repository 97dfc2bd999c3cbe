//! Chooses a sort's device, arrangement and plan from the budgets.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::compact::{self, Layout};
use super::cpu::{self, CpuSorter};
use super::gpu::{self, GpuSorter};
use super::plan::{Costs, MAX_LENGTH, Plan};
use super::stored::{self, Shares, StoredSorter};
use super::streamed::{self, HOST_BYTES_PER_BLOCK_SUFFIX, Shape, StreamedSorter};
use super::text::Text;
use super::{Driver, NO_SAMPLES, Sink, Sorter};
use crate::gpu::Gpu;
use crate::machine::{Machine, with_available_memory};
use crate::seq::packed::PackedDna;
use crate::seq::string_set::StringSet;

/// Where a string set is kept while a GPU sorts it, and what finds the suffixes of each block.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Arrangement {
    /// The whole set is on the GPU
    Resident,
    /// The set is on the host, and the GPU scans it in chunks
    Device,
    /// The set is on the host, and the CPU's threads scan it
    Host,
}

fn least_memory(length: u64, longest: u64, costs: &Costs) -> u64 {
    Plan::new(length, longest, 0, costs).err().unwrap_or(0)
}

/// Fails as `sort` would for lack of memory, before the text exists.
pub fn require_memory(machine: &Machine, length: u64, reserved: u64) -> Result<()> {
    ensure!(length <= MAX_LENGTH, "the text has more than {MAX_LENGTH} symbols, which is the limit");
    let least = least_memory(length, length, &gpu::costs::<2>(PackedDna::bytes_for(length)));
    let on_gpus = machine.on_gpus(|gpus| gpus.iter().try_for_each(|gpu| gpu.require(least)))?;
    machine.require_host(reserved + on_gpus.map_or(least_memory(length, length, &cpu::COSTS), |()| 0))
}

type Sorters<'a> = (Plan, Vec<Box<dyn Sorter + 'a>>);

struct Job<'a, const BITS: u64> {
    machine: &'a Machine,
    text: Text<'a, BITS>,
    longest: u64,
    reserved: u64,
}

impl<'a, const BITS: u64> Job<'a, BITS> {
    fn resident_plan(&self, available: u64) -> Result<Plan, u64> {
        Plan::new(self.text.length, self.longest, available, &gpu::costs::<BITS>(size_of_val(self.text.words) as u64))
    }

    fn resident(&self, gpus: &[Arc<Gpu>]) -> Result<Sorters<'a>> {
        with_available_memory(gpus, |available| {
            let plan = self.resident_plan(available).map_err(|least| gpus[0].shortage(least))?;
            let sorter =
                |gpu| Ok(Box::new(GpuSorter::new(gpu, self.text, plan, &self.machine.monitor)?) as Box<dyn Sorter>);
            Ok((plan, gpus.iter().map(sorter).collect::<Result<_>>()?))
        })
    }

    fn on_cpu(&self) -> Result<(Plan, CpuSorter<'a, BITS>)> {
        let Job { machine, text, longest, reserved } = *self;
        machine.require_host(reserved + least_memory(text.length, longest, &cpu::COSTS))?;
        let plan =
            Plan::new(text.length, longest, machine.host_room() - reserved, &cpu::COSTS).expect("the least fits");
        Ok((plan, CpuSorter::new(text, plan, &machine.monitor)?))
    }

    /// Runs the sorters or, if there are none, the CPU's.
    fn run(&self, sorters: Option<Sorters>, interval: u64, sink: &mut Sink) -> Result<()> {
        let on_cpu = || self.on_cpu().map(|(plan, sorter)| (plan, vec![Box::new(sorter) as Box<dyn Sorter>]));
        let (plan, sorters) = sorters.map_or_else(on_cpu, Ok)?;
        Driver { text: self.text, plan, interval, monitor: &self.machine.monitor }.run(sorters, sink)
    }
}

/// Sorts the suffixes of `text` and hands them to `sink` in order, with every `interval`-th row's
/// position. The caller keeps `reserved` bytes of host memory for itself and the text.
pub fn sort(machine: &Machine, text: &PackedDna, interval: u64, reserved: u64, sink: &mut Sink) -> Result<()> {
    require_memory(machine, text.len(), reserved)?;
    let job =
        Job::<2> { machine, text: Text { words: text.words(), length: text.len() }, longest: text.len(), reserved };
    job.run(machine.on_gpus(|gpus| job.resident(gpus))?, interval, sink)
}

impl Job<'_, 4> {
    fn fits_on(&self, gpu: &Gpu) -> Result<bool> {
        // Each block of a resident set costs a scan on the GPU, which beats the host up to many blocks.
        Ok(self.resident_plan(gpu.available()?).is_ok_and(|plan| self.text.length / plan.capacity < 2000))
    }

    /// Sorts with super-blocks on the GPUs. Returns false, with nothing done, unless the set and the budgets suit.
    fn run_stored(&self, gpus: &[Arc<Gpu>], strands: u64, interval: u64, sink: &mut Sink) -> Result<bool> {
        let Job { machine, text, longest, reserved } = *self;
        let monitor = &machine.monitor;
        let chunk_words = with_available_memory(gpus, |available| Ok(stored::chunk_words(text.length, available)))?;
        let Some(chunk_words) = chunk_words.filter(|_| interval == NO_SAMPLES && longest <= compact::LONGEST) else {
            return Ok(false);
        };
        let layout = monitor.time("compact", || Layout::new(text, strands, chunk_words));
        let conveyor_bytes = layout.gpu_bytes();
        if reserved + layout.bytes() > machine.host_room() {
            return Ok(false);
        }
        let compact = monitor.time("compact", || layout.encode())?;
        let _pinning = monitor.time("compact", || gpus[0].pin(bytemuck::cast_slice(&compact.words)));
        let sorters = with_available_memory(gpus, |available| {
            let Some(shares) = Shares::new(text.length, longest, available.saturating_sub(conveyor_bytes)) else {
                return Ok(None);
            };
            let sorter = |gpu| {
                let sorter = monitor.time("rank_sample", || StoredSorter::new(gpu, &compact, shares, monitor))?;
                Ok(sorter.map(|sorter| Box::new(sorter) as Box<dyn Sorter>))
            };
            Ok(gpus.iter().map(sorter).collect::<Result<Option<_>>>()?.map(|sorters| (shares.plan, sorters)))
        })?;
        let Some((plan, sorters)) = sorters else { return Ok(false) };
        Driver { text, plan, interval, monitor }.run(sorters, sink).map(|()| true)
    }

    /// A block's size for a set on the host, whose cover, if it needs one, is on the host too.
    fn streamed_plan(&self, available: u64) -> Result<Plan, u64> {
        Plan::new(self.text.length.max(2), 1, available, &streamed::costs(self.longest))
    }

    fn run_streamed(&self, gpus: &[Arc<Gpu>], device_bucketer: bool, interval: u64, sink: &mut Sink) -> Result<()> {
        let Job { machine, longest, reserved, .. } = *self;
        let (cover_plan, mut sorter) = self.on_cpu()?;
        let counts = machine.monitor.time("rank_sample", || sorter.prepare())?;
        let suffixes = { sorter }.suffixes;
        let reserved = reserved + 4 * suffixes.ranks.len() as u64;
        let shares = gpus.len() as u64;
        let least_capacity = (self.text.length >> 12).max(64);
        machine.require_host(reserved + 2 * shares * least_capacity * HOST_BYTES_PER_BLOCK_SUFFIX)?;
        let room = (machine.host_room() - reserved) / shares;
        let sorters = with_available_memory(gpus, |available| {
            let planned = self.streamed_plan(available).map_err(|least| gpus[0].shortage(least))?;
            let capacity = planned.capacity.min(room / 2 / HOST_BYTES_PER_BLOCK_SUFFIX);
            // A tenth is left for the lists that the bucketer's threads are still filling.
            let super_block_bytes = (room - capacity * HOST_BYTES_PER_BLOCK_SUFFIX) / 10 * 9;
            let shape =
                Shape { capacity, super_block_bytes, slot_words: streamed::slot_words(longest), device_bucketer };
            let sorter = |gpu| {
                Ok(Box::new(StreamedSorter::new(gpu, &suffixes, &counts, shape, &machine.monitor)?) as Box<dyn Sorter>)
            };
            Ok((Plan { capacity, ..cover_plan }, gpus.iter().map(sorter).collect::<Result<_>>()?))
        })?;
        self.run(Some(sorters), interval, sink)
    }
}

/// The same for a string set. The `arrangement` follows from the budgets unless it is given, and means
/// nothing on the CPU.
pub fn sort_set(
    machine: &Machine,
    set: &StringSet,
    arrangement: Option<Arrangement>,
    interval: u64,
    reserved: u64,
    sink: &mut Sink,
) -> Result<()> {
    machine.require_host(reserved)?;
    let job = Job::<4> {
        machine,
        text: Text { words: set.words(), length: set.symbols() },
        longest: set.longest(),
        reserved,
    };
    let chosen = machine.on_gpus(|gpus| {
        if arrangement.map_or_else(|| job.fits_on(&gpus[0]), |asked| Ok(asked == Arrangement::Resident))? {
            return Ok((gpus.to_vec(), Some(job.resident(gpus)?)));
        }
        gpus.iter().try_for_each(|gpu| gpu.require(job.streamed_plan(0).err().unwrap_or(0)))?;
        Ok((gpus.to_vec(), None))
    })?;
    let Some((gpus, resident)) = chosen else { return job.run(None, interval, sink) };
    let record = |bucketer: &str| machine.monitor.record("bucketer", bucketer);
    if resident.is_some() {
        record("resident");
        return job.run(resident, interval, sink);
    }
    record("device");
    if arrangement != Some(Arrangement::Host) && job.run_stored(&gpus, set.strands, interval, sink)? {
        return Ok(());
    }
    let on_device = arrangement.map_or(rayon::current_num_threads() < 4, |asked| asked == Arrangement::Device);
    record(if on_device { "device" } else { "host" });
    job.run_streamed(&gpus, on_device, interval, sink)
}
