//! ropebwt3's run-length format, FMD; docs/sets.md has the layout.

mod frames;
mod layout;
mod reader;
mod writer;

pub use layout::MAX_SET_SYMBOLS;
pub use reader::{FmdFile, FmdHeader, FmdRuns, SEEK_BITS, is_fmd_file};
pub use writer::{SliceRuns, write};
