//! Finds the sites of patterns in the FASTA file, through the index or by a scan of the text, whichever is quicker.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::exact::search_exactly;
use super::gpu::search_on_gpu;
use super::rules::Bulge;
use super::scan::scan;
use super::search::{MatchedRows, PatternLimits, Searched, search, weight};
use super::sites::{PatternHit, contig_with, site_bytes};
use super::suspects::Suspects;
use crate::fm::bi_interval::KmerTable;
use crate::fm::genome::{NOWHERE, on_both_strands, orient};
use crate::fm::load::{OnGpus, PlannedIndex};
use crate::fm::locate::{LEFT_THE_REFERENCE, Locator, SECOND_BWT, are_possible, locate_on_cpu};
use crate::fm::rank::{Rank, Ranks};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::{BwtFile, IndexFiles, SaFile, damaged};
use crate::seq::patterns::{Patterns, bases_of, complements, is_plain};
use crate::support::figures::Count;
use crate::support::{lock, threads};

const ROWS_AT_ONCE: usize = 1 << 14;

/// The amounts of work at which the finder changes its method. No result depends on these.
#[derive(Clone, Copy)]
pub struct Thresholds {
    /// A pattern with more branching steps than this, or more rows to locate, is quicker to scan for.
    pub nodes: u64,
    pub rows: u64,
    /// The most memory for the sites of one `LocateTask`.
    pub task_bytes: u64,
    /// The most positions that one slice holds for patterns whose sites need several tasks.
    pub places: u64,
    /// The count of a string with at least this many rows is cached.
    pub rows_cached: u64,
    /// After locating this many rows, counting marks the suspect rows and locates only those.
    pub rows_before_suspects: u64,
    /// After this many exact searches, a table of their first steps is built.
    pub searches_before_table: u64,
}

impl Thresholds {
    pub fn new(bases: u64, task_bytes: u64) -> Thresholds {
        Thresholds {
            nodes: 1000 + bases / 64,
            rows: 100 + bases / 512,
            task_bytes,
            places: task_bytes / size_of::<u64>() as u64,
            rows_cached: 1 << 10,
            rows_before_suspects: 10_000 + bases / 1024,
            searches_before_table: 10_000 + bases / 16_384,
        }
    }
}

/// One core's work of turning matches into hits, sized so that the hits fit in memory.
pub enum LocateTask {
    Matches(Vec<MatchedRows>),
    /// Each place is a start shifted left by one, with the low bit set for the reverse strand.
    Located {
        pattern: usize,
        places: Vec<u64>,
    },
    Scan {
        pattern: usize,
        starts: Range<u64>,
    },
}

/// The cached counts of frequent strings, which a file of k-mers repeats most. The key is the BWT and the first row of the
/// string's first match, and its length.
type CountCache = RwLock<FxHashMap<(usize, u64, usize), u64>>;

pub struct SiteFinder<R> {
    pub bwts: Arc<[R]>,
    /// Runs the exact searches and the look-ups on the GPUs, if there are any.
    pub locator: Option<Locator>,
    pub samples: Vec<SaFile>,
    samples_path: PathBuf,
    pub pac: PacFile,
    pub annotations: Arc<Annotations>,
    pub thresholds: Thresholds,
    site_bytes: usize,
    pub(super) suspects: BuiltOnDemand<Option<Suspects>>,
    tables: BuiltOnDemand<Vec<KmerTable>>,
    pub(super) cached: CountCache,
}

/// A structure that speeds the work up, and is built once there has been enough work to pay for it.
#[derive(Default)]
pub(super) struct BuiltOnDemand<T> {
    work: AtomicU64,
    made: OnceLock<T>,
    making: Mutex<()>,
}

impl<T: Send> BuiltOnDemand<T> {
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
    KmerTable::bytes_for(KmerTable::length_for(2 * bases + 1))
        .max(2 * KmerTable::bytes_for(KmerTable::length_for(bases + 1)))
}

pub(super) fn row_count(matches: &[MatchedRows]) -> u64 {
    matches.iter().map(|found| found.rows.end - found.rows.start).sum()
}

fn rows_of(matches: &[MatchedRows]) -> impl Iterator<Item = (&MatchedRows, u64)> {
    matches.iter().flat_map(|found| found.rows.clone().map(move |row| (found, row)))
}

pub(super) fn by_pattern(matches: &[MatchedRows]) -> impl Iterator<Item = &[MatchedRows]> {
    matches.chunk_by(|first, second| first.pattern == second.pattern)
}

