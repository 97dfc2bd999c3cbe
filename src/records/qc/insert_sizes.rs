//! The metrics file of Picard's CollectInsertSizeMetrics, with its default options.

use super::picard_file::{MetricsFile, MetricsHistogram, decimal};
use crate::records::tally::{PairOrientation, Tally};

const TITLES: &str = "MEDIAN_INSERT_SIZE MODE_INSERT_SIZE MEDIAN_ABSOLUTE_DEVIATION MIN_INSERT_SIZE MAX_INSERT_SIZE
    MEAN_INSERT_SIZE STANDARD_DEVIATION READ_PAIRS PAIR_ORIENTATION WIDTH_OF_10_PERCENT WIDTH_OF_20_PERCENT
    WIDTH_OF_30_PERCENT WIDTH_OF_40_PERCENT WIDTH_OF_50_PERCENT WIDTH_OF_60_PERCENT WIDTH_OF_70_PERCENT WIDTH_OF_80_PERCENT
    WIDTH_OF_90_PERCENT WIDTH_OF_95_PERCENT WIDTH_OF_99_PERCENT SAMPLE LIBRARY READ_GROUP";
const SHARES_OF_WIDTHS: [f64; 11] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99];
/// An orientation with a smaller share of the pairs is left out. Picard keeps this number in single precision.
const LEAST_SHARE: f32 = 0.05;
/// The mean, the deviation and the histogram leave out sizes that lie more median absolute deviations above the median.
const MOST_DEVIATIONS: f64 = 10.0;

/// Values with their counts, in ascending order.
struct SizeCounts(Vec<(f64, f64)>);

impl SizeCounts {
    fn new(counts: impl Iterator<Item = (f64, f64)>) -> SizeCounts {
        let mut counts: Vec<_> = counts.collect();
        counts.sort_unstable_by(|left, right| left.0.total_cmp(&right.0));
        SizeCounts(counts)
    }

    fn sum_of(&self, term: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|&(value, count)| count * term(value)).sum()
    }

    fn total(&self) -> f64 {
        self.sum_of(|_| 1.0)
    }

    /// The first value at which the count so far `is_enough`.
    fn first_with(&self, is_enough: impl Fn(f64) -> bool) -> f64 {
        let mut so_far = 0.0;
        let found = self.0.iter().find(|(_, count)| {
            so_far += count;
            is_enough(so_far)
        });
        found.expect("the total is enough").0
    }

    fn median(&self) -> f64 {
        let half = self.total() / 2.0;
        (self.first_with(|count| count >= half) + self.first_with(|count| count > half)) / 2.0
    }

    fn distances_from(&self, centre: f64) -> SizeCounts {
        SizeCounts::new(self.0.iter().map(|&(value, count)| ((value - centre).abs(), count)))
    }
}

/// The row and the histogram of one orientation, which has `sizes`.
fn describe(name: &str, mut sizes: SizeCounts) -> (Vec<String>, MetricsHistogram) {
    let (pairs, median) = (sizes.total(), sizes.median());
    let spread = sizes.distances_from(median).median();
    let mode = sizes.0.iter().fold(sizes.0[0], |mode, &own| if own.1 > mode.1 { own } else { mode }).0;
    let [least, most] = [sizes.0[0].0, sizes.0[sizes.0.len() - 1].0];
    let distances = sizes.distances_from(median.floor());
    let widths = SHARES_OF_WIDTHS.map(|share| 2.0 * distances.first_with(|count| count / pairs >= share) + 1.0);
    sizes.0.retain(|&(size, _)| size <= median + MOST_DEVIATIONS * spread);
    let mean = sizes.sum_of(|size| size) / sizes.total();
    let deviation = (sizes.sum_of(|size| (size - mean).powi(2)) / (sizes.total() - 1.0)).sqrt();
    let figures = [median, mode, spread, least, most, mean, deviation, pairs].map(decimal);
    let row = [&figures[..], &[name.into()], &widths.map(decimal), &[const { String::new() }; 3]].concat();
    let values = sizes.0.iter().map(|&(size, count)| (size as u64, count)).collect();
    (
        row,
        MetricsHistogram {
            key_title: "insert_size",
            title: format!("All_Reads.{}_count", name.to_lowercase()),
            values,
        },
    )
}

pub fn insert_size_metrics(tally: &Tally) -> MetricsFile {
    let least_pairs = tally.oriented_inserts.values().sum::<u64>() as f64 * f64::from(LEAST_SHARE);
    let orientations =
        [(PairOrientation::Inward, "FR"), (PairOrientation::Outward, "RF"), (PairOrientation::Tandem, "TANDEM")];
    let described = orientations.into_iter().filter_map(|(orientation, name)| {
        let own = tally.oriented_inserts.iter().filter(|((own, _), _)| *own == orientation);
        let sizes = SizeCounts::new(own.map(|(&(_, size), &count)| (size.into(), count as f64)));
        (sizes.total() >= least_pairs.max(1.0)).then(|| describe(name, sizes))
    });
    let (rows, histograms) = described.unzip();
    MetricsFile {
        tool: "CollectInsertSizeMetrics",
        class: "picard.analysis.InsertSizeMetrics",
        titles: TITLES,
        rows,
        has_real_keys: false,
        histograms,
    }
}
