//! Parses the commands' flags for the library. Flags for files and resources are refused, because the library takes
//! those as values.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};

use super::arguments::{Arguments, Command};
use super::{commands, process, usage};
use crate::index::request::BuildRequest;
use crate::machine::Machine;
use crate::map::MapOptions;
use crate::records::RecordOptions;
use crate::run::{LoadedAligner, keep_loaded};

const OF_RESOURCES: &[&str] = &["device", "card", "gpu_memory", "host_memory", "report"];
const OF_FILES: &[&str] = &[
    "output",
    "sheet",
    "shard",
    "interleaved",
    "sort",
    "mark_duplicates",
    "remove_duplicates",
    "duplicate_rule",
    "picard_version",
    "barcode_tag",
    "optical_distance",
    "duplicate_metrics",
    "qc",
    "temp_dir",
    "reference",
    "input_reference",
    "cram_version",
    "keep_tags",
    "bam",
];

struct ParsedFlags {
    arguments: Arguments,
    /// The matches of the subcommand.
    matches: ArgMatches,
    line: String,
}

/// Parses `bwtsw-gpu NAME FLAGS -- OPERANDS`, so that an operand that starts with `-` is not read as a flag.
fn parse(name: &str, flags: &[&OsStr], operands: &[&OsStr], refused: &[&str]) -> Result<ParsedFlags> {
    let words = [&["bwtsw-gpu".as_ref(), name.as_ref()], flags, &["--".as_ref()], operands].concat();
    let mut parser = usage::parser();
    let mut matches = parser.try_get_matches_from_mut(&words).map_err(|error| match error.use_stderr() {
        true => anyhow!(
            "{}",
            error.render().to_string().split("\n\n").next().unwrap_or_default().trim_start_matches("error: ")
        ),
        false => anyhow!("run `bwtsw-gpu {name} --help` for the flags"),
    })?;
    let arguments = Arguments::from_arg_matches(&matches)?;
    let (_, matches) = matches.remove_subcommand().expect("the subcommand was given");
    let mut given_operands = 0;
    for argument in parser.find_subcommand(name).expect("it has just parsed").get_arguments() {
        let id = argument.get_id().as_str();
        if matches.ids().any(|own| own == id) && matches.value_source(id) == Some(ValueSource::CommandLine) {
            ensure!(
                !refused.contains(&id) && !OF_RESOURCES.contains(&id),
                "{argument} is only for the command; leave it out"
            );
            given_operands += matches.get_raw(id).filter(|_| argument.is_positional()).map_or(0, Iterator::count);
        }
    }
    ensure!(
        given_operands == operands.len(),
        "a word among the flags is no flag; give each flag and value as a word of its own"
    );
    Ok(ParsedFlags {
        arguments,
        matches,
        line: process::spell(&words.into_iter().map(OsString::from).collect::<Vec<_>>()),
    })
}

pub fn build_requests(references: &[&OsStr], flags: &[&OsStr]) -> Result<Vec<BuildRequest>> {
    let ParsedFlags { arguments, matches, line } = parse("build", flags, references, &["threads"])?;
    commands::files(&arguments.command, &matches)?.check()?;
    let mut requests = commands::requests(&arguments.command, &matches)?;
    requests.iter_mut().for_each(|request| request.settings.command_line.clone_from(&line));
    Ok(requests)
}

/// Loads the aligner of the command `name`, and returns it with the options for its records.
pub fn load_aligner(
    machine: &Arc<Machine>,
    name: &str,
    prefix: &Path,
    flags: &[&OsStr],
) -> Result<(Box<dyn LoadedAligner>, RecordOptions)> {
    let ParsedFlags { arguments, matches, line } = parse(name, flags, &[prefix.as_ref(), "-".as_ref()], OF_FILES)?;
    let threads = arguments.shared.threads;
    match arguments.command {
        Command::Mem(given) => {
            let records = RecordOptions { command_line: line, ..given.record_options(&machine.host)? };
            Ok((keep_loaded(given.options(threads, &machine.monitor)?, machine, prefix, records.clone())?, records))
        }
        Command::Map(given) => {
            let records = RecordOptions { command_line: line, ..given.records.options() };
            let search = given.search.options(&matches, threads)?;
            let options = MapOptions { search, pairing: given.pairing.options() };
            Ok((keep_loaded(options, machine, prefix, records.clone())?, records))
        }
        _ => bail!("{name} is no aligner"),
    }
}
