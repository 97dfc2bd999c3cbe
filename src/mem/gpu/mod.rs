//! `find` and `finish` on a GPU. The kernels are in kernels/mem.

mod kernels;
mod reference;
mod store;
mod tiers;
mod workspace;

#[cfg(test)]
pub use reference::GpuReference;
pub use tiers::{Found, GpuAligner, Tier};
