//! How work runs: without the GIL, until Ctrl-C, and with errors as exceptions.

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use bwtsw_gpu::Stop;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// How long a stopped job has for removing its unfinished files before Python goes on.
const TO_STOP: Duration = Duration::from_secs(2);

pyo3::create_exception!(bwtsw, Error, PyValueError, "Input, a flag, a device or a budget that cannot be used.");

/// The process in which the threads of all jobs run.
static THREADS_OWNER: OnceLock<u32> = OnceLock::new();

fn exception(error: bwtsw_gpu::Error) -> PyErr {
    match error.io_kind() {
        Some(kind) => std::io::Error::new(kind, error.to_string()).into(),
        None => Error::new_err(error.to_string()),
    }
}

#[pyfunction]
pub fn set_threads(count: NonZero<usize>) -> PyResult<()> {
    bwtsw_gpu::set_threads(Some(count)).map_err(exception)?;
    THREADS_OWNER.get_or_init(std::process::id);
    Ok(())
}

/// Must be called before anything that might start a thread or take a lock.
pub fn start_threads() -> PyResult<()> {
    if THREADS_OWNER.set(std::process::id()).is_ok() {
        return bwtsw_gpu::set_threads(None).map_err(exception);
    }
    if THREADS_OWNER.get() != Some(&std::process::id()) {
        return Err(PyRuntimeError::new_err(
            "this process was forked after bwtsw had started its threads; use threads, or multiprocessing's spawn method",
        ));
    }
    Ok(())
}

/// Python handles signals only on its main thread, so that waits while another does the work.
pub fn run<T: Send + 'static>(
    python: Python,
    stop: &Stop,
    work: impl FnOnce(&Stop) -> Result<T, bwtsw_gpu::Error> + Send + 'static,
) -> PyResult<T> {
    start_threads()?;
    let (sender, mut outcome) = channel();
    let own_stop = stop.clone();
    std::thread::Builder::new().spawn(move || drop(sender.send(work(&own_stop))))?;
    let mut wait = |time| {
        let outcome = &mut outcome;
        python.detach(move || outcome.recv_timeout(time))
    };
    loop {
        match wait(BETWEEN_SIGNAL_CHECKS) {
            Ok(result) => return result.map_err(exception),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err("the job panicked; this is a fault to report"));
            }
            Err(RecvTimeoutError::Timeout) => python.check_signals().inspect_err(|_| {
                stop.request();
                drop(wait(TO_STOP));
            })?,
        }
    }
}
