//! `sampe`: insert size, pairing and mate rescue.

mod insert_size;
mod local;
pub mod mates;
mod numbers;
mod pairing;
mod rescue;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::align::hits::{Hit, Hits};
use crate::align::sai::SaiReader;
use crate::index::files::IndexFiles;
use crate::machine::Machine;
use crate::samse::Context;
use crate::samse::choice::{Chosen, choose_all, slices};
use crate::samse::placement::{Placement, listed_rows};
use crate::samse::record::Style;
use crate::seq::rand48::Rand48;
use crate::seq::reads::Batch;
use crate::support::monitor::Monitor;
use crate::support::output::Output;
use crate::support::pipeline::{Stream, ahead, flat_map, generate, map_on_cores};
use insert_size::InsertSize;
use pairing::{Occurrence, Pairing};

/// The rows that a core looks up at once, so that repeats do not decide the memory.
const ROWS_AT_ONCE: usize = 1 << 19;

/// The flags of `bwa sampe`.
#[derive(Clone, Copy)]
pub struct PairOptions {
    pub max_insert: u64,
    pub max_occurrences: u64,
    pub paired_alternatives: i32,
    pub discordant_alternatives: i32,
    pub chimera_rate: f64,
    pub rescue: bool,
    pub estimate_insert: bool,
}

/// A slice of a batch, with each mate at its single-end place.
struct Slice {
    batch: Arc<[Chosen; 2]>,
    pairs: Range<usize>,
    placements: Vec<[Placement; 2]>,
    insert_size: InsertSize,
}

fn estimate_insert(context: &Context, options: &PairOptions, batch: &[Chosen; 2], slices: &[Slice]) -> InsertSize {
    let length = |mate: usize, pair| batch[mate].reads.span(pair).len();
    let confident = slices
        .iter()
        .flat_map(|slice| slice.pairs.clone().zip(&slice.placements))
        .filter(|(_, mates)| mates.iter().all(|mate| mate.quality >= 20));
    let sizes = confident.map(|(pair, mates)| {
        let right = usize::from(mates[0].site.position < mates[1].site.position);
        mates[right].site.position.wrapping_add(length(right, pair) as u64).wrapping_sub(mates[1 - right].site.position)
    });
    let longest = (0..batch[0].reads.len()).map(|pair| length(0, pair).max(length(1, pair))).max().unwrap_or(1);
    insert_size::estimate(
        sizes.filter(|&size| size < insert_size::MAX_SIZE).collect(),
        longest,
        options.chimera_rate,
        context.genome.pac.length,
    )
}

/// Logs the first estimate and every failure, and keeps the last estimate for the report.
fn note_insert(monitor: &Monitor, estimate: InsertSize, previous: Option<InsertSize>) {
    match (estimate, previous) {
        (InsertSize::Known(known), _) => {
            let facts = serde_json::json!({"mean": known.mean, "deviation": known.deviation, "longest": known.longest, "pairs": known.pairs});
            monitor.record("insert_size", facts);
        }
        (_, Some(_)) => monitor.say("a batch gives no insert size, so the last estimate is used"),
        (InsertSize::Unknown, None) => {
            monitor.warn("too few or too uniform pairs to estimate the insert size; pairing by -a, without mate rescue")
        }
        (InsertSize::TooShort, None) => monitor.warn(
            "the inserts are shorter than the longest read, so nothing is paired, as in bwa; pass -A to pair by -a",
        ),
    }
}

impl Slice {
    fn hits(&self, pair: usize) -> [&[Hit]; 2] {
        self.batch.each_ref().map(|mate| mate.hits.of(pair))
    }

    /// Whether a pair's occurrences are paired, and whether they may be listed.
    fn needs(&self, options: &PairOptions, pair: usize, placements: &[Placement; 2]) -> (bool, bool) {
        let both = placements.iter().all(Placement::is_mapped);
        let few = self
            .hits(pair)
            .iter()
            .all(|hits| hits.iter().map(Hit::occurrences).sum::<u64>() <= options.max_occurrences);
        (both && few, !both || few)
    }

