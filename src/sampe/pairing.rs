//! Chooses the occurrences of two mates that make the best pair, and adjusts their qualities.

use std::f64::consts::FRAC_1_SQRT_2;

use super::insert_size::InsertEstimate;
use crate::align::hits::Hit;
use crate::fm::genome::NOWHERE;
use crate::samse::placement::Placement;
use crate::samse::quality::HIT_COUNT_PENALTIES;
use crate::seq::batch::Read;
use crate::seq::packed::MAX_LENGTH;
use crate::support::bit_length;
use crate::support::c_math::{erfc, phred, truncate};

/// The bits of an occurrence below its position, which is in one strand of the longest text.
const DETAIL_BITS: u32 = (MAX_LENGTH / 2).leading_zeros() + 1;
/// The most hits of a read that is paired.
pub const MAX_HITS: usize = 1 << (DETAIL_BITS - 2);

/// One place where a mate could be: the position, the hit's number, the strand and the mate, from the top bits down.
/// Sorts in bwa's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MateOccurrence(u64);

impl MateOccurrence {
    #[inline]
    pub fn new(position: u64, hit: usize, reverse: bool, mate: usize) -> Option<Self> {
        let details = (hit as u64) << 2 | u64::from(reverse) << 1 | mate as u64;
        (position != NOWHERE).then_some(MateOccurrence(position << DETAIL_BITS | details))
    }

    fn position(self) -> u64 {
        self.0 >> DETAIL_BITS
    }

    fn hit(self) -> usize {
        (self.0 >> 2) as usize % MAX_HITS
    }

    fn reverse(self) -> bool {
        self.0 & 2 != 0
    }

    fn mate(self) -> usize {
        (self.0 & 1) as usize
    }
}

/// Thomas Wang's 64-bit mix, with which bwa breaks ties between pairs.
fn mix(key: u64) -> u64 {
    let fold = |key: u64, left: u32, right: u32| {
        let key = key.wrapping_add(!(key << left));
        key ^ key >> right
    };
    let key = fold(fold(key, 32, 22), 13, 8).wrapping_mul(9);
    fold(key ^ key >> 15, 27, 31)
}

/// The best pair so far, and the counts of equally good and of worse ones. A rank has the score in its high 32 bits and a hash
/// that breaks ties in its low ones.
struct BestPairs {
    winner: Option<[MateOccurrence; 2]>,
    best: u64,
    second_best: u64,
    ties: u32,
    suboptimal: u32,
}

impl BestPairs {
    fn add(&mut self, rank: u64, pair: [MateOccurrence; 2]) {
        match (rank >> 32).cmp(&(self.best >> 32)) {
            std::cmp::Ordering::Equal => self.ties += 1,
            std::cmp::Ordering::Less => (self.suboptimal, self.ties) = (self.suboptimal + self.ties, 1),
            std::cmp::Ordering::Greater => self.suboptimal += 1,
        }
        self.second_best = self.second_best.min(rank.max(self.best));
        if rank < self.best {
            self.best = rank;
            self.winner = Some(pair);
        }
    }

    /// The highest MAPQ for a mate that is moved to the best pair.
    fn quality(&self, mismatch_penalty: i32) -> u64 {
        let lead = (self.second_best >> 32) - (self.best >> 32);
        match self.ties {
            1 if self.second_best == u64::MAX => 29,
            1 if lead > mismatch_penalty as u64 * 10 => 23,
            1 => (lead / 2).saturating_sub(HIT_COUNT_PENALTIES[self.suboptimal.min(255) as usize].into()),
            _ => 0,
        }
    }
}

pub struct PairFinder {
    insert_size: InsertEstimate,
    /// The longest insert that is allowed, plus one.
    too_long: u64,
    mismatch_penalty: i32,
    /// A cache of insert sizes with their costs, for the mates in a tandem repeat meet at a few sizes thousands of times.
    costs: [(u64, i32); 1024],
    /// A hash table of stretches of the reference, with a bit for each strand of each mate that occurs there.
    stretches: Vec<u8>,
    pub occurrences: Vec<MateOccurrence>,
}

impl PairFinder {
    /// `max_insert` is `-a`.
    pub fn new(insert_size: InsertEstimate, max_insert: u64, mismatch_penalty: i32) -> PairFinder {
        let too_long = match insert_size {
            InsertEstimate::Known(known) => known.longest.saturating_add(1),
            InsertEstimate::Unknown => max_insert.saturating_add(1),
            InsertEstimate::TooShort => 0,
        };
        let (stretches, occurrences) = Default::default();
        PairFinder { insert_size, too_long, mismatch_penalty, costs: [(u64::MAX, 0); _], stretches, occurrences }
    }

