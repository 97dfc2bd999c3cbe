//! The whole BWT of a text of DNA and its samples in memory, for the sorts that fill rows out of order.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use rayon::prelude::*;

use super::alphabet::{Alphabet, Dna};
use super::block::{Block, BlockSink, emit_in_blocks};
use super::marks::MarkedRow;
use super::plan::wanted_capacity;
use super::text::PackedText;
use crate::support::huge_pages::HugePageArray;
use crate::support::lock;
use crate::support::monitor::Monitor;

/// All rows but that of the empty suffix. They are numbered from 0 here, and from `first_row` in the output.
pub struct AllRows<'a> {
    pub first_row: u64,
    pub interval: u64,
    pub symbols: &'a [AtomicU64],
    /// A sampled row has the place of its number divided by the interval.
    pub samples: &'a [AtomicU64],
    primary: OnceLock<u64>,
    marks: &'a [u64],
    /// These have the output's numbers.
    marked: Mutex<Vec<MarkedRow>>,
}

impl AllRows<'_> {
    /// Denser samples would take several times the memory of the rest of a sort.
    pub const LEAST_INTERVAL: u64 = 16;

    pub fn bytes_for(length: u64, interval: u64) -> u64 {
        (length.div_ceil(Dna::PER_WORD) + length.div_ceil(interval)) * size_of::<u64>() as u64
    }

    /// Has `fill` fill the rows of `text`, and then gives them to `sink`, with the empty suffix in `first_row`.
    pub fn fill_and_emit(
        text: PackedText<Dna>,
        first_row: u64,
        interval: u64,
        monitor: &Monitor,
        sink: &mut BlockSink,
        fill: impl FnOnce(&AllRows) -> Result<()>,
    ) -> Result<()> {
        let mut symbols = HugePageArray::zeroed(text.length.div_ceil(Dna::PER_WORD) as usize)?;
        let mut samples = HugePageArray::zeroed(text.length.div_ceil(interval) as usize)?;
        let [symbols, samples] = [&mut symbols, &mut samples].map(HugePageArray::shared);
        let rows = AllRows {
            first_row: first_row + 1,
            interval,
            symbols,
            samples,
            primary: OnceLock::new(),
            marks: text.marks,
            marked: Vec::with_capacity(text.marks.len()).into(),
        };
        sink(Block::of_empty_suffix(text.length, text.preceding(text.length) << 62, first_row, interval))?;
        fill(&rows)?;
        let mut marked = std::mem::take(&mut *lock(&rows.marked));
        marked.par_sort_unstable();
        let most_rows = Block::most_rows(interval).min(wanted_capacity(text.length)) / Dna::PER_WORD * Dna::PER_WORD;
        emit_in_blocks(text.length, most_rows, &mut |range| Ok(rows.block(range, &marked)), monitor, sink)
    }

    /// Takes note of the `row` of a `position`, if that is the first or a marked one.
    #[cold]
    pub fn note(&self, position: u64, row: u64) {
        if position == 0 {
            self.primary.get_or_init(|| row);
        }
        if let Ok(mark) = self.marks.binary_search(&position) {
            lock(&self.marked).push(MarkedRow { row: self.first_row + row, mark });
        }
    }

    /// `marked` must be sorted, and `rows` start at a multiple of 32.
    fn block(&self, rows: Range<u64>, marked: &[MarkedRow]) -> Block {
        let AllRows { first_row, interval, .. } = *self;
        let copy =
            |words: &[AtomicU64]| words.par_iter().with_min_len(1 << 15).map(|word| word.load(Relaxed)).collect();
        let samples_before = |row: u64| ((first_row + row).div_ceil(interval) - first_row.div_ceil(interval)) as usize;
        let marked_before = |row: u64| marked.partition_point(|marked| marked.row < first_row + row);
        Block {
            first_row: first_row + rows.start,
            rows: rows.end - rows.start,
            symbols: copy(&self.symbols[rows.start as usize / 32..rows.end.div_ceil(32) as usize]),
            primary: self.primary.get().filter(|row| rows.contains(row)).map(|row| first_row + row),
            samples: copy(&self.samples[samples_before(rows.start)..samples_before(rows.end)]),
            marked: marked[marked_before(rows.start)..marked_before(rows.end)].to_vec(),
            weights: None,
        }
    }
}
