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
use crate::records::block::{Block, BlockFormat};
use crate::records::lanes::{Lane, one_after_another};
use crate::records::loaded::{LoadedAligner, MateLayout};
use crate::records::{Destination, RecordOptions};
use crate::sampe::{self, PairOptions};
use crate::samse;
use crate::samse::context::Context;
use crate::seq::batch::Batch;
use crate::seq::input::Input;
use crate::seq::mates;
use crate::seq::reads::{BatchSize, Mates, ReadOptions, Reader, Shard};
use crate::support::paths::is_same_file;
use crate::support::pipeline::TryIter;

/// What a hit that does not match is blamed on, since there is no .sai file.
const SOURCE: &str = "the search";

#[derive(Clone, Copy)]
pub struct MapOptions {
    pub search: Options,
    pub pairing: PairOptions,
    /// A lane with one file has the two mates of each pair in turn.
    pub is_interleaved: bool,
}

enum Batches {
    Single(TryIter<Batch>),
    Pairs(TryIter<[Batch; 2]>),
}

fn pairs_size(search: &Options) -> BatchSize {
    // Only one mate is on the device at a time.
    let searching = (batch_size(search).working_bytes - Hits::BYTES_PER_READ) / 2;
    BatchSize { working_bytes: sampe::BATCH.working_bytes + searching, ..sampe::BATCH }
}

fn read_one(machine: &Machine, input: Input, options: &MapOptions, reading: ReadOptions) -> Result<Batches> {
    if options.is_interleaved {
        return mates::interleaved(machine, input, reading, pairs_size(&options.search)).map(Batches::Pairs);
    }
    let reader = Reader::new(input, reading, machine)?;
    machine.host.require(LEAST_BATCH_BYTES)?;
    Ok(Batches::Single(reader.batches(batch_size(&options.search), Shard::ALL)))
}

fn open(machine: &Arc<Machine>, lane: &Lane, options: &MapOptions, reading: ReadOptions) -> Result<Batches> {
    let first = &*lane.reads;
    let Some(second) = lane.mates.as_deref() else {
        return read_one(machine, Input::open(first, machine)?, options, reading);
    };
    // From BAM, each file gives its own mate, so one file may be named twice.
    let own_mate = [true, false]
        .map(|first| ReadOptions { mates: Mates { first, second: !first, ..Mates::default() }, ..reading });
    let reading = if is_same_file(first, second) { own_mate } else { [reading; 2] };
    mates::from_two_files(machine, [first, second], reading, pairs_size(&options.search)).map(Batches::Pairs)
}

fn records(searcher: &Arc<Searcher>, context: &Arc<Context>, pairing: PairOptions, batches: Batches) -> TryIter<Block> {
    let settings = Settings::new(&context.options, context.genome.files());
    let search = move |searcher: &Searcher, batch| searcher.search(&settings, &batch).map(|hits| (batch, hits));
    match batches {
        Batches::Single(batches) => {
            samse::records(context, searcher.overlap(batches, search), pairing.paired_alternatives, SOURCE.into())
        }
        Batches::Pairs(batches) => {
            let searched = searcher.overlap(batches, move |searcher, [first, second]| {
                Ok([search(searcher, first)?, search(searcher, second)?])
            });
            sampe::records(context, searched, pairing, [SOURCE; 2].map(Into::into))
        }
    }
}

fn plan(machine: &Arc<Machine>, prefix: &Path) -> Result<Arc<PlannedIndex>> {
    let files = IndexFiles::open(prefix)?;
    let working = Searcher::working_memory() + Genome::working_memory(&files);
    PlannedIndex::new(machine, files, working)
}

/// An index that stays loaded for run after run, each to SAM.
pub struct Loaded {
    searcher: Arc<Searcher>,
    context: Arc<Context>,
    options: MapOptions,
}

impl Loaded {
    pub fn new(machine: &Arc<Machine>, prefix: &Path, options: MapOptions, records: RecordOptions) -> Result<Loaded> {
        let index = plan(machine, prefix)?;
        machine.host.require(LEAST_BATCH_BYTES)?;
        let (searcher, genome) = Searcher::load_with_genome(&index)?;
        Ok(Loaded { searcher, context: Context::new(genome, options.search, records, BlockFormat::sam()), options })
    }
}

impl LoadedAligner for Loaded {
    fn genome(&self) -> &Genome {
        &self.context.genome
    }

    fn run(&self, input: Input, mates: MateLayout) -> Result<TryIter<Block>> {
        let options = MapOptions { is_interleaved: mates == MateLayout::Interleaved, ..self.options };
        let machine = &self.genome().locator.index.machine;
        let batches = read_one(machine, input, &options, options.search.read_options())?;
        Ok(records(&self.searcher, &self.context, options.pairing, batches))
    }
}

pub fn map(
    machine: &Arc<Machine>,
    prefix: &Path,
    lanes: &[Lane],
    options: MapOptions,
    record_options: RecordOptions,
) -> Result<()> {
    let index = plan(machine, prefix)?;
    let destination = Destination::plan(&record_options, &index)?;
    let reading = ReadOptions { keeps_tags: record_options.keeps_tags, ..options.search.read_options() };
    let opener = Arc::clone(machine);
    let open = move |lane: &Lane| open(&opener, lane, &options, reading);
    let first = open(&lanes[0])?;
    let sink = destination.open()?;
    let (searcher, genome) = Searcher::load_with_genome(&index)?;
    let context = Context::new(genome, options.search, record_options, sink.block_format());
    let shared = (Arc::clone(&searcher), Arc::clone(&context));
    let records = move |lane: &Lane, batches| records(&shared.0, &shared.1.of_lane(lane), options.pairing, batches);
    context.write(sink, one_after_another(lanes, first, open, records))?;
    if options.is_interleaved || lanes.iter().any(|lane| lane.mates.is_some()) {
        sampe::summarise(&machine.monitor);
    }
    searcher.summarise();
    Ok(())
}
