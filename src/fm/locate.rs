//! Turns suffix-array rows into text positions, on either device. It takes LF steps from a row to a sampled one, as
//! `bwt_sa` does.

use std::sync::Arc;

use anyhow::{Result, ensure};
use multiversion::multiversion;

use super::gpu_index::{GpuIndex, locate};
use super::load::{OnGpus, PlannedIndex};
use super::rank::Rank;
use crate::formats::bwa::reader::{SaFile, damaged};
use crate::gpu::{Buffer, Grid, Stream};
use crate::support::pipeline::Pool;
use crate::support::take_turns;

/// This bit marks a row of a classic index's second BWT, which is that of the reversed text.
pub const SECOND_BWT: u64 = 1 << 63;
pub const LEFT_THE_REFERENCE: &str = "a look-up left the reference, so the index is damaged";
pub const ROWS_PER_LAUNCH: usize = 1 << 18;
const STREAMS_PER_GPU: usize = 16;
/// The GPU memory that a locator takes beside the index.
pub const GPU_BYTES: u64 = (STREAMS_PER_GPU * ROWS_PER_LAUNCH * 8) as u64;

/// A CUDA stream with a buffer of `ROWS_PER_LAUNCH` words. Other small kernels on the index borrow it too.
pub struct LocateStream {
    pub stream: Stream,
    pub buffer: Buffer<u64>,
    pub index: Arc<GpuIndex>,
}

fn locate_streams(indexes: &[Arc<GpuIndex>]) -> Result<Pool<LocateStream>> {
    let stream_on = |index: &Arc<GpuIndex>| {
        Ok(LocateStream {
            stream: Stream::urgent(&index.gpu)?.staging_in(1 << 20)?,
            buffer: index.gpu.allocate(ROWS_PER_LAUNCH)?,
            index: Arc::clone(index),
        })
    };
    let streams = indexes.iter().cycle().take(indexes.len() * STREAMS_PER_GPU).map(stream_on);
    Ok(Pool::new(streams.collect::<Result<_>>()?))
}

/// Replaces each row by its position. Several walks are interleaved, so that their cache misses overlap. A walk that
/// goes in a circle, which only a damaged index allows, gives `u64::MAX`.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn locate_on_cpu<R: Rank>(bwts: &[R], samples: &[SaFile], rows: &mut [u64]) {
    let start = |place| {
        let place: &mut u64 = place;
        let which = usize::from(*place >= SECOND_BWT);
        let row = *place & !SECOND_BWT;
        bwts[which].prefetch(row);
        (place, &bwts[which], &samples[which], row, 0u64)
    };
    take_turns(
        rows.iter_mut().map(start),
        #[inline(always)]
        |(place, bwt, samples, row, steps)| {
            let sampled = if *row == bwt.primary() { Some(0) } else { samples.position(*row) };
            let is_circling = (*row == **place & !SECOND_BWT && *steps > 0) || *steps > bwt.rows();
            if let Some(position) = sampled.or(is_circling.then_some(u64::MAX)) {
                **place = position.saturating_add(*steps);
                return false;
            }
            *row = bwt.previous(*row).1;
            *steps += 1;
            if samples.has(*row) {
                samples.prefetch(*row)
            } else {
                bwt.prefetch(*row)
            }
            true
        },
    );
}

/// Whether every position lies in a text of `length` symbols. Only row 0, the empty suffix, is at its very end.
pub fn are_possible(rows: &[u64], positions: &[u64], length: u64) -> bool {
    rows.iter()
        .zip(positions)
        .all(|(&row, &position)| position < length || (position == length && row & !SECOND_BWT == 0))
}

impl LocateStream {
    fn locate(&mut self, rows: &[u64]) -> Result<Vec<u64>> {
        let LocateStream { stream, buffer, index } = self;
        let [forward, reverse] = index.samples;
        stream.upload(buffer, rows)?;
        for part in index.launches_of_walks(rows.len() as u64) {
            let (rows, count) = (buffer.at(part.start as usize), part.end - part.start);
            locate::locate_rows(stream, Grid::of_threads(count), index.ranks, forward, reverse, rows, count)?;
        }
        stream.sleep()?;
        stream.download(buffer, 0..rows.len())
    }
}

pub struct Locator {
    pub index: Arc<PlannedIndex>,
    pub samples: Vec<SaFile>,
    pub streams: OnGpus<Pool<LocateStream>>,
}

impl Locator {
    /// What `work` gives on a GPU, or `None` if the CPU is to do it.
    pub fn on_gpu<T>(&self, work: impl FnOnce(&mut LocateStream) -> Result<T>) -> Result<Option<T>> {
        self.streams.get().map_or(Ok(None), |streams| self.index.machine.unless_failed(|| streams.with(work)))
    }

    /// Loads the index for locating. If that happens on GPUs, now or when they join the job, the result holds what
    /// `equip` makes of it.
    pub fn load_with<T: Send + Sync + 'static>(
        &self,
        equip: impl Fn(&[Arc<GpuIndex>]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<OnGpus<T>> {
        let equipped = OnGpus::default();
        let targets = (Arc::clone(&self.streams), Arc::clone(&equipped));
        self.index.load(self.samples.clone(), move |indexes| {
            let (streams, made) = (locate_streams(indexes)?, equip(indexes)?);
            targets.0.get_or_init(|| streams);
            targets.1.get_or_init(|| made);
            Ok(())
        })?;
        Ok(equipped)
    }

    /// The position of each row in the text of its BWT. The rows must exist.
    pub fn locate(&self, rows: &[u64]) -> Result<Vec<u64>> {
        let mut positions = Vec::new();
        for rows in rows.chunks(ROWS_PER_LAUNCH) {
            let start = positions.len();
            match self.on_gpu(|stream| stream.locate(rows))? {
                Some(found) if start == 0 => positions = found,
                Some(found) => positions.extend(found),
                None => {
                    positions.extend(rows);
                    match &self.index.in_place {
                        Some(bwts) => locate_on_cpu(bwts, &self.samples, &mut positions[start..]),
                        None => locate_on_cpu(&self.index.host_ranks()?, &self.samples, &mut positions[start..]),
                    }
                }
            }
        }
        let files = &self.index.files;
        ensure!(are_possible(rows, &positions, files.rows() - 1), damaged(&files.path("sa"), LEFT_THE_REFERENCE));
        Ok(positions)
    }
}
