//! The command line: the only user of clap.

mod arguments;
mod as_bwa;
mod choices;
mod commands;
mod main;
mod search_flags;

pub use main::main;
#[cfg(any(test, fuzzing, feature = "testing"))]
pub use main::run_on;
