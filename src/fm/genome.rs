//! An index with its bases and contigs: from rows to places on the reference.

use std::sync::Arc;

use anyhow::Result;

use super::gpu_index::GpuIndex;
use super::load::{PlannedIndex, WorkingMemory};
use super::locate::{self, Locator, SECOND_BWT, locate_streams};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::IndexFiles;
use crate::support::figures::Stage;

/// The position of a hit that has none, because it crosses from one strand of the index to the other.
pub const NOWHERE: u64 = u64::MAX;

/// Turns the positions of `rows` in their BWTs into starts in a reference of `length` bases followed by its
/// reverse complement. A classic index's reversed text lines up with that.
pub fn on_both_strands(rows: &[u64], mut positions: Vec<u64>, length: u64) -> Vec<u64> {
    for (start, row) in positions.iter_mut().zip(rows) {
        *start = if row & !SECOND_BWT == 0 { NOWHERE } else { *start + length * (row >> 63) };
    }
    positions
}

/// The forward position and the read's strand, for a match of `span` bases from `start`. The search
/// matches the read's reverse complement.
#[inline]
pub fn orient(start: u64, span: i64, length: u64) -> (u64, bool) {
    let span = span.max(0) as u64;
    match start {
        NOWHERE => (NOWHERE, true),
        _ if start >= length => ((2 * length - start).saturating_sub(span).min(length - 1), false),
        _ if start + span > length => (NOWHERE, false),
        _ => (start, true),
    }
}

pub struct Genome {
    pub annotations: Annotations,
    pub pac: PacFile,
    pub locator: Locator,
}

impl Genome {
    pub fn working_memory(files: &IndexFiles) -> WorkingMemory {
        WorkingMemory { gpu: files.loaded_bytes().1 + locate::GPU_BYTES, host: files.annotation_bytes(), cpu: 0 }
    }

    /// Loads the index for locating, and for whatever else `equip` sets up if that is on GPUs.
    pub fn load<T>(
        index: &Arc<PlannedIndex>,
        equip: impl Fn(&[Arc<GpuIndex>], &Annotations, &PacFile) -> Result<T>,
    ) -> Result<(Genome, Option<T>)> {
        let files = &index.files;
        let monitor = &index.machine.monitor;
        let check = || anyhow::Ok((files.samples(&files.bwts()?)?, files.annotations()?, files.pac("pac")?));
        let (samples, annotations, pac) = monitor.time(Stage::CheckIndex, check)?;
        let equip = |indexes: &[Arc<GpuIndex>]| Ok((locate_streams(indexes)?, equip(indexes, &annotations, &pac)?));
        let (streams, equipped) = index.load(&samples, equip)?.unzip();
        Ok((Genome { annotations, pac, locator: Locator { index: Arc::clone(index), samples, streams } }, equipped))
    }

    pub fn files(&self) -> &IndexFiles {
        &self.locator.index.files
    }

    /// Where each row's suffix starts in the reference followed by its reverse complement.
    pub fn locate(&self, rows: &[u64]) -> Result<Vec<u64>> {
        Ok(on_both_strands(rows, self.locator.locate(rows)?, self.pac.length))
    }

    #[inline]
    pub fn orient(&self, start: u64, span: i64) -> (u64, bool) {
        orient(start, span, self.pac.length)
    }
}
