//! Replaces the contents of a file that cannot be renamed over, such as one in a read-only folder.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tempfile::NamedTempFile;

use super::pending_file::flush;

/// Copies a range of bytes to the same offsets, and waits until they are stored.
fn copy_range(mut from: &File, mut to: &File, range: Range<u64>) -> io::Result<()> {
    from.seek(SeekFrom::Start(range.start))?;
    to.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut from.take(range.end - range.start), &mut to)?;
    flush(to)
}

/// A file that is being overwritten, with a backup of its earlier contents in the temporary folder.
pub struct InPlaceWrite {
    path: PathBuf,
    file: File,
    earlier: Metadata,
    backup: NamedTempFile,
    /// Whether any of the earlier bytes may have changed.
    is_touched: bool,
}

impl InPlaceWrite {
    /// Makes the backup, and leaves the file as it is.
    pub fn begin(path: &Path) -> Result<InPlaceWrite> {
        let file = File::options().read(true).write(true).open(path);
        let file = file.with_context(|| format!("cannot replace {}; make it readable and writable", path.display()))?;
        let earlier = file.metadata()?;
        let backup = NamedTempFile::with_prefix("bwtsw-gpu-backup-")
            .and_then(|backup| copy_range(&file, backup.as_file(), 0..earlier.len()).map(|()| backup))
            .with_context(|| format!("cannot back up {}; set TMPDIR to a folder with room for it", path.display()))?;
        Ok(InPlaceWrite { path: path.into(), file, earlier, backup, is_touched: false })
    }

    pub fn write(&mut self, contents: &File) -> Result<()> {
        let length = contents.metadata()?.len();
        let overlap = length.min(self.earlier.len());
        // The file grows first, so that a full disk shows while the earlier bytes are still intact.
        let outcome = copy_range(contents, &self.file, overlap..length).and_then(|()| {
            self.is_touched = true;
            copy_range(contents, &self.file, 0..overlap)?;
            self.file.set_len(length)?;
            flush(&self.file)
        });
        outcome.with_context(|| format!("cannot write {}; check the free space there", self.path.display()))
    }

    /// Puts the earlier contents back. If that fails, the backup is kept and the error names it.
    pub fn undo(mut self) -> Result<()> {
        let changed = 0..if self.is_touched { self.earlier.len() } else { 0 };
        let restored = self.file.set_len(self.earlier.len());
        if let Err(error) = restored.and_then(|()| copy_range(self.backup.as_file(), &self.file, changed)) {
            self.backup.disable_cleanup(true);
            return Err(anyhow!("copy {} back to {} ({error})", self.backup.path().display(), self.path.display()));
        }
        // Only the file's owner may set its time.
        let _ = self.earlier.modified().and_then(|time| self.file.set_modified(time));
        Ok(())
    }
}
