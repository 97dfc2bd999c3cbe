//! Proves that an index is the index of its packed text, without trusting whatever sorted it.
//!
//! Loading checks the counts, which makes the LF mapping a permutation. Each walk then goes from a
//! sampled row to the next one, and must spell the text and arrive at the stored position. The walks
//! from row 0 on join into one that spells the whole text and so visits every row.

use std::ops::Range;
use std::slice::from_ref;
use std::sync::Arc;

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::gpu_index::{GpuIndex, locate};
use crate::sufsort::TextView;
use crate::support::monitor::Monitor;

use super::rank::{Rank, Ranks};
use crate::formats::bwa::reader::{BwtFile, IndexFiles, SaFile};
use crate::gpu::{Gpu, Stream};
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::support::figures::Stage;
use crate::support::{prefetch, take_turns};

/// The first sampled row among `rows` whose walk disagrees, as `check_walks` in kernels/fm/locate.cu.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn check_on_cpu(bwt: &Ranks, samples: &SaFile, text: &PackedDna, rows: Range<u64>) -> Option<u64> {
    let mut first_bad = None::<u64>;
    let start = |row| {
        let position = samples.position(row).expect("walks start at sampled rows");
        prefetch(text.words().as_ptr().wrapping_add((position / 32) as usize));
        (row, row, position)
    };
    take_turns(
        rows.step_by(samples.interval as usize).map(start),
        #[inline(always)]
        |(start, row, position)| {
            let mut good = *position <= text.len() && (*position == 0) == (*row == bwt.primary);
            let mut walking = good && *position > 0;
            if walking {
                let (symbol, previous) = bwt.previous(*row);
                *row = previous;
                *position -= 1;
                bwt.prefetch(*row);
                let stored = samples.position(*row);
                good = symbol == text.symbol(*position) && stored.is_none_or(|stored| stored == *position);
                walking = good && stored.is_none();
            }
            if !good {
                first_bad = Some(first_bad.map_or(*start, |earlier| earlier.min(*start)));
            }
            walking
        },
    );
    first_bad
}

/// Fails unless the walks fit in the budgets, beside `host_bytes`.
pub fn require_memory(machine: &Machine, files: &IndexFiles, host_bytes: u64) -> Result<()> {
    let (ranks, samples) = files.loaded_bytes();
    let bwts = files.bwt_count() as u64;
    let on_gpu =
        machine.on_gpus(|gpus| gpus[0].require((ranks + samples) / bwts + PackedDna::bytes_for(files.rows())))?;
    machine.host.require(host_bytes + on_gpu.map_or(ranks / bwts, |()| 0))
}

fn walk_on_gpu(gpu: &Arc<Gpu>, bwt: &BwtFile, samples: &SaFile, text: &PackedDna, monitor: &Monitor) -> Result<u64> {
    let index = monitor.time(Stage::LoadIndex, || GpuIndex::load(gpu, from_ref(bwt), from_ref(samples)))?;
    let mut stream = Stream::new(gpu)?;
    let words = stream.buffer_of(text.words())?;
    let first_bad = stream.buffer_of(&[u64::MAX])?;
    let text = TextView::whole(words.pointer(), text.len());
    for Range { start, end } in index.launches_of_walks(text.length / samples.interval + 1) {
        let grid = gpu.striding(end - start);
        locate::check_walks(&stream, grid, index.ranks, index.samples[0], text, start, end - 1, first_bad.pointer())?;
    }
    Ok(monitor.time(Stage::Walk, || stream.download(&first_bad, 0..1))?[0])
}

/// The first sampled row whose walk disagrees with `text`.
pub fn first_bad_row(machine: &Machine, bwt: &BwtFile, samples: &SaFile, text: &PackedDna) -> Result<Option<u64>> {
    let monitor = &machine.monitor;
    if let Some(row) = machine.on_gpus(|gpus| walk_on_gpu(&gpus[0], bwt, samples, text, monitor))? {
        return Ok(Some(row).filter(|&row| row != u64::MAX));
    }
    let ranks = &monitor.time(Stage::LoadIndex, || Ranks::load(bwt))?;
    let part = samples.interval.max(1 << 20);
    let check = |index| check_on_cpu(ranks, samples, text, index * part..ranks.rows.min((index + 1) * part));
    Ok(monitor.time(Stage::Walk, || (0..ranks.rows.div_ceil(part)).into_par_iter().find_map_first(check)))
}
