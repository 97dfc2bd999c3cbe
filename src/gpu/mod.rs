//! Devices, memory, and kernel launches that are checked by type: the only user of cudarc.

mod alias;
mod device;
mod driver;
pub mod interface;
mod memory;
pub mod pairs;
mod stream;
pub mod watchdog;

pub use device::{Description, Gpu, OutOfMemory, devices};
pub use driver::{DriverFailure, is_driver_installed};
pub use interface::{Grid, Pointer, THREADS, WARP};
pub(crate) use interface::{kernel_module, shared_struct};
pub use memory::{Buffer, HostMapping};
pub use stream::Stream;
