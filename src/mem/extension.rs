//! Grows seeds into regions. bwa takes a read's seeds in turn and skips those that earlier regions cover. Here
//! every read goes as far as it can, and the extensions that they all wait for are then computed together.

use std::cmp::Reverse;
use std::ops::Range;

use super::chains::{Chain, Chains, Seed};
use super::cores::Footprint;
use super::options::Rules;
use super::region::{Region, Setting};
use crate::dp::extension::{Extended, Extender, Extension, Terms};
use crate::dp::peaks::{PeakFinder, Search, Width};

/// A seed is tested with this many bases on either side, unless that makes it so long.
pub const FLANK: i32 = 50;
pub const TRUSTED_LENGTH: i32 = 200;
/// In reads up to this long, the first seed of every chain is extended before it is known to be needed.
const LONGEST_SPECULATED_READ: usize = 1000;
/// About the most bases that are unpacked at once.
const CODES_AT_ONCE: usize = 1 << 22;
/// The most seeds that are scored with their flanks at once.
const TESTS_AT_ONCE: usize = 1 << 12;

/// The buffers of `test_seeds` and `grow`, for a read of `length` bases if all its `seeds` are extended.
pub fn footprint(rules: &Rules, length: usize, seeds: usize) -> Footprint {
    // A region is stored when it is extended and again when it is taken, and a list that grows is copied.
    let each_seed = 3 * size_of::<Region>() + size_of::<Option<u32>>() + size_of::<(u32, u32)>() + size_of::<i32>();
    let jobs = if length <= LONGEST_SPECULATED_READ { seeds } else { 1 };
    let codes = 2 * length + gap_allowance(rules, length as i32) as usize;
    let extensions = jobs.min(CODES_AT_ONCE.div_ceil(length)) * (codes + Extender::BYTES_PER_EXTENSION);
    let tests = seeds.min(TESTS_AT_ONCE) * (2 * TRUSTED_LENGTH as usize + PeakFinder::BYTES_PER_SEARCH);
    Footprint {
        held: (seeds * each_seed + jobs * size_of::<Job>() + extensions) as u64,
        reused: tests.max(Extender::row_bytes(length)) as u64,
    }
}

/// The longest gap that an extension over so many bases of the read is given room for.
fn gap_allowance(rules: &Rules, bases: i32) -> i32 {
    rules.scoring.longest_gap(bases).min(2 * rules.band)
}

pub fn append_codes(codes: &mut Vec<u8>, more: &[u8]) -> Range<usize> {
    codes.extend_from_slice(more);
    codes.len() - more.len()..codes.len()
}

