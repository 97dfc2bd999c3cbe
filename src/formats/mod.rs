//! The index formats, one module each, and the files that go with any of them. docs/formats.md has the layouts.

pub mod bwa;
mod bwa_mem2;
pub mod companions;
pub mod fmd;
pub mod format;
mod list;
pub mod manifest;
mod minibwa;
pub mod rows;

pub use list::Format;
