//! Extends seeds into alignment regions, with the results of bwa's `mem_flt_chained_seeds` and `mem_chain2aln`.
//!
//! bwa takes a read's seeds one by one, and skips a seed that an earlier region already covers. One read therefore
//! needs one extension at a time, which would leave most SIMD lanes empty. So this works in rounds: each read replays
//! bwa's order up to the first extension that it lacks, and those of all reads are then computed together.

use std::cmp::Reverse;
use std::ops::Range;

use super::chains::{Chain, Chains, Seed};
use super::cores::Footprint;
use super::options::MemParameters;
use super::region::{MemContext, Region};
use crate::dp::extension::{Extender, Extension, ExtensionResult, ExtensionTerms};
use crate::dp::smith_waterman::{LocalAligner, LocalSearch, ScoreWidth};

/// The seed filter scores a seed with this many bases on either side.
pub const FLANK: i32 = 50;
/// A seed that is this long with its flanks is kept without being scored.
pub const TRUSTED_LENGTH: i32 = 200;
/// In reads up to this long, the best seed of every chain is extended before it is known to be needed.
const LONGEST_SPECULATED_READ: usize = 1000;
/// About the most bases that are unpacked at once.
const CODES_AT_ONCE: usize = 1 << 22;
/// The most seeds that are scored with their flanks at once.
const FILTERED_AT_ONCE: usize = 1 << 12;

/// The buffers of `filter_seeds` and `extend_chains`, for a read of `length` bases if all its `seeds` are extended.
pub fn footprint(parameters: &MemParameters, length: usize, seeds: usize) -> Footprint {
    // A region is stored when it is extended and again when it is taken, and a list that grows is copied.
    let each_seed = 3 * size_of::<Region>() + size_of::<Option<u32>>() + size_of::<(u32, u32)>() + size_of::<i32>();
    let jobs = if length <= LONGEST_SPECULATED_READ { seeds } else { 1 };
    let codes = 2 * length + gap_allowance(parameters, length as i32) as usize;
    let extensions = jobs.min(CODES_AT_ONCE.div_ceil(length.max(1))) * (codes + Extender::BYTES_PER_EXTENSION);
    let tests = seeds.min(FILTERED_AT_ONCE) * (2 * TRUSTED_LENGTH as usize + LocalAligner::BYTES_PER_SEARCH);
    Footprint {
        held: (seeds * each_seed + jobs * size_of::<SeedTask>() + extensions) as u64,
        reused: tests.max(Extender::row_bytes(length)) as u64,
    }
}

/// The longest gap that an extension over so many `bases` of the read could have. It sizes the window on the reference.
fn gap_allowance(parameters: &MemParameters, bases: i32) -> i32 {
    parameters.scoring.longest_gap(bases).min(2 * parameters.band)
}

pub fn append_codes(codes: &mut Vec<u8>, more: &[u8]) -> Range<usize> {
    codes.extend_from_slice(more);
    codes.len() - more.len()..codes.len()
}

