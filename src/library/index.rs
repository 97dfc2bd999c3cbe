//! Exact matching against an index on disk.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::error::Error;
use crate::fm::genome::{NOWHERE, on_both_strands, orient};
use crate::fm::locate::{LEFT_THE_REFERENCE, SECOND_BWT, are_possible, locate_on_cpu};
use crate::fm::rank::Ranks;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::{IndexFiles, SaFile, damaged};
use crate::seq::contigs::Contig;
use crate::seq::{AMBIGUOUS, complement, encode};
use crate::support::mapped::copy_of;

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
pub struct Index {
    bwts: Vec<Ranks>,
    samples: Vec<SaFile>,
    samples_path: PathBuf,
    pac: PacFile,
    annotations: Annotations,
}

impl Index {
    /// Loads and checks the files that start with `prefix`.
    pub fn open(prefix: impl AsRef<Path>) -> Result<Index, Error> {
        let open = || -> anyhow::Result<Index> {
            let files = IndexFiles::open(prefix.as_ref())?;
            let stored = files.bwts()?;
            let bwts = stored.iter().map(Ranks::load).collect::<anyhow::Result<_>>()?;
            // A mapped file that is cut short later would end the caller's process.
            let mut samples = files.samples(&stored)?;
            samples.iter_mut().try_for_each(SaFile::copy_into_memory)?;
            let pac = PacFile { length: files.bases(), bytes: copy_of(&files.pac("pac")?.bytes)? };
            Ok(Index { bwts, samples, samples_path: files.path("sa"), pac, annotations: files.annotations()? })
        };
        open().map_err(Error)
    }

    /// Each contig's name and length.
    pub fn contigs(&self) -> impl ExactSizeIterator<Item = (&[u8], u64)> {
        self.annotations.contigs.iter().map(|contig| (contig.title, contig.length))
    }

    /// The rows of the pattern's reverse complement in the first BWT, and of its reverse in any second.
    fn rows(&self, codes: &[u8]) -> Vec<Range<u64>> {
        let search = |(which, bwt): (usize, &Ranks)| {
            let symbols = codes.iter().map(|&code| if which == 0 { complement(code) } else { code });
            let rows =
                symbols.fold(0..bwt.rows, |rows, symbol| bwt.step(rows.start, symbol)..bwt.step(rows.end, symbol));
            rows.start + which as u64 * SECOND_BWT..rows.end + which as u64 * SECOND_BWT
        };
        self.bwts.iter().enumerate().filter(|_| !codes.is_empty() && !codes.contains(&AMBIGUOUS)).map(search).collect()
    }

    /// How many occurrences [`locate`](Index::locate) gives, without locating them.
    pub fn count(&self, pattern: &[u8]) -> u64 {
        let codes: Vec<u8> = pattern.iter().map(|&letter| encode(letter)).collect();
        let pac = &self.pac;
        let rows: u64 = self.rows(&codes).iter().map(|rows| rows.end - rows.start).sum();
        if rows == 0 || self.bwts.len() == 2 {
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
        let annotations = &self.annotations;
        let rows: Vec<u64> = self.rows(&codes).into_iter().flatten().collect();
        let mut positions = rows.clone();
        locate_on_cpu(&self.bwts, &self.samples, &mut positions);
        if !are_possible(&rows, &positions, self.bwts[0].rows - 1) {
            return Err(Error(damaged(&self.samples_path, LEFT_THE_REFERENCE)));
        }
        let starts = on_both_strands(&rows, positions, self.pac.length);
        let places = starts
            .into_iter()
            .map(|start| orient(start, codes.len() as i64, self.pac.length))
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
