//! The tool whose name a link has, and handing a job on to it.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::anyhow;

use crate::support::paths::is_same_file;

#[derive(Clone, Copy)]
pub struct RealTool {
    pub name: &'static str,
    /// The release whose output the link gives. Pipelines check this against those that they know.
    pub version: &'static str,
}

impl RealTool {
    /// The variable that names its path, such as BWTSW_BWA_MEM2.
    pub fn variable(self) -> String {
        format!("BWTSW_{}", self.name.to_ascii_uppercase().replace(['-', '.'], "_"))
    }

    /// Its path. This program is passed over, and so is a link to another copy of it.
    pub fn find(self) -> Option<PathBuf> {
        let is_real = |path: &PathBuf| {
            let is_ours = is_same_file(path, Path::new("/proc/self/exe"))
                || path.canonicalize().is_ok_and(|target| target.ends_with("bwtsw-gpu"));
            !is_ours && path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let path = match std::env::var_os(self.variable()).filter(|name| !name.is_empty()) {
            Some(name) => Some(name.into()).filter(is_real),
            None => {
                std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(self.name)).find(is_real)
            }
        };
        // A bare name would be looked up on the PATH again, where the link comes first.
        path.map(|path| if path.components().count() == 1 { Path::new(".").join(path) } else { path })
    }

    /// The first line that it prints for `--version`.
    pub fn installed_version(self) -> Option<String> {
        let output = Command::new(self.find()?).arg("--version").stdin(Stdio::null()).output().ok()?;
        String::from_utf8_lossy(&output.stdout).lines().next().map(Into::into)
    }
}

/// A call of this program under a real tool's name.
pub struct LinkCall {
    pub real: RealTool,
    /// As they were given, without the program's name.
    pub arguments: Vec<OsString>,
}

impl LinkCall {
    /// Replaces this process by the real tool. Returns only if that cannot be run.
    fn exec(&self, real: &Path) -> anyhow::Error {
        anyhow!("cannot run {}: {}", real.display(), Command::new(real).args(&self.arguments).exec())
    }

    /// Hands the job on, and says why. Returns `None` if there is no real tool.
    pub fn try_hand_on(&self, reason: impl Display) -> Option<anyhow::Error> {
        let real = self.real.find()?;
        // A closed log must not end the job.
        let _ = writeln!(std::io::stderr(), "[bwtsw-gpu] handing the job on to {}: {reason}", real.display());
        Some(self.exec(&real))
    }

    /// Hands on a job of which `needed_for` is the part that only the real tool can do, or says that there is none.
    pub fn hand_on(&self, needed_for: impl Display) -> anyhow::Error {
        let name = self.real.name;
        self.try_hand_on(format_args!("`{name} {needed_for}` does not run here")).unwrap_or_else(|| {
            anyhow!(
                "`{name} {needed_for}` needs the real {name}, and there is none; put it on the PATH, or set {} to its path",
                self.real.variable()
            )
        })
    }

    /// Answers a question about the version or the flags of a tool that also aligns. The real one does the aligning, so
    /// it answers if it is there. Nothing is logged, because scripts scrape both streams.
    pub fn answer_probe(&self, own_answer: &str) -> anyhow::Error {
        match self.real.find() {
            Some(real) => self.exec(&real),
            None => print_and_exit(own_answer),
        }
    }
}

pub fn print_and_exit(text: &str) -> ! {
    // A reader such as `head` may have gone.
    let _ = writeln!(std::io::stdout(), "{text}");
    std::process::exit(0)
}
