//! An unstable sort that leaves equal items in the same order as bwa's `ks_introsort`, because that order changes the
//! output.
//!
//! It is a quicksort that falls back on a comb sort when it recurses too deep, and ends with an insertion sort.

/// A side of a partition that is no longer than this is left to the insertion sort.
const SHORT: usize = 16;

fn comb<T, K: Ord>(items: &mut [T], key: &impl Fn(&T) -> K) {
    let mut gap = items.len();
    loop {
        if gap > 2 {
            gap = match (gap as f64 / 1.247_330_950_103_978_7) as usize {
                9 | 10 => 11,
                gap => gap,
            };
        }
        let mut has_swapped = false;
        for low in 0..items.len() - gap {
            if key(&items[low + gap]) < key(&items[low]) {
                items.swap(low, low + gap);
                has_swapped = true;
            }
        }
        if !has_swapped && gap <= 2 {
            return;
        }
    }
}

/// Partitions `items` and gives the place of the pivot. As in bwa, the first item is used in choosing the pivot, but is
/// not moved unless it is chosen.
fn partition<T, K: Ord>(items: &mut [T], key: &impl Fn(&T) -> K) -> usize {
    let last = items.len() - 1;
    let middle = last / 2 + 1;
    let is_below = |one: usize, other: usize| key(&items[one]) < key(&items[other]);
    let chosen = match is_below(middle, 0) {
        true if !is_below(middle, last) => middle,
        false if is_below(last, 0) => 0,
        _ => last,
    };
    items.swap(chosen, last);
    let pivot = key(&items[last]);
    let mut low = 1;
    let mut high = last - 1;
    loop {
        low += items[low..].iter().take_while(|item| key(item) < pivot).count();
        while low <= high && pivot < key(&items[high]) {
            high -= 1;
        }
        if high <= low {
            items.swap(low, last);
            return low;
        }
        items.swap(low, high);
        low += 1;
        high -= 1;
    }
}

fn divide<T, K: Ord>(items: &mut [T], depth: u32, key: &impl Fn(&T) -> K) {
    if depth == 1 {
        return comb(items, key);
    }
    let pivot = partition(items, key);
    let (lower, rest) = items.split_at_mut(pivot);
    for side in [lower, &mut rest[1..]].into_iter().filter(|side| side.len() > SHORT) {
        divide(side, depth - 1, key);
    }
}

pub fn sort_as_bwa<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.len() > 2 {
        divide(items, 2 * items.len().next_power_of_two().ilog2(), &key);
    }
    for next in 1..items.len() {
        let own = key(&items[next]);
        let greater = items[..next].iter().rev().take_while(|item| own < key(item)).count();
        if greater > 0 {
            items[next - greater..=next].rotate_right(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::check_property;

    #[test]
    fn three_equal_keys_end_up_first_third_second() {
        let mut items = [1, 2, 3];
        sort_as_bwa(&mut items, |_| 0);
        assert_eq!(items, [1, 3, 2]);
    }

    #[test]
    fn any_items_end_up_in_order() {
        check_property(300, (prop::collection::vec(0..40u8, 0..200), 0..200usize), |(mut items, sorted)| {
            // A sorted start reaches the comb sort.
            let sorted = sorted.min(items.len());
            items[..sorted].sort_unstable();
            let mut expected = items.clone();
            expected.sort_unstable();
            sort_as_bwa(&mut items, |&item| item);
            assert_eq!(items, expected);
        });
    }
}
