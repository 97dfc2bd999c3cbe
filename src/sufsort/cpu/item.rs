//! A suffix while the CPU sorts it.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::radix;
use crate::sufsort::alphabet::{Alphabet, Dna};
use crate::sufsort::plan::MAX_SYMBOLS;
use crate::sufsort::text::PackedText;

/// Slices longer than this are worth sharing between threads.
pub const PARALLEL_ITEMS: usize = 1 << 16;

const POSITION_SHIFT: u64 = 24;
const _: () = assert!(MAX_SYMBOLS <= 1 << (64 - POSITION_SHIFT));
/// Marks a sample that is tied with the one before it.
const TIED: u64 = 1 << (POSITION_SHIFT - 1);
/// In a block, the same bit flags a suffix that is marked, or from which a marked one may be induced.
const MARKED: u64 = TIED;
pub const CONTEXT_BITS: u64 = POSITION_SHIFT - 1 - Dna::CODE_BITS;

/// It is the same type for all alphabets, so that the code that only moves items is compiled once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SuffixItem {
    pub key: u64,
    /// From the top: the position, the bit `TIED`, and the preceding symbol. For induction, the suffix's context lies
    /// just above the symbol.
    pub entry: u64,
}

impl SuffixItem {
    #[inline(always)]
    pub fn new<A: Alphabet>(text: PackedText<A>, position: u64) -> SuffixItem {
        SuffixItem { key: text.dense_key(position), entry: position << POSITION_SHIFT | text.preceding(position) }
    }

    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.entry >> POSITION_SHIFT
    }

    #[inline(always)]
    pub fn preceding_symbol<A: Alphabet>(&self) -> u64 {
        self.entry & A::CODE_MASK
    }

    #[inline(always)]
    pub fn with_context(self, context: u64) -> SuffixItem {
        SuffixItem { entry: self.entry | context << Dna::CODE_BITS, ..self }
    }

    #[inline(always)]
    pub fn context(&self) -> u64 {
        (self.entry & (TIED - 1)) >> Dna::CODE_BITS
    }

    #[inline(always)]
    pub fn marked_if(self, is_marked: bool) -> SuffixItem {
        SuffixItem { entry: self.entry | (u64::from(is_marked) * MARKED), ..self }
    }

    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.entry & MARKED != 0
    }

    #[inline(always)]
    pub fn is_tied(&self) -> bool {
        self.entry & TIED != 0
    }
}

pub fn for_each(items: &mut [SuffixItem], action: impl Fn(&mut SuffixItem) + Sync + Send) {
    if items.len() > PARALLEL_ITEMS { items.par_iter_mut().for_each(action) } else { items.iter_mut().for_each(action) }
}

pub fn sort_by_key(items: &mut [SuffixItem]) {
    radix::sort(items, |item| item.key);
}

pub fn sort_by_position(items: &mut [SuffixItem]) {
    for_each(items, |item| item.key = item.entry);
    sort_by_key(items);
}

/// Marks each item of a group but the first as tied with the one before it.
pub fn mark_as_tied(group: &mut [SuffixItem]) {
    for_each(&mut group[1..], |item| item.entry |= TIED);
}

/// The index of a group's first item in the slice that starts at `first_address`.
#[inline(always)]
pub fn index_of(group: &[SuffixItem], first_address: usize) -> u64 {
    ((group.as_ptr().addr() - first_address) / size_of::<SuffixItem>()) as u64
}
