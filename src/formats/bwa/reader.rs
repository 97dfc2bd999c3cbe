//! Opens the files of a `classic` or a `bwa` index, whoever built it, and trusts no size in them.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use memmap2::Mmap;

use super::annotations::Annotations;
use super::layout::Dialect;
use super::pac::{PacFile, pac_bytes};
use crate::formats::manifest::{self, ListedIndex, Manifest};
use crate::formats::rows::Header;
use crate::support::digest::Digest;
use crate::support::pending_file::{names, with_suffix};

const REBUILD: &str = "build the index again with `bwtsw-gpu build`";

fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: indexes are replaced by renaming, which leaves a mapped file as it is. No value read from
    // the map is used as an address without a bounds check.
    unsafe { Mmap::map(file) }
}

pub fn damaged(path: &Path, problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}: {problem}; {REBUILD}", path.display())
}

/// A .bwt or .rbwt file of the right size.
pub struct BwtFile {
    pub path: PathBuf,
    pub dialect: Dialect,
    pub header: Header,
    pub bytes: Arc<Mmap>,
}

/// A .sa or .rsa file that belongs to its BWT.
pub struct SaFile {
    pub dialect: Dialect,
    pub interval: u64,
    text_length: u64,
    bytes: Arc<Mmap>,
}

impl SaFile {
    /// The positions of rows 1, 2, ... times the interval.
    pub fn values(&self) -> &[u8] {
        &self.bytes[7 * self.dialect.width()..]
    }

    /// The stored position of `row`, if it is sampled.
    #[inline(always)]
    pub fn position(&self, row: u64) -> Option<u64> {
        (row & (self.interval - 1) == 0).then(|| match (row >> self.interval.trailing_zeros()) as usize {
            0 => self.text_length,
            sample => self.dialect.get::<1>(&self.values()[(sample - 1) * self.dialect.width()..])[0],
        })
    }
}

/// One consistent set of open files. Each is checked when it is first asked for.
pub struct IndexFiles {
    pub prefix: PathBuf,
    pub dialect: Dialect,
    header: Header,
    /// By extension; a file that is not needed may be missing.
    files: Vec<(&'static str, std::io::Result<Arc<Mmap>>)>,
    listed: Option<ListedIndex>,
}

impl IndexFiles {
    pub fn open(given: &Path) -> Result<IndexFiles> {
        // As in bwa, the files of `bwa index -6` are preferred.
        let prefix =
            Some(with_suffix(given, "64")).filter(|prefix| with_suffix(prefix, "bwt").exists()).unwrap_or(given.into());
        let path = with_suffix(&prefix, "bwt");
        loop {
            let key = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                    "no index at {0}: tried {0}.64.bwt and {0}.bwt; check the prefix, or build the index with `bwtsw-gpu build`",
                    given.display()
                ),
                outcome => outcome.with_context(|| format!("cannot open {}", path.display()))?,
            };
            let opened = IndexFiles::open_beside(&prefix, &key);
            // A build removes the .bwt before it renames anything, so if that is still there, so were the rest.
            if names(&path, &key) {
                return opened;
            }
        }
    }

    fn open_beside(prefix: &Path, key: &File) -> Result<IndexFiles> {
        let path = with_suffix(prefix, "bwt");
        let bytes = map(key).with_context(|| format!("cannot read {}", path.display()))?;
        let (dialect, header) = Dialect::of_bwt(&bytes, bytes.len() as u64)
            .ok_or_else(|| damaged(&path, "the file is truncated, damaged or not a BWT"))?;
        let open = |&extension: &&'static str| {
            (extension, File::open(with_suffix(prefix, extension)).and_then(|file| map(&file)).map(Arc::new))
        };
        let files = [("bwt", Ok(Arc::new(bytes)))]
            .into_iter()
            .chain(dialect.extensions()[1..].iter().chain(&["alt"]).map(open))
            .collect();
        let listed = Manifest::load(prefix)?.indexes.into_iter().find(|index| index.digest("bwt").is_some());
        let index = IndexFiles { prefix: prefix.into(), dialect, header, files, listed };
        if index.listed.as_ref().is_some_and(|listed| listed.files.len() != dialect.extensions().len()) {
            return Err(index.unlisted("bwt"));
        }
        // Sizes cost nothing to check, so a mix of two builds is refused even by a command that needs few files.
        for (extension, bytes) in
            index.files.iter().filter_map(|(extension, bytes)| Some((extension, bytes.as_ref().ok()?)))
        {
            if index
                .listed
                .as_ref()
                .and_then(|listed| listed.digest(extension))
                .is_some_and(|digest| digest.size != bytes.len() as u64)
            {
                return Err(index.unlisted(extension));
            }
        }
        Ok(index)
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
            "{} is not the file that {manifest} lists; if another indexer rebuilt this index, delete {manifest}; otherwise {REBUILD}",
            path.display()
        )
    }

    /// A file's bytes, checked against the manifest.
    fn bytes(&self, extension: &str) -> Result<Arc<Mmap>> {
        let opened = &self.files.iter().find(|file| file.0 == extension).expect("the dialect has this file").1;
        let bytes = opened
            .as_ref()
            .map_err(|error| damaged(&self.path(extension), format_args!("cannot open it ({error})")))?;
        let listed = self.listed.as_ref().and_then(|listed| listed.digest(extension));
        ensure!(listed.is_none_or(|digest| digest == Digest::of(bytes)), self.unlisted(extension));
        Ok(Arc::clone(bytes))
    }

    /// How many BWTs the index has: a classic index has a second one, of the reversed text.
    pub fn bwt_count(&self) -> usize {
        if self.dialect == Dialect::Classic { 2 } else { 1 }
    }

    /// Tells this index from those of other references.
    pub fn identity(&self) -> [u64; 5] {
        let Header { primary, cumulative: [a, c, g, t] } = self.header;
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
        // Nothing else in a .bwt file repeats its primary row, but the .sa file does.
        for (bwt, extension) in bwts.iter().zip(["sa", "rsa"]) {
            if let Some((_, Ok(bytes))) = self.files.iter().find(|file| file.0 == extension) {
                self.check_samples(bwt, extension, bytes)?;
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
