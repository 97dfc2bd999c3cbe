//! Centrifuger's index of genomes. docs/classifiers.md has the layout.

mod bits;
mod build;
mod genomes;
mod index_file;
mod run_blocks;
mod taxa;

pub use build::Centrifuger;
