//! Opens the files of a `classic` or a `bwa` index, whoever built it. Every size that a file states is checked.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;

use super::annotations::{Annotations, comments, count_alternates};
use super::layout::{Dialect, sixty_four};
use super::pac::{PacFile, pac_bytes};
use crate::formats::manifest::{self, ListedIndex, Manifest};
use crate::formats::rows::BwtHeader;
use crate::support::digest::Digest;
use crate::support::mapped::{self, MappedFile, copy_of};
use crate::support::paths::{Place, names, with_suffix};
use crate::support::prefetch;

const BUILD: &str = "with `bwtsw-gpu index`, or with `bwtsw-gpu build` for another format";

pub fn damaged(path: &Path, problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {problem}; build the index again {BUILD}", path.display())
}

/// A .bwt or .rbwt file of the right size.
#[derive(Clone)]
pub struct BwtFile {
    pub path: PathBuf,
    pub dialect: Dialect,
    pub header: BwtHeader,
    bytes: Arc<Mmap>,
}

impl BwtFile {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Stops the pages that were read from counting as this process's memory.
    pub fn release(&self) {
        // SAFETY: the bytes are those of a `MappedFile`.
        unsafe { mapped::release(&self.bytes) }
    }
}

/// A .sa or .rsa file whose header matches that of its BWT.
#[derive(Clone)]
pub struct SaFile {
    pub dialect: Dialect,
    pub interval: u64,
    text_length: u64,
    bytes: Arc<Mmap>,
}

impl SaFile {
    /// Copies the samples, so that a later change to the file cannot affect them.
    pub fn copy_into_memory(&mut self) -> Result<()> {
        self.bytes = copy_of(&self.bytes)?;
        Ok(())
    }

    /// The stored positions: those of the rows at 1, 2, 3 and so on times the interval.
    pub fn values(&self) -> &[u8] {
        &self.bytes[7 * self.dialect.width()..]
    }

    #[inline(always)]
    pub fn prefetch(&self, row: u64) {
        let sample = (row >> self.interval.trailing_zeros()).saturating_sub(1) as usize;
        prefetch(self.values().as_ptr().wrapping_add(sample * self.dialect.width()));
    }

    #[inline(always)]
    pub fn has(&self, row: u64) -> bool {
        row & (self.interval - 1) == 0
    }

    /// The stored position of `row`, if it is sampled.
    #[inline(always)]
    pub fn position(&self, row: u64) -> Option<u64> {
        self.has(row).then(|| match (row >> self.interval.trailing_zeros()) as usize {
            0 => self.text_length,
            sample => self.dialect.get::<1>(&self.values()[(sample - 1) * self.dialect.width()..])[0],
        })
    }
}

/// One consistent set of open files. Each is checked when it is first asked for.
pub struct IndexFiles {
    pub prefix: PathBuf,
    pub dialect: Dialect,
    pub(super) header: BwtHeader,
    /// By extension; a file that is not needed may be missing.
    pub(super) files: Vec<(&'static str, std::io::Result<MappedFile>)>,
    pub(super) listed: Option<ListedIndex>,
    /// Another program has built this index over the one that the manifest lists.
    pub has_stale_manifest: bool,
    pub(super) checks: Checks,
    /// The format on the disk, if that has no BWT of both strands. The .bwt and the .sa file are then in memory.
    pub(super) stored_format: Option<&'static str>,
}

/// How much of each file is compared with the manifest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Checks {
    Size,
    Digest,
}

pub(super) fn map_beside(prefix: &Path, extension: &'static str) -> (&'static str, std::io::Result<MappedFile>) {
    (extension, File::open(with_suffix(prefix, extension)).and_then(MappedFile::new))
}

impl IndexFiles {
    pub fn open(given: &Path) -> Result<IndexFiles> {
        IndexFiles::open_with(given, Checks::Digest)
    }

    /// Opens the index for a job that reads little of it. Only sizes are compared with the manifest, unless one
    /// differs.
    pub fn glance(given: &Path) -> Result<IndexFiles> {
        IndexFiles::open_with(given, Checks::Size).or_else(|_| IndexFiles::open(given))
    }

