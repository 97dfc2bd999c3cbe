//! The files of a build while they are written: beside their targets, checksummed, and flushed as they grow.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use crc32fast::Hasher;

use super::digest::Digest;
use super::helpers::lock;
use super::monitor::Monitor;
use super::paths::with_suffix;
use super::pending_file::{PendingFile, flush};
use super::threads;

pub struct StagedFile {
    pub extension: &'static str,
    pending: PendingFile,
    size: u64,
    /// The offset, the length and the checksum of each write.
    writes: Mutex<Vec<(u64, u64, Hasher)>>,
    written: SyncSender<()>,
    flusher: JoinHandle<io::Result<()>>,
}

fn failure(target: &Path) -> String {
    format!("cannot write {}; check the free space there", target.display())
}

impl StagedFile {
    /// Claims the space at once, so that a full disk shows before the sort.
    fn create(prefix: &Path, extension: &'static str, size: u64, monitor: &Monitor) -> Result<Self> {
        let pending = PendingFile::create_in_turn(&with_suffix(prefix, extension), monitor)?;
        // SAFETY: the descriptor is open, and no memory is passed.
        if unsafe { libc::fallocate(pending.file.as_raw_fd(), 0, 0, size as libc::off_t) } != 0 {
            let error = io::Error::last_os_error();
            // Any other error only says that this file system cannot claim space.
            if matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG)) {
                return Err(error).context(failure(&pending.target));
            }
        }
        // The disk is the slowest stage, so it starts on the first bytes instead of after the last.
        let (written, wake) = sync_channel(1);
        let file = pending.file.try_clone()?;
        let flusher = threads::spawn(move || wake.iter().try_for_each(|()| flush(&file)))?;
        Ok(StagedFile { extension, pending, size, writes: Mutex::default(), written, flusher })
    }

    /// Every byte of the file must be written exactly once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut hasher = Hasher::new();
        hasher.update(bytes);
        self.pending.file.write_all_at(bytes, offset).with_context(|| failure(&self.pending.target))?;
        lock(&self.writes).push((offset, bytes.len() as u64, hasher));
        // A flush that is already due covers this write too.
        let _ = self.written.try_send(());
        Ok(())
    }

    pub fn digest(&self) -> Digest {
        let mut writes = lock(&self.writes);
        let mut size = 0;
        let mut whole = Hasher::new();
        writes.sort_by_key(|write| (write.0, write.1));
        for (offset, length, hasher) in writes.iter() {
            assert_eq!(*offset, size, "the .{} file has a gap or an overlap", self.extension);
            whole.combine(hasher);
            size += length;
        }
        assert_eq!(size, self.size, "the .{} file has the wrong size", self.extension);
        Digest { size, checksum: whole.finalize() }
    }

    /// Waits until the file is on the disk.
    pub fn flush(self) -> Result<PendingFile> {
        drop(self.written);
        self.flusher.join().expect("flushing does not panic").with_context(|| failure(&self.pending.target))?;
        Ok(self.pending)
    }
}

/// The files of one prefix, by their extensions.
pub struct Staging<'a> {
    prefix: &'a Path,
    pub files: Vec<StagedFile>,
    pub monitor: &'a Monitor,
}

impl<'a> Staging<'a> {
    pub fn new(prefix: &'a Path, monitor: &'a Monitor) -> Self {
        Staging { prefix, files: Vec::new(), monitor }
    }

    pub fn find(&self, extension: &str) -> Option<&StagedFile> {
        self.files.iter().find(|file| file.extension == extension)
    }

    /// The file must have been claimed.
    pub fn file(&self, extension: &str) -> &StagedFile {
        self.find(extension).expect("the file is staged")
    }

    pub fn claim(&mut self, extension: &'static str, size: u64) -> Result<&StagedFile> {
        self.claim_beside(self.prefix, extension, size)
    }

    /// For a file whose name does not start with the whole prefix.
    pub fn claim_beside(&mut self, stem: &Path, extension: &'static str, size: u64) -> Result<&StagedFile> {
        self.files.push(StagedFile::create(stem, extension, size, self.monitor)?);
        Ok(self.file(extension))
    }

    pub fn write(&mut self, extension: &'static str, bytes: &[u8]) -> Result<()> {
        self.claim(extension, bytes.len() as u64)?.write_at(0, bytes)
    }
}
