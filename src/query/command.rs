//! `count` and `locate`: patterns in, and a table or BED out, as a pipeline.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::finder::{SLICE_COST, SiteFinder, Thresholds, cost, slices, table_bytes};
use super::gpu_sweep::GpuSweep;
use super::rules::SiteRules;
use super::search::MatchedRows;
use super::sites::{SitePrinter, put_number};
use super::suspects::Suspects;
use super::sweep::Sweeper;
use super::sweep_device::SweepDevice;
use super::sweep_limits::{SweepChoice, SweepLimits};
use crate::fm::genome::Genome;
use crate::fm::load::{PlannedIndex, WorkingMemory};
use crate::fm::rank::Rank;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::{DRIVER_HOST_BYTES, Machine};
use crate::seq::pattern_files::PatternSource;
use crate::seq::patterns::Patterns;
use crate::support::budget::{MOST_CORES, PARSING_CORES};
use crate::support::figures::{Count, Fact, Stage};
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::output::Output;
use crate::support::pipeline::{TryIter, flatten, generate, map_on_cores, map_on_some_cores};
use crate::support::quote;

/// A few patterns are searched in the mapped files, without loading them, if the index has this many bases. A smaller one loads quickly.
const LEAST_BASES_IN_PLACE: u64 = 1 << 26;
/// Loading this many bases takes about as long as one exact search in files that are not in the system's cache.
const BASES_PER_SEARCH: u64 = 1 << 16;
/// The least memory of a sweep beside its tasks.
const LEAST_SWEEP_BYTES: u64 = 8 * MIB;

#[derive(Clone, Copy)]
pub enum Question {
    Count { by_mismatches: bool },
    Locate { with_sequence: bool },
}

pub struct Query<'a> {
    pub question: Question,
    pub prefix: &'a Path,
    pub sources: Vec<PatternSource>,
    pub rules: SiteRules,
    pub output: Option<&'a Path>,
}

type PatternSlice = (Arc<Patterns>, Range<usize>);

/// `counts` has those of each number of mismatches, for each pattern of the slice.
fn count_lines(monitor: &Monitor, (patterns, slice): PatternSlice, counts: &[u64], by_mismatches: bool) -> Vec<u8> {
    monitor.add(Count::Patterns, slice.len() as u64);
    monitor.add(Count::Sites, counts.iter().sum());
    let mut text = Vec::new();
    for (own, pattern) in counts.chunks(counts.len() / slice.len()).zip(slice) {
        text.extend_from_slice(patterns.name(pattern));
        if by_mismatches {
            own.iter().for_each(|&count| put_number(&mut text, count));
        } else {
            put_number(&mut text, own.iter().sum());
        }
        text.push(b'\n');
    }
    text
}

fn answers<R: Rank>(
    machine: &Machine,
    finder: SiteFinder<R>,
    slices: TryIter<PatternSlice>,
    query: &Query,
) -> TryIter<Vec<u8>> {
    let finder = Arc::new(finder);
    let rules = query.rules.clone();
    let mismatches = rules.mismatches;
    let monitor = Arc::clone(&machine.monitor);
    let with_sequence = match query.question {
        Question::Locate { with_sequence } => with_sequence,
        Question::Count { by_mismatches } => {
            return map_on_cores(slices, move |(patterns, slice)| {
                let counts = monitor.time(Stage::Search, || finder.counts(&patterns, slice.clone(), mismatches))?;
                Ok(count_lines(&monitor, (patterns, slice), &counts, by_mismatches))
            });
        }
    };
    let searcher = Arc::clone(&finder);
    let timer = Arc::clone(&monitor);
    let searched = map_on_cores(slices, move |(patterns, slice)| {
        timer.add(Count::Patterns, slice.len() as u64);
        let tasks = timer.time(Stage::Search, || searcher.tasks(&patterns, slice, mismatches))?;
        Ok(tasks.map(move |task| Ok((Arc::clone(&patterns), task))))
    });
    map_on_cores(flatten(searched), move |(patterns, task)| {
        let hits = monitor.time(Stage::Locate, || finder.hits(&patterns, &task, mismatches))?;
        monitor.add(Count::Sites, hits.len() as u64);
        let printer = SitePrinter { pac: &finder.pac, contigs: &finder.annotations.contigs, rules: &rules };
        Ok(printer.bed_lines(&hits, &patterns, with_sequence))
    })
}

