//! What `finish` gives for a chunk: the alignments to print. Their MAPQs and tags are computed when they are printed.

use bytemuck::{Pod, Zeroable};

use super::chunk::{Lists, ReadChunk, Span};
use super::region::Region;
use crate::gpu::shared_struct;

/// The bits of `Alignment::role`.
pub mod role {
    pub const SECONDARY: u32 = 1;
    /// It gets no record. It is listed in the XA tag of the nearest earlier alignment that has one.
    pub const LISTED: u32 = 2;
}

/// The values of `Pairing::outcome`.
pub mod outcome {
    /// Pairing found no proper pair or was not tried, so each mate is printed as a single read is.
    pub const SEPARATE: u32 = 0;
    /// The same, but the mates' best regions happen to be a proper pair, and are flagged so.
    pub const SEPARATE_BUT_PROPER: u32 = 1;
    /// There is a proper pair, but the mates' best regions score more than it, even after the penalty `-U`.
    pub const BETTER_APART: u32 = 2;
    /// The best proper pair is printed.
    pub const PAIRED: u32 = 3;
}

shared_struct! {
    #[derive(Pod, Zeroable)]
    pub struct Alignment = "Alignment" {
        pub region: Region,
        pub role: u32,
        /// These three are copied from the region's `Ranked`, and decide the MAPQ and the XS and pa tags.
        pub suboptimal_score: i32,
        /// These three are copied from the region's `Ranked`, and decide the MAPQ and the XS and pa tags.
        pub near_ties: i32,
        pub alt_score: i32,
        /// Its CIGAR, without clips, among `Finished::operations`. An empty one stands for a single M over the whole
        /// region.
        pub cigar: Span,
    }

    #[derive(Default, Pod, Zeroable)]
    pub struct Pairing = "Pairing" {
        pub outcome: u32,
        /// How much more the best pair scores than the second-best pair, or than the mates left unpaired.
        pub lead: i32,
        pub near_ties: i32,
        /// The sum of `repeat_fraction` over the two mates.
        pub repeat_fractions: f32,
    }
}

impl Pairing {
    /// Whether each mate has the records of a single read, because pairing chose no regions.
    pub fn is_separate(&self) -> bool {
        matches!(self.outcome, outcome::SEPARATE | outcome::SEPARATE_BUT_PROPER)
    }
}

impl Alignment {
    pub fn is(&self, role: u32) -> bool {
        self.role & role != 0
    }

    /// Whether it is printed as mapped. If insertions cost nothing, a rescued region can start before the genome does.
    /// When pairing chooses such a region, bwa prints the read as unmapped, but with the MAPQ and the flags of the
    /// pair.
    pub fn is_placed(&self) -> bool {
        self.region.start >= 0
    }
}

pub struct Finished {
    pub alignments: Lists<Alignment>,
    /// The operations of all CIGARs, encoded as in BAM.
    pub operations: Vec<u32>,
    /// One for each fragment.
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

    /// Copies in `part`, which has the results of the listed `fragments` and of their reads, in that order.
    pub fn absorb(&mut self, chunk: &ReadChunk, fragments: &[u32], mut part: Finished) {
        let offset = self.operations.len() as u32;
        part.alignments.items.iter_mut().for_each(|alignment| alignment.cigar.start += offset);
        self.operations.extend(part.operations);
        let reads = fragments.iter().flat_map(|&fragment| chunk.fragments[fragment as usize].members());
        self.alignments.absorb(reads.copied(), part.alignments);
        fragments.iter().zip(part.pairings).for_each(|(&fragment, pairing)| self.pairings[fragment as usize] = pairing);
    }
}
