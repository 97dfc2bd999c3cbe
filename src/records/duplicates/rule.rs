//! What a duplicate rule decides. Sorting, spilling, flags and counts are the same for all rules.

use std::sync::Arc;

use anyhow::Result;

use super::batch::{Neighbourhood, Verdicts};
use crate::records::bam_view::BamView;
use crate::records::ends::EndList;
use crate::records::entry::Signature;
use crate::records::libraries::ReadOrigin;

#[derive(Clone, Copy)]
pub struct PrimaryRead<'a> {
    pub record: BamView<'a>,
    /// As in the signature.
    pub input_number: u64,
    /// The rule's hash of its barcode, or 0 if it has none.
    pub barcode: u32,
}

/// What a rule notes in the entries of one single read or pair. The caller fills in the library, the barcodes and the input
/// numbers.
#[derive(Default)]
pub struct FragmentSignatures {
    pub primaries: [Signature; 2],
    /// The verdict slot of the secondary and supplementary records.
    pub slot_of_others: u32,
}

impl FragmentSignatures {
    pub fn of_slots(primaries: [u32; 2], slot_of_others: u32) -> FragmentSignatures {
        let primaries = primaries.map(|verdict_slot| Signature { verdict_slot, ..Signature::default() });
        FragmentSignatures { primaries, slot_of_others }
    }
}

/// How a rule's duplicates are found.
pub enum DuplicateSearch {
    /// Among the sorted records, as they pass.
    Nearby(Arc<dyn NeighbourhoodRule>),
    /// In a sort of the ends that the rule lists, before any record is written. A verdict can then reach records anywhere.
    ByEnds { optical_distance: u32 },
}

pub trait DuplicateRule: Send + Sync {
    /// Reads are duplicates only if their barcodes have the same hash.
    fn barcode_hash(&self, barcode: &[u8]) -> u32;

    /// Notes what decides the verdicts of up to two `primaries`: in their signatures, or in `ends`.
    fn sign(&self, primaries: &[PrimaryRead], origin: ReadOrigin, ends: &mut EndList) -> FragmentSignatures;

    fn search(self: Arc<Self>) -> DuplicateSearch;
}

/// A rule under which a record's verdict depends only on the records near it.
pub trait NeighbourhoodRule: Send + Sync {
    /// How many bases away a record can be and still change another's verdict, if no end in a signature lies further
    /// than `longest_offset` from its record.
    fn context_bases(&self, longest_offset: u64) -> u64;

    /// Raises the verdicts of the duplicates among `records`. These include the context on both sides of the records
    /// that `verdicts` covers, so no state passes from one call to the next.
    fn judge(&self, records: &Neighbourhood, verdicts: &mut Verdicts) -> Result<()>;
}
