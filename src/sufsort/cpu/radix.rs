//! An unstable radix sort that starts at the first bit in which the keys differ.

use rayon::prelude::*;

/// Fewer items are quicker to compare.
const FEW: usize = 48;
/// Up to this many are copied and scattered back, which stays in a core's cache. More are permuted in place.
pub const MOST_COPIED: usize = 1 << 15;
const IN_PLACE_BITS: u32 = 8;
/// The parts of a longer slice are worth sharing between threads.
const SHARED: usize = 1 << 18;

/// Each digit's first place, and then the end.
fn starts<T>(items: &[T], digits: usize, digit: impl Fn(&T) -> usize) -> Vec<u32> {
    let mut starts = vec![0; digits + 1];
    items.iter().for_each(|item| starts[digit(item) + 1] += 1);
    let mut sum = 0;
    for start in &mut starts {
        sum += *start;
        *start = sum;
    }
    starts
}

/// Each swap puts one item in its part. The item that comes back waits for the next round, so no swap depends on the last.
fn permute<T>(items: &mut [T], starts: &[u32], digit: impl Fn(&T) -> usize) {
    let mut next = starts.to_vec();
    let mut unfinished: Vec<usize> = (0..starts.len() - 1).collect();
    while unfinished.len() > 1 {
        for &part in &unfinished {
            for place in next[part] as usize..starts[part + 1] as usize {
                let target = &mut next[digit(&items[place])];
                items.swap(place, *target as usize);
                crate::support::prefetch(items.as_ptr().wrapping_add(*target as usize + 8));
                *target += 1;
            }
        }
        unfinished.retain(|&part| next[part] < starts[part + 1]);
    }
}

fn insertion_sort<T: Copy>(items: &mut [T], key: impl Fn(&T) -> u64) {
    for end in 1..items.len() {
        let item = items[end];
        let mut place = end;
        while place > 0 && key(&items[place - 1]) > key(&item) {
            items[place] = items[place - 1];
            place -= 1;
        }
        items[place] = item;
    }
}

/// There must be fewer than 2^32 items.
pub fn sort<T: Copy + Send>(items: &mut [T], key: impl Fn(&T) -> u64 + Copy + Sync) {
    if items.len() <= FEW {
        return items.sort_unstable_by_key(key);
    }
    let first = key(&items[0]);
    let differing_bits = u64::BITS - items.iter().fold(0, |bits, item| bits | key(item) ^ first).leading_zeros();
    if differing_bits == 0 {
        return;
    }
    let is_copied = items.len() <= MOST_COPIED;
    let bits = if is_copied { items.len().ilog2() + 1 } else { IN_PLACE_BITS }.min(differing_bits);
    let digit = |item: &T| (key(item) >> (differing_bits - bits)) as usize & ((1 << bits) - 1);
    let mut starts = starts(items, 1 << bits, digit);
    if is_copied {
        let copy = items.to_vec();
        for item in copy {
            let place = &mut starts[digit(&item)];
            items[*place as usize] = item;
            *place += 1;
        }
        // Most parts have one item or none, so one sweep finishes them all.
        let mut start = 0;
        for end in starts.into_iter().map(|end| end as usize) {
            if end - start > 8 {
                sort(&mut items[start..end], key);
            }
            start = end;
        }
        return insertion_sort(items, key);
    }
    permute(items, &starts, digit);
    let is_shared = items.len() > SHARED;
    let mut rest = items;
    let parts = starts.windows(2).filter_map(|part| rest.split_off_mut(..(part[1] - part[0]) as usize));
    if is_shared {
        parts.collect::<Vec<_>>().into_par_iter().for_each(|part| sort(part, key));
    } else {
        parts.for_each(|part| sort(part, key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::scramble;

    #[test]
    fn it_sorts_as_the_standard_library_does() {
        let shapes: [fn(u64) -> u64; 5] =
            [scramble, |_| 7, |at| scramble(at) % 3, |at| scramble(at) >> (at % 64), |at| u64::MAX - at / 5];
        for length in [0, 1, FEW, FEW + 1, 1000, MOST_COPIED, MOST_COPIED + 1, 2 * SHARED] {
            for shape in shapes {
                let mut items: Vec<_> = (0..length as u64).map(|at| (shape(at), at)).collect();
                let mut expected = items.clone();
                expected.sort_unstable();
                sort(&mut items, |item| item.0);
                items.chunk_by_mut(|left, right| left.0 == right.0).for_each(<[_]>::sort_unstable);
                assert!(items == expected, "{length} items");
            }
        }
    }
}
