//! Both strands of the Genome file as a string set, whose suffixes sort in STAR's order.
//!
//! Each run of codes between spacers is one string, followed by a spacer and the end marker. The spacer is the largest
//! symbol, and suffixes that are equal up to a spacer are ordered by position.

use std::ops::Range;

use anyhow::Result;

use super::genome::{PaddedGenome, SPACER, opposite};
use crate::seq::AMBIGUOUS;
use crate::seq::contigs::holes_in;
use crate::seq::reference::Reference;
use crate::seq::string_set::StringSet;

/// The set's symbols for A, C, G and T, each one more than its code. Only suffixes that start with one of them get a
/// row.
pub const BASES: Range<u64> = 1..5;
/// The symbols at the end of each string: a spacer and the end marker.
pub const ENDING: u64 = 2;
/// The memory for each string: its run and its start, in lists that may be half empty.
pub const BYTES_EACH: u64 = 2 * (size_of::<Range<u64>>() + size_of::<u64>()) as u64;
const DIRECTORY_BITS: u32 = 16;

#[derive(Default)]
pub struct GenomeStrings {
    /// Where the forward strings lie in the Genome file. Their reverse complements follow them in the set, in reverse
    /// order.
    runs: Vec<Range<u64>>,
    /// Where each string starts in the set, and where the last ends.
    starts: Vec<u64>,
    /// For every 2^`stretch_bits`-th position of the set, the string that holds it. This narrows the search in
    /// `string_at`.
    directory: Vec<u32>,
    stretch_bits: u32,
    /// The part of the set that the junctions take.
    junctions: Range<u64>,
    genome_bytes: u64,
    padded: u64,
    sparsity: u64,
    /// The rows of the contigs, and those of the junctions.
    pub rows: [u64; 2],
}

/// How many of the positions in `range` leave `remainder` when divided by `divisor`.
fn count_with_remainder(range: Range<u64>, divisor: u64, remainder: u64) -> u64 {
    let [before, all] = [range.start, range.end].map(|end| end.saturating_sub(remainder).div_ceil(divisor));
    all - before
}

impl GenomeStrings {
    pub fn new(genome: &PaddedGenome, reference: &Reference, sparsity: u64) -> GenomeStrings {
        let padded = genome.padded();
        let kept = |run: Range<u64>| {
            count_with_remainder(run.clone(), sparsity, (2 * padded - 1) % sparsity)
                + count_with_remainder(run, sparsity, 0)
        };
        let mut runs = Vec::new();
        let mut contig_rows = 0;
        for (contig, &start) in reference.contigs.iter().zip(&genome.starts).filter(|(contig, _)| contig.length > 0) {
            let in_genome = |range: Range<u64>| start + range.start - contig.offset..start + range.end - contig.offset;
            let holes = holes_in(&reference.holes, contig.offset..contig.end())
                .filter(|hole| genome.code_of_other(hole.letter) == AMBIGUOUS);
            runs.push(start..start + contig.length);
            contig_rows += kept(start..start + contig.length);
            contig_rows -= holes.map(|hole| kept(in_genome(hole.offset..hole.end()))).sum::<u64>();
        }
        let contigs = runs.len();
        let mut position = padded;
        for codes in genome.junction_codes.split(|&code| code == SPACER) {
            runs.extend(Some(position..position + codes.len() as u64).filter(|run| !run.is_empty()));
            position += codes.len() as u64 + 1;
        }
        let junction_rows = 2 * genome.junction_codes.iter().filter(|&&code| code < AMBIGUOUS).count() as u64;

        let mut starts = vec![0];
        for run in runs.iter().chain(runs.iter().rev()) {
            starts.push(starts[starts.len() - 1] + run.end - run.start + ENDING);
        }
        let symbols = starts[starts.len() - 1];
        let stretch_bits = symbols.ilog2().saturating_sub(DIRECTORY_BITS);
        let first_in = |stretch: u64| starts.partition_point(|&start| start <= stretch << stretch_bits) as u32 - 1;
        GenomeStrings {
            directory: (0..=(symbols >> stretch_bits) + 1).map(first_in).collect(),
            stretch_bits,
            junctions: starts[contigs]..symbols - starts[contigs],
            runs,
            starts,
            genome_bytes: genome.len(),
            padded,
            sparsity,
            rows: [contig_rows, junction_rows],
        }
    }

    #[inline(always)]
    fn string_at(&self, position: u64) -> usize {
        let stretch = (position >> self.stretch_bits) as usize;
        let [first, last] = [stretch, stretch + 1].map(|stretch| self.directory[stretch] as usize);
        first + self.starts[first + 1..=last].partition_point(|&start| start <= position)
    }

    /// Whether the symbol at `position` of the set is of the reverse strand, and where its base is in the Genome file.
    #[inline(always)]
    fn locate(&self, position: u64) -> (bool, u64) {
        let string = self.string_at(position);
        let offset = position - self.starts[string];
        let is_reverse = string >= self.runs.len();
        let run = &self.runs[string.min(2 * self.runs.len() - 1 - string)];
        (is_reverse, if is_reverse { run.end - 1 - offset } else { run.start + offset })
    }

    #[inline(always)]
    pub fn is_junction(&self, position: u64) -> bool {
        self.junctions.contains(&position)
    }

    /// Whether the suffix at `position` of the set has a row in a sparse index.
    #[inline(always)]
    pub fn is_kept(&self, position: u64) -> bool {
        self.sparsity == 1 || self.is_junction(position) || {
            let (is_reverse, base) = self.locate(position);
            (if is_reverse { base } else { 2 * self.padded - 1 - base }).is_multiple_of(self.sparsity)
        }
    }

    /// The value that the SA file holds for the suffix at `position` of the set.
    #[inline(always)]
    pub fn stored(&self, position: u64, strand_bit: u32) -> u64 {
        let (is_reverse, base) = self.locate(position);
        if is_reverse { 1 << strand_bit | (self.genome_bytes - 1 - base) } else { base }
    }

    /// Appends the symbols in a `range` of the set.
    fn spell(&self, genome: &PaddedGenome, reference: &Reference, range: Range<u64>, symbols: &mut Vec<u8>) {
        let mut scratch = Vec::new();
        let mut position = range.start;
        while position < range.end {
            let spacer = self.starts[self.string_at(position) + 1] - ENDING;
            if position >= spacer {
                symbols.push(if position == spacer { SPACER + 1 } else { 0 });
                position += 1;
                continue;
            }
            let count = spacer.min(range.end) - position;
            let before = symbols.len();
            let (is_reverse, base) = self.locate(position);
            let first = if is_reverse { base + 1 - count } else { base };
            genome.read(reference, first..first + count, &mut scratch, symbols);
            let codes = &mut symbols[before..];
            if is_reverse {
                codes.reverse();
                codes.iter_mut().for_each(|code| *code = opposite(*code) + 1);
            } else {
                codes.iter_mut().for_each(|code| *code += 1);
            }
            position += count;
        }
    }

    pub fn set(&self, genome: &PaddedGenome, reference: &Reference) -> Result<StringSet> {
        let strings = self.starts.len() - 1;
        let longest = self.starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        StringSet::spelled(self.starts[strings], strings as u64, longest, |range, symbols| {
            self.spell(genome, reference, range, symbols)
        })
    }
}
