//! A stable sort of any number of entries: sorted runs, of which all but the last are spilled, and their merge.

mod merge;
mod runs;
mod sorter;

pub use runs::EntryFormat;
pub use sorter::{ExternalSorter, SortSizes, without_slack};
