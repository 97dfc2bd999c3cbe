//! BWT indexing of DNA, bwa mem and bwa aln on the GPU, with bwa's output byte for byte.
//!
//! The library sorts suffixes, on a GPU where there is one, and matches patterns against an index:
//!
//! - [`Sorter`] gives the suffix array and the BWT of a text or of a set of strings.
//! - [`Index`] counts and locates a pattern.
//!
//! Indexing and alignment are the `bwtsw-gpu` program's.

#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("bwtsw-gpu runs on 64-bit little-endian Linux");

mod align;
mod cli;
mod dp;
mod fm;
mod formats;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod gpu;
mod index;
mod library;
#[cfg(test)]
mod limits;
mod machine;
mod map;
mod mem;
mod records;
mod sampe;
mod samse;
mod seq;
mod sufsort;
mod support;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;

pub use library::{Bwt, Dna, Error, Index, Occurrence, SetSuffix, Sorter};
pub use machine::{Device, Resources};

#[doc(hidden)]
pub use cli::{Allocator, main as run_command_line};
