//! The run as a pipeline: read chunks, find their regions, wait for the rest of their batch, finish and print.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::aligner::{Aligner, Regions};
use super::chunk::Chunk;
use super::estimate::Samples;
use super::input::{Chunker, number_fragments, read_options};
use super::insert_size::{FORWARD_REVERSE, InsertSizes};
use super::memory::{self, GroupSize, RunMemory};
use super::options::{Options, Rules};
use super::printer::{PrintSettings, print};
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::records::block::{Block, BlockFormat};
use crate::run::AlignerStages;
use crate::run::lanes::LaneInput;
use crate::sampe;
use crate::seq::reads::ReadOptions;
use crate::support::figures::{Count, Fact, Stage};
use crate::support::pipeline::{TryIter, ahead, generate, map_on_cores, map_on_threads};

struct Found {
    chunk: Chunk,
    regions: Regions,
    samples: Samples,
}

/// The next group of chunks that share an estimate, with their fragments numbered. One that does not fit is only
/// measured, for the refusal.
fn next_group(found: &mut TryIter<Found>, memory: &RunMemory, rules: &Rules) -> Result<Option<Vec<Found>>> {
    let mut group = Vec::new();
    let mut size = GroupSize::default();
    for next in found {
        let next = next?;
        let is_last = next.chunk.is_last_of_group;
        size.add_found(rules, &next.chunk, &next.regions.lists);
        let fits = memory.fits(size);
        if fits {
            group.push(next)
        } else {
            group.clear()
        }
        if is_last {
            ensure!(fits, memory.refusal(size));
            number_fragments(&mut group.iter_mut().map(|found| &mut found.chunk).collect::<Vec<_>>());
            return Ok(Some(group));
        }
    }
    Ok(None)
}

fn insert_sizes(machine: &Machine, options: &Options, group: &mut [Found]) -> InsertSizes {
    let mut sizes = InsertSizes::default();
    sizes[FORWARD_REVERSE] = options.insert_size;
    if options.insert_size.is_none() {
        let mut samples = Samples::default();
        group.iter_mut().for_each(|found| samples.append(std::mem::take(&mut found.samples)));
        sizes = samples.estimate();
    }
    if let Some(size) = sizes[FORWARD_REVERSE].or(sizes.into_iter().flatten().next()) {
        let facts = serde_json::json!({"mean": size.mean, "deviation": size.deviation, "longest": size.most});
        machine.monitor.record(Fact::InsertSize, facts);
    }
    sizes
}

/// Runs of a chunk's fragments whose records make a block of about `bytes`.
fn blocks(chunk: &Chunk, bytes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let fragments = chunk.fragments.len();
    let text = chunk.reads.bytes_of(0..chunk.reads.len()) + 192 * chunk.reads.len();
    let step = fragments.div_ceil(text.div_ceil(bytes));
    (0..fragments).step_by(step).map(move |start| start..fragments.min(start + step))
}

fn records(
    machine: &Arc<Machine>,
    aligner: &Arc<Aligner>,
    printing: PrintSettings,
    chunks: TryIter<Chunk>,
    chunk_bases: usize,
) -> TryIter<Block> {
    let finder = Arc::clone(aligner);
    let memory = RunMemory::new(&machine.host, printing.options.rules, chunk_bases);
    let mut found = map_on_threads(memory.admit(chunks), aligner.depth(), move |chunk| {
        let regions = finder.find(&chunk)?;
        let mut samples = Samples::default();
        let pairs = chunk.fragments.iter().filter(|fragment| fragment.is_pair());
        pairs.for_each(|pair| samples.add(&finder.setting, pair.reads.map(|read| regions.lists.of(read))));
        finder.machine().monitor.add(Count::Searched, chunk.reads.len() as u64);
        Ok(Found { chunk, regions, samples })
    });

    let gatherer = Arc::clone(machine);
    let options = printing.options.clone();
    let groups = generate(move || {
        let group = next_group(&mut found, &memory, &options.rules)?;
        Ok(group.map(|mut group| (insert_sizes(&gatherer, &options, &mut group), group)))
    });
    let ready = ahead(groups, 0).flat_map(|group| match group {
        Ok((sizes, group)) => group.into_iter().map(|found| Ok((sizes, found))).collect(),
        Err(error) => vec![Err(error)],
    });
    let finisher = Arc::clone(aligner);
    let finished = map_on_threads(Box::new(ready), aligner.depth(), move |(sizes, Found { chunk, regions, .. })| {
        Ok(Arc::new((finisher.finish(&sizes, &chunk, &regions)?, chunk)))
    });

    let block_bytes = printing.block_bytes;
    let runs = finished.flat_map(move |finished| match finished {
        Ok(finished) => blocks(&finished.1, block_bytes).map(|run| Ok((Arc::clone(&finished), run))).collect(),
        Err(error) => vec![Err(error)],
    });
    let aligner = Arc::clone(aligner);
    let monitor = Arc::clone(&machine.monitor);
    map_on_cores(Box::new(runs), move |(finished, run)| {
        monitor.time(Stage::Format, || print(&aligner.setting, &printing, &finished.1, &finished.0, run))
    })
}

