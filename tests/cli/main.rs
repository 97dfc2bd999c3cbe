//! The binaries, run as their users run them.

mod common;
mod identity;
mod project;
