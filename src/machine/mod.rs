//! The devices and the memory that a job may use.

mod devices;
mod resources;
mod start;

pub use devices::{DRIVER_HOST_BYTES, Machine, with_available_memory};
pub use resources::{Device, Resources};
pub use start::{JobSize, SMALL_BWT_BYTES};
