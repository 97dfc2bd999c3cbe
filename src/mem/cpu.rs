//! Both stages on one core, for a slice of a chunk that is large enough to fill the lanes.

use std::iter::repeat;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::alignment::{Finished, Pairing};
use super::chains::{Chainer, Chains, Seed};
use super::chunk::{Chunk, Fragment, Lists, Span};
use super::cores::{Footprint, Groups, SliceResults};
use super::dedup::{bridge, deduplicate};
use super::extension::{self, grow, test_seeds};
use super::insert_size::InsertSizes;
use super::options::{Rules, switch};
use super::pairing::Pairer;
use super::ranking::Ranking;
use super::region::{Region, Setting};
use super::rescue::{self, Orphan, Rescuer};
use super::seeds::{Match, Seeder, repeat_share};
use super::selection::select;
use super::trace::Tracer;
use crate::fm::locate::LEFT_THE_REFERENCE;
use crate::formats::bwa::reader::damaged;
use crate::support::allowance::Allowance;
use crate::support::figures::Stage;

/// Where a match's positions start among all, and what is to be added to them.
type Source = (usize, i32);

/// The positions of the matches' rows, and each match's source.
fn locate(setting: &Setting, seeder: Seeder, matches: &[Match]) -> Result<(Vec<u64>, Vec<Source>)> {
    let mut rows = Vec::new();
    let mut sources: Vec<Source> = Vec::with_capacity(matches.len());
    for run in matches.chunk_by(|one, other| (one.read, one.start) == (other.read, other.start)) {
        // The longest comes last, and is the one that can spare the others their look-ups.
        let first = sources.len();
        sources.resize(first + run.len(), (0, 0));
        for (index, found) in (first..sources.len()).zip(run).rev() {
            let mut settled = (index + 1..sources.len()).chain((0..first).rev().take(16));
            sources[index] = match settled.find(|&other| found.is_implied_by(&matches[other])) {
                Some(other) => (sources[other].0, sources[other].1 + found.start - matches[other].start),
                None => {
                    let start = rows.len();
                    rows.extend(found.sampled_rows(&setting.rules));
                    (start, 0)
                }
            };
        }
    }
    // A GPU that leaves long reads to the CPU still does their look-ups.
    let rows = setting.genome.locator.locate(&rows)?;
    let fits = |(found, &(first, _)): (&Match, &Source)| {
        let limit = (seeder.ranks.rows - 1).saturating_sub((found.end - found.start) as u64);
        rows[first..][..found.sampled_rows(&setting.rules).len()].iter().all(|&position| position <= limit)
    };
    ensure!(matches.iter().zip(&sources).all(fits), damaged(&setting.genome.files().path("sa"), LEFT_THE_REFERENCE));
    Ok((rows, sources))
}

/// The buffers that take a read of `length` bases from its `matches`, which have so many `seeds`, to its regions.
fn find_footprint(rules: &Rules, length: usize, matches: usize, seeds: usize) -> Footprint {
    let look_ups = matches * size_of::<Source>() + seeds * 2 * size_of::<u64>();
    let extending = extension::footprint(rules, length, seeds);
    // Chaining ends before extension starts. Bridging two regions scores an alignment of them.
    let after_chaining = extending.reused + Tracer::scoring_bytes(length);
    Footprint {
        held: (look_ups + seeds * Chains::BYTES_PER_SEED) as u64 + extending.held,
        reused: after_chaining.max((seeds * Chainer::BYTES_PER_SEED) as u64),
    }
}

/// What a core needs for a long read with few repeats, before its seeds are known. Each of the three seeding passes
/// finds about one match in every seed length of such a read at most.
pub fn usual_long_read_bytes(rules: &Rules, length: usize) -> u64 {
    let seeds = 3 * length / rules.least_seed as usize;
    (seeds * size_of::<Match>()) as u64 + find_footprint(rules, length, seeds, seeds).bytes()
}

