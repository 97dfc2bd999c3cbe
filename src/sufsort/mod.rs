//! Blockwise suffix sorting, which streams the rows in order and knows no file format. docs/sorting.md has the scheme.

mod all_rows;
mod alphabet;
mod block;
mod byte_text;
mod cover;
mod cpu;
mod driver;
mod gap_fills;
mod gpu;
pub mod graph;
mod large_setup;
#[cfg(test)]
mod large_tests;
mod lcp;
mod marks;
mod numbers;
mod plan;
mod scan;
mod set_setup;
mod setup;
mod small;
#[cfg(test)]
mod tests;
mod text;
pub mod weights;

pub use alphabet::{ByteSet, Bytes};
pub use block::{Block, NO_SAMPLES, Rows, WeighedBlock};
pub use byte_text::{ByteText, ProteinSet};
pub use gpu::kernels::TextView;
pub use large_setup::{
    fill_suffix_array, require_byte_memory, require_marked_memory, require_protein_memory, settled_host_bytes,
    sort_bytes, sort_marked, sort_proteins,
};
pub use lcp::lcp_array;
pub use numbers::NumberText;
pub use plan::MAX_SYMBOLS;
pub use set_setup::{Arrangement, SetFit, require_set_memory, set_fit, set_refusal, sort_set, sort_weighed};
pub use setup::{require_memory, sort};
pub use small::SmallSorter;
