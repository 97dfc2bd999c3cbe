//! Decides which existing files a build may replace or remove, and puts the new files in place.

use std::fmt::Display;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::stale::CheckedReference;
use crate::formats::Format;
use crate::formats::companions::Companion;
use crate::formats::manifest::Manifest;
use crate::seq::reference::Reference;
use crate::support::commit::{self, Commit};
use crate::support::digest::Digest;
use crate::support::monitor::Monitor;
use crate::support::paths::{Place, behind_links, folder_of};
use crate::support::pending_file::{PendingFile, flush, remove_abandoned};
use crate::support::staging::StagedFile;

/// What a build does to the files that are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Overwrite {
    /// It replaces its own formats if they are out of date, and refuses to harm or to outdate any other.
    IfOutdated,
    /// It builds in any case, and removes the indexes that it would harm or outdate.
    Always,
    /// For a link: it replaces what the real builder would, and warns of the other indexes that this harms or outdates.
    AsRealBuilder,
}

impl Overwrite {
    /// Refuses a build for a `problem` with other files, or warns of it. Returns whether those files are to be removed.
    pub fn settle(self, problem: impl Display, remedy: impl Display, monitor: &Monitor) -> Result<bool> {
        match self {
            Overwrite::IfOutdated => bail!("{problem}; {remedy}, or pass --force to remove it"),
            Overwrite::Always => monitor.warn(format_args!("{problem}, so it is removed")),
            Overwrite::AsRealBuilder => monitor.warn(format_args!("{problem}; build it again or remove it")),
        }
        Ok(self == Overwrite::Always)
    }

    /// Calls `settle` for an index of another reference.
    pub fn settle_outdated(self, format: Format, place: &Place, monitor: &Monitor) -> Result<bool> {
        self.settle(
            format_args!("{place} holds a {format} index of another reference or of an earlier version of this one"),
            format_args!("add {format} to the --format of `build`, choose another prefix with -p"),
            monitor,
        )
    }
}

/// The files of every index on `place`, with their companions and the FASTA file of that name.
pub fn files_on(place: &Place) -> Vec<PathBuf> {
    let prefix = place.path();
    let preferred = Format::all_for(place).find_map(|format| format.preferred_prefix(prefix)).map(Place::Prefix);
    let names: Vec<String> = Format::all_for(place).flat_map(|format| format.names()).chain(["alt".into()]).collect();
    let files = preferred
        .iter()
        .chain([place])
        .flat_map(|place| names.iter().map(|name| place.file(name)).chain([Manifest::path(place)]));
    files
        .chain(companions_on(place).iter().map(|companion| companion.path(prefix)))
        .chain([prefix.into()])
        .filter(|path| path.is_file())
        .collect()
}

fn companions_on(place: &Place) -> &'static [Companion] {
    if matches!(place, Place::Prefix(_)) { &Companion::ALL } else { &[] }
}

/// Whether the complete `file` has other bytes than the one of its name on `place`.
fn changes(file: &StagedFile, place: &Place) -> bool {
    Digest::of_file(&place.file(&file.name)) != Some(file.digest())
}

/// A build's lock on a place, and its plan for the files that are there.
pub struct Replacement<'a> {
    place: &'a Place,
    formats: &'a [Format],
    overwrite: Overwrite,
    /// The pending manifest. Its lock keeps other builds out of the whole place.
    manifest_file: PendingFile,
    old_manifest: Manifest,
    /// The other formats in the place that are kept, and those that are removed.
    kept: Vec<Format>,
    displaced: Vec<Format>,
    /// Other files that describe the old reference, or that would hide the new index.
    stale: Vec<PathBuf>,
}

impl<'a> Replacement<'a> {
    pub fn begin(place: &'a Place, formats: &'a [Format], overwrite: Overwrite, monitor: &Monitor) -> Result<Self> {
        let manifest_file = PendingFile::create_in_turn(&Manifest::path(place), monitor)?;
        for name in Format::all_for(place).flat_map(|format| format.names()) {
            remove_abandoned(&place.file(&name))?;
        }
        for companion in companions_on(place) {
            remove_abandoned(&companion.path(place.path()))?;
        }
        let shares_key = |other: &Format| formats.iter().any(|format| format.keys() == other.keys());
        let (displaced, kept): (Vec<_>, _) =
            Format::all_for(place).filter(|other| !formats.contains(other) && other.is_on(place)).partition(shares_key);
        if let Some(other) = displaced.first()
            && overwrite == Overwrite::IfOutdated
        {
            bail!(
                "{place} holds a {other} index, whose files this build would replace; pass --force, or choose another prefix with -p"
            );
        }
        // A manifest that cannot be read is simply replaced.
        let old_manifest = Manifest::load(place).unwrap_or_default();
        Ok(Replacement { place, formats, overwrite, manifest_file, old_manifest, kept, displaced, stale: Vec::new() })
    }