/// The cost of searching a pattern, where the exact search of a short one costs 1.
pub fn cost(letters: &[u8], mismatches: u32) -> u64 {
    weight(letters, mismatches).saturating_add(letters.len() as u64 / 64)
}

/// The cost of the patterns that one core takes at a time.
pub const SLICE_COST: u64 = 1 << 12;

/// Cuts the patterns into slices that cost at most `most_cost`. A dearer pattern is a slice of its own.
pub fn slices(patterns: &Patterns, mismatches: u32, most_cost: u64) -> Vec<Range<usize>> {
    patterns.cut(most_cost, |pattern| cost(patterns.letters(pattern), mismatches))
}

impl SiteFinder<Ranks> {
    /// Loads the index on the host and on the machine's GPUs, which may join later.
    pub fn load(index: &Arc<PlannedIndex>, thresholds: Thresholds) -> Result<Self> {
        let finder = SiteFinder::with_bwts(&index.files, thresholds, index.host_ranks()?)?;
        let locator = Locator { index: Arc::clone(index), samples: finder.samples.clone(), streams: OnGpus::default() };
        locator.load_with(|_| Ok(()))?;
        Ok(SiteFinder { locator: Some(locator), ..finder })
    }
}

impl<R: Rank> SiteFinder<R> {
    /// `load` makes each BWT ready for queries.
    pub fn open(files: &IndexFiles, thresholds: Thresholds, load: impl Fn(&BwtFile) -> Result<R>) -> Result<Self> {
        SiteFinder::with_bwts(files, thresholds, files.bwts()?.iter().map(load).collect::<Result<_>>()?)
    }

    pub fn with_bwts(files: &IndexFiles, thresholds: Thresholds, bwts: Arc<[R]>) -> Result<Self> {
        let annotations = files.annotations()?;
        Ok(SiteFinder {
            site_bytes: site_bytes(&annotations.contigs),
            bwts,
            locator: None,
            samples: files.samples(&files.bwts()?)?,
            samples_path: files.path("sa"),
            pac: files.pac("pac")?,
            annotations: annotations.into(),
            thresholds,
            suspects: BuiltOnDemand::default(),
            tables: BuiltOnDemand::default(),
            cached: CountCache::default(),
        })
    }

