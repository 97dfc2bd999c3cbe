//! How the external sort orders and spills entries.

use super::entry::{Signature, SortEntry};
use super::record::flag;
use super::spill_columns;
use crate::support::external_sort::EntryFormat;
use crate::support::spill::Column;

/// Entries in the order of `samtools sort`: by contig, position and strand, and then as in the input.
pub struct ByCoordinate;

impl EntryFormat for ByCoordinate {
    type Key = (u64, u64);

    #[inline(always)]
    fn key_and_length(bytes: &[u8]) -> (Self::Key, usize) {
        let entry = SortEntry::first_of(bytes);
        let Signature { follows_mate, input_number, .. } = entry.signature();
        let strand = if follows_mate == 0 { flag::REVERSE } else { flag::MATE_REVERSE };
        ((entry.coordinate() << 1 | u64::from(entry.record.fixed.has(strand)), input_number), entry.bytes.len())
    }

    fn split(entries: &[u8]) -> Vec<Column<'_>> {
        spill_columns::split(entries)
    }

    fn join(columns: Vec<u8>) -> Vec<u8> {
        spill_columns::join(&columns)
    }
}
