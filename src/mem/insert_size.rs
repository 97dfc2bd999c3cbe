//! How far apart mates lie, in each of their four orientations, as estimated from one of bwa's batches.

use super::region::{Region, Setting};
use crate::fm::genome::Genome;
use crate::support::c_math::{erfc, nearest};

const LONGEST_SAMPLE: i64 = 10_000;
const LEAST_SAMPLES: usize = 10;
/// As bwa numbers them: FF, FR, RF and RR.
pub const FORWARD_REVERSE: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InsertSize {
    pub mean: f64,
    pub deviation: f64,
    /// The distances of a proper pair, inclusive.
    pub least: i32,
    pub most: i32,
}

/// For each orientation that is in use.
pub type InsertSizes = [Option<InsertSize>; 4];

impl InsertSize {
    /// From `-I`: the mean, and then optionally the deviation, the most and the least.
    pub fn given(numbers: &[f64]) -> InsertSize {
        let mean = numbers[0];
        let deviation = numbers.get(1).map_or(mean * 0.1, |&deviation| deviation);
        let most = nearest(numbers.get(2).map_or(mean + 4.0 * deviation, |&most| most));
        let least = numbers.get(3).map_or(nearest(mean - 4.0 * deviation).max(1), |&least| nearest(least));
        InsertSize { mean, deviation, least, most }
    }

    #[inline(always)]
    pub fn admits(&self, distance: i64) -> bool {
        (self.least.into()..=self.most.into()).contains(&distance)
    }

    /// What a distance adds to the score of a pair. It is never positive, and may be no number.
    pub fn bonus(&self, distance: i64, matched: i32) -> f64 {
        let deviations = ((distance as f64 - self.mean) / self.deviation).abs();
        0.721 * (2.0 * erfc(deviations * std::f64::consts::FRAC_1_SQRT_2)).ln() * f64::from(matched)
    }

    fn of_sorted(distances: &[u16]) -> InsertSize {
        let [lower, upper] =
            [0.25, 0.75].map(|share| f64::from(distances[nearest(share * distances.len() as f64) as usize]));
        let fences = |spans: f64| [lower - spans * (upper - lower), upper + spans * (upper - lower)].map(nearest);
        let [low, high] = fences(2.0);
        let usual = distances
            .iter()
            .filter(|&&distance| (low..=high).contains(&distance.into()))
            .map(|&distance| f64::from(distance));
        let count = usual.clone().count() as f64;
        let mean = usual.clone().sum::<f64>() / count;
        let deviation = (usual.map(|distance| (distance - mean) * (distance - mean)).sum::<f64>() / count).sqrt();
        let [least, most] = fences(3.0);
        let least = least.min(nearest(mean - 4.0 * deviation)).max(1);
        InsertSize { mean, deviation, least, most: most.max(nearest(mean + 4.0 * deviation)) }
    }
}

/// The orientation of two mates that start at these positions, and their distance.
#[inline(always)]
pub fn relation(genome: &Genome, first: i64, second: i64) -> (usize, i64) {
    let is_opposite = genome.is_reverse(first) != genome.is_reverse(second);
    let second = if is_opposite { genome.mirrored(second..second + 1).start } else { second };
    (usize::from(is_opposite) ^ if second > first { 0 } else { 3 }, (second - first).abs())
}

/// Whether two mates that start at these positions are a proper pair.
#[inline(always)]
pub fn fitting_orientation(genome: &Genome, sizes: &InsertSizes, first: i64, second: i64) -> Option<usize> {
    let (orientation, distance) = relation(genome, first, second);
    sizes[orientation].as_ref().filter(|size| size.admits(distance)).map(|_| orientation)
}

/// The distances of the pairs that are placed beyond doubt, by orientation.
#[derive(Default)]
pub struct Samples([Vec<u16>; 4]);

impl Samples {
    pub fn add(&mut self, setting: &Setting, mates: [&[Region]; 2]) {
        let rules = &setting.rules;
        let clear_best = |regions: &[Region]| {
            let (best, others) = regions.split_first()?;
            let rival = others.iter().find(|other| rules.rivalry(best.query(), other.query()).is_some());
            (f64::from(rival.map_or(rules.seed_score(), |rival| rival.score)) <= 0.8 * f64::from(best.score))
                .then_some(*best)
        };
        if let [Some(first), Some(second)] = mates.map(clear_best)
            && first.contig == second.contig
            && let (orientation, distance @ 1..=LONGEST_SAMPLE) = relation(&setting.genome, first.start, second.start)
        {
            self.0[orientation].push(distance as u16);
        }
    }

    pub fn append(&mut self, other: Samples) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| own.extend(other));
    }

    pub fn estimate(self) -> InsertSizes {
        let commonest = self.0.iter().map(Vec::len).fold(0, usize::max);
        self.0.map(|mut distances| {
            distances.sort_unstable();
            (distances.len() >= LEAST_SAMPLES && distances.len() as f64 >= commonest as f64 * 0.05)
                .then(|| InsertSize::of_sorted(&distances))
        })
    }
}
