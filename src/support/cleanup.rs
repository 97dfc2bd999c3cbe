//! Removes unfinished files when the process ends early, for whatever reason.

use std::cell::Cell;
use std::ffi::CString;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use super::helpers::lock;
use super::paths::c_path;

/// The paths are kept as C strings, because `abandon_all` cannot allocate.
pub struct UnfinishedFiles(Vec<CString>);

impl UnfinishedFiles {
    pub fn add(&mut self, path: &Path) {
        self.0.push(c_path(path));
    }

    pub fn forget(&mut self, path: &Path) {
        let path = c_path(path);
        self.0.retain(|other| *other != path);
    }
}

static UNFINISHED: Mutex<UnfinishedFiles> = Mutex::new(UnfinishedFiles(Vec::new()));
/// Held while files are put in place.
static COMMITTING: Mutex<()> = Mutex::new(());
thread_local!(static IS_COMMITTING: Cell<bool> = const { Cell::new(false) });

/// Create and rename files while holding this, so that an interrupt misses none.
pub fn unfinished() -> MutexGuard<'static, UnfinishedFiles> {
    lock(&UNFINISHED)
}

/// An interrupt, or a failure on another thread, waits for `commit` to return.
pub fn uninterrupted<T>(commit: impl FnOnce() -> T) -> T {
    let _committing = lock(&COMMITTING);
    IS_COMMITTING.set(true);
    let outcome = commit();
    IS_COMMITTING.set(false);
    outcome
}

/// Has a time limit because the thread that holds the lock may itself have failed.
fn lock_within<T>(mutex: &Mutex<T>, seconds: u64) -> Option<MutexGuard<'_, T>> {
    let start = Instant::now();
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) if start.elapsed().as_secs() >= seconds => return None,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Removes every unfinished file and keeps new ones from being made. The process must exit next.
/// It allocates nothing, so that it can run when memory has run out or in a signal handler.
pub fn abandon_all() {
    // A commit that overwrites a large file in place can take many minutes.
    std::mem::forget(lock_within(&COMMITTING, if IS_COMMITTING.get() { 0 } else { 3600 }));
    let unfinished = lock_within(&UNFINISHED, 10);
    for path in unfinished.iter().flat_map(|files| &files.0) {
        // SAFETY: the path ends in NUL.
        unsafe { libc::unlink(path.as_ptr()) };
    }
    std::mem::forget(unfinished);
}
