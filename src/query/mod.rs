//! Counting and locating patterns, with mismatches and IUPAC codes.

pub mod command;
mod counting;
mod exact;
pub mod finder;
pub mod gpu;
mod scan;
mod search;
mod suspects;
#[cfg(test)]
mod tests;
