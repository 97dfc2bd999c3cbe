//! `count` and `locate`: patterns in, and a table or BED out, as a pipeline.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::finder::{Finder, Hit, RUN_COST, Thresholds, cost, runs, table_bytes};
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

/// A smaller index loads too quickly to be worth leaving unchecked.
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

type Run = (Arc<Patterns>, Range<usize>);

fn put_number(text: &mut Vec<u8>, number: u64) {
    text.push(b'\t');
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn bed_lines(hits: &[Hit], patterns: &Patterns, contigs: &Contigs) -> Vec<u8> {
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

fn answers<R: Rank>(machine: &Machine, finder: Finder<R>, runs: TryIter<Run>, query: &Query) -> TryIter<Vec<u8>> {
    let finder = Arc::new(finder);
    let mismatches = query.mismatches;
    let monitor = Arc::clone(&machine.monitor);
    if query.question == Question::Count {
        return map_on_cores(runs, move |(patterns, run)| {
            let counts = monitor.time(Stage::Search, || finder.counts(&patterns, run.clone(), mismatches))?;
            monitor.add(Count::Patterns, run.len() as u64);
            monitor.add(Count::Sites, counts.iter().sum());
            let mut text = Vec::new();
            for (pattern, count) in run.zip(counts) {
                text.extend_from_slice(patterns.name(pattern));
                put_number(&mut text, count);
                text.push(b'\n');
            }
            Ok(text)
        });
    }
    let searcher = Arc::clone(&finder);
    let timer = Arc::clone(&monitor);
    let searched = map_on_cores(runs, move |(patterns, run)| {
        timer.add(Count::Patterns, run.len() as u64);
        let pieces = timer.time(Stage::Search, || searcher.pieces(&patterns, run, mismatches))?;
        Ok(pieces.map(move |piece| Ok((Arc::clone(&patterns), piece))))
    });
    map_on_cores(flatten(searched), move |(patterns, piece)| {
        let hits = monitor.time(Stage::Locate, || finder.hits(&patterns, &piece, mismatches))?;
        monitor.add(Count::Sites, hits.len() as u64);
        Ok(bed_lines(&hits, &patterns, &finder.annotations.contigs))
    })
}

fn read_runs(machine: &Arc<Machine>, query: &Query, piece_bytes: u64) -> TryIter<Run> {
    let reader = Arc::clone(machine);
    let mismatches = query.mismatches;
    let batches = flatten(Box::new(query.sources.clone().into_iter().map(move |source| source.read(&reader))));
    flatten(map_on_some_cores(batches, PARSING_CORES, move |patterns| {
        // A GPU's launch needs more than a core does, but a run's matches must fit in a piece of work.
        let runs = runs(&patterns, mismatches, (piece_bytes / 64).min(4 * RUN_COST));
        let patterns = Arc::new(patterns);
        Ok(runs.into_iter().map(move |run| Ok((Arc::clone(&patterns), run))))
    }))
}

/// Whether all `runs` cost less than `most`. They stay as they were.
fn are_few(runs: &mut TryIter<Run>, most: u64, cost: impl Fn(&Run) -> u64) -> Result<bool> {
    let mut first = Vec::new();
    let mut total = 0u64;
    while total < most
        && let Some(run) = runs.next().transpose()?
    {
        total = total.saturating_add(cost(&run));
        first.push(Ok(run));
    }
    let later = std::mem::replace(runs, Box::new(std::iter::empty()));
    *runs = Box::new(first.into_iter().chain(later));
    Ok(total < most)
}

pub fn answer(machine: &Arc<Machine>, query: &Query) -> Result<()> {
    let Machine { monitor, host, .. } = &**machine;
    let files = IndexFiles::glance(query.prefix)?;
    let bases = files.bases();
    let piece_bytes = 4 * host.chunk_bytes() as u64;
    let mut runs = read_runs(machine, query, piece_bytes);
    let run_cost = |(patterns, run): &Run| {
        run.clone().map(|pattern| cost(patterns.letters(pattern), query.mismatches)).fold(0, u64::saturating_add)
    };
    let is_large = bases >= LEAST_BASES_IN_PLACE;
    let is_in_place = is_large && are_few(&mut runs, bases / BASES_PER_SEARCH, run_cost)?;
    let joining = if machine.is_without_gpus_yet() { DRIVER_HOST_BYTES } else { 0 };
    if is_large && !is_in_place {
        machine.expect_patterns(|most| are_few(&mut runs, most, |_| 1))?;
    }

    // Each of two stages has a piece for each core and one at either end, a piece's hits become text, and places are
    // cut into pieces.
    let runs_in_flight = rayon::current_num_threads().min(MOST_CORES) as u64 + 2;
    let pieces = 4 * runs_in_flight * piece_bytes;
    let needed = files.annotation_bytes() + pieces + if is_in_place { 0 } else { files.loaded_bytes().0 + joining };
    host.require(needed)?;
    let mut thresholds = Thresholds::new(bases, piece_bytes);
    if is_in_place || !host.fits(needed + Suspects::bytes_for(bases)) {
        thresholds.rows_before_suspects = u64::MAX;
    }
    if is_in_place || !host.fits(needed + Suspects::bytes_for(bases) + table_bytes(bases)) {
        thresholds.searches_before_table = u64::MAX;
    }

    // A run holds its places twice while it cuts them into pieces.
    let places_bytes = runs_in_flight * 2 * size_of::<u64>() as u64 * thresholds.rows;
    if query.question == Question::Locate && host.fits(needed + table_bytes(bases) + places_bytes) {
        thresholds.places = thresholds.places.max(thresholds.rows);
    }

    let mut output = Output::create(query.output)?;
    let loaded;
    let (texts, files) = if is_in_place {
        monitor.record(Fact::Device, "CPU");
        monitor.record(Fact::IndexReadySeconds, monitor.seconds());
        (answers(machine, Finder::open(&files, thresholds, |file| Ok(file.clone()))?, runs, query), &files)
    } else {
        let working = WorkingMemory { host: 0, ..Genome::working_memory(&files) };
        loaded = PlannedIndex::on_host_too(machine, IndexFiles::open(query.prefix)?, working);
        (answers(machine, Finder::load(&loaded, thresholds)?, runs, query), &loaded.files)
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
