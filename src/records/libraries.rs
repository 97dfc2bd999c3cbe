//! The library of each read group. Reads of different libraries are never duplicates.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::header::field_of;
use crate::support::quote;

/// A number for each read group's ID. Groups of one library have the same.
pub struct Libraries(FxHashMap<Box<[u8]>, u32>);

impl Libraries {
    /// The library of reads without a read group, and of groups that name neither a library nor a sample.
    pub const UNKNOWN: u32 = 0;

    pub fn new<'a>(header_lines: impl Iterator<Item = &'a str>) -> Libraries {
        let mut numbers = HashMap::from([([None, None], Libraries::UNKNOWN)]);
        let mut groups = FxHashMap::default();
        for line in header_lines.filter(|line| line.starts_with("@RG\t")) {
            let Some(id) = field_of(line, "ID") else { continue };
            // Where no library is named, two samples still cannot share one.
            let library = field_of(line, "LB");
            let sample = field_of(line, "SM").filter(|_| library.is_none());
            let next = numbers.len() as u32;
            groups.insert(id.as_bytes().into(), *numbers.entry([library, sample]).or_insert(next));
        }
        Libraries(groups)
    }

    /// The library of the read group `id`. `read` is named if the header lacks that group.
    pub fn number_of(&self, id: &[u8], read: &[u8]) -> Result<u32> {
        self.0.get(id).copied().with_context(|| {
            format!(
                "read {} is in the read group {}, which has no @RG line, so its library is unknown; add the line with -H or `samtools reheader`, or give all reads one group with -R or `samtools addreplacerg`",
                quote(read),
                quote(id)
            )
        })
    }
}
