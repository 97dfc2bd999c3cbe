//! Matching patterns against an index on disk.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, ensure};
use rayon::prelude::*;

use super::error::Error;
use crate::fm::genome::{NOWHERE, orient};
use crate::fm::locate::SECOND_BWT;
use crate::fm::rank::{Rank, Ranks};
use crate::formats::bwa::reader::{IndexFiles, SaFile};
use crate::query::finder::{Finder, Hit, MAX_MISMATCHES, RUN_COST, Thresholds, runs};
use crate::seq::contigs::Contig;
use crate::seq::patterns::Patterns;
use crate::seq::{AMBIGUOUS, complement, encode};
use crate::support::mapped::copy_of;
use crate::support::memory::MIB;
use crate::support::stop::Stop;

/// The caller holds all sites anyway.
const PIECE_BYTES: u64 = 256 * MIB;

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

/// Where a pattern occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Occurrence {
    /// The contig in which it starts, by its place in [`Index::contigs`].
    pub contig: usize,
    /// Its leftmost base in that contig, from 0.
    pub position: u64,
    /// Whether it is the pattern's reverse complement that stands there.
    pub reverse: bool,
    /// Whether it is only in the indexed text and not in the reference: it runs on into the next contig,
    /// or covers ambiguous bases, which an index fills with pseudo-random ones.
    pub artefact: bool,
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
pub struct Index(Finder<Ranks>);

impl Index {
    /// Loads and checks the files that start with `prefix`.
    pub fn open(prefix: impl AsRef<Path>) -> Result<Index, Error> {
        let open = || -> anyhow::Result<Index> {
            let files = IndexFiles::open(prefix.as_ref())?;
            let mut finder = Finder::open(&files, Thresholds::new(files.bases(), PIECE_BYTES), Ranks::load)?;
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
        let count = |run| stop.check().and_then(|()| self.0.counts(&patterns, run, mismatches));
        let counts: anyhow::Result<Vec<_>> = runs(&patterns, mismatches, RUN_COST).into_par_iter().map(count).collect();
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
        let patterns = checked(patterns, mismatches).map_err(Error)?;
        let hits_of_run = |run| {
            let pieces: Vec<_> = stop.check().and_then(|()| self.0.pieces(&patterns, run, mismatches))?.collect();
            pieces
                .par_iter()
                .map(|piece| stop.check().and_then(|()| self.0.hits(&patterns, piece, mismatches)))
                .collect()
        };
        let hits: anyhow::Result<Vec<Vec<Vec<Hit>>>> =
            runs(&patterns, mismatches, RUN_COST).into_par_iter().map(hits_of_run).collect();
        let site = |Hit { pattern, contig, position, reverse, mismatches }| Site {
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

    /// The rows of the pattern's reverse complement in the first BWT, and of its reverse in any second.
    fn rows(&self, codes: &[u8]) -> Vec<Range<u64>> {
        let search = |(which, bwt): (usize, &Ranks)| {
            let symbols = codes.iter().map(|&code| if which == 0 { complement(code) } else { code });
            let rows =
                symbols.fold(0..bwt.rows, |rows, symbol| bwt.step(rows.start, symbol)..bwt.step(rows.end, symbol));
            rows.start + which as u64 * SECOND_BWT..rows.end + which as u64 * SECOND_BWT
        };
        self.0
            .bwts
            .iter()
            .enumerate()
            .filter(|_| !codes.is_empty() && !codes.contains(&AMBIGUOUS))
            .map(search)
            .collect()
    }

    /// How many occurrences [`locate`](Index::locate) gives, without locating them.
    pub fn count(&self, pattern: &[u8]) -> u64 {
        let codes: Vec<u8> = pattern.iter().map(|&letter| encode(letter)).collect();
        let pac = &self.0.pac;
        let rows: u64 = self.rows(&codes).iter().map(|rows| rows.end - rows.start).sum();
        if rows == 0 || self.0.bwts.len() == 2 {
            return rows;
        }
        // A bwa index joins the two strands, and a match across that joint is no occurrence.
        let end = || pac.bases((pac.length + 1).saturating_sub(codes.len() as u64), pac.length);
        let joint: Vec<u8> = end().chain(end().rev().map(complement)).collect();
        rows - joint.windows(codes.len()).filter(|window| *window == codes).count() as u64
    }

    /// The exact occurrences of `pattern` on both strands, in the order of the reference. A pattern that is
    /// empty, or has a letter other than A, C, G and T in either case, has none.
    pub fn locate(&self, pattern: &[u8]) -> Result<Vec<Occurrence>, Error> {
        let codes: Vec<u8> = pattern.iter().map(|&letter| encode(letter)).collect();
        let annotations = &self.0.annotations;
        let rows: Vec<u64> = self.rows(&codes).into_iter().flatten().collect();
        let starts = self.0.starts(&rows).map_err(Error)?;
        let places = starts
            .into_iter()
            .map(|start| orient(start, codes.len() as i64, self.0.pac.length))
            .filter(|place| place.0 != NOWHERE);
        let occurrence = |(start, reverse): (u64, bool)| {
            let contig = annotations.contigs.at(start);
            let end = start + codes.len() as u64;
            let Contig { offset, length, .. } = annotations.contigs.get(contig);
            Occurrence {
                contig,
                position: start - offset,
                reverse,
                artefact: end > offset + length || annotations.ambiguous_bases(start, end) > 0,
            }
        };
        let mut occurrences: Vec<_> = places.map(occurrence).collect();
        occurrences.sort_unstable();
        Ok(occurrences)
    }
}
