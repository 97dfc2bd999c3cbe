//! Finds the sequence that holds a position of a text of many.

use crate::support::{bit_length, prefetch};

/// The positions whose look-ups wait for memory together.
const BATCH: usize = 64;

pub struct SequenceStarts<'a> {
    /// Ascending, from 0, and then the text's length.
    starts: &'a [u64],
    /// The sequence that holds each multiple of 2^`shift`, up to one past the text.
    cells: Vec<u32>,
    shift: u64,
}

impl<'a> SequenceStarts<'a> {
    pub fn bytes_for(sequences: u64) -> u64 {
        size_of::<u32>() as u64 * (2 * sequences + 2)
    }

    pub fn new(starts: &'a [u64]) -> Self {
        let sequences = starts.len() - 1;
        let length = starts[sequences];
        let shift = bit_length(length / (2 * sequences as u64));
        let mut holder = 0;
        let holder_of = |cell: u64| {
            while holder + 1 < sequences && starts[holder + 1] <= cell << shift {
                holder += 1;
            }
            holder as u32
        };
        SequenceStarts { starts, cells: (0..(length >> shift) + 2).map(holder_of).collect(), shift }
    }

    /// Calls `found` for each of the `positions` in turn, with its sequence and its offset there. `beside` is a list
    /// by sequence that `found` reads.
    pub fn locate<T>(&self, positions: impl Iterator<Item = u64>, beside: &[T], mut found: impl FnMut(usize, u64)) {
        let mut positions = positions.peekable();
        let mut batch = Vec::with_capacity(BATCH);
        while positions.peek().is_some() {
            batch.extend(positions.by_ref().take(BATCH));
            let cell = |position: u64| &self.cells[(position >> self.shift) as usize..][..2];
            batch.iter().for_each(|&position| prefetch(cell(position).as_ptr()));
            for first in batch.iter().map(|&position| cell(position)[0] as usize) {
                prefetch(&self.starts[first + 1]);
                prefetch(&beside[first]);
            }
            for position in batch.drain(..) {
                let [first, last] = [0, 1].map(|end| cell(position)[end] as usize);
                let sequence = first + self.starts[first + 1..=last].partition_point(|&start| start <= position);
                found(sequence, position - self.starts[sequence]);
            }
        }
    }
}
