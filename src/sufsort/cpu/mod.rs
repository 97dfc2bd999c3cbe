//! The CPU's block sorter.

pub mod induced;
mod item;
mod kmers;
pub mod lcp;
pub mod radix;
pub mod ranks;
pub mod sorter;
pub mod ties;
pub mod valleys;
