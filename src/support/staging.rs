//! The files of a build while they are written: beside their targets, checksummed, and flushed as they grow.

use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use crc32fast::Hasher;

use super::digest::Digest;
use super::helpers::lock;
use super::memory::Size;
use super::monitor::Monitor;
use super::paths::{Place, folder_of, free_space};
use super::pending_file::{PendingFile, flush};
use super::threads;

/// The outcome of preallocating a file.
#[derive(Clone, Copy, PartialEq)]
enum Space {
    Claimed,
    /// The file system cannot preallocate.
    Unclaimed,
    /// The disk is full. Writes are dropped, and `require_space` fails once the sizes of all files are known.
    Refused,
}

pub struct StagedFile {
    pub name: String,
    pending: PendingFile,
    size: u64,
    /// The size was only for claiming space, and the file ends where its writes do.
    is_size_estimated: bool,
    space: Space,
    /// The offset, the length and the checksum of each write.
    writes: Mutex<Vec<(u64, u64, Hasher)>>,
    written: SyncSender<()>,
    flusher: JoinHandle<io::Result<()>>,
}

fn failure(target: &Path) -> String {
    format!("cannot write {}; check the free space there", target.display())
}

impl StagedFile {
    /// Preallocates the file, so that a full disk shows before the sort.
    fn create(target: &Path, name: &str, size: u64, monitor: &Monitor) -> Result<Self> {
        let pending = PendingFile::create_in_turn(target, monitor)?;
        // SAFETY: the descriptor is open, and no memory is passed.
        let space = match unsafe { libc::fallocate(pending.file.as_raw_fd(), 0, 0, size as libc::off_t) } {
            0 => Space::Claimed,
            _ => match io::Error::last_os_error().raw_os_error() {
                Some(libc::ENOSPC | libc::EDQUOT) => pending.file.set_len(0).map(|()| Space::Refused)?,
                Some(libc::EFBIG) => return Err(io::Error::last_os_error()).context(failure(&pending.target)),
                _ => Space::Unclaimed,
            },
        };
        // The disk is the slowest stage, so it starts on the first bytes instead of after the last.
        let (written, wake) = sync_channel(1);
        let file = pending.file.try_clone()?;
        let flusher = threads::spawn(move || wake.iter().try_for_each(|()| flush(&file)))?;
        Ok(StagedFile {
            name: name.into(),
            pending,
            size,
            is_size_estimated: false,
            space,
            writes: Mutex::default(),
            written,
            flusher,
        })
    }

    /// Every byte of the file must be written exactly once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut hasher = Hasher::new();
        hasher.update(bytes);
        if self.space != Space::Refused {
            self.pending.file.write_all_at(bytes, offset).with_context(|| failure(&self.pending.target))?;
        }
        lock(&self.writes).push((offset, bytes.len() as u64, hasher));
        // A flush that is already due covers this write too.
        let _ = self.written.try_send(());
        Ok(())
    }

    /// Calls `fill` with a buffered writer that starts at `offset`.
    pub fn write_from(&self, offset: u64, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut writer = BufWriter::with_capacity(1 << 20, Appender { file: self, offset });
        Ok(fill(&mut writer).and_then(|()| writer.flush())?)
    }

    pub fn digest(&self) -> Digest {
        let mut writes = lock(&self.writes);
        let mut size = 0;
        let mut whole = Hasher::new();
        writes.sort_by_key(|write| (write.0, write.1));
        for (offset, length, hasher) in writes.iter() {
            assert_eq!(*offset, size, "the file {} has a gap or an overlap", self.name);
            whole.combine(hasher);
            size += length;
        }
        assert!(self.is_size_estimated || size == self.size, "the file {} has the wrong size", self.name);
        Digest { size, checksum: whole.finalize() }
    }

    /// Waits until the file is on the disk.
    pub fn flush(self) -> Result<PendingFile> {
        if self.is_size_estimated {
            self.pending.file.set_len(self.digest().size).with_context(|| failure(&self.pending.target))?;
            let _ = self.written.try_send(());
        }
        drop(self.written);
        self.flusher.join().expect("flushing does not panic").with_context(|| failure(&self.pending.target))?;
        Ok(self.pending)
    }
}

struct Appender<'a> {
    file: &'a StagedFile,
    offset: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes).map_err(|error| io::Error::other(format!("{error:#}")))?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The staged files of one index prefix or folder, by their names.
pub struct Staging<'a> {
    place: &'a Place,
    pub files: Vec<StagedFile>,
    pub monitor: &'a Monitor,
}

impl<'a> Staging<'a> {
    pub fn new(place: &'a Place, monitor: &'a Monitor) -> Self {
        Staging { place, files: Vec::new(), monitor }
    }

    pub fn find(&self, name: &str) -> Option<&StagedFile> {
        self.files.iter().find(|file| file.name == name)
    }

    /// The file must have been claimed.
    pub fn file(&self, name: &str) -> &StagedFile {
        self.find(name).expect("the file is staged")
    }

    pub fn claim(&mut self, name: &str, size: u64) -> Result<&StagedFile> {
        self.claim_at(self.place.file(name), name, size)
    }

    /// For a file whose size is known only once it is written.
    pub fn claim_about(&mut self, name: &str, size: u64) -> Result<&StagedFile> {
        let file = StagedFile::create(&self.place.file(name), name, size, self.monitor)?;
        self.files.push(StagedFile { is_size_estimated: true, ..file });
        Ok(self.file(name))
    }

    /// For a file whose path does not follow from the place.
    pub fn claim_at(&mut self, path: PathBuf, name: &str, size: u64) -> Result<&StagedFile> {
        self.files.push(StagedFile::create(&path, name, size, self.monitor)?);
        Ok(self.file(name))
    }

    pub fn write(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.claim(name, bytes.len() as u64)?.write_at(0, bytes)
    }
}

/// Refuses files that their disk cannot hold, and names the space that all of them take.
pub fn require_space<'a>(files: impl Iterator<Item = &'a StagedFile> + Clone) -> Result<()> {
    let bytes = |wanted: &dyn Fn(Space) -> bool| -> u64 {
        files.clone().filter(|file| wanted(file.space)).map(|file| file.size).sum()
    };
    let unclaimed = bytes(&|space| space == Space::Unclaimed);
    let lacks_space = |file: &&StagedFile| match file.space {
        Space::Unclaimed => free_space(&file.pending.file).is_some_and(|free| free < unclaimed),
        space => space == Space::Refused,
    };
    if let Some(file) = files.clone().find(lacks_space) {
        bail!(
            "cannot write {}: No space left; the new files need {} of free space beside any old ones; make room in {}, or choose another place with -p",
            file.pending.target.display(),
            Size(bytes(&|_| true)),
            folder_of(&file.pending.target).display()
        );
    }
    Ok(())
}
