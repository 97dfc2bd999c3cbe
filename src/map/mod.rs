//! `map`: the search and then samse or sampe, in one pass with the index loaded once.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::align::SearchSettings;
use crate::align::hits::Hits;
use crate::align::options::AlnOptions;
use crate::align::searcher::{LEAST_BATCH_BYTES, Searcher, batch_size};
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::run::AlignerStages;
use crate::run::lanes::LaneInput;
use crate::sampe::{self, PairOptions};
use crate::samse;
use crate::samse::context::AlnContext;
use crate::seq::Role;
use crate::seq::bam::{MateFilter, RecordChoice};
use crate::seq::batch::Batch;
use crate::seq::collate::Collation;
use crate::seq::input::Input;
use crate::seq::mates::{self, MateOrder};
use crate::seq::reads::{BatchSize, ReadOptions, Reader, Shard};
use crate::support::pipeline::TryIter;

/// What a hit that does not match is blamed on, since there is no .sai file.
const SOURCE: &str = "the search";

#[derive(Clone, Copy)]
pub struct MapOptions {
    pub search: AlnOptions,
    pub pairing: PairOptions,
}

/// The reads of a lane. A BAM file may have both kinds, and its pairs then come first.
pub struct MapBatches {
    pairs: Option<TryIter<[Batch; 2]>>,
    single: Option<TryIter<Batch>>,
}

pub struct LoadedMap {
    searcher: Arc<Searcher>,
    context: Arc<AlnContext>,
}

impl MapOptions {
    fn pairs_size(&self) -> BatchSize {
        // Only one mate is on the device at a time.
        let searching = (batch_size(&self.search).working_bytes - Hits::BYTES_PER_READ) / 2;
        BatchSize { working_bytes: sampe::BATCH.working_bytes + searching, ..sampe::BATCH }
    }

    fn read_single(&self, machine: &Machine, input: Input, reading: ReadOptions) -> Result<MapBatches> {
        let may_hide_pairs = input.is_bam && reading.records.mates.takes_all();
        let warning = format!(
            "{}: mates are aligned as single reads, as by `bwa samse`; pass --interleaved to align them as pairs",
            input.name
        );
        let reader = Reader::new(input, reading, machine)?;
        machine.host.require(LEAST_BATCH_BYTES)?;
        let monitor = Arc::clone(&machine.monitor);
        let batches = reader.batches(batch_size(&self.search), Shard::ALL).inspect(move |batch| {
            if may_hide_pairs && batch.as_ref().is_ok_and(|batch| batch.has_role(Role::SecondMate)) {
                monitor.warn(&warning);
            }
        });
        Ok(MapBatches { pairs: None, single: Some(Box::new(batches)) })
    }

    /// Reads the pairs of one file. From BAM it takes them by their flags, and then the reads that have no mate.
    fn read_pairs(
        &self,
        machine: &Machine,
        input: Input,
        mut reading: ReadOptions,
        pairs_unflagged: bool,
    ) -> Result<MapBatches> {
        let MateFilter { single, .. } = reading.records.mates;
        let mates = MateFilter { single: single || reading.records.mates.takes_all(), first: true, second: true };
        reading.records = RecordChoice { mates, primary_only: true };
        reading.collation = input.is_bam.then_some(Collation { pairs_unflagged, singles_last: true });
        let is_bam = input.is_bam;
        let (pairs, rest) = mates::interleaved(machine, input, reading, self.pairs_size())?;
        let size = batch_size(&self.search);
        let single = rest.into_iter().flat_map(move |reader| reader.batches(size, Shard::ALL));
        Ok(MapBatches { pairs: Some(pairs), single: is_bam.then(|| Box::new(single) as _) })
    }
}

impl AlignerStages for MapOptions {
    type Reads = MapBatches;
    type Loaded = LoadedMap;

    fn plan(&self, machine: &Arc<Machine>, prefix: &Path) -> Result<Arc<PlannedIndex>> {
        let files = IndexFiles::open(prefix)?;
        let working = Searcher::working_memory() + Genome::working_memory(&files);
        PlannedIndex::new(machine, files, working)
    }

    fn least_batch_bytes(&self) -> u64 {
        LEAST_BATCH_BYTES
    }

    fn read_options(&self) -> ReadOptions {
        samse::context::read_options(&self.search)
    }

    fn start_reading(&self, machine: &Machine, input: LaneInput, mut reading: ReadOptions) -> Result<MapBatches> {
        match input {
            LaneInput::One(file) => self.read_single(machine, file, reading),
            LaneInput::Interleaved(file) => self.read_pairs(machine, file, reading, true),
            LaneInput::BamOfPairs(file) => self.read_pairs(machine, file, reading, false),
            LaneInput::Two(files) => {
                reading.records.primary_only = true;
                let reading = [reading.clone(), reading];
                let pairs = mates::from_two_files(machine, files, reading, MateOrder::AsFlagged, self.pairs_size())?;
                Ok(MapBatches { pairs: Some(pairs), single: None })
            }
        }
    }

    fn load(&self, index: &Arc<PlannedIndex>, records: RecordOptions, format: BlockFormat) -> Result<LoadedMap> {
        let (searcher, genome) = Searcher::load_with_genome(index)?;
        Ok(LoadedMap { searcher, context: AlnContext::new(genome, self.search, records, format) })
    }

    fn genome(loaded: &LoadedMap) -> &Genome {
        &loaded.context.genome
    }

    fn records(&self, loaded: &LoadedMap, reads: MapBatches, records: RecordOptions) -> TryIter<RecordBlock> {
        let searcher = Arc::clone(&loaded.searcher);
        let context = loaded.context.with_records(records);
        let pairing = self.pairing;
        let settings = Arc::new(SearchSettings::new(&context.options, context.genome.files()));
        let search = move |searcher: &Searcher, batch| searcher.search(&settings, &batch).map(|hits| (batch, hits));
        let pairs = reads.pairs.map(|batches| {
            let search = search.clone();
            let searched = searcher.overlap(batches, move |searcher, [first, second]| {
                Ok([search(searcher, first)?, search(searcher, second)?])
            });
            sampe::records(&context, searched, pairing, [SOURCE; 2].map(Into::into))
        });
        let single = move |batches| {
            samse::records(
                &context,
                searcher.overlap(batches, search.clone()),
                pairing.paired_alternatives,
                SOURCE.into(),
            )
        };
        match (pairs, reads.single) {
            // The single reads start only when the pairs have ended.
            (Some(pairs), batches) => Box::new(pairs.chain(batches.into_iter().flat_map(single))),
            (None, batches) => Box::new(batches.map(single).into_iter().flatten()),
        }
    }

    fn summarise(&self, loaded: &LoadedMap, has_pairs: bool) {
        loaded.context.summarise();
        if has_pairs {
            sampe::summarise(&loaded.context.monitor);
        }
        loaded.searcher.summarise();
    }
}
