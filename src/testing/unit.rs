//! What only the unit tests need.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

pub(crate) use super::fuzzing::input_in_chunks;
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::gpu::{self, Buffer, Gpu};
pub(crate) use crate::machine::Device;
use crate::machine::{Machine, Resources};
use crate::support::monitor::{Monitor, Verbosity};

pub fn silent() -> Monitor {
    Monitor::new(Verbosity::Silent)
}

/// Opened once for all tests, since that is slow.
pub fn first_gpu() -> Arc<Gpu> {
    static GPU: OnceLock<Arc<Gpu>> = OnceLock::new();
    Arc::clone(GPU.get_or_init(|| Gpu::open(&gpu::devices().unwrap()[0], None).unwrap()))
}

pub fn machine(device: &Device) -> Arc<Machine> {
    let device =
        if *device == Device::Cpu { Device::Cpu } else { Device::Numbered(vec![first_gpu().description.number]) };
    Machine::new(Resources { device, ..Resources::default() }, silent())
}

/// Runs test bodies, which take a `Device`, on each device. The GPU's are ignored unless asked for.
macro_rules! on_both_devices {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn cpu() {
                super::$name(&crate::Device::Cpu);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$name(&crate::Device::Gpu);
            }
        }
    )+};
}
pub(crate) use on_both_devices;

/// Runs `property` on the same values every time, and shrinks one that makes it panic.
#[track_caller]
pub fn check_property<S: Strategy>(cases: u32, values: S, property: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    let outcome =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha)).run(&values, |value| {
            property(value);
            Ok(())
        });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

pub fn run_on_cpu(line: &str) {
    super::Runner::new("cpu").run(line).unwrap_or_else(|error| panic!("{line}: {error}"));
}

pub fn codes_of(letters: &str) -> Vec<u8> {
    letters.bytes().map(crate::seq::encode).collect()
}

/// Takes all but `left` bytes of the GPU's memory, as another job would, until the result is dropped.
pub fn crowd_gpu(left: u64) -> Buffer<u8> {
    let gpu = first_gpu();
    gpu.allocate(gpu.available().unwrap().saturating_sub(left) as usize).unwrap()
}

pub fn planned_index(machine: &Arc<Machine>, prefix: &Path) -> Arc<PlannedIndex> {
    PlannedIndex::new(machine, IndexFiles::open(prefix).unwrap(), Default::default()).unwrap()
}

pub fn genome_at(machine: &Arc<Machine>, prefix: &Path) -> Genome {
    Genome::load(&planned_index(machine, prefix)).unwrap()
}
