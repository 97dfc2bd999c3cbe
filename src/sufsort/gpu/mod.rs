//! The GPU's block sorters, one for each place that the text can be in.

mod bucketer;
pub mod compact;
pub mod kernels;
pub mod resident;
pub mod stored;
pub mod streamed;
mod workspace;
