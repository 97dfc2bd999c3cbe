//! Files that are written beside their target and appear under its name only when whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cleanup::unfinished;
use super::monitor::Monitor;
use super::paths::{backup_name, behind_links, check_write_access, names, partial_name};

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

/// Refuses a write-protected file, as the shell does. Renaming would replace it.
pub fn check_writable(target: &Path) -> Result<()> {
    let access = if target.exists() { check_write_access(target) } else { Ok(()) };
    access.with_context(|| format!("cannot write {}; make it writable, or choose another name", target.display()))
}

/// Removes the backup of `target`, if there is one. One that stays harms nothing, and the next run tries again.
pub fn remove_backup(target: &Path) {
    let backup = backup_name(target);
    let _ = backup.symlink_metadata().and_then(|_| fs::remove_file(&backup));
}

/// Removes what a killed build left for `target`. The caller must hold the lock of the index.
pub fn remove_abandoned(target: &Path) -> Result<()> {
    let file = behind_links(target);
    [target, &file].into_iter().for_each(remove_backup);
    remove_unless_locked(&partial_name(&file))
}

/// Removes a partial file unless a run is writing it.
fn remove_unless_locked(path: &Path) -> Result<()> {
    // NFS grants an exclusive lock only on a descriptor that is open for writing.
    match File::options().write(true).open(path) {
        Ok(file) if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && names(path, &file) => {
            fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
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
            match PendingFile::claim(&target, partial_name(&target))? {
                Ok(pending) => return Ok(pending),
                Err(held) => {
                    monitor.say(format_args!("waiting for another run that is writing {}", target.display()));
                    held.lock().with_context(|| format!("cannot lock {}", target.display()))?;
                }
            }
        }
    }

    /// Does not wait for another run, which might be at the other end of a pipe. The last to finish wins.
    pub fn create(target: &Path) -> Result<Self> {
        let target = behind_links(target);
        let mut path = partial_name(&target);
        loop {
            if let Ok(pending) = PendingFile::claim(&target, path.clone())? {
                remove_unless_locked(&partial_name(&path))?;
                return Ok(pending);
            }
            path = partial_name(&path);
        }
    }

    /// If another run holds the lock, the inner `Err` is the file at `path`, on which the caller can wait.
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
                unfinished.add(&path);
                drop(unfinished);
                if path == partial_name(target) {
                    // Only a run that was killed as it replaced the file leaves a backup.
                    remove_backup(target);
                }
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

    /// Only `Commit` calls this.
    pub(super) fn rename_into_place(&self) -> io::Result<()> {
        let mut unfinished = unfinished();
        fs::rename(&self.path, &self.target)?;
        unfinished.forget(&self.path);
        Ok(())
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        if names(&self.path, &self.file) {
            let _ = fs::remove_file(&self.path);
            unfinished.forget(&self.path);
        }
    }
}
