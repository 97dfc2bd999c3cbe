//! A lane is one file of reads, or the two files of its mates. A run aligns its lanes in turn.

use std::collections::HashMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::records::header::ReadGroup;
use crate::seq::input::{Input, is_bam_file};
use crate::seq::local_reference::ReferenceLoader;
use crate::seq::mates::open_both;
use crate::support::paths::is_same_file;

#[derive(Clone)]
pub struct Lane {
    pub reads: PathBuf,
    pub mates: Option<PathBuf>,
    /// The files that follow `reads` and `mates`, as if each list were one file.
    pub later_files: [Vec<PathBuf>; 2],
    /// Without a file of mates, `reads` has the two mates of each pair in turn.
    pub is_interleaved: bool,
    /// Without one, the lane has the run's.
    pub read_group: Option<ReadGroup>,
}

/// The open files of a lane.
pub enum LaneInput {
    One(Input),
    Interleaved(Input),
    /// One BAM file that was named for both mates.
    BamOfPairs(Input),
    Two([Input; 2]),
}

/// Fails if the files of a lane's two mates are one, under any names. A BAM file has both mates, and may be named twice.
pub fn ensure_two_files(first: &Path, second: &Path) -> Result<()> {
    let [one, other] = [first, second].map(|path| if path == Path::new("-") { Path::new("/dev/stdin") } else { path });
    ensure!(
        !is_same_file(one, other) || is_bam_file(one) == Some(true),
        "{} and {} are the same file, so each read would be paired with itself; name the file of the second mates, or name this \
         one once and pass --interleaved if it holds both",
        first.display(),
        second.display()
    );
    Ok(())
}

/// The device and the inode of a file, which all its names share. A terminal or /dev/null has none, for it may be named often.
pub fn file_identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().filter(|file| !file.file_type().is_char_device()).map(|file| (file.dev(), file.ino()))
}

/// Fails if two of the `paths` are one file, whose reads would be doubled.
pub fn ensure_each_once(paths: &[PathBuf]) -> Result<()> {
    let mut seen = HashMap::new();
    for path in paths {
        if let Some(earlier) = file_identity(path).and_then(|identity| seen.insert(identity, path)) {
            bail!(
                "{} and {} are the same file, so its reads would be doubled; name it once",
                earlier.display(),
                path.display()
            );
        }
    }
    Ok(())
}

impl Lane {
    pub fn new(reads: &Path, mates: Option<&Path>) -> Lane {
        Lane {
            reads: reads.into(),
            mates: mates.map(Into::into),
            later_files: Default::default(),
            is_interleaved: false,
            read_group: None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.reads].into_iter().chain(&self.mates).chain(self.later_files.iter().flatten())
    }

    pub fn is_paired(&self) -> bool {
        self.is_interleaved || self.mates.is_some()
    }

    pub fn record_options(&self, of_run: &RecordOptions) -> RecordOptions {
        let read_group = self.read_group.as_ref().or(of_run.read_group.as_ref()).cloned();
        RecordOptions { read_group, ..of_run.clone() }
    }

    pub fn open(&self, machine: &Arc<Machine>, reference: &ReferenceLoader) -> Result<LaneInput> {
        let first = &*self.reads;
        let mut input = match self.mates.as_deref() {
            None if self.is_interleaved => LaneInput::Interleaved(Input::open(first, machine)?),
            None => LaneInput::One(Input::open(first, machine)?),
            Some(second) if is_same_file(first, second) && is_bam_file(first) == Some(true) => {
                LaneInput::BamOfPairs(Input::open(first, machine)?)
            }
            Some(second) => LaneInput::Two(open_both(machine, [first, second])?),
        };
        input.files().iter_mut().try_for_each(|file| file.decode_cram(reference, machine))?;
        input.files().iter_mut().zip(&self.later_files).try_for_each(|(file, later)| file.append(later, machine))?;
        Ok(input)
    }
}

impl LaneInput {
    pub fn files(&mut self) -> &mut [Input] {
        match self {
            LaneInput::One(file) | LaneInput::Interleaved(file) | LaneInput::BamOfPairs(file) => {
                std::slice::from_mut(file)
            }
            LaneInput::Two(files) => files,
        }
    }
}
