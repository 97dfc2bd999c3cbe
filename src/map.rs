//! `map`: the search and then samse or sampe, in one pass with the index loaded once.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::align::Settings;
use crate::align::hits::Hits;
use crate::align::options::Options;
use crate::align::searcher::{LEAST_BATCH_BYTES, Searcher, batch_size};
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::sampe::{self, PairOptions};
use crate::samse;
use crate::samse::context::Context;
use crate::seq::input::Input;
use crate::seq::mates;
use crate::seq::reads::{BatchSize, Mates, ReadOptions, Reader, Shard};
use crate::support::paths::is_same_file;

/// What a hit that does not match is blamed on, since there is no .sai file.
const SOURCE: &str = "the search";

fn plan(machine: &Arc<Machine>, prefix: &Path) -> Result<Arc<PlannedIndex>> {
    let files = IndexFiles::open(prefix)?;
    let working = Searcher::working_memory() + Genome::working_memory(&files);
    PlannedIndex::new(machine, files, working)
}

pub fn map_single(
    machine: &Arc<Machine>,
    prefix: &Path,
    reads: &Path,
    options: &Options,
    alternatives: i32,
    record_options: RecordOptions,
) -> Result<()> {
    let index = plan(machine, prefix)?;
    let reader = Reader::new(Input::open(reads, machine)?, options.read_options(), machine)?;
    machine.host.require(LEAST_BATCH_BYTES)?;
    let batches = reader.batches(batch_size(options), Shard::ALL);
    let sink = record_options.open_sink()?;
    let (searcher, genome) = Searcher::load_with_genome(&index)?;
    let context = Context::new(genome, *options, record_options, &*sink);
    let settings = Settings::new(options, &index.files);
    let searched =
        searcher.overlap(batches, move |searcher, batch| searcher.search(&settings, &batch).map(|hits| (batch, hits)));
    context.write(sink, samse::records(&context, searched, alternatives, SOURCE.into()))?;
    searcher.summarise();
    Ok(())
}

/// Without a `second` file, the mates are interleaved in the first.
pub fn map_pairs(
    machine: &Arc<Machine>,
    prefix: &Path,
    first: &Path,
    second: Option<&Path>,
    options: &Options,
    pairing: PairOptions,
    record_options: RecordOptions,
) -> Result<()> {
    let index = plan(machine, prefix)?;
    let reading = options.read_options();
    // From BAM, each file gives its own mate, so one file may be named twice.
    let own_mate = [true, false]
        .map(|first| ReadOptions { mates: Mates { first, second: !first, ..Mates::default() }, ..reading });
    // Only one mate is on the device at a time.
    let size = BatchSize {
        working_bytes: sampe::BATCH.working_bytes + (batch_size(options).working_bytes - Hits::BYTES_PER_READ) / 2,
        ..sampe::BATCH
    };
    let batches = match second {
        Some(second) if is_same_file(first, second) => mates::from_two_files(machine, [first, second], own_mate, size),
        Some(second) => mates::from_two_files(machine, [first, second], [reading; 2], size),
        None => mates::interleaved(machine, first, reading, size),
    }?;
    let sink = record_options.open_sink()?;
    let (searcher, genome) = Searcher::load_with_genome(&index)?;
    let context = Context::new(genome, *options, record_options, &*sink);
    let settings = Settings::new(options, &index.files);
    let searched = searcher.overlap(batches, move |searcher, mates| {
        let [first, second] = mates.map(|batch| searcher.search(&settings, &batch).map(|hits| (batch, hits)));
        Ok([first?, second?])
    });
    context.write(sink, sampe::records(&context, searched, pairing, [SOURCE; 2].map(Into::into)))?;
    sampe::summarise(&machine.monitor);
    searcher.summarise();
    Ok(())
}
