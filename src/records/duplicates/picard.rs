//! The duplicate rule of Picard's MarkDuplicates, on records in the order of `samtools sort`.
//!
//! Pairs are duplicates if the 5' ends and the strands of both mates agree. A read without a mapped mate is a duplicate of
//! any paired read, and of any better single read, with the same 5' end and strand. Only mapped primary records are marked.

use std::sync::Arc;

use super::read_ends::{MemberContext, barcode_hash, five_prime_end, member};
use super::rule::{DuplicateRule, DuplicateSearch, FragmentSignatures, PrimaryRead};
use crate::records::bam_view::FixedFields;
use crate::records::ends::{Compared, EndList, EndsKey, ReadEnds};
use crate::records::libraries::ReadOrigin;
use crate::records::options::{Marking, PicardVersion};
use crate::records::record::flag::*;

/// The order of the records in Picard's input.
#[derive(Clone, Copy, PartialEq)]
pub enum PicardInput {
    Sorted,
    GroupedByName,
}

impl PicardInput {
    /// A record with a lower number is read earlier. Those with one number are read in the order of their input.
    fn place_of(self, fixed: &FixedFields) -> u64 {
        let on_contig = (fixed.position as u32) << 1 | u32::from(fixed.has(REVERSE));
        if self == PicardInput::Sorted { (fixed.contig as u64) << 32 | u64::from(on_contig) } else { 0 }
    }
}

fn has_mapped_mate(read: &PrimaryRead) -> bool {
    let fixed = &read.record.fixed;
    fixed.flags & (PAIRED | UNMAPPED | MATE_UNMAPPED) == PAIRED && fixed.mate_contig >= 0
}

/// The sets of duplicates, which Picard forms alike for both kinds of input.
pub struct PicardSets {
    input: PicardInput,
    optical_distance: u32,
    wraps_coordinates: bool,
}

impl PicardSets {
    pub fn new(input: PicardInput, marking: &Marking) -> PicardSets {
        let wraps_coordinates = marking.picard_version < PicardVersion::WITH_WIDE_COORDINATES;
        PicardSets { input, optical_distance: marking.distance_for_counts(), wraps_coordinates }
    }

    pub fn search(&self) -> DuplicateSearch {
        DuplicateSearch::ByEnds { optical_distance: self.optical_distance }
    }

    fn context(&self, first: &PrimaryRead, origin: ReadOrigin, verdict_slot: u32) -> MemberContext {
        let sorted_place = self.input.place_of(&first.record.fixed) as u32;
        MemberContext {
            read_group: origin.group,
            verdict_slot,
            sorted_place,
            wraps_coordinates: self.wraps_coordinates,
        }
    }

    fn list_pair(&self, mut mates: [&PrimaryRead; 2], origin: ReadOrigin, slot: u32, list: &mut EndList) {
        mates.sort_by_key(|read| (self.input.place_of(&read.record.fixed), read.input_number));
        let [earlier, later] = mates;
        let read_1 = if later.record.fixed.has(FIRST) { later } else { earlier };
        let mut ends = mates.map(|read| five_prime_end(&read.record));
        // The pair has the barcode of the mate that is read first, but single reads are compared with each mate's own.
        let has_one_barcode = earlier.barcode == later.barcode;
        for (end, read) in ends.into_iter().zip(mates).filter(|_| !has_one_barcode) {
            let key = EndsKey::new(Compared::FivePrimeEnd(end), origin.library, read.barcode);
            list.members.push(ReadEnds::of_mate(key));
        }
        if (ends[1].contig, ends[1].position) < (ends[0].contig, ends[0].position) {
            mates.reverse();
        }
        ends.sort();
        let key = EndsKey::new(Compared::Mates(ends), origin.library, earlier.barcode);
        let pair = member(key, &mates, read_1, self.context(mates[0], origin, slot));
        list.members.push(ReadEnds { outranks_single_reads: has_one_barcode.into(), ..pair });
    }

    /// Lists the ends of the mapped `primaries`, with the verdict slot of each. A pair takes the first slot.
    pub fn list(&self, primaries: &[PrimaryRead], origin: ReadOrigin, slots: [u32; 2], list: &mut EndList) {
        if let Some(mates) = mapped_pair(primaries) {
            return self.list_pair(mates, origin, slots[0], list);
        }
        for (read, slot) in primaries.iter().zip(slots).filter(|(read, _)| !read.record.fixed.has(UNMAPPED)) {
            let key = EndsKey::new(Compared::FivePrimeEnd(five_prime_end(&read.record)), origin.library, read.barcode);
            list.members.push(match has_mapped_mate(read) {
                // A read whose mapped mate is missing is never a duplicate itself.
                true => ReadEnds::of_mate(key),
                false => member(key, &[read], read, self.context(read, origin, slot)),
            });
        }
    }
}

fn mapped_pair<'a, 'b>(primaries: &'a [PrimaryRead<'b>]) -> Option<[&'a PrimaryRead<'b>; 2]> {
    match primaries {
        [first, second] if has_mapped_mate(first) && has_mapped_mate(second) => Some([first, second]),
        _ => None,
    }
}

pub struct PicardRule {
    sets: PicardSets,
    /// Departs from Picard in that an unmapped read shares the verdict of its mate.
    keeps_mates_alike: bool,
}

impl PicardRule {
    pub fn new(marking: &Marking, keeps_mates_alike: bool) -> PicardRule {
        PicardRule { sets: PicardSets::new(PicardInput::Sorted, marking), keeps_mates_alike }
    }
}

impl DuplicateRule for PicardRule {
    fn barcode_hash(&self, barcode: &[u8]) -> u32 {
        barcode_hash(barcode)
    }

    fn sign(&self, primaries: &[PrimaryRead], origin: ReadOrigin, ends: &mut EndList) -> FragmentSignatures {
        let slots = match self.keeps_mates_alike || mapped_pair(primaries).is_some() {
            true => [ends.new_slot(); 2],
            false => std::array::from_fn(|mate| primaries.get(mate).map_or(0, |_| ends.new_slot())),
        };
        self.sets.list(primaries, origin, slots, ends);
        FragmentSignatures::of_slots(slots, 0)
    }

    fn search(self: Arc<Self>) -> DuplicateSearch {
        self.sets.search()
    }
}
