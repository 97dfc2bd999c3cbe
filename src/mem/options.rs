//! The options of `bwa mem`.

use super::insert_size::InsertSize;
use crate::dp::scores::Scoring;
use crate::gpu::shared_struct;
use crate::seq::reads::Shard;
use crate::support::c_math::{nearest, truncate};

/// BAM holds the length of a CIGAR operation in 28 bits. The longest human chromosome has 249 million bases.
pub const MAX_READ_BASES: usize = (1 << 28) - 1;

/// The bits of `Rules::switches`.
pub mod switch {
    pub const NO_RESCUE: u32 = 1;
    pub const NO_PAIRING: u32 = 2;
    pub const ALL_RECORDS: u32 = 4;
    pub const FIVE_PRIME_FIRST: u32 = 8;
}

shared_struct! {
    /// What decides the alignments, on either device.
    pub struct Rules = "Rules" {
        pub scoring: Scoring,
        pub least_seed: i32,
        /// A match this long, with at most so many occurrences, is searched again for shorter ones.
        pub reseed_length: i32,
        pub reseed_occurrences: u32,
        /// A stretch with fewer occurrences than this is a seed too.
        pub rare_occurrences: u32,
        pub most_occurrences: u32,
        pub band: i32,
        pub longest_chain_gap: i32,
        pub least_chain_weight: i32,
        pub most_weak_chains: i32,
        pub drop_off: i32,
        /// At the 5' and the 3' end.
        pub clip_penalties: [i32; 2],
        pub unpaired_penalty: i32,
        pub most_rescues: i32,
        pub least_score: i32,
        /// The most hits in an XA tag, without an ALT contig among them and with one.
        pub most_listed: [i32; 2],
        /// Of the shorter of two spans of the read, for them to be rivals.
        pub overlap_share: f32,
        /// Of a rival's weight or score: to be kept at all, and to be listed in XA.
        pub kept_share: f32,
        pub listed_share: f32,
        pub switches: u32,
    }
}

impl Rules {
    pub fn has(&self, switch: u32) -> bool {
        self.switches & switch != 0
    }

    /// What the shortest seed scores.
    pub fn seed_score(&self) -> i32 {
        self.least_seed * self.scoring.matched
    }

    /// If two spans of a read overlap enough to be rivals, the length of the shorter.
    #[inline(always)]
    pub fn rivalry(&self, one: [i32; 2], other: [i32; 2]) -> Option<i32> {
        let overlap = one[1].min(other[1]) - one[0].max(other[0]);
        let shorter = (one[1] - one[0]).min(other[1] - other[0]);
        (overlap > 0 && overlap as f32 >= shorter as f32 * self.overlap_share).then_some(shorter)
    }

    /// What a seed and its flanks must score, in a read that is long enough for its seeds to be tested.
    pub fn least_flanked_score(&self, read_length: usize) -> Option<i32> {
        let bases = match self.least_chain_weight {
            0 => 5.5 * (read_length as f64).ln(),
            weight => f64::from(1.1 * weight as f32),
        };
        (bases <= f64::from(0.05 * read_length as f32)).then(|| nearest(f64::from(self.scoring.matched) * bases))
    }

    /// No score of a read this long overflows.
    pub fn longest_read(&self) -> usize {
        MAX_READ_BASES.min((1 << 30) / self.scoring.matched as usize)
    }
}

#[derive(Clone)]
pub struct Options {
    pub rules: Rules,
    /// The bases in each of bwa's batches, as it holds them.
    pub batch_bases: i32,
    /// Of those batches.
    pub shard: Shard,
    pub insert_size: Option<InsertSize>,
    /// From this length on, an alignment's MAPQ is scaled by its length. At 0, it goes by its seeds.
    pub quality_length: i32,
    pub keeps_split_quality: bool,
    pub marks_splits_secondary: bool,
    pub soft_clips: bool,
    pub lists_scores: bool,
    pub copies_comments: bool,
    pub names_references: bool,
    pub ignores_alternates: bool,
}

impl Options {
    /// bwa keeps this logarithm in an integer.
    pub fn quality_scale(&self) -> f64 {
        truncate(f64::from(self.quality_length as f32).ln()).into()
    }
}
