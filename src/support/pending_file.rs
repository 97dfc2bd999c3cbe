//! Files that are written beside their target and appear under its name only when whole.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use super::helpers::lock;
use super::monitor::Monitor;

/// The files that an interrupt must remove.
static PENDING: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
/// Held while files are renamed, which an interrupt waits for.
static RENAMING: Mutex<()> = Mutex::new(());

/// `path` with `.extension` added, whatever it ends in already.
pub fn with_suffix(path: &Path, extension: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(".");
    name.push(extension);
    name.into()
}

/// Whether `path` still names `file`.
pub fn names(path: &Path, file: &File) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    fs::metadata(path).map(identity).is_ok_and(|named| file.metadata().map(identity).is_ok_and(|open| open == named))
}

/// Runs `renames` with interrupts held back.
pub fn uninterrupted<T>(renames: impl FnOnce() -> T) -> T {
    let _renaming = lock(&RENAMING);
    renames()
}

/// Removes every pending file and keeps new ones from being made. The process must exit next.
pub fn abandon_all() {
    std::mem::forget(lock(&RENAMING));
    let pending = lock(&PENDING);
    pending.iter().for_each(|path| drop(fs::remove_file(path)));
    std::mem::forget(pending);
}

/// Removes the partial file that a killed run left for `target`, but not one that a run is writing.
pub fn remove_abandoned(target: &Path) -> Result<()> {
    let path = with_suffix(target, "partial");
    match File::open(&path) {
        Ok(file) if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && names(&path, &file) => {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// `TARGET.partial`, locked so that two runs take turns. A killed run's file is simply taken over.
pub struct PendingFile {
    pub file: File,
    pub target: PathBuf,
    path: PathBuf,
}

impl PendingFile {
    pub fn create(target: &Path, monitor: &Monitor) -> Result<Self> {
        let path = with_suffix(target, "partial");
        let failure = || format!("cannot write {}; check that its folder exists and is writable", target.display());
        loop {
            let mut pending = lock(&PENDING);
            let file = File::options().write(true).create(true).truncate(false).open(&path).with_context(failure)?;
            // Some cluster file systems have no locks; there, runs on one target must not overlap.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                ensure!(
                    !pending.iter().any(|own| names(own, &file)),
                    "{} is named for two outputs; give each its own name",
                    target.display()
                );
                drop(pending);
                monitor.say(format_args!("waiting for another run that is writing {}", target.display()));
                file.lock().with_context(failure)?;
            } else if names(&path, &file) {
                // ext4 writes out a file that was truncated when it is closed, so a new one is left alone.
                if file.metadata().with_context(failure)?.len() > 0 {
                    file.set_len(0).with_context(failure)?;
                }
                pending.push(path.clone());
                return Ok(PendingFile { file, target: target.into(), path });
            }
        }
    }

    pub fn rename_into_place(self) -> Result<()> {
        let mut pending = lock(&PENDING);
        pending.retain(|path| *path != self.path);
        let renamed = fs::rename(&self.path, &self.target);
        drop(pending);
        renamed.with_context(|| format!("cannot replace {}", self.target.display()))
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        let mut pending = lock(&PENDING);
        if names(&self.path, &self.file) {
            pending.retain(|path| *path != self.path);
            let _ = fs::remove_file(&self.path);
        }
    }
}
