//! The whole suffix array of a text of bytes, induced from a quarter or a third of its suffixes as in SA-IS.
//!
//! A suffix is falling (type L) if it is larger than the next one in the text, and else rising (type S). A valley (LMS) is
//! a rising suffix after a falling one. The block sorter orders the valleys. One pass up the rows then places the falling
//! suffixes, and one pass down the rising ones. Among the rows of one first byte, the falling suffixes come first.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;

use super::item::SuffixItem;
use super::sorter::CpuSorter;
use crate::sufsort::alphabet::{Alphabet, Bytes};
use crate::sufsort::block::Rows;
use crate::sufsort::driver::Driver;
use crate::sufsort::plan::{BucketCounts, Plan};
use crate::sufsort::scan::{list_buckets, sum_tables};
use crate::sufsort::text::PackedText;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;

/// While rows are induced, each has the byte before its suffix above its position.
const BYTE_SHIFT: u64 = 56;
const POSITION_MASK: u64 = (1 << BYTE_SHIFT) - 1;
/// Fewer rows are not worth giving to a thread.
const LEAST_PART: usize = 1 << 13;

/// A number of rows or a row, for each first byte.
type ByByte = [usize; 256];

/// The host memory beside the sorter's and the rows.
pub fn bytes_for(length: u64) -> u64 {
    length.div_ceil(Bytes::PER_WORD)
}

/// For each word of the text, a bit for each valley, from the lowest.
fn find_valleys(text: PackedText<Bytes>) -> Vec<u8> {
    // A run that reaches the end of the text falls.
    let run_rises = |start: u64| {
        let byte = text.preceding(start + 1);
        (start + 2..=text.length).map(|after| text.preceding(after)).find(|&next| next != byte) > Some(byte)
    };
    let valleys_in = |word: u64| {
        let first = word * Bytes::PER_WORD;
        let [own, next] = [text.words[word as usize], text.window(first + 1)];
        let before = text.preceding(first) << BYTE_SHIFT | own >> 8;
        let [before, own, next] = [before, own, next].map(u64::to_be_bytes);
        let bits = |test: &dyn Fn(usize) -> bool| (0..8).fold(0u8, |bits, at| bits | u8::from(test(at)) << at);
        let mut valleys = bits(&|at| (before[at] > own[at]) & (own[at] < next[at]));
        let mut runs = bits(&|at| (before[at] > own[at]) & (own[at] == next[at]));
        while runs != 0 {
            valleys |= u8::from(run_rises(first + u64::from(runs.trailing_zeros()))) << runs.trailing_zeros();
            runs &= runs - 1;
        }
        valleys
    };
    (0..text.length.div_ceil(Bytes::PER_WORD) as usize).into_par_iter().map(|word| valleys_in(word as u64)).collect()
}

/// The valleys in each bucket, and all suffixes by their first byte.
fn count_suffixes(text: PackedText<Bytes>, valleys: &[u8]) -> (BucketCounts, Vec<u64>) {
    let mut table = sum_tables(valleys.len(), Bytes::TABLE_SIZE + 256, &|words, table| {
        for word in words {
            let first = word as u64 * Bytes::PER_WORD;
            for (offset, byte) in (0..text.length - first).zip(text.words[word].to_be_bytes()) {
                table[Bytes::bucket(text.window(first + offset)) as usize] += u64::from(valleys[word] >> offset & 1);
                table[Bytes::TABLE_SIZE + usize::from(byte)] += 1;
            }
        }
    });
    table.resize(Bytes::TABLE_SIZE + 256, 0);
    let by_byte = table.split_off(Bytes::TABLE_SIZE);
    (list_buckets::<Bytes>(table), by_byte)
}

/// One pass over the rows. `next_rows` has the row that each byte fills next or, on the way down, the one after it.
struct Induction<'a, const IS_UPWARD: bool> {
    text: PackedText<'a, Bytes>,
    rows: &'a [AtomicU64],
    next_rows: ByByte,
}

