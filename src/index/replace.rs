//! What a build may replace on its prefix, and putting the new files in place.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

use super::companions::Companion;
use super::files::digest_of;
use super::format::{Format, Header};
use super::manifest::{self, Manifest};
use super::staging::StagedFile;
use crate::support::monitor::Monitor;
use crate::support::pending_file::{PendingFile, remove_abandoned, uninterrupted, with_suffix};

/// The formats on `prefix`, whoever built them.
fn formats_on(prefix: &Path) -> Vec<Format> {
    let bwt_format = File::open(with_suffix(prefix, "bwt")).ok().and_then(|file| {
        let size = file.metadata().ok()?.len();
        let mut start = Vec::new();
        file.take(40).read_to_end(&mut start).ok()?;
        Some(Header::of_bwt(&start, size)?.0)
    });
    let present = |format: &Format| match format.extensions()[0] {
        "bwt" => bwt_format == Some(*format),
        key => with_suffix(prefix, key).exists(),
    };
    Format::value_variants().iter().copied().filter(present).collect()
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
    force: bool,
    /// The new manifest, whose lock stands for the whole prefix.
    manifest_file: PendingFile,
    old_manifest: Manifest,
    /// The other formats on the prefix that stay, and those that go.
    kept: Vec<Format>,
    displaced: Vec<Format>,
}

impl<'a> Replacement<'a> {
    pub fn begin(prefix: &'a Path, formats: &'a [Format], force: bool, monitor: &Monitor) -> Result<Self> {
        let manifest_file = PendingFile::create(&with_suffix(prefix, manifest::EXTENSION), monitor)?;
        for extension in Format::value_variants().iter().flat_map(|format| format.extensions()) {
            remove_abandoned(&with_suffix(prefix, extension))?;
        }
        for companion in [Companion::Fai, Companion::Gzi, Companion::Dict] {
            remove_abandoned(&companion.path(prefix))?;
        }
        let shares_key = |other: &Format| formats.iter().any(|format| format.extensions()[0] == other.extensions()[0]);
        let (displaced, kept): (Vec<_>, _) =
            formats_on(prefix).into_iter().filter(|other| !formats.contains(other)).partition(shares_key);
        if let (Some(other), false) = (displaced.first(), force) {
            bail!(
                "{} holds a {other} index, whose files this build would replace; pass --force, or choose another prefix with -p",
                prefix.display()
            );
        }
        // A manifest that cannot be read is simply replaced.
        let old_manifest = Manifest::load(prefix).unwrap_or_default();
        Ok(Replacement { prefix, formats, force, manifest_file, old_manifest, kept, displaced })
    }

    /// Refuses to change, under another format, the `files` that it shares with this build.
    pub fn check_shared(&mut self, files: &[StagedFile]) -> Result<()> {
        for other in std::mem::take(&mut self.kept) {
            let mut shared = files.iter().filter(|file| other.extensions().contains(&file.extension));
            match shared.find(|file| digest_of(&with_suffix(self.prefix, file.extension)) != Some(file.digest())) {
                None => self.kept.push(other),
                Some(_) if self.force => self.displaced.push(other),
                Some(file) => bail!(
                    "{} holds a {other} index whose .{} file this build would change; add {other} to --format, pass --force to remove it, or choose another prefix with -p",
                    self.prefix.display(),
                    file.extension
                ),
            }
        }
        Ok(())
    }

    /// Flushes the files and renames them into place.
    ///
    /// Each format's first file is removed before any rename and comes back last. A build that is
    /// killed in between therefore leaves a prefix that every tool refuses, never a mix that one reads.
    pub fn commit(mut self, mut manifest: Manifest, files: Vec<StagedFile>) -> Result<()> {
        let kept = self.old_manifest.entries.into_iter().filter(|entry| self.kept.contains(&entry.format));
        manifest.entries.extend(kept);
        self.old_manifest.companions.retain(|old| manifest.companions.iter().all(|new| new.0 != old.0));
        manifest.companions.extend(self.old_manifest.companions);
        let manifest = manifest.encode()?;
        let file = &mut self.manifest_file.file;
        file.write_all(&manifest)
            .and_then(|()| file.sync_data())
            .context("cannot write the manifest; check the free space")?;

        let keys: Vec<&str> = self.formats.iter().chain(&self.displaced).map(|format| format.extensions()[0]).collect();
        let wanted = |extension: &&&str| {
            self.formats.iter().chain(&self.kept).any(|format| format.extensions().contains(extension))
        };
        // A killed build may have left files of a format whose first file is gone.
        let gone = Format::value_variants().iter().filter(|format| keys.contains(&format.extensions()[0]));
        let leftovers = gone.flat_map(|format| format.extensions()).filter(|extension| !wanted(extension));
        let files = files
            .into_iter()
            .map(|file| Ok((keys.contains(&file.extension), file.flush()?)))
            .collect::<Result<Vec<_>>>()?;
        let (key_files, other_files): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.0);
        let folder = self.prefix.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // Not every file system can flush a folder, and the files themselves are safe already.
        let flush_folder = || drop(File::open(folder).and_then(|folder| folder.sync_all()));
        // The new manifest goes last, for its name is the lock. Until then the index loads without one.
        let manifest_path = self.manifest_file.target.clone();
        uninterrupted(|| {
            keys.iter().chain(leftovers).try_for_each(|extension| remove(&with_suffix(self.prefix, extension)))?;
            remove(&manifest_path)?;
            flush_folder();
            other_files.into_iter().chain(key_files).try_for_each(|file| file.1.rename_into_place())?;
            self.manifest_file.rename_into_place()?;
            flush_folder();
            Ok(())
        })
    }
}
