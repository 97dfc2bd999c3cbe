//! What all links share. A link stands for the real tool: it gives that tool's bytes and the log lines that pipelines
//! test, or it hands the job on and says so.

use std::ffi::OsString;

use anyhow::Result;
use clap::ArgMatches;

use super::arguments::Command;
use super::real_tool::LinkCall;
use super::{builder_links, bwa_links, database_links, meth_link};
use crate::support::declined::{Declined, declined};
use crate::support::monitor::{Monitor, Verbosity};

/// Our own command line and the call, if `program` is a real tool's name. Does not return if that tool must do the work.
pub fn translate(program: &str, arguments: &[OsString]) -> Option<Result<(Vec<OsString>, LinkCall)>> {
    builder_links::translate(program, arguments)
        .or_else(|| database_links::translate(program, arguments))
        .or_else(|| bwa_links::translate(program, arguments))
        .or_else(|| meth_link::translate(program, arguments))
}

/// Declines, before any input is read, the values of flags that we refuse and that bwa would take.
pub fn check_flags(link: Option<&LinkCall>, command: &Command, matches: &ArgMatches) -> Result<()> {
    let checked = match link.map(|_| command) {
        Some(Command::Align(given)) => given.search.options(matches, None).map(drop),
        Some(Command::Mem(given)) => given.options(None, &Monitor::new(Verbosity::Silent)).map(drop),
        Some(Command::Meth(given)) => given.aligner(None, &Monitor::new(Verbosity::Silent)).map(drop),
        _ => Ok(()),
    };
    checked.map_err(declined)
}

/// Hands on a job that ended in `error`, if we declined it and the real tool is there. Returns what to report otherwise.
pub fn hand_on_if_declined(link: Option<&LinkCall>, error: anyhow::Error) -> anyhow::Error {
    let link = link.filter(|_| error.is::<Declined>());
    link.and_then(|link| link.try_hand_on(format_args!("{error:#}"))).unwrap_or(error)
}

/// Logs the end of a job that has succeeded, in the real tool's words.
pub fn log_success(link: &LinkCall, command: &Command, monitor: &Monitor) -> Result<()> {
    match (link.real.name, command) {
        ("bwa", _) => bwa_links::log_success(link, monitor),
        ("STAR", Command::Build(given)) => builder_links::log_star_success(link, given.prefix())?,
        _ => {}
    }
    Ok(())
}
