//! Chooses the member to keep in each set of duplicates, from ends that come set by set.

use std::cmp::Reverse;

use super::batch::Verdict;
use super::clusters::{MOST_CLUSTERS, optical_duplicates};
use super::slots::VerdictSlots;
use crate::records::ends::{Cluster, ReadEnds};
use crate::records::tally::SetSizes;

/// The most that one set takes: its clusters for either strand of read 1, and the search among them.
pub const OPEN_SET_BYTES: u64 = 3 * (MOST_CLUSTERS * size_of::<Cluster>()) as u64;

/// A set of which more members may come.
struct OpenSet {
    best: ReadEnds,
    size: u64,
    /// Filled only once there is a second member, and only up to one more than are searched.
    clusters: [Vec<Cluster>; 2],
}

impl OpenSet {
    fn note_cluster(&mut self, member: &ReadEnds) {
        let clusters = &mut self.clusters[usize::from(member.is_read_1_reverse)];
        if member.key.has_two_ends() && clusters.len() <= MOST_CLUSTERS {
            clusters.push(member.cluster);
        }
    }

    /// Returns whichever of `member` and the best so far loses.
    fn add(&mut self, member: ReadEnds) -> ReadEnds {
        if self.size == 1 {
            self.note_cluster(&{ self.best });
        }
        self.note_cluster(&member);
        self.size += 1;
        let merit = |own: &ReadEnds| {
            (own.outranks_single_reads != 0 && !own.key.has_two_ends(), own.score, Reverse(own.cluster))
        };
        if merit(&member) > merit(&self.best) { std::mem::replace(&mut self.best, member) } else { member }
    }
}

pub struct SetJudge {
    optical_distance: u32,
    /// The sets whose keys have the current hash, of which there is nearly always one.
    open: Vec<OpenSet>,
    hash: u64,
    verdicts: VerdictSlots,
    sizes: SetSizes,
}

impl SetJudge {
    pub fn new(optical_distance: u32, verdicts: VerdictSlots) -> SetJudge {
        SetJudge { optical_distance, open: Vec::new(), hash: 0, verdicts, sizes: SetSizes::default() }
    }

    fn close_sets(&mut self) {
        for OpenSet { best, size, clusters } in self.open.drain(..).filter(|set| set.best.key.has_two_ends()) {
            let mut optical = 0;
            for mut clusters in clusters.into_iter().filter(|clusters| (2..=MOST_CLUSTERS).contains(&clusters.len())) {
                for cluster in optical_duplicates(&mut clusters, &best.cluster, self.optical_distance) {
                    self.verdicts.raise(cluster.verdict_slot, Verdict::Optical);
                    optical += 1;
                }
            }
            *self.sizes.entry((size, optical)).or_default() += 1;
        }
    }

    /// Takes the next block of ends in the order of their hashes.
    pub fn add(&mut self, block: &[u8]) {
        for member in ReadEnds::all_in(block) {
            let hash = member.key.hash();
            if std::mem::replace(&mut self.hash, hash) != hash {
                self.close_sets();
            }
            match self.open.iter_mut().find(|set| set.best.key == member.key).map(|set| set.add(member)) {
                None => self.open.push(OpenSet { best: member, size: 1, clusters: Default::default() }),
                // Mates have no slot in a set of single reads.
                Some(loser) if loser.cluster.verdict_slot == 0 => {}
                Some(loser) => self.verdicts.raise(loser.cluster.verdict_slot, Verdict::Duplicate),
            }
        }
    }

    pub fn finish(mut self) -> (VerdictSlots, SetSizes) {
        self.close_sets();
        (self.verdicts, self.sizes)
    }
}
