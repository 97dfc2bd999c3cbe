//! Merges the BWTs of two sets into that of the first's strings followed by the second's.
//!
//! The smaller BWT is walked, to find each of its rows a place among the other's. The runs of both are then interleaved.

use std::sync::Arc;

use anyhow::{Result, ensure};
use multiversion::multiversion;
use rayon::prelude::*;

use super::gaps::{GapBounds, GapSlice, GapWindow, MergePoint};
use super::gpu::{GpuMergeWalker, LANDMARKS_FOR_A_GPU, gpu_for_walks, with_room};
use super::placement::{MergeWalker, WalkPlan};
use super::rank::{GRANULE_ROWS, RankIndex, Ranks};
use super::slices::{BwtSlice, BwtTarget, SetFormat, SliceSink};
use super::walks::{Landmarks, PlacingWalk, SeekingWalk, WalkedPair, landmarks_for_cores, walks_at_once};
use crate::formats::fmd::{FmdFile, FmdHeader, MAX_SET_SYMBOLS};
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::support::figures::{Count, Stage};
use crate::support::huge_pages::HugePageArray;

/// A merge that would have to repeat its walks more often is refused.
const MOST_PASSES: u64 = 16;
/// A GPU that would have to repeat them more often leaves them to the CPU.
const MOST_PASSES_ON_GPU: u64 = 4;
/// A search from a landmark takes tens of steps at least.
const LEAST_LANDMARK_BITS: u32 = 10;

/// The runs of a slice, each as `the rows up to its end << 3 | its symbol`.
struct MergedRuns {
    ends: Vec<u32>,
    count: usize,
    last: u32,
}

impl MergedRuns {
    /// The rows from the last end to `end` have `symbol`. There must be at least one.
    #[inline(always)]
    fn extend_to(&mut self, end: u32, symbol: u32) {
        self.count += usize::from(self.last & 7 != symbol);
        self.last = end << 3 | symbol;
        self.ends[self.count - 1] = self.last;
    }
}

