//! The GPUs of the machine, and an open one with its budget and its loaded kernels.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{CudaContext, CudaFunction, CudaModule, DriverError, result};
use cudarc::nvrtc::Ptx;

use super::driver::{self, OrFailedTo};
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
}

impl Description {
    /// Asks without a context, since making one takes time and memory on a card that may never be used.
    fn of(number: i32) -> Result<Description, DriverError> {
        let device = result::device::get(number)?;
        // SAFETY: the driver has just named this device.
        let value = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        Ok(Description {
            number: number as usize,
            name: result::device::get_name(device)?,
            capability: (
                value(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                value(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: value(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u64,
            // SAFETY: the driver has just named this device.
            memory: unsafe { result::device::total_mem(device) }? as u64,
            has_watchdog: value(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            is_integrated: value(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        })
    }

    pub fn is_supported(&self) -> bool {
        has_code_for(self.capability)
    }
}

/// Whether the compiled kernels load on a card of this compute capability; see kernels/nvcc.flags. Machine code also
/// runs on later minor versions, except on Jetson: 8.7 has code of its own, and 7.2 has none.
fn has_code_for(capability: (i32, i32)) -> bool {
    capability >= (7, 0) && capability != (7, 2)
}

impl fmt::Display for Description {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "GPU {} ({})", self.number, self.name)
    }
}

/// Every device, or the reason why there is none.
pub fn devices() -> Result<Vec<Description>> {
    driver::start()?;
    let list = |count| (0..count).map(Description::of).collect();
    CudaContext::device_count().and_then(list).or_failed_to("list its devices")
}

/// An open device, with a memory budget that all its buffers count against.
pub struct Gpu {
    pub description: Description,
    pub(super) context: Arc<CudaContext>,
    modules: Mutex<HashMap<&'static str, Arc<CudaModule>>>,
    budget: u64,
    used: AtomicU64,
    peak: AtomicU64,
}

impl Gpu {
    pub fn open(description: &Description, budget: Option<u64>) -> Result<Arc<Gpu>> {
        let (major, minor) = description.capability;
        ensure!(
            description.is_supported(),
            "{description} has compute capability {major}.{minor}, and the kernels need 7.0, or 7.5 or later"
        );
        let context = CudaContext::new(description.number)
            .or_failed_to("create a context")
            .with_context(|| format!("{description} is full or reserved by another job"))?;
        // SAFETY: the tracking orders the uses of cudarc's own buffers, and none are made; see `Buffer`.
        unsafe { context.disable_event_tracking() };
        Ok(Arc::new(Gpu {
            description: description.clone(),
            context,
            modules: Mutex::default(),
            budget: budget.unwrap_or(u64::MAX),
            used: CONTEXT_BYTES.into(),
            peak: CONTEXT_BYTES.into(),
        }))
    }

    /// Makes this device's context current on this thread, as the calls in cudarc's `result` module need.
    pub(super) fn bind(&self) -> Result<()> {
        self.context.bind_to_thread().or_failed_to("select its context")
    }

    /// The bytes that can still be allocated, by the budget and by what is free on the card.
    pub fn available(&self) -> Result<u64> {
        self.available_to_one_of(1)
    }

    /// The same, where `sharers` handles of this process are about to allocate on one card.
    pub fn available_to_one_of(&self, sharers: u64) -> Result<u64> {
        let free = self.context.mem_get_info().or_failed_to("report its free memory")?.0 as u64;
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

    /// A kernel of `module`, which is loaded at its first use.
    pub fn function(&self, module: &Module, name: &str) -> Result<CudaFunction> {
        self.bind()?;
        let mut modules = lock(&self.modules);
        if !modules.contains_key(module.name) {
            let loaded = self.context.load_module(Ptx::from_binary(module.fatbin.to_vec()));
            modules.insert(module.name, loaded.or_failed_to("load the kernels")?);
        }
        modules[module.name].load_function(name).or_failed_to("find a kernel")
    }
}

#[test]
fn a_card_is_supported_exactly_if_some_code_loads_on_it() {
    let flags = include_str!("../../kernels/nvcc.flags");
    let targets = |kind: &str| -> Vec<(i32, i32)> {
        let numbers = flags.split(kind).skip(1).map(|rest| rest.split_whitespace().next().unwrap().parse().unwrap());
        numbers.map(|number: i32| (number / 10, number % 10)).collect()
    };
    let (machine_code, ptx) = (targets("code=sm_"), targets("code=compute_"));
    let jetsons = [(6, 2), (7, 2), (8, 7), (11, 0)];
    for card in [(6, 1), (7, 0), (7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 3), (12, 1)].into_iter().chain(jetsons) {
        let runs = |&code: &(i32, i32)| code == card || (!jetsons.contains(&card) && code.0 == card.0 && code < card);
        let loads = machine_code.iter().any(runs) || ptx.iter().any(|&code| code <= card);
        assert_eq!(has_code_for(card), loads, "{card:?}");
    }
}
