//! Both stages on a GPU.

mod kernels;
mod reference;
mod tiers;
mod workspace;

pub use tiers::{GpuAligner, Tier};
