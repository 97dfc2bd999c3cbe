//! Finds the place of every suffix of one BWT among those of another, in walks that are many and short.
//!
//! A suffix's place is one step from its successor's, and the place of a string's end is known. So that a chromosome is
//! not one long chain, a walk also starts at each landmark. It searches the other BWT backwards until no suffix there
//! matches, and from then on it knows its place. The walk that comes from behind stops at that point.
//!
//! In a string that the other set has too, the search never ends. But if a stretch between two landmarks loses none of
//! the suffixes that match, it keeps their order, so its end's place follows from its start's without a walk.

use anyhow::Result;

use super::walks::{Landmarks, NO_LIMIT, PlacingWalk, SeekingWalk};

/// The walks of a merge on one device.
pub trait MergeWalker {
    fn seek(&mut self, walks: &mut [SeekingWalk]) -> Result<()>;
    /// Walks may go `limits[n]` steps past landmark n.
    fn place(&mut self, limits: &[u64], walks: &mut [PlacingWalk]) -> Result<()>;
}

/// A stretch from one landmark to the next, over which a place moves by a known amount.
#[derive(Clone, Copy)]
struct CopiedStretch {
    next_row: u64,
    steps: u64,
    shift: u64,
}

/// What is known of a merge's walks before any place is recorded.
pub struct WalkPlan {
    landmarks: Landmarks,
    /// The place of the strings' ends.
    end_rank: u64,
    /// The walks that start inside a string.
    inner: Vec<PlacingWalk>,
    limits: Vec<u64>,
    copied: Vec<Option<CopiedStretch>>,
}

impl WalkPlan {
    /// An upper bound of what a plan and its walks hold for each landmark.
    pub const BYTES_PER_LANDMARK: u64 = 256;

    pub fn new(
        walker: &mut dyn MergeWalker,
        landmarks: Landmarks,
        walked_rows: u64,
        other_rows: u64,
        end_rank: u64,
    ) -> Result<WalkPlan> {
        let count = landmarks.count_in(walked_rows) as usize;
        let (limits, copied) = (vec![NO_LIMIT; count], vec![None; count]);
        let mut plan = WalkPlan { landmarks, end_rank, inner: Vec::new(), limits, copied };
        let start = |number| SeekingWalk { row: landmarks.row(number), low: 0, high: other_rows, steps: 0 };
        let mut walks: Vec<_> = (0..count as u64).map(start).collect();
        walker.seek(&mut walks)?;
        walks.iter().enumerate().for_each(|(number, walk)| plan.start_where_found(number, walk));

        // A search that reached a landmark whose own search failed goes on for one more stretch.
        let is_open = |walk: &&SeekingWalk| {
            walk.low < walk.high && landmarks.number(walk.row).is_some_and(|number| plan.limits[number] == NO_LIMIT)
        };
        let arrivals: Vec<_> = walks.iter().filter(is_open).map(|&walk| SeekingWalk { steps: 0, ..walk }).collect();
        walks.clone_from(&arrivals);
        walker.seek(&mut walks)?;
        for (before, after) in arrivals.iter().zip(&walks) {
            let number = landmarks.number(before.row).expect("it arrived at a landmark");
            if landmarks.number(after.row).is_some() && after.high - after.low == before.high - before.low {
                let shift = after.low.wrapping_sub(before.low);
                plan.copied[number] = Some(CopiedStretch { next_row: after.row, steps: after.steps, shift });
                plan.limits[number] = 0;
            }
            plan.start_where_found(number, after);
        }
        Ok(plan)
    }

    /// Starts a walk where a search from landmark `number` has found its place, unless that is at the end of its stretch.
    fn start_where_found(&mut self, number: usize, walk: &SeekingWalk) {
        let landmarks = self.landmarks;
        if walk.low == walk.high && walk.row >= landmarks.strings && landmarks.number(walk.row).is_none() {
            self.limits[number] = walk.steps;
            self.inner.push(PlacingWalk { row: walk.row, rank: walk.low, limit: NO_LIMIT, steps: 0 });
        }
    }

    /// Has `walker` record every place, for so many strings `at_once`. Returns the number of rows that the walks passed.
    pub fn place_all(&self, walker: &mut dyn MergeWalker, at_once: u64) -> Result<u64> {
        let mut steps = 0;
        let mut walk_all = |mut walks: Vec<PlacingWalk>| -> Result<_> {
            walker.place(&self.limits, &mut walks)?;
            steps += walks.iter().map(|walk| walk.steps).sum::<u64>();
            // Only before a copied stretch does a walk stop at a landmark.
            walks.retain(|walk| self.landmarks.number(walk.row).is_some());
            Ok(walks)
        };
        let mut halted = Vec::new();
        let mut inner = self.inner.clone();
        let strings = self.landmarks.strings;

        for first in (0..strings).step_by(at_once as usize) {
            let start = |row| PlacingWalk { row, rank: self.end_rank, limit: NO_LIMIT, steps: 0 };
            let ends = (first..strings.min(first + at_once)).map(start);
            halted.extend(walk_all(ends.chain(std::mem::take(&mut inner)).collect())?);
        }
        let mut copies = Vec::new();
        while !halted.is_empty() {
            for walk in &mut halted {
                let number_of = |row| self.landmarks.number(row).expect("a stretch ends at a landmark");
                while let Some(CopiedStretch { next_row, steps, shift }) = self.copied[number_of(walk.row)] {
                    copies.push(PlacingWalk { limit: steps, steps: 0, ..*walk });
                    (walk.row, walk.rank) = (next_row, walk.rank.wrapping_add(shift));
                }
                (walk.limit, walk.steps) = (self.limits[number_of(walk.row)], 0);
            }
            halted = walk_all(halted)?;
        }
        walk_all(copies)?;
        Ok(steps)
    }
}
