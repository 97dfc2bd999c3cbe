//! From patterns to the sites that the FASTA file has, by the index or by a scan, whichever is quicker.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::exact::search_exactly;
use super::gpu::search_on_gpu;
use super::scan::scan;
use super::search::{Limits, Match, Searched, search, weight};
use super::suspects::Suspects;
use crate::fm::cursor::WordTable;
use crate::fm::genome::{NOWHERE, on_both_strands, orient};
use crate::fm::load::{OnGpus, PlannedIndex};
use crate::fm::locate::{LEFT_THE_REFERENCE, Locator, SECOND_BWT, are_possible, locate_on_cpu};
use crate::fm::rank::{Rank, Ranks};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::{BwtFile, IndexFiles, SaFile, damaged};
use crate::seq::contigs::holes_in;
use crate::seq::patterns::{Patterns, bases_of, complements, is_plain};
use crate::support::figures::Count;
use crate::support::{lock, threads};

pub const MAX_MISMATCHES: u32 = 16;
/// About what a site takes as a line of text, beside its pattern's name.
const SITE_BYTES: u64 = 64;
const ROWS_AT_ONCE: usize = 1 << 14;

/// When one way gives way to another. No result depends on these.
#[derive(Clone, Copy)]
pub struct Thresholds {
    /// The branching steps of one pattern, and its rows to locate, that take about as long as a scan.
    pub nodes: u64,
    pub rows: u64,
    /// The memory of the sites of one piece of work.
    pub piece_bytes: u64,
    /// The most rows of large patterns that one run holds located.
    pub places: u64,
    /// The rows from which the count of a string is remembered.
    pub rows_remembered: u64,
    /// The rows that counting locates before it finds the suspect ones, if it has the memory.
    pub rows_before_suspects: u64,
    /// The same for exact searches, and a table of their first steps.
    pub searches_before_table: u64,
}

impl Thresholds {
    pub fn new(bases: u64, piece_bytes: u64) -> Thresholds {
        Thresholds {
            nodes: 1000 + bases / 64,
            rows: 100 + bases / 512,
            piece_bytes,
            places: piece_bytes / size_of::<u64>() as u64,
            rows_remembered: 1 << 10,
            rows_before_suspects: 10_000 + bases / 1024,
            searches_before_table: 10_000 + bases / 16_384,
        }
    }
}

/// Where a pattern matches the reference. These sort as `locate` lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub pattern: usize,
    pub contig: usize,
    pub position: u64,
    pub reverse: bool,
    pub mismatches: u32,
}

/// Work whose hits fit in memory.
pub enum Piece {
    Matches(Vec<Match>),
    /// Starts, each above a bit that is set for the reverse strand.
    Located {
        pattern: usize,
        places: Vec<u64>,
    },
    Scan {
        pattern: usize,
        starts: Range<u64>,
    },
}

/// The sites of frequent strings, which a file of words repeats most. A string is known by the BWT and the first row of
/// its first match, and by its length.
type Remembered = RwLock<FxHashMap<(usize, u64, usize), u64>>;

pub struct Finder<R> {
    pub bwts: Arc<[R]>,
    /// Takes the exact searches and the look-ups, whenever it has GPUs.
    pub locator: Option<Locator>,
    pub samples: Vec<SaFile>,
    samples_path: PathBuf,
    pub pac: PacFile,
    pub annotations: Annotations,
    pub thresholds: Thresholds,
    pub(super) suspects: Shortcut<Option<Suspects>>,
    tables: Shortcut<Vec<WordTable>>,
    pub(super) remembered: Remembered,
}

/// What is made only once there has been enough work for it to pay.
#[derive(Default)]
pub(super) struct Shortcut<T> {
    work: AtomicU64,
    made: OnceLock<T>,
    making: Mutex<()>,
}

impl<T: Send> Shortcut<T> {
    pub(super) fn after(&self, work: u64, enough: u64, make: impl FnOnce() -> Result<T> + Send) -> Result<Option<&T>> {
        if self.made.get().is_none() && self.work.fetch_add(work, Relaxed) + work > enough {
            let _alone = lock(&self.making);
            if self.made.get().is_none() {
                let made = threads::in_own_pool(make)?;
                self.made.get_or_init(|| made);
            }
        }
        Ok(self.made.get())
    }
}

/// The memory of the tables of first steps, in an index of `bases`.
pub fn table_bytes(bases: u64) -> u64 {
    WordTable::bytes_for(WordTable::length_for(2 * bases + 1))
        .max(2 * WordTable::bytes_for(WordTable::length_for(bases + 1)))
}

pub(super) fn row_count(matches: &[Match]) -> u64 {
    matches.iter().map(|found| found.rows.end - found.rows.start).sum()
}

fn rows_of(matches: &[Match]) -> impl Iterator<Item = (&Match, u64)> {
    matches.iter().flat_map(|found| found.rows.clone().map(move |row| (found, row)))
}

pub(super) fn by_pattern(matches: &[Match]) -> impl Iterator<Item = &[Match]> {
    matches.chunk_by(|first, second| first.pattern == second.pattern)
}