/// The seed filter for long reads: aligns each short seed with its flanks by Smith-Waterman, and drops it if that
/// scores too little.
pub fn filter_seeds(context: &MemContext, reads: &[&[u8]], chains: &mut Chains) {
    let MemContext { parameters, genome, .. } = context;
    let mut finder = LocalAligner::default();
    let mut codes = Vec::new();
    let mut searches = Vec::new();
    let mut peaks = Vec::new();
    let mut scores = Vec::new();
    let Chains { chains, seeds } = chains;
    for chains in chains.chunk_by_mut(|one, other| one.read == other.read) {
        let read = reads[chains[0].read as usize];
        let Some(least) = parameters.min_filter_score(read.len()) else { continue };
        let windows = |seed: &Seed| {
            let query = (seed.query_start - FLANK).max(0)..(seed.query_end() + FLANK).min(read.len() as i32);
            let strand = if genome.is_reverse(seed.position) { genome.strand_length() } else { 0 };
            let target = (seed.position - i64::from(FLANK)).max(strand)
                ..(seed.end() + i64::from(FLANK)).min(strand + genome.strand_length());
            (query.len().max((target.end - target.start) as usize) < TRUSTED_LENGTH as usize).then_some((query, target))
        };
        scores.clear();
        let windows_of = |chain: &Chain| {
            let bounds = chain.bounds.clone();
            let on_contig = move |target: Range<i64>| target.start.max(bounds.start)..target.end.min(bounds.end);
            seeds[chain.seeds.clone()].iter().filter_map(windows).map(move |(query, target)| (query, on_contig(target)))
        };
        let mut waiting = chains.iter().flat_map(windows_of).peekable();
        while waiting.peek().is_some() {
            codes.clear();
            searches.clear();
            for (query, target) in waiting.by_ref().take(FILTERED_AT_ONCE) {
                let query = append_codes(&mut codes, &read[query.start as usize..query.end as usize]);
                let target = genome.unpack(target, &mut codes);
                searches.push(LocalSearch { query, target, width: ScoreWidth::Word, enough: i32::MAX });
            }
            finder.search(&parameters.scoring, i32::MAX, &codes, &searches, &mut peaks);
            scores.extend(peaks.iter().map(|peak| peak.score));
        }
        let mut scores = scores.iter().copied();
        for chain in chains {
            let all = chain.seeds.clone();
            chain.seeds.end = all.start;
            for index in all {
                let seed = seeds[index];
                let tested = windows(&seed).and_then(|_| scores.next());
                if tested.is_none_or(|score| score >= least) {
                    seeds[chain.seeds.end] =
                        Seed { score: tested.unwrap_or(seed.length * parameters.scoring.matched), ..seed };
                    chain.seeds.end += 1;
                }
            }
        }
    }
    chains.retain(|chain| !chain.seeds.is_empty());
}

#[inline(always)]
fn lies_in(seed: &Seed, region: &Region) -> bool {
    (seed.position >= region.start)
        & (seed.end() <= region.end)
        & (seed.query_start >= region.query_start)
        & (seed.query_end() <= region.query_end)
}

/// Whether `seed` lies in `region` and near its diagonal, so that extending it would most likely give the region again.
#[inline(always)]
fn covers_seed(parameters: &MemParameters, region: &Region, seed: &Seed, read_length: usize) -> bool {
    let is_near = |on_read: i32, on_reference: i64| {
        let on_reference = on_reference as i32;
        (on_read - on_reference).abs() < gap_allowance(parameters, on_read.min(on_reference)).min(region.band)
    };
    lies_in(seed, region)
        && f64::from(seed.length - region.seed_length) <= 0.1 * read_length as f64
        && (is_near(seed.query_start - region.query_start, seed.position - region.start)
            || is_near(region.query_end - seed.query_end(), region.end - seed.end()))
}

/// Whether `other` is about as long as `seed` and covers at least a quarter of its bases on another diagonal. `seed` is
/// then extended even if a region covers it, because it may lead to a different alignment.
fn overlaps_off_diagonal(other: &Seed, seed: &Seed) -> bool {
    let overlaps = |left: &Seed, right: &Seed| {
        left.query_start <= right.query_start && left.query_end() - right.query_start >= seed.length / 4
    };
    f64::from(other.length) >= f64::from(seed.length) * 0.95
        && other.position - seed.position != i64::from(other.query_start - seed.query_start)
        && (overlaps(seed, other) || overlaps(other, seed))
}

#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
}

/// A seed to extend, by its place and its chain's place in `Chains`.
#[derive(Clone, Copy)]
struct SeedTask {
    chain: usize,
    seed: usize,
}

/// How far the replay of bwa's order has come for one read.
struct ReplayState {
    /// The chains that are left.
    chains: Range<usize>,
    next_seed: usize,
    /// Its part of `SeedExtender::taken`, and where the entries of the current chain start there.
    taken: Range<usize>,
    chain_start: usize,
}

struct SeedExtender<'a> {
    context: &'a MemContext,
    reads: &'a [&'a [u8]],
    chains: &'a [Chain],
    seeds: &'a [Seed],
    /// The region of every seed that has been extended, and each seed's place among them.
    regions: Vec<Region>,
    places: Vec<Option<u32>>,
    /// The seeds that bwa extends, each with its place in `regions`. A read's entries start at the number of its first
    /// seed.
    taken: Vec<(u32, u32)>,
    extender: Extender,
    codes: Vec<u8>,
    extensions: Vec<Extension>,
    results: Vec<ExtensionResult>,
    retried: Vec<ExtensionResult>,
}

