//! Seeding, with the results of bwa's `mem_collect_intv`. It has three rounds:
//!
//! 1. The super-maximal exact matches (SMEMs) of the read: exact matches that no other exact match contains.
//! 2. Re-seeding. For a long SMEM with few occurrences, the SMEMs over its middle base among the matches that occur
//!    more often than it does.
//! 3. As in LAST: from left to right, the shortest matches that are longer than `-k` and have fewer occurrences than
//!    `-y`.
//!
//! SMEMs do not depend on the order of the search, so this need not follow bwa's. It starts from the k-mer at the end
//! of the shortest possible seed and extends it to the left, and then to the right. If that fails before it is long
//! enough, no seed starts at or before the failure, and the search moves past it.
//!
//! Many searches are interleaved, so that their cache misses overlap.

use multiversion::multiversion;

use super::options::MemParameters;
use crate::fm::bi_interval::{BiInterval, Kmer, KmerTable};
use crate::fm::rank::Rank;
use crate::seq::AMBIGUOUS;

const SEARCHES_AT_ONCE: usize = 24;

/// An exact match of `start..end` of a read. Its occurrences are `count` rows of the suffix array, from `row` on.
#[derive(Clone, Copy)]
pub struct SeedMatch {
    pub read: u32,
    pub start: i32,
    pub end: i32,
    pub row: u64,
    pub count: u64,
}

pub struct Seeder<'a, R> {
    pub parameters: &'a MemParameters,
    pub ranks: &'a R,
    pub kmers: &'a KmerTable,
}

// A derived copy would need `R` to have one.
impl<R> Clone for Seeder<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Seeder<'_, R> {}

#[derive(Clone, Copy)]
enum SeedingRound {
    /// Rounds 1 and 2: the SMEMs among the matches with at least `least` occurrences. Only those that start at or
    /// before `last_start` are wanted.
    Smems { least: u64, last_start: usize },
    /// Round 3.
    Third,
}

/// What a search does at its next turn.
#[derive(Clone, Copy)]
enum SeedStep {
    LookUp(Kmer),
    Leftwards,
    Rightwards,
    Done,
}

/// One round of seeding on one read. `interval` has the occurrences of the current match, `start..end`.
struct SeedSearch<'a> {
    read: u32,
    codes: &'a [u8],
    round: SeedingRound,
    step: SeedStep,
    start: usize,
    end: usize,
    interval: BiInterval,
}

impl<'a> SeedSearch<'a> {
    /// Starts a search for the matches that contain the base before `end`, or that lie to the right of it.
    fn new(seeder: Seeder<impl Rank>, read: u32, codes: &'a [u8], round: SeedingRound, end: usize) -> Self {
        let mut search =
            SeedSearch { read, codes, round, step: SeedStep::Done, start: 0, end, interval: BiInterval::default() };
        search.probe(seeder, end);
        search
    }

    /// Where the next k-mer to look up ends, given that no further match starts before `start`.
    #[inline(always)]
    fn next_end(&self, seeder: Seeder<impl Rank>, start: usize) -> usize {
        match self.round {
            SeedingRound::Smems { last_start, .. } if start > last_start => usize::MAX,
            SeedingRound::Smems { .. } => start + seeder.parameters.min_seed_length as usize,
            SeedingRound::Third => start + seeder.kmers.length,
        }
    }

    /// Starts a new match from the k-mer that ends at `end`, or from a later one if that has an N.
    #[inline(always)]
    fn probe(&mut self, seeder: Seeder<impl Rank>, mut end: usize) {
        while end <= self.codes.len() {
            let start = end - seeder.kmers.length;
            let codes = &self.codes[start..end];
            if let Some(ambiguous) = codes.iter().rposition(|&code| code == AMBIGUOUS) {
                end = self.next_end(seeder, start + ambiguous + 1);
                continue;
            }
            let kmer = Kmer::of(codes);
            seeder.kmers.prefetch(kmer);
            self.start = start;
            self.end = end;
            self.step = SeedStep::LookUp(kmer);
            return;
        }
        self.step = SeedStep::Done;
    }

    #[inline(always)]
    fn found(&self) -> SeedMatch {
        let BiInterval { row, count, .. } = self.interval;
        SeedMatch { read: self.read, start: self.start as i32, end: self.end as i32, row, count }
    }

