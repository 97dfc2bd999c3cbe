//! Chooses a sort's device and plan from the budgets.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::block::{Block, BlockSink, BlockSorter, Rows};
use super::cpu::induced;
use super::cpu::sorter::{self, CpuSorter};
use super::cycle;
use super::driver::Driver;
use super::gpu::resident::{self, GpuSorter};
use super::plan::{Costs, Need, Plan};
use super::text::Text;
use crate::gpu::Gpu;
use crate::machine::{Machine, with_available_memory};
use crate::seq::contigs::Hole;
use crate::seq::packed::{MAX_LENGTH, PackedDna};
use crate::support::memory::{MIB, Size};

/// Refuses a host budget that is too small, and names a practical one. Warns of one in between.
pub fn require_on_host(machine: &Machine, need: Need) -> Result<()> {
    // Going slowly is not worth a small saving.
    ensure!(machine.host.fits(need.practical.min(need.least + 128 * MIB)), machine.host.refusal(need.practical));
    if !machine.host.fits(need.practical) {
        let practical = machine.host.needed_for(need.practical);
        machine.monitor.warn(format_args!("with less than {practical} of host memory, this sort may be very slow"));
    }
    Ok(())
}

/// The same for a GPU.
pub fn require_on_gpu(machine: &Machine, gpu: &Gpu, need: Need) -> Result<()> {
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
    let need = Need::of(length, length, &resident::costs::<2>(length >> u32::from(is_mirrored)));
    let on_gpus = machine.on_gpus(|gpus| gpus.iter().try_for_each(|gpu| require_on_gpu(machine, gpu, need)))?;
    let need = on_gpus.map_or_else(|| Need::of(length, length, &sorter::costs::<2>()), |()| Need::default());
    require_on_host(machine, need.plus(reserved))
}

pub type Sorters<'a> = (Plan, Vec<Box<dyn BlockSorter + 'a>>);

pub struct SortInput<'a, const BITS: u64> {
    pub machine: &'a Machine,
    pub text: Text<'a, BITS>,
    pub longest: u64,
    pub reserved: u64,
    pub rows: Rows,
}

impl<'a, const BITS: u64> SortInput<'a, BITS> {
    fn resident_costs(&self) -> Costs {
        resident::costs::<BITS>(self.text.length >> u32::from(self.text.is_mirrored))
    }

    pub fn resident_plan(&self, available: u64) -> Result<Plan, u64> {
        Plan::new(self.text.length, self.longest, available, &self.resident_costs())
    }

    pub fn resident_need(&self) -> Need {
        Need::of(self.text.length, self.longest, &self.resident_costs())
    }

    pub fn resident(&self, gpus: &[Arc<Gpu>]) -> Result<Sorters<'a>> {
        with_available_memory(gpus, |available| {
            let plan = self.resident_plan(available).map_err(|_| gpus[0].shortage(self.resident_need().practical))?;
            let sorter = |gpu| {
                Ok(Box::new(GpuSorter::new(gpu, self.text, plan, &self.machine.monitor)?) as Box<dyn BlockSorter>)
            };
            Ok((plan, gpus.iter().map(sorter).collect::<Result<_>>()?))
        })
    }

    pub fn on_cpu(&self) -> Result<(Plan, CpuSorter<'a, BITS>)> {
        let SortInput { machine, text, longest, reserved, .. } = *self;
        let costs = sorter::costs::<BITS>();
        require_on_host(machine, Need::of(text.length, longest, &costs).plus(reserved))?;
        let plan = Plan::new(text.length, longest, machine.host.room() - reserved, &costs).expect("the least fits");
        Ok((plan, CpuSorter::new(text, plan, &machine.monitor)?))
    }

    pub fn run(&self, (plan, sorters): Sorters, interval: u64, sink: &mut BlockSink) -> Result<()> {
        Driver { text: self.text, plan, interval, rows: self.rows.clone(), monitor: &self.machine.monitor }
            .run(sorters, sink)
    }

    pub fn sort_on_cpu(&self, interval: u64, sink: &mut BlockSink) -> Result<()> {
        let (plan, sorter) = self.on_cpu()?;
        self.run((plan, vec![Box::new(sorter)]), interval, sink)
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
        on_cpu(&mut |block| block.starting_at(next_row, BITS, interval).map_or(Ok(()), &mut *sink))
    }
}

impl SortInput<'_, 2> {
    /// Sorts only some suffixes and induces the others, if the budget holds all rows.
    fn sort_or_induce_on_cpu(&self, interval: u64, sink: &mut BlockSink) -> Result<()> {
        let SortInput { machine, text, longest, .. } = *self;
        let reserved = self.reserved + induced::bytes_for(text.length, interval);
        let pays = text.length >= induced::LEAST_SYMBOLS
            && interval >= induced::LEAST_INTERVAL
            && self.rows.first_symbols == Rows::ALL.first_symbols
            && machine.host.fits(reserved + Need::of(text.length, longest, &sorter::costs::<2>()).practical);
        if !pays {
            return self.sort_on_cpu(interval, sink);
        }
        let sorter = SortInput { reserved, rows: Rows::ALL, ..*self }.on_cpu()?;
        induced::sort(sorter, self.rows.first, interval, &machine.monitor, sink)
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
    let text = Text::of_dna(text);
    let cuts = cycle::cuts_of(drawn, text.is_mirrored.then_some(text.length));
    let text = Text { cuts: &cuts, ..text };
    require_memory(machine, text.length, text.is_mirrored, reserved)?;
    let input = SortInput { machine, text, longest: text.length, reserved, rows };
    let on_gpus = |sink: &mut BlockSink| {
        let sorters = machine.on_gpus(|gpus| input.resident(gpus))?;
        sorters.map_or(Ok(false), |sorters| input.run(sorters, interval, sink).map(|()| true))
    };
    input.sort(interval, sink, on_gpus, |sink| input.sort_or_induce_on_cpu(interval, sink))
}
