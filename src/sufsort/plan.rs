//! How a text is cut into blocks: pure functions of its length, its bucket counts and the budget.

use std::ops::{Range, RangeInclusive};

use super::alphabet::Alphabet;
use super::cover::{Cover, sample_count};
use crate::gpu::pairs::MAX_PAIRS;
use crate::gpu::shared_struct;

/// The most symbols in a text or a set. Both devices keep a position in 40 bits.
pub const MAX_SYMBOLS: u64 = 1 << 40;
/// Strings up to this length are compared to their ends.
const SHORT_STRING: u64 = 1024;
const MAX_PERIOD: u64 = 1 << 19;

/// A comparison may read a period and two words past the end of a text, which its padding must hold. In a set it stops
/// at the last end marker.
pub fn longest_period<A: Alphabet>() -> u64 {
    if A::HAS_END_MARKERS { MAX_PERIOD } else { MAX_PERIOD.min((A::PADDING_WORDS as u64 - 3) * A::PER_WORD) }
}

pub fn periods() -> impl Iterator<Item = u64> {
    (6..=MAX_PERIOD.ilog2()).map(|bits| 1 << bits)
}

/// A sorter's memory, in bytes, and the periods that it can use.
pub struct SortCosts {
    pub fixed: u64,
    pub per_block_suffix: u64,
    pub per_sample: u64,
    pub periods: RangeInclusive<u64>,
    /// The most suffixes that it can sort at once, which bounds the sample.
    pub most_suffixes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The period of the difference cover.
    pub period: u64,
    /// The most suffixes in a block. The whole sample is sorted as one block.
    pub capacity: u64,
    /// Whether there is a sample. A set whose strings all end within a period needs none.
    pub covered: bool,
}

/// Each block costs a scan of the text, so there are a few dozen at most if memory allows. There are several even
/// if one would fit, so that writing overlaps sorting.
pub fn wanted_capacity(length: u64) -> u64 {
    (length / 8).clamp(1 << 22, 1 << 27).max(length / 48).min(length).clamp(64, MAX_PAIRS)
}

/// The memory that a sort needs.
#[derive(Clone, Copy, Default)]
pub struct MemoryNeed {
    pub least: u64,
    /// With less, blocks are so many and the period so long that repeats take many times as long.
    pub practical: u64,
}

impl MemoryNeed {
    pub fn of(length: u64, longest: u64, costs: &SortCosts) -> MemoryNeed {
        let least = Plan::new(length, longest, 0, costs).err().unwrap_or(0);
        let half = wanted_capacity(length).div_ceil(2);
        let is_practical = |budget| {
            let plan = Plan::new(length, longest, budget, costs);
            plan.is_ok_and(|plan| plan.capacity >= half && (plan.period <= 4 * best_period(length, longest, costs)))
        };
        let step = |budget: &u64| Some(budget + budget / 64 + 1);
        let practical = std::iter::successors(Some(least), step).find(|&budget| is_practical(budget));
        MemoryNeed { least, practical: practical.expect("the best plan is practical") }
    }

    pub fn plus(self, bytes: u64) -> MemoryNeed {
        MemoryNeed { least: self.least + bytes, practical: self.practical + bytes }
    }
}

fn best_period(length: u64, longest: u64, costs: &SortCosts) -> u64 {
    Plan::new(length, longest, u64::MAX, costs).map_or(MAX_PERIOD, |plan| plan.period)
}

impl Plan {
    /// The plan for a text of `length` symbols whose longest suffix has `longest`. The error is the least budget that
    /// would have a plan.
    pub fn new(length: u64, longest: u64, budget: u64, costs: &SortCosts) -> Result<Plan, u64> {
        let wanted = wanted_capacity(length);
        let mut least = u64::MAX;
        let mut fallback = None;
        // A short period settles long repeats sooner, and a long one has a smaller sample.
        let covered = longest > SHORT_STRING || longest >= length;
        for period in periods().filter(|period| costs.periods.contains(period) && (covered || *period >= longest)) {
            let samples = if covered { sample_count(period, length) } else { 0 };
            let fixed = costs.fixed + samples * costs.per_sample + Cover::bytes_for(period);
            // The smallest useful block holds the sample, and keeps the scans of the text to about 4,096.
            let smallest = samples.max(wanted.min(1 << 12)).max(length >> 12);
            if smallest > costs.most_suffixes {
                continue;
            }
            least = least.min(fixed + smallest * costs.per_block_suffix);
            let room = budget.saturating_sub(fixed) / costs.per_block_suffix;
            if room >= smallest && samples <= wanted {
                return Ok(Plan { period, capacity: wanted.min(room), covered });
            } else if room >= smallest {
                fallback = Some(Plan { period, capacity: smallest, covered });
            }
        }
        fallback.ok_or(least)
    }
}

