//! Sorting on the CPU of suffixes that share their first symbols, as kernels/sufsort/ties.cu does it.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::radix;
use crate::seq::packed::MAX_LENGTH;
use crate::sufsort::block::RowSampling;
use crate::sufsort::cover::Cover;
use crate::sufsort::plan::{NO_SPLITTER, Selection};
use crate::sufsort::text::Text;
use crate::support::scramble;

/// Slices longer than this are worth sharing between threads.
const SHARED: usize = 1 << 16;
/// The bits of the symbols past the first difference from the pivot that go into a key.
const TAIL_BITS: u64 = 44;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Item {
    pub key: u64,
    /// From the top: a note for whoever reads the sorted items, the position, a mark and three bits of preceding symbol.
    entry: u64,
}

/// Marks a sample that is tied with the one before it.
const TIED: u64 = 8;
pub const NOTE_BITS: u32 = 22;
const _: () = assert!(MAX_LENGTH < 1 << (64 - NOTE_BITS - 4));

impl Item {
    #[inline(always)]
    pub fn new<const BITS: u64>(text: Text<BITS>, position: u64) -> Item {
        Item { key: text.key(position), entry: position << 4 | text.preceding(position) }
    }

    #[inline(always)]
    pub fn with_note(self, note: u64) -> Item {
        Item { entry: self.entry | note << (64 - NOTE_BITS), ..self }
    }

    #[inline(always)]
    pub fn note(&self) -> u64 {
        self.entry >> (64 - NOTE_BITS)
    }

    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.entry << NOTE_BITS >> (NOTE_BITS + 4)
    }

    #[inline(always)]
    pub fn preceding_symbol(&self) -> u64 {
        self.entry & 7
    }
}

fn for_each(items: &mut [Item], action: impl Fn(&mut Item) + Sync + Send) {
    if items.len() > SHARED { items.par_iter_mut().for_each(action) } else { items.iter_mut().for_each(action) }
}

fn sort_by_key(items: &mut [Item]) {
    radix::sort(items, |item| item.key);
}

/// What a sort of a slice of items is for.
struct Goal<F> {
    sampling: RowSampling,
    first_address: usize,
    /// Takes each group that is still tied after a period.
    deep: F,
}

impl<F: Fn(&mut [Item]) + Sync> Goal<F> {
    fn new(items: &[Item], sampling: RowSampling, deep: F) -> Self {
        Goal { sampling, first_address: items.as_ptr().addr(), deep }
    }

    fn row_of(&self, group: &[Item]) -> u64 {
        self.sampling.first_row + ((group.as_ptr().addr() - self.first_address) / size_of::<Item>()) as u64
    }

    /// Whether the order within `group` can show in the output.
    fn is_significant(&self, group: &[Item]) -> bool {
        let sampled = self.row_of(group).wrapping_neg() & (self.sampling.interval - 1) < group.len() as u64;
        sampled
            || group.iter().any(|item| item.position() == 0 || item.preceding_symbol() != group[0].preceding_symbol())
    }
}

/// A text with the ranks of its sample.
pub struct Suffixes<'a, const BITS: u64> {
    pub text: Text<'a, BITS>,
    pub cover: Cover,
    pub ranks: Vec<AtomicU32>,
}

