//! Where a command's stream of output goes: a descriptor, a device, or a file that appears only when whole.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result, ensure};

use super::commit::Commit;
use super::paths::{Resolved, folder_of, is_removable, resolve};
use super::pending_file::{PendingFile, check_writable, flush};
use super::threads;

/// The reader of standard output has closed it, as `head` does.
#[derive(Debug)]
pub struct StandardOutputClosed;

impl fmt::Display for StandardOutputClosed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("standard output was closed early, so the other outputs are lost too; read it to its end")
    }
}

impl std::error::Error for StandardOutputClosed {}

const SPOOL_REMEDY: &str = "set TMPDIR to a writable folder with room for it";

enum Delivery {
    StandardOutput,
    /// A pipe, a device or another descriptor.
    Stream,
    Pending(PendingFile),
    /// A file that cannot be renamed over, as in a read-only folder. The output waits in the temporary folder.
    Spooled(PathBuf),
    /// A file that only this program reads again.
    Working,
}

pub struct Output {
    name: String,
    file: File,
    delivery: Delivery,
    /// Files that describe the earlier contents, and go with them.
    outdated: Vec<PathBuf>,
    /// The bytes written since write-back was last started, and the channel to the thread that starts it.
    unsent: usize,
    writeback: Option<SyncSender<()>>,
}

/// A duplicate shares the descriptor's offset and append mode. Opening /dev/fd/N again would lose both.
fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: any number can be passed, and a copy that comes back belongs to nothing else.
    unsafe {
        match libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(File::from_raw_fd(copy)),
        }
    }
}

impl Output {
    /// `None` and `-` are standard output.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let path = path.filter(|path| *path != Path::new("-"));
        let name = path.map_or("standard output".into(), |path| path.display().to_string());
        let failure = || format!("cannot write {name}");
        let (file, delivery) = match path.map_or(Resolved::Descriptor(1), resolve) {
            Resolved::Descriptor(1) => (duplicate(1).with_context(failure)?, Delivery::StandardOutput),
            Resolved::Descriptor(descriptor) => (duplicate(descriptor).with_context(failure)?, Delivery::Stream),
            Resolved::Path(resolved) => match path.and_then(|path| Some((path, path.metadata().ok()?))) {
                Some((path, metadata)) if !metadata.is_file() => {
                    (File::create(path).with_context(failure)?, Delivery::Stream)
                }
                Some(_) if !is_removable(&resolved) => {
                    check_writable(&resolved)?;
                    let failure = || format!("cannot write {name}, whose folder is read-only; {SPOOL_REMEDY}");
                    (tempfile::tempfile().with_context(failure)?, Delivery::Spooled(resolved))
                }
                _ => {
                    let pending = PendingFile::create(&resolved)?;
                    (pending.file.try_clone()?, Delivery::Pending(pending))
                }
            },
        };
        Ok(Output { name, file, delivery, outdated: Vec::new(), unsent: 0, writeback: None })
    }

    /// Writes straight into an empty `file` that no one else reads. It need not be finished.
    pub fn to_working_file(file: File, name: String) -> Self {
        Output { name, file, delivery: Delivery::Working, outdated: Vec::new(), unsent: 0, writeback: None }
    }

    /// Has the file at `path`, if there is one, removed when this output replaces the one that it describes.
    pub fn outdate(&mut self, path: PathBuf) -> Result<()> {
        ensure!(
            path.symlink_metadata().is_err() || is_removable(&path),
            "{} belongs to the earlier {} and cannot be removed; make its folder writable, or choose another name",
            path.display(),
            self.name
        );
        self.outdated.push(path);
        Ok(())
    }

    /// Where temporary files that belong to this output go.
    pub fn folder(&self) -> PathBuf {
        match &self.delivery {
            Delivery::Pending(pending) => folder_of(&pending.target).into(),
            _ => std::env::temp_dir(),
        }
    }

    /// The file, if what was written can be read and overwritten before anyone sees it.
    pub fn revisable(&self) -> Result<Option<File>> {
        matches!(self.delivery, Delivery::Pending(_) | Delivery::Spooled(_) | Delivery::Working)
            .then(|| Ok(self.file.try_clone()?))
            .transpose()
    }

    fn failure(&self, error: io::Error) -> anyhow::Error {
        let remedy = match (error.kind(), &self.delivery) {
            (ErrorKind::BrokenPipe, Delivery::StandardOutput) => return StandardOutputClosed.into(),
            (ErrorKind::BrokenPipe, _) => "see why its reader stopped",
            (_, Delivery::Spooled(_)) => SPOOL_REMEDY,
            _ => "check the free space there",
        };
        anyhow::Error::new(error).context(format!("cannot write {}; {remedy}", self.name))
    }

    fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// Starts write-back to the disk, so that little is left for `finish` to wait for.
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

    /// Puts all the files in place, or none. The others describe the first, as an index does.
    pub fn finish_all(outputs: Vec<Output>) -> Result<()> {
        let mut commit = Commit::default();
        for (number, output) in outputs.iter().enumerate() {
            if output.is_regular() {
                flush(&output.file).map_err(|error| output.failure(error))?;
            }
            // The earlier descriptions go first, so that not even a kill leaves one beside the new file.
            output.outdated.iter().for_each(|path| commit.remove(path.clone()));
            if let (1.., Delivery::Pending(pending)) = (number, &output.delivery) {
                commit.remove(pending.target.clone());
            }
        }
        for output in outputs {
            match output.delivery {
                Delivery::Pending(pending) => commit.put(pending),
                Delivery::Spooled(target) => commit.copy_over(output.file, target),
                Delivery::StandardOutput | Delivery::Stream | Delivery::Working => {}
            }
        }
        commit.apply()
    }
}
