//! Turns the sorted symbols of the complemented text into sides, from the last to the first.

use multiversion::multiversion;

use super::layout::{BowtieVariant, EbwtShape, LAST_SORTED_ROW};
use crate::formats::rows::SymbolQueue;
use crate::seq::packed::{count_word, reverse_symbols};
use crate::sufsort::Block;

/// The position of the encoder, which moves from the last row to the first.
struct SideCursor {
    shape: EbwtShape,
    /// The rows that are not yet encoded, and the count of each base in them. Padding counts as A; the primary row does
    /// not.
    rows: u64,
    counts: [u64; 4],
    primary: Option<u64>,
}

pub struct Sides {
    progress: SideCursor,
    queue: SymbolQueue,
}

/// Encodes whole sides. The sort gives rows in reverse and from the top bits of a word, and the file has them from the
/// low bits, so a word only needs to be complemented.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn encode(progress: &mut SideCursor, words: &[u64], bytes: &mut [u8]) {
    let shape = progress.shape;
    let side_rows = shape.side_rows();
    let mut middle = [0; 4];
    for (words, side) in words.chunks_exact(side_rows as usize / 32).zip(bytes.rchunks_exact_mut(shape.side_bytes())) {
        progress.rows -= side_rows;
        let mut own = [0; 4];
        words.iter().for_each(|word| count_word(!word, &mut own));
        own[0] -= u64::from(progress.primary.is_some_and(|primary| primary.wrapping_sub(progress.rows) < side_rows));
        progress.counts = std::array::from_fn(|base| progress.counts[base] - own[base]);

        let (symbols, stored_counts) = side.split_at_mut(side_rows as usize / 4);
        let symbols = symbols.as_chunks_mut().0.iter_mut();
        let is_backwards = shape.builder == BowtieVariant::Bowtie && progress.rows.is_multiple_of(2 * side_rows);
        if is_backwards {
            symbols.zip(words).for_each(|(bytes, word)| *bytes = reverse_symbols(!word).to_le_bytes());
        } else {
            symbols.rev().zip(words).for_each(|(bytes, word)| *bytes = (!word).to_le_bytes());
            middle = progress.counts;
        }
        let counts = &middle[if shape.builder == BowtieVariant::Bowtie && !is_backwards { 2 } else { 0 }..];
        for (bytes, count) in stored_counts.chunks_exact_mut(shape.word).zip(counts) {
            bytes.copy_from_slice(&count.to_le_bytes()[..shape.word]);
        }
    }
}

impl Sides {
    /// `sorted_counts` has the count of each symbol in the complemented text.
    pub fn new(shape: EbwtShape, sorted_counts: [u64; 4]) -> Sides {
        let rows = shape.padded_rows();
        let padding = rows - shape.length - 1;
        let mut counts: [u64; 4] = std::array::from_fn(|base| sorted_counts[3 - base]);
        counts[0] += padding;
        let mut queue = SymbolQueue::default();
        queue.push(&vec![!0; padding.div_ceil(32) as usize], 0, padding);
        Sides { progress: SideCursor { shape, rows, counts, primary: None }, queue }
    }

    /// Replaces `bytes` by the sides that `block` completes, and gives their offset from the first side.
    pub fn push(&mut self, block: &Block, bytes: &mut Vec<u8>) -> u64 {
        let progress = &mut self.progress;
        let shape = progress.shape;
        self.queue.push(&block.symbols, 0, block.rows);
        if let Some(primary) = block.primary {
            self.queue.complement_a(block.first_row + block.rows - primary);
            progress.primary = Some(LAST_SORTED_ROW - primary);
        }
        self.queue.drain(shape.group_rows(), |words, rows| {
            bytes.resize(shape.bwt_bytes(rows) as usize, 0);
            encode(progress, words, bytes);
        });
        shape.bwt_bytes(progress.rows)
    }
}
