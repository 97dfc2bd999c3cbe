//! Puts a part's rows among all rows. A row's gap is the number of other suffixes between it and the row before.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::part::SortedPart;
use super::row_set::{NumberedRows, RowSet};
use crate::sufsort::all_rows::AllRows;

/// The rows that one thread takes at a time.
const CHUNK_ROWS: usize = 1 << 16;

/// Whether a wrap of the gap of `row` has carried into the next gap, which shares its word on the GPU.
fn carries(row: u64) -> u64 {
    (row % 4 != 3).into()
}

pub struct Interleaving<'a> {
    part: &'a SortedPart,
    /// In ascending order, a row for each time that the byte of its gap wrapped.
    wraps: &'a [u64],
    all: &'a AllRows<'a>,
    /// The next row of the part, and the next of all.
    next: (u64, u64),
    /// The part's rows that are sampled, and their places among the samples.
    sampled: RowSet,
    places: RowSet,
}

impl<'a> Interleaving<'a> {
    pub fn new(part: &'a SortedPart, wraps: &'a [u64], all: &'a AllRows) -> Self {
        let (sampled, places) = (RowSet::new(part.rows()), RowSet::new(all.samples.len() as u64));
        Interleaving { part, wraps, all, next: (0, 0), sampled, places }
    }

    fn wraps_in(&self, first: u64, count: usize) -> &[u64] {
        let [start, end] = [first, first + count as u64].map(|row| self.wraps.partition_point(|&wrap| wrap < row));
        &self.wraps[start..end]
    }

    /// Places the part's rows from `first` on, which have `gaps`, within `rows` of all.
    fn place(&self, first: u64, gaps: &[u8], rows: Range<u64>) {
        let AllRows { first_row, interval, symbols, .. } = *self.all;
        let mut wraps = self.wraps_in(first, gaps.len());
        let mut noted = &self.part.noted[self.part.noted.partition_point(|noted| noted.0 < first)..];
        let own_symbols = &self.part.symbols[..];
        let shared_words = [rows.start / 32, rows.end / 32];
        let mut row = rows.start;
        for (own, &gap) in (first..self.part.rows()).zip(gaps) {
            row += u64::from(gap);
            let mut carried = 0;
            while let Some(later) = wraps.strip_prefix(&[own]) {
                (row, carried, wraps) = (row + 256, carried + carries(own), later);
            }
            let symbol = (own_symbols[(own / 32) as usize] << (own % 32 * 2) & 3 << 62) >> (row % 32 * 2);
            let word = &symbols[(row / 32) as usize];
            if shared_words.contains(&(row / 32)) {
                word.fetch_or(symbol, Relaxed);
            } else {
                word.store(word.load(Relaxed) | symbol, Relaxed);
            }
            if (first_row + row) & (interval - 1) == 0 {
                self.sampled.insert(own);
                self.places.insert(row >> interval.trailing_zeros());
            }
            if let [(noted_row, position), later @ ..] = noted
                && *noted_row == own
            {
                self.all.note(*position, row);
                noted = later;
            }
            row = row + 1 - carried;
        }
    }

    /// Takes the bytes of the next `gaps`, in whole words.
    pub fn push(&mut self, gaps: &[u8]) {
        let (first, mut row) = self.next;
        let chunks =
            gaps.par_chunks(CHUNK_ROWS).enumerate().map(|(number, gaps)| (first + (number * CHUNK_ROWS) as u64, gaps));
        let span = |(first, gaps): (u64, &[u8])| {
            let wrapped: u64 = self.wraps_in(first, gaps.len()).iter().map(|&row| 256 - carries(row)).sum();
            let own = self.part.rows().saturating_sub(first).min(gaps.len() as u64);
            own + wrapped + u64::from(gaps.iter().map(|&gap| u32::from(gap)).sum::<u32>())
        };
        let spans: Vec<u64> = chunks.clone().map(span).collect();
        let rows = |span| {
            row += span;
            row - span..row
        };
        let rows: Vec<_> = spans.into_iter().map(rows).collect();
        chunks.zip(rows).for_each(|((first, gaps), rows)| self.place(first, gaps, rows));
        self.next = (first + gaps.len() as u64, row);
    }

    /// Gives the part's sampled rows, and their places among the samples of a text of `length` symbols.
    pub fn finish(self, length: u64) -> Result<(RowSet, NumberedRows)> {
        ensure!(self.next.1 == length, "the walks lost suffixes; check the device, and report this");
        Ok((self.sampled, self.places.numbered()))
    }
}
