//! HISAT2's graph index, which holds variants and splice junctions as further paths beside the reference.

mod alternatives;
mod encoding;
mod extraction;
mod global;
mod input;
mod introsort;
mod paths;
mod pieces;
mod placement;
mod tables;
mod variant_ids;
mod windows;

pub use alternatives::Alternatives;
pub use encoding::estimated_body_bytes;
pub use global::GraphWriter;
pub use input::{GraphInput, SAMPLING_INTERVAL};
pub use pieces::whole_graph;
pub use placement::{Placing, place};
pub use windows::WindowGraph;
