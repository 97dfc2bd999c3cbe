//! The genome folder of STAR 2.7.10b.

mod build;
mod genome;
mod gtf;
mod junctions;
mod lookup;
mod packed;
mod parameters;
mod strings;
mod suffix_array;
mod transcripts;

pub use build::Star;