/// Interleaves the runs of `walked` and of `other`, where `ranks` are the places of the first's rows in the second.
#[inline(always)]
fn interleave_runs(walked: &[u32], mut other: Vec<u32>, mut ranks: impl Iterator<Item = u32>) -> Vec<u32> {
    let [walked_rows, other_rows] = [walked, &other].map(|ends| ends.last().map_or(0, |end| end >> 3) as usize);
    let mut merged =
        MergedRuns { ends: vec![0; other.len() + (2 * walked_rows).min(other_rows + walked_rows)], count: 0, last: 7 };
    other.push(u32::MAX);
    let mut next = 0;
    let mut row = 0;
    for &run in walked {
        for rank in ranks.by_ref().take(((run >> 3) - row) as usize) {
            while other[next] >> 3 <= rank {
                merged.extend_to((other[next] >> 3) + row, other[next] & 7);
                next += 1;
            }
            // A symbol that lands in a run of its own kind only moves that run's end.
            if (other[next] ^ run) & 7 != 0 {
                if rank + row > merged.last >> 3 {
                    merged.extend_to(rank + row, other[next] & 7);
                }
                merged.extend_to(rank + row + 1, run & 7);
            }
            row += 1;
        }
    }
    other[next..other.len() - 1].iter().for_each(|run| merged.extend_to((run >> 3) + row, run & 7));
    merged.ends[..merged.count].to_vec()
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn merge_slice(pair: WalkedPair, gaps: GapWindow, slice: &GapSlice) -> Vec<u32> {
    let (start, end) = (slice.points.start, slice.points.end);
    let ranks = gaps.ranks(slice).map(|rank| (rank - start.rank) as u32);
    interleave_runs(&pair.walked.run_ends(start.row..end.row), pair.other.run_ends(start.rank..end.rank), ranks)
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn copy_slice(ranks: Ranks, first: u64, end: u64) -> Vec<u32> {
    interleave_runs(&[], ranks.run_ends(first..end), std::iter::empty())
}

/// The slices that are made at once, and that may wait for the writer.
fn slices_at_once() -> usize {
    2 * rayon::current_num_threads()
}

/// Gives `sink` the runs that `make` finds for each of `slices`, on all cores.
fn emit<S: Sync>(slices: &[S], make: impl Fn(&S) -> Vec<u32> + Sync, sink: &mut SliceSink) -> Result<()> {
    slices.chunks(slices_at_once()).try_for_each(|batch| {
        let made: Vec<_> = batch.par_iter().with_max_len(1).map(&make).collect();
        made.into_iter().filter(|ends| !ends.is_empty()).try_for_each(|ends| sink(BwtSlice::RunEnds(ends)))
    })
}

/// The rows of a slice, whose runs then take about a chunk on their way to the writer.
fn slice_rows(machine: &Machine, larger: &RankIndex, format: SetFormat) -> u64 {
    let granules_per_block = larger.rows / GRANULE_ROWS / larger.ranks().blocks.len() as u64;
    let most = if format == SetFormat::Plain { 4 } else { 16 };
    machine.host.chunk_bytes() as u64 / 8 * (granules_per_block / 2).clamp(1, most)
}

/// Writes a BWT as it is.
pub fn copy(machine: &Machine, index: RankIndex, target: BwtTarget) -> Result<()> {
    let step = slice_rows(machine, &index, target.format);
    let firsts: Vec<u64> = (0..index.rows).step_by(step as usize).collect();
    let make = move |&first: &u64| copy_slice(index.ranks(), first, index.rows.min(first + step));
    target.write(machine, slices_at_once(), |sink| emit(&firsts, make, sink))
}

struct CpuWalker<'a> {
    pair: WalkedPair<'a>,
    gaps: GapWindow<'a>,
}

impl MergeWalker for CpuWalker<'_> {
    fn seek(&mut self, walks: &mut [SeekingWalk]) -> Result<()> {
        self.pair.seek(walks);
        Ok(())
    }

    fn place(&mut self, limits: &[u64], walks: &mut [PlacingWalk]) -> Result<()> {
        self.pair.place(limits, &self.gaps, walks);
        Ok(())
    }
}

/// Two BWTs, and the choices of their merge, none of which changes the result.
pub struct MergeJob<'a> {
    pub walked: &'a RankIndex,
    pub other: &'a RankIndex,
    /// Whether the walked strings come before the other's.
    pub is_walked_first: bool,
    pub landmarks: Landmarks,
    pub first_window: GapBounds,
    pub slice_rows: u64,
    pub gpu: Option<Arc<Gpu>>,
}

impl MergeJob<'_> {
    /// Returns false, with the slices unfinished, if the walked BWT has rows that belong to no string.
    pub fn run(&self, machine: &Machine, sink: &mut SliceSink) -> Result<bool> {
        let MergeJob { walked, other, landmarks, .. } = *self;
        let monitor = &machine.monitor;
        let pair = WalkedPair { walked: walked.ranks(), other: other.ranks(), landmarks };
        let end_rank = if self.is_walked_first { 0 } else { other.strings };
        let end = MergePoint { row: walked.rows, rank: other.rows };
        let mut start = MergePoint::default();
        let mut plan = None;
        let mut window = Some(self.first_window);
        let load = |gpu| GpuMergeWalker::new(gpu, [walked, other], landmarks, self.first_window);
        let mut on_gpu = self.gpu.as_ref().map_or(Ok(None), |gpu| machine.unless_failed(|| load(gpu)))?;
        while let Some(bounds) = window {
            let mut words = HugePageArray::zeroed(bounds.words())?;
            let mut fill = |walker: &mut dyn MergeWalker| {
                let plan = match &mut plan {
                    Some(plan) => plan,
                    None => plan.insert(WalkPlan::new(walker, landmarks, walked.rows, other.rows, end_rank)?),
                };
                monitor.add(Count::MergePasses, 1);
                plan.place_all(walker, walks_at_once(machine))
            };
            let mut walk = || {
                if let Some(gpu) = &mut on_gpu {
                    if let Some(steps) = machine.unless_failed(|| gpu.fill(bounds, &mut words, &mut fill))? {
                        monitor.add(Count::WalkedOnGpu, steps);
                        return Ok(steps);
                    }
                    on_gpu = None;
                    words.fill(0);
                }
                fill(&mut CpuWalker { pair, gaps: GapWindow { bounds, words: words.shared() } })
            };
            if start.row < end.row && monitor.time(Stage::Walk, &mut walk)? != walked.rows {
                return Ok(false);
            }
            let gaps = GapWindow { bounds, words: words.shared() };
            let slices;
            (slices, window) = gaps.slices(start, end, self.slice_rows);
            start = slices.last().expect("a window has bits").points.end;
            monitor.time(Stage::Interleave, || emit(&slices, |slice| merge_slice(pair, gaps, slice), sink))?;
        }
        Ok(true)
    }
}

