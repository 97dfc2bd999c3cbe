//! The library of each read group. Reads of different libraries are never duplicates.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::header::field_of;
use super::options::RecordOptions;
use crate::support::quote;

/// Picard's name for the library of reads that name none.
const UNKNOWN_LIBRARY: &str = "Unknown Library";

/// The numbers of a read's group and of its library. As in Picard, a read without a group counts as one of the header's
/// first group, and is of the unknown library.
#[derive(Clone, Copy, Default)]
pub struct ReadOrigin {
    pub group: u32,
    pub library: u32,
}

pub struct Libraries {
    /// By each read group's ID.
    origins: FxHashMap<Box<[u8]>, ReadOrigin>,
    names: Vec<Box<str>>,
}

impl Libraries {
    pub fn new(options: &RecordOptions) -> Libraries {
        let parts_samples = !options.marking.is_some_and(|marking| marking.follows_picard());
        let mut numbers = HashMap::from([((UNKNOWN_LIBRARY, None), ReadOrigin::default().library)]);
        let mut libraries = Libraries { origins: FxHashMap::default(), names: vec![UNKNOWN_LIBRARY.into()] };
        for (group, line) in (0..).zip(options.all_header_lines().filter(|line| line.starts_with("@RG\t"))) {
            let Some(id) = field_of(line, "ID") else { continue };
            // Where no library is named, two samples still cannot share one.
            let named = field_of(line, "LB");
            let sample = field_of(line, "SM").filter(|_| named.is_none() && parts_samples);
            let name = named.unwrap_or(UNKNOWN_LIBRARY);
            let library = *numbers.entry((name, sample)).or_insert_with(|| {
                libraries.names.push(name.into());
                libraries.names.len() as u32 - 1
            });
            libraries.origins.entry(id.as_bytes().into()).or_insert(ReadOrigin { group, library });
        }
        libraries
    }

    pub fn name_of(&self, library: u32) -> &str {
        &self.names[library as usize]
    }

    /// The name of each read group's library.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        self.origins.values().map(|origin| self.name_of(origin.library))
    }

    /// That of the read group `id`. `read` is named if the header lacks that group.
    pub fn origin_of(&self, id: &[u8], read: &[u8]) -> Result<ReadOrigin> {
        self.origins.get(id).copied().with_context(|| {
            format!(
                "read {} is in the read group {}, which has no @RG line, so its library is unknown; add the line with -H or `samtools reheader`, or give all reads one group with -R or `samtools addreplacerg`",
                quote(read),
                quote(id)
            )
        })
    }
}
