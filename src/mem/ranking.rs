//! Orders a read's regions, and marks each as primary or as secondary to a better one over the same bases.

use std::cmp::Reverse;

use super::options::switch;
use super::region::{Region, Setting};

/// Thomas Wang's 64-bit mix, by which bwa breaks ties.
pub fn tie_breaker(key: u64) -> u64 {
    let key = key.wrapping_add(!(key << 32));
    let key = key ^ key >> 22;
    let key = key.wrapping_add(!(key << 13));
    let key = (key ^ key >> 8).wrapping_mul(9);
    let key = key ^ key >> 15;
    let key = key.wrapping_add(!(key << 27));
    key ^ key >> 31
}

#[derive(Clone, Copy)]
pub struct Ranked {
    pub region: Region,
    pub is_alternate: bool,
    /// The place of the region that it is secondary to: with ALT contigs set apart, and among all.
    pub parent: Option<usize>,
    pub overall_parent: Option<usize>,
    /// Of the regions that are secondary to it: the best score, and how many are nearly as good as it is.
    pub runner_up: i32,
    pub near_ties: i32,
    /// The score of the ALT region that it is secondary to among all.
    pub alternate_score: i32,
}

/// The score, whether the contig is ALT, the hash that breaks ties, and the region's place in the input.
type SortKey = (Reverse<i32>, bool, u64, usize);

/// A read's regions, those on the primary assembly first.
#[derive(Default)]
pub struct Ranking {
    pub all: Vec<Ranked>,
    pub on_assembly: usize,
    order: Vec<SortKey>,
    places: Vec<usize>,
}

impl Ranking {
    /// With the caller's copy of the region. `all` is doubled while ALT regions are set apart.
    pub const BYTES_PER_REGION: usize =
        size_of::<Region>() + 2 * size_of::<Ranked>() + size_of::<SortKey>() + size_of::<usize>();

    /// Marks the first `count` among themselves.
    fn mark(&mut self, setting: &Setting, count: usize) {
        let rules = &setting.rules;
        let primaries = &mut self.places;
        primaries.clear();
        for place in 0..count {
            let Ranked { region, is_alternate, .. } = self.all[place];
            let is_rival = |&other: &usize| rules.rivalry(self.all[other].region.query(), region.query()).is_some();
            let parent = primaries.iter().copied().find(is_rival);
            self.all[place].parent = parent;
            self.all[place].runner_up = 0;
            let Some(parent) = parent.map(|parent| &mut self.all[parent]) else {
                primaries.push(place);
                continue;
            };
            parent.runner_up = parent.runner_up.max(region.score);
            let is_close = parent.region.score - region.score <= rules.scoring.one_difference();
            parent.near_ties += i32::from(is_close && (parent.is_alternate || !is_alternate));
        }
    }

    /// Moves the ALT regions to the end, and marks the others again without them.
    fn set_alternates_apart(&mut self, setting: &Setting) {
        let count = self.all.len();
        let mut next = [0, self.on_assembly];
        self.places.clear();
        for ranked in &self.all {
            self.places.push(next[usize::from(ranked.is_alternate)]);
            next[usize::from(ranked.is_alternate)] += 1;
        }
        self.all.extend_from_within(..);
        for (old, &new) in self.places.iter().enumerate() {
            let ranked = self.all[count + old];
            let shadow = ranked
                .parent
                .map(|parent| &self.all[count + parent])
                .filter(|parent| parent.is_alternate && !ranked.is_alternate);
            self.all[new] = Ranked {
                overall_parent: ranked.parent.map(|parent| self.places[parent]),
                alternate_score: shadow.map_or(0, |shadow| shadow.region.score),
                ..ranked
            };
        }
        self.all.truncate(count);
        self.mark(setting, self.on_assembly);
    }

    /// The places of the primary regions on the assembly that score enough to be printed.
    pub fn printable(&self, setting: &Setting) -> impl Iterator<Item = usize> {
        let is_printable =
            |ranked: &Ranked| ranked.parent.is_none() && ranked.region.score >= setting.rules.least_score;
        (0..self.on_assembly).filter(move |&place| is_printable(&self.all[place]))
    }

    fn put_five_prime_first(&mut self, setting: &Setting) {
        let Some(first @ 1..) = self.printable(setting).min_by_key(|&place| self.all[place].region.query_start) else {
            return;
        };
        self.all.swap(0, first);
        let swapped = |place: usize| {
            if place == 0 {
                first
            } else if place == first {
                0
            } else {
                place
            }
        };
        for ranked in &mut self.all[1..] {
            ranked.parent = ranked.parent.map(swapped);
            ranked.overall_parent = ranked.overall_parent.map(swapped);
        }
    }

    /// `number` is bwa's for the read.
    pub fn rank(&mut self, setting: &Setting, regions: &[Region], number: u64) {
        let key = |(place, region): (usize, &Region)| {
            (Reverse(region.score), setting.is_alternate(region), tie_breaker(number + place as u64), place)
        };
        self.order.clear();
        self.order.extend(regions.iter().enumerate().map(key));
        self.order.sort_unstable();
        self.all.clear();
        self.all.extend(self.order.iter().map(|&(_, is_alternate, _, place)| Ranked {
            region: regions[place],
            is_alternate,
            parent: None,
            overall_parent: None,
            runner_up: 0,
            near_ties: 0,
            alternate_score: 0,
        }));
        self.on_assembly = self.all.iter().filter(|ranked| !ranked.is_alternate).count();
        self.mark(setting, regions.len());
        if self.on_assembly < regions.len() {
            self.set_alternates_apart(setting);
        } else {
            self.all.iter_mut().for_each(|ranked| ranked.overall_parent = ranked.parent);
        }
        if setting.rules.has(switch::FIVE_PRIME_FIRST) {
            self.put_five_prime_first(setting);
        }
    }

    /// Makes the region at `place` the one that its rivals on the assembly are listed under.
    pub fn promote(&mut self, place: usize) {
        let Some(parent) = self.all[place].overall_parent.filter(|&parent| parent < self.on_assembly) else { return };
        for (other, ranked) in self.all.iter_mut().enumerate() {
            if other == parent || ranked.overall_parent == Some(parent) {
                ranked.overall_parent = Some(place);
            }
        }
        self.all[place].overall_parent = None;
    }
}
