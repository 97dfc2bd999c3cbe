//! Threads, whose start can fail under a limit on processes or on memory.

use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use anyhow::{Context, Result};

pub const CANNOT_START: &str = "cannot start a thread; raise `ulimit -u` or `ulimit -v`, or ask for fewer with -t";

// The closures are boxed so that the code that starts a thread is not compiled again for each.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    Builder::new().spawn(Box::new(work) as Box<dyn FnOnce() -> T + Send>).context(CANNOT_START)
}

pub fn spawn_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().spawn_scoped(scope, Box::new(work) as Box<dyn FnOnce() -> T + Send + 'scope>).context(CANNOT_START)
}

/// Runs `work` with a thread pool of its own, because the jobs in the shared pool may be blocked waiting for this caller.
pub fn in_own_pool<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build().context(CANNOT_START)?;
    // A rayon thread that called `install` itself would take other jobs meanwhile.
    std::thread::scope(|scope| spawn_in(scope, || pool.install(work))?.join().expect("the work panicked"))
}

fn granted_cores(variable: impl Fn(&str) -> Option<usize>, cores: usize) -> usize {
    let slurm = || variable("SLURM_CPUS_PER_TASK").or_else(|| variable("SLURM_CPUS_ON_NODE"));
    let positive = |count: &usize| *count > 0;
    variable("RAYON_NUM_THREADS")
        .filter(positive)
        .or_else(|| slurm().filter(positive).map(|granted| granted.min(cores)))
        .unwrap_or(cores)
}

/// The cores that this job may use. Not every cluster enforces what Slurm granted.
pub fn default_count() -> usize {
    granted_cores(
        |name| std::env::var(name).ok()?.parse().ok(),
        std::thread::available_parallelism().map_or(1, Into::into),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_grant_lowers_the_count_and_never_raises_it() {
        let count = |set: &[(&str, usize)]| granted_cores(|name| Some(set.iter().find(|pair| pair.0 == name)?.1), 64);
        assert_eq!(count(&[]), 64);
        assert_eq!(count(&[("SLURM_CPUS_PER_TASK", 4), ("SLURM_CPUS_ON_NODE", 32)]), 4);
        assert_eq!(count(&[("SLURM_CPUS_ON_NODE", 128)]), 64);
    }
}
