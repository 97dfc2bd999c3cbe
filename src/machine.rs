//! The devices and the memory that a job may use.

use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};

use crate::gpu::{self, Gpu, OutOfMemory};
use crate::support::figures::{Fact, Stage};
use crate::support::memory::{self, MIB, Size};
use crate::support::monitor::Monitor;

/// Where the work runs. The choice never changes a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best GPU, or the CPU if there is none or the job does not fit on it.
    #[default]
    Auto,
    /// All cores of rayon's thread pool.
    Cpu,
    /// The best GPU, or an error.
    Gpu,
    /// These GPUs, numbered as `bwtsw-gpu devices` lists them, or an error.
    Numbered(Vec<usize>),
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "auto" => Device::Auto,
            "cpu" => Device::Cpu,
            "gpu" => Device::Gpu,
            _ => {
                let numbers = text.split(',').map(str::parse).collect::<Result<_, _>>();
                Device::Numbered(numbers.map_err(|_| "expected auto, cpu, gpu, or GPU numbers such as 0 or 0,1")?)
            }
        })
    }
}

/// The device and the memory budgets of a job. By default it uses the best device and what is free.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Resources {
    /// Where the work runs.
    pub device: Device,
    /// The most bytes to use on each GPU.
    pub gpu_memory: Option<u64>,
    /// The most bytes to use on the host.
    pub host_memory: Option<u64>,
}

/// Counted against the host budget for the program, its threads and its file buffers.
const PROGRAM_BYTES: u64 = 192 * MIB;
/// The same for the driver and the transfer buffers of one GPU.
const DRIVER_HOST_BYTES: u64 = 320 * MIB;

pub struct Machine {
    resources: Resources,
    host_budget: u64,
    /// The open GPUs, or why they could not be opened.
    gpus: OnceLock<Result<Vec<Arc<Gpu>>, String>>,
    pub monitor: Arc<Monitor>,
}

fn open_gpus(resources: &Resources) -> Result<Vec<Arc<Gpu>>> {
    if resources.device == Device::Cpu {
        return Ok(Vec::new());
    }
    let mut devices = gpu::devices()?;
    if let Device::Numbered(numbers) = &resources.device {
        ensure!(!numbers.is_empty(), "the list of GPUs is empty");
        let open = |&number: &usize| {
            let device = devices.get(number).with_context(|| format!("there is no GPU {number}"))?;
            Gpu::open(device, resources.gpu_memory)
        };
        return numbers.iter().map(open).collect();
    }
    devices.sort_by_key(|device| std::cmp::Reverse((device.is_supported(), device.multiprocessors, device.memory)));
    let mut failure = None;
    for device in &devices {
        match Gpu::open(device, resources.gpu_memory) {
            Ok(gpu) => return Ok(vec![gpu]),
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
    Err(failure.unwrap_or(anyhow!("NVIDIA's driver sees no GPU")))
}

impl Machine {
    /// Starts opening the GPUs, which takes long enough to be worth overlapping with the first reads.
    pub fn new(resources: Resources, monitor: Monitor) -> Arc<Machine> {
        let host_budget = resources.host_memory.unwrap_or_else(memory::available);
        let machine = Arc::new(Machine { resources, host_budget, gpus: OnceLock::new(), monitor: monitor.into() });
        let opener = Arc::clone(&machine);
        std::thread::spawn(move || drop(opener.gpus()));
        machine
    }

    fn gpus(&self) -> Result<&[Arc<Gpu>]> {
        let open = || self.monitor.time(Stage::OpenDevice, || open_gpus(&self.resources));
        let gpus = self.gpus.get_or_init(|| open().map_err(|error| format!("{error:#}")));
        gpus.as_deref().map_err(|reason| anyhow!("{reason}"))
    }

    /// Prepares a job on the GPUs. Gives `None`, and says why, if the job is to run on the CPU.
    pub fn on_gpus<T>(&self, prepare: impl FnOnce(&[Arc<Gpu>]) -> Result<T>) -> Result<Option<T>> {
        let reason = match self.gpus() {
            Ok([]) => None,
            Ok(gpus) => match prepare(gpus) {
                Ok(prepared) => {
                    let name = |gpu: &Arc<Gpu>| gpu.description.to_string();
                    self.announce(gpus.iter().map(name).collect::<Vec<_>>().join(", "), "");
                    return Ok(Some(prepared));
                }
                Err(error) if error.is::<OutOfMemory>() => Some(error),
                Err(error) => return Err(error),
            },
            Err(error) => Some(error),
        };
        if let Some(reason) = reason.as_ref().filter(|_| self.resources.device != Device::Auto) {
            let remedy = if reason.is::<OutOfMemory>() {
                "raise --gpu-memory or free the card"
            } else {
                "see `bwtsw-gpu devices`"
            };
            return Err(anyhow!("cannot use the GPU: {reason:#}; {remedy}, or pass --device cpu"));
        }
        let reason = reason.map(|reason| format!(": {reason:#}")).unwrap_or_default();
        self.announce("CPU".into(), &format!(" with {} threads{reason}", rayon::current_num_threads()));
        Ok(None)
    }

    fn announce(&self, device: String, detail: &str) {
        if self.monitor.fact(Fact::Device).is_none_or(|known| known != device) {
            self.monitor.say(format_args!("running on {device}{detail}"));
            self.monitor.record(Fact::Device, device);
        }
    }

    fn host_overhead(&self) -> u64 {
        PROGRAM_BYTES + self.gpus().map_or(0, |gpus| gpus.len() as u64) * DRIVER_HOST_BYTES
    }

    /// The whole host budget, which does not wait for the GPUs to open.
    pub fn host_budget(&self) -> u64 {
        self.host_budget
    }

    /// The host memory left for a job's own data.
    pub fn host_room(&self) -> u64 {
        self.host_budget.saturating_sub(self.host_overhead())
    }

    /// Fails, naming the amount, unless `bytes` of data fit on the host.
    pub fn require_host(&self, bytes: u64) -> Result<()> {
        let needed = bytes + self.host_overhead();
        let budget = self.host_budget;
        let remedy =
            if self.resources.host_memory.is_some() { "raise --host-memory" } else { "give the job more memory" };
        ensure!(
            needed <= budget,
            "this needs {} of host memory and has {}; {remedy}",
            Size(needed),
            Size(budget / MIB * MIB)
        );
        Ok(())
    }

    /// The most that any one GPU held.
    pub fn gpu_peak(&self) -> u64 {
        self.gpus().map_or(0, |gpus| gpus.iter().map(|gpu| gpu.peak()).max().unwrap_or(0))
    }
}

/// Calls `attempt` with the GPU memory available, and again with less if another job took some of it.
pub fn with_available_memory<T>(gpus: &[Arc<Gpu>], mut attempt: impl FnMut(u64) -> Result<T>) -> Result<T> {
    let mut limit = u64::MAX;
    let mut retries = 6;
    loop {
        for gpu in gpus {
            let sharers = gpus.iter().filter(|other| other.description.number == gpu.description.number).count();
            limit = limit.min(gpu.available_to_one_of(sharers as u64)?);
        }
        match attempt(limit) {
            Err(error)
                if retries > 0
                    && error.downcast_ref::<OutOfMemory>().is_some_and(|shortage| shortage.in_allocation) =>
            {
                limit = limit / 4 * 3;
                retries -= 1;
            }
            outcome => return outcome,
        }
    }
}
