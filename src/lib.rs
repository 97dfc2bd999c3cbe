//! BWT indexing of DNA, bwa mem and bwa aln on the GPU, with bwa's output byte for byte.
//!
//! - [`build`] writes the index files of a reference.
//! - [`Index`] counts and locates patterns.
//! - [`Aligner`] aligns reads that are in memory, with `mem` or `aln`.
//! - [`Sorter`] gives the suffix array, the BWT and the LCP array of DNA or of any bytes, and sorts sets of strings.

#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("bwtsw-gpu runs on 64-bit little-endian Linux");

mod align;
mod cli;
mod dp;
mod fm;
mod formats;
mod gpu;
mod index;
mod library;
mod machine;
mod map;
mod mem;
mod meth;
mod query;
mod records;
mod run;
mod sampe;
mod samse;
mod seq;
mod set;
mod sufsort;
mod support;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;

pub use library::{
    Aligner, Built, Bwt, Dna, Error, Index, Occurrence, Read, Records, SetSuffix, Site, Sorter, Text, build,
    set_threads,
};
pub use machine::{Device, Resources};
pub use query::rules::{Bulge, PamSide, SiteRules};
pub use support::stop::Stop;

#[doc(hidden)]
pub use cli::{Allocator, main as run_command_line, main_with as run_words};
