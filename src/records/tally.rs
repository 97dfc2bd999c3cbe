//! What `samtools flagstat` would count in the output, and the sizes of its inserts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::record::flag::*;
use crate::support::figures::{Count, Fact};
use crate::support::monitor::Monitor;

/// Two more bits beside SAM's flags: the mate is on another contig, and MAPQ is at least 5.
const MATE_ELSEWHERE: u16 = 0x1000;
const CONFIDENT: u16 = 0x2000;
const NOT_BOTH_MAPPED: u16 = NOT_PRIMARY | UNMAPPED | MATE_UNMAPPED;

/// The lines of flagstat: each one's name, the bits that a counted record has set, and those that it has clear.
const COUNTS: [(&str, u16, u16); 16] = [
    ("total", 0, 0),
    ("primary", 0, NOT_PRIMARY),
    ("secondary", SECONDARY, 0),
    ("supplementary", SUPPLEMENTARY, SECONDARY),
    ("duplicates", DUPLICATE, 0),
    ("primary_duplicates", DUPLICATE, NOT_PRIMARY),
    ("mapped", 0, UNMAPPED),
    ("primary_mapped", 0, UNMAPPED | NOT_PRIMARY),
    ("paired_in_sequencing", PAIRED, NOT_PRIMARY),
    ("read1", PAIRED | FIRST, NOT_PRIMARY),
    ("read2", PAIRED | SECOND, NOT_PRIMARY),
    ("properly_paired", PAIRED | PROPER_PAIR, NOT_PRIMARY | UNMAPPED),
    ("with_itself_and_mate_mapped", PAIRED, NOT_BOTH_MAPPED),
    ("singletons", PAIRED | MATE_UNMAPPED, NOT_PRIMARY | UNMAPPED),
    ("with_mate_on_another_contig", PAIRED | MATE_ELSEWHERE, NOT_BOTH_MAPPED),
    ("with_mate_on_another_contig_and_mapq_5", PAIRED | MATE_ELSEWHERE | CONFIDENT, NOT_BOTH_MAPPED),
];

/// What is counted of a record.
pub struct CountedFields {
    pub flags: u16,
    pub mapq: u8,
    pub has_mate_elsewhere: bool,
    pub template_length: i64,
}

#[derive(Default)]
pub struct Tally {
    /// The number of records with each combination of bits, and of proper pairs with each insert size.
    kinds: FxHashMap<u16, u64>,
    inserts: FxHashMap<i64, u64>,
    /// The duplicates that were found, whether or not they were then removed.
    pub duplicates: u64,
    pub optical_duplicates: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, CountedFields { flags, mapq, has_mate_elsewhere, template_length }: CountedFields) {
        let more = if has_mate_elsewhere { MATE_ELSEWHERE } else { 0 } | if mapq >= 5 { CONFIDENT } else { 0 };
        *self.kinds.entry(flags | more).or_default() += 1;
        if flags & (NOT_BOTH_MAPPED | PROPER_PAIR) == PROPER_PAIR && template_length > 0 {
            *self.inserts.entry(template_length).or_default() += 1;
        }
    }

    pub fn absorb(&mut self, other: Tally) {
        other.kinds.into_iter().for_each(|(kind, count)| *self.kinds.entry(kind).or_default() += count);
        other.inserts.into_iter().for_each(|(size, count)| *self.inserts.entry(size).or_default() += count);
        self.duplicates += other.duplicates;
        self.optical_duplicates += other.optical_duplicates;
    }

    fn count(&self, set: u16, clear: u16) -> u64 {
        self.kinds.iter().filter(|(kind, _)| *kind & (set | clear) == set).map(|(_, count)| count).sum()
    }

    fn insert_sizes(&self) -> Option<Value> {
        let sizes: BTreeMap<_, _> = self.inserts.iter().map(|(&size, &count)| (size, count)).collect();
        let pairs: u64 = sizes.values().sum();
        let mean_of = |term: &dyn Fn(f64) -> f64| {
            sizes.iter().map(|(&size, &count)| term(size as f64) * count as f64).sum::<f64>() / pairs as f64
        };
        let mean = mean_of(&|size| size);
        let deviation = mean_of(&|size| (size - mean).powi(2)).sqrt();
        let mut so_far = 0;
        let (median, _) = sizes.iter().find(|&(_, count)| {
            so_far += count;
            2 * so_far >= pairs
        })?;
        Some(json!({"pairs": pairs, "mean": mean, "deviation": deviation, "median": median, "histogram": sizes}))
    }

    pub fn report(&self, monitor: &Monitor) {
        let counts = COUNTS.map(|(name, set, clear)| (name, self.count(set, clear)));
        monitor.record(Fact::Flagstat, Value::from_iter(counts));
        self.insert_sizes().map(|sizes| monitor.record(Fact::InsertSizes, sizes));
    }

    /// The rate is of the primary records that are mapped, the removed ones included.
    pub fn report_duplicates(&self, monitor: &Monitor) {
        let examined = self.count(0, UNMAPPED | NOT_PRIMARY | DUPLICATE) + self.duplicates;
        let rate = self.duplicates as f64 / examined.max(1) as f64;
        let facts = json!({"reads": self.duplicates, "optical": self.optical_duplicates, "rate": rate});
        monitor.record(Fact::Duplicates, facts);
    }
}

/// Logs the main figures, if the run wrote records. The shares of mapped and of properly paired reads are of the reads that
/// came in, whatever was filtered out afterwards.
pub fn summarise(monitor: &Monitor) {
    let Some(counts) = monitor.fact(Fact::Flagstat) else { return };
    let figure = |fact, name: &str| monitor.fact(fact).and_then(|figures| figures[name].as_f64());
    let share = |part, whole| {
        let [part, whole] = [part, whole].map(|name| monitor.count(name) as f64);
        (whole > 0.0).then(|| 100.0 * part / whole)
    };
    let parts = [
        Some(format!("wrote {} records", counts["total"])),
        share(Count::Mapped, Count::Reads).map(|share| format!("{share:.2}% of reads mapped")),
        share(Count::ProperlyPaired, Count::Paired).map(|share| format!("{share:.2}% properly paired")),
        figure(Fact::Duplicates, "rate").map(|rate| format!("{:.2}% duplicates", 100.0 * rate)),
        figure(Fact::InsertSizes, "median").map(|median| format!("median insert {median}")),
    ];
    monitor.say(parts.into_iter().flatten().collect::<Vec<_>>().join(", "));
}
