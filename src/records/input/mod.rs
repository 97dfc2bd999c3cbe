//! The SAM and BAM files of any aligner, as blocks for a sink that sorts. This is the input of `finish`.
//!
//! Each file is cut into pieces, which the cores decode and check. Marking needs all records of a template at once. A template
//! whose records are neighbours goes straight on, and the records of any other wait in a sort by name.

mod checks;
mod collation;
mod file_header;
mod files;
mod joined_header;
mod pieces;
mod routing;
mod sam_line;
mod sanitize;
mod source;
mod template;
mod template_writer;

pub use files::{AlignmentFiles, OpenInput};
