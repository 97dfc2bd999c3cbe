//! Counting and locating patterns, with mismatches, IUPAC codes, PAMs and bulges.

pub mod command;
mod counting;
mod exact;
pub mod finder;
pub mod gpu;
mod probes;
pub mod rules;
mod scan;
mod search;
mod seeds;
pub mod sites;
mod suspects;
pub mod sweep;
#[cfg(test)]
mod tests;
