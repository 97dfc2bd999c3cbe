//! The duplicate rule of Picard's MarkDuplicates on an aligner's unsorted output, with `ASSUME_SORT_ORDER=queryname`.
//!
//! The sets are those of sorted input, but the last ties go by the order of the reads, and every record of a duplicate is marked.

use std::sync::Arc;

use super::picard::{PicardInput, PicardSets};
use super::read_ends::barcode_hash;
use super::rule::{DuplicateRule, DuplicateSearch, FragmentSignatures, PrimaryRead};
use crate::records::ends::EndList;
use crate::records::libraries::ReadOrigin;
use crate::records::options::Marking;

pub struct PicardQuerynameRule(PicardSets);

impl PicardQuerynameRule {
    pub fn new(marking: &Marking) -> PicardQuerynameRule {
        PicardQuerynameRule(PicardSets::new(PicardInput::GroupedByName, marking))
    }
}

impl DuplicateRule for PicardQuerynameRule {
    fn barcode_hash(&self, barcode: &[u8]) -> u32 {
        barcode_hash(barcode)
    }

    fn sign(&self, primaries: &[PrimaryRead], origin: ReadOrigin, ends: &mut EndList) -> FragmentSignatures {
        let slot = ends.new_slot();
        self.0.list(primaries, origin, [slot; 2], ends);
        FragmentSignatures::of_slots([slot; 2], slot)
    }

    fn search(self: Arc<Self>) -> DuplicateSearch {
        self.0.search()
    }
}
