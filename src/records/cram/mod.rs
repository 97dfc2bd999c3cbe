//! CRAM 3.0. Every mate is stored on its own, so that a reader gives back bwa's fields and works none out.

mod framing;
mod reference;
mod series;
mod slice;

pub use framing::{file_end, file_start};
pub use reference::CramReference;
pub use slice::{CramIndex, Slice};
