//! The records that wait for the rest of their template, in a sort by the order of `samtools collate`.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::template::InputRecord;
use crate::records::bam_view::BamView;
use crate::support::external_sort::EntryFormat;

/// `samtools collate` deals the names' hashes into so many files, and sorts each.
const COLLATE_FILES: u32 = 64;

/// The order decides which of two equally good single reads is the duplicate, so it must be that of samtools: a polynomial of the
/// name, mixed by Thomas Wang's 32-bit hash.
fn collation_key(name: &[u8]) -> u64 {
    let mut hash = name.iter().fold(0u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte as i8 as u32));
    hash = hash.wrapping_add(!(hash << 15));
    hash = (hash ^ hash >> 10).wrapping_mul(9);
    hash ^= hash >> 6;
    hash = hash.wrapping_add(!(hash << 11));
    hash ^= hash >> 16;
    u64::from(hash % COLLATE_FILES) << 32 | u64::from(hash)
}

/// What stands before each record while it waits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WaitingLabel {
    key: u64,
    number: u64,
}

impl EntryFormat for WaitingLabel {
    type Key = u64;

    #[inline(always)]
    fn key_and_length(bytes: &[u8]) -> (u64, usize) {
        let (key, record) = first_waiting(bytes);
        (key, size_of::<WaitingLabel>() + record.view.bytes.len())
    }
}

pub fn append_waiting(record: &InputRecord, entries: &mut Vec<u8>) {
    entries
        .extend_from_slice(bytes_of(&WaitingLabel { key: collation_key(record.view.name()), number: record.number }));
    entries.extend_from_slice(record.view.bytes);
}

#[inline(always)]
fn first_waiting(entries: &[u8]) -> (u64, InputRecord<'_>) {
    let (label, record) = entries.split_at(size_of::<WaitingLabel>());
    let WaitingLabel { key, number } = pod_read_unaligned(label);
    (key, InputRecord { number, view: BamView::first_of(record) })
}

/// The start, the key and the record of each entry.
fn waiting(entries: &[u8]) -> impl Iterator<Item = (usize, u64, InputRecord<'_>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let (key, record) = (start < entries.len()).then(|| first_waiting(&entries[start..]))?;
        next += size_of::<WaitingLabel>() + record.view.bytes.len();
        Some((start, key, record))
    })
}

/// Where the sorted `entries` with the last key start.
pub fn start_of_last_key(entries: &[u8]) -> usize {
    waiting(entries).reduce(|first, next| if first.1 == next.1 { first } else { next }).map_or(0, |last| last.0)
}

/// The records of sorted `entries`, with those of one name together and in the order of the input.
pub fn by_name(entries: &[u8]) -> Vec<InputRecord<'_>> {
    let mut keyed: Vec<_> = waiting(entries).collect();
    for same_key in keyed.chunk_by_mut(|one, other| one.1 == other.1) {
        same_key.sort_by_key(|entry| entry.2.view.name());
    }
    keyed.into_iter().map(|entry| entry.2).collect()
}