pub const NOT_A_BWT: &str = "some of its rows belong to no string";

/// What is known of a BWT before it is loaded.
#[derive(Clone, Copy)]
pub struct MergedSet {
    pub rows: u64,
    pub strings: u64,
}

impl MergedSet {
    pub fn of(header: &FmdHeader) -> MergedSet {
        MergedSet { rows: header.symbols(), strings: header.strings() }
    }
}

pub fn merge(machine: &Machine, files: [&FmdFile; 2], target: BwtTarget) -> Result<()> {
    let load = |working| RankIndex::load_all(machine, files, working);
    merge_sets(machine, files.map(|file| MergedSet::of(&file.header)), Box::new(load), files, target)
}

/// `load` gives the two BWTs, and requires room for so many bytes beside them. An unsound one is blamed on its file.
pub fn merge_sets(
    machine: &Machine,
    sets: [MergedSet; 2],
    load: Box<dyn FnOnce(u64) -> Result<[RankIndex; 2]> + '_>,
    files: [&FmdFile; 2],
    target: BwtTarget,
) -> Result<()> {
    let rows = sets.map(|set| set.rows);
    ensure!(
        rows[0] + rows[1] <= MAX_SET_SYMBOLS,
        "the set has more than {MAX_SET_SYMBOLS} symbols, which is the limit"
    );
    let walked = usize::from(rows[1] <= rows[0]);
    let (walked_rows, other_rows) = (rows[walked], rows[1 - walked]);
    let gpu = gpu_for_walks(machine)?;
    let landmarks = |is_on_gpu| {
        let wanted = if is_on_gpu { LANDMARKS_FOR_A_GPU } else { landmarks_for_cores() };
        Landmarks::about(wanted, LEAST_LANDMARK_BITS, walked_rows, sets[walked].strings)
    };
    let walking = landmarks(gpu.is_some()).count_in(walked_rows) * WalkPlan::BYTES_PER_LANDMARK;
    let window_bytes = GapBounds::within(u64::MAX, walked_rows, other_rows).bytes();
    let least_window = window_bytes.div_ceil(MOST_PASSES);
    let format = target.format;
    target.write(machine, slices_at_once(), |sink| {
        let indexes = load(walking + least_window)?;
        let on_host = machine.host.room().saturating_sub(indexes[0].bytes() + indexes[1].bytes() + walking);
        let (gpu, on_gpu) = with_room(machine, gpu, &indexes, window_bytes.div_ceil(MOST_PASSES_ON_GPU))?.unzip();
        let spare = on_host.max(least_window).min(on_gpu.unwrap_or(u64::MAX));
        let job = MergeJob {
            walked: &indexes[walked],
            other: &indexes[1 - walked],
            is_walked_first: walked == 0,
            landmarks: landmarks(gpu.is_some()),
            first_window: GapBounds::within(spare, walked_rows, other_rows),
            slice_rows: slice_rows(machine, &indexes[1 - walked], format),
            gpu,
        };
        ensure!(job.run(machine, sink)?, files[walked].damaged(NOT_A_BWT));
        Ok(())
    })?;
    machine.monitor.add(Count::Merges, 1);
    machine.monitor.say(format_args!("merged {} symbols with {}", rows[0], rows[1]));
    Ok(())
}
