//! The links named `bwa` and `bwa-mem2`: their commands, version probes and log lines.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::process;
use super::real_tool::{LinkCall, RealTool};
use crate::formats::bwa::reader::IndexFiles;
use crate::support::monitor::Monitor;
use crate::support::on_one_line;

struct BwaTool {
    real: RealTool,
    /// Its commands that run here, each with the words that it stands for.
    commands: &'static [(&'static str, &'static [&'static str])],
}

const TOOLS: &[BwaTool] = &[
    BwaTool {
        real: RealTool { name: "bwa", version: "0.7.19" },
        commands: &[
            ("index", &["index", "--as-real-builder"]),
            ("mem", &["mem"]),
            ("aln", &["aln"]),
            ("samse", &["samse"]),
            ("sampe", &["sampe"]),
        ],
    },
    BwaTool {
        real: RealTool { name: "bwa-mem2", version: "2.2.1" },
        commands: &[("index", &["build", "--format", "bwa-mem2", "--as-real-builder"])],
    },
];

/// One word, which starts with the real tool's version.
fn own_version(real: RealTool) -> String {
    format!("{}-bwtsw-gpu-{}", real.version, env!("CARGO_PKG_VERSION"))
}

/// A closed log must not end the job.
fn log(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

impl BwaTool {
    /// nf-core takes the version to be all between "Version:" and "Contact:".
    fn usage(&self) -> String {
        let name = self.real.name;
        let variable = self.real.variable();
        let commands: Vec<_> = self.commands.iter().map(|command| command.0).collect();
        [
            format!("\nProgram: {name} (served by bwtsw-gpu)"),
            format!("Version: {}", own_version(self.real)),
            format!("Contact: the bwtsw-gpu project, not the authors of {name}\n"),
            format!("Usage:   {name} <command> [options]\n"),
            format!("Command: {} run in bwtsw-gpu; add --help for the options.", commands.join(", ")),
            format!("         Any other runs in the real {name}, named by {variable} or found on the PATH.\n"),
        ]
        .join("\n")
    }

    fn translate(&self, arguments: &[OsString]) -> Result<(Vec<OsString>, LinkCall)> {
        let call = LinkCall { real: self.real, arguments: arguments.into() };
        let Some(command) = arguments.first().filter(|command| !command.as_encoded_bytes().starts_with(b"-")) else {
            log(&self.usage());
            std::process::exit(1);
        };
        if self.real.name == "bwa-mem2" && command == "version" {
            return Err(call.answer_probe(self.real.version));
        }
        let known = self.commands.iter().find(|known| command == known.0);
        let (_, own) = known.ok_or_else(|| call.hand_on(command.display()))?;
        let words = [self.real.name].iter().chain(*own).map(Into::into).chain(arguments[1..].iter().cloned()).collect();
        Ok((words, call))
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.real.name)
}

/// Our own command line, if `program` is the name of bwa or of bwa-mem2.
pub fn translate(program: &str, arguments: &[OsString]) -> Option<Result<(Vec<OsString>, LinkCall)>> {
    TOOLS.iter().find(|tool| tool.real.name == program).map(|tool| tool.translate(arguments))
}

/// Logs how many contigs the .alt file names. Broad's WARP fails a task whose log lacks bwa's line, or in which it says 0.
pub fn log_alt_contigs(prefix: &Path, is_link: bool, monitor: &Monitor) {
    // The job itself reports an index that cannot be read.
    let Ok(count) = IndexFiles::count_alt_contigs(prefix) else { return };
    if is_link {
        log(&format!("[M::bwa_idx_load_from_disk] read {count} ALT contigs"));
    } else if count > 0 {
        monitor.say(format_args!("read {count} ALT contigs"));
    }
}

/// bwa's last three lines, which scripts take for proof that it finished.
pub fn log_success(call: &LinkCall, monitor: &Monitor) {
    log(&format!(
        "[main] Version: {}\n[main] CMD: {}\n[main] Real time: {:.3} sec; CPU: {:.3} sec",
        own_version(call.real),
        on_one_line(&process::command_line()),
        monitor.seconds(),
        process::cpu_seconds()
    ));
}
