//! A record on its way through the sort: its BAM encoding, with a signature for the duplicate rule in front of it.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::bam_view::{BamView, FixedFields};
use super::barcodes::BarcodeCounts;
use super::ends::EndList;
use crate::support::prefetch_behind;

/// What a duplicate rule learns from a whole fragment, and can no longer see once the sort has parted the mates.
/// Positions are offsets from the record's own position, or from its mate's, which compresses well.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    /// The record's place in the input of `finish`. It is 0 for records that reach the sort in their order.
    pub input_number: u64,
    /// The read's 5' end, as if nothing were clipped.
    pub five_prime_end: i32,
    /// For a pair: the end of each mate that the rule compares.
    pub own_end: i32,
    pub mate_end: i32,
    pub score: u32,
    pub library: u32,
    /// The rule's hash of the read's barcode.
    pub barcode: u32,
    /// Under a rule that sorts ends: the number of the verdict that the record shares, or 0 if it is never a duplicate.
    pub verdict_slot: u32,
    /// The rule's number for how the mates lie to each other.
    pub orientation: u16,
    /// 1 for an unmapped read that sorts right behind its mate, and is removed with it.
    pub follows_mate: u16,
}

#[derive(Clone, Copy)]
pub struct SortEntry<'a> {
    pub record: BamView<'a>,
    /// The signature and the record.
    pub bytes: &'a [u8],
}

impl<'a> SortEntry<'a> {
    #[inline(always)]
    pub fn first_of(bytes: &'a [u8]) -> SortEntry<'a> {
        let record = BamView::first_of(&bytes[size_of::<Signature>()..]);
        SortEntry { record, bytes: &bytes[..size_of::<Signature>() + record.bytes.len()] }
    }

    #[inline(always)]
    pub fn signature(&self) -> Signature {
        pod_read_unaligned(&self.bytes[..size_of::<Signature>()])
    }

    /// The contig and the position as one number. Records without a contig have the highest.
    #[inline(always)]
    pub fn coordinate(&self) -> u64 {
        let fixed = &self.record.fixed;
        u64::from(fixed.contig as u32) << 31 | fixed.position.wrapping_add(1) as u64
    }
}

/// The least `SortEntry::coordinate` of a record without a contig.
pub const UNPLACED: u64 = (u32::MAX as u64) << 31;

/// The entries of some fragments, in the order of the reads.
#[derive(Default)]
pub struct UnsortedEntries {
    pub bytes: Vec<u8>,
    /// The furthest that an end in a signature lies from its record's position.
    pub longest_offset: u32,
    pub ends: EndList,
    pub barcodes: BarcodeCounts,
}

impl UnsortedEntries {
    /// Changes the signature of each entry from the byte `start` on.
    pub fn edit_signatures(&mut self, mut start: usize, mut edit: impl FnMut(&mut Signature, &FixedFields)) {
        while start < self.bytes.len() {
            let entry = SortEntry::first_of(&self.bytes[start..]);
            let (mut signature, length) = (entry.signature(), entry.bytes.len());
            edit(&mut signature, &entry.record.fixed);
            self.bytes[start..][..size_of::<Signature>()].copy_from_slice(bytemuck::bytes_of(&signature));
            start += length;
        }
    }
}

/// The entries that `bytes` consist of.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = SortEntry<'_>> {
    std::iter::from_fn(move || {
        let entry = (!bytes.is_empty()).then(|| SortEntry::first_of(bytes))?;
        prefetch_behind(entry.bytes);
        bytes = &bytes[entry.bytes.len()..];
        Some(entry)
    })
}
