//! The threads of all jobs.

use anyhow::Context;

use super::error::Error;
use crate::support::threads::default_count;

/// Starts rayon's global pool, on which all jobs run. With `None` it has a thread for each core that the process may use, or
/// that Slurm granted. This can be done once, before the first job; without it, the pool is rayon's default.
pub fn set_threads(count: Option<std::num::NonZero<usize>>) -> Result<(), Error> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count.map_or_else(default_count, Into::into));
    pool.build_global().context("cannot set the threads; do it once, before the first job").map_err(Error)
}
