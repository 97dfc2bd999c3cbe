//! `find` and `finish` on one core. Each takes a slice of many reads, so that their extensions can share SIMD lanes.

use std::iter::repeat;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::alignment::{Finished, Pairing};
use super::chains::{ChainBuilder, Chains, Seed};
use super::chunk::{Fragment, Lists, ReadChunk, Span};
use super::cores::{Footprint, Groups, SliceResults};
use super::dedup::{deduplicate, merge_regions};
use super::extension::{self, extend_chains, filter_seeds};
use super::insert_size::InsertSizes;
use super::options::{MemParameters, switch};
use super::pairing::Pairer;
use super::ranking::Ranking;
use super::region::{MemContext, Region};
use super::rescue::{self, RescueRead, Rescuer};
use super::seeds::{SeedMatch, repeat_fraction};
use super::selection::select;
use super::trace::Tracer;
use crate::fm::locate::LEFT_THE_REFERENCE;
use crate::fm::rank::COUNTS_DO_NOT_MATCH;
use crate::formats::bwa::reader::damaged;
use crate::support::allowance::Allowance;
use crate::support::figures::Stage;

/// Where a match's positions start in the list of all positions, and the offset to add to each.
type PositionSource = (usize, i32);

/// Looks the matches' rows up in the suffix array. Gives the positions, and where each match finds its own among them.
/// A match that occurs only as part of a longer one shares that one's positions.
fn locate(context: &MemContext, matches: &[SeedMatch]) -> Result<(Vec<u64>, Vec<PositionSource>)> {
    let mut rows = Vec::new();
    let mut sources: Vec<PositionSource> = Vec::with_capacity(matches.len());
    for run in matches.chunk_by(|one, other| (one.read, one.start) == (other.read, other.start)) {
        // These matches have one start, and the longest is last. It goes first, because the others may share its
        // positions.
        let first = sources.len();
        sources.resize(first + run.len(), (0, 0));
        for (index, found) in (first..sources.len()).zip(run).rev() {
            let mut settled = (index + 1..sources.len()).chain((0..first).rev().take(16));
            sources[index] = match settled.find(|&other| found.is_implied_by(&matches[other])) {
                Some(other) => (sources[other].0, sources[other].1 + found.start - matches[other].start),
                None => {
                    let start = rows.len();
                    rows.extend(found.sampled_rows(&context.parameters));
                    (start, 0)
                }
            };
        }
    }
    // If there is a GPU, it does the look-ups even for the reads that it has left to the CPU.
    let rows = context.genome.locator.locate(&rows)?;
    let fits = |(found, &(first, _)): (&SeedMatch, &PositionSource)| {
        let limit = (context.genome.files().rows() - 1).saturating_sub((found.end - found.start) as u64);
        rows[first..][..found.sampled_rows(&context.parameters).len()].iter().all(|&position| position <= limit)
    };
    ensure!(matches.iter().zip(&sources).all(fits), damaged(&context.genome.files().path("sa"), LEFT_THE_REFERENCE));
    Ok((rows, sources))
}

/// The buffers that take a read of `length` bases from its `matches`, which have so many `seeds`, to its regions.
fn find_footprint(parameters: &MemParameters, length: usize, matches: usize, seeds: usize) -> Footprint {
    let look_ups = matches * size_of::<PositionSource>() + seeds * 2 * size_of::<u64>();
    let extending = extension::footprint(parameters, length, seeds);
    // Chaining ends before extension starts. Merging two regions scores an alignment across both.
    let after_chaining = extending.reused + Tracer::scoring_bytes(length);
    Footprint {
        held: (look_ups + seeds * Chains::BYTES_PER_SEED) as u64 + extending.held,
        reused: after_chaining.max((seeds * ChainBuilder::BYTES_PER_SEED) as u64),
    }
}

/// What a core needs for a long read with few repeats, before its seeds are known. Each of the three seeding passes
/// finds about one match in every seed length of such a read at most.
pub fn usual_long_read_bytes(parameters: &MemParameters, length: usize) -> u64 {
    let seeds = 3 * length / parameters.min_seed_length as usize;
    (seeds * size_of::<SeedMatch>()) as u64 + find_footprint(parameters, length, seeds, seeds).bytes()
}

