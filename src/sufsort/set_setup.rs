//! Chooses where a string set is kept while it is sorted, from the budgets.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::alphabet::DnaSet;
use super::block::{BlockSink, NO_SAMPLES, Rows, WeighedBlock};
use super::cpu::sorter::{self, CpuSorter};
use super::driver::Sorters;
use super::gpu::compact::{self, CompactPlan};
use super::gpu::stored::{self, StorePlan, StoredSorter};
use super::gpu::streamed::{self, Bucketer, HOST_BYTES_PER_BLOCK_SUFFIX, StreamPlan, StreamedSorter};
use super::plan::{MemoryNeed, Plan, wanted_capacity};
use super::setup::{SortInput, allowed_on_host, require_on_gpu, require_on_host};
use super::text::PackedText;
use super::weights::WeightLine;
use crate::gpu::Gpu;
use crate::machine::{Machine, with_available_memory};
use crate::seq::packed::MAX_LENGTH;
use crate::seq::string_set::StringSet;
use crate::support::figures::{Fact, Stage};

/// Where a string set is kept while a GPU sorts it, and what finds the suffixes of each block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrangement {
    /// The whole set is on the GPU.
    Resident,
    /// The set is on the host, and the GPU scans it in chunks.
    Device,
    /// The set is on the host, and the CPU's threads scan it.
    Host,
}