    /// Drops the occurrences with no mate within an insert's length, as most copies of a repeat are, so that they need not be sorted.
    /// That cannot change the result: dropping one exposes only earlier forward occurrences, which are further from any reverse one.
    fn drop_unpairable(&mut self) {
        let PairFinder { stretches, occurrences, .. } = self;
        stretches.clear();
        stretches.resize((4 * occurrences.len()).next_power_of_two(), 0);
        let (last, stretch_bits) = (stretches.len() - 1, bit_length(self.too_long).min(63));
        let stretch = |occurrence: MateOccurrence| (occurrence.position() >> stretch_bits) as usize;
        occurrences.iter().for_each(|&own| stretches[stretch(own) & last] |= 1 << (own.0 & 3));
        // `retain` would branch on each.
        let mut kept = 0;
        for index in 0..occurrences.len() {
            let own = occurrences[index];
            let facing = (stretch(own) + 1).wrapping_sub(2 * usize::from(own.reverse()));
            let near = stretches[stretch(own) & last] | stretches[facing & last];
            occurrences[kept] = own;
            kept += usize::from(near >> (!own.0 & 3) & 1);
        }
        occurrences.truncate(kept);
    }

    /// What an insert of this size adds to a pair's score.
    fn cost(&mut self, size: u64) -> i32 {
        let InsertEstimate::Known(known) = self.insert_size else { return 0 };
        let slot = &mut self.costs[size as usize % self.costs.len()];
        if slot.0 != size {
            let deviations = FRAC_1_SQRT_2 * (size as f64 - known.mean).abs() / known.deviation;
            *slot = (size, truncate(phred(0.5 * erfc(deviations)) + 0.499));
        }
        slot.1
    }

    fn score_pairs(&mut self, reads: &[Read; 2], hits: [&[Hit]; 2]) -> BestPairs {
        let sizes = reads[0].codes.len().max(reads[1].codes.len()) as u64..self.too_long;
        let mut pairs = BestPairs { winner: None, best: u64::MAX, second_best: u64::MAX, ties: 0, suboptimal: 0 };
        // A reverse occurrence is tried with its mate's last two forward ones only.
        let mut recent = [[MateOccurrence(u64::MAX); 2]; 2];
        if self.occurrences.len() > 4 {
            self.drop_unpairable();
        }
        self.occurrences.sort_unstable();
        for index in 0..self.occurrences.len() {
            let right = self.occurrences[index];
            if !right.reverse() {
                recent[right.mate()] = [right, recent[right.mate()][0]];
                continue;
            }
            for left in recent[1 - right.mate()] {
                let size = (right.position() + reads[right.mate()].length as u64).wrapping_sub(left.position());
                if sizes.contains(&size) && left.position() < right.position() {
                    let scores = hits[left.mate()][left.hit()].score + hits[right.mate()][right.hit()].score;
                    let rank = u64::from((scores * 10).wrapping_add(self.cost(size)) as u32) << 32
                        | mix(left.position() << 32 | right.position()) & 0xffff_ffff;
                    pairs.add(rank, if left.mate() == 0 { [left, right] } else { [right, left] });
                }
            }
        }
        pairs
    }

    /// Moves the mates to their best pair among the `occurrences`, if they have one.
    pub fn pair(&mut self, reads: &[Read; 2], hits: [&[Hit]; 2], placements: &mut [Placement; 2]) {
        let pairs = self.score_pairs(reads, hits);
        let Some(winner) = pairs.winner else { return };
        let moved = [0, 1].map(|mate| {
            (placements[mate].site.position, placements[mate].site.reverse)
                != (winner[mate].position(), winner[mate].reverse())
        });
        let limit = pairs.quality(self.mismatch_penalty);
        let old = placements.each_ref().map(|placement| u64::from(placement.quality));
        for (mate, placement) in placements.iter_mut().enumerate() {
            let own = old[mate];
            let other = old[1 - mate];
            let quality = match (moved[mate], moved[1 - mate]) {
                (false, false) if own == 0 => other.min(limit + 7),
                (false, false) if other > 0 => (own + other).min(60),
                (false, _) => own,
                (true, false) => other.min(limit),
                (true, true) => limit.saturating_sub(20),
            };
            // Huge penalties give more than 255, which wraps in bwa.
            placement.quality = quality as u8;
            placement.properly_paired = true;
            if moved[mate] {
                // As in bwa, the shift stays that of the hit chosen first.
                let site = &mut placement.site;
                let hit = &hits[mate][winner[mate].hit()];
                site.position = winner[mate].position();
                site.reverse = winner[mate].reverse();
                site.mismatches = hit.mismatches;
                site.opens = hit.opens;
                site.extensions = hit.extensions;
                placement.single_end_quality = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    #[test]
    fn only_unpairable_occurrences_are_dropped() {
        let mut random = Random(7);
        for (max_insert, bases) in [(0, 50), (255, 20_000), (256, 20_000), (500, 1 << 22), (u64::MAX, 1 << 30)] {
            let mut draw = |_| MateOccurrence::new(random.below(bases) as u64, 0, random.one_in(2), random.below(2));
            let all: Vec<_> = (0..400).filter_map(&mut draw).collect();
            let mut pairing = PairFinder::new(InsertEstimate::Unknown, max_insert, 3);
            pairing.occurrences.clone_from(&all);
            pairing.drop_unpairable();
            for left in all.iter().filter(|left| !left.reverse()) {
                for right in all.iter().filter(|right| right.reverse() && right.mate() != left.mate()) {
                    if right.position().checked_sub(left.position()).is_some_and(|gap| gap <= max_insert) {
                        assert!(pairing.occurrences.contains(left) && pairing.occurrences.contains(right));
                    }
                }
            }
            assert!(max_insert != 500 || pairing.occurrences.len() < 100);
        }
    }
}
