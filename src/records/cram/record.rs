//! A record that CRAM is known to be able to hold.

use anyhow::{Result, anyhow};

use super::reference::CramReference;
use crate::records::bam_view::BamView;
use crate::records::record::flag;
use crate::support::quote;

/// The letters and lengths of the operations of a CIGAR. CRAM cannot tell = and X from M.
pub fn operations<'a>(record: &BamView<'a>) -> impl Iterator<Item = (u8, usize)> + use<'a> {
    let operation = |packed: u32| (b"MIDNSHPMM???????"[packed as usize & 15], packed as usize >> 4);
    record.packed_operations().map(operation).filter(|&(_, length)| length > 0)
}

pub fn refusal(record: &BamView, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("CRAM cannot hold a record of read {}: {cause}; mend it, or write BAM", quote(record.name()))
}

pub struct SliceRecord<'a> {
    pub view: BamView<'a>,
    /// The read's length. Without SEQ, a mapped read has the one that its CIGAR gives.
    pub length: usize,
    /// The position after its last base, as `BamView::end` gives it.
    pub end: i64,
    /// It is mapped, and its CIGAR takes at least one base of the reference.
    pub covers_reference: bool,
    /// It is mapped, and ends past its contig's end.
    pub is_past_end: bool,
}

impl<'a> SliceRecord<'a> {
    #[inline]
    pub fn new(view: BamView<'a>, reference: &CramReference) -> Result<Self> {
        let fixed = &view.fixed;
        let is_mapped = !fixed.has(flag::UNMAPPED);
        let mut length = if is_mapped { 0 } else { fixed.bases as usize };
        let mut span = 0;
        let mut has_unknown = false;
        for (operation, count) in operations(&view).filter(|_| is_mapped) {
            length += if matches!(operation, b'M' | b'I' | b'S') { count } else { 0 };
            span += if matches!(operation, b'M' | b'D' | b'N') { count as i64 } else { 0 };
            has_unknown |= operation == b'?';
        }
        let end = i64::from(fixed.position) + span.max(1);
        let cause = match () {
            _ if fixed.flags >= 0x1000 => "its FLAG has bits that SAM does not define",
            _ if is_mapped && (fixed.contig < 0 || fixed.position < 0) => {
                "it is flagged as mapped, and has no position"
            }
            _ if has_unknown => "its CIGAR has an operation that SAM does not define",
            _ if fixed.bases > 0 && length != fixed.bases as usize => "its CIGAR and its SEQ differ in length",
            _ if end.max(length as i64) > i32::MAX.into() => "it ends past position 2^31",
            _ => {
                let is_past_end = is_mapped && end > reference.length(fixed.contig);
                return Ok(SliceRecord { view, length, end, covers_reference: span > 0, is_past_end });
            }
        };
        Err(refusal(&view, cause))
    }
}
