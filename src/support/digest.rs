//! Checksums of files.

use std::fs::File;
use std::path::Path;

use memmap2::Mmap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The size and the CRC-32 of a file as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub size: u64,
    pub checksum: u32,
}

/// The CRC-32 of `bytes`, computed on all cores.
fn checksum(bytes: &[u8]) -> u32 {
    let hash = |piece| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(piece);
        hasher
    };
    let join = |mut left: crc32fast::Hasher, right| {
        left.combine(&right);
        left
    };
    bytes.par_chunks(4 << 20).map(hash).reduce(crc32fast::Hasher::new, join).finalize()
}

impl Digest {
    /// Both parts as one number.
    pub fn fingerprint(self) -> u64 {
        self.size << 32 | u64::from(self.checksum)
    }

    pub fn of(bytes: &[u8]) -> Digest {
        Digest { size: bytes.len() as u64, checksum: checksum(bytes) }
    }

    /// The digest of the file at `path`, if it is a regular file and can be read.
    pub fn of_file(path: &Path) -> Option<Digest> {
        let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
        // SAFETY: the bytes are only summed.
        Some(Digest::of(&unsafe { Mmap::map(&file) }.ok()?))
    }

    /// The digest of this file with the `next` appended.
    pub fn followed_by(self, next: Digest) -> Digest {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.combine(&crc32fast::Hasher::new_with_initial_len(next.checksum, next.size));
        Digest { size: self.size + next.size, checksum: hasher.finalize() }
    }

    /// Takes in the next bytes of the file.
    pub fn extend(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(bytes);
        *self = Digest { size: self.size + bytes.len() as u64, checksum: hasher.finalize() };
    }
}
