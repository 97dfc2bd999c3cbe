//! Mate rescue, with the results of bwa's `mem_matesw`.
//!
//! Each good region of a read's mate is an anchor. For each orientation in which the read has no region that makes a
//! proper pair with the anchor, the read is aligned by Smith-Waterman to the window where such a region would lie.
//!
//! Whether bwa searches a window depends on what its earlier searches found. To fill the SIMD lanes, all windows that
//! the regions from `find` call for are searched beforehand. bwa's order is then replayed over the results.

use std::ops::Range;

use super::cores::Footprint;
use super::dedup::{are_redundant, best_first, deduplicate};
use super::extension::append_codes;
use super::insert_size::{InsertSizes, fitting_orientation};
use super::options::MemParameters;
use super::region::{MemContext, Region};
use crate::dp::smith_waterman::{LocalAligner, LocalEnd, LocalSearch, ScoreWidth};
use crate::seq::complement;

/// About the most bases that are unpacked at once.
const CODES_AT_ONCE: usize = 1 << 19;

/// The buffers that rescue a read of `length` bases whose mate has so many regions.
pub fn footprint(parameters: &MemParameters, sizes: &InsertSizes, length: usize, mate_regions: usize) -> Footprint {
    let spreads = sizes.iter().flatten().map(|size| (i64::from(size.most) - i64::from(size.least)).max(0) as usize);
    let attempts = mate_regions.min(parameters.max_rescues as usize) * spreads.clone().count();
    let window = spreads.fold(0, usize::max) + length;
    let each = size_of::<((usize, usize, usize), Option<Region>)>()
        + size_of::<RescueAttempt>()
        + LocalAligner::BYTES_PER_SEARCH;
    let searching = CODES_AT_ONCE + length + window + LocalAligner::table_bytes(length, window);
    Footprint { held: (attempts * each) as u64, reused: if attempts > 0 { searching as u64 } else { 0 } }
}

/// A read that may be rescued, with its own regions and those of its mate.
pub struct RescueRead<'a> {
    pub codes: &'a [u8],
    pub own: &'a [Region],
    pub mates: &'a [Region],
}

/// The search of one window for one read.
struct RescueAttempt<'a> {
    /// The numbers of the read, of the anchor and of the orientation.
    key: (usize, usize, usize),
    codes: &'a [u8],
    contig: u32,
    window: Range<i64>,
}

impl RescueAttempt<'_> {
    /// Whether the read's reverse complement is aligned, as it is for FR and RF.
    fn is_flipped(&self) -> bool {
        matches!(self.key.2, 1 | 2)
    }
}

pub struct Rescuer<'a> {
    context: &'a MemContext,
    sizes: &'a InsertSizes,
    rescue_reads: &'a [RescueRead<'a>],
    /// The results of the searches that were run beforehand, in the order of their keys.
    results: Vec<((usize, usize, usize), Option<Region>)>,
    finder: LocalAligner,
    codes: Vec<u8>,
    searches: Vec<LocalSearch>,
    ends: Vec<LocalEnd>,
    starts: Vec<LocalEnd>,
}

