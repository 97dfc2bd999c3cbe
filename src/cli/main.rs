//! The binaries' entry point: from the words of a command line to the report and the exit code.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::FromArgMatches;

use super::arguments::{Arguments, Command, ResourceFlags};
use super::real_tool::LinkCall;
use super::{bwa_links, commands, links, process, usage};
use crate::machine::{Device, JobSize, Machine, Resources};
use crate::records;
use crate::support::figures::{Count, Fact};
use crate::support::monitor::{Monitor, Verbosity};
use crate::support::naming::Content;
use crate::support::output::{Output, StandardOutputClosed};
use crate::support::{commit, memory, threads};

const REPORT: Content = Content { description: "a JSON report", endings: &["json"], is_binary: false };

/// Runs this process's command line. `bwtsw-align` and `bwtsw-samse` pass the subcommand that they stand for.
pub fn main(subcommand: Option<&str>) -> ! {
    main_with(std::env::args_os().collect(), subcommand)
}

/// Runs the command line in `words`. The Python package calls this, since its process has the interpreter's arguments.
pub fn main_with(words: Vec<OsString>, subcommand: Option<&str>) -> ! {
    process::set_command_line(&words);
    match process::end_cleanly().and_then(|()| run(words, subcommand)) {
        Ok(()) => process::exit(0, ""),
        Err(error) => process::exit(1, &format!("{error:#}")),
    }
}

fn write_report(mut output: Output, command: &str, machine: &Machine) -> Result<()> {
    let monitor = &machine.monitor;
    monitor.record(Fact::Version, env!("CARGO_PKG_VERSION"));
    monitor.record(Fact::Command, command);
    monitor.record(Fact::Threads, rayon::current_num_threads());
    monitor.record(Fact::Seconds, monitor.seconds());
    monitor.record(Fact::PeakHostBytes, memory::peak());
    monitor.record(Fact::PeakGpuBytes, machine.gpu_peak());
    output.write((serde_json::to_string_pretty(&monitor.figures())? + "\n").as_bytes())?;
    output.finish()
}

fn start_machine(command: &Command, shared: &ResourceFlags, work_bytes: u64) -> Result<Arc<Machine>> {
    // As in bwa, -t 0 means one thread.
    let count = shared.threads.map_or_else(threads::default_count, |threads| threads.max(1) as usize);
    rayon::ThreadPoolBuilder::new().num_threads(count).build_global().context(threads::CANNOT_START)?;
    let [gpu_memory, host_memory] = [shared.gpu_memory, shared.host_memory].map(|size| size.map(|size| size.0));
    let device = match (command, shared.card) {
        (Command::Devices | Command::JoinSai { .. } | Command::Completions { .. } | Command::ManPages { .. }, _) => {
            Device::Cpu
        }
        (Command::Info { .. } | Command::Finish(_) | Command::Links { .. }, _) => Device::Cpu,
        (_, Some(card)) => Device::Numbered(vec![card]),
        (_, None) => shared.device.clone(),
    };
    let is_quiet = match command {
        Command::Mem(given) => shared.quiet || given.verbosity < 3,
        Command::Meth(given) => shared.quiet || given.mem.verbosity < 3,
        _ => shared.quiet,
    };
    let verbosity = if is_quiet { Verbosity::Warnings } else { Verbosity::Everything };
    let size = match command {
        Command::Count(_) | Command::Locate(_) => JobSize::Query,
        _ => JobSize::Bytes(work_bytes),
    };
    let resources = Resources { device, gpu_memory, host_memory, ..Resources::default() };
    let machine = Machine::for_job(size, resources, Monitor::new(verbosity));
    process::fit_allocator_to(machine.host.total());
    let monitor = Arc::clone(&machine.monitor);
    threads::spawn(move || {
        loop {
            std::thread::sleep(std::time::Duration::from_millis(250));
            monitor.tick();
        }
    })?;
    Ok(machine)
}

