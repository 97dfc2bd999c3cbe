//! An FM-index together with the reference's bases and contigs. It turns suffix-array rows into places on the
//! reference.

use std::hint::select_unpredictable;
use std::sync::Arc;

use anyhow::Result;

use super::load::{OnGpus, PlannedIndex, WorkingMemory};
use super::locate::{self, Locator, SECOND_BWT};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::IndexFiles;
use crate::support::figures::Stage;

/// The position of a hit that has none, because it crosses from one strand of the index to the other.
pub const NOWHERE: u64 = u64::MAX;

/// Turns the `positions` of `rows` in their own BWTs into positions in the reference, of `length` bases, followed by
/// its reverse complement. A position in a classic index's reversed text is one in that second half.
pub fn on_both_strands(rows: &[u64], mut positions: Vec<u64>, length: u64) -> Vec<u64> {
    for (start, row) in positions.iter_mut().zip(rows) {
        *start = if row & !SECOND_BWT == 0 { NOWHERE } else { *start + length * (row >> 63) };
    }
    positions
}

/// The forward position of a match of `span` bases from `start`, and whether the read is on the reverse strand. The
/// search matches the read's reverse complement, so a match in the first half is a read on the reverse strand.
#[inline]
pub fn orient(start: u64, span: i64, length: u64) -> (u64, bool) {
    let span = span.max(0) as u64;
    if start == NOWHERE {
        return (NOWHERE, true);
    }
    let mirrored = (2 * length - start).saturating_sub(span).min(length - 1);
    let is_reverse = start + span.max(1) <= length;
    (select_unpredictable(start >= length, mirrored, select_unpredictable(is_reverse, start, NOWHERE)), is_reverse)
}

pub struct Genome {
    pub annotations: Arc<Annotations>,
    pub pac: PacFile,
    pub locator: Locator,
}

impl Genome {
    pub fn working_memory(files: &IndexFiles) -> WorkingMemory {
        WorkingMemory { gpu: files.loaded_bytes().1 + locate::GPU_BYTES, host: files.annotation_bytes(), cpu: 0 }
    }

    /// Opens and checks the files. `Locator::load_with` must be called before any row is located.
    pub fn open(index: &Arc<PlannedIndex>) -> Result<Genome> {
        index.sort_missing_bwt()?;
        let files = &index.files;
        let check = || anyhow::Ok((files.samples(&files.bwts()?)?, files.annotations()?, files.pac("pac")?));
        let (samples, annotations, pac) = index.machine.monitor.time(Stage::CheckIndex, check)?;
        let locator = Locator { index: Arc::clone(index), samples, streams: OnGpus::default() };
        Ok(Genome { annotations: annotations.into(), pac, locator })
    }

    pub fn load(index: &Arc<PlannedIndex>) -> Result<Genome> {
        let genome = Genome::open(index)?;
        genome.locator.load_with(|_| Ok(())).map(|_| genome)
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
