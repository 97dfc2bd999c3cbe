//! Kaiju's index of proteins. docs/classifiers.md has the layout.

mod build;
mod coded_bwt;
mod from_bwt;
mod layout;
mod proteins;

pub use build::Kaiju;
