//! The binaries, run as their users run them.

mod common;
mod identity;
mod pipelines;
mod project;
mod records;
mod verify;
