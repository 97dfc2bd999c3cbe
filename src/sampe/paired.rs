//! The records of batches of pairs, and the command that makes them from .sai files.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::insert_size::{self, InsertEstimate};
use super::slice::{PairOptions, PairSlice};
use crate::align::hits::Hits;
use crate::align::sai::SaiReader;
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::records::block::RecordBlock;
use crate::run::output::plan_sink;
use crate::run::{add_read_groups, input_reference, read_options_for};
use crate::samse::choice::{self, Chosen, choose_all, slices};
use crate::samse::context::{AlnContext, read_options};
use crate::samse::placement::{self, Placement};
use crate::seq::Role;
use crate::seq::batch::Batch;
use crate::seq::mates::{self, MateOrder};
use crate::seq::rand48::Rand48;
use crate::seq::reads::BatchSize;
use crate::support::figures::{Count, Fact, Stage};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, ahead, flat_map, generate, map_on_cores};

/// bwa estimates the insert size anew for each batch of this many pairs.
pub const BATCH: BatchSize = BatchSize {
    reads: 1 << 18,
    bytes: usize::MAX,
    working_bytes: choice::WORKING_BYTES + size_of::<Placement>() + size_of::<u64>(),
    in_flight: 1,
};

fn estimate_insert(
    context: &AlnContext,
    options: &PairOptions,
    batch: &[Chosen; 2],
    slices: &[PairSlice],
) -> InsertEstimate {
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
fn note_insert(monitor: &Monitor, estimate: InsertEstimate, previous: Option<InsertEstimate>) {
    match (estimate, previous) {
        (InsertEstimate::Known(known), _) => {
            let facts = serde_json::json!({"mean": known.mean, "deviation": known.deviation, "longest": known.longest, "pairs": known.pairs});
            monitor.record(Fact::InsertSize, facts);
        }
        (_, Some(_)) => monitor.say("a batch gives no insert size, so the last estimate is used"),
        (InsertEstimate::Unknown, None) => {
            monitor.warn("too few or too uniform pairs to estimate the insert size; pairing by -a, without mate rescue")
        }
        (InsertEstimate::TooShort, None) => monitor.warn(
            "the inserts are shorter than the longest read, so nothing is paired, as in bwa; pass -A to pair by -a",
        ),
    }
}

/// The records of batches of pairs. `sources` name the hits of each mate.
pub fn records(
    context: &Arc<AlnContext>,
    batches: TryIter<[(Batch, Hits); 2]>,
    options: PairOptions,
    sources: [String; 2],
) -> TryIter<RecordBlock> {
    let mut random = Rand48::new(context.genome.annotations.seed);
    let batches = ahead(batches.map(move |batches| Ok(Arc::new(choose_all(batches?, &mut random)))), 0);
    let shared = Arc::clone(context);
    let mut previous = None;
    let placed = flat_map(Box::new(batches), move |batch: Arc<[Chosen; 2]>| {
        let place = |pairs: Range<usize>| {
            let [first, second] = [0, 1].map(|mate| {
                placement::place(&shared.genome, &batch[mate], pairs.clone(), &shared.budgets, 0, &sources[mate])
            });
            let placements = first?.into_iter().zip(second?).map(Into::into).collect();
            Ok(PairSlice { batch: Arc::clone(&batch), pairs, placements, insert_size: InsertEstimate::Unknown })
        };
        let ranges: Vec<_> = slices(&*batch, shared.block_bytes).collect();
        let placed: Vec<Result<PairSlice>> =
            ranges.into_par_iter().map(|pairs| shared.monitor.time(Stage::Locate, || place(pairs))).collect();
        let mut slices = placed.into_iter().collect::<Result<Vec<_>>>()?;
        if options.estimate_insert {
            let estimate = estimate_insert(&shared, &options, &batch, &slices);
            note_insert(&shared.monitor, estimate, previous);
            previous = matches!(estimate, InsertEstimate::Known(_)).then_some(estimate).or(previous);
            slices.iter_mut().for_each(|slice| slice.insert_size = previous.unwrap_or(estimate));
        }
        Ok(slices)
    });
    let context = Arc::clone(context);
    map_on_cores(placed, move |slice| slice.records(&context, &options))
}

/// Logs what pairing achieved.
pub fn summarise(monitor: &Monitor) {
    let known =
        monitor.fact(Fact::InsertSize).and_then(|facts| facts["mean"].as_f64().zip(facts["deviation"].as_f64()));
    let insert = known.map_or("unknown".into(), |(mean, deviation)| format!("{mean:.1} +/- {deviation:.1}"));
    monitor.say(format_args!(
        "{} reads properly paired, {} by mate rescue; insert size {insert}",
        monitor.count(Count::ProperlyPaired),
        monitor.count(Count::Rescued)
    ));
}

pub fn sampe(
    machine: &Arc<Machine>,
    prefix: &Path,
    sais: [&Path; 2],
    reads: [&Path; 2],
    options: PairOptions,
    mut record_options: RecordOptions,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let open = |sai| SaiReader::open(sai, &files, &machine.host);
    let mut sais = [open(sais[0])?, open(sais[1])?];
    let working = Genome::working_memory(&files);
    let index = PlannedIndex::new(machine, files, working)?;
    let reading = sais.each_ref().map(|sai| read_options_for(read_options(&sai.options), &record_options));
    let mut inputs = mates::open_both(machine, reads)?;
    let reference = input_reference(&index, record_options.input_reference.as_deref())?;
    inputs.iter_mut().try_for_each(|input| input.decode_cram(&reference, machine))?;
    add_read_groups(&mut record_options, &reading[0], &mut inputs)?;
    let sink = plan_sink(&record_options, &index)?;
    let primary_only = record_options.departs_from_bwa_on_bam();
    let mut batches = mates::from_two_files(machine, inputs, reading, MateOrder::AsGiven, BATCH)?;
    let sink = sink.open()?;
    // As in bwa, the second file's options decide the scores and the tags.
    let context = AlnContext::new(Genome::load(&index)?, sais[1].options, record_options, sink.block_format());
    machine.monitor.begin("reads", Count::Reads);
    let sources = sais.each_ref().map(|sai| sai.name.clone());
    let batches = generate(move || {
        let Some([first, second]) = batches.next().transpose()? else {
            return sais.iter_mut().try_for_each(SaiReader::finish).map(|()| None);
        };
        ensure!(
            !(primary_only && [&first, &second].iter().any(|batch| batch.has_role(Role::NotPrimary))),
            "secondary or supplementary BAM records would repeat their reads; use `map -b`, or run `samtools view -F 0x900` first"
        );
        let hits = [sais[0].next(first.len())?, sais[1].next(second.len())?];
        let [first_hits, second_hits] = hits;
        Ok(Some([(first, first_hits), (second, second_hits)]))
    });
    context.write(sink, records(&context, batches, options, sources))?;
    summarise(&machine.monitor);
    Ok(())
}
