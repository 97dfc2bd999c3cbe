//! Writes CRAM 3.0 and 3.1. A slice's bytes depend on its records alone. The entropy coders are htscodecs' and libdeflate's.

mod codecs;
mod columns;
mod compression_header;
mod features;
mod framing;
mod mates;
mod record;
mod reference;
mod series;
mod slice;
mod tags;

pub use codecs::CramVersion;
pub use framing::{file_end, file_start};
pub use reference::{CramReference, SourceCheck};
pub use slice::{CramEncoder, CramIndex, CramSlice, SliceRule};
