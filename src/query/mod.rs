//! Counting and locating patterns, with mismatches, IUPAC codes, PAMs and bulges.

pub mod command;
mod counting;
mod exact;
pub mod finder;
pub mod gpu;
mod gpu_sweep;
mod probes;
pub mod rules;
mod scan;
mod search;
mod seeds;
mod sieve;
pub mod sites;
mod suspects;
pub mod sweep;
pub mod sweep_device;
pub mod sweep_limits;
mod takers;
#[cfg(test)]
mod tests;
