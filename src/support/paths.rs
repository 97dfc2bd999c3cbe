//! Which file a name leads to, and the check that a run writes none that it reads or writes twice.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// `path` with `.extension` added, whatever it ends in already.
pub fn with_suffix(path: &Path, extension: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(".");
    name.push(extension);
    name.into()
}

/// Where the files of an index lie.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// Their names follow it and a dot.
    Prefix(PathBuf),
    Folder(PathBuf),
}

impl Place {
    pub fn path(&self) -> &Path {
        let (Place::Prefix(path) | Place::Folder(path)) = self;
        path
    }

    pub fn file(&self, name: &str) -> PathBuf {
        match self {
            Place::Prefix(prefix) => with_suffix(prefix, name),
            Place::Folder(folder) => folder.join(name),
        }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path().display().fmt(formatter)
    }
}

/// Folders that were made for a job's files. Those that it leaves empty are removed again.
#[derive(Default)]
pub struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    pub fn make(&mut self, folder: &Path) -> Result<()> {
        let missing = folder.ancestors().take_while(|folder| *folder != Path::new("") && !folder.exists());
        self.0.splice(..0, missing.map(Into::into));
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot make the folder {}; choose another with -p", folder.display()))
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Where a name leads, once its links are followed.
pub enum Destination {
    /// One of this process's own, as /dev/stdout and /dev/fd/3 are.
    Descriptor(RawFd),
    /// It need not exist.
    Path(PathBuf),
}

pub fn resolve(path: &Path) -> Destination {
    const MOST_LINKS: usize = 40;
    let descriptors = Path::new("/proc/self/fd").canonicalize().ok();
    let mut path = path.to_path_buf();
    for _ in 0..MOST_LINKS {
        let number = path.file_name().and_then(|name| name.to_str()?.parse().ok());
        match (number, fs::read_link(&path)) {
            (Some(number), _) if descriptors.is_some() && folder_of(&path).canonicalize().ok() == descriptors => {
                return Destination::Descriptor(number);
            }
            (_, Ok(target)) => path = folder_of(&path).join(target),
            (_, Err(_)) => break,
        }
    }
    Destination::Path(path)
}

/// The file that `target` leads to, so that a link stays a link.
pub fn behind_links(target: &Path) -> PathBuf {
    if let Destination::Path(path) = resolve(target) { path } else { target.into() }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    File(u64, u64),
    /// The folder and the name of one that does not exist yet.
    Absent(u64, u64, OsString),
}

impl Identity {
    /// A terminal or /dev/null has none, for any number of streams can share it.
    fn of(path: &Path) -> Option<Identity> {
        match (path.metadata(), resolve(path)) {
            (Ok(file), _) => (!file.file_type().is_char_device()).then(|| Identity::File(file.dev(), file.ino())),
            (Err(_), Destination::Path(path)) => {
                let folder = folder_of(&path).metadata().ok()?;
                Some(Identity::Absent(folder.dev(), folder.ino(), path.file_name()?.into()))
            }
            (Err(_), Destination::Descriptor(_)) => None,
        }
    }
}

pub fn is_same_file(left: &Path, right: &Path) -> bool {
    Identity::of(left).is_some_and(|left| Some(left) == Identity::of(right))
}

/// Whether `path` still names `file`.
pub fn names(path: &Path, file: &File) -> bool {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    path.metadata().map(identity).is_ok_and(|named| file.metadata().map(identity).is_ok_and(|open| open == named))
}

/// A file of a run.
struct Named {
    shown: String,
    path: PathBuf,
}

impl Named {
    /// `-` is the descriptor, which has a `name`.
    fn new(path: &Path, descriptor: RawFd, name: &str) -> Named {
        match path == Path::new("-") {
            true => Named { shown: name.into(), path: format!("/proc/self/fd/{descriptor}").into() },
            false => Named { shown: path.display().to_string(), path: path.into() },
        }
    }
}

/// Every file that a run reads, must spare, or writes.
#[derive(Default)]
pub struct RunFiles {
    inputs: Vec<Named>,
    outputs: Vec<Named>,
    /// The size of the inputs that are worked through. A pipe counts as endless.
    pub work_bytes: u64,
}

impl RunFiles {
    pub fn read(&mut self, path: impl AsRef<Path>) {
        let input = Named::new(path.as_ref(), 0, "standard input");
        let bytes = input.path.metadata().map_or(0, |file| if file.is_file() { file.len() } else { u64::MAX });
        self.work_bytes = self.work_bytes.saturating_add(bytes);
        self.inputs.push(input);
    }

    /// For an input that is only looked into, or that must be spared.
    pub fn consult(&mut self, path: impl AsRef<Path>) {
        self.inputs.push(Named::new(path.as_ref(), 0, "standard input"));
    }

    pub fn write(&mut self, path: impl AsRef<Path>) {
        self.outputs.push(Named::new(path.as_ref(), 1, "standard output"));
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn check(&self) -> Result<()> {
        let is_pipe = |path: &Path| path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        let standard_inputs = self.inputs.iter().filter(|input| input.path == Path::new("/proc/self/fd/0"));
        ensure!(standard_inputs.count() < 2, "only one input can be standard input");
        let mut inputs = HashMap::new();
        for input in &self.inputs {
            if let Some(earlier) = Identity::of(&input.path).and_then(|identity| inputs.insert(identity, input)) {
                ensure!(
                    !is_pipe(&input.path),
                    "{} and {} are one pipe, which can be read only once",
                    earlier.shown,
                    input.shown
                );
            }
        }
        let mut outputs = HashMap::new();
        // A socket has two directions, so one can be both standard input and standard output.
        let is_socket = |output: &&Named| output.path.metadata().is_ok_and(|file| file.file_type().is_socket());
        for output in self.outputs.iter().filter(|output| !is_socket(output) && Identity::of(&output.path).is_some()) {
            let partial = match resolve(&output.path) {
                Destination::Path(path) => Some(with_suffix(&path, "partial")),
                Destination::Descriptor(_) => None,
            };
            for identity in
                [Some(&output.path), partial.as_ref()].into_iter().flatten().filter_map(|path| Identity::of(path))
            {
                let alias = |other: &Named| {
                    if other.shown == output.shown { String::new() } else { format!(" ({})", other.shown) }
                };
                if let Some(input) = inputs.get(&identity) {
                    bail!(
                        "{}{} is both an input and the output; choose another name for the output",
                        output.shown,
                        alias(input)
                    );
                } else if let Some(other) = outputs.insert(identity, output) {
                    bail!("{}{} is named for two outputs; give each its own name", output.shown, alias(other));
                }
            }
        }
        Ok(())
    }
}
