//! Counting and locating patterns, with mismatches and IUPAC codes, on the CPU.

pub mod command;
mod exact;
pub mod finder;
mod scan;
mod search;
mod suspects;
#[cfg(test)]
mod tests;