impl SortInput<'_, DnaSet> {
    fn fits_on(&self, gpu: &Gpu) -> Result<bool> {
        // Each block of a resident set costs a scan on the GPU, which is faster than the host's bucketer up to 2,000 blocks.
        Ok(self.resident_plan(gpu.available()?).is_ok_and(|plan| self.text.length / plan.capacity < 2000))
    }

    /// Sorts with super-blocks on the GPUs. Returns false, with nothing done, unless the set and the budgets suit.
    fn run_stored(&self, gpus: &[Arc<Gpu>], strands: u64, interval: u64, sink: &mut BlockSink) -> Result<bool> {
        let SortInput { machine, text, longest, reserved, .. } = *self;
        let monitor = &machine.monitor;
        let chunk_words = with_available_memory(gpus, |available| Ok(stored::chunk_words(text.length, available)))?;
        let Some(chunk_words) = chunk_words.filter(|_| interval == NO_SAMPLES && longest <= compact::LONGEST) else {
            return Ok(false);
        };
        let compact_plan = monitor.time(Stage::Compact, || CompactPlan::new(text, strands, chunk_words));
        let uploader_bytes = compact_plan.gpu_bytes();
        if reserved + compact_plan.bytes() > machine.host.room() {
            return Ok(false);
        }
        let compact = monitor.time(Stage::Compact, || compact_plan.encode())?;
        let _pinning = monitor.time(Stage::Compact, || gpus[0].pin(bytemuck::cast_slice(&compact.words)));
        let allocated = with_available_memory(gpus, |available| {
            let Some(sizes) = StorePlan::new(text.length, longest, available.saturating_sub(uploader_bytes)) else {
                return Ok(None);
            };
            let sorter = |gpu| monitor.time(Stage::RankSample, || StoredSorter::new(gpu, &compact, sizes, monitor));
            let mut sorters = gpus.iter().map(sorter).collect::<Result<Vec<_>>>()?;
            let buckets = monitor.time(Stage::RankSample, || sorters[0].measure_buckets())?;
            Ok(buckets.map(|buckets| (sizes.plan, sorters, buckets)))
        })?;
        let Some((plan, sorters, buckets)) = allocated else { return Ok(false) };
        let driver = self.driver(&buckets.suffixes, plan, interval);
        let mut assigned = Sorters::new();
        for (number, sorter) in sorters.into_iter().enumerate() {
            assigned.push(Box::new(sorter.assign(&buckets, driver.ranges_of(number, gpus.len()))));
        }
        driver.run(assigned, sink).map(|()| true)
    }

    /// A block's size for a set on the host, whose cover, if it needs one, is on the host too.
    fn streamed_plan(&self, available: u64) -> Result<Plan, u64> {
        Plan::new(self.text.length.max(2), 1, available, &streamed::costs(self.longest))
    }

    /// What it takes to list and copy blocks for `gpus` GPUs, beside the cover.
    fn streamed_need(&self, gpus: usize) -> MemoryNeed {
        let bytes = |capacity| 2 * gpus as u64 * capacity * HOST_BYTES_PER_BLOCK_SUFFIX;
        MemoryNeed {
            least: bytes((self.text.length >> 12).max(64)),
            practical: bytes(wanted_capacity(self.text.length) / 4 + 64),
        }
    }

    fn run_streamed(&self, gpus: &[Arc<Gpu>], bucketer: Bucketer, interval: u64, sink: &mut BlockSink) -> Result<()> {
        let SortInput { machine, longest, reserved, .. } = *self;
        let cover_plan = self.cpu_plan(reserved)?;
        // The CPU's block is freed here; only its ranks and its counts are needed.
        let CpuSorter { suffixes, counts, .. } = CpuSorter::new(self.text, cover_plan, &machine.monitor)?;
        let reserved = reserved + suffixes.ranks.bytes();
        machine.host.require(reserved + self.streamed_need(gpus.len()).least)?;
        let room = (machine.host.room() - reserved) / gpus.len() as u64;
        let (driver, sorters) = with_available_memory(gpus, |available| {
            let planned = self.streamed_plan(available).map_err(|least| gpus[0].shortage(least))?;
            let capacity = planned.capacity.min(room / 2 / HOST_BYTES_PER_BLOCK_SUFFIX);
            // A tenth is left for the lists that the bucketer's threads are still filling.
            let super_block_bytes = (room - capacity * HOST_BYTES_PER_BLOCK_SUFFIX) / 10 * 9;
            let plan = StreamPlan { capacity, super_block_bytes, slot_words: streamed::slot_words(longest), bucketer };
            let driver = self.driver(&counts, Plan { capacity, ..cover_plan }, interval);
            let mut sorters = Sorters::new();
            for (number, gpu) in gpus.iter().enumerate() {
                let ranges = driver.ranges_of(number, gpus.len());
                sorters.push(Box::new(StreamedSorter::new(gpu, &suffixes, ranges, plan, &machine.monitor)?));
            }
            Ok((driver, sorters))
        })?;
        driver.run(sorters, sink)
    }

    /// Where the set would be sorted, and the host memory that this needs. `require` checks each GPU's. Does not touch
    /// the text.
    fn placement(
        &self,
        arrangement: Option<Arrangement>,
        require: &dyn Fn(&Gpu, MemoryNeed) -> Result<()>,
    ) -> Result<(ChosenGpus, MemoryNeed)> {
        let SortInput { machine, text, longest, reserved, .. } = *self;
        let chosen = machine.on_gpus(|gpus| {
            let is_resident =
                arrangement.map_or_else(|| self.fits_on(&gpus[0]), |asked| Ok(asked == Arrangement::Resident))?;
            let need = if is_resident {
                self.resident_need()
            } else {
                MemoryNeed::of(text.length.max(2), 1, &streamed::costs(longest))
            };
            gpus.iter().try_for_each(|gpu| require(gpu, need))?;
            Ok((gpus.to_vec(), is_resident))
        })?;
        let on_cpu = MemoryNeed::of(text.length, longest, &sorter::costs::<DnaSet>());
        let need = match &chosen {
            None => on_cpu,
            Some((_, true)) => MemoryNeed::default(),
            Some((gpus, false)) => {
                let streamed = self.streamed_need(gpus.len());
                MemoryNeed { least: on_cpu.least + streamed.least, practical: on_cpu.practical + streamed.practical }
            }
        };
        Ok((chosen, need.plus(reserved)))
    }

    /// The same, if the budgets suffice.
    fn choose(&self, arrangement: Option<Arrangement>) -> Result<ChosenGpus> {
        let (chosen, need) = self.placement(arrangement, &|gpu, need| require_on_gpu(self.machine, gpu, need))?;
        require_on_host(self.machine, need).map(|()| chosen)
    }
}

/// The GPUs that can sort a set, and whether it stays on them.
type ChosenGpus = Option<(Vec<Arc<Gpu>>, bool)>;

/// How `sort_set` would fare in the budgets.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum SetFit {
    Refused,
    /// The host's budget holds it only with a slow plan.
    Slow,
    /// Its strings are long, and the GPU holds it only with a slow plan or not at all.
    ExceedsGpu,
    Fast,
}

