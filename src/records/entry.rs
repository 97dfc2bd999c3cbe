//! A record on its way through the sort, behind what is needed to find its duplicates.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::record::flag;
use super::stored::Stored;
use crate::support::external_sort::EntryFormat;

/// The places count clipped bases. They are relative to the record's position, or to its mate's, which compresses well.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    pub five_prime_end: i32,
    /// For a pair: the end of each mate that is compared, and a number for how the two lie.
    pub own_end: i32,
    pub mate_end: i32,
    pub orientation: u32,
    /// The sum of the good qualities, those of a mapped mate included.
    pub score: u32,
    pub library: u32,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub record: Stored<'a>,
    /// With the signature.
    pub bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn first_of(bytes: &'a [u8]) -> Entry<'a> {
        let record = Stored::first_of(&bytes[size_of::<Signature>()..]);
        Entry { record, bytes: &bytes[..size_of::<Signature>() + record.bytes.len()] }
    }

    #[inline(always)]
    pub fn signature(&self) -> Signature {
        pod_read_unaligned(&self.bytes[..size_of::<Signature>()])
    }

    /// samtools sorts by contig, position and strand, with the records that have no place last.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        let fixed = &self.record.fixed;
        let position = fixed.position.wrapping_add(1) as u64;
        u64::from(fixed.contig as u32) << 32 | position << 1 | u64::from(fixed.has(flag::REVERSE))
    }
}

/// Entries in the order of `samtools sort`.
pub struct ByCoordinate;

impl EntryFormat for ByCoordinate {
    #[inline(always)]
    fn key_and_length(bytes: &[u8]) -> (u64, usize) {
        let entry = Entry::first_of(bytes);
        (entry.key(), entry.bytes.len())
    }
}

/// The entries that `bytes` consist of.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| Entry::first_of(bytes)).inspect(|entry| bytes = &bytes[entry.bytes.len()..])
    })
}
