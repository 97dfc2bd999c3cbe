//! Chooses a sort's device and plan from the budgets.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::all_rows::AllRows;
use super::alphabet::Dna;
use super::block::{Block, BlockSink, Rows};
use super::cpu::induced;
use super::cpu::sorter::{self, CpuSorter};
use super::driver::{Driver, Sorters};
use super::gap_fills;
use super::gpu::alphabets::GpuAlphabet;
use super::gpu::marks;
use super::gpu::resident::{self, ResidentSorter};
use super::plan::{BucketCounts, MemoryNeed, Plan, SortCosts};
use super::text::PackedText;
use crate::gpu::Gpu;
use crate::machine::{Machine, with_available_memory};
use crate::seq::contigs::Hole;
use crate::seq::packed::{MAX_LENGTH, PackedDna};
use crate::support::figures::Stage;
use crate::support::memory::{MIB, Size};

/// A slow plan is allowed only in a budget that has 128 MiB beyond the least, since it saves little otherwise.
pub fn allowed_on_host(need: MemoryNeed) -> u64 {
    need.practical.min(need.least + 128 * MIB)
}

/// Refuses a host budget that is too small, and names a practical one. Warns of a budget that works but is slow.
pub fn require_on_host(machine: &Machine, need: MemoryNeed) -> Result<()> {
    ensure!(machine.host.fits(allowed_on_host(need)), machine.host.refusal(need.practical));
    if !machine.host.fits(need.practical) {
        let practical = machine.host.needed_for(need.practical);
        machine.monitor.warn(format_args!("with less than {practical} of host memory, this sort may be very slow"));
    }
    Ok(())
}

/// The same for a GPU.
pub fn require_on_gpu(machine: &Machine, gpu: &Gpu, need: MemoryNeed) -> Result<()> {
    let available = gpu.available()?;
    ensure!(need.least <= available, gpu.shortage(need.practical));
    if need.practical / 4 > available {
        let practical = Size(gpu.shortage(need.practical).needed);
        machine.monitor.warn(format_args!("with less than {practical} of GPU memory, this sort may be very slow"));
    }
    Ok(())
}

/// Fails as `sort` would for lack of memory, before the text exists.
pub fn require_memory(machine: &Machine, length: u64, is_mirrored: bool, reserved: u64) -> Result<()> {
    ensure!(length <= MAX_LENGTH, "the text has more than {MAX_LENGTH} symbols, which is the limit");
    let need = MemoryNeed::of(length, length, &resident::costs::<Dna>(length >> u32::from(is_mirrored)));
    let on_gpus = machine.on_gpus(|gpus| gpus.iter().try_for_each(|gpu| require_on_gpu(machine, gpu, need)))?;
    let need =
        on_gpus.map_or_else(|| MemoryNeed::of(length, length, &sorter::costs::<Dna>()), |()| MemoryNeed::default());
    require_on_host(machine, need.plus(reserved))
}

pub struct SortInput<'a, A> {
    pub machine: &'a Machine,
    pub text: PackedText<'a, A>,
    /// The length of the longest suffix.
    pub longest: u64,
    /// The host memory that the caller keeps for itself and the text.
    pub reserved: u64,
    pub rows: Rows,
}

impl<'a, A: GpuAlphabet> SortInput<'a, A> {
    fn resident_costs(&self) -> SortCosts {
        resident::costs::<A>(self.text.length >> u32::from(self.text.is_mirrored))
    }

    pub fn resident_plan(&self, available: u64) -> Result<Plan, u64> {
        Plan::new(self.text.length, self.longest, available, &self.resident_costs())
    }

    pub fn resident_need(&self) -> MemoryNeed {
        MemoryNeed::of(self.text.length, self.longest, &self.resident_costs())
    }

    pub fn resident_sorters(&self, gpus: &[Arc<Gpu>]) -> Result<(Plan, Vec<ResidentSorter<'a>>)> {
        with_available_memory(gpus, |available| {
            let mut text = self.text;
            let mut available = available.saturating_sub(marks::gpu_bytes(text.marks.len() as u64));
            match size_of_val(text.weights) as u64 {
                bytes @ 1.. if bytes + self.resident_need().practical <= available => available -= bytes,
                _ => text.weights = &[],
            }
            let plan = self.resident_plan(available).map_err(|_| gpus[0].shortage(self.resident_need().practical))?;
            let sorter = |gpu| ResidentSorter::new(gpu, text, plan, &self.machine.monitor);
            Ok((plan, gpus.iter().map(sorter).collect::<Result<_>>()?))
        })
    }

