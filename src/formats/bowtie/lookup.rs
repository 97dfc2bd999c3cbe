//! The look-up table (Bowtie's ftab), which has the first row of every k-mer. It is made from k-mer counts, without a
//! sort.

use std::ops::Range;

use super::layout::EbwtShape;
use crate::formats::kmers::kmer_at;

/// Encodes the table, and gives it to `take` in parts. `words` are the complemented text, and `counts` its k-mers'.
///
/// A suffix shorter than k sorts after all k-mers that it is a prefix of. The k-mer that follows such suffixes needs
/// two rows, the end of its predecessor and its own start, so its entry points into a second table (eftab).
pub fn table<E>(
    shape: &EbwtShape,
    words: &[u64],
    text: &Range<u64>,
    counts: impl DoubleEndedIterator<Item = u64>,
    mut take: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let bases = shape.lookup_bases;
    let complement = |kmer: u64| kmer ^ ((1 << (2 * bases)) - 1);
    let padded = |length: u64| {
        complement(kmer_at(words, text.end - length, bases)) | ((1 << (2 * (u64::from(bases) - length))) - 1)
    };
    let mut short: Vec<u64> = (0..u64::from(bases).min(shape.length + 1)).map(padded).collect();
    short.sort_unstable_by_key(|&kmer| std::cmp::Reverse(kmer));
    let mut pairs = Vec::new();
    let mut end = 0;
    let entries = counts.rev().chain([1]).zip(0..).map(|(count, kmer)| {
        let previous_end = end;
        while count > 0 && short.pop_if(|short| *short < kmer).is_some() {
            end += 1;
        }
        let start = end;
        end += count;
        if start == previous_end {
            return start;
        }
        pairs.extend([previous_end, start]);
        !(pairs.len() as u64 / 2 - 1)
    });
    let mut entries = entries.peekable();
    let mut bytes = Vec::new();
    while entries.peek().is_some() {
        bytes.clear();
        shape.put(&mut bytes, entries.by_ref().take(1 << 18));
        take(&bytes)?;
    }
    drop(entries);
    pairs.resize(2 * bases as usize, 0);
    bytes.clear();
    shape.put(&mut bytes, pairs);
    take(&bytes)
}
