//! Exact matches of reads in the reference. Many searches take turns, so that their cache misses overlap.

use multiversion::multiversion;

use super::options::Rules;
use crate::fm::cursor::{Cursor, Word, WordTable};
use crate::fm::rank::Ranks;
use crate::seq::AMBIGUOUS;

const SEARCHES_AT_ONCE: usize = 24;

/// A stretch of a read, and the rows where it occurs.
#[derive(Clone, Copy)]
pub struct Match {
    pub read: u32,
    pub start: i32,
    pub end: i32,
    pub row: u64,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub struct Seeder<'a> {
    pub rules: &'a Rules,
    pub ranks: &'a Ranks,
    pub words: &'a WordTable,
}

#[derive(Clone, Copy)]
enum Goal {
    /// The matches with at least so many occurrences that cannot grow, and that start by `last_start`.
    Maximal { least: u64, last_start: usize },
    /// From left to right, the shortest stretches that are rare.
    Rare,
}

#[derive(Clone, Copy)]
enum Step {
    LookUp(Word),
    Leftwards,
    Rightwards,
    Done,
}

struct Search<'a> {
    read: u32,
    codes: &'a [u8],
    goal: Goal,
    step: Step,
    start: usize,
    end: usize,
    cursor: Cursor,
}

impl<'a> Search<'a> {
    /// Looks for the matches that hold the base before `end`, or lie to the right of it.
    fn new(seeder: Seeder, read: u32, codes: &'a [u8], goal: Goal, end: usize) -> Self {
        let mut search = Search { read, codes, goal, step: Step::Done, start: 0, end, cursor: Cursor::default() };
        search.probe(seeder, end);
        search
    }

    /// Where the first word of the next match ends, if no match starts before `start`.
    #[inline(always)]
    fn next_end(&self, seeder: Seeder, start: usize) -> usize {
        match self.goal {
            Goal::Maximal { last_start, .. } if start > last_start => usize::MAX,
            Goal::Maximal { .. } => start + seeder.rules.least_seed as usize,
            Goal::Rare => start + seeder.words.length,
        }
    }

    /// Starts again from the word before `end`.
    #[inline(always)]
    fn probe(&mut self, seeder: Seeder, mut end: usize) {
        while end <= self.codes.len() {
            let start = end - seeder.words.length;
            let codes = &self.codes[start..end];
            if let Some(ambiguous) = codes.iter().rposition(|&code| code == AMBIGUOUS) {
                end = self.next_end(seeder, start + ambiguous + 1);
                continue;
            }
            let word = Word::of(codes);
            seeder.words.prefetch(word);
            self.start = start;
            self.end = end;
            self.step = Step::LookUp(word);
            return;
        }
        self.step = Step::Done;
    }

    #[inline(always)]
    fn found(&self) -> Match {
        let Cursor { row, count, .. } = self.cursor;
        Match { read: self.read, start: self.start as i32, end: self.end as i32, row, count }
    }

    #[inline(always)]
    fn base_at(&self, index: usize) -> Option<u8> {
        self.codes.get(index).copied().filter(|&code| code != AMBIGUOUS)
    }

    #[inline(always)]
    fn advance_maximal(&mut self, seeder: Seeder, least: u64, last_start: usize, matches: &mut Vec<Match>) {
        let Seeder { ranks, rules, words } = seeder;

        match self.step {
            Step::LookUp(word) => {
                self.cursor = words.cursor(word);
                if self.cursor.count >= least {
                    self.step = Step::Leftwards;
                    self.cursor.prefetch_to_prepend(ranks);
                } else {
                    self.probe(seeder, self.next_end(seeder, self.start + 1));
                }
            }
            Step::Leftwards => {
                if let Some(code) = self.base_at(self.start.wrapping_sub(1))
                    && let cursor = self.cursor.prepend(ranks, code)
                    && cursor.count >= least
                {
                    self.cursor = cursor;
                    self.start -= 1;
                    cursor.prefetch_to_prepend(ranks);
                } else if self.end - self.start >= rules.least_seed as usize && self.start <= last_start {
                    self.step = Step::Rightwards;
                    self.cursor.prefetch_to_append(ranks);
                } else {
                    self.probe(seeder, self.next_end(seeder, self.start));
                }
            }
            _ => {
                if let Some(code) = self.base_at(self.end)
                    && let cursor = self.cursor.append(ranks, code)
                    && cursor.count >= least
                {
                    self.cursor = cursor;
                    self.end += 1;
                    cursor.prefetch_to_append(ranks);
                } else {
                    matches.push(self.found());
                    self.probe(seeder, self.end + 1);
                }
            }
        }
    }

