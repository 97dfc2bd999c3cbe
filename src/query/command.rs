//! `count` and `locate`: patterns in, and a table or BED out, as a pipeline.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::finder::{PatternHit, SLICE_COST, SiteFinder, Thresholds, cost, slices, table_bytes};
use super::search::MatchedRows;
use super::suspects::Suspects;
use crate::fm::genome::Genome;
use crate::fm::load::{PlannedIndex, WorkingMemory};
use crate::fm::rank::Rank;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::{DRIVER_HOST_BYTES, Machine};
use crate::seq::contigs::Contigs;
use crate::seq::pattern_files::PatternSource;
use crate::seq::patterns::Patterns;
use crate::support::budget::{MOST_CORES, PARSING_CORES};
use crate::support::figures::{Count, Fact, Stage};
use crate::support::output::Output;
use crate::support::pipeline::{TryIter, flatten, map_on_cores, map_on_some_cores};

/// A few patterns are searched in the mapped files, without loading them, if the index has this many bases. A smaller one loads quickly.
const LEAST_BASES_IN_PLACE: u64 = 1 << 26;
/// Loading this many bases takes about as long as one exact search in files that are not in the system's cache.
const BASES_PER_SEARCH: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Count,
    Locate,
}

pub struct Query<'a> {
    pub question: Question,
    pub prefix: &'a Path,
    pub sources: Vec<PatternSource>,
    pub mismatches: u32,
    pub output: Option<&'a Path>,
}

type PatternSlice = (Arc<Patterns>, Range<usize>);

fn put_number(text: &mut Vec<u8>, number: u64) {
    text.push(b'\t');
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn bed_lines(hits: &[PatternHit], patterns: &Patterns, contigs: &Contigs) -> Vec<u8> {
    let mut text = Vec::new();
    for hit in hits {
        text.extend_from_slice(contigs.get(hit.contig).title);
        put_number(&mut text, hit.position);
        put_number(&mut text, hit.position + patterns.letters(hit.pattern).len() as u64);
        text.push(b'\t');
        text.extend_from_slice(patterns.name(hit.pattern));
        put_number(&mut text, hit.mismatches.into());
        text.extend_from_slice(if hit.reverse { b"\t-\n" } else { b"\t+\n" });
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
    let mismatches = query.mismatches;
    let monitor = Arc::clone(&machine.monitor);
    if query.question == Question::Count {
        return map_on_cores(slices, move |(patterns, slice)| {
            let counts = monitor.time(Stage::Search, || finder.counts(&patterns, slice.clone(), mismatches))?;
            monitor.add(Count::Patterns, slice.len() as u64);
            monitor.add(Count::Sites, counts.iter().sum());
            let mut text = Vec::new();
            for (pattern, count) in slice.zip(counts) {
                text.extend_from_slice(patterns.name(pattern));
                put_number(&mut text, count);
                text.push(b'\n');
            }
            Ok(text)
        });
    }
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
        Ok(bed_lines(&hits, &patterns, &finder.annotations.contigs))
    })
}

fn read_slices(machine: &Arc<Machine>, query: &Query, task_bytes: u64) -> TryIter<PatternSlice> {
    let reader = Arc::clone(machine);
    let mismatches = query.mismatches;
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
fn are_few(slices: &mut TryIter<PatternSlice>, most: u64, cost: impl Fn(&PatternSlice) -> u64) -> Result<bool> {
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

pub fn answer(machine: &Arc<Machine>, query: &Query) -> Result<()> {
    let Machine { monitor, host, .. } = &**machine;
    let files = IndexFiles::glance(query.prefix)?;
    let bases = files.bases();
    let task_bytes = 4 * host.chunk_bytes() as u64;
    let mut slices = read_slices(machine, query, task_bytes);
    let slice_cost = |(patterns, slice): &PatternSlice| {
        slice.clone().map(|pattern| cost(patterns.letters(pattern), query.mismatches)).fold(0, u64::saturating_add)
    };
    let is_large = bases >= LEAST_BASES_IN_PLACE;
    let is_in_place = is_large && are_few(&mut slices, bases / BASES_PER_SEARCH, slice_cost)?;
    let joining = if machine.is_without_gpus_yet() { DRIVER_HOST_BYTES } else { 0 };
    if is_large && !is_in_place {
        machine.expect_patterns(|most| are_few(&mut slices, most, |_| 1))?;
    }

    // A stage holds an item for each core, and one at either end.
    let slices_in_flight = rayon::current_num_threads().min(MOST_CORES) as u64 + 2;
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
    if query.question == Question::Locate && host.fits(needed + table_bytes(bases) + places_bytes) {
        thresholds.places = thresholds.places.max(thresholds.rows);
    }

    let mut output = Output::create(query.output)?;
    let loaded;
    let (texts, files) = if is_in_place {
        monitor.record(Fact::Device, "CPU");
        monitor.record(Fact::IndexReadySeconds, monitor.seconds());
        (answers(machine, SiteFinder::open(&files, thresholds, |file| Ok(file.clone()))?, slices, query), &files)
    } else {
        let working = WorkingMemory { host: 0, ..Genome::working_memory(&files) };
        loaded = PlannedIndex::on_host_too(machine, IndexFiles::open(query.prefix)?, working);
        (answers(machine, SiteFinder::load(&loaded, thresholds)?, slices, query), &loaded.files)
    };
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
