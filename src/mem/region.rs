//! The alignment region, which is a local alignment without its CIGAR (bwa's `mem_alnreg_t`), and the context of a run.

use bytemuck::{Pod, Zeroable};

use super::options::MemParameters;
use crate::fm::genome::Genome;
use crate::gpu::shared_struct;
use crate::machine::Machine;

shared_struct! {
    #[derive(Default, Pod, Zeroable)]
    pub struct Region = "Region" {
        /// In the reference followed by its reverse complement.
        pub start: i64,
        pub end: i64,
        /// On the read as it was given.
        pub query_start: i32,
        pub query_end: i32,
        pub contig: u32,
        /// The best local score within it.
        pub score: i32,
        /// The score of the whole region, which is less if it was extended to an end of the read. It is 0 for a region
        /// that mate rescue found.
        pub end_to_end_score: i32,
        /// For a rescued region, the second-best score in the window, as a tandem repeat gives it.
        pub tandem_score: i32,
        /// The band that it was extended in.
        pub band: i32,
        /// The length of the seed that it was extended from, and the total length of the chain's seeds that lie in it.
        pub seed_length: i32,
        pub seed_coverage: i32,
        /// The fraction of the read that repetitive seeds cover; see `seeds::repeat_fraction`.
        pub repeat_fraction: f32,
    }
}

impl Region {
    #[inline(always)]
    pub fn query(&self) -> [i32; 2] {
        [self.query_start, self.query_end]
    }

    #[inline(always)]
    pub fn query_length(&self) -> i32 {
        self.query_end - self.query_start
    }

    #[inline(always)]
    pub fn length(&self) -> i32 {
        (self.end - self.start) as i32
    }
}

/// What is the same for all reads of a run.
pub struct MemContext {
    pub parameters: MemParameters,
    pub genome: Genome,
    /// Whether each contig is an ALT contig.
    pub alternates: Vec<bool>,
}

impl MemContext {
    pub fn machine(&self) -> &Machine {
        &self.genome.locator.index.machine
    }

    #[inline(always)]
    pub fn is_alt(&self, region: &Region) -> bool {
        self.alternates[region.contig as usize]
    }
}
