//! Induced sorting: derives all rows from the suffixes that must be sorted, as `kmers` defines them.
//!
//! Each sorted suffix, in order, takes the next row of its class. So does each suffix before it in the text, back to the
//! previous sorted one. Rows are thus filled out of order, and the whole BWT and its samples stay in memory until the end.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rayon::prelude::*;

use super::item::SuffixItem;
use super::kmers::{CLASSES, K, KMERS, KmerCounts, class_count, must_be_sorted, surroundings};
use super::sorter::CpuSorter;
use crate::sufsort::all_rows::AllRows;
use crate::sufsort::alphabet::Dna;
use crate::sufsort::block::{BlockSink, Rows};
use crate::sufsort::driver::Driver;
use crate::sufsort::plan::Plan;
use crate::sufsort::text::PackedText;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;

/// With a shorter text, the tables take longer than the sort.
pub const LEAST_SYMBOLS: u64 = 1 << 16;

/// A block is induced from in this many parts for each thread.
const PARTS_PER_THREAD: usize = 2;

/// The host memory beside the sorter's.
pub fn bytes_for(length: u64, interval: u64) -> u64 {
    // Each class has its next row, a first row in each part, and a cursor in each thread.
    let threads = rayon::current_num_threads();
    let per_class = (1 + PARTS_PER_THREAD * threads) * size_of::<u64>() + threads * size_of::<(u64, u64)>();
    AllRows::bytes_for(length, interval) + KmerCounts::bytes() + (class_count() * per_class) as u64
}

/// Calls `visit` with each sorted suffix, and the class, the preceding symbol and the position of itself and of those that
/// it places.
#[inline(always)]
fn walk(items: &[SuffixItem], mut visit: impl FnMut(&SuffixItem, usize, u64, u64)) {
    let classes = &**CLASSES;
    for item in items {
        let mut symbols = surroundings(item.context());
        for position in (0..item.position() + 1).rev() {
            visit(item, classes[symbols as usize % KMERS].into(), symbols >> (2 * K) & 3, position);
            symbols >>= 2;
            if must_be_sorted(symbols % KMERS as u64) {
                break;
            }
        }
    }
}

/// Fills each class's rows from its start on.
fn fill(rows: &AllRows, items: &[SuffixItem], starts: &[u64]) {
    let AllRows { first_row, interval, symbols, samples, .. } = *rows;
    // Another class or thread may have the rest of a word of symbols.
    let merge = |row: u64, word: u64| _ = symbols[(row / 32) as usize].fetch_or(word, Relaxed);
    let mut cursors: Vec<_> = starts.iter().map(|&row| (row, 0)).collect();
    walk(items, |item, class, symbol, position| {
        let (row, word) = &mut cursors[class];
        *word |= symbol << (62 - *row % 32 * 2);
        match *row % 32 {
            31 if *row < starts[class] + 31 => merge(*row, std::mem::take(word)),
            31 => symbols[(*row / 32) as usize].store(std::mem::take(word), Relaxed),
            _ => {}
        }
        if (first_row + *row) & (interval - 1) == 0 {
            samples[(*row >> interval.trailing_zeros()) as usize].store(position, Relaxed);
        }
        if position == 0 || item.is_marked() {
            rows.note(position, *row);
        }
        *row += 1;
    });
    cursors.into_iter().filter(|cursor| cursor.1 != 0).for_each(|(row, word)| merge(row, word));
}

/// Gives rows to the next sorted `items` and to the suffixes that they place. `next_rows` has each class's next row.
fn induce(items: &[SuffixItem], next_rows: &mut [u64], rows: &AllRows, monitor: &Monitor) {
    let parts = items.par_chunks(items.len().div_ceil(PARTS_PER_THREAD * rayon::current_num_threads()).max(1 << 15));
    let count_rows = |items| {
        let mut counts = vec![0; next_rows.len()];
        walk(items, |_, class, _, _| counts[class] += 1);
        counts
    };
    let mut starts: Vec<_> = parts.clone().map(count_rows).collect();
    // The driver has counted the sorted ones.
    monitor.add(Count::Suffixes, starts.iter().flatten().sum::<u64>() - items.len() as u64);
    for counts in &mut starts {
        for (count, next_row) in counts.iter_mut().zip(&mut *next_rows) {
            *count = std::mem::replace(next_row, *next_row + *count);
        }
    }
    parts.zip(starts).for_each(|(items, starts)| fill(rows, items, &starts));
}

/// Gives `sink` every row of `text`, numbered from `first_row`.
pub fn sort(
    text: PackedText<Dna>,
    plan: Plan,
    first_row: u64,
    interval: u64,
    monitor: &Monitor,
    sink: &mut BlockSink,
) -> Result<()> {
    let KmerCounts { by_class, by_bucket } = monitor.time(Stage::RankSample, || KmerCounts::of(text));
    let mut sorter = CpuSorter::for_induction(text, plan, by_bucket, monitor)?;
    let mut next_rows: Vec<_> =
        by_class.into_iter().scan(0, |row, count| Some(std::mem::replace(row, *row + count))).collect();
    let driver = Driver::new(text, &sorter.counts, plan, &Rows { first: first_row, ..Rows::ALL }, interval, monitor);
    AllRows::fill_and_emit(text, first_row, interval, monitor, sink, move |rows| {
        // No tie may be left, since it can decide the order of the suffixes that are induced from it.
        driver.run_without_emitting(&mut sorter, &mut |sorter, count, _| {
            monitor.time(Stage::Induce, || induce(&sorter.items[..count as usize], &mut next_rows, rows, monitor));
            Ok(())
        })
    })
}
