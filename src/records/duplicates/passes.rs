//! Keeps a hash table within its memory by working through the keys in several passes.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxBuildHasher;

use crate::support::scramble;

const ALL_HASHES: u64 = 1 << 32;

/// The keys that one pass works on, and the memory that their table may take.
pub struct KeyShare {
    hashes: Range<u64>,
    table_bytes: usize,
}

impl KeyShare {
    #[inline]
    pub fn has(&self, key: &impl Hash) -> bool {
        self.hashes == (0..ALL_HASHES) || self.hashes.contains(&(scramble(FxBuildHasher.hash_one(key)) >> 32))
    }

    /// Whether a table may hold `keys` entries of type `T`, and `list_bytes` in vectors beside it.
    #[inline]
    pub fn fits<T>(&self, keys: usize, list_bytes: usize) -> bool {
        // A table that is 7/8 full moves to one of twice its size, and a full vector does the same.
        let while_growing = 3 * (keys * (size_of::<T>() + 1) * 8 / 7 + list_bytes);
        while_growing <= self.table_bytes || keys <= 1 || self.hashes.end - self.hashes.start == 1
    }
}

/// Calls `pass` with shares that together hold every key, which is usually one. A pass whose table does not fit returns
/// false, and its keys are tried again in halves. So what a pass has done before that must be harmless to repeat.
pub fn in_passes(table_bytes: usize, mut pass: impl FnMut(&KeyShare) -> Result<bool>) -> Result<()> {
    let (mut start, mut width) = (0, ALL_HASHES);
    while start < ALL_HASHES {
        match pass(&KeyShare { hashes: start..start + width, table_bytes })? {
            true => start += width,
            false => width /= 2,
        }
    }
    Ok(())
}
