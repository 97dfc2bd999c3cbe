//! Starts NVIDIA's driver for cudarc, which panics if there is none or a call is missing, and reports its failures.

use std::ffi::c_void;
use std::fmt;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};
use libloading::Library;

use super::alias;

/// Only the driver installs this file.
const DRIVER_FILE: &str = "libcuda.so.1";
/// The file that cudarc opens first. The CUDA toolkit has a stub of this name.
const DEVELOPMENT_FILE: &str = "libcuda.so";

const TOO_OLD: &str = "NVIDIA's driver is older than 525; update it";
const HIDDEN: &str = "the CUDA toolkit's stub hides NVIDIA's driver; take the stubs folder off LD_LIBRARY_PATH";

/// The driver failed at something that it should be able to do.
#[derive(Debug)]
pub struct DriverFailure {
    action: String,
    status: String,
}

impl fmt::Display for DriverFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the GPU driver failed to {} ({})", self.action, self.status)
    }
}

impl std::error::Error for DriverFailure {}

fn failure(error: DriverError, action: &dyn fmt::Display) -> anyhow::Error {
    let status = error.error_name().map_or(format!("error {}", error.0 as u32), |name| name.to_string_lossy().into());
    DriverFailure { action: action.to_string(), status }.into()
}

/// Turns an error of cudarc's into a [`DriverFailure`] that says what was being done.
pub trait OrFailedTo<T> {
    fn or_failed_to(self, action: impl fmt::Display) -> Result<T>;
}

impl<T> OrFailedTo<T> for Result<T, DriverError> {
    fn or_failed_to(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| failure(error, &action))
    }
}

fn open(file: &str) -> Option<Library> {
    // SAFETY: loading runs only NVIDIA's own initialisers.
    unsafe { Library::new(file) }.ok()
}

/// Where a library has `cuInit`. Two libraries are the same driver if they agree on this.
fn entry_point(library: &Library) -> Option<*const c_void> {
    // SAFETY: the symbol is only taken as an address.
    unsafe { library.get::<*const c_void>("cuInit") }.ok().map(|symbol| *symbol)
}

/// Loads the driver's library without starting it, which is quick.
pub fn is_driver_installed() -> bool {
    // It stays loaded for when it is started.
    open(DRIVER_FILE).map(std::mem::forget).is_some()
}

fn try_to_start() -> Result<()> {
    let driver = open(DRIVER_FILE).ok_or_else(|| anyhow!("NVIDIA's driver ({DRIVER_FILE}) is not installed"))?;
    let entry = entry_point(&driver).ok_or_else(|| anyhow!(TOO_OLD))?;
    if open(DEVELOPMENT_FILE).is_some_and(|other| entry_point(&other) != Some(entry)) {
        alias::register(DEVELOPMENT_FILE, DRIVER_FILE).map_err(|error| anyhow!("{HIDDEN} ({error})"))?;
    }
    // SAFETY: cudarc's list of names has the driver's file, which is loaded, so it finds a library.
    if entry_point(unsafe { sys::culib() }) != Some(entry) {
        return Err(anyhow!(HIDDEN));
    }
    match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => return Err(anyhow!("NVIDIA's driver sees no GPU")),
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => return Err(anyhow!(HIDDEN)),
        started => started.or_failed_to("start")?,
    }
    let mut version = 0;
    // SAFETY: the driver writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().or_failed_to("give its version")?;
    // cudarc is built for CUDA 12.0, so every call that it makes exists from that version on.
    if version < 12000 { Err(anyhow!(TOO_OLD)) } else { Ok(()) }
}

/// Starts the driver once, or says why there is none. No call of cudarc's may come before this has succeeded.
pub fn start() -> Result<()> {
    static STARTED: LazyLock<Result<(), String>> = LazyLock::new(|| try_to_start().map_err(|error| error.to_string()));
    STARTED.clone().map_err(|reason| anyhow!(reason))
}