/// The regions of each of `reads`, in turn.
pub fn find(
    setting: &Setting,
    seeder: Seeder,
    chunk: &Chunk,
    reads: &[u32],
    allowance: &mut Allowance,
) -> Result<SliceResults<Lists<Region>>> {
    let rules = &setting.rules;
    let reads: Vec<_> = reads.iter().map(|&read| chunk.codes(read)).collect();
    let matches = setting.machine().monitor.time(Stage::Seed, || seeder.find(&reads));
    let mut footprints = vec![Footprint::default(); reads.len()];
    for own in matches.chunk_by(|one, other| one.read == other.read) {
        let read = own[0].read as usize;
        let seeds = own.iter().map(|found| found.count.min(rules.most_occurrences.into()) as usize).sum();
        footprints[read] = find_footprint(rules, reads[read].len(), own.len(), seeds);
    }
    let groups = Groups::of(&footprints, size_of_val(&matches[..]) as u64, allowance);
    let find = |group: &Range<usize>| {
        let [start, end] = [group.start, group.end].map(|read| matches.partition_point(|own| own.read < read as u32));
        let mut found = regions_of(setting, seeder, &reads[..group.end], &matches[start..end])?;
        found.spans.drain(..group.start);
        Ok(found)
    };
    let results = groups.fitting.iter().map(find).collect::<Result<_>>()?;
    Ok((groups, results))
}

/// The regions that `matches` lead to, in a list for each of `reads`.
fn regions_of(setting: &Setting, seeder: Seeder, reads: &[&[u8]], matches: &[Match]) -> Result<Lists<Region>> {
    let monitor = &setting.machine().monitor;
    let rules = &setting.rules;
    let (positions, sources) = monitor.time(Stage::Locate, || locate(setting, seeder, matches))?;
    let mut chains = Chains::default();
    let mut shares = vec![0.0; reads.len()];
    monitor.time(Stage::Chain, || {
        let mut chainer = Chainer::default();
        let mut sources = sources.iter();
        for matches in matches.chunk_by(|one, other| one.read == other.read) {
            let read = matches[0].read;
            shares[read as usize] = repeat_share(rules, matches, reads[read as usize].len());
            let seeds = matches.iter().zip(sources.by_ref()).flat_map(|(found, &(first, shift))| {
                let length = found.end - found.start;
                positions[first..][..found.sampled_rows(rules).len()].iter().map(move |&position| Seed {
                    position: position as i64 + i64::from(shift),
                    query_start: found.start,
                    length,
                    score: length,
                    number: 0,
                })
            });
            chainer.chain(setting, read, seeds, &mut chains);
        }
    });
    let mut found = Lists::empty(0);
    monitor.time(Stage::Extend, || {
        let mut tracer = Tracer::new(setting);
        test_seeds(setting, reads, &mut chains);
        grow(setting, reads, chains, |read, regions| {
            let read = read as usize;
            deduplicate(rules, regions, |earlier, later| bridge(setting, &mut tracer, reads[read], earlier, later));
            regions.iter_mut().for_each(|region| region.repeat_share = shares[read]);
            found.spans.resize(read, Span::default());
            found.push(regions);
        });
    });
    found.spans.resize(reads.len(), Span::default());
    Ok(found)
}

/// The buffers that take a fragment from its regions to its alignments.
fn finish_footprint(
    rules: &Rules,
    sizes: &InsertSizes,
    chunk: &Chunk,
    found: &Lists<Region>,
    fragment: &Fragment,
) -> Footprint {
    let members = fragment.members();
    let mut total = Footprint::default();
    for (&read, &mate) in members.iter().zip(members.iter().rev()) {
        let regions = found.of(read);
        let rescue = match is_rescued(rules, members) {
            true => rescue::footprint(rules, sizes, chunk.codes(read).len(), found.of(mate).len()),
            false => Footprint::default(),
        };
        // Both mates' regions are ranked and paired at once.
        let choosing = members.len() * regions.len() * (Ranking::BYTES_PER_REGION + Pairer::BYTES_PER_REGION);
        let tracing = regions.iter().map(|region| Tracer::tracing_bytes(rules, region)).fold(0, u64::max);
        total = total.and(Footprint { held: rescue.held, reused: rescue.reused + tracing.max(choosing as u64) });
    }
    total
}

