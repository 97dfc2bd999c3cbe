//! The run as a pipeline: read chunks, find their regions, wait for the rest of their batch, finish and print.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::aligner::MemAligner;
use super::alignment::Finished;
use super::chunk::ReadChunk;
use super::estimate::Samples;
use super::gpu::Found;
use super::input::{Chunker, number_fragments, read_options};
use super::insert_size::{FORWARD_REVERSE, InsertSizes};
use super::memory::{self, GroupSize, RunMemory};
use super::options::{MemOptions, MemParameters, switch};
use super::printer::{AlignedFragments, PrintSettings};
use crate::fm::genome::Genome;
use crate::fm::load::{PlannedIndex, WorkingMemory};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::{Machine, SMALL_BWT_BYTES};
use crate::records::RecordOptions;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::run::AlignerStages;
use crate::run::lanes::LaneInput;
use crate::sampe;
use crate::seq::reads::ReadOptions;
use crate::support::figures::{Count, Fact, Stage};
use crate::support::pipeline::{TryIter, ahead, generate, map_on_cores, map_on_threads};

/// A chunk between the two stages, with its pairs' distances for the insert-size estimate.
struct FoundChunk {
    chunk: ReadChunk,
    regions: Found,
    samples: Samples,
}

/// Gathers the next group of chunks that share an insert-size estimate, and numbers their fragments. If the group does
/// not fit in the budget, its chunks are dropped as they are counted, so that the refusal can name enough for all.
fn next_group(
    found: &mut TryIter<FoundChunk>,
    memory: &RunMemory,
    parameters: &MemParameters,
) -> Result<Option<Vec<FoundChunk>>> {
    let mut group = Vec::new();
    let mut size = GroupSize::default();
    for next in found {
        let next = next?;
        let is_last = next.chunk.is_last_of_group;
        size.add_found(parameters, &next.chunk, &next.regions.lists);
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

fn insert_sizes(machine: &Machine, options: &MemOptions, group: &mut [FoundChunk]) -> InsertSizes {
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

/// Cuts a chunk's fragments into ranges whose records make a block of about `bytes`.
fn blocks(
    parameters: &MemParameters,
    (finished, chunk): &(Finished, ReadChunk),
    bytes: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    /// About what the fields and tags of a record take, beside its name, bases and qualities.
    const FIELD_BYTES: usize = 192;
    let fragments = chunk.fragments.len();
    let secondary = if parameters.has(switch::ALL_RECORDS) { finished.alignments.items.len() } else { 0 };
    let text = chunk.reads.bytes_of(0..chunk.reads.len()) + FIELD_BYTES * chunk.reads.len().max(secondary);
    // Converted reads stay in twos, for mates that are aligned as single reads fail QC together.
    let step =
        fragments.div_ceil(text.div_ceil(bytes)).next_multiple_of(if chunk.unconverted.is_empty() { 1 } else { 2 });
    (0..fragments).step_by(step).map(move |start| start..fragments.min(start + step))
}

type BlockMaker = dyn Fn(&AlignedFragments) -> Result<RecordBlock> + Send + Sync;

fn records(
    machine: &Arc<Machine>,
    aligner: &Arc<MemAligner>,
    printing: PrintSettings,
    chunks: TryIter<ReadChunk>,
    chunk_bases: usize,
    make_block: Box<BlockMaker>,
) -> TryIter<RecordBlock> {
    // `map_on_threads` works on two items more than its depth.
    let depth = aligner.chunks_in_flight().saturating_sub(2);
    let finder = Arc::clone(aligner);
    let memory = RunMemory::new(&machine.host, printing.options.parameters, chunk_bases);
    let mut found = map_on_threads(memory.admit(chunks), depth, move |chunk| {
        let regions = finder.find(&chunk)?;
        let mut samples = Samples::default();
        let pairs = chunk.fragments.iter().filter(|fragment| fragment.is_pair());
        pairs.for_each(|pair| samples.add(&finder.context, pair.reads.map(|read| regions.hits[read as usize])));
        finder.machine().monitor.add(Count::Searched, chunk.reads.len() as u64);
        Ok(FoundChunk { chunk, regions, samples })
    });

    let gatherer = Arc::clone(machine);
    let options = printing.options.clone();
    let groups = generate(move || {
        let group = next_group(&mut found, &memory, &options.parameters)?;
        Ok(group.map(|mut group| (insert_sizes(&gatherer, &options, &mut group), group)))
    });
    let ready = ahead(groups, 0).flat_map(|group| match group {
        Ok((sizes, group)) => group.into_iter().map(|found| Ok((sizes, found))).collect(),
        Err(error) => vec![Err(error)],
    });
    let finisher = Arc::clone(aligner);
    let finished = map_on_threads(Box::new(ready), depth, move |(sizes, FoundChunk { chunk, regions, .. })| {
        Ok(Arc::new((finisher.finish(&sizes, &chunk, &regions)?, chunk)))
    });

    let block_bytes = printing.block_bytes;
    let parameters = printing.options.parameters;
    let runs = finished.flat_map(move |finished| match finished {
        Ok(finished) => {
            blocks(&parameters, &finished, block_bytes).map(|run| Ok((Arc::clone(&finished), run))).collect()
        }
        Err(error) => vec![Err(error)],
    });
    let aligner = Arc::clone(aligner);
    let monitor = Arc::clone(&machine.monitor);
    map_on_cores(Box::new(runs), move |(finished, run)| {
        let (finished, chunk) = &*finished;
        let aligned =
            AlignedFragments { context: &aligner.context, settings: &printing, chunk, finished, fragments: run };
        monitor.time(Stage::Format, || make_block(&aligned))
    })
}

/// The chunks, and the most bases in each.
fn read_ahead(
    machine: &Machine,
    parameters: &MemParameters,
    mut chunker: Chunker,
) -> Result<(TryIter<ReadChunk>, usize)> {
    let chunk_bases = memory::chunk_bases(&machine.host, parameters, |bases| chunker.next(bases))?;
    let timer = Arc::clone(&machine.monitor);
    Ok((ahead(generate(move || timer.time(Stage::ReadReads, || chunker.next(chunk_bases))), 1), chunk_bases))
}

pub struct LoadedMem {
    aligner: Arc<MemAligner>,
    printing: PrintSettings,
}

impl LoadedMem {
    /// Aligns the chunks of a lane, whose options are `options`. `make_block` runs on any core.
    pub fn blocks(
        &self,
        (chunks, chunk_bases): (TryIter<ReadChunk>, usize),
        options: RecordOptions,
        make_block: impl Fn(&AlignedFragments) -> Result<RecordBlock> + Send + Sync + 'static,
    ) -> TryIter<RecordBlock> {
        let machine = &self.aligner.context.genome.locator.index.machine;
        let printing = PrintSettings { records: options, ..self.printing.clone() };
        records(machine, &self.aligner, printing, chunks, chunk_bases, Box::new(make_block))
    }
}

impl AlignerStages for MemOptions {
    /// The chunks, and the most bases in each.
    type Reads = (TryIter<ReadChunk>, usize);
    type Loaded = LoadedMem;

    fn plan(&self, machine: &Arc<Machine>, prefix: &Path) -> Result<Arc<PlannedIndex>> {
        let files = IndexFiles::open_with_both_strands(prefix)?;
        let working = MemAligner::working_memory(&self.parameters, &files);
        if machine.is_tiny && files.unsorted().is_none() && files.loaded_bytes().0 > SMALL_BWT_BYTES {
            return PlannedIndex::in_place(machine, files, WorkingMemory { cpu: 0, ..working });
        }
        PlannedIndex::new(machine, files, working)
    }

    fn least_batch_bytes(&self) -> u64 {
        memory::least_bytes()
    }

    fn read_options(&self) -> ReadOptions {
        read_options(self)
    }

    fn start_reading(&self, machine: &Machine, input: LaneInput, reading: ReadOptions) -> Result<Self::Reads> {
        read_ahead(machine, &self.parameters, Chunker::new(machine, input, reading, self)?)
    }

    fn load(&self, index: &Arc<PlannedIndex>, records: RecordOptions, format: BlockFormat) -> Result<LoadedMem> {
        let aligner = Arc::new(MemAligner::load(index, self)?);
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
        &loaded.aligner.context.genome
    }

    fn records(&self, loaded: &LoadedMem, reads: Self::Reads, options: RecordOptions) -> TryIter<RecordBlock> {
        loaded.blocks(reads, options, |aligned| {
            let mut block = aligned.block_writer(&aligned.context.genome.annotations.contigs);
            aligned.print(&mut block)?;
            block.finish()
        })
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
