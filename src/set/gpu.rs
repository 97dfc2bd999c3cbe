//! The walks of a merge and of sampling on a GPU, which holds the BWTs that they read and the words that they fill.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::gaps::GapBounds;
use super::placement::MergeWalker;
use super::rank::RankIndex;
use super::walks::{Landmarks, PlacingWalk, SamplingRule, SamplingWalk, SeekingWalk};
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream, kernel_module, shared_struct};
use crate::machine::Machine;
use crate::support::memory::MIB;

/// About as many as a large card has threads.
pub const LANDMARKS_FOR_A_GPU: u64 = 1 << 18;
/// The walks of one launch, of which there are at most twice the landmarks and a batch of strings, and their limits.
const WALKS_BYTES: u64 = 32 * MIB;

shared_struct! {
    struct SetRanksView = "SetRanks" {
        blocks: Pointer<u64>,
        spans: Pointer<u64>,
        bases: Pointer<u64>,
    }
}

kernel_module! {
    mod kernels = "set/walks" {
        const "GRANULE_ROWS" = crate::set::rank::GRANULE_ROWS;
        const "SPAN_ROWS" = crate::set::rank::SPAN_ROWS;
        const "SLAB_ROWS" = crate::set::rank::SLAB_ROWS;
        const "BLOCK_RUNS" = crate::set::rank::BLOCK_RUNS;
        const "COUNT_BITS" = crate::set::rank::COUNT_BITS;
        fn seek_places(walked: SetRanksView, other: SetRanksView, landmarks: Landmarks, walks: Pointer<SeekingWalk>, count: u64);
        fn record_places(
            walked: SetRanksView, other: SetRanksView, landmarks: Landmarks, limits: Pointer<u64>, bounds: GapBounds,
            gaps: Pointer<u64>, walks: Pointer<PlacingWalk>, count: u64,
        );
        fn sample_rows(ranks: SetRanksView, rule: SamplingRule, samples: Pointer<u64>, walks: Pointer<SamplingWalk>, count: u64);
    }
}

/// The GPU for a job's walks, if there is one. A walk has no bound on its time, so a card with a watchdog takes none.
pub fn gpu_for_walks(machine: &Machine) -> Result<Option<Arc<Gpu>>> {
    Ok(machine.on_gpus(|gpus| Ok(gpus.iter().find(|gpu| !gpu.description.has_watchdog).cloned()))?.flatten())
}

/// `gpu` and the memory that it has for the walks' words, if that is `least` or more beside `indexes`.
pub fn with_room(
    machine: &Machine,
    gpu: Option<Arc<Gpu>>,
    indexes: &[RankIndex],
    least: u64,
) -> Result<Option<(Arc<Gpu>, u64)>> {
    let Some(gpu) = gpu else { return Ok(None) };
    let Some(available) = machine.unless_failed(|| gpu.available())? else { return Ok(None) };
    let held = indexes.iter().map(RankIndex::bytes).sum::<u64>()
        + WALKS_BYTES.min(64 * indexes.iter().map(|index| index.rows).sum::<u64>());
    let room = available.checked_sub(held).filter(|&room| room >= least);
    if room.is_none() {
        machine.monitor.say("the GPU has no room for the BWT, so the CPU walks it");
    }
    Ok(room.map(|room| (gpu, room)))
}

/// What either kind of walk holds on a GPU.
struct WalkSpace<const N: usize> {
    stream: Stream,
    views: [SetRanksView; N],
    _arrays: Vec<Buffer<u64>>,
    walks: Buffer<u64>,
    /// What the walks fill.
    words: Buffer<u64>,
}

impl<const N: usize> WalkSpace<N> {
    fn new(gpu: &Arc<Gpu>, indexes: [&RankIndex; N], words: usize) -> Result<Self> {
        let mut stream = Stream::new(gpu)?;
        let mut arrays = Vec::new();
        for ranks in indexes.map(RankIndex::ranks) {
            for array in [cast_slice(ranks.blocks), cast_slice(ranks.spans), cast_slice(ranks.bases)] {
                arrays.push(stream.buffer_of::<u64>(array)?);
            }
        }
        let views = std::array::from_fn(|index| {
            let [blocks, spans, bases] = [0, 1, 2].map(|array| arrays[3 * index + array].pointer());
            SetRanksView { blocks, spans, bases }
        });
        Ok(WalkSpace { stream, views, _arrays: arrays, walks: gpu.allocate(0)?, words: gpu.allocate(words)? })
    }