    /// Opens the index for a job that reads only its text and its contigs. If those are as the manifest lists them, the
    /// other files are not read.
    pub fn open_for_text(given: &Path) -> Result<IndexFiles> {
        let files = IndexFiles::glance(given)?;
        let is_as_listed =
            |name| files.listed(name).is_none_or(|listed| files.opened(name).map(MappedFile::digest) == Some(listed));
        if ["pac", "ann", "amb"].into_iter().all(is_as_listed) { Ok(files) } else { IndexFiles::open(given) }
    }

    /// How many contigs of the index on `given` its .alt file names.
    pub fn count_alt_contigs(given: &Path) -> Result<usize> {
        let prefix = sixty_four(given).unwrap_or(given.into());
        let ann = map_beside(&prefix, "ann").1?.bytes;
        let Ok(alt) = map_beside(&prefix, "alt").1 else { return Ok(0) };
        Ok(count_alternates(&ann, &alt.bytes))
    }

    fn open_with(given: &Path, checks: Checks) -> Result<IndexFiles> {
        let prefix = sixty_four(given).unwrap_or(given.into());
        let path = with_suffix(&prefix, "bwt");
        loop {
            let key = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let given = given.display();
                    let tried = format!("no index at {given}: tried {given}.64.bwt and {given}.bwt");
                    bail!(std::io::Error::new(
                        error.kind(),
                        format!("{tried}; check the prefix, or build the index {BUILD}")
                    ))
                }
                outcome => outcome.with_context(|| format!("cannot open {}", path.display()))?,
            };
            let opened = IndexFiles::open_beside(&prefix, &key, checks);
            // A build removes the .bwt file before it replaces any other. If it is still the same file, all are of one
            // build.
            if names(&path, &key) {
                return opened;
            }
        }
    }

    fn open_beside(prefix: &Path, key: &File, checks: Checks) -> Result<IndexFiles> {
        let path = with_suffix(prefix, "bwt");
        let bwt =
            key.try_clone().and_then(MappedFile::new).with_context(|| format!("cannot read {}", path.display()))?;
        let (dialect, header) = Dialect::of_bwt(&bwt.bytes, bwt.bytes.len() as u64)
            .ok_or_else(|| damaged(&path, "the file is truncated, damaged or not a BWT"))?;
        let others = dialect.extensions()[1..].iter().chain(&["alt"]).map(|extension| map_beside(prefix, extension));
        let files = [("bwt", Ok(bwt))].into_iter().chain(others).collect();
        let listed = Manifest::load(&Place::Prefix(prefix.into()))?.take_index_with("bwt");
        let mut index = IndexFiles {
            prefix: prefix.into(),
            dialect,
            header,
            files,
            listed,
            has_stale_manifest: false,
            checks,
            stored_format: None,
        };
        index.has_stale_manifest = checks == Checks::Digest && index.was_built_over();
        index.listed.take_if(|_| index.has_stale_manifest);
        if index.listed.as_ref().is_some_and(|listed| listed.files.len() != dialect.extensions().len()) {
            return Err(index.unlisted("bwt"));
        }
        // Sizes cost nothing to check, so a mix of two builds is refused even by a command that needs few files.
        let differs_in_size = |extension: &&&str| {
            index
                .opened(extension)
                .zip(index.listed(extension))
                .is_some_and(|(file, listed)| listed.size != file.bytes.len() as u64)
        };
        match dialect.extensions().iter().find(differs_in_size) {
            Some(extension) => Err(index.unlisted(extension)),
            None => Ok(index),
        }
    }

    pub(super) fn opened(&self, extension: &str) -> Option<&MappedFile> {
        self.files.iter().find(|file| file.0 == extension)?.1.as_ref().ok()
    }

    fn listed(&self, extension: &str) -> Option<Digest> {
        self.listed.as_ref()?.digest(extension)
    }

    /// Whether the differences from the manifest are those that `bwa index` leaves, as opposed to damage.
    fn was_built_over(&self) -> bool {
        let differs = |extension| {
            self.opened(extension).zip(self.listed(extension)).is_some_and(|(file, listed)| file.digest() != listed)
        };
        if differs("bwt") {
            let other_dialect = self.listed("rbwt").is_some() != (self.dialect == Dialect::Classic);
            return differs("sa") && (differs("pac") || other_dialect);
        }
        // With the same bases, only the names or the sampling can differ, and every file has been written again.
        let written = self.path(manifest::EXTENSION).metadata().and_then(|metadata| metadata.modified()).ok();
        let is_later = |extension: &&str| self.opened(extension).is_some_and(|file| Some(file.modified) > written);
        let resampled = || {
            self.opened("sa")
                .zip(self.listed("sa"))
                .is_some_and(|(file, listed)| file.bytes.len() as u64 != listed.size)
        };
        self.dialect.extensions().iter().all(is_later)
            && (differs("ann") || differs("amb") || resampled())
            && !differs("pac")
    }

    /// Fails if a file was written over during the run. Call it before any output is put in place.
    pub fn ensure_unchanged(&self) -> Result<()> {
        match self.files.iter().find(|file| file.1.as_ref().is_ok_and(MappedFile::has_changed)) {
            Some((extension, _)) => bail!(
                "{} was written over during the run; replace an index by renaming, and run again",
                self.path(extension).display()
            ),
            None => Ok(()),
        }
    }

    /// The memory of the BWTs once they are loaded, and that of the samples.
    pub fn loaded_bytes(&self) -> (u64, u64) {
        let size = |extension| self.opened(extension).map_or(0, |file| file.bytes.len() as u64);
        (self.bwt_count() as u64 * (self.header.length() / 2 + 64), size("sa") + size("rsa"))
    }

    pub fn annotation_bytes(&self) -> u64 {
        let [ann, amb, alt] =
            ["ann", "amb", "alt"].map(|extension| self.opened(extension).map_or(&[][..], |file| &file.bytes));
        Annotations::bytes_for(ann, amb) + alt.len() as u64
    }

    pub fn contig_count(&self) -> u64 {
        self.opened("ann").map_or(0, |file| Annotations::contig_count(&file.bytes))
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        with_suffix(&self.prefix, extension)
    }

    pub fn has_manifest(&self) -> bool {
        self.listed.is_some()
    }

    fn unlisted(&self, extension: &str) -> anyhow::Error {
        let path = self.path(extension);
        let manifest = self.path(manifest::EXTENSION);
        let manifest = manifest.display();
        anyhow!(
            "{} is not the file that {manifest} lists, so it is damaged or from another build; build the index again {BUILD}, or delete {manifest} to use it unchecked",
            path.display()
        )
    }

    /// A file's bytes, checked against the manifest.
    fn bytes(&self, extension: &str) -> Result<Arc<Mmap>> {
        let opened = &self.files.iter().find(|file| file.0 == extension).expect("the dialect has this file").1;
        let file = opened
            .as_ref()
            .map_err(|error| damaged(&self.path(extension), format_args!("cannot open it ({error})")))?;
        // Nothing else can write to a file that is only in memory.
        let is_in_memory = self.stored_format.is_some() && ["bwt", "sa"].contains(&extension);
        if self.checks == Checks::Digest && !is_in_memory {
            let digest = file.digest();
            ensure!(self.listed(extension).is_none_or(|listed| listed == digest), self.unlisted(extension));
        }
        Ok(Arc::clone(&file.bytes))
    }

    /// How many BWTs the index has: a classic index has a second one, of the reversed text.
    pub fn bwt_count(&self) -> usize {
        if self.dialect == Dialect::Classic { 2 } else { 1 }
    }

    /// The values of the BWT's header, which tell this index from that of another reference.
    pub fn identity(&self) -> [u64; 5] {
        let BwtHeader { primary, cumulative: [a, c, g, t] } = self.header;
        [primary, a, c, g, t]
    }

    /// The rows of each BWT.
    pub fn rows(&self) -> u64 {
        self.header.length() + 1
    }

    /// The length of the reference.
    pub fn bases(&self) -> u64 {
        self.header.length() * self.bwt_count() as u64 / 2
    }

    pub fn bwts(&self) -> Result<Vec<BwtFile>> {
        let open = |&extension: &&str| {
            let bytes = self.bytes(extension)?;
            let path = self.path(extension);
            let header = Dialect::of_bwt(&bytes, bytes.len() as u64)
                .filter(|(dialect, header)| *dialect == self.dialect && header.cumulative == self.header.cumulative);
            let (dialect, header) =
                header.ok_or_else(|| damaged(&path, "the file is truncated, damaged or from another index"))?;
            Ok(BwtFile { path, dialect, header, bytes })
        };
        let bwts: Vec<BwtFile> = ["bwt", "rbwt"][..self.bwt_count()].iter().map(open).collect::<Result<_>>()?;
        // A damaged primary row cannot be detected from the .bwt file alone, so it is compared with the .sa file's
        // copy.
        for (bwt, extension) in bwts.iter().zip(["sa", "rsa"]) {
            if let Some(file) = self.opened(extension) {
                self.check_samples(bwt, extension, &file.bytes)?;
            }
        }
        Ok(bwts)
    }

    /// The sampling interval of a .sa file, if it belongs to `bwt`.
    fn check_samples(&self, bwt: &BwtFile, extension: &str, bytes: &[u8]) -> Result<u64> {
        let dialect = self.dialect;
        let length = bwt.header.length();
        let fields = bytes.get(..7 * dialect.width()).filter(|bytes| dialect.header(bytes) == Some(bwt.header));
        match fields.map(|bytes| dialect.get::<7>(bytes)) {
            Some([.., interval, stored])
                if stored == length
                    && interval.is_power_of_two()
                    && interval < 1 << 31
                    && dialect.sa_bytes(length, interval) == bytes.len() as u64 =>
            {
                Ok(interval)
            }
            _ => Err(damaged(
                &self.path(extension),
                format_args!(
                    "the file does not match {}, so one of them is damaged or from another index",
                    bwt.path.display()
                ),
            )),
        }
    }

    pub fn samples(&self, bwts: &[BwtFile]) -> Result<Vec<SaFile>> {
        let open = |(bwt, extension): (&BwtFile, &str)| {
            let bytes = self.bytes(extension)?;
            Ok(SaFile {
                dialect: self.dialect,
                interval: self.check_samples(bwt, extension, &bytes)?,
                text_length: bwt.header.length(),
                bytes,
            })
        };
        bwts.iter().zip(["sa", "rsa"]).map(open).collect()
    }

    /// The .pac or the .rpac file.
    pub fn pac(&self, extension: &str) -> Result<PacFile> {
        let bytes = self.bytes(extension)?;
        let length = self.bases();
        let fits = bytes.len() as u64 == pac_bytes(length) && u64::from(bytes[bytes.len() - 1]) == length % 4;
        ensure!(fits, damaged(&self.path(extension), "the file is truncated, damaged or from another index"));
        Ok(PacFile { length, bytes })
    }

    /// The comment on each contig's title line.
    pub fn comments(&self) -> Result<Vec<Vec<u8>>> {
        let comments = comments(&self.bytes("ann")?);
        let may_be_repeated = comments.windows(2).any(|pair| !pair[0].is_empty() && pair[0] == pair[1]);
        ensure!(
            !may_be_repeated || self.stored_format != Some(Dialect::Classic.name()),
            "{} is of a classic index, which gives a contig without a comment the one before it, so -V could be wrong; run `bwtsw-gpu index --force`",
            self.path("ann").display()
        );
        Ok(comments)
    }

    pub fn annotations(&self) -> Result<Annotations> {
        let mut annotations =
            Annotations::parse(&self.bytes("ann")?, self.bases()).map_err(|error| damaged(&self.path("ann"), error))?;
        annotations.parse_holes(&self.bytes("amb")?).map_err(|error| damaged(&self.path("amb"), error))?;
        if let Ok(alternates) = self.bytes("alt") {
            annotations.parse_alternates(&alternates);
        }
        Ok(annotations)
    }
}
