//! What a build may replace on its prefix, and putting the new files in place.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::formats::Format;
use crate::formats::companions::Companion;
use crate::formats::manifest::{self, Manifest};
use crate::seq::reference::Reference;
use crate::support::cleanup::uninterrupted;
use crate::support::digest::Digest;
use crate::support::monitor::Monitor;
use crate::support::paths::{behind_links, folder_of, with_suffix};
use crate::support::pending_file::{PendingFile, flush, remove_abandoned};
use crate::support::staging::StagedFile;

/// What a build does to the files that are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Overwrite {
    /// It replaces only its own formats, and only if they are out of date.
    IfOutdated,
    Always,
}

/// The files of every index on `prefix`, with their companions and the FASTA file of that name.
pub fn files_on(prefix: &Path) -> Vec<PathBuf> {
    let prefixes = Format::all().filter_map(|format| format.preferred_prefix(prefix)).take(1).chain([prefix.into()]);
    let extensions = Format::all().flat_map(Format::extensions).chain(&["alt", manifest::EXTENSION]);
    let files = prefixes.flat_map(|prefix| extensions.clone().map(move |extension| with_suffix(&prefix, extension)));
    files
        .chain(Companion::ALL.map(|companion| companion.path(prefix)))
        .chain([prefix.into()])
        .filter(|path| path.is_file())
        .collect()
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).context(format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// The right to change a prefix, which one build has at a time.
pub struct Replacement<'a> {
    prefix: &'a Path,
    formats: &'a [Format],
    overwrite: Overwrite,
    /// The new manifest, whose lock stands for the whole prefix.
    manifest_file: PendingFile,
    old_manifest: Manifest,
    /// The other formats on the prefix that stay, and those that go.
    kept: Vec<Format>,
    displaced: Vec<Format>,
    /// Other files that describe the old reference, or that would hide the new index.
    stale: Vec<PathBuf>,
}

impl<'a> Replacement<'a> {
    pub fn begin(prefix: &'a Path, formats: &'a [Format], overwrite: Overwrite, monitor: &Monitor) -> Result<Self> {
        let manifest_file = PendingFile::create_in_turn(&with_suffix(prefix, manifest::EXTENSION), monitor)?;
        for extension in Format::all().flat_map(|format| format.extensions()) {
            remove_abandoned(&with_suffix(prefix, extension))?;
        }
        for companion in Companion::ALL {
            remove_abandoned(&companion.path(prefix))?;
        }
        let shares_key = |other: &Format| formats.iter().any(|format| format.key() == other.key());
        let (displaced, kept): (Vec<_>, _) =
            Format::all().filter(|other| !formats.contains(other) && other.is_on(prefix)).partition(shares_key);
        if let Some(other) = displaced.first()
            && overwrite == Overwrite::IfOutdated
        {
            bail!(
                "{} holds a {other} index, whose files this build would replace; pass --force, or choose another prefix with -p",
                prefix.display()
            );
        }
        // A manifest that cannot be read is simply replaced.
        let old_manifest = Manifest::load(prefix).unwrap_or_default();
        Ok(Replacement { prefix, formats, overwrite, manifest_file, old_manifest, kept, displaced, stale: Vec::new() })
    }

    /// Refuses to change, under another format, the `files` that it shares with this build.
    pub fn check_shared(&mut self, files: &[StagedFile]) -> Result<()> {
        for other in std::mem::take(&mut self.kept) {
            let mut shared = files.iter().filter(|file| other.extensions().contains(&file.extension));
            match shared.find(|file| Digest::of_file(&with_suffix(self.prefix, file.extension)) != Some(file.digest()))
            {
                None => self.kept.push(other),
                Some(_) if self.overwrite == Overwrite::Always => self.displaced.push(other),
                Some(file) => bail!(
                    "{} holds a {other} index whose .{} file this build would change; add {other} to --format, pass --force to remove it, or choose another prefix with -p",
                    self.prefix.display(),
                    file.extension
                ),
            }
        }
        self.check_hidden(files)
    }

    /// Refuses to build an index that its readers would pass over for one of another reference.
    fn check_hidden(&mut self, files: &[StagedFile]) -> Result<()> {
        let Some(preferred) = self.formats.iter().find_map(|format| format.preferred_prefix(self.prefix)) else {
            return Ok(());
        };
        let is_same =
            |file: &StagedFile| Digest::of_file(&with_suffix(&preferred, file.extension)) == Some(file.digest());
        if files.iter().filter(|file| ["pac", "ann"].contains(&file.extension)).all(is_same) {
            return Ok(());
        } else if self.overwrite == Overwrite::IfOutdated {
            bail!(
                "{}.* is an index of another reference, which would be used instead of this one; remove it, or pass --force",
                preferred.display()
            );
        }
        let extensions = self.formats.iter().flat_map(|format| format.extensions()).chain(&[manifest::EXTENSION]);
        self.stale.extend(extensions.map(|extension| with_suffix(&preferred, extension)));
        Ok(())
    }

    /// Plans to remove the companions that an earlier build wrote for another reference, and warns of any other
    /// file that is left from one. `renewed` are those that this build writes.
    pub fn check_others(&mut self, reference: &Reference, renewed: &[Companion], monitor: &Monitor) {
        for companion in Companion::ALL.into_iter().filter(|companion| !renewed.contains(companion)) {
            let path = companion.path(self.prefix);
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
                    self.prefix.display()
                ));
            }
        }
    }

    /// Flushes the files and renames them into place.
    ///
    /// Each format's first file is removed before any rename and comes back last. A build that is
    /// killed in between therefore leaves a prefix that every tool refuses, never a mix that one reads.
    pub fn commit(mut self, mut manifest: Manifest, files: Vec<StagedFile>) -> Result<()> {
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

        let keys: Vec<&str> = self.formats.iter().chain(&self.displaced).map(|format| format.key()).collect();
        let wanted = |extension: &&&str| {
            self.formats.iter().chain(&self.kept).any(|format| format.extensions().contains(extension))
        };
        // A killed build may have left files of a format whose first file is gone.
        let gone = Format::all().filter(|format| keys.contains(&format.key()));
        let leftovers = gone.flat_map(|format| format.extensions()).filter(|extension| !wanted(extension));
        let files = files
            .into_iter()
            .map(|file| Ok((keys.contains(&file.extension), file.flush()?)))
            .collect::<Result<Vec<_>>>()?;
        let (key_files, other_files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.0);
        let folder = folder_of(self.prefix);
        // Not every file system can flush a folder, and the files themselves are safe already.
        let flush_folder = || drop(File::open(folder).and_then(|folder| folder.sync_all()));
        // The new manifest goes last, for its name is the lock. Until then the index loads without one.
        let manifest_path = self.manifest_file.target.clone();
        uninterrupted(|| {
            // Through a link, the file that it leads to is replaced.
            keys.iter().try_for_each(|extension| remove(&behind_links(&with_suffix(self.prefix, extension))))?;
            leftovers
                .map(|extension| with_suffix(self.prefix, extension))
                .chain(self.stale)
                .try_for_each(|path| remove(&path))?;
            remove(&manifest_path)?;
            flush_folder();
            other_files.into_iter().chain(key_files).try_for_each(|file| file.1.rename_into_place())?;
            self.manifest_file.rename_into_place()?;
            flush_folder();
            Ok(())
        })
    }
}
