//! Building index files.

use std::ffi::OsStr;
use std::path::Path;

use super::error::Error;
use crate::cli::embedded::build_requests;
use crate::index;
use crate::machine::{Machine, Resources};
use crate::support::figures::Count;
use crate::support::monitor::{Monitor, Verbosity};

/// How a build went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// Every index was up to date, so nothing was written.
    pub was_up_to_date: bool,
    /// What the command would have warned of.
    pub warnings: Vec<String>,
}

/// Does what `bwtsw-gpu build FLAGS REFERENCES` does, so the format is `classic` unless `--format` names others.
/// [`Aligner`](crate::Aligner) has an example.
pub fn build(
    references: impl IntoIterator<Item = impl AsRef<Path>>,
    flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
    resources: Resources,
) -> Result<Built, Error> {
    let references: Vec<_> = references.into_iter().collect();
    let flags: Vec<_> = flags.into_iter().collect();
    let references: Vec<_> = references.iter().map(|path| path.as_ref().as_os_str()).collect();
    let requests = build_requests(&references, &flags.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(Error)?;
    let machine = Machine::new(resources, Monitor::new(Verbosity::Silent));
    requests.iter().try_for_each(|request| index::build::build(&machine, request)).map_err(Error)?;
    let monitor = &machine.monitor;
    Ok(Built { was_up_to_date: monitor.count(Count::UpToDate) == requests.len() as u64, warnings: monitor.warnings() })
}
