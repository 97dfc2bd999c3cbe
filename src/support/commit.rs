//! The one place where earlier files are replaced or removed: all of a job's changes are made, or none.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};

use super::cleanup::uninterrupted;
use super::helpers::lock;
use super::overwrite::InPlaceWrite;
use super::paths::backup_name;
use super::pending_file::{PendingFile, remove_backup};

enum FileChange {
    Remove(PathBuf),
    Rename(PendingFile),
    /// The new contents, and the file that gets them.
    CopyOver(File, PathBuf),
    FlushFolder(PathBuf),
}

/// How a change is taken back.
enum Undo {
    /// The earlier file is under its `backup_name`.
    Restore(PathBuf),
    /// There was no earlier file.
    Delete(PathBuf),
    Overwritten(Box<InPlaceWrite>),
}

impl Undo {
    /// The error says what is left for the user to do.
    fn run(self) -> Result<()> {
        match self {
            Undo::Restore(path) => {
                let backup = backup_name(&path);
                fs::rename(&backup, &path)
                    .with_context(|| format!("rename {} back to {}", backup.display(), path.display()))?;
                // Renaming does nothing if both names still belong to one file.
                remove_backup(&path);
                Ok(())
            }
            Undo::Delete(path) => fs::remove_file(&path).with_context(|| format!("remove {}", path.display())),
            Undo::Overwritten(overwrite) => overwrite.undo(),
        }
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| !file.is_dir())
}

/// Renames `pending` over its target. Unless nothing that can fail follows, the earlier file gets a backup name first.
fn rename(pending: &PendingFile, is_last: bool, undos: &mut Vec<Undo>) -> io::Result<()> {
    let target = &pending.target;
    let had_file = exists(target);
    if had_file && !is_last {
        // With a hard link the name is never missing, but not every file system has them.
        let backup = backup_name(target);
        remove_backup(target);
        fs::hard_link(target, &backup).or_else(|_| fs::rename(target, &backup))?;
        undos.push(Undo::Restore(target.clone()));
    }
    pending.rename_into_place()?;
    undos.extend((!had_file).then(|| Undo::Delete(target.clone())));
    Ok(())
}

fn copy_over(contents: &File, target: &Path, undos: &mut Vec<Undo>) -> Result<()> {
    let mut overwrite = Box::new(InPlaceWrite::begin(target)?);
    let outcome = overwrite.write(contents);
    undos.push(Undo::Overwritten(overwrite));
    outcome
}

impl FileChange {
    fn make(&self, is_last: bool, undos: &mut Vec<Undo>) -> Result<()> {
        match self {
            FileChange::Remove(path) if exists(path) => {
                fs::rename(path, backup_name(path)).with_context(|| format!("cannot remove {}", path.display()))?;
                undos.push(Undo::Restore(path.clone()));
            }
            FileChange::Remove(_) => {}
            FileChange::Rename(pending) => match rename(pending, is_last, undos) {
                // The target is a mount point, as a single file that is bound into a container is.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                    copy_over(&pending.file, &pending.target, undos)?
                }
                outcome => outcome.with_context(|| format!("cannot replace {}", pending.target.display()))?,
            },
            FileChange::CopyOver(contents, target) => copy_over(contents, target, undos)?,
            // Not every file system can flush a folder, and the files themselves are stored already.
            FileChange::FlushFolder(folder) => drop(File::open(folder).and_then(|folder| folder.sync_all())),
        }
        Ok(())
    }
}

/// Changes to files, which `apply` makes in the order in which they were added. Dropping it changes nothing.
#[derive(Default)]
#[must_use]
pub struct Commit(Vec<FileChange>);

/// While `as_one_commit` runs, the changes that wait for its end.
static HELD: Mutex<Option<Commit>> = Mutex::new(None);

impl Commit {
    /// The file need not exist. Of a symbolic link, the link itself is removed.
    pub fn remove(&mut self, path: PathBuf) {
        self.0.push(FileChange::Remove(path));
    }

    /// The file must have been flushed.
    pub fn put(&mut self, pending: PendingFile) {
        self.0.push(FileChange::Rename(pending));
    }

    /// For a target that cannot be renamed over.
    pub fn copy_over(&mut self, contents: File, target: PathBuf) {
        self.0.push(FileChange::CopyOver(contents, target));
    }

    /// After a power cut, no later change to `folder` is on the disk without the earlier ones.
    pub fn flush_folder(&mut self, folder: PathBuf) {
        self.0.push(FileChange::FlushFolder(folder));
    }

    /// Makes the changes. If one fails, those before it are undone.
    pub fn apply(self) -> Result<()> {
        if let Some(held) = &mut *lock(&HELD) {
            held.0.extend(self.0);
            return Ok(());
        }
        self.apply_now()
    }

    fn apply_now(self) -> Result<()> {
        uninterrupted(|| {
            let mut undos = Vec::new();
            let mut changes = self.0.iter().enumerate();
            match changes.try_for_each(|(index, change)| change.make(index + 1 == self.0.len(), &mut undos)) {
                Ok(()) => {
                    for undo in undos {
                        if let Undo::Restore(path) = undo {
                            remove_backup(&path);
                        }
                    }
                    Ok(())
                }
                Err(error) => Err(undos.into_iter().rev().fold(error, |error, undo| match undo.run() {
                    Ok(()) => error,
                    Err(remedy) => anyhow!("{error:#}; to get the earlier files back, {remedy:#}"),
                })),
            }
        })
    }
}

/// Holds back every commit of this process until `job` has succeeded. The command line uses it so that a report, which
/// is written after the other outputs, cannot fail once those have replaced earlier files.
pub fn as_one_commit(job: impl FnOnce() -> Result<()>) -> Result<()> {
    *lock(&HELD) = Some(Commit::default());
    let outcome = job();
    let held = lock(&HELD).take().unwrap_or_default();
    outcome.and_then(|()| held.apply_now())
}

/// Makes the changes that are held back so far, between jobs that do not depend on each other.
pub fn apply_held() -> Result<()> {
    let held = lock(&HELD).as_mut().map(std::mem::take);
    held.map_or(Ok(()), Commit::apply_now)
}
