//! A text that is larger than the card. It stays in host memory with the ranks of its cover, and the same kernels read
//! both across PCIe. The card holds only a block.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use anyhow::{Context, Result};

use super::workspace::{BYTES_PER_ITEM, FIXED_BYTES, deepest_period, tile_totals_bytes};
use crate::gpu::pairs::MAX_PAIRS;
use crate::gpu::{Gpu, HostMapping};
use crate::sufsort::alphabet::Alphabet;
use crate::sufsort::cover::Cover;
use crate::sufsort::cpu::sorter;
use crate::sufsort::cpu::ties::RankedText;
use crate::sufsort::plan::{MemoryNeed, Plan, SortCosts};

/// How many times as long a step of the watchdog's takes, when all multiprocessors share one PCIe link.
pub const SLOWDOWN: u64 = 256;

/// Those of ranking the sample on the CPU, with a period that the kernels can use.
pub fn cover_costs<A: Alphabet>() -> SortCosts {
    let costs = sorter::costs::<A>();
    SortCosts { periods: *costs.periods.start()..=deepest_period::<A>(), ..costs }
}

fn block_costs<A: Alphabet>(length: u64, cover: Plan) -> SortCosts {
    let tile_totals = if A::ORDERS_ENDS_BY_POSITION { tile_totals_bytes(length.div_ceil(A::PER_WORD)) } else { 0 };
    SortCosts {
        fixed: FIXED_BYTES + tile_totals + Cover::bytes_for(cover.period),
        per_block_suffix: BYTES_PER_ITEM,
        per_sample: 0,
        periods: 0..=cover.period,
        most_suffixes: MAX_PAIRS,
    }
}

/// The GPU's memory. It has no sample to sort, so it is planned for as strings of one symbol are.
pub fn need<A: Alphabet>(length: u64, cover: Plan) -> MemoryNeed {
    MemoryNeed::of(length.max(2), 1, &block_costs::<A>(length, cover))
}

/// The plan with the CPU's `cover` and the GPU's blocks. The error is the least budget that would have one.
pub fn plan<A: Alphabet>(length: u64, cover: Plan, available: u64) -> Result<Plan, u64> {
    let blocks = Plan::new(length.max(2), 1, available, &block_costs::<A>(length, cover))?;
    Ok(Plan { capacity: blocks.capacity, ..cover })
}

pub struct MappedText<'a> {
    pub words: HostMapping<'a, u64>,
    pub ranks: HostMapping<'a, AtomicU32>,
}

impl<'a> MappedText<'a> {
    /// Maps the text for every GPU. If the system refuses, what is lacking is room on the card.
    pub fn new<A: Alphabet>(gpu: &Arc<Gpu>, suffixes: &'a RankedText<A>) -> Result<Self> {
        let mapped = gpu.map(suffixes.text.words).zip(gpu.map(suffixes.ranks.as_slice()));
        let (words, ranks) = mapped
            .ok_or_else(|| gpu.shortage(size_of_val(suffixes.text.words) as u64))
            .context("the system refused to lock the text in host memory")?;
        Ok(MappedText { words, ranks })
    }
}