/// The cost of searching some patterns, in exact searches of a short one.
pub fn cost(letters: &[u8], mismatches: u32) -> u64 {
    weight(letters, mismatches).saturating_add(letters.len() as u64 / 64)
}

/// The cost of a run of patterns that is worth a core's while.
pub const RUN_COST: u64 = 1 << 12;

/// A pattern that costs more than `most_cost` is a run of its own.
pub fn runs(patterns: &Patterns, mismatches: u32, most_cost: u64) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut run_cost = u64::MAX;
    for pattern in patterns.all() {
        let own = cost(patterns.letters(pattern), mismatches);
        run_cost = run_cost.saturating_add(own);
        match runs.last_mut().filter(|_| run_cost <= most_cost) {
            Some(run) => run.end += 1,
            None => {
                runs.push(pattern..pattern + 1);
                run_cost = own;
            }
        }
    }
    runs
}

impl Finder<Ranks> {
    /// On the host and on the GPUs of the index's machine, which may join later.
    pub fn load(index: &Arc<PlannedIndex>, thresholds: Thresholds) -> Result<Self> {
        let finder = Finder::with_bwts(&index.files, thresholds, index.host_ranks()?)?;
        let locator = Locator { index: Arc::clone(index), samples: finder.samples.clone(), streams: OnGpus::default() };
        locator.load_with(|_| Ok(()))?;
        Ok(Finder { locator: Some(locator), ..finder })
    }
}

impl<R: Rank> Finder<R> {
    /// `load` makes each BWT ready for queries.
    pub fn open(files: &IndexFiles, thresholds: Thresholds, load: impl Fn(&BwtFile) -> Result<R>) -> Result<Self> {
        Finder::with_bwts(files, thresholds, files.bwts()?.iter().map(load).collect::<Result<_>>()?)
    }

    pub fn with_bwts(files: &IndexFiles, thresholds: Thresholds, bwts: Arc<[R]>) -> Result<Self> {
        Ok(Finder {
            bwts,
            locator: None,
            samples: files.samples(&files.bwts()?)?,
            samples_path: files.path("sa"),
            pac: files.pac("pac")?,
            annotations: files.annotations()?,
            thresholds,
            suspects: Shortcut::default(),
            tables: Shortcut::default(),
            remembered: Remembered::default(),
        })
    }

    pub(super) fn search(&self, patterns: &Patterns, run: Range<usize>, mismatches: u32) -> Result<Searched> {
        if mismatches == 0 && run.clone().all(|pattern| is_plain(patterns.letters(pattern))) {
            if let Some(locator) = &self.locator
                && let Some(searched) = search_on_gpu(locator, patterns, run.clone())?
            {
                locator.index.machine.monitor.add(Count::PatternsOnGpu, run.len() as u64);
                return Ok(searched);
            }
            let make = || self.bwts.iter().map(|bwt| WordTable::new(bwt, WordTable::length_for(bwt.rows()))).collect();
            let tables = self.tables.after(run.len() as u64, self.thresholds.searches_before_table, make)?;
            return Ok(search_exactly(&self.bwts, tables.map_or(&[], Vec::as_slice), patterns, run));
        }
        let matches = self.thresholds.piece_bytes / (2 * size_of::<Match>() as u64);
        Ok(search(&self.bwts, patterns, run, mismatches, Limits { nodes: self.thresholds.nodes, matches }))
    }

    /// Where each row's suffix starts in the reference followed by its reverse complement.
    pub fn starts(&self, rows: &[u64]) -> Result<Vec<u64>> {
        if let Some(locator) = &self.locator {
            return Ok(on_both_strands(rows, locator.locate(rows)?, self.pac.length));
        }
        let mut positions = rows.to_vec();
        locate_on_cpu(&self.bwts, &self.samples, &mut positions);
        let length = self.bwts[0].rows() - 1;
        ensure!(are_possible(rows, &positions, length), damaged(&self.samples_path, LEFT_THE_REFERENCE));
        Ok(on_both_strands(rows, positions, self.pac.length))
    }

    /// The contig that has all `length` bases from `start`, if none of them is ambiguous.
    pub(super) fn contig_with(&self, start: u64, length: usize) -> Option<usize> {
        let Annotations { contigs, holes, .. } = &self.annotations;
        let end = start.checked_add(length as u64)?;
        let contig = contigs.at(start);
        (end <= contigs.get(contig).end() && holes_in(holes, start..end).next().is_none()).then_some(contig)
    }

    fn hit(&self, patterns: &Patterns, pattern: usize, start: u64, reverse: bool) -> Option<Hit> {
        let letters = patterns.letters(pattern);
        let contig = self.contig_with(start, letters.len())?;
        let differs = |(offset, code): &(usize, u8)| {
            let bases = if reverse {
                complements(bases_of(letters[letters.len() - 1 - offset]))
            } else {
                bases_of(letters[*offset])
            };
            bases >> code & 1 == 0
        };
        let mismatches = self.pac.bases(start, start + letters.len() as u64).enumerate().filter(differs).count() as u32;
        Some(Hit {
            pattern,
            contig,
            position: start - self.annotations.contigs.get(contig).offset,
            reverse,
            mismatches,
        })
    }