/// A command line, translated into that of `bwtsw-gpu`.
struct Invocation {
    words: Vec<OsString>,
    /// How the user spelt the program and the command, if not as `words` do.
    called: Option<String>,
    link: Option<LinkCall>,
}

fn invocation(mut given: Vec<OsString>, subcommand: Option<&str>) -> Result<Invocation> {
    let program =
        given.first().and_then(|program| Path::new(program).file_name()).unwrap_or_default().display().to_string();
    if let Some(subcommand) = subcommand {
        given.insert(given.len().min(1), subcommand.into());
        return Ok(Invocation { words: given, called: Some(program), link: None });
    }
    let command = given.get(1).filter(|command| !command.as_encoded_bytes().starts_with(b"-"));
    let called = command.filter(|_| program != "bwtsw-gpu").map(|command| format!("{program} {}", command.display()));
    Ok(match links::translate(&program, given.get(1..).unwrap_or_default()).transpose()? {
        Some((words, link)) if ["bwa", "bwa-mem2"].contains(&link.real.name) => {
            Invocation { words, called, link: Some(link) }
        }
        Some((words, link)) => Invocation { words, called: Some(program), link: Some(link) },
        None => Invocation { words: given, called, link: None },
    })
}

fn run(given: Vec<OsString>, subcommand: Option<&str>) -> Result<()> {
    let Invocation { words, called, link } = invocation(given, subcommand)?;
    let link = link.as_ref();
    let matches = usage::parse(&words, called, link);
    let Arguments { command, shared } = Arguments::from_arg_matches(&matches)?;
    let (name, own_matches) = matches.subcommand().expect("clap requires a subcommand");
    let files = links::check_flags(link, &command, own_matches).and_then(|()| commands::files(&command, own_matches));
    let mut files = files.map_err(|error| links::hand_on_if_declined(link, error))?;
    if let Some(report) = &shared.report {
        REPORT.check(report)?;
        files.write(report);
    }
    files.check()?;
    if link.is_none() {
        commands::check_read_files(&command)?;
    }

    let machine = start_machine(&command, &shared, files.work_bytes)?;
    let monitor = &machine.monitor;
    let report = shared.report.as_deref().map(|path| Output::create(Some(path))).transpose()?;
    if let Command::Mem(given) = &command
        && !shared.quiet
        && given.verbosity >= 3
    {
        bwa_links::log_alt_contigs(&given.prefix, link.is_some(), monitor);
    }
    let has_report = report.is_some();
    let job = || {
        let outcome = commands::run(&command, own_matches, shared.threads, &machine);
        monitor.end();
        match outcome {
            Err(error) if error.is::<StandardOutputClosed>() && files.output_count() == 1 => return Ok(()),
            outcome => outcome?,
        }
        match monitor.count(Count::EmptyReads) {
            0 => {}
            count => {
                monitor.warn(format_args!("{count} reads are empty, or no longer than the barcode, and are left out"))
            }
        }
        records::summarise(monitor);
        match report.map(|report| write_report(report, name, &machine)) {
            Some(Err(error)) if !error.is::<StandardOutputClosed>() => Err(error),
            _ => Ok(()),
        }
    };
    let outcome = if has_report { commit::as_one_commit(job) } else { job() };
    // What was read from a pipe cannot be read again by the real tool.
    outcome.map_err(|error| links::hand_on_if_declined(link.filter(|_| files.work_bytes < u64::MAX), error))?;
    link.map_or(Ok(()), |link| links::log_success(link, &command, monitor))
}

/// Runs a command line on a machine that is already open. Tests that run thousands of commands use this.
#[cfg(all(feature = "testing", not(test)))]
pub fn run_on(machine: &Arc<Machine>, line: &str) -> Result<()> {
    let matches = usage::parser().try_get_matches_from(["bwtsw-gpu"].into_iter().chain(line.split_whitespace()))?;
    let Arguments { command, shared } = Arguments::from_arg_matches(&matches)?;
    commands::run(&command, matches.subcommand().expect("clap requires a subcommand").1, shared.threads, machine)
}
