//! Derives all rows from the suffixes that must be sorted, as `words` defines them.
//!
//! Each of those, in order, takes the next row of its class, and so does each suffix before it in the text back to the
//! previous one. Rows are thus filled in no order, and the whole BWT and its samples stay in memory until the end.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;

use super::sorter::CpuSorter;
use super::ties::Item;
use super::words::{CLASSES, Census, SYMBOLS, WORDS, must_be_sorted, surroundings};
use crate::sufsort::block::{Block, BlockSink, BlockSorter, RowSampling, Rows, emit_in_blocks};
use crate::sufsort::driver::Driver;
use crate::sufsort::plan::{Counts, Plan, Selection, wanted_capacity};
use crate::support::figures::{Count, Stage};
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::region::Region;

/// With a shorter text, the tables take longer than the sort.
pub const LEAST_SYMBOLS: u64 = 1 << 16;
/// Denser samples would take several times the memory of the rest of a sort.
pub const LEAST_INTERVAL: u64 = 16;

/// The host memory beside the sorter's.
pub fn bytes_for(length: u64, interval: u64) -> u64 {
    length / 4 + length / interval * 8 + (4 + 2 * rayon::current_num_threads() as u64) * MIB
}

/// All rows but that of the empty suffix. They are numbered from 0 here, and from `first_row` in the output.
struct Table<'a> {
    first_row: u64,
    interval: u64,
    symbols: &'a [AtomicU64],
    samples: &'a [AtomicU64],
    primary: OnceLock<u64>,
}

/// Calls `visit` with the class, the preceding symbol and the position of each sorted suffix and of those that it places.
#[inline(always)]
fn walk(items: &[Item], mut visit: impl FnMut(usize, u64, u64)) {
    let classes = &**CLASSES;
    for item in items {
        let mut symbols = surroundings(item.note());
        for position in (0..item.position() + 1).rev() {
            visit(classes[symbols as usize % WORDS].into(), symbols >> (2 * SYMBOLS) & 3, position);
            symbols >>= 2;
            if must_be_sorted(symbols % WORDS as u64) {
                break;
            }
        }
    }
}

impl Table<'_> {
    /// Fills each class's rows from its start on.
    fn fill(&self, items: &[Item], starts: &[u64]) {
        let Table { first_row, interval, symbols, samples, .. } = *self;
        // Another class or thread may have the rest of a word of symbols.
        let merge = |row: u64, word: u64| _ = symbols[(row / 32) as usize].fetch_or(word, Relaxed);
        let mut cursors: Vec<_> = starts.iter().map(|&row| (row, 0)).collect();
        walk(items, |class, symbol, position| {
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
            if position == 0 {
                self.primary.get_or_init(|| *row);
            }
            *row += 1;
        });
        cursors.into_iter().filter(|cursor| cursor.1 != 0).for_each(|(row, word)| merge(row, word));
    }

    /// `rows` start at a multiple of 32.
    fn block(&self, rows: Range<u64>) -> Block {
        let Table { first_row, interval, .. } = *self;
        let copy = |words: &[AtomicU64]| words.iter().map(|word| word.load(Relaxed)).collect();
        let samples_before = |row: u64| ((first_row + row).div_ceil(interval) - first_row.div_ceil(interval)) as usize;
        Block {
            first_row: first_row + rows.start,
            rows: rows.end - rows.start,
            symbols: copy(&self.symbols[rows.start as usize / 32..rows.end.div_ceil(32) as usize]),
            primary: self.primary.get().filter(|row| rows.contains(row)).map(|row| first_row + row),
            samples: copy(&self.samples[samples_before(rows.start)..samples_before(rows.end)]),
        }
    }
}

/// A sorter whose rows go into a table.
struct Inducer<'a> {
    sorter: CpuSorter<'a, 2>,
    table: &'a Table<'a>,
    /// For each class.
    next_rows: Vec<u64>,
}

impl Inducer<'_> {
    fn induce(&mut self, count: usize, monitor: &Monitor) {
        let parts =
            self.sorter.items[..count].par_chunks(count.div_ceil(2 * rayon::current_num_threads()).max(1 << 15));
        let count_rows = |items| {
            let mut counts = vec![0; self.next_rows.len()];
            walk(items, |class, _, _| counts[class] += 1);
            counts
        };
        let mut starts: Vec<_> = parts.clone().map(count_rows).collect();
        monitor.add(Count::Suffixes, starts.iter().flatten().sum::<u64>() - count as u64);
        for counts in &mut starts {
            for (count, next_row) in counts.iter_mut().zip(&mut self.next_rows) {
                *count = std::mem::replace(next_row, *next_row + *count);
            }
        }
        parts.zip(starts).for_each(|(items, starts)| self.table.fill(items, &starts));
    }
}

impl BlockSorter for Inducer<'_> {
    fn prepare(&mut self) -> Result<Counts> {
        self.sorter.prepare()
    }

    /// No tie is left, since it may decide a row that it places.
    fn sort(&mut self, selection: Selection, _: RowSampling) -> Result<u64> {
        self.sorter.sort(selection, RowSampling::EVERY_ROW)
    }

    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block> {
        self.sorter.emit(range, first_row, interval)
    }

    fn hand_on(&mut self, count: u64, _: RowSampling, monitor: &Monitor, _: &mut BlockSink) -> Result<()> {
        monitor.time(Stage::Induce, || self.induce(count as usize, monitor));
        Ok(())
    }
}

/// Gives `sink` every row of the sorter's text, numbered from `first_row`.
pub fn sort(
    (plan, sorter): (Plan, CpuSorter<2>),
    first_row: u64,
    interval: u64,
    monitor: &Monitor,
    sink: &mut BlockSink,
) -> Result<()> {
    let text = sorter.suffixes.text;
    let Census { by_class, by_bucket } = monitor.time(Stage::RankSample, || Census::of(text));
    let mut symbols = Region::zeroed(text.length.div_ceil(32) as usize)?;
    let mut samples = Region::zeroed(text.length.div_ceil(interval) as usize)?;
    let [symbols, samples] = [&mut symbols, &mut samples].map(Region::shared);
    let table = &Table { first_row: first_row + 1, interval, symbols, samples, primary: OnceLock::new() };
    let next_rows = by_class.into_iter().scan(0, |row, count| Some(std::mem::replace(row, *row + count))).collect();
    let inducer = Inducer { sorter: sorter.of_words_that_must_be_sorted(by_bucket), table, next_rows };
    let rows = Rows { first: first_row, ..Rows::ALL };
    // This gives the sink the empty suffix alone.
    Driver { text, plan, interval, rows, monitor }.run(vec![Box::new(inducer)], sink)?;
    let most_rows = Block::most_rows(interval).min(wanted_capacity(text.length)) / 32 * 32;
    emit_in_blocks(text.length, most_rows, |rows| Ok(table.block(rows)), monitor, sink)
}