pub const NO_SPLITTER: u64 = u64::MAX;

shared_struct! {
    /// Which suffixes a block holds.
    pub struct Selection = "Selection" {
        pub first_bucket: u64,
        pub end_bucket: u64,
        /// Only suffixes from the one at this position on, in sorted order.
        pub lower: u64,
        /// Only suffixes before the one at this position.
        pub upper: u64,
        /// Only positions whose hash is at most this.
        pub hash_limit: u64,
        /// If not zero, only the positions of the difference cover.
        pub sample_only: u64,
    }
}

impl Selection {
    pub fn buckets(first_bucket: u64, end_bucket: u64) -> Selection {
        Selection {
            first_bucket,
            end_bucket,
            lower: NO_SPLITTER,
            upper: NO_SPLITTER,
            hash_limit: u64::MAX,
            sample_only: 0,
        }
    }

    pub fn sample() -> Selection {
        Selection { sample_only: 1, ..Selection::buckets(0, u32::MAX.into()) }
    }

    pub fn is_filtered(&self) -> bool {
        self.lower & self.upper & self.hash_limit != u64::MAX
    }
}

/// The buckets that are not empty, in order, each with its number of suffixes.
pub type BucketCounts = Vec<(u64, u64)>;

/// Neighbouring buckets that fit in one block, or one bucket that does not.
#[derive(Clone, Debug, PartialEq)]
pub struct BucketRange {
    /// It includes the empty buckets up to the next range.
    pub buckets: Range<u64>,
    pub suffixes: u64,
    /// The suffixes in earlier ranges.
    pub before: u64,
}

pub fn ranges(counts: &[(u64, u64)], capacity: u64) -> Vec<BucketRange> {
    let mut ranges = Vec::<BucketRange>::new();
    let mut before = 0;
    for &(bucket, suffixes) in counts {
        match ranges.last_mut() {
            Some(range) if range.suffixes + suffixes <= capacity => range.suffixes += suffixes,
            last => {
                last.into_iter().for_each(|range| range.buckets.end = bucket);
                ranges.push(BucketRange { buckets: bucket..u32::MAX.into(), suffixes, before });
            }
        }
        before += suffixes;
    }
    ranges
}

/// The ranges of some `buckets` alone.
pub fn ranges_within(counts: &[(u64, u64)], buckets: Range<u64>, capacity: u64) -> Vec<BucketRange> {
    let [start, end] = [buckets.start, buckets.end].map(|bucket| counts.partition_point(|count| count.0 < bucket));
    let mut ranges = ranges(&counts[start..end], capacity);
    ranges.last_mut().into_iter().for_each(|last| last.buckets.end = buckets.end);
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seq::packed::MAX_LENGTH;

    #[test]
    fn a_plan_fits_its_budget_and_a_refusal_names_the_least() {
        let costs = SortCosts {
            fixed: 1000,
            per_block_suffix: 55,
            per_sample: 4,
            periods: 0..=MAX_PERIOD,
            most_suffixes: MAX_PAIRS,
        };
        for length in [1, 100, 50_000, 126_000_000, 6_200_000_000, 32_000_000_000, MAX_LENGTH] {
            let least = Plan::new(length, length, 0, &costs).unwrap_err();
            assert_eq!(Plan::new(length, length, least - 1, &costs).unwrap_err(), least);
            for budget in [least, least * 2, least * 10, u64::MAX] {
                let plan = Plan::new(length, length, budget, &costs).unwrap();
                let samples = sample_count(plan.period, length);
                assert!(samples <= plan.capacity && plan.capacity <= MAX_PAIRS);
                assert!(1000 + samples * 4 + plan.capacity * 55 <= budget);
            }
        }
    }

    #[test]
    fn an_oversized_bucket_stands_alone() {
        let range = |buckets, suffixes, before| BucketRange { buckets, suffixes, before };
        assert_eq!(
            ranges(&[(1, 3), (3, 4), (4, 20), (5, 1)], 7),
            [range(1..4, 7, 0), range(4..5, 20, 7), range(5..u32::MAX.into(), 1, 27)]
        );
    }
}
