//! Marks duplicates among sorted records, by a rule.
//!
//! To add a rule, implement `DuplicateRule` in a file here and choose it in `rule_for`.

mod batch;
mod held_blocks;
mod marking;
mod optical;
mod passes;
mod rule;
mod samtools;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use batch::Verdict;
pub use marking::{JudgedBlock, MarkingMemory, with_verdicts};
pub use rule::DuplicateRule;

use super::options::RecordOptions;

/// The rule that `options` ask for, if they mark duplicates.
pub fn rule_for(options: &RecordOptions) -> Option<Arc<dyn DuplicateRule>> {
    let marking = options.marking?;
    Some(Arc::new(samtools::SamtoolsRule::new(marking.optical_distance, options.removes_whole_pairs())))
}