    /// The rows of one mate that must be looked up. The only occurrence of a read is known already.
    fn rows(
        &self,
        options: &PairOptions,
        pair: usize,
        mate: usize,
        placements: &[Placement; 2],
    ) -> impl Iterator<Item = u64> {
        let hits = self.hits(pair)[mate];
        let (paired, listed) = self.needs(options, pair, placements);
        let limit = match hits {
            [hit] if hit.occurrences() == 1 => 0,
            _ if paired => i32::MAX,
            _ if listed && placements[mate].is_mapped() => options.paired_alternatives,
            _ => 0,
        };
        listed_rows(hits, limit)
    }

    /// Pairs the mates, whose rows start at `starts`, and lists their other sites.
    fn settle(
        &self,
        context: &Context,
        options: &PairOptions,
        pair: usize,
        starts: [&[u64]; 2],
        placements: &mut [Placement; 2],
        occurrences: &mut Vec<Occurrence>,
    ) {
        let genome = &context.genome;
        let hits = self.hits(pair);
        let reads = self.batch.each_ref().map(|mate| mate.reads.read(pair));
        let paired = self.needs(options, pair, placements).0;
        if paired {
            occurrences.clear();
            for (mate, Placement { site, .. }) in placements.iter().enumerate() {
                let numbers = hits[mate].iter().enumerate().flat_map(|(number, hit)| hit.rows().map(move |_| number));
                occurrences.extend(numbers.zip(starts[mate]).map(|(number, &start)| {
                    let (position, reverse) = genome.orient(start, reads[mate].length as i64 + i64::from(site.shift));
                    Occurrence::new(position, number, reverse, mate)
                }));
                occurrences
                    .extend(starts[mate].is_empty().then(|| Occurrence::new(site.position, 0, site.reverse, mate)));
            }
            let pairing = Pairing {
                insert_size: self.insert_size,
                max_insert: options.max_insert,
                mismatch_penalty: context.options.mismatch_penalty,
            };
            pairing.pair(&reads, hits, occurrences, placements);
        }
        for (mate, placement) in placements.iter_mut().enumerate() {
            let few = i64::from(placement.best + placement.second_best) - 1 <= options.discordant_alternatives.into();
            let limit = if paired && !placement.properly_paired && few {
                options.discordant_alternatives
            } else {
                options.paired_alternatives
            };
            if listed_rows(hits[mate], limit).next().is_some() {
                placement.alternatives =
                    genome.alternatives(hits[mate], reads[mate].trimmed(), starts[mate], placement.site.position);
            }
        }
        if let (InsertSize::Known(inserts), true) = (self.insert_size, options.rescue) {
            rescue::rescue(genome, &inserts, &reads, placements);
        }
    }

    fn records(mut self, context: &Context, options: &PairOptions) -> Result<Vec<u8>> {
        let mut printer = context.printer(2 * self.pairs.len());
        let mut occurrences = Vec::new();
        let mut waiting = self.pairs.clone().zip(std::mem::take(&mut self.placements)).peekable();
        while waiting.peek().is_some() {
            let mut rows = Vec::new();
            let mut group = Vec::new();
            while let Some((pair, placements)) = waiting.next_if(|_| rows.len() < ROWS_AT_ONCE) {
                let spans = [0, 1].map(|mate| {
                    let start = rows.len();
                    rows.extend(self.rows(options, pair, mate, &placements));
                    start..rows.len()
                });
                group.push((pair, placements, spans));
            }
            let starts = context.monitor.time("locate", || context.genome.locate(&rows))?;
            context.monitor.add("rows_located", rows.len() as u64);
            context.monitor.time("pair", || {
                for (pair, placements, spans) in &mut group {
                    self.settle(
                        context,
                        options,
                        *pair,
                        spans.clone().map(|span| &starts[span]),
                        placements,
                        &mut occurrences,
                    );
                }
            });
            let print = |(pair, placements, _)| {
                printer.pair(self.batch.each_ref().map(|mate| mate.reads.read(pair)), placements)
            };
            context.monitor.time("format", || group.into_iter().try_for_each(print))?;
        }
        context.monitor.time("format", || printer.finish(&context.monitor))
    }
}

