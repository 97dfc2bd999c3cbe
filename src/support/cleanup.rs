//! The unfinished files that must not outlive the process, however it ends.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, TryLockError};

use super::helpers::lock;

/// What becomes of an unfinished file.
#[derive(Clone, PartialEq)]
pub enum Leftover {
    Removed(CString),
    /// For one that cannot be removed.
    Emptied(CString),
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

impl Leftover {
    pub fn discard(&self) {
        // SAFETY: the paths end in NUL.
        unsafe {
            match self {
                Leftover::Removed(path) => libc::unlink(path.as_ptr()),
                Leftover::Emptied(path) => libc::truncate(path.as_ptr(), 0),
            }
        };
    }
}

static UNFINISHED: Mutex<Vec<Leftover>> = Mutex::new(Vec::new());
/// Held while files are renamed, which an interrupt waits for.
static RENAMING: Mutex<()> = Mutex::new(());

/// The list. A file is created and renamed under its lock, so that an interrupt misses none.
pub fn unfinished() -> MutexGuard<'static, Vec<Leftover>> {
    lock(&UNFINISHED)
}

/// Runs `renames` with interrupts held back.
pub fn uninterrupted<T>(renames: impl FnOnce() -> T) -> T {
    let _renaming = lock(&RENAMING);
    renames()
}

/// Gives up after ten seconds, for the thread that is failing may be the one that holds the lock.
fn lock_patiently<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..10_000).find_map(|_| match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => {
            std::thread::sleep(std::time::Duration::from_millis(1));
            None
        }
    })
}

/// Discards every unfinished file and keeps new ones from being made. The process must exit next.
/// It allocates nothing, so that it can run when memory has run out or in a signal's handler.
pub fn abandon_all() {
    std::mem::forget(lock_patiently(&RENAMING));
    let unfinished = lock_patiently(&UNFINISHED);
    unfinished.iter().flat_map(|list| list.iter()).for_each(Leftover::discard);
    std::mem::forget(unfinished);
}