    #[inline(always)]
    fn base_at(&self, index: usize) -> Option<u8> {
        self.codes.get(index).copied().filter(|&code| code != AMBIGUOUS)
    }

    /// One step of rounds 1 and 2.
    #[inline(always)]
    fn advance_smem(&mut self, seeder: Seeder<impl Rank>, least: u64, last_start: usize, matches: &mut Vec<SeedMatch>) {
        let Seeder { ranks, parameters, kmers } = seeder;

        match self.step {
            SeedStep::LookUp(kmer) => {
                self.interval = kmers.interval(kmer);
                if self.interval.count >= least {
                    self.step = SeedStep::Leftwards;
                    self.interval.prefetch_to_prepend(ranks);
                } else {
                    self.probe(seeder, self.next_end(seeder, self.start + 1));
                }
            }
            SeedStep::Leftwards => {
                if let Some(code) = self.base_at(self.start.wrapping_sub(1))
                    && let interval = self.interval.prepend(ranks, code)
                    && interval.count >= least
                {
                    self.interval = interval;
                    self.start -= 1;
                    interval.prefetch_to_prepend(ranks);
                } else if self.end - self.start >= parameters.min_seed_length as usize && self.start <= last_start {
                    self.step = SeedStep::Rightwards;
                    self.interval.prefetch_to_append(ranks);
                } else {
                    self.probe(seeder, self.next_end(seeder, self.start));
                }
            }
            _ => {
                if let Some(code) = self.base_at(self.end)
                    && let interval = self.interval.append(ranks, code)
                    && interval.count >= least
                {
                    self.interval = interval;
                    self.end += 1;
                    interval.prefetch_to_append(ranks);
                } else {
                    matches.push(self.found());
                    self.probe(seeder, self.end + 1);
                }
            }
        }
    }

    /// One step of round 3.
    #[inline(always)]
    fn advance_third_round(&mut self, seeder: Seeder<impl Rank>, matches: &mut Vec<SeedMatch>) {
        let Seeder { ranks, parameters, kmers } = seeder;
        if let SeedStep::LookUp(kmer) = self.step {
            self.interval = kmers.interval(kmer);
            self.step = SeedStep::Rightwards;
        } else if let Some(code) = self.base_at(self.end) {
            self.interval = self.interval.append(ranks, code);
            self.end += 1;
        } else {
            return self.probe(seeder, self.next_end(seeder, self.end + 1));
        }
        if self.end - self.start > parameters.min_seed_length as usize
            && self.interval.count < parameters.third_round_occurrences.into()
        {
            matches.extend(Some(self.found()).filter(|found| found.count > 0));
            self.probe(seeder, self.next_end(seeder, self.end));
        } else {
            self.interval.prefetch_to_append(ranks);
        }
    }
}

/// Runs all `searches` to their ends, a step of each in turn.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn run<R: Rank>(seeder: Seeder<R>, searches: &mut [SeedSearch], matches: &mut Vec<SeedMatch>) {
    let mut waiting = searches.iter_mut();
    let mut running: [_; SEARCHES_AT_ONCE] = std::array::from_fn(|_| waiting.next());
    while running.iter().any(Option::is_some) {
        for slot in &mut running {
            let Some(search) = slot else { continue };
            match (search.step, search.round) {
                (SeedStep::Done, _) => *slot = waiting.next(),
                (_, SeedingRound::Smems { least, last_start }) => {
                    search.advance_smem(seeder, least, last_start, matches)
                }
                (_, SeedingRound::Third) => search.advance_third_round(seeder, matches),
            }
        }
    }
}

