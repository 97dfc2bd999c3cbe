//! The options in the form that both devices' searches use.

use super::options::{Options, mode};
use crate::formats::bwa::reader::IndexFiles;
use crate::gpu::shared_struct;

shared_struct! {
    /// The flags are 0 or 1.
    pub struct Rules = "Rules" {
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
        /// One for each BWT. Root `r` takes its bounds from BWT `r` and searches the other one, if any.
        pub roots: i32,
        pub padding: i32,
    }
}

impl Rules {
    pub fn new(options: &Options, bwts: usize) -> Rules {
        Rules {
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

    /// More than any score in the search of a read with this budget.
    pub fn scores(&self, budget: u8) -> usize {
        let budget = i32::from(budget);
        self.score(budget + 1, self.max_opens.min(budget), self.max_extensions) as usize + 1
    }
}

/// What a search needs to know of the options.
pub struct Settings {
    pub(super) rules: Rules,
    /// By the length of the read.
    pub(super) budgets: Vec<u8>,
}

impl Settings {
    pub fn new(options: &Options, files: &IndexFiles) -> Settings {
        Settings { rules: Rules::new(options, files.bwt_count()), budgets: options.budgets() }
    }
}
