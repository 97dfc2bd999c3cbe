//! Plumbing that knows nothing of DNA.

pub mod allowance;
pub mod budget;
pub mod c_math;
pub mod cleanup;
pub mod commit;
pub mod declined;
pub mod digest;
pub mod external_sort;
pub mod figures;
mod helpers;
pub mod hold;
pub mod huge_pages;
pub mod mapped;
pub mod memory;
pub mod monitor;
pub mod naming;
pub mod output;
mod overwrite;
pub mod passes;
pub mod paths;
pub mod pending_file;
pub mod pipeline;
pub mod shelf;
pub mod spill;
pub mod staging;
pub mod stop;
pub mod table;
pub mod threads;

pub use helpers::{
    bit_length, lock, next_difference, on_one_line, prefetch, prefetch_behind, prefetch_far, quote, scramble,
    take_turns,
};
