//! A request for a build: where its files go, and whether they are up to date.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::replace::Overwrite;
use super::stale::{bismark_folder_of, places};
use crate::formats::Format;
use crate::formats::companions::Companion;
use crate::formats::manifest::{ListedIndex, Manifest};
use crate::formats::settings::IndexSettings;
use crate::seq::input::Compression;
use crate::support::digest::Digest;
use crate::support::paths::{Place, is_same_file};

/// The indexes to build of one genome. `settings` names its FASTA files.
pub struct BuildRequest {
    pub prefix: Option<PathBuf>,
    /// Without repeats, in the order of the list of formats.
    pub formats: Vec<Format>,
    pub settings: IndexSettings,
    pub fai: bool,
    pub dict: bool,
    pub overwrite: Overwrite,
}

/// The formats and the companions that go to one place and share a manifest.
pub struct BuildTarget {
    pub place: Place,
    pub formats: Vec<Format>,
    pub companions: Vec<Companion>,
}

impl BuildRequest {
    pub fn first_source(&self) -> &Path {
        &self.settings.sources[0]
    }

    /// `compression` is that of the first FASTA file.
    pub fn targets(&self, compression: Option<Compression>) -> Result<Vec<BuildTarget>> {
        let mut targets: Vec<BuildTarget> = Vec::new();
        for &format in &self.formats {
            let place = format.place(self.prefix.as_deref(), self.first_source());
            match targets.iter_mut().find(|target| target.place == place) {
                Some(target) => {
                    if let Some(other) = target.formats.iter().find(|other| other.keys() == format.keys()) {
                        bail!("{other} and {format} indexes share file names; build them on two prefixes");
                    }
                    target.formats.push(format);
                }
                None => targets.push(BuildTarget { place, formats: vec![format], companions: Vec::new() }),
            }
        }
        let companions = self.companions(compression)?;
        match targets.iter_mut().find(|target| matches!(target.place, Place::Prefix(_))) {
            Some(target) => target.companions = companions,
            None if companions.is_empty() => {}
            None => targets.insert(
                0,
                BuildTarget { place: Place::Prefix(self.first_source().into()), formats: Vec::new(), companions },
            ),
        }
        let manifests: Vec<_> = targets.iter().map(|target| Manifest::path(&target.place)).collect();
        for (number, path) in manifests.iter().enumerate() {
            ensure!(
                !manifests[..number].iter().any(|earlier| is_same_file(earlier, path)),
                "two of these indexes share the manifest {}; build them one after the other",
                path.display()
            );
        }
        Ok(targets)
    }

    /// The places beside its `targets` whose indexes users would take to be of the same reference.
    pub fn neighbours(&self, targets: &[BuildTarget]) -> Vec<Place> {
        let prefix = self.prefix.as_deref().unwrap_or(self.first_source());
        let all = places(prefix).into_iter().chain(bismark_folder_of(prefix));
        all.filter(|place| targets.iter().all(|target| target.place != *place)).collect()
    }

    /// Makes the files of a build that was skipped no older than its inputs, because make and bwameth.py go by the times.
    pub fn renew_times(&self, targets: &[BuildTarget]) -> std::io::Result<()> {
        let inputs = self.settings.sources.iter().chain(self.settings.annotation_files());
        let times = inputs.flat_map(|path| [path.metadata(), path.symlink_metadata()]);
        let newest = times.filter_map(|metadata| metadata.ok()?.modified().ok()).max();
        let files: Vec<_> = targets.iter().flat_map(BuildTarget::paths).filter(|path| path.exists()).collect();
        if files.iter().all(|path| path.metadata().and_then(|file| file.modified()).ok() >= newest) {
            return Ok(());
        }
        // All get one time, since bwa-meth's index may be no older than its converted FASTA file.
        let now = SystemTime::now().max(newest.unwrap_or(SystemTime::UNIX_EPOCH));
        files.iter().try_for_each(|path| File::open(path)?.set_modified(now))
    }

    fn companions(&self, compression: Option<Compression>) -> Result<Vec<Companion>> {
        let bgzf = compression == Some(Compression::Bgzf);
        ensure!(
            !self.fai || bgzf || compression.is_none(),
            "{}: a .fai cannot point into this kind of compressed file; decompress it or use bgzip, or leave --fai out",
            self.first_source().display()
        );
        let wanted = [(Companion::Fai, self.fai), (Companion::Gzi, self.fai && bgzf), (Companion::Dict, self.dict)];
        Ok(wanted.into_iter().filter(|wanted| wanted.1).map(|wanted| wanted.0).collect())
    }

    /// The digest of the FASTA files, or `None` if one is a pipe.
    fn source(&self) -> Option<Digest> {
        let digests = self.settings.sources.par_iter().map(|path| Digest::of_file(path));
        digests.try_reduce(Digest::default, |all, next| Some(all.followed_by(next)))
    }

    /// Whether the manifests show that this very build has been done, and that its files are whole.
    pub fn is_done(&self, targets: &[BuildTarget]) -> bool {
        let source = std::cell::LazyCell::new(|| self.source());
        targets.iter().all(|target| target.is_done(&self.settings, || *source) == Some(true))
    }
}

impl BuildTarget {
    /// Every file that it may write.
    pub fn paths(&self) -> Vec<PathBuf> {
        let files = self.formats.iter().flat_map(|format| format.names()).map(|name| self.place.file(&name));
        let companions = self.companions.iter().map(|companion| companion.path(self.place.path()));
        files.chain(companions).chain([Manifest::path(&self.place)]).collect()
    }

    fn is_done(&self, settings: &IndexSettings, source: impl Fn() -> Option<Digest>) -> Option<bool> {
        let BuildTarget { place, formats, companions } = self;
        let manifest = Manifest::load(place).ok()?;
        let listed = |format: &Format| {
            manifest.index(format.number()).filter(|index| Some(index.fingerprint) == format.fingerprint(settings))
        };
        let indexes: Vec<&ListedIndex> = formats.iter().map(listed).collect::<Option<_>>()?;
        let extras: Vec<_> = companions
            .iter()
            .map(|&wanted| manifest.companions.iter().find(|listed| listed.0 == wanted))
            .collect::<Option<_>>()?;
        let source = source()?;
        // A file of an earlier index, such as a small index's beside a large one, would be used instead of this one's.
        let is_hidden = |(format, index): (&Format, &&ListedIndex)| {
            let is_stray = |name: &String| index.digest(name).is_none() && place.file(name).exists();
            format.preferred_prefix(place.path()).is_some() || format.names().iter().any(is_stray)
        };
        let is_whole = |path: PathBuf, digest: &Digest| Digest::of_file(&path) == Some(*digest);
        let mut files = indexes.iter().flat_map(|index| &index.files);
        Some(
            !formats.iter().zip(&indexes).any(is_hidden)
                && indexes.iter().all(|index| index.source == source)
                && extras
                    .iter()
                    .all(|(companion, from, digest)| *from == source && is_whole(companion.path(place.path()), digest))
                && files.all(|(name, digest)| is_whole(place.file(name), digest)),
        )
    }
}