impl<'a> Rescuer<'a> {
    pub fn new(context: &'a MemContext, sizes: &'a InsertSizes, rescue_reads: &'a [RescueRead<'a>]) -> Self {
        let mut rescuer = Rescuer {
            context,
            sizes,
            rescue_reads,
            results: Vec::new(),
            finder: LocalAligner::default(),
            codes: Vec::new(),
            searches: Vec::new(),
            ends: Vec::new(),
            starts: Vec::new(),
        };
        let mut attempts = Vec::new();
        let mut bases = 0;
        for (number, rescue_read) in rescue_reads.iter().enumerate() {
            for (anchor, region) in rescuer.anchors(number) {
                for orientation in rescuer.unfitted_orientations(region, rescue_read.own) {
                    let Some(attempt) = rescuer.attempt((number, anchor, orientation)) else { continue };
                    bases += attempt.codes.len() + (attempt.window.end - attempt.window.start) as usize;
                    attempts.push(attempt);
                    if bases >= CODES_AT_ONCE {
                        rescuer.run_ahead(&mut attempts);
                        bases = 0;
                    }
                }
            }
        }
        rescuer.run_ahead(&mut attempts);
        rescuer
    }

    /// Takes the `attempts`, and keeps their results for the replay.
    fn run_ahead(&mut self, attempts: &mut Vec<RescueAttempt>) {
        let mut results = std::mem::take(&mut self.results);
        self.run(attempts, |attempt, region| results.push((attempt.key, region)));
        self.results = results;
        attempts.clear();
    }

    /// The mate's regions that score within `-U` of its best, up to `-m` of them.
    fn anchors(&self, number: usize) -> impl Iterator<Item = (usize, &'a Region)> + use<'a> {
        let parameters = &self.context.parameters;
        let mates = self.rescue_reads[number].mates;
        let is_good = move |region: &&Region| region.score >= mates[0].score - parameters.unpaired_penalty;
        mates.iter().take_while(is_good).take(parameters.max_rescues as usize).enumerate()
    }

    /// The orientations in which none of `regions` makes a proper pair with `anchor`.
    fn unfitted_orientations(&self, anchor: &Region, regions: &[Region]) -> impl Iterator<Item = usize> + use<> {
        let mut is_wanting = self.sizes.map(|size| size.is_some());
        let fitting =
            |region: &Region| fitting_orientation(&self.context.genome, self.sizes, anchor.start, region.start);
        regions.iter().filter_map(fitting).for_each(|orientation| is_wanting[orientation] = false);
        (0..4).filter(move |&orientation| is_wanting[orientation])
    }

    /// The search with this key. `None` if too little of its window lies on the anchor's contig.
    fn attempt(&self, key: (usize, usize, usize)) -> Option<RescueAttempt<'a>> {
        let MemContext { parameters, genome, .. } = self.context;
        let (number, anchor, orientation) = key;
        let RescueRead { codes, mates, .. } = self.rescue_reads[number];
        let anchor = &mates[anchor];
        let size = self.sizes[orientation]?;
        let [near, far] = if orientation < 2 { [size.least, size.most] } else { [-size.most, -size.least] };
        let mut attempt = RescueAttempt { key, codes, contig: anchor.contig, window: 0..0 };
        let [before, after] = if attempt.is_flipped() { [codes.len(), 0] } else { [0, codes.len()] };
        let start = (anchor.start + i64::from(near) - before as i64).max(0);
        let end = (anchor.start + i64::from(far) + after as i64).min(2 * genome.strand_length());
        let (contig, bounds) = (start < end).then(|| genome.contig_around((start + end) / 2))?;
        attempt.window = start.max(bounds.start)..end.min(bounds.end);
        (contig as u32 == anchor.contig
            && attempt.window.end - attempt.window.start >= parameters.min_seed_length.into())
        .then_some(attempt)
    }

    /// Finds where each best local alignment ends. It then aligns backwards from there to find the start, as
    /// `ksw_align2` does.
    fn run(&mut self, attempts: &[RescueAttempt], mut take: impl FnMut(&RescueAttempt, Option<Region>)) {
        let Rescuer { context: MemContext { parameters, genome, .. }, finder, codes, searches, ends, starts, .. } =
            self;
        let scoring = &parameters.scoring;
        codes.clear();
        searches.clear();
        for attempt in attempts {
            let query = append_codes(codes, attempt.codes);
            if attempt.is_flipped() {
                codes[query.clone()].reverse();
                codes[query.clone()].iter_mut().for_each(|code| *code = complement(*code));
            }
            let width =
                if query.len() * (scoring.matched as usize) < 250 { ScoreWidth::Byte } else { ScoreWidth::Word };
            searches.push(LocalSearch {
                query,
                target: genome.unpack(attempt.window.clone(), codes),
                width,
                enough: i32::MAX,
            });
        }
        finder.search(scoring, parameters.seed_score(), codes, searches, ends);
        for (search, end) in searches.iter_mut().zip(&*ends) {
            // bwa loses an alignment whose 8-bit score saturates.
            let is_lost = end.score < parameters.seed_score()
                || (search.width == ScoreWidth::Byte && end.score + scoring.mismatch.max(1) >= 255);
            search.query.end = search.query.start + if is_lost { 0 } else { end.column as usize + 1 };
            search.enough = if is_lost { 0 } else { end.score };
            codes[search.query.clone()].reverse();
            codes[search.target.start..=search.target.start + end.row as usize].reverse();
        }
        finder.search(scoring, parameters.seed_score(), codes, searches, starts);
        for ((attempt, end), start) in attempts.iter().zip(&*ends).zip(&*starts) {
            // If opening an insertion is free, bwa's Smith-Waterman cuts insertions short. The backward pass can then
            // miss the start and run on, even off the contig.
            let mut place =
                attempt.window.start + i64::from(end.row - start.row)..attempt.window.start + i64::from(end.row + 1);
            let mut query = [end.column - start.column, end.column + 1];
            if attempt.is_flipped() {
                place = genome.mirrored(place);
                query = [query[1], query[0]].map(|index| attempt.codes.len() as i32 - index);
            }
            let region = Region {
                start: place.start,
                end: place.end,
                query_start: query[0],
                query_end: query[1],
                contig: attempt.contig,
                score: end.score,
                tandem_score: end.second,
                seed_coverage: (start.row.min(start.column) + 1) / 2,
                ..Region::default()
            };
            take(attempt, (start.score == end.score && end.score >= parameters.seed_score()).then_some(region));
        }
    }

    fn result(&mut self, attempt: RescueAttempt) -> Option<Region> {
        let mut found = None;
        match self.results.binary_search_by_key(&attempt.key, |result| result.0) {
            Ok(place) => found = self.results[place].1,
            // This window was not searched beforehand, because a region fitted the anchor then. That region has been
            // removed since.
            Err(_) => self.run(&[attempt], |_, region| found = region),
        }
        found
    }

    /// Adds the rescued regions to `regions`, which are those of the read with this `number`.
    pub fn rescue(&mut self, number: usize, regions: &mut Vec<Region>) {
        let are_alike = |one: &Region, other: &Region| {
            if one.end <= other.end { are_redundant(one, other) } else { are_redundant(other, one) }
        };
        // bwa deduplicates after every search. Once the list is clean, that changes nothing unless the new region is
        // redundant with another. So a new region is otherwise just inserted in its place.
        let mut is_clean = false;
        for (anchor, region) in self.anchors(number) {
            for orientation in self.unfitted_orientations(region, regions) {
                let Some(attempt) = self.attempt((number, anchor, orientation)) else { continue };
                if let Some(found) = self.result(attempt) {
                    is_clean &= !regions.iter().any(|other| are_alike(other, &found));
                    let is_before = |other: &Region| {
                        if is_clean { best_first(other) < best_first(&found) } else { other.score >= found.score }
                    };
                    regions.insert(regions.partition_point(is_before), found);
                }
                if !std::mem::replace(&mut is_clean, true) {
                    deduplicate(&self.context.parameters, regions, |_, _| None);
                }
            }
        }
    }
}
