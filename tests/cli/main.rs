//! The binaries, run as their users run them.

mod common;
mod differential;
mod faults;
mod formats;
mod identity;
mod pipelines;
mod project;
mod reads;
mod records;
mod references;
mod sets;
mod stored;
mod verify;
