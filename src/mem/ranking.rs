//! Sorts a read's regions by score and marks each as primary or secondary, with the results of bwa's
//! `mem_mark_primary_se` and `mem_reorder_primary5`.
//!
//! A region is secondary to the best primary region that it overlaps significantly on the read. That is its parent. If
//! there are regions on ALT contigs, the others are marked a second time without them.

use std::cmp::Reverse;

use super::options::switch;
use super::region::{MemContext, Region};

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

/// A region with its marks.
#[derive(Clone, Copy)]
pub struct Ranked {
    pub region: Region,
    pub is_alt: bool,
    /// The place of its parent. For a region on the primary assembly, ALT regions are left out of this.
    pub parent: Option<usize>,
    /// The place of its parent among all regions. XA tags go by this.
    pub overall_parent: Option<usize>,
    /// The best score of the regions that are secondary to it, and the number of them that score nearly as much as it
    /// does.
    pub suboptimal_score: i32,
    pub near_ties: i32,
    /// The score of `overall_parent` if that is on an ALT contig and this region is not, and otherwise 0.
    pub alt_score: i32,
}

/// The score, whether the contig is ALT, the hash that breaks ties, and the region's place in the input.
type SortKey = (Reverse<i32>, bool, u64, usize);

/// A read's regions, those on the primary assembly first.
#[derive(Default)]
pub struct Ranking {
    pub all: Vec<Ranked>,
    /// The number of regions on the primary assembly.
    pub on_assembly: usize,
    order: Vec<SortKey>,
    places: Vec<usize>,
}

impl Ranking {
    /// With the caller's copy of the region. `all` is doubled while ALT regions are set apart.
    pub const BYTES_PER_REGION: usize =
        size_of::<Region>() + 2 * size_of::<Ranked>() + size_of::<SortKey>() + size_of::<usize>();

    /// Finds the parents of the first `count` regions among themselves.
    fn mark(&mut self, context: &MemContext, count: usize) {
        let parameters = &context.parameters;
        let primaries = &mut self.places;
        primaries.clear();
        for place in 0..count {
            let Ranked { region, is_alt, .. } = self.all[place];
            let overlaps = |&other: &usize| {
                parameters.significant_overlap(self.all[other].region.query(), region.query()).is_some()
            };
            let parent = primaries.iter().copied().find(overlaps);
            self.all[place].parent = parent;
            self.all[place].suboptimal_score = 0;
            let Some(parent) = parent.map(|parent| &mut self.all[parent]) else {
                primaries.push(place);
                continue;
            };
            parent.suboptimal_score = parent.suboptimal_score.max(region.score);
            let is_close = parent.region.score - region.score <= parameters.scoring.one_difference();
            parent.near_ties += i32::from(is_close && (parent.is_alt || !is_alt));
        }
    }

    /// Moves the ALT regions to the end, and marks the others again without them.
    fn set_alts_apart(&mut self, context: &MemContext) {
        let count = self.all.len();
        let mut next = [0, self.on_assembly];
        self.places.clear();
        for ranked in &self.all {
            self.places.push(next[usize::from(ranked.is_alt)]);
            next[usize::from(ranked.is_alt)] += 1;
        }
        self.all.extend_from_within(..);
        for (old, &new) in self.places.iter().enumerate() {
            let ranked = self.all[count + old];
            let shadow =
                ranked.parent.map(|parent| &self.all[count + parent]).filter(|parent| parent.is_alt && !ranked.is_alt);
            self.all[new] = Ranked {
                overall_parent: ranked.parent.map(|parent| self.places[parent]),
                alt_score: shadow.map_or(0, |shadow| shadow.region.score),
                ..ranked
            };
        }
        self.all.truncate(count);
        self.mark(context, self.on_assembly);
    }

    /// The places of the primary regions on the assembly that score enough to be printed.
    pub fn printable(&self, context: &MemContext) -> impl Iterator<Item = usize> {
        let is_printable =
            |ranked: &Ranked| ranked.parent.is_none() && ranked.region.score >= context.parameters.min_score;
        (0..self.on_assembly).filter(move |&place| is_printable(&self.all[place]))
    }

    /// For `-5`: moves the printable region that starts first on the read to the front, which makes it the primary
    /// record.
    fn put_five_prime_first(&mut self, context: &MemContext) {
        let Some(first @ 1..) = self.printable(context).min_by_key(|&place| self.all[place].region.query_start) else {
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

    /// Ranks the `regions` of the read to which bwa gives this `number`.
    pub fn rank(&mut self, context: &MemContext, regions: &[Region], number: u64) {
        let key = |(place, region): (usize, &Region)| {
            (Reverse(region.score), context.is_alt(region), tie_breaker(number + place as u64), place)
        };
        self.order.clear();
        self.order.extend(regions.iter().enumerate().map(key));
        self.order.sort_unstable();
        self.all.clear();
        self.all.extend(self.order.iter().map(|&(_, is_alt, _, place)| Ranked {
            region: regions[place],
            is_alt,
            parent: None,
            overall_parent: None,
            suboptimal_score: 0,
            near_ties: 0,
            alt_score: 0,
        }));
        self.on_assembly = self.all.iter().filter(|ranked| !ranked.is_alt).count();
        self.mark(context, regions.len());
        if self.on_assembly < regions.len() {
            self.set_alts_apart(context);
        } else {
            self.all.iter_mut().for_each(|ranked| ranked.overall_parent = ranked.parent);
        }
        if context.parameters.has(switch::FIVE_PRIME_FIRST) {
            self.put_five_prime_first(context);
        }
    }

    /// Makes the region at `place`, which pairing chose, the parent of its former parent and of its siblings. They are
    /// then listed in its XA tag.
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
