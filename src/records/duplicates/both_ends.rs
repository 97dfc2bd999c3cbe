//! The duplicate rule for merged reads, as of ancient DNA, each of which is a whole molecule.
//!
//! Reads without a mapped mate are duplicates only if both of their ends and their strand agree, and pairs if the 5' ends
//! and the strands of both mates do. Neither is compared with the other kind. Every record of a duplicate is marked.

use std::sync::Arc;

use super::read_ends::{MemberContext, barcode_hash, five_prime_end, member, three_prime_end};
use super::rule::{DuplicateRule, DuplicateSearch, FragmentSignatures, PrimaryRead};
use crate::records::ends::{Compared, EndList, EndsKey};
use crate::records::libraries::ReadOrigin;
use crate::records::options::Marking;
use crate::records::record::flag::*;

pub struct BothEndsRule {
    optical_distance: u32,
}

impl BothEndsRule {
    pub fn new(marking: &Marking) -> BothEndsRule {
        BothEndsRule { optical_distance: marking.distance_for_counts() }
    }
}

impl DuplicateRule for BothEndsRule {
    fn barcode_hash(&self, barcode: &[u8]) -> u32 {
        barcode_hash(barcode)
    }

    fn sign(&self, primaries: &[PrimaryRead], origin: ReadOrigin, list: &mut EndList) -> FragmentSignatures {
        let mut mapped = primaries.iter().filter(|read| !read.record.fixed.has(UNMAPPED));
        let Some(first) = mapped.next() else { return FragmentSignatures::default() };
        let verdict_slot = list.new_slot();
        let context =
            MemberContext { read_group: origin.group, verdict_slot, sorted_place: 0, wraps_coordinates: false };
        list.members.push(match mapped.next() {
            None => {
                let ends = [five_prime_end(&first.record), three_prime_end(&first.record)];
                member(EndsKey::new(Compared::WholeRead(ends), origin.library, first.barcode), &[first], first, context)
            }
            Some(second) => {
                let mates = if second.record.fixed.has(FIRST) { [second, first] } else { [first, second] };
                let mut ends = mates.map(|read| five_prime_end(&read.record));
                ends.sort();
                member(EndsKey::new(Compared::Mates(ends), origin.library, mates[0].barcode), &mates, mates[0], context)
            }
        });
        FragmentSignatures::of_slots([verdict_slot; 2], verdict_slot)
    }

    fn search(self: Arc<Self>) -> DuplicateSearch {
        DuplicateSearch::ByEnds { optical_distance: self.optical_distance }
    }
}
