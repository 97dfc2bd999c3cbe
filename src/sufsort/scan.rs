//! Scans of a text on the CPU: counting its suffixes by bucket, and finding those of some buckets.

use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;

use super::alphabet::Alphabet;
use super::plan::{BucketCounts, Selection};
use super::text::PackedText;

/// Cuts a text of `words` words into a few ranges for each thread.
pub fn word_ranges(words: usize) -> impl ParallelIterator<Item = Range<usize>> {
    let size = (words / (4 * rayon::current_num_threads())).max(1 << 15);
    (0..words).into_par_iter().step_by(size).map(move |start| start..words.min(start + size))
}

/// The sum of the tables that `count` fills for the parts of a text.
pub fn sum_tables(words: usize, size: usize, count: &(dyn Fn(Range<usize>, &mut [u64]) + Sync)) -> Vec<u64> {
    let table_of = |range| {
        let mut table = vec![0; size];
        count(range, &mut table);
        table
    };
    let add = |left: Vec<u64>, right: Vec<u64>| left.iter().zip(right).map(|(left, right)| left + right).collect();
    word_ranges(words).map(table_of).reduce_with(add).unwrap_or_default()
}

pub fn count_buckets<A: Alphabet>(text: PackedText<A>) -> BucketCounts {
    let words = text.length.div_ceil(A::PER_WORD) as usize;
    list_buckets::<A>(sum_tables(words, A::TABLE_SIZE, &|range, table| count_into(text, range, table)))
}

/// Lists a table of counts. Entries that differ only after an end marker are one bucket.
pub fn list_buckets<A: Alphabet>(table: Vec<u64>) -> BucketCounts {
    let mut counts = BucketCounts::new();
    for (index, count) in table.into_iter().enumerate().filter(|entry| entry.1 > 0) {
        let bucket = A::bucket(A::up_to_end(A::bucket_at_index(index) << (64 - A::BUCKET_BITS)));
        match counts.last_mut() {
            Some(last) if last.0 == bucket => last.1 += count,
            _ => counts.push((bucket, count)),
        }
    }
    counts
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn count_into<A: Alphabet>(text: PackedText<A>, words: Range<usize>, counts: &mut [u64]) {
    let per_word = A::PER_WORD;
    let start = words.start as u64 * per_word;
    let end = text.length.min(words.end as u64 * per_word);
    let mut index = A::table_index(A::bucket(text.window(start)));
    for first in (start..end).step_by(per_word as usize) {
        let mut incoming = text.window(first + A::BUCKET_SYMBOLS);
        for _ in first..end.min(first + per_word) {
            counts[index] += 1;
            index = (index << A::CODE_BITS | (incoming >> (64 - A::BITS)) as usize) % A::TABLE_SIZE;
            incoming <<= A::BITS;
        }
    }
}

/// The words that `scan` tests at once.
const TILE_WORDS: usize = 32;

/// For each word but the last, a bit for each of its positions whose bucket is selected. The first position has the lowest.
#[inline(always)]
fn select<A: Alphabet>(words: &[u64; TILE_WORDS + 1], selection: &Selection) -> [u32; TILE_WORDS] {
    let first = selection.first_bucket as u32;
    let span = (selection.end_bucket - selection.first_bucket) as u32;
    let among = |own: u32, next: u32| {
        (0..32 / A::BITS as u32).fold(0, |selected, offset| {
            let window = own << (offset * A::BITS as u32) | next >> 1 >> (31 - offset * A::BITS as u32);
            selected | u32::from((window >> (32 - A::BUCKET_BITS)).wrapping_sub(first) < span) << offset
        })
    };
    let mut selected = [0; TILE_WORDS];
    // Half words are tested, so that a 256-bit vector covers eight words.
    for (index, selected) in selected.iter_mut().enumerate() {
        let [high, low, next] = [words[index] >> 32, words[index], words[index + 1] >> 32].map(|half| half as u32);
        *selected = among(high, low) | among(low, next) << (32 / A::BITS);
    }
    selected
}

/// Calls `found` with each position in a range of words whose bucket is selected, and whose bit is set in what `wanted`
/// gives for its word. The first position has the lowest bit.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn scan<A: Alphabet>(
    text: PackedText<A>,
    selection: &Selection,
    words: Range<usize>,
    wanted: &impl Fn(usize) -> u32,
    mut found: impl FnMut(u64),
) {
    // Offsets are written four at a time whether there are any or not, because a branch on that would be mispredicted.
    let mut waiting = [0u16; 32 * TILE_WORDS + 4];
    for first_word in words.clone().step_by(TILE_WORDS) {
        let tile = text.words[first_word..].first_chunk().expect("the text is padded");
        let mut count = 0;
        for (index, selected) in select::<A>(tile, selection).into_iter().take(words.end - first_word).enumerate() {
            let mut selected = selected & wanted(first_word + index);
            let mut end = count;
            count += selected.count_ones() as usize;
            loop {
                for place in &mut waiting[end..end + 4] {
                    *place = (index as u32 * A::PER_WORD as u32 + selected.trailing_zeros()) as u16;
                    selected &= selected.wrapping_sub(1);
                }
                end += 4;
                if selected == 0 {
                    break;
                }
            }
        }
        let start = first_word as u64 * A::PER_WORD;
        for position in waiting[..count].iter().map(|&offset| start + u64::from(offset)) {
            if position < text.length {
                found(position);
            }
        }
    }
}
