//! Where a command's stream of output goes: standard output, or a file that appears only when whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};

use super::monitor::Monitor;
use super::pending_file::PendingFile;

enum Destination {
    Direct(File),
    Pending(PendingFile),
}

pub struct Output {
    name: String,
    destination: Destination,
}

impl Output {
    /// `None` and `-` are standard output.
    pub fn create(path: Option<&Path>, monitor: &Monitor) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            let file = io::stdout().as_fd().try_clone_to_owned().context("standard output is closed")?.into();
            return Ok(Output { name: "standard output".into(), destination: Destination::Direct(file) });
        };
        // A pipe, a device or another process's descriptor cannot be renamed over.
        let special = path.starts_with("/dev/fd") || path.starts_with("/proc") || path == Path::new("/dev/stdout");
        let destination = if special || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            Destination::Direct(File::create(path).with_context(|| format!("cannot write {}", path.display()))?)
        } else {
            // Through a link, the file that it points to is replaced.
            Destination::Pending(PendingFile::create(&path.canonicalize().unwrap_or(path.into()), monitor)?)
        };
        Ok(Output { name: path.display().to_string(), destination })
    }

    /// Where temporary files that belong to this output go.
    pub fn folder(&self) -> std::path::PathBuf {
        match &self.destination {
            Destination::Direct(_) => std::env::temp_dir(),
            Destination::Pending(pending) => Path::new(".").join(&pending.target).with_file_name("."),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (Destination::Direct(file) | Destination::Pending(PendingFile { file, .. })) = &mut self.destination;
        file.write_all(bytes).with_context(|| format!("cannot write {}; check the free space there", self.name))
    }

    pub fn finish(self) -> Result<()> {
        match self.destination {
            Destination::Direct(_) => Ok(()),
            Destination::Pending(file) => file.rename_into_place(),
        }
    }
}