/// Judges a set of `length` symbols before it exists, and warns of nothing.
pub fn set_fit(
    machine: &Machine,
    length: u64,
    longest: u64,
    arrangement: Option<Arrangement>,
    reserved: u64,
) -> Result<SetFit> {
    let input = SortInput::<DnaSet> { machine, text: PackedText::new(&[], length), longest, reserved, rows: Rows::ALL };
    let (chosen, need) = input.placement(arrangement, &|_, _| Ok(()))?;
    // Long strings that are not on the GPU leave their ties to the CPU.
    let is_slow_on_gpu = match chosen.filter(|_| longest > compact::LONGEST) {
        Some((gpus, _)) if arrangement.is_none_or(|asked| asked == Arrangement::Resident) => {
            input.resident_need().practical > gpus[0].available()?
        }
        _ => false,
    };
    Ok(match machine.host.fits(allowed_on_host(need)) {
        false => SetFit::Refused,
        true if is_slow_on_gpu => SetFit::ExceedsGpu,
        true if !machine.host.fits(need.practical) => SetFit::Slow,
        true => SetFit::Fast,
    })
}

/// The error that names a practical host budget for such a set.
pub fn set_refusal(
    machine: &Machine,
    length: u64,
    longest: u64,
    arrangement: Option<Arrangement>,
    reserved: u64,
) -> Result<anyhow::Error> {
    let input = SortInput::<DnaSet> { machine, text: PackedText::new(&[], length), longest, reserved, rows: Rows::ALL };
    Ok(machine.host.refusal(input.placement(arrangement, &|_, _| Ok(()))?.1.practical))
}

/// Fails as `sort_set` would for lack of memory, before a set of long strings exists.
pub fn require_set_memory(machine: &Machine, length: u64, reserved: u64) -> Result<()> {
    ensure!(length <= MAX_LENGTH, "the text has more than {MAX_LENGTH} symbols, which is the limit");
    let text = PackedText::new(&[], length);
    SortInput::<DnaSet> { machine, text, longest: length, reserved, rows: Rows::ALL }.choose(None).map(drop)
}

/// Sorts a string set as `sort` does a text. The `arrangement` follows from the budgets unless it is given, and means
/// nothing on the CPU.
pub fn sort_set(
    machine: &Machine,
    set: &StringSet,
    arrangement: Option<Arrangement>,
    rows: Rows,
    interval: u64,
    reserved: u64,
    sink: &mut BlockSink,
) -> Result<()> {
    let input = SortInput { machine, text: PackedText::of_set(set), longest: set.longest(), reserved, rows };
    sort_arranged(&input, set.strands, arrangement, interval, sink)
}

/// Sorts a set whose positions have the weights in `lines`. Rows may be in any order where `Rows::is_loose` lets them.
pub fn sort_weighed(
    machine: &Machine,
    set: &StringSet,
    lines: &[WeightLine],
    reserved: u64,
    sink: &mut dyn FnMut(WeighedBlock) -> Result<()>,
) -> Result<()> {
    let mut text = PackedText::of_set(set);
    text.weights = lines;
    let input =
        SortInput { machine, text, longest: set.longest(), reserved, rows: Rows { is_loose: true, ..Rows::ALL } };
    sort_arranged(&input, set.strands, None, 1, &mut |block| sink(WeighedBlock::of(block, lines)))
}

fn sort_arranged(
    input: &SortInput<DnaSet>,
    strands: u64,
    arrangement: Option<Arrangement>,
    interval: u64,
    sink: &mut BlockSink,
) -> Result<()> {
    let SortInput { machine, text, .. } = *input;
    ensure!(text.length <= MAX_LENGTH, "the set has more than {MAX_LENGTH} symbols, which is the limit of one sort");
    let chosen = input.choose(arrangement)?;
    // The CPU may have to go on from any row at which a GPU fails, so it must keep the GPU's order.
    let rows = Rows { is_loose: input.rows.is_loose && chosen.is_none(), ..input.rows.clone() };
    let input = SortInput { rows, ..*input };
    let record = |bucketer: &str| machine.monitor.record(Fact::Bucketer, bucketer);
    let on_gpus = |sink: &mut BlockSink| {
        let Some((gpus, is_resident)) = chosen else { return Ok(false) };
        if is_resident {
            record("resident");
            return input.sort_resident(input.resident_sorters(&gpus)?, interval, sink).map(|()| true);
        }
        record("device");
        if arrangement != Some(Arrangement::Host) && input.run_stored(&gpus, strands, interval, sink)? {
            return Ok(true);
        }
        let on_device = arrangement.map_or(rayon::current_num_threads() < 4, |asked| asked == Arrangement::Device);
        record(if on_device { "device" } else { "host" });
        input
            .run_streamed(&gpus, if on_device { Bucketer::Device } else { Bucketer::Host }, interval, sink)
            .map(|()| true)
    };
    input.sort(interval, sink, on_gpus, |sink| input.sort_on_cpu(interval, sink))
}
