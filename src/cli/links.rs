//! What the program does when it is called through a link that has the name of bwa or of bwa-mem2.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::real_tool::RealTool;

/// A tool whose name a link can have.
struct Tool {
    real: RealTool,
    /// Its commands that run here, each with the words that it stands for.
    commands: &'static [(&'static str, &'static [&'static str])],
}

const TOOLS: &[Tool] = &[
    Tool {
        real: RealTool { name: "bwa", version: "0.7.19" },
        commands: &[
            ("index", &["index"]),
            ("mem", &["mem"]),
            ("aln", &["aln"]),
            ("samse", &["samse"]),
            ("sampe", &["sampe"]),
        ],
    },
    Tool {
        real: RealTool { name: "bwa-mem2", version: "2.2.1" },
        commands: &[("index", &["build", "--format", "bwa-mem2"])],
    },
];

impl Tool {
    /// nf-core takes the version to be all between "Version:" and "Contact:".
    fn usage(&self) -> String {
        let name = self.real.name;
        let variable = self.real.variable();
        let commands: Vec<_> = self.commands.iter().map(|command| command.0).collect();
        [
            format!("\nProgram: {name} (served by bwtsw-gpu)"),
            format!("Version: {}", self.real.own_version()),
            format!("Contact: the bwtsw-gpu project, not the authors of {name}\n"),
            format!("Usage:   {name} <command> [options]\n"),
            format!("Command: {} run in bwtsw-gpu; add --help for the options.", commands.join(", ")),
            format!("         Any other runs in the real {name}, named by {variable} or found on the PATH.\n"),
        ]
        .join("\n")
    }
}

/// Our own command line for `words`. Does not return if they are another tool's to run.
pub fn translate(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some(tool) =
        TOOLS.iter().find(|tool| words.first().is_some_and(|program| Path::new(program).ends_with(tool.real.name)))
    else {
        return Ok(words);
    };
    let Some(command) = words.get(1).filter(|command| !command.as_encoded_bytes().starts_with(b"-")) else {
        eprintln!("{}", tool.usage());
        std::process::exit(1);
    };
    let (_, own) = tool
        .commands
        .iter()
        .find(|known| command == known.0)
        .ok_or_else(|| tool.real.hand_on(&words[1..], command.display()))?;
    words.splice(1..2, own.iter().map(Into::into));
    Ok(words)
}