    pub(super) fn search(&self, patterns: &Patterns, slice: Range<usize>, mismatches: u32) -> Result<Searched> {
        if mismatches == 0 && slice.clone().all(|pattern| is_plain(patterns.letters(pattern))) {
            if let Some(locator) = &self.locator
                && let Some(searched) = search_on_gpu(locator, patterns, slice.clone())?
            {
                locator.index.machine.monitor.add(Count::PatternsOnGpu, slice.len() as u64);
                return Ok(searched);
            }
            let make = || self.bwts.iter().map(|bwt| KmerTable::new(bwt, KmerTable::length_for(bwt.rows()))).collect();
            let tables = self.tables.after(slice.len() as u64, self.thresholds.searches_before_table, make)?;
            return Ok(search_exactly(&self.bwts, tables.map_or(&[], Vec::as_slice), patterns, slice));
        }
        let matches = self.thresholds.task_bytes / (2 * size_of::<MatchedRows>() as u64);
        Ok(search(&self.bwts, patterns, slice, mismatches, PatternLimits { nodes: self.thresholds.nodes, matches }))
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

    fn hit(&self, patterns: &Patterns, pattern: usize, start: u64, reverse: bool) -> Option<PatternHit> {
        let letters = patterns.letters(pattern);
        let contig = contig_with(&self.annotations, start, letters.len())?;
        let differs = |(offset, code): &(usize, u8)| {
            let bases = if reverse {
                complements(bases_of(letters[letters.len() - 1 - offset]))
            } else {
                bases_of(letters[*offset])
            };
            bases >> code & 1 == 0
        };
        let mismatches = self.pac.bases(start, start + letters.len() as u64).enumerate().filter(differs).count() as u32;
        Some(PatternHit {
            pattern,
            contig,
            position: start - self.annotations.contigs.get(contig).offset,
            length: letters.len() as u32,
            reverse,
            mismatches,
            bulge: Bulge::default(),
        })
    }

    /// Locates rows of matches, and calls `take` with each one's match, its start and whether it is reverse.
    pub(super) fn locate<'a>(
        &self,
        patterns: &Patterns,
        mut rows: impl Iterator<Item = (&'a MatchedRows, u64)>,
        mut take: impl FnMut(&MatchedRows, u64, bool),
    ) -> Result<()> {
        loop {
            let some =
                rows.by_ref().take(ROWS_AT_ONCE).map(|(found, row)| (found, row + found.bwt as u64 * SECOND_BWT));
            let (matches, rows): (Vec<&MatchedRows>, Vec<u64>) = some.unzip();
            if rows.is_empty() {
                return Ok(());
            }
            for (found, start) in matches.into_iter().zip(self.starts(&rows)?) {
                let (start, reverse) = orient(start, patterns.letters(found.pattern).len() as i64, self.pac.length);
                take(found, start, reverse != found.is_flipped);
            }
        }
    }

    /// The places of one pattern's matches, in order. They take far less memory than their hits.
    fn places(&self, patterns: &Patterns, matches: &[MatchedRows]) -> Result<Vec<u64>> {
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

    /// The work of locating a slice of patterns, in the order of its hits.
    pub fn tasks(
        &self,
        patterns: &Patterns,
        slice: Range<usize>,
        mismatches: u32,
    ) -> Result<impl Iterator<Item = LocateTask> + use<R>> {
        let Searched { matches, given_up } = self.search(patterns, slice.clone(), mismatches)?;
        let Thresholds { task_bytes, rows: most_rows, places: mut room_for_places, .. } = self.thresholds;
        let mut groups = by_pattern(&matches).peekable();
        let mut tasks = Vec::new();
        let mut bytes = 0;
        for pattern in slice {
            let own = groups.next_if(|group| group[0].pattern == pattern).unwrap_or_default();
            let each = (self.site_bytes + patterns.name(pattern).len() + patterns.letters(pattern).len()) as u64;
            let rows = row_count(own);
            bytes += rows * each;
            let is_large = rows * each > task_bytes;
            match tasks.last_mut() {
                _ if rows > most_rows
                    || (is_large && rows > room_for_places)
                    || given_up.binary_search(&pattern).is_ok() =>
                {
                    // Each start may give a site on both strands.
                    tasks.push(LocateTask::Scan { pattern, starts: 0..(task_bytes / each / 2).max(1) });
                }
                _ if is_large => {
                    room_for_places -= rows;
                    let places = self.places(patterns, own)?;
                    let parts = places.chunks((task_bytes / each).max(1) as usize);
                    tasks.extend(parts.map(|places| LocateTask::Located { pattern, places: places.into() }));
                }
                Some(LocateTask::Matches(earlier)) if bytes <= task_bytes => earlier.extend_from_slice(own),
                _ => {
                    tasks.push(LocateTask::Matches(own.into()));
                    bytes = rows * each;
                }
            }
        }
        let bases = self.pac.length;
        Ok(tasks.into_iter().flat_map(move |first| {
            let mut next = Some(first);
            std::iter::from_fn(move || {
                let task = next.take()?;
                if let LocateTask::Scan { pattern, starts: Range { start, end } } = task {
                    next = (end < bases).then_some(LocateTask::Scan { pattern, starts: end..2 * end - start });
                }
                Some(task)
            })
        }))
    }

    /// The hits of a task, in order.
    pub fn hits(&self, patterns: &Patterns, task: &LocateTask, mismatches: u32) -> Result<Vec<PatternHit>> {
        let mut hits = Vec::new();
        let mut take = |pattern, start, reverse| hits.extend(self.hit(patterns, pattern, start, reverse));
        match *task {
            LocateTask::Scan { pattern, starts: Range { start, end } } => {
                let starts = start..end.min(self.pac.length);
                scan(&self.pac, patterns.letters(pattern), mismatches, starts, |start, reverse, _| {
                    take(pattern, start, reverse)
                });
            }
            LocateTask::Located { pattern, ref places } => {
                for (index, place) in places.iter().enumerate() {
                    places.get(index + 8).inspect(|&later| self.pac.prefetch(later >> 1));
                    take(pattern, place >> 1, place & 1 == 1);
                }
            }
            LocateTask::Matches(ref matches) => {
                self.locate(patterns, rows_of(matches), |found, start, reverse| take(found.pattern, start, reverse))?;
                hits.sort_unstable();
            }
        }
        let is_true = hits.iter().all(|hit| hit.mismatches <= mismatches);
        ensure!(is_true, damaged(&self.samples_path, "the index and its packed text disagree, so one is damaged"));
        Ok(hits)
    }
}
