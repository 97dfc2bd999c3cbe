//! bwa's estimate of the insert size from one batch of pairs.

use std::f64::consts::SQRT_2;

use crate::support::c_math::{erfc, truncate};

const MIN_PAIRS: usize = 20;
pub const MAX_SIZE: u64 = 100_000;

#[derive(Clone, Copy)]
pub struct InsertDistribution {
    pub mean: f64,
    pub deviation: f64,
    /// Past this, a pair is more likely a chimera than a long insert.
    pub longest: u64,
    pub chimera_rate: f64,
    pub pairs: usize,
}

#[derive(Clone, Copy)]
pub enum InsertEstimate {
    Known(InsertDistribution),
    /// Pairs are judged by `-a` alone.
    Unknown,
    /// The inserts are shorter than the longest read. bwa then pairs nothing.
    TooShort,
}

/// `sizes` are those of the confidently placed pairs.
pub fn estimate(
    mut sizes: Vec<u64>,
    longest_read: usize,
    least_chimera_rate: f64,
    genome_length: u64,
) -> InsertEstimate {
    if sizes.len() < MIN_PAIRS {
        return InsertEstimate::Unknown;
    }
    sizes.sort_unstable();
    let [lower, upper] = [0.25, 0.75].map(|share| sizes[(sizes.len() as f64 * share + 0.5) as usize] as f64);
    let least = truncate(lower - 2.0 * (upper - lower) + 0.499).max(longest_read as i32) as u64;
    let most = truncate(upper + 2.0 * (upper - lower) + 0.499) as u64;
    if least > most {
        return if most == 0 { InsertEstimate::Unknown } else { InsertEstimate::TooShort };
    }
    let usual = &sizes[sizes.partition_point(|&size| size < least)..sizes.partition_point(|&size| size <= most)];
    let mean = usual.iter().sum::<u64>() as f64 / usual.len() as f64;
    // bwa's sum of squares starts at -1.
    let squares = usual.iter().fold(-1.0, |sum, &size| sum + (size as f64 - mean) * (size as f64 - mean));
    let deviation = (squares / usual.len() as f64).sqrt();
    if deviation.is_nan() {
        return InsertEstimate::Unknown;
    }
    let mut sigmas = 1.0;
    while sigmas < 10.0
        && 0.5 * erfc(sigmas / SQRT_2) >= least_chimera_rate / genome_length as f64 * (sigmas * deviation + mean)
    {
        sigmas += 0.01;
    }
    let longest = (sigmas * deviation + mean + 0.499) as u64;
    let chimeras = sizes.iter().filter(|&&size| size > longest).count();
    let chimera_rate = (0.01 * (chimeras as f64 + 0.01) / sizes.len() as f64).max(least_chimera_rate);
    InsertEstimate::Known(InsertDistribution { mean, deviation, longest, chimera_rate, pairs: usual.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(sizes: impl IntoIterator<Item = u64>, longest_read: usize) -> InsertEstimate {
        estimate(sizes.into_iter().collect(), longest_read, 1e-5, 1_000_000)
    }

    #[test]
    fn outliers_are_left_out_of_the_mean_and_count_as_chimeras() {
        let InsertEstimate::Known(known) = of((280..=320).chain([5000]), 100) else { panic!("there is no estimate") };
        // The squares of -20 to 20 add up to 5,740, and bwa starts at -1.
        assert_eq!((known.pairs, known.mean, known.deviation), (41, 300.0, (5739.0f64 / 41.0).sqrt()));
        // A tail of 1e-11 times the size lies 5.8 deviations out.
        assert_eq!((known.longest, known.chimera_rate), (369, 0.01 * 1.01 / 42.0));
    }

    #[test]
    fn few_uniform_or_short_inserts_give_no_estimate() {
        assert!(
            matches!(of(300..319, 100), InsertEstimate::Unknown)
                && matches!(of(300..320, 100), InsertEstimate::Known(_))
        );
        assert!(matches!(of([300; 50], 100), InsertEstimate::Unknown));
        assert!(matches!(of(50..70, 100), InsertEstimate::TooShort));
    }
}
