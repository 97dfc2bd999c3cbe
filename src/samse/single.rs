//! The records of single reads, and the command that makes them from a .sai file.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::choice::{WORKING_BYTES, choose_all, slices};
use super::context::{AlnContext, read_options};
use super::placement;
use crate::align::hits::Hits;
use crate::align::sai::SaiReader;
use crate::align::searcher::LEAST_BATCH_BYTES;
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::records::block::RecordBlock;
use crate::run::output::plan_sink;
use crate::run::{add_read_groups, input_reference, read_options_for};
use crate::seq::Role;
use crate::seq::batch::Batch;
use crate::seq::input::Input;
use crate::seq::rand48::Rand48;
use crate::seq::reads::{BatchSize, Reader, Shard};
use crate::support::figures::{Count, Stage};
use crate::support::pipeline::{TryIter, flat_map, generate, map_on_cores};

const BATCH: BatchSize = BatchSize { reads: 1 << 16, bytes: 16 << 20, working_bytes: WORKING_BYTES, in_flight: 3 };

/// Joins batches of reads with their hits from a .sai file, which must end when they do.
fn with_hits(mut batches: TryIter<Batch>, mut sai: SaiReader) -> TryIter<(Batch, Hits)> {
    generate(move || match batches.next().transpose()? {
        Some(batch) => Ok(Some((sai.next(batch.len())?, batch)).map(|(hits, batch)| (batch, hits))),
        None => sai.finish().map(|()| None),
    })
}

/// The records of single reads, with up to `alternatives` other hits each. `source` names the hits.
pub fn records(
    context: &Arc<AlnContext>,
    batches: TryIter<(Batch, Hits)>,
    alternatives: i32,
    source: String,
) -> TryIter<RecordBlock> {
    let mut random = Rand48::new(context.genome.annotations.seed);
    let context = Arc::clone(context);
    let block_bytes = context.block_bytes;
    let primary_only = context.records.departs_from_bwa_on_bam();
    let monitor = Arc::clone(&context.monitor);
    let sliced = flat_map(batches, move |batch| {
        if !primary_only && batch.0.has_role(Role::NotPrimary) {
            monitor.warn(
                "secondary and supplementary records of the BAM file are aligned as reads of their own, as in bwa; pass --keep-tags \
                 to leave them out",
            );
        }
        let [batch] = choose_all([batch], &mut random).map(Arc::new);
        Ok(slices(std::slice::from_ref(&batch), block_bytes).map(|slice| (Arc::clone(&batch), slice)).collect())
    });
    map_on_cores(sliced, move |(batch, slice)| {
        let place =
            || placement::place(&context.genome, &batch, slice.clone(), &context.budgets, alternatives, &source);
        let placements = context.monitor.time(Stage::Locate, place)?;
        context.monitor.time(Stage::Format, || {
            let mut printer = context.printer();
            slice
                .zip(placements)
                .filter(|&(read, _)| !primary_only || batch.reads.role(read) != Role::NotPrimary)
                .try_for_each(|(read, placement)| printer.single(batch.reads.read(read), placement))?;
            printer.finish(&context.monitor)
        })
    })
}

pub fn samse(
    machine: &Arc<Machine>,
    prefix: &Path,
    sai: &Path,
    reads: &Path,
    alternatives: i32,
    mut record_options: RecordOptions,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let sai = SaiReader::open(sai, &files, &machine.host)?;
    let working = Genome::working_memory(&files);
    let index = PlannedIndex::new(machine, files, working)?;
    let reading = read_options_for(read_options(&sai.options), &record_options);
    let mut input = Input::open(reads, machine)?;
    input.decode_cram(&input_reference(&index, record_options.input_reference.as_deref())?, machine)?;
    add_read_groups(&mut record_options, &reading, std::slice::from_mut(&mut input))?;
    let sink = plan_sink(&record_options, &index)?;
    let reader = Reader::new(input, reading, machine)?;
    machine.host.require(LEAST_BATCH_BYTES)?;
    let batches = reader.batches(BATCH, Shard::ALL);
    let sink = sink.open()?;
    let context = AlnContext::new(Genome::load(&index)?, sai.options, record_options, sink.block_format());
    machine.monitor.begin("reads", Count::Reads);
    let source = sai.name.clone();
    context.write(sink, records(&context, with_hits(batches, sai), alternatives, source))
}
