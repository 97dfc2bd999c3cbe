//! The tool whose name a link has, for the work that is handed on to it.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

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
        format!("BWTSW_{}", self.name.to_ascii_uppercase().replace('-', "_"))
    }

    pub fn own_version(self) -> String {
        format!("{}-bwtsw-gpu-{}", self.version, env!("CARGO_PKG_VERSION"))
    }

    /// One that is not this program, nor another copy of it under a link.
    pub fn find(self) -> Option<PathBuf> {
        let is_real = |path: &PathBuf| {
            let is_ours = is_same_file(path, Path::new("/proc/self/exe"))
                || path.canonicalize().is_ok_and(|target| target.ends_with("bwtsw-gpu"));
            !is_ours && path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        match std::env::var_os(self.variable()).filter(|name| !name.is_empty()) {
            Some(name) => Some(name.into()).filter(is_real),
            None => {
                std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(self.name)).find(is_real)
            }
        }
    }

    /// Becomes the real tool, or says why it cannot. `needed_for` is what of the `arguments` only that can do.
    pub fn hand_on(self, arguments: &[OsString], needed_for: impl std::fmt::Display) -> anyhow::Error {
        let name = self.name;
        match self.find() {
            Some(real) => {
                anyhow!("cannot run {}: {}", real.display(), std::process::Command::new(&real).args(arguments).exec())
            }
            None => anyhow!(
                "`{name} {needed_for}` needs the real {name}, and there is none; put it on the PATH, or set {} to its path",
                self.variable()
            ),
        }
    }
}
