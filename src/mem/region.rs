//! A stretch of a read that aligns with a stretch of the reference, and what every stage works on.

use bytemuck::{Pod, Zeroable};

use super::options::Rules;
use crate::fm::genome::Genome;
use crate::gpu::shared_struct;
use crate::machine::Machine;

shared_struct! {
    #[derive(Default, Pod, Zeroable)]
    pub struct Region = "Region" {
        /// In the reference followed by its reverse complement.
        pub start: i64,
        pub end: i64,
        pub query_start: i32,
        pub query_end: i32,
        pub contig: u32,
        /// The best score within it, and that from end to end, which is 0 if it was found by mate rescue.
        pub score: i32,
        pub whole_score: i32,
        /// The second-best score of that rescue.
        pub tandem_score: i32,
        pub band: i32,
        /// The length of the seed that it grew from, and of all its chain's seeds in it.
        pub seed_length: i32,
        pub seed_coverage: i32,
        /// Of the read, as `seeds::repeat_share` has it.
        pub repeat_share: f32,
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
pub struct Setting {
    pub rules: Rules,
    pub genome: Genome,
    /// Whether each contig is an ALT contig.
    pub alternates: Vec<bool>,
}

impl Setting {
    pub fn machine(&self) -> &Machine {
        &self.genome.locator.index.machine
    }

    #[inline(always)]
    pub fn is_alternate(&self, region: &Region) -> bool {
        self.alternates[region.contig as usize]
    }
}
