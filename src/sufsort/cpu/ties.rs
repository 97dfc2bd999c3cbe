//! Breaks ties on the CPU between suffixes that share their first symbols, as kernels/sufsort/ties.cu does on a GPU.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::item::{PARALLEL_ITEMS, SuffixItem, index_of, mark_as_tied, sort_by_key, sort_by_position};
use super::ranks::SampleRanks;
use crate::sufsort::alphabet::Alphabet;
use crate::sufsort::block::RowSampling;
use crate::sufsort::plan::{NO_SPLITTER, Selection};
use crate::sufsort::text::PackedText;
use crate::support::scramble;

/// Which ties of a slice must be broken, and what becomes of those that last a whole period.
struct TieRule<'a> {
    sampling: RowSampling,
    /// That of the slice, from which a group's rows follow.
    first_address: usize,
    after_period: &'a (dyn Fn(&mut [SuffixItem]) + Sync),
}

impl TieRule<'_> {
    /// Whether the order within `group` can show in the output.
    fn is_significant<A: Alphabet>(&self, group: &[SuffixItem]) -> bool {
        let first_row = self.sampling.first_row + index_of(group, self.first_address);
        let is_sampled = first_row.wrapping_neg() & (self.sampling.interval - 1) < group.len() as u64;
        let symbol = SuffixItem::preceding_symbol::<A>;
        (if self.sampling.is_loose { symbol(&group[0]) == 0 } else { is_sampled })
            || group.iter().any(|item| item.position() == 0 || item.is_marked() || symbol(item) != symbol(&group[0]))
    }
}

/// A text with the ranks of its sample, which together compare any two suffixes.
pub struct RankedText<'a, A> {
    pub text: PackedText<'a, A>,
    pub ranks: SampleRanks,
}

impl<A: Alphabet> RankedText<'_, A> {
    /// The bits of a key that hold whole symbols, from the first difference from the pivot on. The 20 above them hold
    /// the side of the pivot and the length of the common prefix.
    const TAIL_BITS: u64 = 44 / A::BITS * A::BITS;

    pub fn compare(&self, left: u64, right: u64) -> Ordering {
        match self.text.first_difference(left, right, 0, self.ranks.cover.period) {
            Some((_, order)) => order.then(left.cmp(&right)),
            None => self.ranks.compare(left, right),
        }
    }

    /// Whether a suffix of the selected buckets passes the selection's other tests.
    pub fn passes(&self, selection: &Selection, position: u64) -> bool {
        scramble(position) <= selection.hash_limit
            && (selection.lower == NO_SPLITTER || self.compare(position, selection.lower).is_ge())
            && (selection.upper == NO_SPLITTER || self.compare(position, selection.upper).is_lt())
    }

    /// Sorts items by their keys and then by the text, as far as `rule` needs.
    /// `depth_of` tells how many symbols the items with one key share.
    fn sort(&self, items: &mut [SuffixItem], depth_of: &(dyn Fn(u64) -> u64 + Sync), rule: &TieRule) {
        sort_by_key(items);
        let same = |left: &SuffixItem, right: &SuffixItem| left.key == right.key;
        let refine = |group: &mut [SuffixItem]| {
            if group.len() < 2 || !rule.is_significant::<A>(group) {
                return;
            }
            if !A::has_ended(group[0].key) {
                self.refine(group, depth_of(group[0].key), rule);
            } else if A::ORDERS_ENDS_BY_POSITION {
                sort_by_position(group);
            }
        };
        if items.len() > 32 * PARALLEL_ITEMS {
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
                    items[fetched - 1..=fetched].iter().for_each(|item| self.fetch(item, A::KEY_SYMBOLS));
                }
                fetched += 1;
            }
            refine(&mut items[start..start + size]);
            start += size;
        }
    }

    fn fetch(&self, item: &SuffixItem, depth: u64) {
        // A comparison often runs into the next cache line.
        self.text.prefetch(item.position() + depth);
        self.text.prefetch(item.position() + depth + 5 * A::PER_WORD);
    }

    /// Splits a group that shares `depth` symbols by comparing each member with a random pivot.
    fn refine(&self, group: &mut [SuffixItem], depth: u64, rule: &TieRule) {
        let period = self.ranks.cover.period;
        if depth >= period {
            return (rule.after_period)(group);
        }
        // Half of all groups are pairs.
        if let [left, right] = group {
            match self.text.first_difference(left.position(), right.position(), depth, period) {
                None => (rule.after_period)(group),
                Some((_, order)) if order.then(left.entry.cmp(&right.entry)).is_gt() => group.swap(0, 1),
                Some(_) => {}
            }
            return;
        }
        let pivot_index = (scramble(group[0].entry ^ depth) % group.len() as u64) as usize;
        let pivot = group[pivot_index].position();
        // The keys of suffixes that equal the pivot up to its end marker, and for a whole period.
        let [ended, endless] = [0, 1].map(|last_symbol| period << Self::TAIL_BITS | last_symbol);
        let set_key = |item: &mut SuffixItem| {
            let position = item.position();
            let compared = position != pivot;
            item.key = match compared.then(|| self.text.first_difference(position, pivot, depth, period)).flatten() {
                None => endless,
                Some((_, Ordering::Equal)) => ended,
                Some((offset, order)) => {
                    let side = if order.is_lt() { offset } else { 2 * period - offset };
                    side << Self::TAIL_BITS | self.text.key(position + offset) >> (64 - Self::TAIL_BITS)
                }
            };
        };
        let set_keys = |items: &mut [SuffixItem]| {
            for index in 0..items.len() {
                items.get(index + 12).inspect(|later| self.fetch(later, depth));
                set_key(&mut items[index]);
            }
        };
        if group.len() > PARALLEL_ITEMS {
            group.par_chunks_mut(PARALLEL_ITEMS / 4).for_each(set_keys)
        } else {
            set_keys(group)
        }
        // The pivot was not compared with itself, so only a suffix that equals it shows whether it ends.
        if A::HAS_END_MARKERS && group.iter().any(|item| item.key == ended) {
            group[pivot_index].key = ended;
        }
        let depth_of =
            |key: u64| (key >> Self::TAIL_BITS).min(2 * period - (key >> Self::TAIL_BITS)) + Self::TAIL_BITS / A::BITS;
        self.sort(group, &depth_of, rule);
    }

    /// Sorts suffixes that are keyed by their first symbols, and returns how many of them the cover had to place.
    pub fn sort_block(&self, items: &mut [SuffixItem], sampling: RowSampling) -> u64 {
        let placed = AtomicU64::new(0);
        let after_period = &|group: &mut [SuffixItem]| {
            placed.fetch_add(group.len() as u64 - 1, Relaxed);
            self.ranks.sort(group);
        };
        let rule = TieRule { sampling, first_address: items.as_ptr().addr(), after_period };
        self.sort(items, &|_| A::KEY_SYMBOLS, &rule);
        placed.into_inner()
    }

    /// Sorts the whole sample, and fills the ranks.
    pub fn rank_sample(&self, items: &mut [SuffixItem]) {
        let first_address = items.as_ptr().addr();
        let rule = TieRule { sampling: RowSampling::EVERY_ROW, first_address, after_period: &mark_as_tied };
        self.sort(items, &|_| A::KEY_SYMBOLS, &rule);
        self.ranks.fill(items);
    }
}
