//! The options in the form that both devices' searches use.

use super::options::{AlnOptions, mode};
use crate::formats::bwa::reader::IndexFiles;
use crate::gpu::shared_struct;

shared_struct! {
    /// The fields are those of `AlnOptions`, and the bits of its mode as 0 or 1.
    pub struct SearchRules = "SearchRules" {
        pub mismatch_penalty: i32,
        pub open_penalty: i32,
        pub extension_penalty: i32,
        pub end_skip: i32,
        pub deletion_occurrences: i32,
        pub max_entries: i32,
        pub max_opens: i32,
        pub max_extensions: i32,
        pub seed_differences: i32,
        pub seed_length: i32,
        pub max_best: i32,
        pub extensions_are_differences: i32,
        pub log_gaps: i32,
        pub exhaustive: i32,
        /// The search tree has one root for each BWT: one for a `bwa` index, and one for each strand with a `classic`
        /// index. Root `r` takes its bounds from BWT `r`, and searches the other BWT if there is one.
        pub roots: i32,
        pub padding: i32,
    }
}

impl SearchRules {
    pub fn new(options: &AlnOptions, bwts: usize) -> SearchRules {
        SearchRules {
            mismatch_penalty: options.mismatch_penalty,
            open_penalty: options.open_penalty,
            extension_penalty: options.extension_penalty,
            end_skip: options.end_skip,
            deletion_occurrences: options.deletion_occurrences,
            max_entries: options.max_entries,
            max_opens: options.max_opens,
            max_extensions: options.max_extensions,
            seed_differences: options.seed_differences,
            seed_length: options.seed_length,
            max_best: options.max_best,
            extensions_are_differences: options.has(mode::EXTENSIONS_ARE_DIFFERENCES).into(),
            log_gaps: options.has(mode::LOG_GAPS).into(),
            exhaustive: options.has(mode::EXHAUSTIVE).into(),
            roots: bwts as i32,
            padding: 0,
        }
    }

    #[inline(always)]
    pub fn score(&self, mismatches: i32, opens: i32, extensions: i32) -> i32 {
        mismatches * self.mismatch_penalty + opens * self.open_penalty + extensions * self.extension_penalty
    }

    /// The number of stacks for a read that may have `max_diff` differences. No entry scores this much.
    pub fn scores(&self, max_diff: u8) -> usize {
        let max_diff = i32::from(max_diff);
        self.score(max_diff + 1, self.max_opens.min(max_diff), self.max_extensions) as usize + 1
    }
}

/// What a search needs to know of the options.
pub struct SearchSettings {
    pub(super) rules: SearchRules,
    /// The most differences for each length of read.
    pub(super) max_diffs: Vec<u8>,
}

impl SearchSettings {
    pub fn new(options: &AlnOptions, files: &IndexFiles) -> SearchSettings {
        SearchSettings { rules: SearchRules::new(options, files.bwt_count()), max_diffs: options.max_diffs() }
    }
}
