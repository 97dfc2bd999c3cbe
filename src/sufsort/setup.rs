//! Chooses a sort's device and plan from the budgets.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::block::{BlockSink, BlockSorter};
use super::cpu::sorter::{self, CpuSorter};
use super::driver::Driver;
use super::gpu::resident::{self, GpuSorter};
use super::plan::{Costs, Plan};
use super::text::Text;
use crate::gpu::Gpu;
use crate::machine::{Machine, with_available_memory};
use crate::seq::packed::{MAX_LENGTH, PackedDna};

fn least_memory(length: u64, longest: u64, costs: &Costs) -> u64 {
    Plan::new(length, longest, 0, costs).err().unwrap_or(0)
}

/// Fails as `sort` would for lack of memory, before the text exists.
pub fn require_memory(machine: &Machine, length: u64, reserved: u64) -> Result<()> {
    ensure!(length <= MAX_LENGTH, "the text has more than {MAX_LENGTH} symbols, which is the limit");
    let least = least_memory(length, length, &resident::costs::<2>(PackedDna::bytes_for(length)));
    let on_gpus = machine.on_gpus(|gpus| gpus.iter().try_for_each(|gpu| gpu.require(least)))?;
    machine.require_host(reserved + on_gpus.map_or(least_memory(length, length, &sorter::COSTS), |()| 0))
}

pub type Sorters<'a> = (Plan, Vec<Box<dyn BlockSorter + 'a>>);

pub struct SortInput<'a, const BITS: u64> {
    pub machine: &'a Machine,
    pub text: Text<'a, BITS>,
    pub longest: u64,
    pub reserved: u64,
}

impl<'a, const BITS: u64> SortInput<'a, BITS> {
    pub fn resident_plan(&self, available: u64) -> Result<Plan, u64> {
        Plan::new(
            self.text.length,
            self.longest,
            available,
            &resident::costs::<BITS>(size_of_val(self.text.words) as u64),
        )
    }

    pub fn resident(&self, gpus: &[Arc<Gpu>]) -> Result<Sorters<'a>> {
        with_available_memory(gpus, |available| {
            let plan = self.resident_plan(available).map_err(|least| gpus[0].shortage(least))?;
            let sorter = |gpu| {
                Ok(Box::new(GpuSorter::new(gpu, self.text, plan, &self.machine.monitor)?) as Box<dyn BlockSorter>)
            };
            Ok((plan, gpus.iter().map(sorter).collect::<Result<_>>()?))
        })
    }

    pub fn on_cpu(&self) -> Result<(Plan, CpuSorter<'a, BITS>)> {
        let SortInput { machine, text, longest, reserved } = *self;
        machine.require_host(reserved + least_memory(text.length, longest, &sorter::COSTS))?;
        let plan =
            Plan::new(text.length, longest, machine.host_room() - reserved, &sorter::COSTS).expect("the least fits");
        Ok((plan, CpuSorter::new(text, plan, &machine.monitor)?))
    }

    /// Runs the sorters or, if there are none, the CPU's.
    pub fn run(&self, sorters: Option<Sorters>, interval: u64, sink: &mut BlockSink) -> Result<()> {
        let on_cpu = || self.on_cpu().map(|(plan, sorter)| (plan, vec![Box::new(sorter) as Box<dyn BlockSorter>]));
        let (plan, sorters) = sorters.map_or_else(on_cpu, Ok)?;
        Driver { text: self.text, plan, interval, monitor: &self.machine.monitor }.run(sorters, sink)
    }
}

/// Sorts the suffixes of `text` and hands them to `sink` in order, with every `interval`-th row's
/// position. The caller keeps `reserved` bytes of host memory for itself and the text.
pub fn sort(machine: &Machine, text: &PackedDna, interval: u64, reserved: u64, sink: &mut BlockSink) -> Result<()> {
    require_memory(machine, text.len(), reserved)?;
    let input = SortInput::<2> {
        machine,
        text: Text { words: text.words(), length: text.len() },
        longest: text.len(),
        reserved,
    };
    input.run(machine.on_gpus(|gpus| input.resident(gpus))?, interval, sink)
}
