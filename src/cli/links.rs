//! What the program does when it is called through a link that has another tool's name.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::support::paths::is_same_file;

/// A tool whose name a link can have.
struct Tool {
    name: &'static str,
    /// The release whose output it gives. Pipelines check this against those that they know.
    version: &'static str,
    /// Names the real tool.
    variable: &'static str,
    /// Its commands that run here, each with the words that it stands for.
    commands: &'static [(&'static str, &'static [&'static str])],
}

const TOOLS: &[Tool] = &[
    Tool {
        name: "bwa",
        version: "0.7.19",
        variable: "BWTSW_BWA",
        commands: &[("index", &["index"]), ("aln", &["aln"]), ("samse", &["samse"]), ("sampe", &["sampe"])],
    },
    Tool {
        name: "bwa-mem2",
        version: "2.2.1",
        variable: "BWTSW_BWA_MEM2",
        commands: &[("index", &["build", "--format", "bwa-mem2"])],
    },
];

impl Tool {
    /// nf-core takes the version to be all between "Version:" and "Contact:".
    fn usage(&self) -> String {
        let Tool { name, version, variable, .. } = self;
        let commands: Vec<_> = self.commands.iter().map(|command| command.0).collect();
        [
            format!("\nProgram: {name} (served by bwtsw-gpu)"),
            format!("Version: {version}-bwtsw-gpu-{}", env!("CARGO_PKG_VERSION")),
            format!("Contact: the bwtsw-gpu project, not the authors of {name}\n"),
            format!("Usage:   {name} <command> [options]\n"),
            format!("Command: {} run in bwtsw-gpu; add --help for the options.", commands.join(", ")),
            format!("         Any other runs in the real {name}, named by {variable} or found on the PATH.\n"),
        ]
        .join("\n")
    }

    /// One that is not this program, nor another copy of it under a link.
    fn find_real(&self) -> Option<PathBuf> {
        let is_real = |path: &PathBuf| {
            let is_ours = is_same_file(path, Path::new("/proc/self/exe"))
                || path.canonicalize().is_ok_and(|target| target.ends_with("bwtsw-gpu"));
            !is_ours && path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        match std::env::var_os(self.variable).filter(|name| !name.is_empty()) {
            Some(name) => Some(name.into()).filter(is_real),
            None => {
                std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(self.name)).find(is_real)
            }
        }
    }

    /// Becomes the real tool, or says why it cannot.
    fn hand_on(&self, arguments: &[OsString]) -> anyhow::Error {
        let Tool { name, variable, .. } = self;
        match self.find_real() {
            Some(real) => {
                anyhow!("cannot run {}: {}", real.display(), std::process::Command::new(&real).args(arguments).exec())
            }
            None => anyhow!(
                "`{name} {}` needs the real {name}, and there is none; put it on the PATH, or set {variable} to its path",
                arguments[0].display()
            ),
        }
    }
}

/// Our own command line for `words`. Does not return if they are another tool's to run.
pub fn translate(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some(tool) =
        TOOLS.iter().find(|tool| words.first().is_some_and(|program| Path::new(program).ends_with(tool.name)))
    else {
        return Ok(words);
    };
    let Some(command) = words.get(1).filter(|command| !command.as_encoded_bytes().starts_with(b"-")) else {
        eprintln!("{}", tool.usage());
        std::process::exit(1);
    };
    let (_, own) = tool.commands.iter().find(|known| command == known.0).ok_or_else(|| tool.hand_on(&words[1..]))?;
    words.splice(1..2, own.iter().map(Into::into));
    Ok(words)
}