    /// Has `launch` take `walks` on.
    fn advance<W: Pod>(
        &mut self,
        walks: &mut [W],
        launch: impl FnOnce(&Self, Grid, Pointer<W>, u64) -> Result<()>,
    ) -> Result<()> {
        if walks.is_empty() {
            return Ok(());
        }
        let count = walks.len() as u64;
        let words: &mut [u64] = cast_slice_mut(walks);
        self.walks.reserve(words.len())?;
        self.stream.upload(&self.walks, words)?;
        launch(self, self.stream.gpu.striding(count), self.walks.pointer().cast(), count)?;
        self.stream.sleep()?;
        words.copy_from_slice(&self.stream.download(&self.walks, 0..words.len())?);
        Ok(())
    }

    fn download(&mut self, words: &mut [u64]) -> Result<()> {
        const AT_ONCE: usize = 1 << 21;
        for (target, first) in words.chunks_mut(AT_ONCE).zip((0..).step_by(AT_ONCE)) {
            let piece = self.stream.download(&self.words, first..first + target.len())?;
            // The target's pages are new, and touching them takes longer than the copy.
            target
                .par_chunks_mut(1 << 18)
                .zip(piece.par_chunks(1 << 18))
                .for_each(|(to, from)| to.copy_from_slice(from));
        }
        Ok(())
    }
}

pub struct GpuMergeWalker {
    space: WalkSpace<2>,
    landmarks: Landmarks,
    limits: Buffer<u64>,
    bounds: GapBounds,
}

impl GpuMergeWalker {
    /// The first of `indexes` is walked. All windows have the size of `bounds`.
    pub fn new(gpu: &Arc<Gpu>, indexes: [&RankIndex; 2], landmarks: Landmarks, bounds: GapBounds) -> Result<Self> {
        let limits = gpu.allocate(landmarks.count_in(indexes[0].rows) as usize)?;
        Ok(GpuMergeWalker { space: WalkSpace::new(gpu, indexes, bounds.words())?, landmarks, limits, bounds })
    }

    /// Has `walk` fill the window of `bounds`, and copies that to `words`.
    pub fn fill<T>(
        &mut self,
        bounds: GapBounds,
        words: &mut [u64],
        walk: impl FnOnce(&mut dyn MergeWalker) -> Result<T>,
    ) -> Result<T> {
        self.bounds = bounds;
        self.space.stream.fill(&self.space.words, 0..words.len(), 0)?;
        let outcome = walk(self)?;
        self.space.download(words).map(|()| outcome)
    }
}

impl MergeWalker for GpuMergeWalker {
    fn seek(&mut self, walks: &mut [SeekingWalk]) -> Result<()> {
        self.space.advance(walks, |WalkSpace { stream, views: [walked, other], .. }, grid, walks, count| {
            kernels::seek_places(stream, grid, *walked, *other, self.landmarks, walks, count)
        })
    }

    fn place(&mut self, limits: &[u64], walks: &mut [PlacingWalk]) -> Result<()> {
        self.space.stream.upload(&self.limits, limits)?;
        self.space.advance(walks, |WalkSpace { stream, views: [walked, other], words, .. }, grid, walks, count| {
            let (limits, gaps) = (self.limits.pointer(), words.pointer());
            kernels::record_places(
                stream,
                grid,
                *walked,
                *other,
                self.landmarks,
                limits,
                self.bounds,
                gaps,
                walks,
                count,
            )
        })
    }
}

/// Takes a batch of walks to their ends.
pub type SamplingWalker<'a> = dyn FnMut(&mut [SamplingWalk]) -> Result<()> + 'a;

/// Has `walk` fill the samples on `gpu`, and copies them to `samples`.
pub fn sample_on_gpu<T>(
    gpu: &Arc<Gpu>,
    index: &RankIndex,
    rule: SamplingRule,
    samples: &mut [u64],
    walk: impl FnOnce(&mut SamplingWalker) -> Result<T>,
) -> Result<T> {
    let mut space = WalkSpace::new(gpu, [index], samples.len())?;
    let outcome = walk(&mut |walks| {
        space.advance(walks, |WalkSpace { stream, views: [ranks], words, .. }, grid, walks, count| {
            kernels::sample_rows(stream, grid, *ranks, rule, words.pointer(), walks, count)
        })
    })?;
    space.download(samples).map(|()| outcome)
}
