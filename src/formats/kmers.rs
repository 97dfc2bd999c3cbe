//! Counts the k-mers of a text, from which a table of their first rows follows without a sort.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use multiversion::multiversion;
use rayon::prelude::*;

use crate::seq::packed::window;

/// Up to this k, each thread counts in a table of its own. Above it, all threads share one table.
const PRIVATE_BASES: u32 = 10;
/// The most positions that one task counts.
const TASK: u64 = 1 << 25;

/// The memory of the tables of counts.
pub fn counting_bytes(bases: u32) -> u64 {
    let private = if bases <= PRIVATE_BASES { 4 * rayon::current_num_threads() as u64 } else { 0 };
    (8 + private) << (2 * bases)
}

/// The k-mer of length `bases` at `position`, as a number whose highest digit is the first base.
#[inline(always)]
pub fn kmer_at(words: &[u64], position: u64, bases: u32) -> u64 {
    window(words, position) >> (64 - 2 * bases)
}

#[inline(always)]
fn for_each_kmer(words: &[u64], starts: Range<u64>, bases: u32, mut found: impl FnMut(usize)) {
    // One word of 32 bases holds 16 k-mers, for k up to 16.
    let whole = starts.start + (starts.end - starts.start) / 16 * 16;
    for position in (starts.start..whole).step_by(16) {
        let symbols = window(words, position);
        (0..16).for_each(|offset| found((symbols << (2 * offset) >> (64 - 2 * bases)) as usize));
    }
    (whole..starts.end).for_each(|position| found(kmer_at(words, position, bases) as usize));
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn count(words: &[u64], starts: Range<u64>, bases: u32) -> Vec<u32> {
    let mut counts = vec![0; 1 << (2 * bases)];
    for_each_kmer(words, starts, bases, |kmer| counts[kmer] += 1);
    counts
}

/// The positions at which a whole k-mer of `text` starts.
fn starts(text: &Range<u64>, bases: u32) -> Range<u64> {
    text.start..(text.end + 1).saturating_sub(bases.into()).max(text.start)
}

/// Counts each k-mer of `text` on one core.
pub fn count_short(words: &[u64], text: &Range<u64>, bases: u32) -> impl DoubleEndedIterator<Item = u64> + use<> {
    count(words, starts(text, bases), bases).into_iter().map(u64::from)
}

/// Counts each k-mer of `text` on all cores.
pub fn count_long(words: &[u64], text: &Range<u64>, bases: u32) -> impl DoubleEndedIterator<Item = u64> + use<> {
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
            for_each_kmer(words, own, bases, |kmer| _ = totals[kmer].fetch_add(1, Relaxed));
        }
    });
    totals.into_iter().map(AtomicU64::into_inner)
}
