//! The ends of a read or a pair, which some duplicate rules sort apart from the records.

use std::hash::BuildHasher;

use bytemuck::{Pod, Zeroable, pod_read_unaligned};
use rustc_hash::FxBuildHasher;

use crate::support::external_sort::EntryFormat;
use crate::support::scramble;

/// A base on one strand of the reference, at which a read would start or end if nothing were clipped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnclippedEnd {
    pub contig: i32,
    pub position: i32,
    pub is_reverse: bool,
}

/// What is compared in a set of duplicates.
#[derive(Clone, Copy)]
pub enum Compared {
    FivePrimeEnd(UnclippedEnd),
    /// The 5' ends of two mates, the lesser first.
    Mates([UnclippedEnd; 2]),
    /// The two ends of one read.
    WholeRead([UnclippedEnd; 2]),
}

/// What the members of a set of duplicates share.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct EndsKey {
    contigs: [i32; 2],
    positions: [i32; 2],
    library: u32,
    barcode: u32,
    are_reverse: [u8; 2],
    kind: u16,
}

impl EndsKey {
    const FIVE_PRIME_END: u16 = 0;

    pub fn new(compared: Compared, library: u32, barcode: u32) -> EndsKey {
        let (kind, ends) = match compared {
            Compared::FivePrimeEnd(end) => (EndsKey::FIVE_PRIME_END, [end; 2]),
            Compared::Mates(ends) => (1, ends),
            Compared::WholeRead(ends) => (2, ends),
        };
        let (contigs, positions) = (ends.map(|end| end.contig), ends.map(|end| end.position));
        EndsKey { contigs, positions, library, barcode, are_reverse: ends.map(|end| end.is_reverse.into()), kind }
    }

    pub fn has_two_ends(&self) -> bool {
        self.kind != EndsKey::FIVE_PRIME_END
    }

    /// The keys of the single reads that start where either mate does.
    pub fn of_each_mate(&self) -> [EndsKey; 2] {
        [0, 1].map(|mate| {
            let is_reverse = self.are_reverse[mate] != 0;
            let end = UnclippedEnd { contig: self.contigs[mate], position: self.positions[mate], is_reverse };
            EndsKey::new(Compared::FivePrimeEnd(end), self.library, self.barcode)
        })
    }

    #[inline]
    pub fn hash(&self) -> u64 {
        scramble(FxBuildHasher.hash_one(bytemuck::bytes_of(self)))
    }
}

/// Where a read or a pair was on the flow cell and in the input. Of those with the best score, the least is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Cluster {
    /// All three are -1 if the name holds no location.
    pub tile: i32,
    pub x: i32,
    pub y: i32,
    /// The position and the strand of the first end's record, if the rule takes the records in sorted order.
    pub sorted_place: u32,
    pub input_number: u64,
    /// Slots are numbered in the order in which the fragments came.
    pub verdict_slot: u32,
    pub read_group: u32,
}

/// A member of a set of duplicates.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ReadEnds {
    pub key: EndsKey,
    pub score: i16,
    /// Pairs whose first reads lie on different strands come from different clusters.
    pub is_read_1_reverse: u8,
    /// 1 if the single reads that share a 5' end with this member are duplicates, whatever they score.
    pub outranks_single_reads: u8,
    pub cluster: Cluster,
}

impl ReadEnds {
    /// One mate of a pair, in a set of single reads. It gets no verdict there.
    pub fn of_mate(key: EndsKey) -> ReadEnds {
        ReadEnds { key, outranks_single_reads: 1, ..ReadEnds::zeroed() }
    }

    /// The members that `bytes` consist of.
    pub fn all_in(bytes: &[u8]) -> impl Iterator<Item = ReadEnds> {
        bytes.chunks_exact(size_of::<ReadEnds>()).map(pod_read_unaligned)
    }
}

/// An order in which the members of each set are neighbours.
pub struct ByEndsHash;

impl EntryFormat for ByEndsHash {
    type Key = u64;

    #[inline]
    fn key_and_length(bytes: &[u8]) -> (u64, usize) {
        (pod_read_unaligned::<EndsKey>(&bytes[..size_of::<EndsKey>()]).hash(), size_of::<ReadEnds>())
    }
}

/// The ends of a block's fragments.
#[derive(Default)]
pub struct EndList {
    pub members: Vec<ReadEnds>,
    /// The block's verdict slots are numbered from 1 to this.
    pub slots: u32,
}

impl EndList {
    pub fn new_slot(&mut self) -> u32 {
        self.slots += 1;
        self.slots
    }
}
