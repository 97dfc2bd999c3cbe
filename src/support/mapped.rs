//! A file that is mapped into memory, and that another program might write over meanwhile.

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use memmap2::{Mmap, MmapMut};

use super::digest::Digest;

pub struct MappedFile {
    pub file: File,
    pub bytes: Arc<Mmap>,
    pub modified: SystemTime,
    digest: OnceLock<Digest>,
}

impl MappedFile {
    pub fn new(file: File) -> io::Result<MappedFile> {
        let modified = file.metadata()?.modified()?;
        // SAFETY: no value read from the map is used as an address without a bounds check. If the file is cut
        // short, the program ends on SIGBUS with a message; if it is written over, `has_changed` tells.
        let bytes = Arc::new(unsafe { Mmap::map(&file) }?);
        Ok(MappedFile { file, bytes, modified, digest: OnceLock::new() })
    }

    /// A file of `size` zeros that exists only in memory. What is written to `file` shows in `bytes`.
    pub fn in_memory(size: u64) -> io::Result<MappedFile> {
        // SAFETY: the name ends in NUL, and a descriptor that comes back belongs to nothing else.
        let file = unsafe {
            match libc::memfd_create(c"bwtsw-gpu".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.set_len(size)?;
        MappedFile::new(file)
    }

    /// The digest of the bytes at the time of the first call.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| Digest::of(&self.bytes))
    }

    /// Whether the file was written over since `digest` was first called. Touching it, or renaming another over it, does not count.
    pub fn has_changed(&self) -> bool {
        let now = self.file.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?)));
        self.digest.get().zip(now.ok()).is_some_and(|(digest, (size, modified))| {
            size != digest.size || (modified != self.modified && Digest::of(&self.bytes) != *digest)
        })
    }
}

/// Leaves the pages that were read of a file's map to the system's cache, so that they stop counting as this process's.
///
/// # Safety
/// The map must be of a file, so that a later read finds the same bytes.
pub unsafe fn release(map: &Mmap) {
    // SAFETY: the caller's promise; and a map of this type is never written to.
    let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
}

/// A copy of `bytes` in an anonymous map.
pub fn copy_of(bytes: &[u8]) -> io::Result<Arc<Mmap>> {
    let mut copy = MmapMut::map_anon(bytes.len())?;
    copy.copy_from_slice(bytes);
    copy.make_read_only().map(Arc::new)
}