impl<const IS_UPWARD: bool> Induction<'_, IS_UPWARD> {
    /// The byte before a row's suffix and its position, if that byte is among `bytes`.
    #[inline(always)]
    fn suffix_before(row: &AtomicU64, bytes: &Range<usize>) -> Option<(usize, u64)> {
        let entry = row.load(Relaxed);
        let byte = (entry >> BYTE_SHIFT) as usize;
        Some((byte, (entry & POSITION_MASK).checked_sub(1)?)).filter(|_| bytes.contains(&byte))
    }

    fn advance(row: &mut usize, count: usize) {
        *row = if IS_UPWARD { *row + count } else { *row - count };
    }

    fn place(text: PackedText<Bytes>, rows: &[AtomicU64], part: &[AtomicU64], bytes: &Range<usize>, next: &mut ByByte) {
        let at_step = |step: usize| part.get(if IS_UPWARD { step } else { (part.len() - 1).wrapping_sub(step) });
        for step in 0..part.len() {
            at_step(step + 32).inspect(|later| text.prefetch(later.load(Relaxed) & POSITION_MASK));
            if let Some((byte, position)) = at_step(step).and_then(|row| Self::suffix_before(row, bytes)) {
                let row = next[byte] - usize::from(!IS_UPWARD);
                rows[row].store(text.preceding(position) << BYTE_SHIFT | position, Relaxed);
                Self::advance(&mut next[byte], 1);
            }
        }
    }

    /// Places the suffixes before those of `range`, which is filled, that start with one of `bytes`.
    fn induce(&mut self, range: Range<usize>, bytes: Range<usize>) {
        let Induction { text, rows, ref mut next_rows } = *self;
        let size = range.len().div_ceil(2 * rayon::current_num_threads()).max(LEAST_PART);
        if range.len() <= size {
            return Self::place(text, rows, &rows[range], &bytes, next_rows);
        }
        let count = |part: &[AtomicU64]| {
            let mut counts = [0; 256];
            // The entry of the whole text is 0, and induces nothing.
            let entries = part.iter().map(|row| row.load(Relaxed));
            entries.for_each(|entry| counts[(entry >> BYTE_SHIFT) as usize] += usize::from(entry != 0));
            counts
        };
        let parts = rows[range].par_chunks(size);
        let mut firsts: Vec<ByByte> = parts.clone().map(count).collect();
        for step in 0..firsts.len() {
            let part = if IS_UPWARD { step } else { firsts.len() - 1 - step };
            for byte in bytes.clone() {
                let count = std::mem::replace(&mut firsts[part][byte], next_rows[byte]);
                Self::advance(&mut next_rows[byte], count);
            }
        }
        parts.zip(&mut firsts).for_each(|(part, next)| Self::place(text, rows, part, &bytes, next));
    }

    /// Induces from the rows that `byte` has filled since `start`, and from those that this adds, until none is new.
    fn induce_from_own(&mut self, byte: usize, mut start: usize, bytes: Range<usize>) {
        while start != self.next_rows[byte] {
            let end = self.next_rows[byte];
            self.induce(start.min(end)..start.max(end), bytes.clone());
            start = end;
        }
    }
}

/// Fills `rows` with the suffix array of `text`, without the empty suffix.
pub fn sort(text: PackedText<Bytes>, plan: Plan, rows: &[AtomicU64], monitor: &Monitor) -> Result<()> {
    let valleys = find_valleys(text);
    let (counts, by_byte) = monitor.time(Stage::RankSample, || count_suffixes(text, &valleys));
    let mut end = 0;
    let ends: ByByte = std::array::from_fn(|byte| {
        end += by_byte[byte] as usize;
        end
    });
    let starts: ByByte = std::array::from_fn(|byte| ends[byte] - by_byte[byte] as usize);
    // Until the pass down, the valleys have the last rows of their first bytes.
    let mut first_valleys = ends;
    counts.iter().for_each(|&(bucket, count)| first_valleys[bucket as usize >> 8] -= count as usize);

    let mut sorter = CpuSorter::for_subset(text, plan, &valleys, counts, monitor)?;
    let driver = Driver::new(text, &sorter.counts, plan, &Rows::ALL, 1, monitor);
    let mut unfilled: Vec<_> = first_valleys.into_iter().zip(ends).map(|(start, end)| &rows[start..end]).collect();
    let store = |(row, item): (&AtomicU64, &SuffixItem)| {
        row.store(item.preceding_symbol::<Bytes>() << BYTE_SHIFT | item.position(), Relaxed)
    };
    driver.run_without_emitting(&mut sorter, &mut |sorter, count, _| {
        let mut items = &sorter.items[..count as usize];
        for rows in &mut unfilled {
            let taken = rows.len().min(items.len());
            rows[..taken].par_iter().zip(&items[..taken]).with_min_len(LEAST_PART).for_each(store);
            (*rows, items) = (&rows[taken..], &items[taken..]);
        }
        Ok(())
    })?;
    drop(sorter);

    monitor.time(Stage::Induce, || {
        // The last suffix falls, and is induced from the empty one.
        let mut up = Induction::<true> { text, rows, next_rows: starts };
        let empty = AtomicU64::new(text.preceding(text.length) << BYTE_SHIFT | text.length);
        Induction::<true>::place(text, rows, &[empty], &(0..256), &mut up.next_rows);
        for byte in 0..256 {
            monitor.stop.check()?;
            up.induce_from_own(byte, starts[byte], byte..256);
            up.induce(first_valleys[byte]..ends[byte], byte..256);
        }
        let mut down = Induction::<false> { text, rows, next_rows: ends };
        for byte in (0..256).rev() {
            monitor.stop.check()?;
            down.induce_from_own(byte, ends[byte], 0..byte + 1);
            down.induce(starts[byte]..up.next_rows[byte], 0..byte);
        }
        rows.par_iter().with_min_len(LEAST_PART).for_each(|row| row.store(row.load(Relaxed) & POSITION_MASK, Relaxed));
        Ok(())
    })
}