impl<R: Rank> Seeder<'_, R> {
    fn occurrences(&self, code: u8) -> u64 {
        BiInterval::everywhere(self.ranks).prepend(self.ranks, code).count
    }

    /// Reproduces what bwa does if the reference lacks one of the four bases altogether. From that base to the read's
    /// next N it reports one match without occurrences, and none of the real ones.
    fn skip_from_absent_bases(&self, reads: &[&[u8]], matches: &mut Vec<SeedMatch>) {
        let is_absent: [bool; 4] = std::array::from_fn(|code| self.occurrences(code as u8) == 0);
        if !is_absent.contains(&true) {
            return;
        }
        let is_absent = |code: &u8| is_absent[usize::from(*code)];
        let is_base = |code: &&u8| **code != AMBIGUOUS;
        let before = |found: &SeedMatch| reads[found.read as usize][..found.start as usize].iter().rev();
        matches.retain(|found| !before(found).take_while(is_base).any(is_absent));
        for (read, codes) in (0..).zip(reads) {
            let mut end = -1;
            for stretch in codes.split(|&code| code == AMBIGUOUS) {
                end += 1 + stretch.len() as i32;
                let length = stretch.iter().position(is_absent).map_or(0, |first| (stretch.len() - first) as i32);
                if length >= self.parameters.min_seed_length {
                    matches.push(SeedMatch { read, start: end - length, end, row: 0, count: 0 });
                }
            }
        }
    }

    /// Reproduces bwa's re-seeding from a base that itself has too few occurrences, as in a tiny reference. It reports
    /// the longest match from that base on that keeps all of them.
    fn match_from_rare_base(&self, read: u32, codes: &[u8], start: usize) -> Option<SeedMatch> {
        let mut interval = BiInterval::everywhere(self.ranks).prepend(self.ranks, codes[start]);
        let mut end = start + 1;
        for &code in codes[end..].iter().take_while(|&&code| code != AMBIGUOUS) {
            let Some(longer) = Some(interval.append(self.ranks, code)).filter(|longer| longer.count == interval.count)
            else {
                break;
            };
            interval = longer;
            end += 1;
        }
        let found = SeedMatch { read, start: start as i32, end: end as i32, row: interval.row, count: interval.count };
        (found.end - found.start >= self.parameters.min_seed_length).then_some(found)
    }

    /// The matches of all reads, in order of read, start and end.
    pub fn find(self, reads: &[&[u8]]) -> Vec<SeedMatch> {
        let parameters = self.parameters;
        let min_seed_length = parameters.min_seed_length as usize;
        let from_start =
            |round, end| (0..).zip(reads).map(move |(read, codes)| SeedSearch::new(self, read, codes, round, end));
        let mut matches = Vec::new();
        let mut searches: Vec<_> =
            from_start(SeedingRound::Smems { least: 1, last_start: usize::MAX }, min_seed_length).collect();
        run(self, &mut searches, &mut matches);
        self.skip_from_absent_bases(reads, &mut matches);

        searches.clear();
        for number in 0..matches.len() {
            let SeedMatch { read, start, end, count, .. } = matches[number];
            let codes = reads[read as usize];
            let middle = (start + end) as usize / 2;
            if end - start < parameters.reseed_length || count > parameters.reseed_occurrences.into() {
                continue;
            } else if self.occurrences(codes[middle]) <= count {
                matches.extend(self.match_from_rare_base(read, codes, middle));
            } else {
                let round = SeedingRound::Smems { least: count + 1, last_start: middle };
                searches.push(SeedSearch::new(self, read, codes, round, min_seed_length.max(middle + 1)));
            }
        }
        if parameters.third_round_occurrences > 0 {
            searches.extend(from_start(SeedingRound::Third, self.kmers.length));
        }
        run(self, &mut searches, &mut matches);
        matches.sort_unstable_by_key(|found| (u64::from(found.read) << 32 | found.start as u64, found.end));
        matches
    }
}

impl SeedMatch {
    /// The rows that become seeds: all of them, or `-c` evenly spaced ones.
    pub fn sampled_rows(&self, parameters: &MemParameters) -> impl ExactSizeIterator<Item = u64> + use<> {
        let SeedMatch { row, count, .. } = *self;
        let most = u64::from(parameters.max_occurrences);
        let stride = if count > most { count / most } else { 1 };
        (0..count.min(most) as usize).map(move |index| row + index as u64 * stride)
    }

    /// Whether it occurs only as a part of `other`, which must start no later. Its rows are then in the same order as
    /// `other`'s, and its positions follow from `other`'s.
    pub fn is_implied_by(&self, other: &SeedMatch) -> bool {
        self.read == other.read && self.count == other.count && self.end <= other.end
    }
}

/// The fraction of a read that is covered by matches with more than `-c` occurrences. It lowers the MAPQ.
pub fn repeat_fraction(parameters: &MemParameters, matches: &[SeedMatch], read_length: usize) -> f32 {
    let mut reach = 0;
    let mut covered = 0;
    for found in matches.iter().filter(|found| found.count > parameters.max_occurrences.into()) {
        covered += (found.end - found.start.max(reach)).max(0);
        reach = reach.max(found.end);
    }
    covered as f32 / read_length as f32
}