    /// Settles what becomes of the other formats there, if they are of another reference or if the staged `files`
    /// would change one that they share.
    pub fn check_formats(&mut self, source: CheckedReference, files: &[StagedFile], monitor: &Monitor) -> Result<()> {
        let Replacement { place, overwrite, .. } = *self;
        for other in std::mem::take(&mut self.kept) {
            let names = other.names();
            let mut shared = files.iter().filter(|file| names.contains(&file.name) && other.reads_shared(&file.name));
            let is_removed = if source.outdates(other, place, &self.old_manifest) {
                overwrite.settle_outdated(other, place, monitor)?
            } else if let Some(file) = shared.find(|file| changes(file, place)) {
                overwrite.settle(
                    format_args!(
                        "{place} holds a {other} index, and this build changes its {}",
                        place.file(&file.name).display()
                    ),
                    format_args!("add {other} to the --format of `build`, choose another prefix with -p"),
                    monitor,
                )?
            } else {
                false
            };
            if is_removed { &mut self.displaced } else { &mut self.kept }.push(other);
        }
        self.check_hidden(files, monitor)
    }

    /// Settles what becomes of an index of another reference that readers would prefer to this one.
    fn check_hidden(&mut self, files: &[StagedFile], monitor: &Monitor) -> Result<()> {
        let Some(preferred) =
            self.formats.iter().find_map(|format| format.preferred_prefix(self.place.path())).map(Place::Prefix)
        else {
            return Ok(());
        };
        let mut of_reference = files.iter().filter(|file| ["pac", "ann"].contains(&&*file.name));
        let problem =
            format!("{preferred}.* is an index of another reference, which would be used instead of this one");
        if !of_reference.any(|file| changes(file, &preferred))
            || !self.overwrite.settle(problem, "choose another prefix with -p", monitor)?
        {
            return Ok(());
        }
        let hidden = self.formats.iter().filter(|format| format.preferred_prefix(self.place.path()).is_some());
        self.stale.extend(hidden.flat_map(|format| format.names()).map(|name| preferred.file(&name)));
        self.stale.push(Manifest::path(&preferred));
        Ok(())
    }

    /// Plans to remove the companions that an earlier build wrote for another reference. Those of other programs are
    /// never removed, so they stop the build. `renewed` are those that this build writes.
    pub fn check_companions(
        &mut self,
        reference: &Reference,
        fasta: &Path,
        renewed: &[Companion],
        monitor: &Monitor,
    ) -> Result<()> {
        for &companion in companions_on(self.place).iter().filter(|companion| !renewed.contains(companion)) {
            let path = companion.path(self.place.path());
            let is_current = |listed: &(Companion, Digest, Digest)| {
                listed.1 == reference.source && Digest::of_file(&path) == Some(listed.2)
            };
            let outdated = self
                .old_manifest
                .companions
                .extract_if(.., |listed| listed.0 == companion && !is_current(listed))
                .next();
            if outdated.is_some_and(|listed| Digest::of_file(&path) == Some(listed.2)) {
                monitor.warn(format_args!(
                    "{} is of the old reference, and is removed; --fai and --dict write such files",
                    path.display()
                ));
                self.stale.push(path);
            } else if path.is_file() && fs::read(&path).is_ok_and(|contents| !companion.describes(&contents, reference))
            {
                let problem =
                    format!("{} describes another reference; remove it, or pass --fai or --dict", path.display());
                // One that is newer than the FASTA file may be half written by another step of a pipeline.
                let [own_time, fasta_time] =
                    [&path, fasta].map(|path| path.metadata().and_then(|file| file.modified()).ok());
                ensure!(self.overwrite != Overwrite::IfOutdated || own_time > fasta_time, problem);
                monitor.warn(problem);
            }
        }
        Ok(())
    }

