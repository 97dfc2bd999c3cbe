//! Counts the output's records as samtools and Picard would: by their flags, contigs, libraries and insert sizes.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::record::flag::*;
use crate::support::figures::{Count, Fact};
use crate::support::monitor::Monitor;

/// Two more bits beside SAM's flags: the mate is on another contig, and MAPQ is at least 5.
const MATE_ELSEWHERE: u16 = 0x1000;
const CONFIDENT: u16 = 0x2000;
const SAM_FLAGS: u16 = MATE_ELSEWHERE - 1;
const NOT_BOTH_MAPPED: u16 = NOT_PRIMARY | UNMAPPED | MATE_UNMAPPED;

pub struct FlagstatLine {
    /// In the run's report, and in samtools' text.
    pub name: &'static str,
    pub label: &'static str,
    /// The bits that a counted record has set, and those that it has clear.
    set: u16,
    clear: u16,
    /// The line of which this one is also given as a percentage.
    pub share_of: Option<&'static str>,
}

const fn line(name: &'static str, label: &'static str, set: u16, clear: u16) -> FlagstatLine {
    FlagstatLine { name, label, set, clear, share_of: None }
}

const fn share_of(whole: &'static str, line: FlagstatLine) -> FlagstatLine {
    FlagstatLine { share_of: Some(whole), ..line }
}

#[rustfmt::skip]
pub const FLAGSTAT_LINES: [FlagstatLine; 16] = [
    line("total", "in total (QC-passed reads + QC-failed reads)", 0, 0),
    line("primary", "primary", 0, NOT_PRIMARY),
    line("secondary", "secondary", SECONDARY, 0),
    line("supplementary", "supplementary", SUPPLEMENTARY, SECONDARY),
    line("duplicates", "duplicates", DUPLICATE, 0),
    line("primary_duplicates", "primary duplicates", DUPLICATE, NOT_PRIMARY),
    share_of("total", line("mapped", "mapped", 0, UNMAPPED)),
    share_of("primary", line("primary_mapped", "primary mapped", 0, UNMAPPED | NOT_PRIMARY)),
    line("paired_in_sequencing", "paired in sequencing", PAIRED, NOT_PRIMARY),
    line("read1", "read1", PAIRED | FIRST, NOT_PRIMARY),
    line("read2", "read2", PAIRED | SECOND, NOT_PRIMARY),
    share_of("paired_in_sequencing",
        line("properly_paired", "properly paired", PAIRED | PROPER_PAIR, NOT_PRIMARY | UNMAPPED)),
    line("with_itself_and_mate_mapped", "with itself and mate mapped", PAIRED, NOT_BOTH_MAPPED),
    share_of("paired_in_sequencing", line("singletons", "singletons", PAIRED | MATE_UNMAPPED, NOT_PRIMARY | UNMAPPED)),
    line("with_mate_on_another_contig", "with mate mapped to a different chr", PAIRED | MATE_ELSEWHERE, NOT_BOTH_MAPPED),
    line("with_mate_on_another_contig_and_mapq_5", "with mate mapped to a different chr (mapQ>=5)",
        PAIRED | MATE_ELSEWHERE | CONFIDENT, NOT_BOTH_MAPPED),
];

/// What is counted of a record. A contig or a position that it lacks is -1.
#[derive(Clone, Copy)]
pub struct CountedFields {
    pub flags: u16,
    pub mapq: u8,
    pub contig: i32,
    pub position: i64,
    pub mate_contig: i32,
    pub mate_position: i64,
    pub template_length: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PairOrientation {
    Inward,
    Outward,
    Tandem,
}

impl CountedFields {
    /// As Picard tells it from one of two mapped mates, which covers `span` bases of the reference.
    fn orientation(&self, span: i64) -> PairOrientation {
        let faces_mate = match self.flags & (REVERSE | MATE_REVERSE) {
            REVERSE => self.mate_position < self.position + span - 1,
            MATE_REVERSE => self.template_length > 0,
            _ => return PairOrientation::Tandem,
        };
        if faces_mate { PairOrientation::Inward } else { PairOrientation::Outward }
    }
}

/// The records of one library, before any duplicates are removed.
#[derive(Clone, Copy, Default)]
pub struct LibraryCounts {
    pub unmapped: u64,
    pub not_primary: u64,
    /// Of the other records: all, the duplicates, and the optical ones among those.
    pub single_reads: [u64; 3],
    pub paired_reads: [u64; 3],
}

impl LibraryCounts {
    pub fn pairs(&self) -> [u64; 3] {
        self.paired_reads.map(|reads| reads / 2)
    }

