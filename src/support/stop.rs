//! A request from another thread that a job end early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Ends the jobs that were given a clone of it, at their next chunk of input, block of suffixes or run of patterns.
/// They return an error and leave no unfinished file.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// It cannot be taken back.
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether any clone has had [`request`](Stop::request) called.
    pub fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_requested(), "the job was stopped");
        Ok(())
    }
}