    #[inline(always)]
    fn advance_rare(&mut self, seeder: Seeder, matches: &mut Vec<Match>) {
        let Seeder { ranks, rules, words } = seeder;
        if let Step::LookUp(word) = self.step {
            self.cursor = words.cursor(word);
            self.step = Step::Rightwards;
        } else if let Some(code) = self.base_at(self.end) {
            self.cursor = self.cursor.append(ranks, code);
            self.end += 1;
        } else {
            return self.probe(seeder, self.next_end(seeder, self.end + 1));
        }
        if self.end - self.start > rules.least_seed as usize && self.cursor.count < rules.rare_occurrences.into() {
            matches.extend(Some(self.found()).filter(|found| found.count > 0));
            self.probe(seeder, self.next_end(seeder, self.end));
        } else {
            self.cursor.prefetch_to_append(ranks);
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn run(seeder: Seeder, searches: &mut [Search], matches: &mut Vec<Match>) {
    let mut waiting = searches.iter_mut();
    let mut running: [_; SEARCHES_AT_ONCE] = std::array::from_fn(|_| waiting.next());
    while running.iter().any(Option::is_some) {
        for slot in &mut running {
            let Some(search) = slot else { continue };
            match (search.step, search.goal) {
                (Step::Done, _) => *slot = waiting.next(),
                (_, Goal::Maximal { least, last_start }) => search.advance_maximal(seeder, least, last_start, matches),
                (_, Goal::Rare) => search.advance_rare(seeder, matches),
            }
        }
    }
}

impl Seeder<'_> {
    fn occurrences(&self, code: u8) -> u64 {
        Cursor::everywhere(self.ranks).prepend(self.ranks, code).count
    }

    /// From a base that the reference lacks, bwa matches all up to the next N, nowhere.
    fn skip_from_absent_bases(&self, reads: &[&[u8]], matches: &mut Vec<Match>) {
        let is_absent: [bool; 4] = std::array::from_fn(|code| self.occurrences(code as u8) == 0);
        if !is_absent.contains(&true) {
            return;
        }
        let is_absent = |code: &u8| is_absent[usize::from(*code)];
        let is_base = |code: &&u8| **code != AMBIGUOUS;
        let before = |found: &Match| reads[found.read as usize][..found.start as usize].iter().rev();
        matches.retain(|found| !before(found).take_while(is_base).any(is_absent));
        for (read, codes) in (0..).zip(reads) {
            let mut end = -1;
            for stretch in codes.split(|&code| code == AMBIGUOUS) {
                end += 1 + stretch.len() as i32;
                let length = stretch.iter().position(is_absent).map_or(0, |first| (stretch.len() - first) as i32);
                if length >= self.rules.least_seed {
                    matches.push(Match { read, start: end - length, end, row: 0, count: 0 });
                }
            }
        }
    }

    /// From a base that is too rare by itself, bwa takes what all its occurrences go on to match.
    fn match_from_rare_base(&self, read: u32, codes: &[u8], start: usize) -> Option<Match> {
        let mut cursor = Cursor::everywhere(self.ranks).prepend(self.ranks, codes[start]);
        let mut end = start + 1;
        for &code in codes[end..].iter().take_while(|&&code| code != AMBIGUOUS) {
            let Some(longer) = Some(cursor.append(self.ranks, code)).filter(|longer| longer.count == cursor.count)
            else {
                break;
            };
            cursor = longer;
            end += 1;
        }
        let found = Match { read, start: start as i32, end: end as i32, row: cursor.row, count: cursor.count };
        (found.end - found.start >= self.rules.least_seed).then_some(found)
    }

    /// The matches of all reads, in order of read, start and end.
    pub fn find(self, reads: &[&[u8]]) -> Vec<Match> {
        let rules = self.rules;
        let least_seed = rules.least_seed as usize;
        let from_start =
            |goal, end| (0..).zip(reads).map(move |(read, codes)| Search::new(self, read, codes, goal, end));
        let mut matches = Vec::new();
        let mut searches: Vec<_> = from_start(Goal::Maximal { least: 1, last_start: usize::MAX }, least_seed).collect();
        run(self, &mut searches, &mut matches);
        self.skip_from_absent_bases(reads, &mut matches);

        searches.clear();
        for number in 0..matches.len() {
            let Match { read, start, end, count, .. } = matches[number];
            let codes = reads[read as usize];
            let middle = (start + end) as usize / 2;
            if end - start < rules.reseed_length || count > rules.reseed_occurrences.into() {
                continue;
            } else if self.occurrences(codes[middle]) <= count {
                matches.extend(self.match_from_rare_base(read, codes, middle));
            } else {
                let goal = Goal::Maximal { least: count + 1, last_start: middle };
                searches.push(Search::new(self, read, codes, goal, least_seed.max(middle + 1)));
            }
        }
        if rules.rare_occurrences > 0 {
            searches.extend(from_start(Goal::Rare, self.words.length));
        }
        run(self, &mut searches, &mut matches);
        matches.sort_unstable_by_key(|found| (u64::from(found.read) << 32 | found.start as u64, found.end));
        matches
    }
}

impl Match {
    /// The rows that are looked up: all, or as many as are allowed, evenly spread.
    pub fn sampled_rows(&self, rules: &Rules) -> impl ExactSizeIterator<Item = u64> + use<> {
        let Match { row, count, .. } = *self;
        let most = u64::from(rules.most_occurrences);
        let stride = if count > most { count / most } else { 1 };
        (0..count.min(most) as usize).map(move |index| row + index as u64 * stride)
    }

    /// Whether it occurs only as a part of `other`, which starts no later. Its rows are then in the order of `other`'s.
    pub fn is_implied_by(&self, other: &Match) -> bool {
        self.read == other.read && self.count == other.count && self.end <= other.end
    }
}

/// The share of a read that lies under matches too common to be looked up in full.
pub fn repeat_share(rules: &Rules, matches: &[Match], read_length: usize) -> f32 {
    let mut reach = 0;
    let mut covered = 0;
    for found in matches.iter().filter(|found| found.count > rules.most_occurrences.into()) {
        covered += (found.end - found.start.max(reach)).max(0);
        reach = reach.max(found.end);
    }
    covered as f32 / read_length as f32
}
