//! Which file a name leads to, and the check that a run writes none that it reads or writes twice.

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::fs::{self, File, Metadata};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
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

/// The name under which a new file is written until it is whole.
pub fn partial_name(target: &Path) -> PathBuf {
    with_suffix(target, "partial")
}

/// The name that an earlier file has while several files are being replaced together.
pub fn backup_name(target: &Path) -> PathBuf {
    with_suffix(target, "partial.old")
}

/// The free bytes of the file system that `file` is on, if it reports them.
pub fn free_space(file: &File) -> Option<u64> {
    // SAFETY: all zeros is a valid `statvfs`, which the call only fills in.
    let (status, space) = unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(std::os::fd::AsRawFd::as_raw_fd(file), &mut space), space)
    };
    (status == 0 && space.f_blocks > 0).then(|| space.f_bavail.saturating_mul(space.f_frsize))
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

pub fn check_write_access(path: &Path) -> std::io::Result<()> {
    // SAFETY: the path ends in NUL.
    match unsafe { libc::access(c_path(path).as_ptr(), libc::W_OK) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Whether this user may remove the name `path`, or rename another file over it.
pub fn is_removable(path: &Path) -> bool {
    // SAFETY: it takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    // In a folder with the sticky bit, such as /tmp, only root and the owners of the file and the folder may.
    let is_protected = match (folder_of(path).metadata(), path.symlink_metadata()) {
        (Ok(folder), Ok(file)) => folder.mode() & libc::S_ISVTX != 0 && ![0, folder.uid(), file.uid()].contains(&user),
        _ => false,
    };
    !is_protected && check_write_access(folder_of(path)).is_ok()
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
pub enum Resolved {
    /// One of this process's own, as /dev/stdout and /dev/fd/3 are.
    Descriptor(RawFd),
    /// It need not exist.
    Path(PathBuf),
}

/// `path`, and each name that its chain of symbolic links passes through. The last need not exist.
pub fn link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    /// Linux's limit, which ends a loop of links.
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_path_buf()), follow).take(MOST_LINKS + 1)
}

pub fn resolve(path: &Path) -> Resolved {
    let descriptors = Path::new("/proc/self/fd").canonicalize().ok();
    let mut last = PathBuf::new();
    for name in link_chain(path) {
        if let Some(number) = name.file_name().and_then(|name| name.to_str()?.parse().ok())
            && descriptors.is_some()
            && folder_of(&name).canonicalize().ok() == descriptors
        {
            return Resolved::Descriptor(number);
        }
        last = name;
    }
    Resolved::Path(last)
}

/// Whether `path` leads to a regular file, or to a name at which one would be created.
pub fn is_file_output(path: &Path) -> bool {
    path != Path::new("-") && matches!(resolve(path), Resolved::Path(_)) && (path.is_file() || !path.exists())
}

/// One spelling for all that mean the same entry of a folder. A link at the end is not followed.
pub fn entry_name(path: &Path) -> PathBuf {
    let folder = folder_of(path).canonicalize().ok();
    folder.zip(path.file_name()).map_or_else(|| path.into(), |(folder, name)| folder.join(name))
}

/// The file that `target` leads to, so that a link stays a link.
pub fn behind_links(target: &Path) -> PathBuf {
    if let Resolved::Path(path) = resolve(target) { path } else { target.into() }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    File(u64, u64),
    /// The folder and the name of one that does not exist yet.
    Absent(u64, u64, OsString),
}

impl Identity {
    /// A terminal or /dev/null has none, because any number of streams can share it.
    fn of(path: &Path) -> Option<Identity> {
        match (path.metadata(), resolve(path)) {
            (Ok(file), _) => (!file.file_type().is_char_device()).then(|| Identity::File(file.dev(), file.ino())),
            (Err(_), Resolved::Path(path)) => {
                let folder = folder_of(&path).metadata().ok()?;
                Some(Identity::Absent(folder.dev(), folder.ino(), path.file_name()?.into()))
            }
            (Err(_), Resolved::Descriptor(_)) => None,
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

/// A file of a run, and how messages show it.
struct RunFile {
    shown: String,
    path: PathBuf,
}

impl RunFile {
    /// `-` stands for `descriptor`, which messages call `name`.
    fn new(path: &Path, descriptor: RawFd, name: &str) -> RunFile {
        match path == Path::new("-") {
            true => RunFile { shown: name.into(), path: format!("/proc/self/fd/{descriptor}").into() },
            false => RunFile { shown: path.display().to_string(), path: path.into() },
        }
    }
}

/// Every file that a run reads, writes, or must leave alone.
#[derive(Default)]
pub struct RunFiles {
    inputs: Vec<RunFile>,
    outputs: Vec<RunFile>,
    outdated: Vec<PathBuf>,
    /// The total size of the inputs given to `read`. A pipe counts as endless.
    pub work_bytes: u64,
}

impl RunFiles {
    pub fn read(&mut self, path: impl AsRef<Path>) {
        let input = RunFile::new(path.as_ref(), 0, "standard input");
        let bytes = input.path.metadata().map_or(0, |file| if file.is_file() { file.len() } else { u64::MAX });
        self.work_bytes = self.work_bytes.saturating_add(bytes);
        self.inputs.push(input);
    }

    /// For a file that must not be overwritten, but whose size says nothing of the work.
    pub fn consult(&mut self, path: impl AsRef<Path>) {
        self.inputs.push(RunFile::new(path.as_ref(), 0, "standard input"));
    }

    pub fn write(&mut self, path: impl AsRef<Path>) {
        self.outputs.push(RunFile::new(path.as_ref(), 1, "standard output"));
    }

    /// For a file that describes an earlier output, and is removed or renewed with it.
    pub fn outdate(&mut self, path: PathBuf) {
        self.outdated.push(path);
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
        for path in &self.outdated {
            ensure!(
                Identity::of(path).is_none_or(|identity| !inputs.contains_key(&identity)),
                "{} is an input, and has the name of a file that is replaced with the output; rename it",
                path.display()
            );
        }
        let mut outputs = HashMap::new();
        // A socket has two directions, so one can be both standard input and standard output.
        let is_socket = |output: &&RunFile| output.path.metadata().is_ok_and(|file| file.file_type().is_socket());
        for output in self.outputs.iter().filter(|output| !is_socket(output) && Identity::of(&output.path).is_some()) {
            let temporary = match resolve(&output.path) {
                Resolved::Path(path) => vec![partial_name(&path), backup_name(&path)],
                Resolved::Descriptor(_) => Vec::new(),
            };
            for identity in [&output.path].into_iter().chain(&temporary).filter_map(|path| Identity::of(path)) {
                let alias = |other: &RunFile| {
                    if other.shown == output.shown { String::new() } else { format!(" ({})", other.shown) }
                };
                if let Some(input) = inputs.get(&identity) {
                    bail!(
                        "{}{} is both an input and the output; choose another name for the output",
                        output.shown,
                        alias(input)
                    );
                }
                // After a kill, a backup may be a second name of its own output.
                if let Some(other) = outputs.insert(identity, output).filter(|other| !std::ptr::eq(*other, output)) {
                    bail!("{}{} is named for two outputs; give each its own name", output.shown, alias(other));
                }
            }
        }
        Ok(())
    }
}