impl SeedExtender<'_> {
    /// Extends the regions of `jobs` to one side. They are those of `regions` from `first` on.
    fn extend_side(&mut self, jobs: &[SeedTask], first: usize, side: Side) {
        let MemContext { parameters, genome, .. } = self.context;
        let terms = ExtensionTerms {
            scoring: parameters.scoring,
            clip_penalty: parameters.clip_penalties[side as usize],
            z_drop: parameters.z_drop,
        };
        self.codes.clear();
        self.extensions.clear();
        for (index, (job, region)) in jobs.iter().zip(&self.regions[first..]).enumerate() {
            if let Some(later) = jobs.get(index + 8) {
                genome.prefetch_bases(self.seeds[later.seed].position);
            }
            let chain = &self.chains[job.chain];
            let read = self.reads[chain.read as usize];
            let (query, target) = match side {
                Side::Left => (&read[..region.query_start as usize], chain.bounds.start..region.start),
                Side::Right => (&read[region.query_end as usize..], region.end..chain.bounds.end),
            };
            let query = append_codes(&mut self.codes, query);
            let target = if query.is_empty() { 0..0 } else { genome.unpack(target, &mut self.codes) };
            if let Side::Left = side {
                self.codes[query.clone()].reverse();
                self.codes[target.clone()].reverse();
            }
            self.extensions.push(Extension { query, target, start_score: region.score, band: parameters.band });
        }
        self.extender.extend(&terms, &self.codes, &self.extensions, &mut self.results);
        for ((region, extension), &result) in self.regions[first..].iter_mut().zip(&self.extensions).zip(&self.results)
        {
            let mut result = result;
            // As in bwa, an extension that strayed over three quarters of the band is done again in twice the band. On
            // the right, that also needs the score to have changed.
            let has_moved = matches!(side, Side::Left) || result.best_score != region.score;
            if !extension.query.is_empty() && has_moved && result.offset >= parameters.band / 2 + parameters.band / 4 {
                region.band = 2 * parameters.band;
                let wider = Extension { band: region.band, ..extension.clone() };
                self.extender.extend(&terms, &self.codes, &[wider], &mut self.retried);
                result = self.retried[0];
            }
            region.end_to_end_score += result.end_score - region.score;
            region.score = result.best_score;
            match side {
                Side::Left => {
                    region.query_start -= result.query_bases;
                    region.start -= i64::from(result.target_bases);
                }
                Side::Right => {
                    region.query_end += result.query_bases;
                    region.end += i64::from(result.target_bases);
                }
            }
        }
    }

    /// Makes a region of each job's seed, and extends it to the left and then to the right.
    fn extend(&mut self, jobs: &[SeedTask]) {
        let parameters = &self.context.parameters;
        let first = self.regions.len();
        for job in jobs {
            let seed = &self.seeds[job.seed];
            self.places[job.seed] = Some(self.regions.len() as u32);
            self.regions.push(Region {
                start: seed.position,
                end: seed.end(),
                query_start: seed.query_start,
                query_end: seed.query_end(),
                contig: self.chains[job.chain].contig,
                score: seed.length * parameters.scoring.matched,
                end_to_end_score: seed.length * parameters.scoring.matched,
                band: parameters.band,
                seed_length: seed.length,
                ..Region::default()
            });
        }
        self.extend_side(jobs, first, Side::Left);
        self.extend_side(jobs, first, Side::Right);
        for (job, region) in jobs.iter().zip(&mut self.regions[first..]) {
            let seeds = self.seeds[self.chains[job.chain].seeds.clone()].iter();
            region.seed_coverage = seeds.filter(|seed| lies_in(seed, region)).map(|seed| seed.length).sum();
        }
    }

    /// Replays bwa's order of a read's seeds, up to the first that bwa extends and that has no region yet.
    fn advance(&mut self, replay: &mut ReplayState) -> Option<SeedTask> {
        while let Some(chain) = self.chains[replay.chains.clone()].first() {
            let read_length = self.reads[chain.read as usize].len();
            for number in replay.next_seed.max(chain.seeds.start)..chain.seeds.end {
                let seed = &self.seeds[number];
                let mut regions =
                    self.taken[replay.taken.clone()].iter().rev().map(|own| &self.regions[own.1 as usize]);
                let mut siblings = self.taken[replay.chain_start..replay.taken.end].iter();
                if regions.any(|region| covers_seed(&self.context.parameters, region, seed, read_length))
                    && !siblings.any(|own| overlaps_off_diagonal(&self.seeds[own.0 as usize], seed))
                {
                    continue;
                }
                let Some(place) = self.places[number] else {
                    replay.next_seed = number;
                    return Some(SeedTask { chain: replay.chains.start, seed: number });
                };
                self.taken[replay.taken.end] = (number as u32, place);
                replay.taken.end += 1;
            }
            replay.chains.start += 1;
            replay.chain_start = replay.taken.end;
        }
        None
    }
}

