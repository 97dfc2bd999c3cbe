//! The insert-size distribution of each of the four orientations of a pair.

use crate::fm::genome::Genome;
use crate::support::c_math::{erfc, nearest};

/// The number of FR. bwa numbers the orientations in the order FF, FR, RF and RR.
pub const FORWARD_REVERSE: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InsertSize {
    pub mean: f64,
    pub deviation: f64,
    /// The least and the greatest distance of a proper pair, inclusive.
    pub least: i32,
    pub most: i32,
}

/// One for each orientation that has an estimate.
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

    /// What a distance adds to the score of a pair: the logarithm of its two-sided tail probability, in units of the
    /// match score. It is never positive. With a deviation of 0 it can be NaN or minus infinity, as in bwa.
    pub fn bonus(&self, distance: i64, matched: i32) -> f64 {
        let deviations = ((distance as f64 - self.mean) / self.deviation).abs();
        0.721 * (2.0 * erfc(deviations * std::f64::consts::FRAC_1_SQRT_2)).ln() * f64::from(matched)
    }
}

/// The orientation of two mates that start at these positions, and their distance, as bwa's `mem_infer_dir` gives them.
#[inline(always)]
pub fn relation(genome: &Genome, first: i64, second: i64) -> (usize, i64) {
    let is_opposite = genome.is_reverse(first) != genome.is_reverse(second);
    let second = if is_opposite { genome.mirrored(second..second + 1).start } else { second };
    (usize::from(is_opposite) ^ if second > first { 0 } else { 3 }, (second - first).abs())
}

/// The orientation of two mates that start at these positions, if they are a proper pair.
#[inline(always)]
pub fn fitting_orientation(genome: &Genome, sizes: &InsertSizes, first: i64, second: i64) -> Option<usize> {
    let (orientation, distance) = relation(genome, first, second);
    sizes[orientation].as_ref().filter(|size| size.admits(distance)).map(|_| orientation)
}
