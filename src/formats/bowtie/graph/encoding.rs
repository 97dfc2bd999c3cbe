//! The sides and the look-up table of a graph index, which the global one and the local ones share.

use std::ops::Range;

use rayon::prelude::*;

use crate::formats::bowtie::layout::EbwtShape;
use crate::sufsort::graph::GraphBwt;

/// A side ends in the first row of a node, a count of nodes, and the four counts of bases.
const SIDE_WORDS: usize = 6;

/// Each row takes two bits for its symbol, one of F and one of M.
fn side_rows(shape: &EbwtShape) -> u64 {
    2 * (shape.side_bytes() - SIDE_WORDS * shape.word) as u64
}

pub fn side_count(shape: &EbwtShape, rows: u64) -> u64 {
    rows / side_rows(shape) + 1
}

/// From the first side to the end of the look-up table, if the graph were to have `rows` rows.
pub fn estimated_body_bytes(shape: &EbwtShape, rows: u64) -> u64 {
    side_count(shape, rows) * shape.side_bytes() as u64 + shape.totals_bytes() + shape.lookup_bytes()
}

/// Appends a bit for each of `rows`, which is set below `end` but for the rows in `clear`.
fn put_bits(bytes: &mut Vec<u8>, rows: &Range<u64>, end: u64, clear: &[u64]) {
    let start = bytes.len();
    bytes.extend(rows.clone().step_by(8).map(|row| !u8::MAX.unbounded_shl(end.saturating_sub(row).min(8) as u32)));
    for row in clear[clear.partition_point(|&row| row < rows.start)..].iter().take_while(|&&row| row < rows.end) {
        bytes[start + ((row - rows.start) / 8) as usize] &= !(1 << (row % 8));
    }
}

pub fn put_sides(bytes: &mut Vec<u8>, shape: &EbwtShape, bwt: &GraphBwt, sides: Range<u64>) {
    let count = side_rows(shape);
    for rows in sides.map(|side| side * count..(side + 1) * count) {
        let symbols_end = bytes.len() + count as usize / 4;
        for row in rows.clone().step_by(32) {
            bytes.extend(if row < bwt.rows { bwt.symbols.window(row) } else { 0 }.to_le_bytes());
        }
        bytes.truncate(symbols_end);
        put_bits(bytes, &rows, bwt.rows, &bwt.later_rows);
        put_bits(bytes, &rows, bwt.rows, &bwt.later_edges);
        let nodes = bwt.nodes_before_edge(rows.start);
        shape.put(bytes, [bwt.first_row(nodes.saturating_sub(1)), nodes]);
        shape.put(bytes, [0, 1, 2, 3].map(|base| bwt.occurrences(base, rows.start)));
    }
}

/// The rows of each string of `shape.lookup_bases` bases.
pub struct GraphLookup {
    /// The boundaries between the strings' rows. Where the end of one is not the start of the next, the word is the
    /// complement of the number of a pair in `overflow` that has both.
    table: Vec<u64>,
    pub overflow: Vec<u64>,
}

impl GraphLookup {
    /// The ranges of the last two lengths, and the table.
    pub fn bytes_for(lookup_bases: u32) -> u64 {
        ((size_of::<Range<u64>>() * 5 / 4 + 3 * size_of::<u64>()) as u64) << (2 * lookup_bases)
    }

    pub fn new(shape: &EbwtShape, bwt: &GraphBwt) -> GraphLookup {
        let mut ranges: Vec<Range<u64>> = std::iter::once(0..bwt.rows).collect();
        for _ in 0..shape.lookup_bases {
            let longer = |string: usize| bwt.prepend((string / ranges.len()) as u8, &ranges[string % ranges.len()]);
            ranges = (0..4 * ranges.len()).into_par_iter().with_min_len(1 << 14).map(longer).collect();
        }
        let (mut table, mut overflow) = (Vec::with_capacity(ranges.len() + 1), Vec::new());
        let mut end = ranges[0].start;
        for range in ranges {
            if range.is_empty() || range.start == end {
                table.push(end);
            } else {
                table.push(!(overflow.len() as u64 / 2));
                overflow.extend([end, range.start]);
            }
            end = if range.is_empty() { end } else { range.end };
        }
        table.push(end);
        GraphLookup { table, overflow }
    }

    /// Appends all that follows the sides.
    pub fn put_after_sides(&self, bytes: &mut Vec<u8>, shape: &EbwtShape, bwt: &GraphBwt) {
        shape.put(bytes, [bwt.head_rows.len() as u64]);
        for words in [&bwt.head_rows[..], &bwt.first_edges, &self.table, &self.overflow] {
            shape.put(bytes, words.iter().copied());
        }
    }
}