fn is_rescued(rules: &Rules, members: &[u32]) -> bool {
    members.len() == 2 && !rules.has(switch::NO_RESCUE)
}

/// The alignments of each of `fragments`, in turn.
pub fn finish(
    setting: &Setting,
    sizes: &InsertSizes,
    chunk: &Chunk,
    found: &Lists<Region>,
    fragments: &[u32],
    allowance: &mut Allowance,
) -> SliceResults<Finished> {
    let footprint =
        |&fragment: &u32| finish_footprint(&setting.rules, sizes, chunk, found, &chunk.fragments[fragment as usize]);
    let groups = Groups::of(&fragments.iter().map(footprint).collect::<Vec<_>>(), 0, allowance);
    let finish = |group: &Range<usize>| alignments_of(setting, sizes, chunk, found, &fragments[group.clone()]);
    let results = groups.fitting.iter().map(finish).collect();
    (groups, results)
}

fn alignments_of(
    setting: &Setting,
    sizes: &InsertSizes,
    chunk: &Chunk,
    found: &Lists<Region>,
    fragments: &[u32],
) -> Finished {
    let monitor = &setting.machine().monitor;
    let fragments = || fragments.iter().map(|&fragment| &chunk.fragments[fragment as usize]);
    let is_rescued = |members: &[u32]| is_rescued(&setting.rules, members);
    let orphans: Vec<_> = fragments()
        .filter(|fragment| is_rescued(fragment.members()))
        .flat_map(|fragment| [fragment.reads, [fragment.reads[1], fragment.reads[0]]])
        .map(|[own, mate]| Orphan { codes: chunk.codes(own), own: found.of(own), mates: found.of(mate) })
        .collect();
    let mut rescuer = monitor.time(Stage::Rescue, || Rescuer::new(setting, sizes, &orphans));
    let mut finished = Finished::empty(0, 0);
    monitor.time(Stage::Pair, || {
        let mut rankings: [Ranking; 2] = Default::default();
        let mut pairer = Pairer::default();
        let mut regions = Vec::new();
        let mut alignments = Vec::new();
        let mut orphans = 0;
        for fragment in fragments() {
            let members = fragment.members();
            for ((mate, &read), ranking) in (0..).zip(members).zip(&mut rankings) {
                regions.clear();
                regions.extend_from_slice(found.of(read));
                if is_rescued(members) {
                    rescuer.rescue(orphans, &mut regions);
                    orphans += 1;
                }
                ranking.rank(setting, &regions, fragment.number * members.len() as u64 + mate);
            }
            let (pairing, places) = match fragment.is_pair() {
                true => pairer.pair(setting, sizes, &mut rankings, fragment.number),
                false => (Pairing::default(), None),
            };
            finished.pairings.push(pairing);
            for (mate, ranking) in rankings[..members.len()].iter().enumerate() {
                alignments.clear();
                select(setting, ranking, places.map(|places| places[mate]), &mut alignments);
                finished.alignments.push(&alignments);
            }
        }
    });
    monitor.time(Stage::Trace, || {
        let mut tracer = Tracer::new(setting);
        let Finished { alignments: Lists { items, spans }, operations, pairings } = &mut finished;
        let reads =
            fragments().zip(&*pairings).flat_map(|(fragment, pairing)| fragment.members().iter().zip(repeat(pairing)));
        for ((&read, pairing), span) in reads.zip(spans) {
            let alignments = &mut items[span.range()];
            let stays_unplaced = !pairing.is_separate() && !alignments[0].is_placed();
            for alignment in &mut alignments[usize::from(stays_unplaced)..] {
                let start = operations.len();
                let traced = tracer.trace_on_contig(setting, chunk.codes(read), &mut alignment.region);
                operations.extend(traced.iter().map(|&(operation, length)| length << 4 | operation as u32));
                alignment.cigar = Span::of(start..operations.len());
            }
        }
    });
    finished
}
