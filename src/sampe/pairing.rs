//! Chooses the occurrences of two mates that make the best pair, and adjusts their qualities.

use std::f64::consts::FRAC_1_SQRT_2;

use super::insert_size::InsertSize;
use crate::align::hits::Hit;
use crate::fm::genome::NOWHERE;
use crate::samse::placement::Placement;
use crate::samse::quality::RIVAL_PENALTIES;
use crate::seq::batch::Read;
use crate::support::c_math::{erfc, phred, truncate};

/// One place where a mate could be. Sorts in bwa's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    pub position: u64,
    /// The hit's number, the strand and the mate, from the top bits down.
    details: u64,
}

impl Occurrence {
    pub fn new(position: u64, hit: usize, reverse: bool, mate: usize) -> Self {
        Occurrence { position, details: (hit as u64) << 2 | u64::from(reverse) << 1 | mate as u64 }
    }

    fn hit(self) -> usize {
        (self.details >> 2) as usize
    }

    fn reverse(self) -> bool {
        self.details & 2 != 0
    }

    fn mate(self) -> usize {
        (self.details & 1) as usize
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

/// The best pair so far and its rivals. A rank is a score above 32 bits of tie-breaker.
struct Contest {
    winner: Option<[Occurrence; 2]>,
    best: u64,
    runner_up: u64,
    equals: u32,
    rivals: u32,
}

impl Contest {
    fn enter(&mut self, rank: u64, pair: [Occurrence; 2]) {
        match (rank >> 32).cmp(&(self.best >> 32)) {
            std::cmp::Ordering::Equal => self.equals += 1,
            std::cmp::Ordering::Less => (self.rivals, self.equals) = (self.rivals + self.equals, 1),
            std::cmp::Ordering::Greater => self.rivals += 1,
        }
        self.runner_up = self.runner_up.min(rank.max(self.best));
        if rank < self.best {
            self.best = rank;
            self.winner = Some(pair);
        }
    }

    /// The most that a mate moved to the winning pair can be trusted.
    fn quality(&self, mismatch_penalty: i32) -> u64 {
        let lead = (self.runner_up >> 32) - (self.best >> 32);
        match self.equals {
            1 if self.runner_up == u64::MAX => 29,
            1 if lead > mismatch_penalty as u64 * 10 => 23,
            1 => (lead / 2).saturating_sub(RIVAL_PENALTIES[self.rivals.min(255) as usize].into()),
            _ => 0,
        }
    }
}

pub struct Pairing {
    pub insert_size: InsertSize,
    /// `-a`.
    pub max_insert: u64,
    pub mismatch_penalty: i32,
}

impl Pairing {
    /// What an insert of this size adds to a pair's score, if it is allowed.
    fn cost(&self, size: u64) -> Option<i32> {
        match self.insert_size {
            InsertSize::Known(known) if size <= known.longest => Some(truncate(
                phred(0.5 * erfc(FRAC_1_SQRT_2 * (size as f64 - known.mean).abs() / known.deviation)) + 0.499,
            )),
            InsertSize::Unknown if size <= self.max_insert => Some(0),
            _ => None,
        }
    }

    fn hold_contest(&self, reads: &[Read; 2], hits: [&[Hit]; 2], occurrences: &mut [Occurrence]) -> Contest {
        let shortest = reads[0].codes.len().max(reads[1].codes.len()) as u64;
        let mut contest = Contest { winner: None, best: u64::MAX, runner_up: u64::MAX, equals: 0, rivals: 0 };
        // A reverse occurrence is tried with its mate's last two forward ones only.
        let mut recent = [[None::<Occurrence>; 2]; 2];
        occurrences.sort_unstable();
        for &right in occurrences.iter().take_while(|occurrence| occurrence.position != NOWHERE) {
            if !right.reverse() {
                recent[right.mate()] = [Some(right), recent[right.mate()][0]];
                continue;
            }
            for left in recent[1 - right.mate()].into_iter().flatten().filter(|left| left.position < right.position) {
                let size = right.position + reads[right.mate()].length as u64 - left.position;
                if let Some(cost) = (size >= shortest).then(|| self.cost(size)).flatten() {
                    let scores = hits[left.mate()][left.hit()].score + hits[right.mate()][right.hit()].score;
                    let rank = u64::from((scores * 10).wrapping_add(cost) as u32) << 32
                        | mix(left.position << 32 | right.position) & 0xffff_ffff;
                    contest.enter(rank, if left.mate() == 0 { [left, right] } else { [right, left] });
                }
            }
        }
        contest
    }

    /// Moves the mates to their best pair, if they have one.
    pub fn pair(
        &self,
        reads: &[Read; 2],
        hits: [&[Hit]; 2],
        occurrences: &mut [Occurrence],
        placements: &mut [Placement; 2],
    ) {
        let contest = self.hold_contest(reads, hits, occurrences);
        let Some(winner) = contest.winner else { return };
        let moved = [0, 1].map(|mate| {
            (placements[mate].site.position, placements[mate].site.reverse)
                != (winner[mate].position, winner[mate].reverse())
        });
        let limit = contest.quality(self.mismatch_penalty);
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
                site.position = winner[mate].position;
                site.reverse = winner[mate].reverse();
                site.mismatches = hit.mismatches;
                site.opens = hit.opens;
                site.extensions = hit.extensions;
                placement.single_end_quality = 0;
            }
        }
    }
}