/// Joins slices into the batches of a sweep, and checks each guide.
fn sweep_batches(slices: TryIter<PatternSlice>, rules: SiteRules, limits: SweepLimits) -> TryIter<Arc<Patterns>> {
    let singly = |(patterns, slice): PatternSlice| slice.map(move |pattern| Ok((Arc::clone(&patterns), pattern)));
    let mut guides = flatten(Box::new(slices.map(move |slice| slice.map(singly))));
    generate(move || {
        let mut batch = Patterns::default();
        let mut bytes = 0;
        while bytes < limits.batch_bytes
            && let Some((patterns, pattern)) = guides.next().transpose()?
        {
            let (name, letters) = (patterns.name(pattern), patterns.letters(pattern));
            rules.check_guide(letters).with_context(|| format!("guide {}", quote(name)))?;
            batch.push(name, letters)?;
            bytes += limits.bytes_of(&patterns, pattern, &rules);
        }
        Ok((bytes > 0).then(|| batch.into()))
    })
}

fn swept_answers(
    machine: &Machine,
    sweeper: Sweeper,
    slices: TryIter<PatternSlice>,
    query: &Query,
) -> TryIter<Vec<u8>> {
    let batches = sweep_batches(slices, sweeper.rules.clone(), sweeper.limits);
    let monitor = Arc::clone(&machine.monitor);
    let with_sequence = match query.question {
        Question::Locate { with_sequence } => with_sequence,
        Question::Count { by_mismatches } => {
            return Box::new(batches.map(move |batch| {
                let batch = batch?;
                let counts = monitor.time(Stage::Search, || sweeper.counts(&batch, batch.all()))?;
                Ok(count_lines(&monitor, (Arc::clone(&batch), batch.all()), &counts, by_mismatches))
            }));
        }
    };
    let sweeper = Arc::new(sweeper);
    let (searcher, counter) = (Arc::clone(&sweeper), Arc::clone(&monitor));
    let tasks = batches.map(move |batch| {
        let batch = batch?;
        counter.add(Count::Patterns, batch.all().len() as u64);
        Ok(searcher.sites(&batch, batch.all())?.map(move |swept| Ok((Arc::clone(&batch), swept?))))
    });
    map_on_cores(flatten(Box::new(tasks)), move |(patterns, swept)| {
        let hits = sweeper.hits(&patterns, &swept);
        monitor.add(Count::Sites, hits.len() as u64);
        let printer = SitePrinter { pac: &sweeper.pac, contigs: &sweeper.annotations.contigs, rules: &sweeper.rules };
        Ok(printer.bed_lines(&hits, &patterns, with_sequence))
    })
}

fn read_slices(machine: &Arc<Machine>, query: &Query, task_bytes: u64) -> TryIter<PatternSlice> {
    let reader = Arc::clone(machine);
    let mismatches = query.rules.mismatches;
    let batches = flatten(Box::new(query.sources.clone().into_iter().map(move |source| source.read(&reader))));
    flatten(map_on_some_cores(batches, PARSING_CORES, move |patterns| {
        // A GPU's launch needs more patterns than a core does, but a slice's matches in both BWTs must fit in `task_bytes`.
        let most_patterns = task_bytes / (2 * size_of::<MatchedRows>() as u64);
        let slices = slices(&patterns, mismatches, most_patterns.min(4 * SLICE_COST));
        let patterns = Arc::new(patterns);
        Ok(slices.into_iter().map(move |slice| Ok((Arc::clone(&patterns), slice))))
    }))
}

/// Whether all `slices` cost less than `most`. None of them is consumed.
fn are_few(slices: &mut TryIter<PatternSlice>, most: u64, mut cost: impl FnMut(&PatternSlice) -> u64) -> Result<bool> {
    let mut first = Vec::new();
    let mut total = 0u64;
    while total < most
        && let Some(slice) = slices.next().transpose()?
    {
        total = total.saturating_add(cost(&slice));
        first.push(Ok(slice));
    }
    let later = std::mem::replace(slices, Box::new(std::iter::empty()));
    *slices = Box::new(first.into_iter().chain(later));
    Ok(total < most)
}

/// Whether a sweep answers the first batch of patterns sooner than the index does.
fn is_worth_a_sweep(
    slices: &mut TryIter<PatternSlice>,
    query: &Query,
    limits: SweepLimits,
    device: &SweepDevice,
) -> Result<bool> {
    if query.rules.mismatches == 0 {
        return Ok(false);
    }
    let mut choice = SweepChoice::new(&query.rules, limits, matches!(query.question, Question::Locate { .. }));
    are_few(slices, 1, |(patterns, slice)| u64::from(choice.is_made_by(patterns, slice.clone())))?;
    Ok(choice.is_for_a_sweep_on_a_gpu() && device.expects_gpu()? || choice.is_for_a_sweep())
}

fn write(monitor: &Monitor, texts: TryIter<Vec<u8>>, files: &IndexFiles, mut output: Output) -> Result<()> {
    monitor.add(Count::Sites, 0);
    monitor.begin("patterns", Count::Patterns);
    for text in texts {
        let text = text?;
        monitor.time(Stage::Write, || output.write(&text))?;
    }
    monitor.end();
    files.ensure_unchanged()?;
    output.finish()?;
    monitor.say(format_args!("{} patterns have {} sites", monitor.count(Count::Patterns), monitor.count(Count::Sites)));
    Ok(())
}

