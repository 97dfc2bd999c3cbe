//! The options of `bwa mem`.

use super::insert_size::InsertSize;
use crate::dp::scores::Scoring;
use crate::gpu::shared_struct;
use crate::seq::reads::Shard;
use crate::support::c_math::{nearest, truncate};

/// BAM holds the length of a CIGAR operation in 28 bits. The longest human chromosome has 249 million bases.
pub const MAX_READ_BASES: usize = (1 << 28) - 1;

/// The bits of `MemParameters::switches`: `-S`, `-P`, `-a` and `-5`.
pub mod switch {
    pub const NO_RESCUE: u32 = 1;
    pub const NO_PAIRING: u32 = 2;
    pub const ALL_RECORDS: u32 = 4;
    pub const FIVE_PRIME_FIRST: u32 = 8;
}

shared_struct! {
    /// The options that decide the alignments. Both devices take them in this form.
    pub struct MemParameters = "MemParameters" {
        pub scoring: Scoring,
        /// `-k`.
        pub min_seed_length: i32,
        /// Re-seeding looks for shorter seeds inside an SMEM that is this long (`-k` times `-r`) and has at most so
        /// many occurrences (`-s`).
        pub reseed_length: i32,
        pub reseed_occurrences: u32,
        /// `-y`: the third round of seeding takes matches with fewer occurrences than this.
        pub third_round_occurrences: u32,
        /// `-c`: the most occurrences of a match that become seeds.
        pub max_occurrences: u32,
        /// `-w`.
        pub band: i32,
        /// `-G`.
        pub max_chain_gap: i32,
        /// `-W`.
        pub min_chain_weight: i32,
        /// `-N`.
        pub max_shadowed_chains: i32,
        /// `-d`: an extension ends where it has fallen this far below its best score.
        pub z_drop: i32,
        /// `-L`, for the 5' and the 3' end.
        pub clip_penalties: [i32; 2],
        /// `-U`.
        pub unpaired_penalty: i32,
        /// `-m`: the most regions of a read that its mate is looked for near.
        pub max_rescues: i32,
        /// `-T`: the least score to print.
        pub min_score: i32,
        /// `-h`: the most hits in an XA tag, without an ALT contig among them and with one.
        pub max_xa_hits: [i32; 2],
        /// `-X`: two spans of a read overlap significantly if they share this fraction of the shorter.
        pub mask_level: f32,
        /// `-D`: a chain is dropped below this fraction of the weight of one that it overlaps. With `-a`, a secondary
        /// alignment is dropped below this fraction of its primary's score.
        pub drop_ratio: f32,
        /// `-z`: XA lists the hits that score this fraction of the best.
        pub xa_drop_ratio: f32,
        pub switches: u32,
    }
}

impl MemParameters {
    pub fn has(&self, switch: u32) -> bool {
        self.switches & switch != 0
    }

    /// What the shortest seed scores.
    pub fn seed_score(&self) -> i32 {
        self.min_seed_length * self.scoring.matched
    }

    /// If two spans of a read overlap significantly by `mask_level`, the length of the shorter.
    #[inline(always)]
    pub fn significant_overlap(&self, one: [i32; 2], other: [i32; 2]) -> Option<i32> {
        let overlap = one[1].min(other[1]) - one[0].max(other[0]);
        let shorter = (one[1] - one[0]).min(other[1] - other[0]);
        (overlap > 0 && overlap as f32 >= shorter as f32 * self.mask_level).then_some(shorter)
    }

    /// The score that the seed filter asks of a seed with its flanks. `None` if the read is too short for that filter.
    pub fn min_filter_score(&self, read_length: usize) -> Option<i32> {
        let bases = match self.min_chain_weight {
            0 => 5.5 * (read_length as f64).ln(),
            weight => f64::from(1.1 * weight as f32),
        };
        (bases <= f64::from(0.05 * read_length as f32)).then(|| nearest(f64::from(self.scoring.matched) * bases))
    }

    /// The longest read whose scores cannot overflow.
    pub fn longest_read(&self) -> usize {
        MAX_READ_BASES.min((1 << 30) / self.scoring.matched as usize)
    }
}

#[derive(Clone)]
pub struct MemOptions {
    pub parameters: MemParameters,
    /// `-K`: the bases in each of bwa's batches. It is negative where bwa's own 32-bit product overflows.
    pub batch_bases: i32,
    /// Which of those batches are aligned.
    pub shard: Shard,
    pub insert_size: Option<InsertSize>,
    /// `-Q`: from this length on, an alignment's MAPQ is scaled by its length. At 0, the MAPQ goes by the seeds'
    /// coverage.
    pub quality_length: i32,
    pub keeps_split_quality: bool,
    pub marks_splits_secondary: bool,
    pub soft_clips: bool,
    pub lists_scores: bool,
    pub copies_comments: bool,
    pub names_references: bool,
    pub ignores_alternates: bool,
}

impl MemOptions {
    /// The logarithm of `quality_length`, which bwa truncates to an integer.
    pub fn quality_scale(&self) -> f64 {
        truncate(f64::from(self.quality_length as f32).ln()).into()
    }
}