/// Narrows a chain's bounds to what its seeds can reach, and puts them in the order in which they are extended.
fn prepare(parameters: &MemParameters, chain: &mut Chain, seeds: &mut [Seed], read_length: i32) {
    let reach = |bases: i32| i64::from(bases + gap_allowance(parameters, bases));
    let start = seeds.iter().map(|seed| seed.position - reach(seed.query_start)).fold(i64::MAX, i64::min);
    let end = seeds.iter().map(|seed| seed.end() + reach(read_length - seed.query_end())).fold(0, i64::max);
    chain.bounds = chain.bounds.start.max(start)..chain.bounds.end.min(end);
    seeds.sort_unstable_by_key(|seed| Reverse((seed.score, seed.number)));
}

/// Calls `take` with each read that has chains, in order, and with its regions in the order in which bwa finds them.
pub fn extend_chains(
    context: &MemContext,
    reads: &[&[u8]],
    chains: Chains,
    mut take: impl FnMut(u32, &mut Vec<Region>),
) {
    let Chains { mut chains, mut seeds } = chains;
    let mut jobs = Vec::new();
    let mut all: Vec<ReplayState> = Vec::new();
    let mut numbers = Vec::new();
    for (number, chain) in chains.iter_mut().enumerate() {
        let read_length = reads[chain.read as usize].len();
        let first = chain.seeds.start;
        prepare(&context.parameters, chain, &mut seeds[chain.seeds.clone()], read_length as i32);
        if read_length <= LONGEST_SPECULATED_READ {
            jobs.push(SeedTask { chain: number, seed: first });
        }
        match all.last_mut().filter(|_| numbers.last() == Some(&chain.read)) {
            Some(replay) => replay.chains.end += 1,
            None => {
                numbers.push(chain.read);
                all.push(ReplayState {
                    chains: number..number + 1,
                    next_seed: first,
                    taken: first..first,
                    chain_start: first,
                });
            }
        }
    }
    let mut extender = SeedExtender {
        context,
        reads,
        chains: &chains,
        seeds: &seeds,
        regions: Vec::new(),
        places: vec![None; seeds.len()],
        taken: vec![(0, 0); seeds.len()],
        extender: Extender::default(),
        codes: Vec::new(),
        extensions: Vec::new(),
        results: Vec::new(),
        retried: Vec::new(),
    };
    let longest = reads.iter().map(|read| read.len()).fold(1, usize::max);
    let mut waiting: Vec<_> = all.iter_mut().collect();
    while !waiting.is_empty() {
        jobs.chunks(CODES_AT_ONCE.div_ceil(longest)).for_each(|jobs| extender.extend(jobs));
        jobs.clear();
        waiting.retain_mut(|replay| extender.advance(replay).map(|job| jobs.push(job)).is_some());
    }
    let mut regions = Vec::new();
    for (read, replay) in numbers.into_iter().zip(all) {
        regions.clear();
        regions.extend(extender.taken[replay.taken].iter().map(|own| extender.regions[own.1 as usize]));
        take(read, &mut regions);
    }
}
