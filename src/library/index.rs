//! Matching patterns against an index on disk.

use std::path::Path;

use anyhow::{Context, ensure};
use rayon::prelude::*;

use super::error::Error;
use crate::fm::rank::Ranks;
use crate::formats::bwa::reader::{IndexFiles, SaFile};
use crate::query::finder::{MAX_MISMATCHES, PatternHit, SLICE_COST, SiteFinder, Thresholds, slices};
use crate::seq::patterns::Patterns;
use crate::support::mapped::copy_of;
use crate::support::memory::MIB;
use crate::support::stop::Stop;

/// Tasks may be large, for the caller holds all sites anyway.
const TASK_BYTES: u64 = 256 * MIB;

/// Where the FASTA file matches a pattern. These sort as `bwtsw-gpu locate` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Site {
    /// The pattern's place among those given.
    pub pattern: usize,
    /// The contig's place in [`Index::contigs`].
    pub contig: usize,
    /// The leftmost base in that contig, from 0.
    pub position: u64,
    /// Whether it is the pattern's reverse complement that stands there.
    pub reverse: bool,
    /// The bases that the pattern does not allow.
    pub mismatches: u32,
}

fn checked(words: &[impl AsRef<[u8]>], mismatches: u32) -> anyhow::Result<Patterns> {
    ensure!(mismatches <= MAX_MISMATCHES, "the mismatches must be from 0 to {MAX_MISMATCHES}");
    let mut patterns = Patterns::default();
    for (number, word) in (1..).zip(words) {
        patterns.push(b"", word.as_ref()).with_context(|| format!("pattern {number}"))?;
    }
    Ok(patterns)
}

/// Where the FASTA file matches a pattern exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Occurrence {
    /// The contig's place in [`Index::contigs`].
    pub contig: usize,
    /// Its leftmost base in that contig, from 0.
    pub position: u64,
    /// Whether it is the pattern's reverse complement that stands there.
    pub reverse: bool,
}

/// A `classic` or a `bwa` index in host memory, whoever built it.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let prefix = folder.path().join("tiny");
/// # for extension in ["bwt", "sa", "pac", "ann", "amb"] {
/// #     std::fs::copy(format!("tests/fixtures/v1/bwa.{extension}"), prefix.with_extension(extension)).unwrap();
/// # }
/// let index = bwtsw_gpu::Index::open(&prefix)?;
/// assert_eq!(index.count(b"GATTACAGATTACA"), 1);
/// let found = index.locate(b"TGTAATCTGTAATC")?[0];
/// assert_eq!((found.contig, found.position, found.reverse), (0, 0, true));
/// # Ok::<_, bwtsw_gpu::Error>(())
/// ```
pub struct Index(SiteFinder<Ranks>);

impl Index {
    /// Loads and checks the files that start with `prefix`.
    pub fn open(prefix: impl AsRef<Path>) -> Result<Index, Error> {
        let open = || -> anyhow::Result<Index> {
            let files = IndexFiles::open(prefix.as_ref())?;
            let mut finder = SiteFinder::open(&files, Thresholds::new(files.bases(), TASK_BYTES), Ranks::load)?;
            // A mapped file that is cut short later would end the caller's process.
            finder.samples.iter_mut().try_for_each(SaFile::copy_into_memory)?;
            finder.pac.bytes = copy_of(&finder.pac.bytes)?;
            Ok(Index(finder))
        };
        open().map_err(Error)
    }

    /// The number of [`sites`](Index::sites) of each pattern, as `bwtsw-gpu count` gives it. After many sites have been
    /// counted, the index takes another quarter of a byte for each base, and counts far more quickly. After many exact
    /// patterns, here or in `sites`, it takes up to half a byte more, but at most 512 MiB.
    pub fn count_sites(&self, patterns: &[impl AsRef<[u8]>], mismatches: u32, stop: &Stop) -> Result<Vec<u64>, Error> {
        let patterns = checked(patterns, mismatches).map_err(Error)?;
        let count = |slice| stop.check().and_then(|()| self.0.counts(&patterns, slice, mismatches));
        let counts: anyhow::Result<Vec<_>> =
            slices(&patterns, mismatches, SLICE_COST).into_par_iter().map(count).collect();
        counts.map(|counts| counts.concat()).map_err(Error)
    }

