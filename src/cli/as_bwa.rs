//! What the program does when it is called through a link named `bwa`.

use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;

/// Pipelines check the first part of this against the bwa releases that they know.
const USAGE: &str = concat!(
    "\nProgram: bwa (served by bwtsw-gpu)\nVersion: 0.7.19-bwtsw-gpu-",
    env!("CARGO_PKG_VERSION"),
    "\n\nUsage:   bwa <command> [options]\n\n",
    "Command: index, aln, samse and sampe run in bwtsw-gpu; add --help for their options.\n",
    "         Any other runs in the real bwa, named by BWTSW_BWA or found on the PATH.\n",
);

/// A bwa that is not this program, nor another copy of it under a link.
fn real_bwa() -> Option<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let own = identity(Path::new("/proc/self/exe"));
    let is_real = |path: &PathBuf| {
        let is_ours = identity(path) == own || path.canonicalize().is_ok_and(|target| target.ends_with("bwtsw-gpu"));
        !is_ours
            && path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    };
    match std::env::var_os("BWTSW_BWA").filter(|name| !name.is_empty()) {
        Some(name) => Some(name.into()).filter(is_real),
        None => std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join("bwa")).find(is_real),
    }
}

/// Returns only if the command is one of ours, or with the reason why it cannot be handed on.
pub fn hand_on(arguments: &[OsString]) -> anyhow::Result<()> {
    let Some(command) = arguments.get(1).filter(|command| !command.as_encoded_bytes().starts_with(b"-")) else {
        eprintln!("{USAGE}");
        std::process::exit(1);
    };
    if ["index", "aln", "samse", "sampe"].iter().any(|ours| command == ours) {
        return Ok(());
    }
    let missing = || {
        anyhow!(
            "`bwa {}` needs the real bwa, and there is none; put it on the PATH, or set BWTSW_BWA to its path",
            command.display()
        )
    };
    let bwa = real_bwa().ok_or_else(missing)?;
    Err(anyhow!("cannot run {}: {}", bwa.display(), std::process::Command::new(&bwa).args(&arguments[1..]).exec()))
}