/// `Seeder::find`, with either form of the BWT.
pub type SeedFinder<'a> = &'a (dyn Fn(&[&[u8]]) -> Vec<SeedMatch> + Sync);

/// The regions of each of `reads`, in turn.
pub fn find(
    context: &MemContext,
    seed: SeedFinder,
    chunk: &ReadChunk,
    reads: &[u32],
    allowance: &mut Allowance,
) -> Result<SliceResults<Lists<Region>>> {
    let parameters = &context.parameters;
    let reads: Vec<_> = reads.iter().map(|&read| chunk.codes(read)).collect();
    let matches = context.machine().monitor.time(Stage::Seed, || seed(&reads));
    let files = context.genome.files();
    let is_possible = |found: &SeedMatch| found.row.saturating_add(found.count) <= files.rows();
    ensure!(matches.iter().all(is_possible), damaged(&files.path("bwt"), COUNTS_DO_NOT_MATCH));
    let mut footprints = vec![Footprint::default(); reads.len()];
    for own in matches.chunk_by(|one, other| one.read == other.read) {
        let read = own[0].read as usize;
        let seeds = own.iter().map(|found| found.count.min(parameters.max_occurrences.into()) as usize).sum();
        footprints[read] = find_footprint(parameters, reads[read].len(), own.len(), seeds);
    }
    let groups = Groups::of(&footprints, size_of_val(&matches[..]) as u64, allowance);
    let find = |group: &Range<usize>| {
        let [start, end] = [group.start, group.end].map(|read| matches.partition_point(|own| own.read < read as u32));
        let mut found = regions_of(context, &reads[..group.end], &matches[start..end])?;
        found.spans.drain(..group.start);
        Ok(found)
    };
    let results = groups.fitting.iter().map(find).collect::<Result<_>>()?;
    Ok((groups, results))
}

/// The regions that `matches` lead to, in a list for each of `reads`.
fn regions_of(context: &MemContext, reads: &[&[u8]], matches: &[SeedMatch]) -> Result<Lists<Region>> {
    let monitor = &context.machine().monitor;
    let parameters = &context.parameters;
    let (positions, sources) = monitor.time(Stage::Locate, || locate(context, matches))?;
    let mut chains = Chains::default();
    let mut shares = vec![0.0; reads.len()];
    monitor.time(Stage::Chain, || {
        let mut chainer = ChainBuilder::default();
        let mut sources = sources.iter();
        for matches in matches.chunk_by(|one, other| one.read == other.read) {
            let read = matches[0].read;
            shares[read as usize] = repeat_fraction(parameters, matches, reads[read as usize].len());
            let seeds = matches.iter().zip(sources.by_ref()).flat_map(|(found, &(first, shift))| {
                let length = found.end - found.start;
                positions[first..][..found.sampled_rows(parameters).len()].iter().map(move |&position| Seed {
                    position: position as i64 + i64::from(shift),
                    query_start: found.start,
                    length,
                    score: length,
                    number: 0,
                })
            });
            chainer.chain(context, read, seeds, &mut chains);
        }
    });
    let mut found = Lists::empty(0);
    monitor.time(Stage::Extend, || {
        let mut tracer = Tracer::new(context);
        filter_seeds(context, reads, &mut chains);
        extend_chains(context, reads, chains, |read, regions| {
            let read = read as usize;
            deduplicate(parameters, regions, |earlier, later| {
                merge_regions(context, &mut tracer, reads[read], earlier, later)
            });
            regions.iter_mut().for_each(|region| region.repeat_fraction = shares[read]);
            found.spans.resize(read, Span::default());
            found.push(regions);
        });
    });
    found.spans.resize(reads.len(), Span::default());
    Ok(found)
}

/// The buffers that take a fragment from its regions to its alignments.
fn finish_footprint(
    parameters: &MemParameters,
    sizes: &InsertSizes,
    chunk: &ReadChunk,
    found: &Lists<Region>,
    fragment: &Fragment,
) -> Footprint {
    let members = fragment.members();
    let mut total = Footprint::default();
    for (&read, &mate) in members.iter().zip(members.iter().rev()) {
        let regions = found.of(read);
        let rescue = match is_rescued(parameters, members) {
            true => rescue::footprint(parameters, sizes, chunk.codes(read).len(), found.of(mate).len()),
            false => Footprint::default(),
        };
        // Both mates' regions are ranked and paired at once.
        let choosing = members.len() * regions.len() * (Ranking::BYTES_PER_REGION + Pairer::BYTES_PER_REGION);
        let tracing = regions.iter().map(|region| Tracer::tracing_bytes(parameters, region)).fold(0, u64::max);
        total = total.and(Footprint { held: rescue.held, reused: rescue.reused + tracing.max(choosing as u64) });
    }
    total
}

