//! What a build may replace in its place, and putting the new files there.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::formats::Format;
use crate::formats::companions::Companion;
use crate::formats::manifest::Manifest;
use crate::seq::reference::Reference;
use crate::support::commit::Commit;
use crate::support::digest::Digest;
use crate::support::monitor::Monitor;
use crate::support::paths::{Place, behind_links, folder_of};
use crate::support::pending_file::{PendingFile, flush, remove_abandoned};
use crate::support::staging::StagedFile;

/// What a build does to the files that are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Overwrite {
    /// It replaces only its own formats, and only if they are out of date.
    IfOutdated,
    Always,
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

/// The right to change a place, which one build has at a time.
pub struct Replacement<'a> {
    place: &'a Place,
    formats: &'a [Format],
    overwrite: Overwrite,
    /// The new manifest, whose lock stands for the whole place.
    manifest_file: PendingFile,
    old_manifest: Manifest,
    /// The other formats there that stay, and those that go.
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

    /// Refuses to change, under another format, the `files` that it shares with this build.
    pub fn check_shared(&mut self, files: &[StagedFile]) -> Result<()> {
        for other in std::mem::take(&mut self.kept) {
            let names = other.names();
            let mut shared = files.iter().filter(|file| names.contains(&file.name));
            match shared.find(|file| Digest::of_file(&self.place.file(&file.name)) != Some(file.digest())) {
                None => self.kept.push(other),
                Some(_) if self.overwrite == Overwrite::Always => self.displaced.push(other),
                Some(file) => bail!(
                    "{} holds a {other} index whose .{} file this build would change; add {other} to --format, pass --force to remove it, or choose another prefix with -p",
                    self.place,
                    file.name
                ),
            }
        }
        self.check_hidden(files)
    }

    /// Refuses to build an index that its readers would pass over for one of another reference.
    fn check_hidden(&mut self, files: &[StagedFile]) -> Result<()> {
        let Some(preferred) =
            self.formats.iter().find_map(|format| format.preferred_prefix(self.place.path())).map(Place::Prefix)
        else {
            return Ok(());
        };
        let is_same = |file: &StagedFile| Digest::of_file(&preferred.file(&file.name)) == Some(file.digest());
        if files.iter().filter(|file| ["pac", "ann"].contains(&&*file.name)).all(is_same) {
            return Ok(());
        } else if self.overwrite == Overwrite::IfOutdated {
            bail!(
                "{preferred}.* is an index of another reference, which would be used instead of this one; remove it, or pass --force"
            );
        }
        let hidden = self.formats.iter().filter(|format| format.preferred_prefix(self.place.path()).is_some());
        self.stale.extend(hidden.flat_map(|format| format.names()).map(|name| preferred.file(&name)));
        self.stale.push(Manifest::path(&preferred));
        Ok(())
    }

    /// Plans to remove the companions that an earlier build wrote for another reference, and warns of any other
    /// file that is left from one. `renewed` are those that this build writes.
    pub fn check_others(&mut self, reference: &Reference, renewed: &[Companion], monitor: &Monitor) {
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
                monitor.warn(format_args!(
                    "{} describes another reference; remove it, or pass --fai or --dict",
                    path.display()
                ));
            }
        }
        for format in &self.kept {
            if self.old_manifest.index(format.number()).is_some_and(|listed| listed.source != reference.source) {
                monitor.warn(format_args!(
                    "the {format} index {} is from another FASTA file; add {format} to --format",
                    self.place
                ));
            }
        }
    }

    /// Flushes the files, and adds to `commit` the changes that put them in place.
    ///
    /// Each format's key files are removed before any rename and come back last. A build that is
    /// killed in between therefore leaves a place that every tool refuses, never a mix that one reads.
    pub fn commit(mut self, mut manifest: Manifest, files: Vec<StagedFile>, commit: &mut Commit) -> Result<()> {
        let kept = self
            .old_manifest
            .indexes
            .into_iter()
            .filter(|index| self.kept.iter().any(|kept| kept.number() == index.format));
        manifest.indexes.extend(kept);
        self.old_manifest.companions.retain(|old| manifest.companions.iter().all(|new| new.0 != old.0));
        manifest.companions.extend(self.old_manifest.companions);
        let manifest = manifest.encode()?;
        let file = &mut self.manifest_file.file;
        file.write_all(&manifest)
            .and_then(|()| flush(file))
            .context("cannot write the manifest; check the free space")?;

        let keys: Vec<String> = self.formats.iter().chain(&self.displaced).flat_map(|format| format.keys()).collect();
        let staged = files.iter().map(|file| file.name.clone());
        let wanted: Vec<String> = self.kept.iter().flat_map(|format| format.names()).chain(staged).collect();
        // A killed build may have left files of a format whose key file is gone.
        let gone = Format::all_for(self.place).filter(|format| keys.contains(&format.keys()[0]));
        let leftovers = gone.flat_map(|format| format.names()).filter(|name| !wanted.contains(name));
        // bwa-meth refuses an index that is older than its FASTA file.
        let now = SystemTime::now();
        let files =
            files.into_iter().map(|file| Ok((keys.contains(&file.name), file.flush()?))).collect::<Result<Vec<_>>>()?;
        files.iter().map(|file| &file.1).chain([&self.manifest_file]).for_each(|own| drop(own.file.set_modified(now)));
        let mut folders: Vec<PathBuf> = files.iter().map(|file| folder_of(&file.1.target).into()).collect();
        folders.dedup();
        let (key_files, other_files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.0);

        // Through a link, the file that it leads to is replaced.
        keys.iter().for_each(|name| commit.remove(behind_links(&self.place.file(name))));
        leftovers.map(|name| self.place.file(&name)).chain(self.stale).for_each(|path| commit.remove(path));
        commit.remove(self.manifest_file.target.clone());
        folders.iter().for_each(|folder| commit.flush_folder(folder.clone()));
        other_files.into_iter().chain(key_files).for_each(|file| commit.put(file.1));
        // The new manifest goes last, because its name is the lock. Until then the index loads without one.
        commit.put(self.manifest_file);
        folders.into_iter().for_each(|folder| commit.flush_folder(folder));
        Ok(())
    }
}
