//! The GPUs of the machine, and an open one with its budget and its loaded kernels.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};

use super::driver::{Driver, Handle, attribute};
use super::interface::{Grid, Module};
use crate::support::lock;
use crate::support::memory::{MIB, Size};

/// Counted against `--gpu-memory` for the driver's context and the kernels, as `nvidia-smi` shows them.
const CONTEXT_BYTES: u64 = 640 * MIB;

/// The GPU has too little memory for a job, by its budget or in fact.
#[derive(Debug)]
pub struct OutOfMemory {
    pub needed: u64,
    pub available: u64,
    /// An allocation failed, as opposed to a plan being refused.
    pub in_allocation: bool,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let available = Size(self.available / MIB * MIB);
        write!(formatter, "this needs {} of GPU memory and has {available}", Size(self.needed))
    }
}

impl std::error::Error for OutOfMemory {}

/// What the driver says of a device.
#[derive(Clone)]
pub struct Description {
    pub number: usize,
    pub name: String,
    pub capability: (i32, i32),
    pub multiprocessors: u64,
    pub memory: u64,
    /// The driver kills a kernel that runs for seconds, as it does on a card with a display.
    pub has_watchdog: bool,
    /// Its memory is the host's.
    pub is_integrated: bool,
    handle: c_int,
}

impl Description {
    fn of(driver: &Driver, number: c_int) -> Result<Description> {
        const ACTION: &str = "list its devices";
        // SAFETY: the driver writes one integer.
        let handle = driver.fetch(ACTION, |handle| unsafe { (driver.device)(handle, number) })?;
        let value = |attribute| {
            // SAFETY: the driver writes one integer.
            driver.fetch(ACTION, |value| unsafe { (driver.device_attribute)(value, attribute, handle) })
        };
        let mut name = [0u8; 256];
        // SAFETY: the driver writes no more bytes than it is told.
        driver.check(unsafe { (driver.device_name)(name.as_mut_ptr().cast(), 255, handle) }, ACTION)?;
        Ok(Description {
            number: number as usize,
            name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into(),
            capability: (value(attribute::COMPUTE_CAPABILITY_MAJOR)?, value(attribute::COMPUTE_CAPABILITY_MINOR)?),
            multiprocessors: value(attribute::MULTIPROCESSOR_COUNT)? as u64,
            // SAFETY: the driver writes one size.
            memory: driver.fetch(ACTION, |bytes| unsafe { (driver.device_memory)(bytes, handle) })? as u64,
            has_watchdog: value(attribute::KERNEL_EXEC_TIMEOUT)? != 0,
            is_integrated: value(attribute::INTEGRATED)? != 0,
            handle,
        })
    }

    pub fn is_supported(&self) -> bool {
        self.capability >= (7, 0)
    }
}

impl fmt::Display for Description {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "GPU {} ({})", self.number, self.name)
    }
}

/// Every device, or the reason why there is none.
pub fn devices() -> Result<Vec<Description>> {
    let driver = Driver::get()?;
    // SAFETY: the driver writes one integer.
    let count = driver.fetch("list its devices", |count| unsafe { (driver.device_count)(count) })?;
    (0..count).map(|number| Description::of(driver, number)).collect()
}

/// An open device, with a memory budget that all its buffers count against.
pub struct Gpu {
    pub description: Description,
    driver: &'static Driver,
    context: Handle,
    modules: Mutex<HashMap<&'static str, Handle>>,
    budget: u64,
    used: AtomicU64,
    peak: AtomicU64,
}

