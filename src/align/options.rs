//! The settings of `bwa aln`, which are also the header of a .sai file.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};

use crate::seq::bam::MateFilter;
use crate::seq::reads::{MAX_BARCODE_BASES, ReadOptions};

/// bwa counts differences in 8 bits.
pub const MAX_DIFFERENCES: i32 = 250;
/// With more, a score could pass the 20 bits that a .sai file has for it.
pub const MAX_PENALTY: i32 = 1000;

/// The bits of `AlnOptions::mode`. The top byte is the length of the barcode.
pub mod mode {
    pub const EXTENSIONS_ARE_DIFFERENCES: u32 = 0x1;
    /// Clear only for the colour-space reads of bwa 0.5.
    pub const NUCLEOTIDES: u32 = 0x2;
    pub const LOG_GAPS: u32 = 0x4;
    pub const DROP_FILTERED: u32 = 0x8;
    pub const EXHAUSTIVE: u32 = 0x10;
    pub const BAM: u32 = 0x20;
    pub const BAM_SINGLE: u32 = 0x40;
    pub const BAM_FIRST: u32 = 0x80;
    pub const BAM_SECOND: u32 = 0x100;
    pub const ILLUMINA_QUALITIES: u32 = 0x200;
}

/// Laid out as in the .sai file, which stores bwa's `gap_opt_t`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct AlnOptions {
    /// `-M`, `-O` and `-E`.
    pub mismatch_penalty: i32,
    pub open_penalty: i32,
    pub extension_penalty: i32,
    pub mode: u32,
    /// `-i`: no indel may lie within this many bases of an end of the read.
    pub end_skip: i32,
    /// `-d`: a long deletion is extended only in a string with fewer occurrences than this.
    pub deletion_occurrences: i32,
    /// `-m`: the search of a read stops when its stacks hold more entries than this.
    pub max_entries: i32,
    /// `-n` as a fraction. If it is above zero, each read may have so many differences that only this fraction of reads
    /// is missed.
    pub missed_fraction: f32,
    /// `-n` as a number, `-o` and `-e`.
    pub max_differences: i32,
    pub max_opens: i32,
    pub max_extensions: i32,
    /// `-k` and `-l`: the most differences in the seed, and the seed length.
    pub seed_differences: i32,
    pub seed_length: i32,
    /// Recorded, as bwa does, and otherwise unused.
    pub threads: i32,
    /// `-R`: with more occurrences than this at the best score, no second-best hit is looked for.
    pub max_best: i32,
    /// `-q`.
    pub trim_quality: i32,
}

impl Default for AlnOptions {
    fn default() -> Self {
        AlnOptions {
            mismatch_penalty: 3,
            open_penalty: 11,
            extension_penalty: 4,
            mode: mode::EXTENSIONS_ARE_DIFFERENCES | mode::NUCLEOTIDES,
            end_skip: 5,
            deletion_occurrences: 10,
            max_entries: 2_000_000,
            missed_fraction: 0.04,
            max_differences: -1,
            max_opens: 1,
            max_extensions: 6,
            seed_differences: 2,
            seed_length: 32,
            threads: 1,
            max_best: 30,
            trim_quality: 0,
        }
    }
}

impl AlnOptions {
    pub fn has(&self, bit: u32) -> bool {
        self.mode & bit != 0
    }

    pub fn validate(&self) -> Result<()> {
        let limits = [
            ("-M", self.mismatch_penalty, MAX_PENALTY),
            ("-O", self.open_penalty, MAX_PENALTY),
            ("-E", self.extension_penalty, MAX_PENALTY),
            ("-n", if self.missed_fraction > 0.0 { 0 } else { self.max_differences }, MAX_DIFFERENCES),
            ("-e", self.max_extensions, MAX_DIFFERENCES),
            ("-B", (self.mode >> 24) as i32, MAX_BARCODE_BASES.into()),
            ("-o", self.max_opens, i32::MAX),
            ("-i", self.end_skip, i32::MAX),
            ("-d", self.deletion_occurrences, i32::MAX),
            ("-m", self.max_entries, i32::MAX),
            ("-k", self.seed_differences, i32::MAX),
            ("-l", self.seed_length, i32::MAX),
            ("-R", self.max_best, i32::MAX),
        ];
        for (flag, value, limit) in limits {
            ensure!((0..=limit).contains(&value), "{flag} is {value}; it must be from 0 to {limit}");
        }
        ensure!(self.mode & 0x00ff_fc02 == mode::NUCLEOTIDES, "the mode is unknown or is for colour-space reads");
        Ok(())
    }

    pub fn read_options(&self) -> ReadOptions {
        ReadOptions {
            trim_quality: self.trim_quality,
            barcode_bases: (self.mode >> 24) as u8,
            illumina_qualities: self.has(mode::ILLUMINA_QUALITIES),
            drop_filtered: self.has(mode::DROP_FILTERED),
            bam: self.has(mode::BAM),
            ..ReadOptions::default()
        }
        .taking(MateFilter {
            single: self.has(mode::BAM_SINGLE),
            first: self.has(mode::BAM_FIRST),
            second: self.has(mode::BAM_SECOND),
        })
    }

    /// The most differences allowed in a read of `length` bases, as `bwa_cal_maxdiff` gives it: a Poisson tail at 2%
    /// errors.
    fn max_diff(&self, length: usize) -> u8 {
        if self.missed_fraction <= 0.0 || self.missed_fraction.is_nan() {
            return self.max_differences as u8;
        }
        let mean = length as f64 * 0.02;
        let none = (-mean).exp();
        // bwa's factorial wraps at 32 bits. It is zero from 34 on, which ends the search there.
        let mut covered = none;
        let mut power = 1.0;
        let mut factorial = 1i32;
        let enough = |&errors: &u8| {
            power *= mean;
            factorial = factorial.wrapping_mul(errors.into());
            covered += none * power / f64::from(factorial);
            1.0 - covered < f64::from(self.missed_fraction)
        };
        (1..=34).find(enough).unwrap_or(2)
    }

    /// The most differences for each length of read.
    pub fn max_diffs(&self) -> Vec<u8> {
        (0..=crate::seq::reads::MAX_READ_BASES).map(|length| self.max_diff(length)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_max_diff_grows_where_bwa_says() {
        let max_diffs = AlnOptions::default().max_diffs();
        let steps: Vec<_> = (18..=250).filter(|&length| max_diffs[length] != max_diffs[length - 1]).collect();
        assert_eq!((max_diffs[17], &steps[..]), (2, &[38, 64, 93, 124, 157, 190, 225][..]));
    }
}
