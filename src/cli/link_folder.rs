//! The command `links`, which fills a folder with a link for each real tool.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{builder_links, bwa_links, database_links, meth_link, process};
use crate::support::monitor::Monitor;

/// The file that was run. Under pip that is a script, and the process is Python.
fn program() -> Result<PathBuf> {
    let named = process::program().filter(|path| path.components().count() > 1);
    let path = named.map_or_else(std::env::current_exe, Path::canonicalize);
    path.context("cannot find this program's own file; call it by its full path")
}

/// Makes no link if any name is taken by something other than a link to a copy of this program, since that may be the real tool.
pub fn make_links(folder: &Path, monitor: &Monitor) -> Result<()> {
    let program = program()?;
    let paths: Vec<_> = bwa_links::names()
        .chain(builder_links::names())
        .chain(database_links::names())
        .chain([meth_link::SCRIPT.name])
        .map(|name| folder.join(name))
        .collect();
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        ensure!(
            path.read_link().is_ok_and(|target| target == program || target.ends_with("bwtsw-gpu")),
            "{} exists, and is no link to bwtsw-gpu; name a folder of its own, and put that first on the PATH",
            path.display()
        );
    }
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for path in &paths {
        // A running pipeline must find a link at every moment, so each is renamed into place.
        let made = tempfile::Builder::new().make_in(folder, |draft| std::os::unix::fs::symlink(&program, draft));
        made.and_then(|link| Ok(link.persist(path)?)).with_context(|| format!("cannot make {}", path.display()))?;
    }
    monitor.say(format_args!("made {} links; put {} first on the PATH", paths.len(), folder.canonicalize()?.display()));
    Ok(())
}