    pub fn driver(&self, counts: &BucketCounts, plan: Plan, interval: u64) -> Driver<'a> {
        Driver::new(self.text, counts, plan, &self.rows, interval, &self.machine.monitor)
    }

    pub fn sort_resident(
        &self,
        (plan, mut sorters): (Plan, Vec<ResidentSorter>),
        interval: u64,
        sink: &mut BlockSink,
    ) -> Result<()> {
        let counts = self.machine.monitor.time(Stage::RankSample, || resident::prepare(&mut sorters, self.text))?;
        let sorters: Sorters = sorters.into_iter().map(|sorter| Box::new(sorter) as _).collect();
        self.driver(&counts, plan, interval).run(sorters, sink)
    }

    /// Sorts with the text on the GPUs. Returns false, with no row given, if the CPU has to sort.
    pub fn sort_on_cards(&self, interval: u64, sink: &mut BlockSink) -> Result<bool> {
        let sorters = self.machine.on_gpus(|gpus| self.resident_sorters(gpus))?;
        sorters.map_or(Ok(false), |sorters| self.sort_resident(sorters, interval, sink).map(|()| true))
    }

    /// The CPU's plan, if `reserved` bytes of the host's budget are taken.
    pub fn cpu_plan(&self, reserved: u64) -> Result<Plan> {
        let SortInput { machine, text, longest, .. } = *self;
        let costs = sorter::costs::<A>();
        require_on_host(machine, MemoryNeed::of(text.length, longest, &costs).plus(reserved))?;
        Ok(Plan::new(text.length, longest, machine.host.room() - reserved, &costs).expect("the least fits"))
    }

    pub fn sort_on_cpu(&self, interval: u64, sink: &mut BlockSink) -> Result<()> {
        let plan = self.cpu_plan(self.reserved)?;
        let sorter = CpuSorter::new(self.text, plan, &self.machine.monitor)?;
        self.driver(&sorter.counts, plan, interval).run(vec![Box::new(sorter)], sink)
    }

    /// Has `on_gpus` sort, and `on_cpu` if that returns false. If a GPU fails, the CPU goes on where it stopped.
    pub fn sort(
        &self,
        interval: u64,
        sink: &mut BlockSink,
        on_gpus: impl FnOnce(&mut BlockSink) -> Result<bool>,
        on_cpu: impl FnOnce(&mut BlockSink) -> Result<()>,
    ) -> Result<()> {
        let mut next_row = 0;
        let sorted = on_gpus(&mut |block: Block| {
            next_row = block.first_row + block.rows;
            sink(block)
        });
        if sorted.or_else(|error| self.machine.survive(error).map(|()| false))? {
            return Ok(());
        }
        on_cpu(&mut |block| block.starting_at(next_row, A::BITS, interval).map_or(Ok(()), &mut *sink))
    }
}

impl SortInput<'_, Dna> {
    /// Sorts only some suffixes and induces the others, if the budget holds all rows.
    pub fn sort_or_induce_on_cpu(&self, interval: u64, sink: &mut BlockSink) -> Result<()> {
        let SortInput { machine, text, longest, .. } = *self;
        let reserved = self.reserved + induced::bytes_for(text.length, interval);
        let pays = text.length >= induced::LEAST_SYMBOLS
            && interval >= AllRows::LEAST_INTERVAL
            && self.rows.first_symbols == Rows::ALL.first_symbols
            && machine.host.fits(reserved + MemoryNeed::of(text.length, longest, &sorter::costs::<Dna>()).practical);
        if !pays {
            return self.sort_on_cpu(interval, sink);
        }
        induced::sort(text, self.cpu_plan(reserved)?, self.rows.first, interval, &machine.monitor, sink)
    }
}

/// Sorts the suffixes of `text` and hands them to `sink` in order, with every `interval`-th row's
/// position. The caller keeps `reserved` bytes of host memory for itself and the text.
///
/// `drawn` may list the holes of the forward strand, if `Rand48` has filled them in order.
pub fn sort(
    machine: &Machine,
    text: &PackedDna,
    drawn: &[Hole],
    rows: Rows,
    interval: u64,
    reserved: u64,
    sink: &mut BlockSink,
) -> Result<()> {
    let mut text = PackedText::of_dna(text);
    let fills = gap_fills::of_holes(drawn, text.is_mirrored.then_some(text.length));
    text.gap_fills = &fills;
    require_memory(machine, text.length, text.is_mirrored, reserved)?;
    let input = SortInput { machine, text, longest: text.length, reserved, rows };
    let on_gpus = |sink: &mut BlockSink| input.sort_on_cards(interval, sink);
    input.sort(interval, sink, on_gpus, |sink| input.sort_or_induce_on_cpu(interval, sink))
}
