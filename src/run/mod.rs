//! The run of an aligner, from the plan of its index to its finished output, and the run of `finish`.

mod bam_input;
pub mod cram_reference;
mod driver;
mod finish;
pub mod lanes;
mod loaded;
pub mod output;
mod read_group_columns;
pub mod sheet;

pub use bam_input::{add_read_groups, read_options_for};
pub use cram_reference::input_reference;
pub use driver::{AlignerStages, run_aligner};
pub use finish::finish;
pub use loaded::{LoadedAligner, keep_loaded};
