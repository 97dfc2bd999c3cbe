//! An aligner that stays loaded for run after run, as the library needs it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::driver::AlignerStages;
use super::lanes::LaneInput;
use crate::fm::genome::Genome;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::support::pipeline::TryIter;

pub trait LoadedAligner: Send + Sync {
    fn genome(&self) -> &Genome;

    /// The SAM records that the command would give for `input`.
    fn run(&self, input: LaneInput) -> Result<TryIter<RecordBlock>>;
}

struct KeptAligner<A: AlignerStages> {
    aligner: A,
    loaded: A::Loaded,
    records: RecordOptions,
    machine: Arc<Machine>,
}

impl<A: AlignerStages> LoadedAligner for KeptAligner<A> {
    fn genome(&self) -> &Genome {
        A::genome(&self.loaded)
    }

    fn run(&self, input: LaneInput) -> Result<TryIter<RecordBlock>> {
        let reads = self.aligner.start_reading(&self.machine, input, self.aligner.read_options())?;
        Ok(self.aligner.records(&self.loaded, reads, self.records.clone()))
    }
}

pub fn keep_loaded(
    aligner: impl AlignerStages,
    machine: &Arc<Machine>,
    prefix: &Path,
    records: RecordOptions,
) -> Result<Box<dyn LoadedAligner>> {
    let index = aligner.plan(machine, prefix)?;
    machine.host.require(aligner.least_batch_bytes())?;
    let loaded = aligner.load(&index, records.clone(), BlockFormat::sam(&records))?;
    Ok(Box::new(KeptAligner { aligner, loaded, records, machine: Arc::clone(machine) }))
}
