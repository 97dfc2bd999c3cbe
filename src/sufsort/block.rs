//! Blocks of sorted rows, and the trait of the sorters that make them.

use std::ops::Range;

use anyhow::Result;

use super::alphabet::{Alphabet, DnaSet};
use super::marks::MarkedRow;
use super::plan::{Selection, wanted_capacity};
use super::weights::{POSITION_BITS, RowWeights, WeightLine};
use crate::seq::packed::copy_symbols;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;

/// Consecutive rows of the suffix array. Row 0 of a text is its empty suffix; a set has no such row.
pub struct Block {
    pub first_row: u64,
    pub rows: u64,
    /// The symbol before each row's suffix, packed as the text is; 0 in the primary row.
    pub symbols: Vec<u64>,
    /// The primary row, which is that of the text's first position, if it is among these.
    pub primary: Option<u64>,
    /// The positions of the rows that the sampling interval divides.
    pub samples: Vec<u64>,
    /// The rows of marked positions, in order.
    pub marked: Vec<MarkedRow>,
    /// From a GPU that holds the text's weights. It then gives no samples.
    pub weights: Option<RowWeights>,
}

impl Block {
    /// The most rows in a block. Several blocks must fit in memory, and a writer must be able to share one among the cores.
    pub fn most_rows(interval: u64) -> u64 {
        interval.clamp(4, 16) << 20
    }

    /// The most memory that `count` consecutive blocks take, of a text of `length` symbols of `bits` bits.
    pub fn most_bytes(count: u64, length: u64, bits: u64, interval: u64) -> u64 {
        let rows = length.min(count * Block::most_rows(interval).min(wanted_capacity(length)));
        rows * bits / 8 + rows / interval * 8
    }

    /// The row of the empty suffix of a text of `length` symbols, whose last is in the top bits of `symbol`.
    pub(super) fn of_empty_suffix(length: u64, symbol: u64, row: u64, interval: u64) -> Block {
        let samples = row.is_multiple_of(interval).then_some(length).into_iter().collect();
        let primary = (length == 0).then_some(row);
        Block { first_row: row, rows: 1, symbols: vec![symbol], primary, samples, marked: Vec::new(), weights: None }
    }

    /// The block from `row` on, if it reaches that far. Its symbols have `bits` bits, and it has no weights.
    pub(super) fn starting_at(self, row: u64, bits: u64, interval: u64) -> Option<Block> {
        let skipped = row.saturating_sub(self.first_row);
        let rows = self.rows.checked_sub(skipped).filter(|&rows| rows > 0)?;
        if skipped == 0 {
            return Some(self);
        }
        let mut symbols = vec![0; (rows * bits).div_ceil(64) as usize];
        copy_symbols(&mut symbols, 0, &self.symbols, skipped * bits / 2, rows * bits / 2);
        let samples = self.samples[(row.div_ceil(interval) - self.first_row.div_ceil(interval)) as usize..].to_vec();
        let primary = self.primary.filter(|&primary| primary >= row);
        let marked = self.marked.into_iter().filter(|marked| marked.row >= row).collect();
        Some(Block { first_row: row, rows, symbols, primary, samples, marked, weights: None })
    }

    /// The symbols before the primary row and those after it, each as a start and a count.
    pub fn around_primary(&self) -> [(u64, u64); 2] {
        let before = self.primary.map_or(self.rows, |row| row - self.first_row);
        [(0, before), (before + 1, self.rows.saturating_sub(before + 1))]
    }

    /// The positions of the rows that `interval` divides, where this block was sampled by `sampled`.
    pub fn thinned_samples(&self, sampled: u64, interval: u64) -> impl Iterator<Item = u64> {
        let skipped = (self.first_row.next_multiple_of(interval) - self.first_row) / sampled;
        self.samples.iter().skip(skipped as usize).step_by((interval / sampled) as usize).copied()
    }
}

/// Consecutive rows of a set, with their weights.
pub struct WeighedBlock {
    /// As in `Block`.
    pub symbols: Vec<u64>,
    pub rows: RowWeights,
}

impl WeighedBlock {
    /// The most memory that `count` consecutive blocks take, of a set of `length` symbols.
    pub fn most_bytes(count: u64, length: u64) -> u64 {
        Block::most_bytes(count, length, DnaSet::BITS + u64::from(u8::BITS), 1)
    }

    /// `block` must have its weights, or the position of every row.
    pub(super) fn of(block: Block, lines: &[WeightLine]) -> WeighedBlock {
        assert!(block.rows <= 1 << (u64::BITS - POSITION_BITS), "a row must fit above its position");
        let Block { symbols, samples, weights, .. } = block;
        WeighedBlock { symbols, rows: weights.unwrap_or_else(|| RowWeights::of(lines, samples)) }
    }
}

/// Which suffixes get a row, and how rows are numbered.
#[derive(Clone)]
pub struct Rows {
    /// The number of the first row, which decides what rows an interval samples.
    pub first: u64,
    /// Suffixes that start with any other symbol are left out.
    pub first_symbols: Range<u64>,
    /// Lets the CPU leave even sampled suffixes in any order where they all follow one symbol that is no end marker.
    pub is_loose: bool,
}

impl Rows {
    pub const ALL: Rows = Rows { first: 0, first_symbols: 0..257, is_loose: false };
}

/// A sampling interval that only row 0 meets.
pub const NO_SAMPLES: u64 = 1 << 62;

pub type BlockSink<'a> = dyn FnMut(Block) -> Result<()> + 'a;

/// The rows that sorted suffixes will get, and so which of them are sampled.
///
/// Tied suffixes that all follow the same symbol, and of which none is sampled, marked or the whole text,
/// give the same blocks in any order. Sorters leave those unsorted, which spares most long repeats.
#[derive(Clone, Copy)]
pub struct RowSampling {
    pub first_row: u64,
    pub interval: u64,
    /// As in `Rows`.
    pub is_loose: bool,
}

impl RowSampling {
    pub const EVERY_ROW: RowSampling = RowSampling { first_row: 0, interval: 1, is_loose: false };
}

/// Sorts blocks of a text on one device. The difference cover's sample is ranked before a sorter is used.
pub trait BlockSorter: Send {
    /// Counts the selected suffixes and, if they fit in a block, sorts them.
    fn sort(&mut self, selection: Selection, sampling: RowSampling) -> Result<u64>;
    /// A range of the suffixes sorted last, as the rows from `first_row` on.
    fn emit(&mut self, range: Range<u64>, first_row: u64, interval: u64) -> Result<Block>;
    /// The positions of the first `count` of them.
    fn positions(&mut self, count: u64) -> Result<Vec<u64>> {
        Ok(self.emit(0..count, 0, 1)?.samples)
    }
}

/// Cuts `count` rows into ranges of at most `most_rows`, and gives `sink` the block that `emit` makes of each.
pub fn emit_in_blocks(
    count: u64,
    most_rows: u64,
    emit: &mut dyn FnMut(Range<u64>) -> Result<Block>,
    monitor: &Monitor,
    sink: &mut BlockSink,
) -> Result<()> {
    (0..count).step_by(most_rows as usize).try_for_each(|start| {
        monitor.stop.check()?;
        let block = monitor.time(Stage::Emit, || emit(start..count.min(start + most_rows)))?;
        monitor.time(Stage::WaitForWriters, || sink(block))
    })
}
