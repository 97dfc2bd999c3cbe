//! The LCP array on the CPU's threads, by Kärkkäinen, Manzini and Puglisi's Φ algorithm.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use rayon::prelude::*;

use crate::support::huge_pages::huge_vec;
use crate::support::prefetch;
use crate::support::stop::Stop;

/// Random accesses are started this many steps early.
const AHEAD: usize = 24;

/// A position or a length that several threads write to an array.
pub trait LcpEntry: Default + Send + Sync {
    fn get(&self) -> usize;
    fn set(&self, value: usize);
}

impl LcpEntry for AtomicU32 {
    fn get(&self) -> usize {
        self.load(Relaxed) as usize
    }

    fn set(&self, value: usize) {
        self.store(value as u32, Relaxed);
    }
}

impl LcpEntry for AtomicU64 {
    fn get(&self) -> usize {
        self.load(Relaxed) as usize
    }

    fn set(&self, value: usize) {
        self.store(value as u64, Relaxed);
    }
}

/// The size of the parts that threads take. Each part may start with a comparison as long as the text, so they are few.
fn part_size(length: usize) -> usize {
    length.div_ceil(2 * rayon::current_num_threads()).max(1)
}

/// Whether `suffixes`, which has the text's length, is its suffix array: each row, from that of the empty suffix on,
/// must find the suffix before its own in the next row that starts with that byte. It takes a byte for each row.
pub fn is_suffix_array(text: &[u8], suffixes: &[u64]) -> bool {
    let Some(&last) = text.last() else { return true };
    let preceding = |position: u64| text.get((position as usize).wrapping_sub(1));
    let read_part = |part: &[u64]| {
        let mut counts = [0; 256];
        let mut bytes = Vec::with_capacity(part.len());
        for (row, &position) in part.iter().enumerate() {
            part.get(row + AHEAD).inspect(|&&later| prefetch(text.as_ptr().wrapping_add(later as usize)));
            bytes.push(preceding(position).map_or(0, |&byte| byte));
            counts[usize::from(bytes[row])] += usize::from(position > 0);
        }
        (bytes, counts)
    };
    let parts = suffixes.par_chunks(part_size(text.len()));
    let mut read: Vec<(Vec<u8>, [usize; 256])> = parts.clone().map(read_part).collect();
    let (mut next_row, mut row_of_last) = (0, 0);
    for byte in 0..256 {
        if byte == usize::from(last) {
            (row_of_last, next_row) = (next_row, next_row + 1);
        }
        read.iter_mut().for_each(|(_, counts)| next_row += std::mem::replace(&mut counts[byte], next_row));
    }
    let check_part = |(part, (bytes, mut next_rows)): (&[u64], (Vec<u8>, [usize; 256]))| {
        part.iter().zip(bytes).filter(|row| *row.0 > 0).all(|(&position, byte)| {
            next_rows[usize::from(byte)] += 1;
            position < text.len() as u64 && suffixes[next_rows[usize::from(byte)] - 1] == position - 1
        })
    };
    next_row == text.len() && suffixes[row_of_last] == text.len() as u64 - 1 && parts.zip(read).all(check_part)
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let mut length = 0;
    for (&ours, &theirs) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
        match u64::from_le_bytes(ours) ^ u64::from_le_bytes(theirs) {
            0 => length += size_of::<u64>(),
            differing => return length + differing.trailing_zeros() as usize / 8,
        }
    }
    length + left[length..].iter().zip(&right[length..]).take_while(|(ours, theirs)| ours == theirs).count()
}

/// `suffixes` must be the text's suffix array, and an `Entry` must hold its length.
pub fn lcp_array<Entry: LcpEntry>(text: &[u8], suffixes: &[u64], stop: &Stop) -> Result<Vec<u64>> {
    let size = part_size(text.len());
    let mut entries: Vec<Entry> = huge_vec(text.len());
    entries.par_extend(text.par_iter().map(|_| Entry::default()));
    let fetch_entry = |row: usize| {
        suffixes.get(row + AHEAD).inspect(|&&later| prefetch(entries.as_ptr().wrapping_add(later as usize)));
        &entries[suffixes[row] as usize]
    };
    // Each position gets that of the suffix in the row before. The first row follows the empty suffix.
    let rows = (0..text.len()).into_par_iter().with_min_len(1 << 12);
    rows.clone()
        .for_each(|row| fetch_entry(row).set(row.checked_sub(1).map_or(text.len(), |row| suffixes[row] as usize)));
    stop.check()?;
    // Then it gets the length of their common prefix, which is at most 1 less than that of the position before.
    entries.par_chunks(size).enumerate().for_each(|(number, part)| {
        let mut length = 0usize;
        for (offset, entry) in part.iter().enumerate() {
            length = length.saturating_sub(1);
            let expected = length.saturating_sub(AHEAD);
            part.get(offset + AHEAD).inspect(|later| prefetch(text.as_ptr().wrapping_add(later.get() + expected)));
            length += common_prefix(&text[number * size + offset + length..], &text[entry.get() + length..]);
            entry.set(length);
        }
    });
    stop.check()?;
    let mut lengths = huge_vec(text.len());
    lengths.par_extend(rows.map(|row| fetch_entry(row).get() as u64));
    Ok(lengths)
}

#[test]
fn wide_entries_give_the_same_lengths() {
    let (text, suffixes) = (b"mississippi", [10, 7, 4, 1, 0, 9, 8, 6, 3, 5, 2]);
    assert_eq!(lcp_array::<AtomicU64>(text, &suffixes, &Stop::default()).unwrap(), [0, 1, 1, 4, 0, 0, 1, 0, 2, 1, 3]);
}
