//! A temporary file of compressed pieces. It has no name, so nothing is left of it however the run ends.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use zstd::zstd_safe::{CParameter, ParamSwitch};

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

/// What there is to gain by compressing some bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Redundancy {
    Repeats,
    /// Some values are more frequent than others, and a search for repeats would not pay.
    Frequencies,
}

/// A part of a piece that is compressed by itself.
pub struct Column<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub redundancy: Redundancy,
}

impl Column<'_> {
    pub fn of_rows(rows: &[u8]) -> Column<'_> {
        Column { bytes: rows.into(), redundancy: Redundancy::Repeats }
    }
}

/// At this level zstd tries a match once in so many bytes.
const SKIPPING_LEVEL: i32 = -5000;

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
        self.store_columns(&[Column::of_rows(bytes)])
    }

    /// The piece loads as the columns one after another.
    pub fn store_columns(self: &Arc<Self>, columns: &[Column]) -> Result<Spilled> {
        let mut compressor = zstd::bulk::Compressor::default();
        compressor.include_checksum(true)?;
        // A negative level would also leave the literals as they are.
        compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        let mut stored = Vec::new();
        for Column { bytes, redundancy } in columns {
            let level = if *redundancy == Redundancy::Repeats { 1 } else { SKIPPING_LEVEL };
            compressor.set_parameter(CParameter::CompressionLevel(level))?;
            stored.extend_from_slice(&compressor.compress(bytes)?);
        }
        let bytes = columns.iter().map(|column| column.bytes.len()).sum();
        let offset = self.size.fetch_add(stored.len() as u64, Relaxed);
        self.file.write_all_at(&stored, offset).with_context(|| failure(&self.folder))?;
        Ok(Spilled { spill: Arc::clone(self), offset, stored_bytes: stored.len(), bytes })
    }
}

impl Spilled {
    pub fn load(&self) -> Result<Vec<u8>> {
        let mut stored = vec![0; self.stored_bytes];
        let read = self.spill.file.read_exact_at(&mut stored, self.offset);
        read.and_then(|()| zstd::bulk::decompress(&stored, self.bytes)).with_context(|| failure(&self.spill.folder))
    }
}