/// The chunks, and the most bases in each.
fn read_ahead(machine: &Machine, rules: &Rules, mut chunker: Chunker) -> Result<(TryIter<Chunk>, usize)> {
    let chunk_bases = memory::chunk_bases(&machine.host, rules, |bases| chunker.next(bases))?;
    let timer = Arc::clone(&machine.monitor);
    Ok((ahead(generate(move || timer.time(Stage::ReadReads, || chunker.next(chunk_bases))), 1), chunk_bases))
}

pub struct LoadedMem {
    aligner: Arc<Aligner>,
    printing: PrintSettings,
}

impl AlignerStages for Options {
    /// The chunks, and the most bases in each.
    type Reads = (TryIter<Chunk>, usize);
    type Loaded = LoadedMem;

    fn plan(&self, machine: &Arc<Machine>, prefix: &Path) -> Result<Arc<PlannedIndex>> {
        let files = IndexFiles::open_with_both_strands(prefix)?;
        let working = Aligner::working_memory(&self.rules, &files);
        PlannedIndex::new(machine, files, working)
    }

    fn least_batch_bytes(&self) -> u64 {
        memory::least_bytes()
    }

    fn read_options(&self) -> ReadOptions {
        read_options(self)
    }

    fn start_reading(&self, machine: &Machine, input: LaneInput, reading: ReadOptions) -> Result<Self::Reads> {
        read_ahead(machine, &self.rules, Chunker::new(machine, input, reading, self)?)
    }

    fn load(&self, index: &Arc<PlannedIndex>, records: RecordOptions, format: BlockFormat) -> Result<LoadedMem> {
        let aligner = Arc::new(Aligner::load(index, self)?);
        let mut comments = if self.names_references { index.files.comments()? } else { Vec::new() };
        comments.iter_mut().flatten().filter(|byte| byte.is_ascii_control()).for_each(|byte| *byte = b' ');
        let Machine { host, monitor, .. } = &*index.machine;
        monitor.add(Count::Searched, 0);
        monitor.begin("reads", Count::Searched);
        let printing = PrintSettings {
            options: self.clone(),
            records,
            format,
            comments: comments.into(),
            block_bytes: host.chunk_bytes(),
        };
        Ok(LoadedMem { aligner, printing })
    }

    fn genome(loaded: &LoadedMem) -> &Genome {
        &loaded.aligner.setting.genome
    }

    fn records(
        &self,
        loaded: &LoadedMem,
        (chunks, chunk_bases): Self::Reads,
        options: RecordOptions,
    ) -> TryIter<Block> {
        let machine = &Self::genome(loaded).locator.index.machine;
        records(
            machine,
            &loaded.aligner,
            PrintSettings { records: options, ..loaded.printing.clone() },
            chunks,
            chunk_bases,
        )
    }

    fn summarise(&self, loaded: &LoadedMem, _has_pairs: bool) {
        let monitor = &loaded.aligner.machine().monitor;
        let [reads, mapped, batches] = [Count::Reads, Count::Mapped, Count::Batches].map(|name| monitor.count(name));
        let share = 100.0 * mapped as f64 / reads.max(1) as f64;
        monitor.say(format_args!("{reads} reads in {batches} of bwa's batches: {mapped} mapped ({share:.2}%)"));
        if loaded.aligner.uses_gpus() {
            monitor.say(format_args!("the CPU finished {} of them", monitor.count(Count::FinishedOnCpu)));
        }
        if monitor.fact(Fact::InsertSize).is_some() {
            sampe::summarise(monitor);
        }
    }
}
