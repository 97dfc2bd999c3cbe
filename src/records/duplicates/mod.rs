//! Marks duplicates, by a rule.
//!
//! To add a rule, implement `DuplicateRule` in a file here and choose it in `rule_for`.

mod batch;
mod both_ends;
mod clusters;
mod end_sorting;
mod held_blocks;
mod key_filter;
mod marking;
mod optical;
mod passes;
mod picard;
mod picard_queryname;
mod read_ends;
mod rule;
mod samtools;
mod sets;
mod slots;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use batch::Verdict;
pub use end_sorting::{EndSorter, with_verdicts_of_slots};
pub use marking::{JudgedBlock, MarkingMemory, with_verdicts};
pub use rule::{DuplicateRule, DuplicateSearch, FragmentSignatures, NeighbourhoodRule, PrimaryRead};
pub use sets::OPEN_SET_BYTES;

use super::options::{RecordOptions, RuleChoice};

/// The rule that `options` ask for, if they mark duplicates.
pub fn rule_for(options: &RecordOptions) -> Option<Arc<dyn DuplicateRule>> {
    let marking = options.marking?;
    let keeps_mates_alike = options.removes_whole_pairs();
    Some(match marking.rule {
        RuleChoice::Samtools => Arc::new(samtools::SamtoolsRule::new(marking.optical_distance, keeps_mates_alike)),
        RuleChoice::Picard => Arc::new(picard::PicardRule::new(&marking, keeps_mates_alike)),
        RuleChoice::PicardQueryname => Arc::new(picard_queryname::PicardQuerynameRule::new(&marking)),
        RuleChoice::BothEnds => Arc::new(both_ends::BothEndsRule::new(&marking)),
    })
}
