//! Runs commands inside the test's process, since opening a GPU takes far longer than a small command.

use std::sync::{Arc, OnceLock};

use crate::gpu::{self, Gpu};
use crate::machine::{Device, Machine, Resources};
use crate::support::monitor::{Monitor, Verbosity};

pub(crate) fn silent() -> Monitor {
    Monitor::new(Verbosity::Silent)
}

/// Opened once for all tests, since that is slow.
pub(crate) fn first_gpu() -> Arc<Gpu> {
    static GPU: OnceLock<Arc<Gpu>> = OnceLock::new();
    Arc::clone(GPU.get_or_init(|| Gpu::open(&gpu::devices().unwrap()[0], None).unwrap()))
}

pub(crate) fn machine(device: &Device) -> Arc<Machine> {
    let device =
        if *device == Device::Cpu { Device::Cpu } else { Device::Numbered(vec![first_gpu().description.number]) };
    Machine::new(Resources { device, ..Resources::default() }, silent())
}

/// Runs many command lines on one device.
pub struct Runner(Arc<Machine>);

impl Runner {
    /// `device` is as `--device` takes it.
    pub fn new(device: &str) -> Runner {
        Runner(machine(&device.parse().unwrap()))
    }

    /// With a budget for the memory of that device.
    pub fn within(device: &str, bytes: u64) -> Runner {
        let resources = match device.parse().unwrap() {
            Device::Cpu => Resources { device: Device::Cpu, host_memory: Some(bytes), ..Resources::default() },
            device => Resources { device, gpu_memory: Some(bytes), ..Resources::default() },
        };
        Runner(Machine::new(resources, silent()))
    }

    /// The words of `line` hold no white space.
    pub fn run(&self, line: &str) -> Result<(), String> {
        crate::cli::run_on(&self.0, line).map_err(|error| format!("{error:#}"))
    }

    /// What `--report` would say of all commands so far.
    pub fn report(&self) -> serde_json::Value {
        serde_json::to_value(self.0.monitor.figures()).unwrap()
    }
}
