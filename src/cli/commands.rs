//! From parsed arguments to the library's jobs.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, CommandFactory};

use super::arguments::{Arguments, Command, IndexFlags, RecordFlags};
use crate::formats::Format;
use crate::formats::format::Settings;
use crate::index::build::{Request, build};
use crate::index::{Overwrite, set};
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::seq::string_set::Strands;
use crate::support::memory::MIB;
use crate::support::output::Output;
use crate::support::pending_file::with_suffix;
use crate::{align, gpu, index, map, sampe, samse};

fn request(reference: &Path, default_prefix: PathBuf, formats: &[Format], flags: &IndexFlags) -> Result<Request> {
    let has_name = reference != Path::new("-")
        && !reference.starts_with("/dev/fd")
        && !reference.starts_with("/proc")
        && reference != Path::new("/dev/stdin");
    ensure!(has_name || flags.prefix.is_some(), "a reference on a pipe has no name to give its index; pass -p PREFIX");
    let mut formats = formats.to_vec();
    formats.sort();
    formats.dedup();
    Ok(Request {
        reference: reference.into(),
        prefix: flags.prefix.clone().unwrap_or(default_prefix),
        formats,
        settings: Settings { sa_interval: flags.sa_interval },
        fai: flags.fai,
        dict: flags.dict,
        overwrite: if flags.force { Overwrite::Always } else { Overwrite::IfOutdated },
    })
}

fn record_options(flags: &RecordFlags) -> RecordOptions {
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    RecordOptions {
        path: flags.output.clone(),
        read_group: flags.read_group.clone(),
        strict: flags.strict_sam,
        no_unmapped: flags.no_unmapped,
        command_line: words.join(" "),
    }
}

/// Refuses to read standard input twice, or to write over an input.
fn check_paths(inputs: &[&Path], output: Option<&Path>) -> Result<()> {
    ensure!(
        inputs.iter().filter(|input| **input == Path::new("-")).count() < 2,
        "only one input can be standard input"
    );
    if let Some(output) = output.and_then(|output| output.canonicalize().ok()).filter(|output| output.is_file()) {
        let is_input = inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == output));
        ensure!(!is_input, "{} is both an input and the output; choose another name for the output", output.display());
    }
    Ok(())
}

fn list_devices(machine: &Machine) -> Result<()> {
    let mut text = String::new();
    match gpu::devices() {
        Err(reason) => writeln!(text, "no GPU: {reason:#}")?,
        Ok(devices) => {
            for device in devices {
                let gpu::Description { number, name, capability: (major, minor), multiprocessors, memory, .. } =
                    &device;
                let remark = if device.is_supported() { "" } else { "; too old to use" };
                writeln!(
                    text,
                    "{number}\t{name}, {} MiB, {multiprocessors} multiprocessors, compute capability {major}.{minor}{remark}",
                    memory / MIB
                )?;
            }
        }
    }
    writeln!(text, "cpu\t{} threads", rayon::current_num_threads())?;
    Output::create(None, &machine.monitor)?.write(text.as_bytes())
}

/// `matches` are the subcommand's, and `threads` is `-t` as given.
pub fn run(command: &Command, matches: &ArgMatches, threads: Option<u32>, machine: &Arc<Machine>) -> Result<()> {
    match command {
        Command::Build(given) => {
            ensure!(
                given.references.len() == 1 || given.flags.prefix.is_none(),
                "-p names one index, and there are several references; leave it out to index each beside its file"
            );
            let requests = given
                .references
                .iter()
                .map(|reference| request(reference, reference.clone(), &given.format, &given.flags));
            requests.collect::<Result<Vec<_>>>()?.iter().try_for_each(|request| build(machine, request))
        }
        Command::Index(given) => {
            let prefix = if given.sixty_four { with_suffix(&given.reference, "64") } else { given.reference.clone() };
            build(machine, &request(&given.reference, prefix, Format::named("bwa").as_slice(), &given.flags)?)
        }
        Command::Align(given) => {
            check_paths(&[&given.reads], given.output.as_deref())?;
            align::align(
                machine,
                &given.prefix,
                &given.reads,
                &given.search.options(matches, threads)?,
                given.shard,
                given.output.as_deref(),
            )
        }
        Command::JoinSai { parts, output } => {
            check_paths(&parts.iter().map(PathBuf::as_path).collect::<Vec<_>>(), output.as_deref())?;
            align::shards::join(parts, output.as_deref(), &machine.monitor)
        }
        Command::Samse(given) => {
            check_paths(&[&given.sai, &given.reads], given.records.output.as_deref())?;
            samse::samse(
                machine,
                &given.prefix,
                &given.sai,
                &given.reads,
                given.max_alternatives,
                record_options(&given.records),
            )
        }
        Command::Sampe(given) => {
            let sais = [&*given.sai1, &given.sai2];
            let reads = [&*given.reads1, &given.reads2];
            check_paths(&[sais, reads].concat(), given.records.output.as_deref())?;
            sampe::sampe(machine, &given.prefix, sais, reads, given.pairing.options(), record_options(&given.records))
        }
        Command::Map(given) => {
            let options = given.search.options(matches, threads)?;
            let records = record_options(&given.records);
            let second = given.reads2.as_deref();
            check_paths(&[&[&*given.reads], second.as_slice()].concat(), records.path.as_deref())?;
            match given.interleaved || second.is_some() {
                true => map::map_pairs(
                    machine,
                    &given.prefix,
                    &given.reads,
                    second,
                    &options,
                    given.pairing.options(),
                    records,
                ),
                false => map::map_single(
                    machine,
                    &given.prefix,
                    &given.reads,
                    &options,
                    given.pairing.max_alternatives,
                    records,
                ),
            }
        }
        Command::BuildSet(given) => {
            let inputs: Vec<&Path> = given.reads.iter().map(PathBuf::as_path).collect();
            given
                .end_markers
                .iter()
                .chain([&given.output])
                .try_for_each(|output| check_paths(&inputs, Some(output)))?;
            let request = set::Request {
                inputs: given.reads.clone(),
                output: given.output.clone(),
                format: given.format,
                strands: if given.forward_only { Strands::Forward } else { Strands::Both },
                end_markers: given.end_markers.clone(),
                arrangement: given.bucketer,
            };
            set::build_set(machine, &request)
        }
        Command::Verify { prefix } => index::verify::verify(machine, prefix),
        Command::Devices => list_devices(machine),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "bwtsw-gpu", &mut script);
            Output::create(None, &machine.monitor)?.write(&script)
        }
        Command::ManPages { folder } => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
            .with_context(|| format!("cannot write into {}", folder.display())),
    }
}