    /// Locates rows of matches, and calls `take` with each one's pattern, its start and whether it is reverse.
    pub(super) fn locate<'a>(
        &self,
        patterns: &Patterns,
        mut rows: impl Iterator<Item = (&'a Match, u64)>,
        mut take: impl FnMut(usize, u64, bool),
    ) -> Result<()> {
        loop {
            let some =
                rows.by_ref().take(ROWS_AT_ONCE).map(|(found, row)| (found, row + found.bwt as u64 * SECOND_BWT));
            let (matches, rows): (Vec<&Match>, Vec<u64>) = some.unzip();
            if rows.is_empty() {
                return Ok(());
            }
            for (found, start) in matches.into_iter().zip(self.starts(&rows)?) {
                let (start, reverse) = orient(start, patterns.letters(found.pattern).len() as i64, self.pac.length);
                take(found.pattern, start, reverse != found.is_flipped);
            }
        }
    }

    /// The places of one pattern's matches, in order. They take far less memory than their hits.
    fn places(&self, patterns: &Patterns, matches: &[Match]) -> Result<Vec<u64>> {
        let mut places = vec![NOWHERE; row_count(matches) as usize];
        // The patterns after this one wait for it, so all cores share it.
        let part = places.len().div_ceil(rayon::current_num_threads()).max(ROWS_AT_ONCE);
        places.par_chunks_mut(part).enumerate().try_for_each(|(number, own)| {
            let mut filled = 0;
            self.locate(patterns, rows_of(matches).skip(number * part).take(part), |_, start, reverse| {
                own[filled] = if start == NOWHERE { NOWHERE } else { start << 1 | u64::from(reverse) };
                filled += 1;
            })
        })?;
        places.par_sort_unstable();
        places.truncate(places.partition_point(|&place| place != NOWHERE));
        Ok(places)
    }

    /// The work of locating a run of patterns, in the order of its hits.
    pub fn pieces(
        &self,
        patterns: &Patterns,
        run: Range<usize>,
        mismatches: u32,
    ) -> Result<impl Iterator<Item = Piece> + use<R>> {
        let Searched { matches, given_up } = self.search(patterns, run.clone(), mismatches)?;
        let Thresholds { piece_bytes, rows: most_rows, places: mut room_for_places, .. } = self.thresholds;
        let mut groups = by_pattern(&matches).peekable();
        let mut pieces = Vec::new();
        let mut bytes = 0;
        for pattern in run {
            let own = groups.next_if(|group| group[0].pattern == pattern).unwrap_or_default();
            let each = SITE_BYTES + patterns.name(pattern).len() as u64;
            let rows = row_count(own);
            bytes += rows * each;
            let is_large = rows * each > piece_bytes;
            match pieces.last_mut() {
                _ if rows > most_rows
                    || (is_large && rows > room_for_places)
                    || given_up.binary_search(&pattern).is_ok() =>
                {
                    // Each start may give a site on both strands.
                    pieces.push(Piece::Scan { pattern, starts: 0..(piece_bytes / each / 2).max(1) });
                }
                _ if is_large => {
                    room_for_places -= rows;
                    let places = self.places(patterns, own)?;
                    let parts = places.chunks((piece_bytes / each).max(1) as usize);
                    pieces.extend(parts.map(|places| Piece::Located { pattern, places: places.into() }));
                }
                Some(Piece::Matches(earlier)) if bytes <= piece_bytes => earlier.extend_from_slice(own),
                _ => {
                    pieces.push(Piece::Matches(own.into()));
                    bytes = rows * each;
                }
            }
        }
        let bases = self.pac.length;
        Ok(pieces.into_iter().flat_map(move |first| {
            let mut next = Some(first);
            std::iter::from_fn(move || {
                let piece = next.take()?;
                if let Piece::Scan { pattern, starts: Range { start, end } } = piece {
                    next = (end < bases).then_some(Piece::Scan { pattern, starts: end..2 * end - start });
                }
                Some(piece)
            })
        }))
    }

    /// In order.
    pub fn hits(&self, patterns: &Patterns, piece: &Piece, mismatches: u32) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        let mut take = |pattern, start, reverse| hits.extend(self.hit(patterns, pattern, start, reverse));
        match *piece {
            Piece::Scan { pattern, starts: Range { start, end } } => {
                let starts = start..end.min(self.pac.length);
                scan(&self.pac, patterns.letters(pattern), mismatches, starts, |start, reverse| {
                    take(pattern, start, reverse)
                });
            }
            Piece::Located { pattern, ref places } => {
                for (index, place) in places.iter().enumerate() {
                    places.get(index + 8).inspect(|&later| self.pac.prefetch(later >> 1));
                    take(pattern, place >> 1, place & 1 == 1);
                }
            }
            Piece::Matches(ref matches) => {
                self.locate(patterns, rows_of(matches), take)?;
                hits.sort_unstable();
            }
        }
        let is_true = hits.iter().all(|hit| hit.mismatches <= mismatches);
        ensure!(is_true, damaged(&self.samples_path, "the index and its packed text disagree, so one is damaged"));
        Ok(hits)
    }
}
