//! The indexes of Bowtie, Bowtie 2 and HISAT2, which are one design.
//!
//! Their end marker is the largest symbol. Sorting the complemented text in the usual order gives those rows in
//! reverse, so the complement is sorted and each file is written from its end.

mod build;
mod format;
mod fragments;
mod graph;
mod layout;
mod local;
mod lookup;
mod sides;
mod writer;

pub use build::{BowtieBuild, IndexedGenome};
pub use layout::BowtieVariant;
