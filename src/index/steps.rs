//! The first and the last steps of every build: taking its places or skipping it, and putting its files there.

use anyhow::Result;

use super::replace::{Overwrite, Replacement};
use super::request::{BuildRequest, BuildTarget};
use crate::formats::Format;
use crate::formats::manifest::{ListedIndex, Manifest};
use crate::machine::Machine;
use crate::support::commit::Commit;
use crate::support::digest::Digest;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;
use crate::support::paths::{NewFolders, Place, folder_of};
use crate::support::staging::Staging;

/// Makes the folders of a target, and waits for any other build that is writing there.
fn begin<'a>(
    machine: &Machine,
    request: &BuildRequest,
    target: &'a BuildTarget,
    folders: &mut NewFolders,
) -> Result<Replacement<'a>> {
    if matches!(target.place, Place::Folder(_)) {
        target.paths().iter().try_for_each(|path| folders.make(folder_of(path)))?;
    }
    Replacement::begin(&target.place, &target.formats, request.overwrite, &machine.monitor)
}

/// Whether the build has been done, so that only its files' times have to be renewed.
fn can_skip(machine: &Machine, request: &BuildRequest, targets: &[BuildTarget], can_build: bool) -> bool {
    let monitor = &machine.monitor;
    if request.overwrite == Overwrite::Always || !monitor.time(Stage::CheckIndex, || request.is_done(targets)) {
        return false;
    }
    match request.renew_times(targets) {
        // Only a file's owner can set its time, but a build replaces the file.
        Err(_) if can_build => return false,
        Err(error) => {
            monitor.warn(format_args!("the index stays older than its FASTA file, which make would notice: {error}"))
        }
        Ok(()) => {}
    }
    true
}

/// Takes the place of each target, or returns `None` if all of them are up to date.
pub fn begin_unless_done<'a>(
    machine: &Machine,
    request: &BuildRequest,
    targets: &'a [BuildTarget],
    folders: &mut NewFolders,
) -> Result<Option<Vec<Replacement<'a>>>> {
    // An error here waits until after the next check, because an index that is up to date may be in a read-only folder.
    let replacements: Result<Vec<_>> = targets.iter().map(|target| begin(machine, request, target, folders)).collect();
    if !can_skip(machine, request, targets, replacements.is_ok()) {
        return replacements.map(Some);
    }
    for BuildTarget { place, .. } in targets {
        machine.monitor.say(format_args!("the index {place} is up to date; --force builds it again"));
    }
    machine.monitor.add(Count::UpToDate, 1);
    Ok(None)
}

/// The manifest's entry for the staged `files` of a format.
pub fn listed_index(
    format: Format,
    fingerprint: Option<u64>,
    source: Digest,
    reference_checksum: Option<u32>,
    files: &Staging,
) -> ListedIndex {
    let staged = |name: String| files.find(&name).map(|file| (name, file.digest()));
    ListedIndex {
        format: format.number(),
        source,
        reference_checksum,
        fingerprint: fingerprint.unwrap_or(0),
        files: format.names().into_iter().filter_map(staged).collect(),
    }
}

/// Puts the manifest and the files of every target in place together.
pub fn finish(
    targets: &[BuildTarget],
    replacements: Vec<Replacement>,
    staged: Vec<(Manifest, Staging)>,
    monitor: &Monitor,
) -> Result<()> {
    let mut commit = Commit::default();
    for (replacement, (manifest, own)) in replacements.into_iter().zip(staged) {
        monitor.time(Stage::Flush, || replacement.commit(manifest, own.files, &mut commit))?;
    }
    monitor.time(Stage::Flush, || commit.apply())?;
    for BuildTarget { place, formats, .. } in targets {
        for format in formats {
            monitor.say(format_args!("wrote the {format} index {place}, for {}", format.description().readers));
        }
    }
    Ok(())
}
