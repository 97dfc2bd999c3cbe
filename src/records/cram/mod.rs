//! CRAM 3.0. Every record is stored detached from its mate, so that readers return bwa's mate fields and do not recompute them.

mod framing;
mod reference;
mod series;
mod slice;

pub use framing::{file_end, file_start};
pub use reference::{CramReference, ReferenceBases};
pub use slice::{CramIndex, CramSlice};
