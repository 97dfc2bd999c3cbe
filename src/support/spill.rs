//! A temporary file of compressed pieces. It has no name, so nothing is left of it however the run ends.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};

use super::memory::Size;
use super::paths::free_space;

pub struct Spill {
    file: File,
    size: AtomicU64,
    pub folder: PathBuf,
}

/// A piece in the file, which lasts as long as any of them.
pub struct Spilled {
    spill: Arc<Spill>,
    offset: u64,
    stored_bytes: usize,
    bytes: usize,
}

pub fn failure(folder: &Path) -> String {
    format!("cannot keep a temporary file in {}; check the free space there, or pass --temp-dir", folder.display())
}

impl Spill {
    pub fn create(folder: &Path) -> Result<Arc<Spill>> {
        let file = tempfile::tempfile_in(folder).with_context(|| failure(folder))?;
        Ok(Arc::new(Spill { file, size: 0.into(), folder: folder.into() }))
    }

    /// Refuses a disk that has no room for `bytes`.
    pub fn require_space(&self, bytes: u64) -> Result<()> {
        ensure!(
            free_space(&self.file).is_none_or(|free| bytes <= free),
            "No space left for up to {} of temporary files in {}; make room there, pass --temp-dir, or allow more host memory",
            Size(bytes),
            self.folder.display()
        );
        Ok(())
    }

    pub fn store(self: &Arc<Self>, bytes: &[u8]) -> Result<Spilled> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        let stored = compressor.compress(bytes)?;
        let offset = self.size.fetch_add(stored.len() as u64, Relaxed);
        self.file.write_all_at(&stored, offset).with_context(|| failure(&self.folder))?;
        Ok(Spilled { spill: Arc::clone(self), offset, stored_bytes: stored.len(), bytes: bytes.len() })
    }
}

impl Spilled {
    pub fn load(&self) -> Result<Vec<u8>> {
        let mut stored = vec![0; self.stored_bytes];
        let read = self.spill.file.read_exact_at(&mut stored, self.offset);
        read.and_then(|()| zstd::bulk::decompress(&stored, self.bytes)).with_context(|| failure(&self.spill.folder))
    }
}
