//! The ranks of the difference cover's sample, which order any two suffixes that agree for a whole period.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::item::{PARALLEL_ITEMS, SuffixItem, for_each, index_of, sort_by_key};
use crate::sufsort::cover::{Cover, sample_count};
use crate::sufsort::plan::Plan;

const PREFETCHED_ITEMS: usize = 256;

pub struct SampleRanks {
    pub cover: Cover,
    text_length: u64,
    ranks: Vec<AtomicU32>,
}

impl SampleRanks {
    /// A sample's rank and, while ranks are doubled, its part of two lists of groups. A group has two samples or more.
    pub const BYTES_PER_SAMPLE: u64 = (size_of::<AtomicU32>() + 2 * size_of::<&mut [SuffixItem]>() / 2) as u64;

    /// The ranks are all zero until `fill` is called.
    pub fn new(plan: Plan, text_length: u64) -> SampleRanks {
        let samples = if plan.covered { sample_count(plan.period, text_length) } else { 0 };
        let ranks = (0..samples as usize).into_par_iter().map(|_| 0.into()).collect();
        SampleRanks { cover: Cover::new(plan.period), text_length, ranks }
    }

    /// The memory that the finished ranks take.
    pub fn bytes(&self) -> u64 {
        size_of_val(&self.ranks[..]) as u64
    }

    pub fn as_slice(&self) -> &[AtomicU32] {
        &self.ranks
    }

    /// Orders two suffixes whose first period of symbols is equal.
    #[inline]
    pub fn compare(&self, left: u64, right: u64) -> Ordering {
        let offset = self.cover.meeting_offset(left, right);
        if left.max(right) + offset >= self.text_length {
            return right.cmp(&left);
        }
        let rank = |position| self.ranks[self.cover.sample_index(position + offset)].load(Relaxed);
        rank(left).cmp(&rank(right))
    }

    /// Sorts suffixes whose first period of symbols is equal.
    pub fn sort(&self, group: &mut [SuffixItem]) {
        // Each comparison needs ranks from within a period of both suffixes.
        for item in group.iter().take(PREFETCHED_ITEMS) {
            let first = (item.position() >> self.cover.period.trailing_zeros()) * self.cover.residues;
            for line in 0..=(2 * self.cover.residues / 16).min(3) {
                crate::support::prefetch(self.ranks.as_ptr().wrapping_add((first + 16 * line) as usize));
            }
        }
        let compare = |left: &SuffixItem, right: &SuffixItem| self.compare(left.position(), right.position());
        if group.len() > PARALLEL_ITEMS { group.par_sort_unstable_by(compare) } else { group.sort_unstable_by(compare) }
    }

    /// Ranks the whole sample by prefix doubling. It must be sorted by a period of symbols, with its ties marked.
    pub fn fill(&self, items: &mut [SuffixItem]) {
        let samples = items.len();
        let first_address = items.as_ptr().addr();
        // A tied sample's rank is the first row of its group.
        let rank_and_keep_if_tied = |group| {
            let group: &mut [SuffixItem] = group;
            let row = index_of(group, first_address) as u32;
            for_each(group, |item| self.ranks[self.cover.sample_index(item.position())].store(row, Relaxed));
            (group.len() > 1).then_some(group)
        };
        let mut groups: Vec<_> =
            items.par_chunk_by_mut(|_, next| next.is_tied()).filter_map(rank_and_keep_if_tied).collect();
        let mut stride = self.cover.residues as usize;
        while !groups.is_empty() {
            groups.par_iter_mut().for_each(|group| {
                for_each(group, |item| {
                    let sample = self.cover.sample_index(item.position());
                    // Samples with none that far on sort first, the shortest first.
                    let next = self.ranks.get(sample + stride).map(|rank| samples + rank.load(Relaxed) as usize);
                    item.key = next.unwrap_or(samples - 1 - sample) as u64;
                });
                sort_by_key(group);
            });
            let parts =
                groups.into_par_iter().flat_map_iter(|group| group.chunk_by_mut(|left, right| left.key == right.key));
            groups = parts.filter_map(rank_and_keep_if_tied).collect();
            stride *= 2;
        }
    }
}