impl<const BITS: u64> Suffixes<'_, BITS> {
    /// Orders two suffixes whose first period of symbols is equal.
    fn compare_by_cover(&self, left: u64, right: u64) -> Ordering {
        let offset = self.cover.meeting_offset(left, right);
        if left.max(right) + offset >= self.text.length {
            return right.cmp(&left);
        }
        let rank = |position| self.ranks[self.cover.sample_index(position + offset)].load(Relaxed);
        rank(left).cmp(&rank(right))
    }

    pub fn compare(&self, left: u64, right: u64) -> Ordering {
        match self.text.first_difference(left, right, 0, self.cover.period) {
            Some((_, order)) => order.then(left.cmp(&right)),
            None => self.compare_by_cover(left, right),
        }
    }

    /// Whether a suffix of the selected buckets passes the selection's other tests.
    pub fn passes(&self, selection: &Selection, position: u64) -> bool {
        scramble(position) <= selection.keep
            && (selection.lower == NO_SPLITTER || self.compare(position, selection.lower).is_ge())
            && (selection.upper == NO_SPLITTER || self.compare(position, selection.upper).is_lt())
    }

    /// Sorts items by their keys and then by the text, as far as `goal` needs.
    /// `depth_of` tells how many symbols the items with one key share.
    fn sort(
        &self,
        items: &mut [Item],
        depth_of: &(dyn Fn(u64) -> u64 + Sync),
        goal: &Goal<impl Fn(&mut [Item]) + Sync>,
    ) {
        sort_by_key(items);
        let same = |left: &Item, right: &Item| left.key == right.key;
        let refine = |group: &mut [Item]| {
            if group.len() < 2 || !goal.is_significant(group) {
                return;
            }
            if Text::<BITS>::has_ended(group[0].key) {
                // Equal strings stand in the order of the set.
                for_each(group, |item| item.key = item.entry);
                sort_by_key(group);
            } else {
                self.refine(group, depth_of(group[0].key), goal);
            }
        };
        if items.len() > 32 * SHARED {
            return items.par_chunk_by_mut(same).for_each(refine);
        }
        // Most groups are small, so the cache misses of the next ones are started early.
        let mut start = 0;
        let mut fetched = 1;
        while start < items.len() {
            let size = items[start..].iter().take_while(|item| item.key == items[start].key).count();
            fetched = fetched.max(start + size + 1);
            while fetched < items.len().min(start + size + 48) {
                if same(&items[fetched - 1], &items[fetched]) {
                    items[fetched - 1..=fetched].iter().for_each(|item| self.fetch(item, 64 / BITS));
                }
                fetched += 1;
            }
            refine(&mut items[start..start + size]);
            start += size;
        }
    }

    fn fetch(&self, item: &Item, depth: u64) {
        // A comparison often runs into the next cache line.
        self.text.prefetch(item.position() + depth);
        self.text.prefetch(item.position() + depth + 5 * Text::<BITS>::PER_WORD);
    }

    fn refine(&self, group: &mut [Item], depth: u64, goal: &Goal<impl Fn(&mut [Item]) + Sync>) {
        let period = self.cover.period;
        if depth >= period {
            return (goal.deep)(group);
        }
        let pivot = group[(scramble(group[0].entry ^ depth) % group.len() as u64) as usize].position();
        let set_key = |item: &mut Item| {
            let position = item.position();
            let compared = position != pivot || Text::<BITS>::ENDS;
            item.key = match compared.then(|| self.text.first_difference(position, pivot, depth, period)).flatten() {
                None => period << TAIL_BITS | 1,
                Some((_, Ordering::Equal)) => period << TAIL_BITS,
                Some((offset, order)) => {
                    let side = if order.is_lt() { offset } else { 2 * period - offset };
                    side << TAIL_BITS | self.text.key(position + offset) >> (64 - TAIL_BITS)
                }
            };
        };
        let set_keys = |items: &mut [Item]| {
            for index in 0..items.len() {
                items.get(index + 12).inspect(|later| self.fetch(later, depth));
                set_key(&mut items[index]);
            }
        };
        if group.len() > SHARED {
            group.par_chunks_mut(SHARED / 4).for_each(set_keys)
        } else {
            set_keys(group)
        }
        let depth_of = |key: u64| (key >> TAIL_BITS).min(2 * period - (key >> TAIL_BITS)) + TAIL_BITS / BITS;
        self.sort(group, &depth_of, goal);
    }

    /// Sorts suffixes keyed by their first word, and returns how many the cover had to place.
    pub fn sort_block(&self, items: &mut [Item], sampling: RowSampling) -> u64 {
        let settled = std::sync::atomic::AtomicU64::new(0);
        let compare = |left: &Item, right: &Item| self.compare_by_cover(left.position(), right.position());
        let goal = Goal::new(items, sampling, |group: &mut [Item]| {
            settled.fetch_add(group.len() as u64 - 1, Relaxed);
            if group.len() > SHARED { group.par_sort_unstable_by(compare) } else { group.sort_unstable_by(compare) }
        });
        self.sort(items, &|_| 64 / BITS, &goal);
        settled.into_inner()
    }

    /// Sorts the whole sample by a period of symbols and then by prefix doubling, and fills the ranks.
    pub fn rank_sample(&self, items: &mut [Item]) {
        let mark = |group: &mut [Item]| for_each(&mut group[1..], |item| item.entry |= TIED);
        let goal = Goal::new(items, RowSampling::EVERY_ROW, mark);
        let samples = items.len();
        self.sort(items, &|_| 64 / BITS, &goal);
        let rank_group = |group: &mut [Item]| {
            let row = goal.row_of(group) as u32;
            for_each(group, |item| self.ranks[self.cover.sample_index(item.position())].store(row, Relaxed));
        };
        let keep_if_tied = |group| {
            let group: &mut [Item] = group;
            rank_group(group);
            (group.len() > 1).then_some(group)
        };
        let mut groups: Vec<_> =
            items.par_chunk_by_mut(|_, next| next.entry & TIED != 0).filter_map(keep_if_tied).collect();
        let mut stride = self.cover.residues as usize;
        while !groups.is_empty() {
            groups.par_iter_mut().for_each(|group| {
                for_each(group, |item| {
                    let sample = self.cover.sample_index(item.position());
                    // Those that run off the end come first, the shortest first.
                    let next = self.ranks.get(sample + stride).map(|rank| samples + rank.load(Relaxed) as usize);
                    item.key = next.unwrap_or(samples - 1 - sample) as u64;
                });
                sort_by_key(group);
            });
            let parts =
                groups.into_par_iter().flat_map_iter(|group| group.chunk_by_mut(|left, right| left.key == right.key));
            groups = parts.filter_map(keep_if_tied).collect();
            stride *= 2;
        }
    }
}
