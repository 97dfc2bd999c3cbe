//! The BWT of a graph, as in GCSA (Sirén, Välimäki and Mäkinen, 2014).

use std::ops::Range;

use super::ranks::RankedSymbols;
use super::suffixes::Positions;

/// A node has a row for each predecessor of its vertex, and the row's symbol is that predecessor's letter. Sorted by
/// symbol, the rows are the edges in the order of the nodes that they leave. The end's node comes last, and stands for
/// the head among these.
pub struct GraphBwt {
    pub symbols: RankedSymbols,
    pub rows: u64,
    /// The rows that are not the first of their node, and the edges that are not: the zeros of GCSA's F and M.
    pub later_rows: Vec<u64>,
    pub later_edges: Vec<u64>,
    /// The rows whose predecessor is the head. They hold an A that is not counted.
    pub head_rows: Vec<u64>,
    /// The first edge of each base, and of the head.
    pub first_edges: [u64; 5],
}

impl GraphBwt {
    pub fn nodes(&self) -> u64 {
        self.rows - self.later_rows.len() as u64
    }

    /// How often `base` is the symbol of a row before `row`. Rows past the last count as A.
    pub fn occurrences(&self, base: u8, row: u64) -> u64 {
        let uncounted = if base == 0 { self.head_rows.partition_point(|&head| head < row) } else { 0 };
        self.symbols.rank(base, row.min(self.rows)) + if base == 0 { row.saturating_sub(self.rows) } else { 0 }
            - uncounted as u64
    }

    /// The nodes whose first edge is before `edge`.
    pub fn nodes_before_edge(&self, edge: u64) -> u64 {
        edge.min(self.rows) - self.later_edges.partition_point(|&later| later < edge) as u64
    }

    /// The first row of `node`, or the number of rows after the last node.
    pub fn first_row(&self, node: u64) -> u64 {
        // A later row at index i has i others before it, so the nodes up to it are its number less i.
        let (mut low, mut high) = (0, self.later_rows.len());
        while low < high {
            let middle = (low + high) / 2;
            if self.later_rows[middle] - middle as u64 <= node { low = middle + 1 } else { high = middle }
        }
        node + low as u64
    }

    /// One step of backward search: the rows of the nodes that have an edge with `base` into `rows`.
    pub fn prepend(&self, base: u8, rows: &Range<u64>) -> Range<u64> {
        let [start, end] =
            [rows.start, rows.end].map(|row| self.first_edges[usize::from(base)] + self.occurrences(base, row));
        if start >= end {
            return 0..0;
        }
        self.first_row(self.nodes_before_edge(start + 1) - 1)..self.first_row(self.nodes_before_edge(end))
    }
}

/// The positions of the sampled nodes.
pub struct NodeSamples {
    pub(super) count: u64,
    /// Those of the nodes with stored labels, each with its number among the samples. All ones stand for no position.
    pub(super) stored: Vec<(u64, u64)>,
    /// Those of the others, which are plain suffixes of the reference.
    pub(super) plain: Positions,
}

impl NodeSamples {
    /// In the nodes' order. An inserted base has all ones.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let mut stored = 0;
        (0..self.count).map(move |sample| match self.stored.get(stored) {
            Some(&(number, position)) if number == sample => {
                stored += 1;
                position
            }
            _ => self.plain.get(sample - stored as u64),
        })
    }
}
