//! Where a command's stream of output goes: a descriptor, a device, or a file that appears only when whole.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};

use super::cleanup::{Leftover, c_path, unfinished, uninterrupted};
use super::paths::{Destination, folder_of, resolve};
use super::pending_file::{PendingFile, flush};
use super::threads;

/// Whoever reads standard output has seen enough.
#[derive(Debug)]
pub struct StandardOutputClosed;

impl fmt::Display for StandardOutputClosed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("standard output was closed early, so the other outputs are lost too; read it to its end")
    }
}

impl std::error::Error for StandardOutputClosed {}

enum Target {
    StandardOutput,
    /// A pipe, a device or another descriptor.
    Stream,
    Pending(PendingFile),
    /// A file in a folder that cannot be written. It is emptied unless it is finished.
    InPlace(Leftover),
}

pub struct Output {
    name: String,
    file: File,
    target: Target,
    /// For a regular file: the bytes that the disk has not been told of, and the thread that tells it.
    unsent: usize,
    writeback: Option<SyncSender<()>>,
}

/// Writing to a copy keeps the descriptor's offset and its appending, which opening its name would not.
fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: any number can be passed, and a copy that comes back belongs to nothing else.
    unsafe {
        match libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(File::from_raw_fd(copy)),
        }
    }
}

fn is_writable(folder: &Path) -> bool {
    // SAFETY: the path ends in NUL.
    unsafe { libc::access(c_path(folder).as_ptr(), libc::W_OK) == 0 }
}

impl Output {
    /// `None` and `-` are standard output.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        let name = path.map_or("standard output".into(), |path| path.display().to_string());
        let failure = || format!("cannot write {name}");
        let (file, target) = match path.map_or(Destination::Descriptor(1), resolve) {
            Destination::Descriptor(1) => (duplicate(1).with_context(failure)?, Target::StandardOutput),
            Destination::Descriptor(descriptor) => (duplicate(descriptor).with_context(failure)?, Target::Stream),
            Destination::Path(resolved) => match path.and_then(|path| Some((path, path.metadata().ok()?))) {
                Some((path, metadata)) if !metadata.is_file() => {
                    (File::create(path).with_context(failure)?, Target::Stream)
                }
                Some((path, _)) if !is_writable(folder_of(&resolved)) => {
                    let file = File::create(path).with_context(failure)?;
                    unfinished().push(Leftover::Emptied(c_path(path)));
                    (file, Target::InPlace(Leftover::Emptied(c_path(path))))
                }
                _ => {
                    let pending = PendingFile::create(&resolved)?;
                    (pending.file.try_clone()?, Target::Pending(pending))
                }
            },
        };
        Ok(Output { name, file, target, unsent: 0, writeback: None })
    }

    /// Where temporary files that belong to this output go.
    pub fn folder(&self) -> PathBuf {
        match &self.target {
            Target::Pending(pending) => folder_of(&pending.target).into(),
            _ => std::env::temp_dir(),
        }
    }

    /// The file, if what was written can be read and overwritten before anyone sees it.
    pub fn revisable(&self) -> Result<Option<File>> {
        matches!(self.target, Target::Pending(_)).then(|| Ok(self.file.try_clone()?)).transpose()
    }

    fn failure(&self, error: io::Error) -> anyhow::Error {
        let remedy = match (error.kind(), &self.target) {
            (ErrorKind::BrokenPipe, Target::StandardOutput) => return StandardOutputClosed.into(),
            (ErrorKind::BrokenPipe, _) => "see why its reader stopped",
            _ => "check the free space there",
        };
        anyhow::Error::new(error).context(format!("cannot write {}; {remedy}", self.name))
    }

    fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// Has the disk start on what is written, so that little is left for `finish` to wait for.
    fn start_writeback(&mut self) -> Result<()> {
        if self.writeback.is_none() && self.is_regular() {
            let (sender, due) = sync_channel(1);
            let file = self.file.try_clone()?;

            let start = move |()| {
                // SAFETY: the descriptor is open, and no memory is passed. `finish` sees any error.
                unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
            };
            threads::spawn(move || due.iter().for_each(start))?;
            self.writeback = Some(sender);
        }
        self.writeback.iter().for_each(|sender| _ = sender.try_send(()));
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| self.failure(error))?;
        self.unsent += bytes.len();
        if self.unsent > 16 << 20 {
            self.unsent = 0;
            self.start_writeback()?;
        }
        Ok(())
    }

    /// For output that comes in small pieces.
    pub fn write_with(&mut self, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
        let mut buffered = BufWriter::with_capacity(1 << 16, &self.file);
        write(&mut buffered).and_then(|()| buffered.flush()).map_err(|error| self.failure(error))
    }

    pub fn finish(self) -> Result<()> {
        Output::finish_all(vec![self])
    }

    /// No file appears until all are stored.
    pub fn finish_all(outputs: Vec<Output>) -> Result<()> {
        for output in outputs.iter().filter(|output| output.is_regular()) {
            flush(&output.file).map_err(|error| output.failure(error))?;
        }
        uninterrupted(|| outputs.into_iter().try_for_each(Output::put_in_place))
    }

    fn put_in_place(mut self) -> Result<()> {
        match std::mem::replace(&mut self.target, Target::Stream) {
            // Renaming would part the file from its other names.
            Target::Pending(pending) if pending.target.metadata().is_ok_and(|old| old.nlink() > 1) => {
                let copy = File::create(&pending.target).and_then(|mut old| {
                    self.file.rewind()?;
                    io::copy(&mut self.file, &mut old).and_then(|_| flush(&old)).inspect_err(|_| _ = old.set_len(0))
                });
                copy.map_err(|error| self.failure(error))
            }
            Target::Pending(pending) => pending.rename_into_place(),
            Target::InPlace(own) => {
                unfinished().retain(|other| *other != own);
                Ok(())
            }
            Target::StandardOutput | Target::Stream => Ok(()),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Target::InPlace(own) = &self.target {
            own.discard();
            unfinished().retain(|other| other != own);
        }
    }
}