fn is_rescued(parameters: &MemParameters, members: &[u32]) -> bool {
    members.len() == 2 && !parameters.has(switch::NO_RESCUE)
}

/// The alignments of each of `fragments`, in turn.
pub fn finish(
    context: &MemContext,
    sizes: &InsertSizes,
    chunk: &ReadChunk,
    found: &Lists<Region>,
    fragments: &[u32],
    allowance: &mut Allowance,
) -> SliceResults<Finished> {
    let footprint = |&fragment: &u32| {
        finish_footprint(&context.parameters, sizes, chunk, found, &chunk.fragments[fragment as usize])
    };
    let groups = Groups::of(&fragments.iter().map(footprint).collect::<Vec<_>>(), 0, allowance);
    let finish = |group: &Range<usize>| alignments_of(context, sizes, chunk, found, &fragments[group.clone()]);
    let results = groups.fitting.iter().map(finish).collect();
    (groups, results)
}

fn alignments_of(
    context: &MemContext,
    sizes: &InsertSizes,
    chunk: &ReadChunk,
    found: &Lists<Region>,
    fragments: &[u32],
) -> Finished {
    let monitor = &context.machine().monitor;
    let fragments = || fragments.iter().map(|&fragment| &chunk.fragments[fragment as usize]);
    let is_rescued = |members: &[u32]| is_rescued(&context.parameters, members);
    let rescue_reads: Vec<_> = fragments()
        .filter(|fragment| is_rescued(fragment.members()))
        .flat_map(|fragment| [fragment.reads, [fragment.reads[1], fragment.reads[0]]])
        .map(|[own, mate]| RescueRead { codes: chunk.codes(own), own: found.of(own), mates: found.of(mate) })
        .collect();
    let mut rescuer = monitor.time(Stage::Rescue, || Rescuer::new(context, sizes, &rescue_reads));
    let mut finished = Finished::empty(0, 0);
    monitor.time(Stage::Pair, || {
        let mut rankings: [Ranking; 2] = Default::default();
        let mut pairer = Pairer::default();
        let mut regions = Vec::new();
        let mut alignments = Vec::new();
        let mut rescue_reads = 0;
        for fragment in fragments() {
            let members = fragment.members();
            for ((mate, &read), ranking) in (0..).zip(members).zip(&mut rankings) {
                regions.clear();
                regions.extend_from_slice(found.of(read));
                if is_rescued(members) {
                    rescuer.rescue(rescue_reads, &mut regions);
                    rescue_reads += 1;
                }
                ranking.rank(context, &regions, fragment.number * members.len() as u64 + mate);
            }
            let (pairing, places) = match fragment.is_pair() {
                true => pairer.pair(context, sizes, &mut rankings, fragment.number),
                false => (Pairing::default(), None),
            };
            finished.pairings.push(pairing);
            for (mate, ranking) in rankings[..members.len()].iter().enumerate() {
                alignments.clear();
                select(context, ranking, places.map(|places| places[mate]), &mut alignments);
                finished.alignments.push(&alignments);
            }
        }
    });
    monitor.time(Stage::Trace, || {
        let mut tracer = Tracer::new(context);
        let Finished { alignments: Lists { items, spans }, operations, pairings } = &mut finished;
        let reads =
            fragments().zip(&*pairings).flat_map(|(fragment, pairing)| fragment.members().iter().zip(repeat(pairing)));
        for ((&read, pairing), span) in reads.zip(spans) {
            let alignments = &mut items[span.range()];
            let stays_unplaced = !pairing.is_separate() && !alignments[0].is_placed();
            for alignment in &mut alignments[usize::from(stays_unplaced)..] {
                let start = operations.len();
                let traced = tracer.trace_on_contig(context, chunk.codes(read), &mut alignment.region);
                operations.extend(traced.iter().map(|&(operation, length)| length << 4 | operation as u32));
                alignment.cigar = Span::of(start..operations.len());
            }
        }
    });
    finished
}
