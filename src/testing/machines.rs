//! The machines and the log of a test.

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