    /// The sites of each pattern on both strands, as `bwtsw-gpu locate` gives them, found on all cores. None crosses a
    /// contig's end or covers an ambiguous base. A pattern has IUPAC codes in either case; an empty one, or a foreign
    /// letter, is an error.
    ///
    /// ```
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let prefix = folder.path().join("tiny");
    /// # for extension in ["bwt", "sa", "pac", "ann", "amb"] {
    /// #     std::fs::copy(format!("tests/fixtures/v1/bwa.{extension}"), prefix.with_extension(extension)).unwrap();
    /// # }
    /// let index = bwtsw_gpu::Index::open(&prefix)?;
    /// let site = index.sites(&["GATTNCAGATTACC"], 1, &Default::default())?[0];
    /// assert_eq!((site.contig, site.position, site.reverse, site.mismatches), (0, 0, false, 1));
    /// # Ok::<_, bwtsw_gpu::Error>(())
    /// ```
    pub fn sites(&self, patterns: &[impl AsRef<[u8]>], mismatches: u32, stop: &Stop) -> Result<Vec<Site>, Error> {
        self.find_sites(&checked(patterns, mismatches).map_err(Error)?, mismatches, stop)
    }

    fn find_sites(&self, patterns: &Patterns, mismatches: u32, stop: &Stop) -> Result<Vec<Site>, Error> {
        let hits_of_slice = |slice| {
            let tasks: Vec<_> = stop.check().and_then(|()| self.0.tasks(patterns, slice, mismatches))?.collect();
            tasks.par_iter().map(|task| stop.check().and_then(|()| self.0.hits(patterns, task, mismatches))).collect()
        };
        let hits: anyhow::Result<Vec<Vec<Vec<PatternHit>>>> =
            slices(patterns, mismatches, SLICE_COST).into_par_iter().map(hits_of_slice).collect();
        let site = |PatternHit { pattern, contig, position, reverse, mismatches }| Site {
            pattern,
            contig,
            position,
            reverse,
            mismatches,
        };
        Ok(hits.map_err(Error)?.into_iter().flatten().flatten().map(site).collect())
    }

    /// Each contig's name and length.
    pub fn contigs(&self) -> impl ExactSizeIterator<Item = (&[u8], u64)> {
        self.0.annotations.contigs.iter().map(|contig| (contig.title, contig.length))
    }

    /// The number of occurrences that [`locate`](Index::locate) gives, which is what `bwtsw-gpu count` prints.
    ///
    /// # Panics
    ///
    /// If the search meets damage in the index. [`count_sites`](Index::count_sites) returns that as an error.
    pub fn count(&self, pattern: &[u8]) -> u64 {
        let Some(patterns) = Patterns::of_one(pattern) else { return 0 };
        self.0.counts(&patterns, patterns.all(), 0).unwrap_or_else(|error| panic!("{error:#}"))[0]
    }

    /// The exact [`sites`](Index::sites) of one pattern, as `bwtsw-gpu locate` gives them. A pattern that is empty, or has a letter
    /// that is no IUPAC code, has none.
    pub fn locate(&self, pattern: &[u8]) -> Result<Vec<Occurrence>, Error> {
        let Some(patterns) = Patterns::of_one(pattern) else { return Ok(Vec::new()) };
        let sites = self.find_sites(&patterns, 0, &Stop::default())?;
        Ok(sites
            .into_iter()
            .map(|Site { contig, position, reverse, .. }| Occurrence { contig, position, reverse })
            .collect())
    }
}
