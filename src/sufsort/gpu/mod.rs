//! The GPU's block sorters, one for each place that the text can be in.

pub mod alphabets;
mod bucketer;
pub mod compact;
mod cover;
pub mod kernels;
pub mod lcp;
pub mod mapped;
pub mod marks;
pub mod parts;
pub mod resident;
pub mod stored;
pub mod streamed;
pub mod watchdog;
mod workspace;
