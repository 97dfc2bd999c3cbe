//! What the user allows a job: the device and the budgets.

use std::str::FromStr;

use crate::support::stop::Stop;

/// Where the work runs. The choice never changes a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best GPU that works and has room for the job, or else the CPU.
    #[default]
    Auto,
    /// All cores of rayon's thread pool.
    Cpu,
    /// The best GPU that works and has room for the job, or an error.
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
    /// Keep a clone to end a build or a sort from another thread.
    pub stop: Stop,
}