    pub fn absorb(&mut self, other: &LibraryCounts) {
        self.unmapped += other.unmapped;
        self.not_primary += other.not_primary;
        add_each(&mut self.single_reads, other.single_reads);
        add_each(&mut self.paired_reads, other.paired_reads);
    }
}

pub fn add_each<const N: usize>(sums: &mut [u64; N], more: [u64; N]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

fn add_counts<K: Hash + Eq>(sums: &mut FxHashMap<K, u64>, more: FxHashMap<K, u64>) {
    more.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
}

/// How many sets of duplicates there are with each size and number of optical duplicates.
pub type SetSizes = FxHashMap<(u64, u64), u64>;

#[derive(Default)]
pub struct Tally {
    /// The number of records with each combination of bits, and of proper pairs with each insert size.
    kinds: FxHashMap<u16, u64>,
    inserts: FxHashMap<i64, u64>,
    /// The duplicates that were found among mapped primary records, whether or not they were then removed.
    pub duplicates: u64,
    pub optical_duplicates: u64,
    /// Only for `--qc`: the mapped and the unmapped records of each contig, and the pairs that Picard measures.
    pub contigs: FxHashMap<i32, [u64; 2]>,
    pub oriented_inserts: FxHashMap<(PairOrientation, u32), u64>,
    /// Only for `--duplicate-metrics`.
    pub libraries: FxHashMap<u32, LibraryCounts>,
    pub sets: SetSizes,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, CountedFields { flags, mapq, contig, mate_contig, template_length, .. }: CountedFields) {
        let more = if mate_contig != contig { MATE_ELSEWHERE } else { 0 } | if mapq >= 5 { CONFIDENT } else { 0 };
        *self.kinds.entry(flags & SAM_FLAGS | more).or_default() += 1;
        if flags & (NOT_BOTH_MAPPED | PROPER_PAIR) == PROPER_PAIR && template_length > 0 {
            *self.inserts.entry(template_length).or_default() += 1;
        }
    }

    /// Counts what only `--qc` needs of a record, which covers `span()` bases of the reference.
    pub fn add_for_qc(&mut self, record: CountedFields, span: impl FnOnce() -> i64) {
        self.contigs.entry(record.contig).or_default()[usize::from(record.flags & UNMAPPED != 0)] += 1;
        if record.flags & (PAIRED | FIRST | DUPLICATE | NOT_BOTH_MAPPED) == PAIRED && record.template_length != 0 {
            let size = record.template_length.unsigned_abs() as u32;
            *self.oriented_inserts.entry((record.orientation(span()), size)).or_default() += 1;
        }
    }

    pub fn absorb(&mut self, other: Tally) {
        add_counts(&mut self.kinds, other.kinds);
        add_counts(&mut self.inserts, other.inserts);
        self.duplicates += other.duplicates;
        self.optical_duplicates += other.optical_duplicates;
        other.contigs.into_iter().for_each(|(contig, more)| add_each(self.contigs.entry(contig).or_default(), more));
        add_counts(&mut self.oriented_inserts, other.oriented_inserts);
        other.libraries.iter().for_each(|(&library, more)| self.libraries.entry(library).or_default().absorb(more));
        add_counts(&mut self.sets, other.sets);
    }

    fn count(&self, set: u16, clear: u16) -> u64 {
        self.kinds.iter().filter(|(kind, _)| *kind & (set | clear) == set).map(|(_, count)| count).sum()
    }

    /// The records of a `line` that passed the sequencer's checks, and those that failed them.
    pub fn passed_and_failed(&self, line: &FlagstatLine) -> [u64; 2] {
        [self.count(line.set, line.clear | QC_FAIL), self.count(line.set | QC_FAIL, line.clear)]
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
        let counts = FLAGSTAT_LINES.map(|line| (line.name, self.count(line.set, line.clear)));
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
