//! The binaries' entry point: arguments, signals, the report and the exit code.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use super::arguments::{Arguments, Command};
use super::{as_bwa, commands};
use crate::machine::{Device, Machine, Resources};
use crate::support::figures::{Count, Fact};
use crate::support::monitor::{Monitor, Verbosity};
use crate::support::output::Output;
use crate::support::{memory, pending_file};

/// Runs a command line. A sibling binary passes the subcommand that it stands for.
pub fn main(subcommand: Option<&str>) -> ! {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    words.splice(1.min(words.len())..1.min(words.len()), subcommand.map(Into::into));
    let code = match run(words) {
        Ok(()) => 0,
        // Whoever reads the output has seen enough.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "bwtsw-gpu: error: {error:#}");
            1
        }
    };
    pending_file::abandon_all();
    // SAFETY: all output is unbuffered. Exit handlers are skipped because the CUDA driver's would race
    // with any worker thread that an error left running.
    unsafe { libc::_exit(code) }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Removes unfinished files on an interrupt, and then dies of it. `nohup` stays in force.
fn clean_up_on_signals() -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(
        [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal)),
    )?;
    std::thread::spawn(move || {
        // A file past `ulimit -f` is reported by the write that fails.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            pending_file::abandon_all();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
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

fn run(words: Vec<OsString>) -> Result<()> {
    if words.first().is_some_and(|program| Path::new(program).ends_with("bwa")) {
        as_bwa::hand_on(&words)?;
    }
    let matches = Arguments::command().get_matches_from(words);
    let Arguments { command, shared } = Arguments::from_arg_matches(&matches)?;
    let (name, own_matches) = matches.subcommand().expect("clap requires a subcommand");
    clean_up_on_signals()?;
    // As in bwa, -t 0 means one thread.
    rayon::ThreadPoolBuilder::new()
        .num_threads(shared.threads.map_or(0, |threads| threads.max(1) as usize))
        .build_global()?;

    let device = match (&command, shared.card) {
        (Command::Devices | Command::JoinSai { .. } | Command::Completions { .. } | Command::ManPages { .. }, _) => {
            Device::Cpu
        }
        (_, Some(card)) => Device::Numbered(vec![card]),
        (_, None) => shared.device,
    };
    let resources = Resources {
        device,
        gpu_memory: shared.gpu_memory.map(|size| size.0),
        host_memory: shared.host_memory.map(|size| size.0),
    };
    let machine =
        Machine::new(resources, Monitor::new(if shared.quiet { Verbosity::Warnings } else { Verbosity::Everything }));
    let monitor = &machine.monitor;
    let report = shared.report.map(|path| Output::create(Some(&path), monitor)).transpose()?;
    let outcome = commands::run(&command, own_matches, shared.threads, &machine);
    monitor.end();
    outcome?;
    match monitor.count(Count::EmptyReads) {
        0 => {}
        count => monitor.warn(format_args!("{count} reads are empty, or no longer than the barcode, and are left out")),
    }
    report.map_or(Ok(()), |report| write_report(report, name, &machine))
}

/// Runs a command line on a machine that is already open, which tests of thousands of commands need.
#[cfg(any(test, fuzzing, feature = "testing"))]
pub fn run_on(machine: &std::sync::Arc<Machine>, line: &str) -> Result<()> {
    let matches =
        Arguments::command().try_get_matches_from(["bwtsw-gpu"].into_iter().chain(line.split_whitespace()))?;
    let Arguments { command, shared } = Arguments::from_arg_matches(&matches)?;
    commands::run(&command, matches.subcommand().expect("clap requires a subcommand").1, shared.threads, machine)
}