impl Gpu {
    pub fn open(description: &Description, budget: Option<u64>) -> Result<Arc<Gpu>> {
        let (major, minor) = description.capability;
        ensure!(description.is_supported(), "{description} has compute capability {major}.{minor}, below 7.0");
        let driver = Driver::get()?;
        // SAFETY: the driver writes one handle.
        let retain = |context| unsafe { (driver.retain_context)(context, description.handle) };
        let context = driver
            .fetch("create a context", retain)
            .with_context(|| format!("{description} is full or reserved by another job"))?;
        Ok(Arc::new(Gpu {
            description: description.clone(),
            driver,
            context,
            modules: Mutex::default(),
            budget: budget.unwrap_or(u64::MAX),
            used: CONTEXT_BYTES.into(),
            peak: CONTEXT_BYTES.into(),
        }))
    }

    /// The driver, with this device's context current on this thread.
    pub(super) fn bind(&self) -> Result<&'static Driver> {
        // SAFETY: the context is retained until `self` is dropped.
        self.driver.check(unsafe { (self.driver.set_context)(self.context) }, "select its context")?;
        Ok(self.driver)
    }

    /// The bytes that can still be allocated, by the budget and by what is free on the card.
    pub fn available(&self) -> Result<u64> {
        self.available_to_one_of(1)
    }

    /// The same, where `sharers` handles of this process are about to allocate on one card.
    pub fn available_to_one_of(&self, sharers: u64) -> Result<u64> {
        let driver = self.bind()?;
        // SAFETY: the driver writes two sizes.
        let ask = |free| unsafe { (driver.free_and_total_memory)(free, &mut 0) };
        let free = driver.fetch("report its free memory", ask)? as u64;
        // The driver rounds allocations up and loads kernels on first use.
        Ok((free / sharers).saturating_sub(96 * MIB).min(self.budget.saturating_sub(self.used.load(Relaxed))))
    }

    /// The error for a job that needs `bytes` more than it holds.
    pub fn shortage(&self, bytes: u64) -> OutOfMemory {
        let used = self.used.load(Relaxed);
        OutOfMemory {
            needed: used + bytes,
            available: (used + self.available().unwrap_or(0)).min(self.budget),
            in_allocation: false,
        }
    }

    /// Fails unless `bytes` more are available.
    pub fn require(&self, bytes: u64) -> Result<()> {
        if bytes > self.available()? { Err(self.shortage(bytes).into()) } else { Ok(()) }
    }

    /// Counts `bytes` against the budget, unless they would pass it.
    pub(super) fn charge(&self, bytes: u64) -> bool {
        let within_budget = |used: u64| Some(used + bytes).filter(|&total| total <= self.budget);
        let charged = self.used.fetch_update(Relaxed, Relaxed, within_budget);
        charged.inspect(|used| _ = self.peak.fetch_max(used + bytes, Relaxed)).is_ok()
    }

    pub(super) fn refund(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    /// The most that was allocated at once, with the allowance for the context.
    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    /// A grid that fills the device once, for a kernel that strides over `items`.
    pub fn striding(&self, items: u64) -> Grid {
        Grid::of_threads(items.min(self.description.multiprocessors * 2048))
    }

    pub(super) fn function(&self, module: &Module, name: &str) -> Result<Handle> {
        let driver = self.bind()?;
        let mut modules = lock(&self.modules);
        let loaded = match modules.get(module.name) {
            Some(&loaded) => loaded,
            None => {
                // SAFETY: the image is a whole fatbin.
                let load = |loaded| unsafe { (driver.load_module)(loaded, module.image.0.as_ptr()) };
                driver.fetch("load the kernels", load)?
            }
        };
        modules.insert(module.name, loaded);
        let name = CString::new(name)?;
        // SAFETY: the module stays loaded until `self` is dropped.
        driver.fetch("find a kernel", |function| unsafe { (driver.find_function)(function, loaded, name.as_ptr()) })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let _ = self.bind();
        for &module in lock(&self.modules).values() {
            // SAFETY: every stream holds the `Gpu`, so no kernel is running.
            let _ = unsafe { (self.driver.unload_module)(module) };
        }
        // SAFETY: this balances the retain in `open`.
        let _ = unsafe { (self.driver.release_context)(self.description.handle) };
    }
}