    /// Flushes the files, and adds to `commit` the changes that put them in place.
    ///
    /// Each format's key files are removed before any rename and are put in place last. If the build is killed in
    /// between, every tool refuses the index, so none reads a mix of old and new files.
    pub fn commit(mut self, mut manifest: Manifest, files: Vec<StagedFile>, commit: &mut Commit) -> Result<()> {
        let gone: Vec<u32> =
            Format::all_for(self.place).filter(|format| !self.kept.contains(format)).map(Format::number).collect();
        manifest.indexes.extend(self.old_manifest.indexes.into_iter().filter(|index| !gone.contains(&index.format)));
        self.old_manifest.companions.retain(|old| manifest.companions.iter().all(|new| new.0 != old.0));
        manifest.companions.extend(self.old_manifest.companions);
        for listed in &mut manifest.indexes {
            let is_renewed =
                |name: &str| Format::numbered(listed.format).is_some_and(|format| !format.reads_shared(name));
            for (name, digest) in listed.files.iter_mut().filter(|file| is_renewed(&file.0)) {
                *digest = files.iter().find(|file| file.name == *name).map_or(*digest, StagedFile::digest);
            }
        }
        let is_needed = manifest != Manifest::default();
        let manifest = manifest.encode()?;
        let file = &mut self.manifest_file.file;
        file.write_all(&manifest)
            .and_then(|()| flush(file))
            .context("cannot write the manifest; check the free space")?;

        let keys: Vec<String> = self.formats.iter().chain(&self.displaced).flat_map(|format| format.keys()).collect();
        let staged = files.iter().map(|file| file.name.clone());
        let wanted: Vec<String> = self.kept.iter().flat_map(|format| format.names()).chain(staged).collect();
        // A killed build may have left files of a format whose key file is gone.
        // Kaiju's .bwt file is no sign of bwa's other files.
        let is_alike = |format: &Format| {
            self.formats.iter().chain(&self.displaced).any(|own| own.is_database() == format.is_database())
        };
        let gone = Format::all_for(self.place).filter(|format| keys.contains(&format.keys()[0]) && is_alike(format));
        let leftovers =
            gone.flat_map(|format| format.names()).filter(|name| !wanted.contains(name) && !keys.contains(name));
        // bwa-meth refuses an index that is older than its FASTA file.
        let now = SystemTime::now();
        let files =
            files.into_iter().map(|file| Ok((keys.contains(&file.name), file.flush()?))).collect::<Result<Vec<_>>>()?;
        files.iter().map(|file| &file.1).chain([&self.manifest_file]).for_each(|own| drop(own.file.set_modified(now)));
        let mut folders: Vec<PathBuf> = files.iter().map(|file| folder_of(&file.1.target).into()).collect();
        folders.dedup();
        let (key_files, other_files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.0);

        // A symbolic link's target is replaced. Where a key file only goes away, the link goes and its target stays.
        for name in &keys {
            let path = self.place.file(name);
            commit.remove(if wanted.contains(name) { behind_links(&path) } else { path });
        }
        leftovers.map(|name| self.place.file(&name)).chain(self.stale).for_each(|path| commit.remove(path));
        commit.remove(self.manifest_file.target.clone());
        folders.iter().for_each(|folder| commit.flush_folder(folder.clone()));
        other_files.into_iter().chain(key_files).for_each(|file| commit.put(file.1));
        // The new manifest goes last, because its name is the lock. Until then the index loads without one.
        if is_needed {
            commit.put(self.manifest_file);
        }
        folders.into_iter().for_each(|folder| commit.flush_folder(folder));
        Ok(())
    }
}

/// Removes the indexes on `place` that are of another reference. The caller must hold no other place, so that two builds
/// cannot wait for each other. The other build may have renewed them meanwhile, so they are judged again.
pub fn remove_outdated(place: &Place, source: CheckedReference, monitor: &Monitor) -> Result<()> {
    commit::apply_held()?;
    let mut replacement = Replacement::begin(place, &[], Overwrite::Always, monitor)?;
    replacement.check_formats(source, &[], monitor)?;
    let mut commit = Commit::default();
    let files = replacement.displaced.iter().flat_map(|format| format.names()).map(|name| place.file(&name));
    let files: Vec<PathBuf> = files.collect();
    replacement.commit(Manifest::default(), Vec::new(), &mut commit)?;
    commit.apply()?;
    commit::apply_held()?;
    // Only the folders that are now empty can be removed.
    let folders = files.iter().flat_map(|path| path.ancestors().skip(1));
    folders.filter(|folder| folder.starts_with(place.path())).for_each(|folder| drop(fs::remove_dir(folder)));
    Ok(())
}
