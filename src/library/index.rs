//! Matching patterns against an index on disk.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rayon::prelude::*;

use super::error::Error;
use crate::fm::rank::Ranks;
use crate::formats::bwa::reader::{IndexFiles, SaFile};
use crate::query::finder::{SLICE_COST, SiteFinder, Thresholds, slices};
use crate::query::rules::{Bulge, SiteRules};
use crate::query::sites::{PatternHit, SitePrinter};
use crate::query::sweep::Sweeper;
use crate::query::sweep_limits::{SweepChoice, SweepLimits};
use crate::seq::patterns::Patterns;
use crate::support::mapped::copy_of;
use crate::support::memory::MIB;
use crate::support::stop::Stop;

/// Tasks may be large, for the caller holds all sites anyway.
const TASK_BYTES: u64 = 256 * MIB;
const SWEEP_BYTES: u64 = 2048 * MIB;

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
    /// Its bases, with those of the PAM.
    pub length: u32,
    /// Whether it is the pattern's reverse complement that stands there.
    pub reverse: bool,
    /// The bases that the pattern does not allow.
    pub mismatches: u32,
    /// The bulge that leaves the fewest mismatches in these bases, and of those the first.
    pub bulge: Bulge,
}

impl Site {
    fn of(PatternHit { pattern, contig, position, length, reverse, mismatches, bulge }: PatternHit) -> Site {
        Site { pattern, contig, position, length, reverse, mismatches, bulge }
    }
}

fn checked(words: &[impl AsRef<[u8]>], rules: &SiteRules) -> anyhow::Result<Patterns> {
    rules.check()?;
    let mut patterns = Patterns::default();
    for (number, word) in (1..).zip(words.iter().map(AsRef::as_ref)) {
        patterns.push(b"", word).and_then(|()| rules.check_guide(word)).with_context(|| format!("pattern {number}"))?;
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
    pub fn count_sites(
        &self,
        patterns: &[impl AsRef<[u8]>],
        rules: impl Into<SiteRules>,
        stop: &Stop,
    ) -> Result<Vec<u64>, Error> {
        let rules = rules.into();
        let counts = self.counts(patterns, &rules, stop).map_err(Error)?;
        Ok(counts.chunks(rules.levels()).map(|own| own.iter().sum()).collect())
    }

    /// For each pattern, the number of its sites with no mismatch, with one, and so on up to the most that `rules` allow.
    pub fn count_by_mismatches(
        &self,
        patterns: &[impl AsRef<[u8]>],
        rules: impl Into<SiteRules>,
        stop: &Stop,
    ) -> Result<Vec<Vec<u64>>, Error> {
        let rules = rules.into();
        Ok(self.counts(patterns, &rules, stop).map_err(Error)?.chunks(rules.levels()).map(Vec::from).collect())
    }

    /// A sweeper, if the rules need one or it is quicker than the index.
    fn sweeper(&self, patterns: &Patterns, rules: &SiteRules, is_locating: bool, stop: &Stop) -> Option<Arc<Sweeper>> {
        let limits = SweepLimits::new(self.0.pac.length, SWEEP_BYTES, TASK_BYTES);
        let mut choice = SweepChoice::new(rules, limits, is_locating);
        let is_chosen =
            rules.are_for_guides() || choice.is_made_by(patterns, patterns.all()) && choice.is_for_a_sweep();
        let (pac, annotations) = (self.0.pac.clone(), Arc::clone(&self.0.annotations));
        is_chosen.then(|| {
            Arc::new(Sweeper { pac, annotations, rules: rules.clone(), limits, stop: stop.clone(), device: None })
        })
    }

    fn counts(&self, words: &[impl AsRef<[u8]>], rules: &SiteRules, stop: &Stop) -> anyhow::Result<Vec<u64>> {
        let patterns = checked(words, rules)?;
        let counts: anyhow::Result<Vec<_>> = match self.sweeper(&patterns, rules, false, stop) {
            Some(sweeper) => sweeper
                .limits
                .batches(&patterns, rules)
                .into_iter()
                .map(|batch| sweeper.counts(&patterns, batch))
                .collect(),
            None => {
                let count = |slice| stop.check().and_then(|()| self.0.counts(&patterns, slice, rules.mismatches));
                slices(&patterns, rules.mismatches, SLICE_COST).into_par_iter().map(count).collect()
            }
        };
        Ok(counts?.concat())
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
    ///
    /// With a PAM or bulges each call reads the whole reference, so pass many guides at once.
    pub fn sites(
        &self,
        patterns: &[impl AsRef<[u8]>],
        rules: impl Into<SiteRules>,
        stop: &Stop,
    ) -> Result<Vec<Site>, Error> {
        let rules = rules.into();
        let patterns = Arc::new(checked(patterns, &rules).map_err(Error)?);
        let Some(sweeper) = self.sweeper(&patterns, &rules, true, stop) else {
            return self.find_sites(&patterns, rules.mismatches, stop);
        };
        let mut sites = Vec::new();
        for batch in sweeper.limits.batches(&patterns, &rules) {
            for swept in sweeper.sites(&patterns, batch).map_err(Error)? {
                sites.extend(sweeper.hits(&patterns, &swept.map_err(Error)?).into_iter().map(Site::of));
            }
        }
        Ok(sites)
    }

    /// A site's bases on its own strand, as `bwtsw-gpu locate --sequence` gives them: with the mismatches in lower case, and a
    /// `-` for each base of an RNA bulge.
    ///
    /// # Panics
    ///
    /// It may, unless [`sites`](Index::sites) gave `site` for this `pattern` and these `rules`.
    pub fn sequence(&self, site: &Site, pattern: &[u8], rules: impl Into<SiteRules>) -> String {
        let Site { pattern: number, contig, position, length, reverse, mismatches, bulge } = *site;
        let hit = PatternHit { pattern: number, contig, position, length, reverse, mismatches, bulge };
        let printer = SitePrinter { pac: &self.0.pac, contigs: &self.0.annotations.contigs, rules: &rules.into() };
        let mut letters = Vec::new();
        printer.spell(&hit, pattern, &mut letters);
        letters.into_iter().map(char::from).collect()
    }

    fn find_sites(&self, patterns: &Patterns, mismatches: u32, stop: &Stop) -> Result<Vec<Site>, Error> {
        let hits_of_slice = |slice| {
            let tasks: Vec<_> = stop.check().and_then(|()| self.0.tasks(patterns, slice, mismatches))?.collect();
            tasks.par_iter().map(|task| stop.check().and_then(|()| self.0.hits(patterns, task, mismatches))).collect()
        };
        let hits: anyhow::Result<Vec<Vec<Vec<PatternHit>>>> =
            slices(patterns, mismatches, SLICE_COST).into_par_iter().map(hits_of_slice).collect();
        Ok(hits.map_err(Error)?.into_iter().flatten().flatten().map(Site::of).collect())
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
