//! The command line: the only user of clap.

mod arguments;
mod choices;
mod commands;
mod links;
mod main;
mod numbers;
mod process;
mod search_flags;
mod usage;

pub use main::main;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub use main::run_on;
pub use process::Allocator;
