//! The CPU's block sorter.

pub mod sorter;
pub mod ties;
