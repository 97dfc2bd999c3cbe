//! Both stages on a GPU.

mod kernels;
mod reference;
mod tiers;
mod workspace;

#[cfg(test)]
pub use reference::GpuReference;
pub use tiers::{GpuAligner, Tier};
