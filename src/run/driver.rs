//! The order of a run. Everything that can be refused is checked before any output is written, and reading starts before the
//! index is loaded.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::bam_input::{add_read_groups, check_barcode_source, read_options_for};
use super::cram_reference;
use super::lanes::{Lane, LaneInput};
use super::output::{plan_sink_with, write_records};
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::machine::Machine;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::records::{CramReference, RecordOptions, Sink};
use crate::seq::input::is_bam_file;
use crate::seq::local_reference::ReferenceLoader;
use crate::seq::reads::ReadOptions;
use crate::support::pipeline::{TryIter, flatten};

/// The steps of a run that differ between aligners. The type that implements it holds the aligner's options.
pub trait AlignerStages: Send + Sync + 'static {
    /// The batches of one lane, which are read ahead.
    type Reads: Send + 'static;
    /// The index and all else that is made once for any number of lanes.
    type Loaded: Send + Sync + 'static;

    /// Checks the index on `prefix`, and reserves its memory.
    fn plan(&self, machine: &Arc<Machine>, prefix: &Path) -> Result<Arc<PlannedIndex>>;

    /// The host memory that the smallest batches need.
    fn least_batch_bytes(&self) -> u64;

    /// Which reads the aligner takes, and which tags it writes.
    fn read_options(&self) -> ReadOptions;

    fn start_reading(&self, machine: &Machine, input: LaneInput, reading: ReadOptions) -> Result<Self::Reads>;

    fn load(&self, index: &Arc<PlannedIndex>, records: RecordOptions, format: BlockFormat) -> Result<Self::Loaded>;

    fn genome(loaded: &Self::Loaded) -> &Genome;

    /// Aligns the reads of one lane, whose options are `records`.
    fn records(&self, loaded: &Self::Loaded, reads: Self::Reads, records: RecordOptions) -> TryIter<RecordBlock>;

    /// Logs what became of the reads. `has_pairs` says that a lane was given as pairs.
    fn summarise(&self, loaded: &Self::Loaded, has_pairs: bool);

    // An aligner replaces the next three if its records are not on the index's own contigs.

    /// The reference of CRAM input. `given` is the FASTA file that the user named for it.
    fn input_reference(&self, index: &Arc<PlannedIndex>, given: Option<&Path>) -> Result<ReferenceLoader> {
        cram_reference::input_reference(index, given)
    }

    /// The same for CRAM output.
    fn cram_reference(&self, index: &PlannedIndex, given: Option<&Path>) -> Result<CramReference> {
        cram_reference::check(&index.machine, &index.files, given)
    }

    /// Writes the header and the blocks.
    fn write(loaded: &Self::Loaded, sink: Sink, records: &RecordOptions, blocks: TryIter<RecordBlock>) -> Result<()> {
        write_records(sink, Self::genome(loaded), records, blocks)
    }
}

/// Aligns the `lanes`, of which there is at least one, into one output.
pub fn run_aligner<A: AlignerStages>(
    aligner: A,
    machine: &Arc<Machine>,
    prefix: &Path,
    lanes: &[Lane],
    mut records: RecordOptions,
) -> Result<()> {
    let index = aligner.plan(machine, prefix)?;
    let reading = read_options_for(aligner.read_options(), &lanes[0].record_options(&records));
    check_barcode_source(&records, &reading)?;
    for path in lanes.iter().flat_map(Lane::paths) {
        is_bam_file(path).map_or(Ok(()), |is_bam| reading.check_format(&path.display().to_string(), is_bam))?;
    }
    // A sheet gives every lane a read group, so the input's own are kept only if there is one lane.
    records.header_lines.extend(lanes.iter().filter_map(|lane| Some(lane.read_group.as_ref()?.line.clone())));
    let reference = aligner.input_reference(&index, records.input_reference.as_deref())?;
    let mut input = lanes[0].open(machine, &reference)?;
    add_read_groups(&mut records, &reading, input.files())?;
    let sink = plan_sink_with(&records, &index, &|| aligner.cram_reference(&index, records.reference.as_deref()))?;
    let mut first = Some(aligner.start_reading(machine, input, reading.clone())?);
    let sink = sink.open()?;
    let loaded = aligner.load(&index, records.clone(), sink.block_format())?;

    let running = Arc::new((aligner, loaded));
    let blocks_of_lane = {
        let (running, machine, records) = (Arc::clone(&running), Arc::clone(machine), records.clone());
        move |lane: Lane| {
            let (aligner, loaded) = &*running;
            let reads = first.take().map_or_else(
                || aligner.start_reading(&machine, lane.open(&machine, &reference)?, reading.clone()),
                Ok,
            )?;
            Ok(aligner.records(loaded, reads, lane.record_options(&records)))
        }
    };
    let (aligner, loaded) = &*running;
    let blocks = flatten(Box::new(Vec::from(lanes).into_iter().map(blocks_of_lane)));
    A::write(loaded, sink, &records, blocks)?;
    aligner.summarise(loaded, lanes.iter().any(Lane::is_paired));
    Ok(())
}
