//! What the name of an output promises, and what may go to a terminal.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::paths::{Resolved, resolve};

/// Extensions that tell a reader, or a program, what format to expect.
const FORMATS: &[&str] = &["sam", "bam", "cram", "sai", "fmd", "fmr", "json", "bai", "csi", "crai", "zip", "tar"];
const COMPRESSIONS: &[&str] = &["gz", "bgz", "zst", "bz2", "xz", "lz4"];

/// What an output holds.
pub struct Content {
    /// For messages, as in "and this output is ...".
    pub description: &'static str,
    /// The endings, without their first dot, that are right for it.
    pub endings: &'static [&'static str],
    pub is_binary: bool,
}

pub const TEXT: Content = Content { description: "plain text", endings: &[], is_binary: false };

/// The ending of `path` that promises a format, in lower case, such as `bam`, `gz` or `sam.gz`.
pub fn promise(path: &Path) -> Option<String> {
    let extension = |path: &Path, known: &[&str]| {
        Some(path.extension()?.to_str()?.to_ascii_lowercase()).filter(|extension| known.contains(&&**extension))
    };
    match extension(path, COMPRESSIONS) {
        Some(outer) => {
            Some(extension(&path.with_extension(""), FORMATS).map_or(outer.clone(), |inner| format!("{inner}.{outer}")))
        }
        None => extension(path, FORMATS),
    }
}

fn is_terminal(path: &Path) -> bool {
    match resolve(path) {
        _ if path == Path::new("-") => std::io::stdout().is_terminal(),
        // SAFETY: any number can be asked about.
        Resolved::Descriptor(descriptor) => unsafe { libc::isatty(descriptor) == 1 },
        Resolved::Path(path) => path.starts_with("/dev/pts") || path == Path::new("/dev/tty"),
    }
}

impl Content {
    /// Refuses a name that promises something else, and binary data on a terminal.
    pub fn check(&self, path: &Path) -> Result<()> {
        let description = self.description;
        if let Some(promise) = promise(path).filter(|promise| !self.endings.contains(&&**promise)) {
            bail!(
                "{}: the name promises a .{promise} file, and this output is {description}; choose another name",
                path.display()
            );
        }
        ensure!(
            !self.is_binary || !is_terminal(path),
            "this output is {description}, which a terminal cannot show; send it to a file or a pipe"
        );
        Ok(())
    }
}
