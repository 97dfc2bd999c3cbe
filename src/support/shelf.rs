//! Keeps very many pieces in just their bytes. The allocator would round each up to its size class, by up to a quarter.

use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use memmap2::MmapRaw;

use super::helpers::lock;
use super::huge_pages::huge_map;
use super::memory::MIB;

/// Puts pieces side by side in slabs. A slab goes back to the system with the last of its pieces.
pub struct Shelf {
    slab_bytes: usize,
    /// The last slab, and its bytes that are taken.
    open: Mutex<Option<(Arc<MmapRaw>, usize)>>,
}

pub struct ShelvedWords {
    slab: Arc<MmapRaw>,
    bytes: Range<usize>,
}

impl Shelf {
    /// The size of a slab if the pieces have so many `bytes` in all.
    pub fn slab_bytes(bytes: u64) -> u64 {
        (bytes / 64).next_power_of_two().clamp(MIB, 64 * MIB)
    }

    pub fn new(bytes: u64) -> Shelf {
        Shelf { slab_bytes: Shelf::slab_bytes(bytes) as usize, open: None.into() }
    }

    pub fn keep(&self, words: &[u64]) -> Result<ShelvedWords> {
        let length = size_of_val(words);
        let (slab, start) = {
            let open = &mut *lock(&self.open);
            let (slab, taken) = match open {
                Some(open) if open.1 + length <= open.0.len() => open,
                _ => open.insert((Arc::new(huge_map(self.slab_bytes.max(length))?.into()), 0)),
            };
            (Arc::clone(slab), std::mem::replace(taken, *taken + length))
        };
        // SAFETY: the range lies in the slab and starts at a whole word, and the lock gave it to this call alone.
        unsafe { slab.as_mut_ptr().add(start).cast::<u64>().copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Ok(ShelvedWords { slab, bytes: start..start + length })
    }
}

impl Deref for ShelvedWords {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        // SAFETY: `keep` filled this range with words, and nothing writes to it afterwards.
        unsafe { std::slice::from_raw_parts(self.slab.as_ptr().add(self.bytes.start).cast(), self.bytes.len() / 8) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_keep_their_words_and_a_slab_goes_with_its_last_piece() {
        let shelf = Shelf::new(0);
        let pieces = [0, 1, 70_000, 61_071, 1, 200_000, 0, 5].map(|length| Vec::from_iter(length..2 * length));
        let mut kept = Vec::from_iter(pieces.iter().map(|words| shelf.keep(words).unwrap()));
        assert!(kept.iter().zip(&pieces).all(|(kept, words)| kept[..] == words[..]));
        let first = Arc::downgrade(&kept[0].slab);
        kept.drain(..3);
        assert_eq!(first.strong_count(), 1);
        kept.remove(0);
        assert_eq!(first.strong_count(), 0);
    }
}
