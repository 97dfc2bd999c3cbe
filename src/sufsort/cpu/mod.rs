//! The CPU's block sorter.

mod radix;
pub mod sorter;
pub mod ties;
