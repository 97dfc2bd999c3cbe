//! BWT indexing of DNA and bwa aln on the GPU, with bwa's output byte for byte.

#![warn(missing_docs)]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("bwtsw-gpu runs on 64-bit little-endian Linux");

mod align;
mod cli;
mod gpu;
mod index;
mod library;
mod machine;
mod map;
mod sampe;
mod samse;
mod seq;
mod sufsort;
mod support;
#[cfg(test)]
mod testing;

pub use library::{Bwt, Dna, Error, Sorter};
pub use machine::{Device, Resources};

#[doc(hidden)]
pub use cli::main as run_command_line;