pub fn answer(machine: &Arc<Machine>, query: &Query) -> Result<()> {
    let Machine { monitor, host, .. } = &**machine;
    query.rules.check()?;
    let files = IndexFiles::glance(query.prefix)?;
    let bases = files.bases();
    let task_bytes = 4 * host.chunk_bytes() as u64;
    let mut slices = read_slices(machine, query, task_bytes);
    // A stage holds an item for each core, and one at either end.
    let slices_in_flight = rayon::current_num_threads().min(MOST_CORES) as u64 + 2;

    let device = SweepDevice::new(machine);
    monitor.record(Fact::Device, "CPU");
    let later_driver = if device.is_settled() { 0 } else { DRIVER_HOST_BYTES };
    let beside_sweep = files.annotation_bytes() + 2 * slices_in_flight * task_bytes;
    let spare = || host.room().saturating_sub(beside_sweep + later_driver).max(LEAST_SWEEP_BYTES);
    let limits = || SweepLimits::new(bases, spare(), task_bytes);
    if query.rules.are_for_guides() || is_worth_a_sweep(&mut slices, query, limits(), &device)? {
        host.require(beside_sweep + LEAST_SWEEP_BYTES)?;
        let files = IndexFiles::open_for_text(query.prefix)?;
        let (pac, annotations) = (files.pac("pac")?, files.annotations()?);
        // The driver of a GPU that is open by now has its share of the host's budget.
        let gpu_room = device.gpu_room(GpuSweep::bytes_for(&annotations))?;
        let limits = limits().within_gpu(gpu_room.unwrap_or(u64::MAX));
        host.require(beside_sweep + LEAST_SWEEP_BYTES)?;
        let output = Output::create(query.output)?;
        monitor.record(Fact::IndexReadySeconds, monitor.seconds());
        let (rules, stop) = (query.rules.clone(), monitor.stop.clone());
        let sweeper = Sweeper { pac, annotations: annotations.into(), rules, limits, stop, device: Some(device) };
        return write(monitor, swept_answers(machine, sweeper, slices, query), &files, output);
    }

    let mismatches = query.rules.mismatches;
    let slice_cost = |(patterns, slice): &PatternSlice| {
        slice.clone().map(|pattern| cost(patterns.letters(pattern), mismatches)).fold(0, u64::saturating_add)
    };
    let is_large = bases >= LEAST_BASES_IN_PLACE;
    let is_in_place = is_large && are_few(&mut slices, bases / BASES_PER_SEARCH, slice_cost)?;
    let joining = if machine.is_without_gpus_yet() { DRIVER_HOST_BYTES } else { 0 };
    if is_large && !is_in_place {
        machine.expect_patterns(|most| are_few(&mut slices, most, |_| 1))?;
    }

    // An item of the search holds its matches and the tasks that are cut from them. One of the next stage holds a task, and then its
    // hits with their text.
    let [matches, waiting_tasks, running_tasks, sites] = [slices_in_flight * task_bytes; 4];
    let tasks = matches + waiting_tasks + running_tasks + sites;
    let needed = files.annotation_bytes() + tasks + if is_in_place { 0 } else { files.loaded_bytes().0 + joining };
    host.require(needed)?;
    let mut thresholds = Thresholds::new(bases, task_bytes);
    if is_in_place || !host.fits(needed + Suspects::bytes_for(bases)) {
        thresholds.rows_before_suspects = u64::MAX;
    }
    if is_in_place || !host.fits(needed + Suspects::bytes_for(bases) + table_bytes(bases)) {
        thresholds.searches_before_table = u64::MAX;
    }

    // A slice holds its places twice while it cuts them into tasks.
    let places_bytes = slices_in_flight * 2 * size_of::<u64>() as u64 * thresholds.rows;
    if matches!(query.question, Question::Locate { .. }) && host.fits(needed + table_bytes(bases) + places_bytes) {
        thresholds.places = thresholds.places.max(thresholds.rows);
    }

    let output = Output::create(query.output)?;
    let loaded;
    let (texts, files) = if is_in_place {
        monitor.record(Fact::IndexReadySeconds, monitor.seconds());
        (answers(machine, SiteFinder::open(&files, thresholds, |file| Ok(file.clone()))?, slices, query), &files)
    } else {
        let working = WorkingMemory { host: 0, ..Genome::working_memory(&files) };
        loaded = PlannedIndex::on_host_too(machine, IndexFiles::open(query.prefix)?, working);
        (answers(machine, SiteFinder::load(&loaded, thresholds)?, slices, query), &loaded.files)
    };
    write(monitor, texts, files, output)
}
