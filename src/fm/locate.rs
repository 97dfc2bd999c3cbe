//! Turns rows of the suffix array into positions, on either device.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use multiversion::multiversion;

use super::gpu_index::{GpuIndex, locate};
use super::rank::Ranks;
use crate::formats::bwa::reader::{IndexFiles, SaFile, damaged};
use crate::gpu::{Buffer, Grid, Stream};
use crate::support::pipeline::Pool;

/// Marks a row of a classic index's second BWT, that of the reversed text.
pub const SECOND_BWT: u64 = 1 << 63;
const ROWS_PER_LAUNCH: usize = 1 << 20;
const STREAMS_PER_GPU: usize = 4;
/// The GPU memory that a locator takes beside the index.
pub const GPU_BYTES: u64 = (STREAMS_PER_GPU * ROWS_PER_LAUNCH * 8) as u64;

/// A stream, with a buffer for whatever its user sends.
pub struct LocateStream {
    pub stream: Stream,
    pub buffer: Buffer<u64>,
    index: Arc<GpuIndex>,
}

pub enum LocateDevice {
    Cpu(Arc<[Ranks]>, Vec<SaFile>),
    Gpu(Pool<LocateStream>),
}

impl LocateDevice {
    pub fn on_gpus(indexes: &[Arc<GpuIndex>]) -> Result<LocateDevice> {
        let stream_on = |index: &Arc<GpuIndex>| {
            Ok(LocateStream {
                stream: Stream::urgent(&index.gpu)?,
                buffer: index.gpu.allocate(ROWS_PER_LAUNCH)?,
                index: Arc::clone(index),
            })
        };
        let streams = indexes.iter().cycle().take(indexes.len() * STREAMS_PER_GPU).map(stream_on);
        Ok(LocateDevice::Gpu(Pool::new(streams.collect::<Result<_>>()?)))
    }
}

/// Walks several rows at once, so that their cache misses overlap. A walk that comes back to its start,
/// which only a damaged index allows, gives all ones.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn locate_on_cpu(bwts: &[Ranks], samples: &[SaFile], rows: &mut [u64]) {
    let mut walks = Vec::new();
    let mut waiting = 0..rows.len();
    loop {
        walks.extend(waiting.by_ref().take(16 - walks.len()).map(|index| (index, rows[index] & !SECOND_BWT, 0u64)));
        if walks.is_empty() {
            return;
        }
        walks.retain_mut(|(index, row, steps)| {
            let start = rows[*index] & !SECOND_BWT;
            let which = usize::from(rows[*index] >= SECOND_BWT);
            let sampled = if *row == bwts[which].primary { Some(0) } else { samples[which].position(*row) };
            if let Some(position) = sampled.or((*row == start && *steps > 0).then_some(u64::MAX)) {
                rows[*index] = position.saturating_add(*steps);
                return false;
            }
            *row = bwts[which].previous(*row).1;
            *steps += 1;
            bwts[which].prefetch(*row);
            true
        });
    }
}

pub struct Locator {
    pub device: LocateDevice,
    text_length: u64,
    samples_path: PathBuf,
}

impl Locator {
    pub fn new(files: &IndexFiles, device: LocateDevice) -> Locator {
        Locator { device, text_length: files.rows() - 1, samples_path: files.path("sa") }
    }

    /// The position of each row in the text of its BWT. The rows must exist.
    pub fn locate(&self, rows: &[u64]) -> Result<Vec<u64>> {
        let mut positions = Vec::with_capacity(rows.len());
        match &self.device {
            LocateDevice::Cpu(bwts, samples) => {
                positions.extend_from_slice(rows);
                locate_on_cpu(bwts, samples, &mut positions);
            }
            LocateDevice::Gpu(streams) => {
                for rows in rows.chunks(ROWS_PER_LAUNCH) {
                    positions.extend(streams.with(|LocateStream { stream, buffer, index }| {
                        let count = rows.len() as u64;
                        stream.upload(buffer, rows)?;
                        locate::locate_rows(
                            stream,
                            Grid::of_threads(count),
                            index.ranks,
                            index.samples[0],
                            index.samples[1],
                            buffer.pointer(),
                            count,
                        )?;
                        stream.sleep()?;
                        stream.download(buffer, 0..rows.len())
                    })?);
                }
            }
        }
        let possible = |(&row, &position): (&u64, &u64)| {
            position < self.text_length || (position == self.text_length && row & !SECOND_BWT == 0)
        };
        if !rows.iter().zip(&positions).all(possible) {
            return Err(damaged(&self.samples_path, "a look-up left the reference, so the index is damaged"));
        }
        Ok(positions)
    }
}
