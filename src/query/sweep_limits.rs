//! The sizes of a sweep's batches and parts, and the choice between a sweep and the index.

use std::ops::Range;

use super::probes::{Probe, ProbeSet};
use super::rules::SiteRules;
use super::seeds::{ENTRY_BYTES, neighbours};
use super::sites::{PATTERN_BITS, PackedSite};
use crate::seq::patterns::Patterns;
use crate::support::memory::MIB;

/// Larger tables would take longer to fill than another sweep does.
const MOST_TABLE_BYTES: u64 = 2048 * MIB;
/// How many times as fast as the cores a GPU sweeps, as estimated from its random reads.
const GPU_SPEEDUP: u64 = 32;
/// The cores sweep about this many bases for a large batch while a GPU opens.
const BASES_WHILE_OPENING: u64 = 1 << 26;

/// The sizes of a sweep's parts. No result depends on these.
#[derive(Clone, Copy)]
pub struct SweepLimits {
    /// The memory of a batch of patterns, with its probes and its counts. Its seed tables take as much again.
    pub batch_bytes: u64,
    /// The sites that are sorted at once. Those of one pattern at one start must fit, which are at most 18.
    pub sites: usize,
    /// The memory for the hits and the text of one task.
    pub task_bytes: u64,
    /// The starts that a core takes at a time.
    pub stretch: u64,
    /// The most starts that a GPU takes at a time.
    pub gpu_starts: u64,
    /// Seeds are planned for a text of this length.
    pub bases: u64,
}

impl SweepLimits {
    /// For a sweep that may take `bytes` beside its tasks.
    pub fn new(bases: u64, bytes: u64, task_bytes: u64) -> SweepLimits {
        let sites = (bytes / 2).min(8192 * MIB) as usize / size_of::<PackedSite>();
        SweepLimits {
            batch_bytes: (bytes / 4).min(MOST_TABLE_BYTES),
            sites,
            task_bytes,
            stretch: 1 << 18,
            gpu_starts: 1 << 27,
            bases,
        }
    }

    /// For a GPU with room for `bytes`. A batch and its tables take half, and parts of the text and their sites the rest.
    pub fn within_gpu(self, bytes: u64) -> SweepLimits {
        SweepLimits { batch_bytes: self.batch_bytes.min(bytes / 4), ..self }
    }

    /// What a pattern takes of `batch_bytes`, so that the seeds of a full batch can be halves of 10 bases.
    pub fn bytes_of(&self, patterns: &Patterns, pattern: usize, rules: &SiteRules) -> u64 {
        let length = patterns.letters(pattern).len();
        // Each core has its own counts, and there is their sum.
        let counts = (rayon::current_num_threads() + 1) * rules.levels() * size_of::<u64>();
        let probes = ProbeSet::count_for(length, rules);
        let own = 2 * (patterns.name(pattern).len() + length + 32) + counts + probes * (size_of::<Probe>() + length);
        let entries = (2 * neighbours(10, rules.mismatches / 2)).min(1 << 12);
        (own as u64).max(probes as u64 * entries * ENTRY_BYTES).max(self.batch_bytes.div_ceil(1 << PATTERN_BITS))
    }

    /// Cuts `patterns` into batches.
    pub fn batches(&self, patterns: &Patterns, rules: &SiteRules) -> Vec<Range<usize>> {
        patterns.cut(self.batch_bytes, |pattern| self.bytes_of(patterns, pattern, rules))
    }
}

/// Weighs the first patterns, to choose between the index and a sweep where either can answer.
pub struct SweepChoice<'a> {
    rules: &'a SiteRules,
    limits: SweepLimits,
    /// The bases that a sweep passes while the index answers one pattern.
    bases_for_each: u64,
    bases: u64,
    bytes: u64,
}

impl SweepChoice<'_> {
    pub fn new(rules: &SiteRules, limits: SweepLimits, is_locating: bool) -> SweepChoice<'_> {
        // The index takes about eight times as long for each further mismatch, and must look up the position of each site.
        let each = if is_locating { 75 } else { 25 } << (3 * rules.mismatches.min(8));
        SweepChoice { rules, limits, bases_for_each: if rules.mismatches == 0 { 0 } else { each }, bases: 0, bytes: 0 }
    }

    /// Takes more patterns, and returns whether later ones could no longer change the choice.
    pub fn is_made_by(&mut self, patterns: &Patterns, slice: Range<usize>) -> bool {
        for pattern in slice {
            if self.bytes >= self.limits.batch_bytes {
                break;
            }
            self.bytes += self.limits.bytes_of(patterns, pattern, self.rules);
            // The index counts the many sites of a short pattern at once, and soon leaves the wrong branches of a long one.
            if (16..=32).contains(&patterns.letters(pattern).len()) {
                self.bases += self.bases_for_each;
            }
        }
        self.is_for_a_sweep() || self.bytes >= self.limits.batch_bytes
    }

    pub fn is_for_a_sweep(&self) -> bool {
        self.bases > self.limits.bases
    }

    pub fn is_for_a_sweep_on_a_gpu(&self) -> bool {
        self.bases > (self.limits.bases / GPU_SPEEDUP).max(BASES_WHILE_OPENING)
    }
}
