//! Aligns a region globally, for its CIGAR or its score, with the results of bwa's `mem_reg2aln` and `bwa_gen_cigar2`.

use super::options::MemParameters;
use super::region::{MemContext, Region};
use crate::dp::cigar::{Cigar, Operation};
use crate::dp::global::{GlobalAligner, GlobalProblem, LEAST_TABLE_BYTES};
use crate::dp::scores::{Gap, Scoring};
use crate::seq::complement;
use crate::support::allowance::Allowance;

/// The read's and the reference's bases of a region, both in the direction of the forward strand. Gaps are therefore
/// placed leftmost on that strand.
#[derive(Default)]
struct RegionBases {
    read: Vec<u8>,
    codes: Vec<u8>,
    place: std::ops::Range<usize>,
}

impl RegionBases {
    fn load(&mut self, context: &MemContext, read: &[u8], region: &Region) {
        self.read.clear();
        self.read.extend_from_slice(&read[region.query_start as usize..region.query_end as usize]);
        if context.genome.is_reverse(region.start) {
            self.read.reverse();
            self.read.iter_mut().for_each(|code| *code = complement(*code));
        }
        self.codes.clear();
        self.place = context.genome.unpack(context.genome.forward(region.start..region.end), &mut self.codes);
    }

    fn reference(&self) -> &[u8] {
        &self.codes[self.place.clone()]
    }

    /// The ungapped score, if no gapped alignment can beat it. Equal lengths need both an insertion and a deletion, or
    /// neither.
    fn ungapped_score(&self, scoring: &Scoring, band: i32) -> Option<i32> {
        let score = (self.read.len() == self.place.len()).then(|| scoring.ungapped(&self.read, self.reference()))?;
        let gapped =
            (self.read.len() as i32 - 1) * scoring.matched - scoring.deletion.cost(1) - scoring.insertion.cost(1);
        (band == 0 || score >= gapped).then_some(score)
    }

    /// The band that bwa really uses when it is asked for `band`: no wider than a gap could be, but wide enough for the
    /// difference in length.
    fn fitted(&self, scoring: &Scoring, band: i32) -> usize {
        let difference = self.read.len().abs_diff(self.place.len()) as i32;
        let useful = (scoring.longest_gap(self.read.len().div_ceil(2) as i32) + difference + 1) / 2;
        band.min(useful).max(difference + 3) as usize
    }
}

/// The band that gaps of one kind could need, given how far the region's score is below a perfect match (bwa's
/// `infer_bw`).
fn band_for(scoring: &Scoring, gap: Gap, region: &Region) -> i32 {
    let difference = (region.query_length() - region.length()).abs();
    let loss = region.query_length().min(region.length()) * scoring.matched - region.end_to_end_score;
    match difference == 0 && loss < 2 * (gap.cost(1) - scoring.matched) {
        true => 0,
        false => (loss - gap.open + 2 * gap.extend).checked_div(gap.extend).unwrap_or(0).max(difference),
    }
}

pub struct Tracer {
    region_bases: RegionBases,
    aligner: GlobalAligner,
    cigar: Cigar,
    /// For the traceback table. A long alignment is quicker if its whole table can be kept.
    allowance: Allowance,
}

impl Tracer {
    pub fn new(context: &MemContext) -> Tracer {
        let allowance = Allowance::new(&context.machine().host, LEAST_TABLE_BYTES as u64);
        Tracer {
            region_bases: RegionBases::default(),
            aligner: GlobalAligner::default(),
            cigar: Cigar::default(),
            allowance,
        }
    }

    /// The buffers of `score`, for a region of `length` bases: its codes, the read's, and a row.
    pub fn scoring_bytes(length: usize) -> u64 {
        (2 * length + GlobalAligner::row_bytes(length)) as u64
    }

    /// The buffers of `trace_on_contig`, without what it borrows for itself.
    pub fn tracing_bytes(parameters: &MemParameters, region: &Region) -> u64 {
        let [columns, rows] = [region.query_length(), region.length()].map(|length| length as usize);
        let band = (4 * parameters.band as usize).max(columns.abs_diff(rows) + 3);
        Tracer::scoring_bytes(columns.max(rows)) + GlobalAligner::least_traceback_bytes(columns, rows, band) as u64
    }

    /// The score of the region's global alignment, within its own band.
    pub fn score(&mut self, context: &MemContext, read: &[u8], region: &Region) -> i32 {
        let Tracer { region_bases, aligner, .. } = self;
        let scoring = &context.parameters.scoring;
        region_bases.load(context, read, region);
        let gapped = || {
            let band = region_bases.fitted(scoring, region.band);
            aligner.score(GlobalProblem {
                scoring,
                read: &region_bases.read,
                reference: region_bases.reference(),
                band,
            })
        };
        region_bases.ungapped_score(scoring, region.band).unwrap_or_else(gapped)
    }

    /// The same as `trace`, for a region that may reach off its contig, as a rescued one can. Where that would crash
    /// bwa, the region is first cut to the contig.
    pub fn trace_on_contig(&mut self, context: &MemContext, read: &[u8], region: &mut Region) -> &[(Operation, u32)] {
        let genome = &context.genome;
        let contig = genome.annotations.contigs.get(region.contig as usize);
        let forward = contig.offset as i64..contig.end() as i64;
        let is_forward = region.start < forward.end && forward.start < region.end;
        let bounds = if is_forward { forward.clone() } else { genome.mirrored(forward.clone()) };
        if region.start < bounds.start || bounds.end < region.end {
            let length = genome.strand_length();
            let is_on_a_strand = [0, length].iter().any(|&first| first <= region.start && region.end <= first + length);
            let starts_on_contig = is_on_a_strand && {
                let first = self.trace(context, read, region).first();
                let skipped = first.filter(|first| first.0 == Operation::Deletion).map_or(0, |first| first.1);
                forward.contains(&(genome.forward(region.start..region.end).start + i64::from(skipped)))
            };
            if !starts_on_contig {
                region.start = region.start.max(bounds.start);
                region.end = region.end.min(bounds.end);
            }
        }
        self.trace(context, read, region)
    }

    /// The region's CIGAR, without clips. It is empty if the alignment has no gap.
    fn trace(&mut self, context: &MemContext, read: &[u8], region: &Region) -> &[(Operation, u32)] {
        let Tracer { region_bases, aligner, cigar, allowance } = self;
        let parameters = &context.parameters;
        let scoring = &parameters.scoring;
        let widest = 4 * parameters.band;
        let needed = band_for(scoring, scoring.deletion, region).max(band_for(scoring, scoring.insertion, region));
        let mut band = if needed > parameters.band { needed.min(region.band) } else { needed }.min(widest);
        if band == 0 && region.query_length() == region.length() {
            return &[];
        }
        region_bases.load(context, read, region);
        if region_bases.ungapped_score(scoring, band).is_some() {
            return &[];
        }
        let mut previous = None;
        // As in bwa, the band is doubled until the score is as expected or stops changing, for three tries at most.
        for _ in 0..3 {
            let problem = GlobalProblem {
                scoring,
                read: &region_bases.read,
                reference: region_bases.reference(),
                band: region_bases.fitted(scoring, band),
            };
            allowance.covers(problem.table_bytes() as u64);
            let score = aligner.align(problem, allowance.bytes() as usize, cigar);
            if previous.replace(score) == Some(score)
                || band == widest
                || score >= region.end_to_end_score - scoring.matched
            {
                break;
            }
            band = (2 * band).min(widest);
        }
        &cigar.0
    }
}
