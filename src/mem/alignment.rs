//! What either device gives for a chunk: the alignments that are printed, with all but their MAPQ and their text.

use bytemuck::{Pod, Zeroable};

use super::chunk::{Chunk, Lists, Span};
use super::region::Region;
use crate::gpu::shared_struct;

/// The bits of `Alignment::role`.
pub mod role {
    pub const SECONDARY: u32 = 1;
    /// It has no record, but is in the XA tag of the last alignment before it that has one.
    pub const LISTED: u32 = 2;
}

/// The values of `Pairing::outcome`.
pub mod outcome {
    pub const SEPARATE: u32 = 0;
    pub const SEPARATE_BUT_PROPER: u32 = 1;
    /// There is a pair of regions, but the best of each mate score more.
    pub const BETTER_APART: u32 = 2;
    pub const PAIRED: u32 = 3;
}

shared_struct! {
    #[derive(Pod, Zeroable)]
    pub struct Alignment = "Alignment" {
        pub region: Region,
        pub role: u32,
        /// As in `Ranked`.
        pub runner_up: i32,
        pub near_ties: i32,
        pub alternate_score: i32,
        /// Among the chunk's operations. It is empty if the whole region matches.
        pub cigar: Span,
    }

    #[derive(Default, Pod, Zeroable)]
    pub struct Pairing = "Pairing" {
        pub outcome: u32,
        /// Over the next best way to place the mates.
        pub lead: i32,
        pub near_ties: i32,
        /// The sum of those of the mates' best regions.
        pub repeat_shares: f32,
    }
}

impl Pairing {
    /// No pair of regions was weighed, so each mate has the records of a single read.
    pub fn is_separate(&self) -> bool {
        matches!(self.outcome, outcome::SEPARATE | outcome::SEPARATE_BUT_PROPER)
    }
}

impl Alignment {
    pub fn is(&self, role: u32) -> bool {
        self.role & role != 0
    }

    /// With free insertions, a rescue can run off the genome's start. If pairing chooses that, bwa prints the read as
    /// unmapped, with the MAPQ and the flags of the choice.
    pub fn is_placed(&self) -> bool {
        self.region.start >= 0
    }
}

pub struct Finished {
    pub alignments: Lists<Alignment>,
    /// As BAM has them.
    pub operations: Vec<u32>,
    /// For each fragment.
    pub pairings: Vec<Pairing>,
}

impl Finished {
    pub fn empty(reads: usize, fragments: usize) -> Finished {
        Finished {
            alignments: Lists::empty(reads),
            operations: Vec::new(),
            pairings: vec![Pairing::default(); fragments],
        }
    }

    /// Takes `part`, which has only those `fragments` of the chunk and their reads, in turn.
    pub fn absorb(&mut self, chunk: &Chunk, fragments: &[u32], mut part: Finished) {
        let offset = self.operations.len() as u32;
        part.alignments.items.iter_mut().for_each(|alignment| alignment.cigar.start += offset);
        self.operations.extend(part.operations);
        let reads = fragments.iter().flat_map(|&fragment| chunk.fragments[fragment as usize].members());
        self.alignments.absorb(reads.copied(), part.alignments);
        fragments.iter().zip(part.pairings).for_each(|(&fragment, pairing)| self.pairings[fragment as usize] = pairing);
    }
}
