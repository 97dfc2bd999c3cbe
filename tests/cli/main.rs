//! The binaries, run as their users run them.

mod budgets;
mod builders;
mod builders_differential;
mod commands;
mod common;
mod differential;
mod emulated;
mod faults;
mod finished;
mod finished_differential;
mod formats;
mod identity;
mod mem;
mod mem_differential;
mod messages;
mod outputs;
mod pipelines;
mod project;
mod queries;
mod reads;
mod records;
mod references;
mod sets;
mod stored;
mod trial;
mod verify;
