//! The compiled part of the Python package. python/bwtsw has the interface that users see.

mod aligner;
mod index;
mod job;
mod sorter;
mod values;

#[global_allocator]
static ALLOCATOR: bwtsw_gpu::Allocator = bwtsw_gpu::Allocator;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::aligner::Aligner;
    #[pymodule_export]
    use crate::index::{Index, build};
    #[pymodule_export]
    use crate::job::{Error, set_threads};
    #[pymodule_export]
    use crate::sorter::{bwt, lcp_array, suffix_array};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Ends the process.
    #[pyfunction]
    fn run_command(words: Vec<OsString>, subcommand: Option<&str>) {
        bwtsw_gpu::run_words(words, subcommand)
    }
}
