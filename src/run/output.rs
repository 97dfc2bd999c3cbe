//! Gives `records`, which knows no index, what it needs of one: a header, the contigs and the bases.

use anyhow::Result;

use super::cram_reference;
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::records::block::RecordBlock;
use crate::records::{self, CramReference, PlannedSink, RecordOptions, ReferenceSize, Sink};
use crate::support::pipeline::TryIter;

/// To be called before any reads are batched, because batches take all memory that is left.
pub fn plan_sink(options: &RecordOptions, index: &PlannedIndex) -> Result<PlannedSink> {
    plan_sink_with(options, index, &|| {
        cram_reference::check(&index.machine, &index.files, options.reference.as_deref())
    })
}

/// The same, where `cram_reference` gives the bases for CRAM.
pub fn plan_sink_with(
    options: &RecordOptions,
    index: &PlannedIndex,
    cram_reference: &dyn Fn() -> Result<CramReference>,
) -> Result<PlannedSink> {
    let PlannedIndex { machine, files, .. } = index;
    let size =
        ReferenceSize { contigs: files.contig_count(), bases: files.bases(), contig_bytes: files.annotation_bytes() };
    PlannedSink::new(options, size, cram_reference, &machine.host, &machine.monitor)
}

pub fn header_text(genome: &Genome, options: &RecordOptions) -> Result<Vec<u8>> {
    let annotations = &genome.annotations;
    let is_alternate = |name: &[u8]| annotations.alternates.contains(name);
    records::header_text(&annotations.contigs, &is_alternate, options, &genome.locator.index.machine.monitor)
}

/// Writes the header and the blocks. The file appears only if the index's files have not changed meanwhile.
pub fn write_records(sink: Sink, genome: &Genome, options: &RecordOptions, blocks: TryIter<RecordBlock>) -> Result<()> {
    let header = header_text(genome, options)?;
    sink.write(header, &genome.annotations.contigs, blocks, &|| genome.files().ensure_unchanged())
}
