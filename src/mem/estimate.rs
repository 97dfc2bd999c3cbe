//! Estimates the insert-size distribution of one of bwa's batches, with the results of its `mem_pestat`.

use bytemuck::{Pod, Zeroable};

use super::insert_size::{InsertSize, InsertSizes, relation};
use super::options::MemParameters;
use super::region::{MemContext, Region};
use crate::gpu::shared_struct;
use crate::support::c_math::nearest;

/// Pairs that are further apart are ignored.
const LONGEST_SAMPLE: i64 = 10_000;
/// An orientation with fewer pairs gets no estimate.
const LEAST_SAMPLES: usize = 10;

/// The mean and the deviation leave out the distances beyond two interquartile ranges from the quartiles. A proper pair
/// may be three such ranges from them, or four deviations from the mean if that is further.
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

shared_struct! {
    /// Where a read's best region starts.
    #[derive(Default, Pod, Zeroable)]
    pub struct UniqueHit = "UniqueHit" {
        start: i64,
        contig: u32,
        /// 0 if the read has no region, or its second-best over the same bases scores more than 80% of its best.
        exists: u32,
    }
}

impl UniqueHit {
    pub fn among(parameters: &MemParameters, regions: &[Region]) -> UniqueHit {
        let Some((best, others)) = regions.split_first() else { return UniqueHit::default() };
        let rival = others.iter().find(|other| parameters.significant_overlap(best.query(), other.query()).is_some());
        match f64::from(rival.map_or(parameters.seed_score(), |rival| rival.score)) <= 0.8 * f64::from(best.score) {
            true => UniqueHit { start: best.start, contig: best.contig, exists: 1 },
            false => UniqueHit::default(),
        }
    }
}

/// The distances of the pairs whose mates both map uniquely, for each orientation.
#[derive(Default)]
pub struct Samples([Vec<u16>; 4]);

impl Samples {
    pub fn add(&mut self, context: &MemContext, [first, second]: [UniqueHit; 2]) {
        if first.exists & second.exists != 0
            && first.contig == second.contig
            && let (orientation, distance @ 1..=LONGEST_SAMPLE) = relation(&context.genome, first.start, second.start)
        {
            self.0[orientation].push(distance as u16);
        }
    }

    pub fn append(&mut self, other: Samples) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| own.extend(other));
    }

    /// An orientation with less than 5% of the pairs of the commonest gets no estimate.
    pub fn estimate(self) -> InsertSizes {
        let commonest = self.0.iter().map(Vec::len).fold(0, usize::max);
        self.0.map(|mut distances| {
            distances.sort_unstable();
            (distances.len() >= LEAST_SAMPLES && distances.len() as f64 >= commonest as f64 * 0.05)
                .then(|| of_sorted(&distances))
        })
    }
}
