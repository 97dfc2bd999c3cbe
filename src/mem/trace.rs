//! Aligns a region from end to end, for its CIGAR or its score.

use super::options::Rules;
use super::region::{Region, Setting};
use crate::dp::cigar::{Cigar, Operation};
use crate::dp::global::{GlobalAligner, GlobalProblem, LEAST_TABLE_BYTES};
use crate::dp::scores::{Gap, Scoring};
use crate::seq::complement;
use crate::support::allowance::Allowance;

/// A region's bases and the read's, as they lie on the forward strand.
#[derive(Default)]
pub struct Facing {
    pub read: Vec<u8>,
    codes: Vec<u8>,
    place: std::ops::Range<usize>,
}

impl Facing {
    pub fn load(&mut self, setting: &Setting, read: &[u8], region: &Region) {
        self.read.clear();
        self.read.extend_from_slice(&read[region.query_start as usize..region.query_end as usize]);
        if setting.genome.is_reverse(region.start) {
            self.read.reverse();
            self.read.iter_mut().for_each(|code| *code = complement(*code));
        }
        self.codes.clear();
        self.place = setting.genome.unpack(setting.genome.forward(region.start..region.end), &mut self.codes);
    }

    pub fn reference(&self) -> &[u8] {
        &self.codes[self.place.clone()]
    }

    /// The score without gaps, if that is the best. With any, equal lengths need an insertion and a deletion.
    fn ungapped_score(&self, scoring: &Scoring, band: i32) -> Option<i32> {
        let score = (self.read.len() == self.place.len()).then(|| scoring.ungapped(&self.read, self.reference()))?;
        let gapped =
            (self.read.len() as i32 - 1) * scoring.matched - scoring.deletion.cost(1) - scoring.insertion.cost(1);
        (band == 0 || score >= gapped).then_some(score)
    }

    /// The band that is used in place of `band`.
    fn fitted(&self, scoring: &Scoring, band: i32) -> usize {
        let difference = self.read.len().abs_diff(self.place.len()) as i32;
        let useful = (scoring.longest_gap(self.read.len().div_ceil(2) as i32) + difference + 1) / 2;
        band.min(useful).max(difference + 3) as usize
    }
}

/// The band that gaps of one kind need, going by what the region's score falls short of.
fn band_for(scoring: &Scoring, gap: Gap, region: &Region) -> i32 {
    let difference = (region.query_length() - region.length()).abs();
    let loss = region.query_length().min(region.length()) * scoring.matched - region.whole_score;
    match difference == 0 && loss < 2 * (gap.cost(1) - scoring.matched) {
        true => 0,
        false => (loss - gap.open + 2 * gap.extend).checked_div(gap.extend).unwrap_or(0).max(difference),
    }
}

pub struct Tracer {
    facing: Facing,
    aligner: GlobalAligner,
    cigar: Cigar,
    /// For the traceback table. A long alignment is quicker if its whole table can be kept.
    allowance: Allowance,
}

impl Tracer {
    pub fn new(setting: &Setting) -> Tracer {
        let allowance = Allowance::new(&setting.machine().host, LEAST_TABLE_BYTES as u64);
        Tracer { facing: Facing::default(), aligner: GlobalAligner::default(), cigar: Cigar::default(), allowance }
    }

    /// The buffers of `score`, for a region of `length` bases: its codes, the read's, and a row.
    pub fn scoring_bytes(length: usize) -> u64 {
        (2 * length + GlobalAligner::row_bytes(length)) as u64
    }

    /// The buffers of `trace_on_contig`, without what it borrows for itself.
    pub fn tracing_bytes(rules: &Rules, region: &Region) -> u64 {
        let [columns, rows] = [region.query_length(), region.length()].map(|length| length as usize);
        let band = (4 * rules.band as usize).max(columns.abs_diff(rows) + 3);
        Tracer::scoring_bytes(columns.max(rows)) + GlobalAligner::least_traceback_bytes(columns, rows, band) as u64
    }

    /// Within the region's own band.
    pub fn score(&mut self, setting: &Setting, read: &[u8], region: &Region) -> i32 {
        let Tracer { facing, aligner, .. } = self;
        let scoring = &setting.rules.scoring;
        facing.load(setting, read, region);
        let gapped = || {
            let band = facing.fitted(scoring, region.band);
            aligner.score(GlobalProblem { scoring, read: &facing.read, reference: facing.reference(), band })
        };
        facing.ungapped_score(scoring, region.band).unwrap_or_else(gapped)
    }

    /// As `trace`. A rescued region may reach off its contig, and is cut to that where bwa would crash.
    pub fn trace_on_contig(&mut self, setting: &Setting, read: &[u8], region: &mut Region) -> &[(Operation, u32)] {
        let genome = &setting.genome;
        let contig = genome.annotations.contigs.get(region.contig as usize);
        let forward = contig.offset as i64..contig.end() as i64;
        let is_forward = region.start < forward.end && forward.start < region.end;
        let bounds = if is_forward { forward.clone() } else { genome.mirrored(forward.clone()) };
        if region.start < bounds.start || bounds.end < region.end {
            let length = genome.strand_length();
            let is_on_a_strand = [0, length].iter().any(|&first| first <= region.start && region.end <= first + length);
            let starts_on_contig = is_on_a_strand && {
                let first = self.trace(setting, read, region).first();
                let skipped = first.filter(|first| first.0 == Operation::Deletion).map_or(0, |first| first.1);
                forward.contains(&(genome.forward(region.start..region.end).start + i64::from(skipped)))
            };
            if !starts_on_contig {
                region.start = region.start.max(bounds.start);
                region.end = region.end.min(bounds.end);
            }
        }
        self.trace(setting, read, region)
    }

    /// The operations, without clips. There are none if all of it matches.
    fn trace(&mut self, setting: &Setting, read: &[u8], region: &Region) -> &[(Operation, u32)] {
        let Tracer { facing, aligner, cigar, allowance } = self;
        let rules = &setting.rules;
        let scoring = &rules.scoring;
        let widest = 4 * rules.band;
        let needed = band_for(scoring, scoring.deletion, region).max(band_for(scoring, scoring.insertion, region));
        let mut band = if needed > rules.band { needed.min(region.band) } else { needed }.min(widest);
        if band == 0 && region.query_length() == region.length() {
            return &[];
        }
        facing.load(setting, read, region);
        if facing.ungapped_score(scoring, band).is_some() {
            return &[];
        }
        let mut previous = None;
        for _ in 0..3 {
            let problem = GlobalProblem {
                scoring,
                read: &facing.read,
                reference: facing.reference(),
                band: facing.fitted(scoring, band),
            };
            allowance.covers(problem.table_bytes() as u64);
            let score = aligner.align(problem, allowance.bytes() as usize, cigar);
            if previous.replace(score) == Some(score) || band == widest || score >= region.whole_score - scoring.matched
            {
                break;
            }
            band = (2 * band).min(widest);
        }
        &cigar.0
    }
}
