//! The metrics file of Picard's MarkDuplicates.

use std::collections::BTreeMap;

use super::picard_file::{MetricsFile, MetricsHistogram, decimal};
use crate::records::libraries::Libraries;
use crate::records::tally::{LibraryCounts, SetSizes, Tally};

const TITLES: &str = "LIBRARY UNPAIRED_READS_EXAMINED READ_PAIRS_EXAMINED SECONDARY_OR_SUPPLEMENTARY_RDS UNMAPPED_READS
    UNPAIRED_READ_DUPLICATES READ_PAIR_DUPLICATES READ_PAIR_OPTICAL_DUPLICATES PERCENT_DUPLICATION ESTIMATED_LIBRARY_SIZE";

/// The number of molecules from which the library's pairs, less the optical duplicates, would draw as many distinct ones as
/// were seen. This is the Lander-Waterman equation, solved by bisection to Picard's precision.
fn library_size(counts: &LibraryCounts) -> Option<u64> {
    let [pairs, duplicates, optical] = counts.pairs();
    let [drawn, distinct] = [pairs - optical, pairs - duplicates].map(|count| count as f64);
    if drawn <= distinct || distinct == 0.0 {
        return None;
    }
    let excess = |multiple: f64| distinct / (multiple * distinct) - 1.0 + (-drawn / (multiple * distinct)).exp();
    let (mut low, mut high) = (1.0, 100.0);
    while excess(high) > 0.0 {
        high *= 10.0;
    }
    for _ in 0..40 {
        let middle = (low + high) / 2.0;
        match excess(middle) {
            0.0 => break,
            0.0.. => low = middle,
            _ => high = middle,
        }
    }
    Some((distinct * (low + high) / 2.0) as u64)
}

fn row(name: &str, counts: &LibraryCounts) -> Vec<String> {
    let [pairs, duplicates, optical] = counts.pairs();
    let [singles, single_duplicates, _] = counts.single_reads;
    let share = (single_duplicates + 2 * duplicates) as f64 / (singles + 2 * pairs).max(1) as f64;
    let numbers = [singles, pairs, counts.not_primary, counts.unmapped, single_duplicates, duplicates, optical];
    let size = library_size(counts).map_or(String::new(), |size| size.to_string());
    [name.into()].into_iter().chain(numbers.map(|number| number.to_string())).chain([decimal(share), size]).collect()
}

/// How many times the distinct pairs of now would be seen with 1 to 100 times the reads.
fn coverage_multiples(counts: &LibraryCounts) -> Option<MetricsHistogram> {
    let size = library_size(counts)? as f64;
    let [pairs, duplicates, _] = counts.pairs().map(|count| count as f64);
    let gain = |times: u64| (times, size * (1.0 - (-(times as f64 * pairs) / size).exp()) / (pairs - duplicates));
    Some(MetricsHistogram { key_title: "BIN", title: "CoverageMult".into(), values: (1..=100).map(gain).collect() })
}

fn set_histograms(sizes: &SetSizes) -> [MetricsHistogram; 3] {
    let histogram = |title: &str, key_of: fn(u64, u64) -> Option<u64>| {
        let mut values = BTreeMap::new();
        for (&(size, optical), &sets) in sizes {
            key_of(size, optical).into_iter().for_each(|key| *values.entry(key).or_default() += sets as f64);
        }
        MetricsHistogram { key_title: "set_size", title: title.into(), values }
    };
    [
        histogram("all_sets", |size, _| Some(size)),
        histogram("optical_sets", |_, optical| (optical > 0).then_some(optical + 1)),
        histogram("non_optical_sets", |size, optical| Some(size - optical)),
    ]
}

/// A library has a row if the header or a record names it.
pub fn duplication_metrics(tally: &Tally, libraries: &Libraries) -> MetricsFile {
    let mut by_name: BTreeMap<&str, LibraryCounts> =
        libraries.listed().map(|name| (name, Default::default())).collect();
    for (&library, counts) in &tally.libraries {
        by_name.entry(libraries.name_of(library)).or_default().absorb(counts);
    }
    let only_library = by_name.values().next().filter(|_| by_name.len() == 1);
    MetricsFile {
        tool: "MarkDuplicates",
        class: "picard.sam.DuplicationMetrics",
        titles: TITLES,
        rows: by_name.iter().map(|(name, counts)| row(name, counts)).collect(),
        has_real_keys: true,
        histograms: only_library.and_then(coverage_multiples).into_iter().chain(set_histograms(&tally.sets)).collect(),
    }
}
