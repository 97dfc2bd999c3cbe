//! Devices, memory and kernel launches: the only user of the CUDA driver's raw calls.

mod memory;
pub mod radix_sort;
mod stream;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use cudarc::driver::{DriverError, result};

pub use memory::{Buffer, Pointer};
pub(crate) use stream::launch;
pub use stream::{Grid, Stream};

use crate::support::lock;
use crate::support::memory::{MIB, Size};

/// Counted against `--gpu-memory` for the driver's context and the kernels.
pub const CONTEXT_BYTES: u64 = 640 * MIB;
/// Counted against `--host-memory` for the driver and the transfer buffers of one GPU.
pub const DRIVER_HOST_BYTES: u64 = 320 * MIB;

/// The compiled files of kernels/.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Module {
    Locate,
    RadixSort,
    Regroup,
    Search,
    Sets,
    Suffixes,
    Ties,
}

impl Module {
    fn image(self) -> &'static [u8] {
        #[repr(C, align(16))]
        struct Aligned<T: ?Sized>(T);
        macro_rules! image {
            ($name:literal) => {{
                static IMAGE: &Aligned<[u8]> =
                    &Aligned(*include_bytes!(concat!("../../kernels/compiled/", $name, ".fatbin")));
                &IMAGE.0
            }};
        }
        match self {
            Module::Locate => image!("locate"),
            Module::RadixSort => image!("radix_sort"),
            Module::Regroup => image!("regroup"),
            Module::Search => image!("search"),
            Module::Sets => image!("sets"),
            Module::Suffixes => image!("suffixes"),
            Module::Ties => image!("ties"),
        }
    }
}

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
        let needed = Size(self.needed);
        let available = Size(self.available / MIB * MIB);
        write!(formatter, "this needs {needed} of GPU memory and has {available}")
    }
}

impl std::error::Error for OutOfMemory {}

fn check<T>(outcome: Result<T, DriverError>, action: &str) -> Result<T> {
    outcome.map_err(|error| anyhow!("the GPU driver failed to {action} ({:?})", error.0))
}

/// What the driver says of a device.
#[derive(Clone)]
pub struct Description {
    pub number: usize,
    pub name: String,
    pub capability: (i32, i32),
    pub multiprocessors: u64,
    pub memory: u64,
    handle: sys::CUdevice,
}

impl Description {
    pub fn is_supported(&self) -> bool {
        self.capability >= (7, 0)
    }
}

/// Every device, or the reason why there is none.
pub fn devices() -> Result<Vec<Description>> {
    // SAFETY: this only tries to load NVIDIA's library, without which every other call would panic.
    ensure!(unsafe { sys::is_culib_present() }, "NVIDIA's driver (libcuda) is not installed");
    match result::init() {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => bail!("NVIDIA's driver sees no GPU"),
        outcome => check(outcome, "start")?,
    }
    let mut version = 0;
    // SAFETY: the driver writes one integer.
    check(unsafe { sys::cuDriverGetVersion(&mut version) }.result(), "give its version")?;
    ensure!(version >= 12000, "NVIDIA's driver is older than 525; update it");
    let describe = |number| {
        let handle = result::device::get(number)?;
        // SAFETY: the handle came from the driver.
        let attribute = |attribute| unsafe { result::device::get_attribute(handle, attribute) };
        Ok(Description {
            number: number as usize,
            name: result::device::get_name(handle)?,
            capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u64,
            // SAFETY: the handle came from the driver.
            memory: unsafe { result::device::total_mem(handle) }? as u64,
            handle,
        })
    };
    check(result::device::get_count().and_then(|count| (0..count).map(describe).collect()), "list its devices")
}

/// A handle that the driver lets any thread use.
#[derive(Clone, Copy)]
struct Handle<T>(T);
// SAFETY: CUDA's driver API is thread-safe, and each call here first binds the handle's context.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// An open device, with a memory budget that all its buffers count against.
pub struct Gpu {
    pub description: Description,
    context: Handle<sys::CUcontext>,
    modules: Mutex<HashMap<Module, Handle<sys::CUmodule>>>,
    budget: u64,
    used: AtomicU64,
    peak: AtomicU64,
}

impl Gpu {
    pub fn open(description: &Description, budget: Option<u64>) -> Result<Arc<Gpu>> {
        let Description { number, name, capability: (major, minor), .. } = description;
        ensure!(description.is_supported(), "GPU {number} ({name}) has compute capability {major}.{minor}, below 7.0");
        // SAFETY: the handle came from the driver.
        let context = check(unsafe { result::primary_ctx::retain(description.handle) }, "create a context")
            .with_context(|| format!("GPU {number} ({name}) is full or reserved by another job"))?;
        Ok(Arc::new(Gpu {
            description: description.clone(),
            context: Handle(context),
            modules: Mutex::default(),
            budget: budget.unwrap_or(u64::MAX),
            used: CONTEXT_BYTES.into(),
            peak: CONTEXT_BYTES.into(),
        }))
    }

    fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained until `self` is dropped.
        check(unsafe { result::ctx::set_current(self.context.0) }, "select its context")
    }

    /// The bytes that can still be allocated, by the budget and by what is free on the card.
    pub fn available(&self) -> Result<u64> {
        self.available_to_one_of(1)
    }

    /// The same, where `sharers` handles of this process are about to allocate on one card.
    pub fn available_to_one_of(&self, sharers: u64) -> Result<u64> {
        self.bind()?;
        let (free, _) = check(result::mem_get_info(), "report its free memory")?;
        // The driver rounds allocations up and loads kernels on first use.
        Ok((free as u64 / sharers).saturating_sub(96 * MIB).min(self.budget.saturating_sub(self.used.load(Relaxed))))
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

    /// The most that was allocated at once, with the allowance for the context.
    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    fn function(&self, module: Module, name: &str) -> Result<sys::CUfunction> {
        let mut modules = lock(&self.modules);
        let loaded = match modules.get(&module) {
            Some(loaded) => loaded.0,
            // SAFETY: the image is a whole fatbin.
            None => check(unsafe { result::module::load_data(module.image().as_ptr().cast()) }, "load the kernels")?,
        };
        modules.insert(module, Handle(loaded));
        // SAFETY: the module stays loaded until `self` is dropped.
        check(unsafe { result::module::get_function(loaded, std::ffi::CString::new(name)?) }, "find a kernel")
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let _ = self.bind();
        for module in lock(&self.modules).values() {
            // SAFETY: every stream holds the `Gpu`, so no kernel is running.
            let _ = unsafe { result::module::unload(module.0) };
        }
        // SAFETY: this balances the retain in `open`.
        let _ = unsafe { result::primary_ctx::release(self.description.handle) };
    }
}
