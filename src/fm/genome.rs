//! From rows of an index to places on the reference.

use std::sync::Arc;

use anyhow::Result;

use super::gpu_index::GpuIndex;
use super::load::{Loaded, WorkingMemory, load};
use super::locate::{self, LocateDevice, Locator, SECOND_BWT};
use crate::formats::bwa::Dialect;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::{BwtFile, IndexFiles};
use crate::machine::Machine;
use crate::support::figures::Stage;

/// The position of a hit that has none, because it crosses from one strand of the index to the other.
pub const NOWHERE: u64 = u64::MAX;

/// An index with its bases and contigs.
pub struct Genome {
    pub annotations: Annotations,
    pub pac: PacFile,
    pub locator: Locator,
    pub dialect: Dialect,
}

impl Genome {
    pub fn new(files: &IndexFiles, locator: Locator) -> Result<Genome> {
        Ok(Genome { annotations: files.annotations()?, pac: files.pac("pac")?, locator, dialect: files.dialect })
    }

    /// Loads the index for locating, and for whatever else `equip` sets up on the GPUs.
    pub fn load<T>(
        machine: &Machine,
        files: &IndexFiles,
        bwts: &[BwtFile],
        working: WorkingMemory,
        equip: impl Fn(&[Arc<GpuIndex>]) -> Result<T>,
    ) -> Result<(Genome, Loaded<T>)> {
        let samples = machine.monitor.time(Stage::CheckIndex, || files.samples(bwts))?;
        let working = WorkingMemory { gpu: working.gpu + locate::GPU_BYTES, ..working };
        let equip = |indexes: &[_]| Ok((LocateDevice::on_gpus(indexes)?, equip(indexes)?));
        let (device, loaded) = match load(machine, files, bwts, &samples, working, equip)? {
            Loaded::Host(ranks) => (LocateDevice::Cpu(Arc::clone(&ranks), samples), Loaded::Host(ranks)),
            Loaded::Gpus((device, equipped)) => (device, Loaded::Gpus(equipped)),
        };
        let genome = machine.monitor.time(Stage::CheckIndex, || Genome::new(files, Locator::new(files, device)))?;
        Ok((genome, loaded))
    }

    /// Where each row's suffix starts in the reference followed by its reverse complement.
    pub fn locate(&self, rows: &[u64]) -> Result<Vec<u64>> {
        let mut starts = self.locator.locate(rows)?;
        for (start, row) in starts.iter_mut().zip(rows) {
            // A classic index's reversed text lines up with the reverse complement.
            *start = if row & !SECOND_BWT == 0 { NOWHERE } else { *start + self.pac.length * (row >> 63) };
        }
        Ok(starts)
    }

    /// The forward position and the read's strand, for a match of `span` bases from `start`. The search
    /// matches the read's reverse complement.
    #[inline]
    pub fn orient(&self, start: u64, span: i64) -> (u64, bool) {
        let length = self.pac.length;
        let span = span.max(0) as u64;
        match start {
            NOWHERE => (NOWHERE, true),
            _ if start >= length => ((2 * length - start).saturating_sub(span).min(length - 1), false),
            _ if start + span > length => (NOWHERE, false),
            _ => (start, true),
        }
    }
}
