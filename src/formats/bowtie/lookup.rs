//! The table of the rows at which each string of a few bases starts. It follows from counts, and needs no sort.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use multiversion::multiversion;
use rayon::prelude::*;

use super::layout::EbwtShape;
use crate::seq::packed::window;

/// Up to this many bases, each thread counts in a table of its own.
const PRIVATE_BASES: u32 = 10;
/// The positions that one task counts.
const TASK: u64 = 1 << 25;

/// The memory of counting.
pub fn counting_bytes(bases: u32) -> u64 {
    let private = if bases <= PRIVATE_BASES { 4 * rayon::current_num_threads() as u64 } else { 0 };
    (8 + private) << (2 * bases)
}

/// The string of `bases` bases at a `position` of the complemented text, as a number.
#[inline(always)]
fn string_at(words: &[u64], position: u64, bases: u32) -> u64 {
    !window(words, position) >> (64 - 2 * bases)
}

#[inline(always)]
fn for_each_string(words: &[u64], starts: Range<u64>, bases: u32, mut found: impl FnMut(usize)) {
    // A window holds 16 strings of up to 16 bases.
    let whole = starts.start + (starts.end - starts.start) / 16 * 16;
    for position in (starts.start..whole).step_by(16) {
        let symbols = !window(words, position);
        (0..16).for_each(|offset| found((symbols << (2 * offset) >> (64 - 2 * bases)) as usize));
    }
    (whole..starts.end).for_each(|position| found(string_at(words, position, bases) as usize));
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn count(words: &[u64], starts: Range<u64>, bases: u32) -> Vec<u32> {
    let mut counts = vec![0; 1 << (2 * bases)];
    for_each_string(words, starts, bases, |string| counts[string] += 1);
    counts
}

/// Where the whole strings of a text start.
fn starts(text: &Range<u64>, bases: u32) -> Range<u64> {
    text.start..(text.end + 1).saturating_sub(bases.into()).max(text.start)
}

/// How often each string is in a short `text`.
pub fn count_short(words: &[u64], text: &Range<u64>, bases: u32) -> impl Iterator<Item = u64> + use<> {
    count(words, starts(text, bases), bases).into_iter().map(u64::from)
}

/// The same on all cores.
pub fn count_long(words: &[u64], text: &Range<u64>, bases: u32) -> impl Iterator<Item = u64> + use<> {
    let totals: Vec<AtomicU64> = (0..1usize << (2 * bases)).into_par_iter().map(|_| 0.into()).collect();
    let starts = starts(text, bases);
    let task = TASK.min((starts.end / rayon::current_num_threads() as u64).max(1 << 23));
    (0..starts.end.div_ceil(task)).par_bridge().for_each(|number| {
        let own = number * task..starts.end.min((number + 1) * task);
        if bases <= PRIVATE_BASES {
            totals
                .iter()
                .zip(count(words, own, bases))
                .for_each(|(total, count)| _ = total.fetch_add(count.into(), Relaxed));
        } else {
            for_each_string(words, own, bases, |string| _ = totals[string].fetch_add(1, Relaxed));
        }
    });
    totals.into_iter().map(AtomicU64::into_inner)
}

/// Hands the table of a `text` of `words` to `take`, in pieces.
///
/// A suffix that is shorter than the strings follows all that it starts. An entry that such suffixes come before needs
/// two rows, and so points to a second table.
pub fn table<E>(
    layout: &EbwtShape,
    words: &[u64],
    text: &Range<u64>,
    counts: impl Iterator<Item = u64>,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let bases = layout.lookup_bases;
    let padded =
        |length: u64| string_at(words, text.end - length, bases) | ((1 << (2 * (u64::from(bases) - length))) - 1);
    let mut short: Vec<u64> = (0..u64::from(bases).min(layout.length + 1)).map(padded).collect();
    short.sort_unstable_by_key(|&string| std::cmp::Reverse(string));
    let mut pairs = Vec::new();
    let mut end = 0;
    let entries = counts.chain([1]).zip(0..).map(|(count, string)| {
        let previous_end = end;
        while count > 0 && short.pop_if(|short| *short < string).is_some() {
            end += 1;
        }
        let start = end;
        end += count;
        if start == previous_end {
            return start;
        }
        pairs.extend([previous_end, start]);
        !(pairs.len() as u64 / 2 - 1)
    });
    let mut entries = entries.peekable();
    let mut bytes = Vec::new();
    while entries.peek().is_some() {
        bytes.clear();
        layout.put(&mut bytes, entries.by_ref().take(1 << 18));
        take(&bytes)?;
    }
    drop(entries);
    pairs.resize(2 * bases as usize, 0);
    bytes.clear();
    layout.put(&mut bytes, pairs);
    take(&bytes)
}
