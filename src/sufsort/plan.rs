//! How a text is cut into blocks: pure functions of its length, its bucket counts and the budget.

use super::cover::sample_count;
use crate::gpu::pairs::MAX_PAIRS;
use crate::gpu::shared_struct;
use crate::seq::packed::PADDING_WORDS;

/// Strings up to this length are compared to their ends.
const SHORT_STRING: u64 = 1024;
const MAX_PERIOD: u64 = 1 << 19;
const _: () = assert!(MAX_PERIOD / 32 + 2 < PADDING_WORDS as u64);

pub fn periods() -> impl Iterator<Item = u64> {
    (6..=MAX_PERIOD.ilog2()).map(|bits| 1 << bits)
}

/// A sorter's memory, in bytes, and the shortest period that pays for its sample.
pub struct Costs {
    pub fixed: u64,
    pub per_block_suffix: u64,
    pub per_sample: u64,
    pub shortest_period: u64,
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

/// The memory that a sort can do with.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub least: u64,
    /// With less, blocks are so many and the period so long that repeats take many times as long.
    pub practical: u64,
}

impl Need {
    pub fn of(length: u64, longest: u64, costs: &Costs) -> Need {
        let least = Plan::new(length, longest, 0, costs).err().unwrap_or(0);
        let half = wanted_capacity(length).div_ceil(2);
        let is_practical = |budget| {
            let plan = Plan::new(length, longest, budget, costs);
            plan.is_ok_and(|plan| plan.capacity >= half && (plan.period <= 4 * best_period(length, longest, costs)))
        };
        let step = |budget: &u64| Some(budget + budget / 64 + 1);
        let practical = std::iter::successors(Some(least), step).find(|&budget| is_practical(budget));
        Need { least, practical: practical.expect("the best plan is practical") }
    }

    pub fn plus(self, bytes: u64) -> Need {
        Need { least: self.least + bytes, practical: self.practical + bytes }
    }
}

fn best_period(length: u64, longest: u64, costs: &Costs) -> u64 {
    Plan::new(length, longest, u64::MAX, costs).map_or(MAX_PERIOD, |plan| plan.period)
}

impl Plan {
    /// The plan for `length` symbols whose longest suffix has `longest`, or the least budget that has one.
    pub fn new(length: u64, longest: u64, budget: u64, costs: &Costs) -> Result<Plan, u64> {
        let wanted = wanted_capacity(length);
        let mut least = u64::MAX;
        let mut fallback = None;
        // A short period settles long repeats sooner, and a long one has a smaller sample.
        let covered = longest > SHORT_STRING || longest >= length;
        for period in periods().filter(|&period| period >= costs.shortest_period && (covered || period >= longest)) {
            let samples = if covered { sample_count(period, length) } else { 0 };
            let fixed = costs.fixed + samples * costs.per_sample + period * 9;
            let smallest = samples.max(wanted.min(1 << 12)).max(length >> 12);
            if smallest > MAX_PAIRS {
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
        pub keep: u64,
        /// If not zero, only the positions of the difference cover.
        pub sample_only: u64,
    }
}

impl Selection {
    pub fn buckets(first_bucket: u64, end_bucket: u64) -> Selection {
        Selection { first_bucket, end_bucket, lower: NO_SPLITTER, upper: NO_SPLITTER, keep: u64::MAX, sample_only: 0 }
    }

    pub fn sample() -> Selection {
        Selection { sample_only: 1, ..Selection::buckets(0, u32::MAX.into()) }
    }

    pub fn is_filtered(&self) -> bool {
        self.lower & self.upper & self.keep != u64::MAX
    }
}

/// The buckets that are not empty, in order, each with its number of suffixes.
pub type Counts = Vec<(u64, u64)>;

/// Neighbouring buckets that fit in one block, or one bucket that does not.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// Reaches up to the next run.
    pub buckets: std::ops::Range<u64>,
    pub suffixes: u64,
    /// The suffixes in earlier runs.
    pub before: u64,
}

pub fn runs(counts: &[(u64, u64)], capacity: u64) -> Vec<Run> {
    let mut runs = Vec::<Run>::new();
    let mut before = 0;
    for &(bucket, suffixes) in counts {
        match runs.last_mut() {
            Some(run) if run.suffixes + suffixes <= capacity => run.suffixes += suffixes,
            last => {
                last.into_iter().for_each(|run| run.buckets.end = bucket);
                runs.push(Run { buckets: bucket..u32::MAX.into(), suffixes, before });
            }
        }
        before += suffixes;
    }
    runs
}

/// The runs of some `buckets` alone.
pub fn runs_within(counts: &[(u64, u64)], buckets: std::ops::Range<u64>, capacity: u64) -> Vec<Run> {
    let [start, end] = [buckets.start, buckets.end].map(|bucket| counts.partition_point(|count| count.0 < bucket));
    let mut runs = runs(&counts[start..end], capacity);
    runs.last_mut().into_iter().for_each(|last| last.buckets.end = buckets.end);
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seq::packed::MAX_LENGTH;

    #[test]
    fn a_plan_fits_its_budget_and_a_refusal_names_the_least() {
        let costs = Costs { fixed: 1000, per_block_suffix: 55, per_sample: 4, shortest_period: 0 };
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
        let run = |buckets, suffixes, before| Run { buckets, suffixes, before };
        assert_eq!(
            runs(&[(1, 3), (3, 4), (4, 20), (5, 1)], 7),
            [run(1..4, 7, 0), run(4..5, 20, 7), run(5..u32::MAX.into(), 1, 27)]
        );
    }
}