/// In long reads, scores each short seed with its flanks and drops the poor ones.
pub fn test_seeds(setting: &Setting, reads: &[&[u8]], chains: &mut Chains) {
    let Setting { rules, genome, .. } = setting;
    let mut finder = PeakFinder::default();
    let mut codes = Vec::new();
    let mut searches = Vec::new();
    let mut peaks = Vec::new();
    let mut scores = Vec::new();
    let Chains { chains, seeds } = chains;
    for chains in chains.chunk_by_mut(|one, other| one.read == other.read) {
        let read = reads[chains[0].read as usize];
        let Some(least) = rules.least_flanked_score(read.len()) else { continue };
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
            for (query, target) in waiting.by_ref().take(TESTS_AT_ONCE) {
                let query = append_codes(&mut codes, &read[query.start as usize..query.end as usize]);
                let target = genome.unpack(target, &mut codes);
                searches.push(Search { query, target, width: Width::Word, enough: i32::MAX });
            }
            finder.search(&rules.scoring, i32::MAX, &codes, &searches, &mut peaks);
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
                        Seed { score: tested.unwrap_or(seed.length * rules.scoring.matched), ..seed };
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

/// Whether extending `seed` would most likely give `region` again.
#[inline(always)]
fn explains(rules: &Rules, region: &Region, seed: &Seed, read_length: usize) -> bool {
    let is_near = |on_read: i32, on_reference: i64| {
        let on_reference = on_reference as i32;
        (on_read - on_reference).abs() < gap_allowance(rules, on_read.min(on_reference)).min(region.band)
    };
    lies_in(seed, region)
        && f64::from(seed.length - region.seed_length) <= 0.1 * read_length as f64
        && (is_near(seed.query_start - region.query_start, seed.position - region.start)
            || is_near(region.query_end - seed.query_end(), region.end - seed.end()))
}

/// Whether a seed that is about as long puts a good part of the same bases on another diagonal.
fn contests(other: &Seed, seed: &Seed) -> bool {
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

/// A seed of a chain, by their numbers.
#[derive(Clone, Copy)]
struct Job {
    chain: usize,
    seed: usize,
}

/// How far a read has come.
struct Progress {
    chains: Range<usize>,
    next_seed: usize,
    /// Its regions so far, and the first of them that is of the current chain.
    taken: Range<usize>,
    chain_start: usize,
}

struct Grower<'a> {
    setting: &'a Setting,
    reads: &'a [&'a [u8]],
    chains: &'a [Chain],
    seeds: &'a [Seed],
    /// Every extension so far, and the place among them of each seed's.
    grown: Vec<Region>,
    places: Vec<Option<u32>>,
    /// The seeds whose extensions count, with their places. A read's start where its seeds do.
    taken: Vec<(u32, u32)>,
    extender: Extender,
    codes: Vec<u8>,
    extensions: Vec<Extension>,
    results: Vec<Extended>,
    retried: Vec<Extended>,
}

impl Grower<'_> {
    /// Extends the regions of `jobs`, from number `first` on, to one side.
    fn extend_side(&mut self, jobs: &[Job], first: usize, side: Side) {
        let Setting { rules, genome, .. } = self.setting;
        let terms = Terms {
            scoring: rules.scoring,
            clip_penalty: rules.clip_penalties[side as usize],
            drop_off: rules.drop_off,
        };
        self.codes.clear();
        self.extensions.clear();
        for (index, (job, region)) in jobs.iter().zip(&self.grown[first..]).enumerate() {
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
            self.extensions.push(Extension { query, target, start_score: region.score, band: rules.band });
        }
        self.extender.extend(&terms, &self.codes, &self.extensions, &mut self.results);
        for ((region, extension), &result) in self.grown[first..].iter_mut().zip(&self.extensions).zip(&self.results) {
            let mut result = result;
            let has_moved = matches!(side, Side::Left) || result.best_score != region.score;
            if !extension.query.is_empty() && has_moved && result.offset >= rules.band / 2 + rules.band / 4 {
                region.band = 2 * rules.band;
                let wider = Extension { band: region.band, ..extension.clone() };
                self.extender.extend(&terms, &self.codes, &[wider], &mut self.retried);
                result = self.retried[0];
            }
            region.whole_score += result.end_score - region.score;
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

    fn extend(&mut self, jobs: &[Job]) {
        let rules = &self.setting.rules;
        let first = self.grown.len();
        for job in jobs {
            let seed = &self.seeds[job.seed];
            self.places[job.seed] = Some(self.grown.len() as u32);
            self.grown.push(Region {
                start: seed.position,
                end: seed.end(),
                query_start: seed.query_start,
                query_end: seed.query_end(),
                contig: self.chains[job.chain].contig,
                score: seed.length * rules.scoring.matched,
                whole_score: seed.length * rules.scoring.matched,
                band: rules.band,
                seed_length: seed.length,
                ..Region::default()
            });
        }
        self.extend_side(jobs, first, Side::Left);
        self.extend_side(jobs, first, Side::Right);
        for (job, region) in jobs.iter().zip(&mut self.grown[first..]) {
            let seeds = self.seeds[self.chains[job.chain].seeds.clone()].iter();
            region.seed_coverage = seeds.filter(|seed| lies_in(seed, region)).map(|seed| seed.length).sum();
        }
    }

    /// Takes a read's seeds in bwa's order, up to the first whose extension is needed and missing.
    fn advance(&mut self, progress: &mut Progress) -> Option<Job> {
        while let Some(chain) = self.chains[progress.chains.clone()].first() {
            let read_length = self.reads[chain.read as usize].len();
            for number in progress.next_seed.max(chain.seeds.start)..chain.seeds.end {
                let seed = &self.seeds[number];
                let mut regions =
                    self.taken[progress.taken.clone()].iter().rev().map(|own| &self.grown[own.1 as usize]);
                let mut siblings = self.taken[progress.chain_start..progress.taken.end].iter();
                if regions.any(|region| explains(&self.setting.rules, region, seed, read_length))
                    && !siblings.any(|own| contests(&self.seeds[own.0 as usize], seed))
                {
                    continue;
                }
                let Some(place) = self.places[number] else {
                    progress.next_seed = number;
                    return Some(Job { chain: progress.chains.start, seed: number });
                };
                self.taken[progress.taken.end] = (number as u32, place);
                progress.taken.end += 1;
            }
            progress.chains.start += 1;
            progress.chain_start = progress.taken.end;
        }
        None
    }
}

/// Narrows a chain's bounds to what its seeds can reach, and puts them in the order in which they are extended.
fn prepare(rules: &Rules, chain: &mut Chain, seeds: &mut [Seed], read_length: i32) {
    let reach = |bases: i32| i64::from(bases + gap_allowance(rules, bases));
    let start = seeds.iter().map(|seed| seed.position - reach(seed.query_start)).fold(i64::MAX, i64::min);
    let end = seeds.iter().map(|seed| seed.end() + reach(read_length - seed.query_end())).fold(0, i64::max);
    chain.bounds = chain.bounds.start.max(start)..chain.bounds.end.min(end);
    seeds.sort_unstable_by_key(|seed| Reverse((seed.score, seed.number)));
}

/// Calls `take` with each read that has chains, in order, and with its regions in the order in which bwa finds them.
pub fn grow(setting: &Setting, reads: &[&[u8]], chains: Chains, mut take: impl FnMut(u32, &mut Vec<Region>)) {
    let Chains { mut chains, mut seeds } = chains;
    let mut jobs = Vec::new();
    let mut all: Vec<Progress> = Vec::new();
    let mut numbers = Vec::new();
    for (number, chain) in chains.iter_mut().enumerate() {
        let read_length = reads[chain.read as usize].len();
        let first = chain.seeds.start;
        prepare(&setting.rules, chain, &mut seeds[chain.seeds.clone()], read_length as i32);
        if read_length <= LONGEST_SPECULATED_READ {
            jobs.push(Job { chain: number, seed: first });
        }
        match all.last_mut().filter(|_| numbers.last() == Some(&chain.read)) {
            Some(progress) => progress.chains.end += 1,
            None => {
                numbers.push(chain.read);
                all.push(Progress {
                    chains: number..number + 1,
                    next_seed: first,
                    taken: first..first,
                    chain_start: first,
                });
            }
        }
    }
    let mut grower = Grower {
        setting,
        reads,
        chains: &chains,
        seeds: &seeds,
        grown: Vec::new(),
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
        jobs.chunks(CODES_AT_ONCE.div_ceil(longest)).for_each(|jobs| grower.extend(jobs));
        jobs.clear();
        waiting.retain_mut(|progress| grower.advance(progress).map(|job| jobs.push(job)).is_some());
    }
    let mut regions = Vec::new();
    for (read, progress) in numbers.into_iter().zip(all) {
        regions.clear();
        regions.extend(grower.taken[progress.taken].iter().map(|own| grower.grown[own.1 as usize]));
        take(read, &mut regions);
    }
}
