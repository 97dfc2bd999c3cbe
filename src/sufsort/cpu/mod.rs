//! The CPU's block sorter.

pub mod induced;
mod radix;
pub mod sorter;
pub mod ties;
mod words;
