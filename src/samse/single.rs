//! The records of single reads, and the command that makes them from a .sai file.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::choice::{choose_all, slices};
use super::context::{Context, load_genome};
use super::placement;
use crate::align::hits::Hits;
use crate::align::sai::SaiReader;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::seq::input::Input;
use crate::seq::rand48::Rand48;
use crate::seq::reads::{Batch, BatchSize, Reader};
use crate::support::figures::Stage;
use crate::support::pipeline::{TryIter, flat_map, generate, map_on_cores};

const BATCH: BatchSize = BatchSize { reads: 1 << 16, bytes: 16 << 20 };

/// Joins batches of reads with their hits from a .sai file, which must end when they do.
fn with_hits(mut batches: TryIter<Batch>, mut sai: SaiReader) -> TryIter<(Batch, Hits)> {
    generate(move || match batches.next().transpose()? {
        Some(batch) => Ok(Some((sai.next(batch.len())?, batch)).map(|(hits, batch)| (batch, hits))),
        None => sai.finish().map(|()| None),
    })
}

/// The records of single reads, with up to `alternatives` other hits each. `source` names the hits.
pub fn records(
    context: &Arc<Context>,
    batches: TryIter<(Batch, Hits)>,
    alternatives: i32,
    source: String,
) -> TryIter<Vec<u8>> {
    let mut random = Rand48::new(context.genome.annotations.seed);
    let context = Arc::clone(context);
    let sliced = flat_map(batches, move |batch| {
        let [batch] = choose_all([batch], &mut random).map(Arc::new);
        Ok(slices(batch.reads.len()).map(|slice| (Arc::clone(&batch), slice)).collect())
    });
    map_on_cores(sliced, move |(batch, slice)| {
        let place =
            || placement::place(&context.genome, &batch, slice.clone(), &context.budgets, alternatives, &source);
        let placements = context.monitor.time(Stage::Locate, place)?;
        context.monitor.time(Stage::Format, || {
            let mut printer = context.printer(slice.len());
            slice
                .zip(placements)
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
    record_options: RecordOptions,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let sai = SaiReader::open(sai, &files)?;
    let batches = Reader::new(Input::open(reads)?, sai.options.read_options(), &machine.monitor)?.batches(BATCH);
    let sink = record_options.open_sink(&machine.monitor)?;
    let context = Context::new(machine, load_genome(machine, &files)?, sai.options, record_options, &*sink);
    let source = sai.name.clone();
    context.write(sink, records(&context, with_hits(batches, sai), alternatives, source))
}