/// The records of batches of pairs. `sources` name the hits of each mate.
pub fn records(
    context: &Arc<Context>,
    batches: Stream<[(Batch, Hits); 2]>,
    options: PairOptions,
    sources: [String; 2],
) -> Stream<Vec<u8>> {
    let mut random = Rand48::new(context.genome.annotations.seed);
    let batches = ahead(batches.map(move |batches| Ok(Arc::new(choose_all(batches?, &mut random)))), 0);
    let shared = Arc::clone(context);
    let mut previous = None;
    let placed = flat_map(Box::new(batches), move |batch: Arc<[Chosen; 2]>| {
        let place = |pairs: Range<usize>| {
            let [first, second] =
                [0, 1].map(|mate| shared.genome.place(&batch[mate], pairs.clone(), &shared.budgets, 0, &sources[mate]));
            let placements = first?.into_iter().zip(second?).map(Into::into).collect();
            Ok(Slice { batch: Arc::clone(&batch), pairs, placements, insert_size: InsertSize::Unknown })
        };
        let ranges: Vec<_> = slices(batch[0].reads.len()).collect();
        let placed: Vec<Result<Slice>> =
            ranges.into_par_iter().map(|pairs| shared.monitor.time("locate", || place(pairs))).collect();
        let mut slices = placed.into_iter().collect::<Result<Vec<_>>>()?;
        if options.estimate_insert {
            let estimate = estimate_insert(&shared, &options, &batch, &slices);
            note_insert(&shared.monitor, estimate, previous);
            previous = matches!(estimate, InsertSize::Known(_)).then_some(estimate).or(previous);
            slices.iter_mut().for_each(|slice| slice.insert_size = previous.unwrap_or(estimate));
        }
        Ok(slices)
    });
    let context = Arc::clone(context);
    map_on_cores(placed, move |slice| slice.records(&context, &options))
}

/// Logs what pairing achieved.
pub fn summarise(monitor: &Monitor) {
    let figures = monitor.figures();
    let known =
        figures.facts.get("insert_size").and_then(|facts| facts["mean"].as_f64().zip(facts["deviation"].as_f64()));
    let insert = known.map_or("unknown".into(), |(mean, deviation)| format!("{mean:.1} +/- {deviation:.1}"));
    monitor.say(format_args!(
        "{} reads properly paired, {} by mate rescue; insert size {insert}",
        monitor.count("properly_paired"),
        monitor.count("rescued")
    ));
}

pub fn sampe(
    machine: &Arc<Machine>,
    prefix: &Path,
    sais: [&Path; 2],
    reads: [&Path; 2],
    options: PairOptions,
    style: Style,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let mut sais = [SaiReader::open(sais[0], &files)?, SaiReader::open(sais[1], &files)?];
    let mut batches = mates::from_two_files(machine, reads, sais.each_ref().map(|sai| sai.options.read_options()))?;
    let output = Output::create(style.path.as_deref(), &machine.monitor)?;
    // As in bwa, the second file's options decide the scores and the tags.
    let (context, _) = Context::load(machine, &files, false, sais[1].options, style)?;
    let sources = sais.each_ref().map(|sai| sai.name.clone());
    let batches = generate(move || {
        let Some([first, second]) = batches.next().transpose()? else {
            return sais.iter_mut().try_for_each(SaiReader::finish).map(|()| None);
        };
        let hits = [sais[0].next(first.len())?, sais[1].next(second.len())?];
        let [first_hits, second_hits] = hits;
        Ok(Some([(first, first_hits), (second, second_hits)]))
    });
    context.write(output, records(&context, batches, options, sources))?;
    summarise(&machine.monitor);
    Ok(())
}
