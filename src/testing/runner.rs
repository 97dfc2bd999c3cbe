//! Runs commands inside the test's process, since opening a GPU takes far longer than a small command.

use std::sync::Arc;

use crate::machine::{Device, Machine, Resources};
use crate::support::monitor::{Monitor, Verbosity};

/// Runs many command lines on one device.
pub struct Runner(Arc<Machine>);

impl Runner {
    /// `device` is as `--device` takes it.
    pub fn new(device: &str) -> Runner {
        Runner::with(Resources { device: device.parse().unwrap(), ..Resources::default() })
    }

    /// With a budget for the memory of that device.
    pub fn within(device: &str, bytes: u64) -> Runner {
        let resources = match device.parse().unwrap() {
            Device::Cpu => Resources { device: Device::Cpu, host_memory: Some(bytes), ..Resources::default() },
            device => Resources { device, gpu_memory: Some(bytes), ..Resources::default() },
        };
        Runner::with(resources)
    }

    fn with(resources: Resources) -> Runner {
        Runner(Machine::new(resources, Monitor::new(Verbosity::Silent)))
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
