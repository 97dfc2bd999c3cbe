//! The command line: the only user of clap.

mod arguments;
mod builder_links;
mod bwa_links;
mod choices;
mod commands;
mod database_flags;
mod database_links;
pub mod embedded;
mod index_flags;
mod link_folder;
mod links;
mod main;
mod mem_flags;
mod meth_flags;
mod meth_link;
mod numbers;
mod process;
mod query_flags;
mod real_tool;
mod record_flags;
mod search_flags;
mod set_flags;
mod usage;

#[cfg(all(feature = "testing", not(test)))]
pub use main::run_on;
pub use main::{main, main_with};
pub use process::Allocator;
