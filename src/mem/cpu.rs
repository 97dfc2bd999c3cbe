//! Both stages on one core, for a slice of a chunk that is large enough to fill the lanes.

use std::iter::repeat;

use anyhow::{Result, ensure};

use super::alignment::{Finished, Pairing};
use super::chains::{Chainer, Chains, Seed};
use super::chunk::{Chunk, Lists, Span};
use super::dedup::{bridge, deduplicate};
use super::extension::{grow, test_seeds};
use super::insert_size::InsertSizes;
use super::options::switch;
use super::pairing::Pairer;
use super::ranking::Ranking;
use super::region::{Region, Setting};
use super::rescue::{Orphan, Rescuer};
use super::seeds::{Match, Seeder, repeat_share};
use super::selection::select;
use super::trace::Tracer;
use crate::fm::locate::LEFT_THE_REFERENCE;
use crate::formats::bwa::reader::damaged;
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

/// The regions of each of `reads`, in turn.
pub fn find(setting: &Setting, seeder: Seeder, chunk: &Chunk, reads: &[u32]) -> Result<Lists<Region>> {
    let monitor = &setting.genome.locator.index.machine.monitor;
    let rules = &setting.rules;
    let reads: Vec<_> = reads.iter().map(|&read| chunk.codes(read)).collect();
    let matches = monitor.time(Stage::Seed, || seeder.find(&reads));
    let (positions, sources) = monitor.time(Stage::Locate, || locate(setting, seeder, &matches))?;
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
        let mut tracer = Tracer::default();
        test_seeds(setting, &reads, &mut chains);
        grow(setting, &reads, chains, |read, regions| {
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

/// The alignments of each of `fragments`, in turn.
pub fn finish(
    setting: &Setting,
    sizes: &InsertSizes,
    chunk: &Chunk,
    found: &Lists<Region>,
    fragments: &[u32],
) -> Finished {
    let monitor = &setting.genome.locator.index.machine.monitor;
    let fragments = || fragments.iter().map(|&fragment| &chunk.fragments[fragment as usize]);
    let is_rescued = |members: &[u32]| members.len() == 2 && !setting.rules.has(switch::NO_RESCUE);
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
        let mut tracer = Tracer::default();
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
