//! Files that are written beside their target and appear under its name only when whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cleanup::{Leftover, c_path, unfinished};
use super::monitor::Monitor;
use super::paths::{behind_links, names, with_suffix};

/// Waits until all that was written to `file` is stored. NFS and quotas may report an error only now.
pub fn flush(file: &File) -> io::Result<()> {
    match file.sync_data() {
        // Not every file system can be asked.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {}
        outcome => outcome?,
    }
    // Closing any descriptor of a file reports its late errors, and this one leaves the lock in place.
    // SAFETY: the descriptor is a copy that nothing else owns.
    if unsafe { libc::close(file.try_clone()?.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Refuses a file that is there and is write-protected, as the shell does. Renaming would not.
fn check_writable(target: &Path) -> Result<()> {
    // SAFETY: the path ends in NUL.
    if unsafe { libc::access(c_path(target).as_ptr(), libc::W_OK) } == 0 || !target.exists() {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(error).with_context(|| format!("cannot write {}; make it writable, or choose another name", target.display()))
}

/// Removes the partial file that a killed run left for `target`, but not one that a run is writing.
pub fn remove_abandoned(target: &Path) -> Result<()> {
    let path = with_suffix(&behind_links(target), "partial");
    // NFS grants an exclusive lock only on a descriptor that is open for writing.
    match File::options().write(true).open(&path) {
        Ok(file) if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && names(&path, &file) => {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// `TARGET.partial`, locked against other runs. A killed run's file is simply taken over.
pub struct PendingFile {
    pub file: File,
    pub target: PathBuf,
    path: PathBuf,
}

impl PendingFile {
    /// Waits for any other run that is writing `target`.
    pub fn create_in_turn(target: &Path, monitor: &Monitor) -> Result<Self> {
        let target = behind_links(target);
        loop {
            match PendingFile::claim(&target, with_suffix(&target, "partial"))? {
                Ok(pending) => return Ok(pending),
                Err(held) => {
                    monitor.say(format_args!("waiting for another run that is writing {}", target.display()));
                    held.lock().with_context(|| format!("cannot lock {}", target.display()))?;
                }
            }
        }
    }

    /// Waits for no other run, which might be at the other end of a pipe. The last to finish wins.
    pub fn create(target: &Path) -> Result<Self> {
        let target = behind_links(target);
        let mut path = with_suffix(&target, "partial");
        loop {
            if let Ok(pending) = PendingFile::claim(&target, path.clone())? {
                remove_abandoned(&path)?;
                return Ok(pending);
            }
            path = with_suffix(&path, "partial");
        }
    }

    /// Gives the file at `path` instead if another run holds it.
    fn claim(target: &Path, path: PathBuf) -> Result<Result<Self, File>> {
        check_writable(target)?;
        let failure = || format!("cannot write {}; check that its folder exists and is writable", target.display());
        loop {
            let mut unfinished = unfinished();
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)
                .with_context(failure)?;
            // Some cluster file systems have no locks; there, runs on one target must not overlap.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Ok(Err(file));
            } else if names(&path, &file) {
                unfinished.push(Leftover::Removed(c_path(&path)));
                drop(unfinished);
                let pending = PendingFile { file, target: target.into(), path };
                pending.prepare().with_context(failure)?;
                return Ok(Ok(pending));
            }
        }
    }

    /// Empties the file, and gives it the owner and the mode of the one that it will replace.
    fn prepare(&self) -> io::Result<()> {
        // ext4 writes out a file that was truncated when it is closed, so a new one is left alone.
        if self.file.metadata()?.len() > 0 {
            self.file.set_len(0)?;
        }
        if let Ok(old) = self.target.metadata() {
            // Only root can give a file away, and some file systems have no modes.
            let _ = fchown(&self.file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&self.file, None, Some(old.gid())));
            let _ = self.file.set_permissions(old.permissions());
        }
        Ok(())
    }

    /// The file must have been flushed.
    pub fn rename_into_place(self) -> Result<()> {
        let mut unfinished = unfinished();
        fs::rename(&self.path, &self.target).with_context(|| format!("cannot replace {}", self.target.display()))?;
        unfinished.retain(|other| *other != Leftover::Removed(c_path(&self.path)));
        Ok(())
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        if names(&self.path, &self.file) {
            let own = Leftover::Removed(c_path(&self.path));
            own.discard();
            unfinished.retain(|other| *other != own);
        }
    }
}
