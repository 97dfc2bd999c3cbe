//! Finds the sites of many patterns in one pass over the packed text, with no BWT. It indexes the patterns instead, and looks up
//! the bases beside each PAM.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::probes::{Probe, ProbeSet, StrandView, Window};
use super::rules::{Bulge, SiteRules};
use super::seeds::{ENTRY_BYTES, SeedBudget, SeedTable, neighbours};
use super::sites::{PatternHit, add_counts, contig_with, site_bytes};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::seq::patterns::{Patterns, bases_of};
use crate::support::huge_pages::HugePageArray;
use crate::support::lock;
use crate::support::memory::MIB;
use crate::support::pipeline::{TryIter, generate};
use crate::support::stop::Stop;

/// A `PackedSite` has this many bits for its pattern.
const PATTERN_BITS: u32 = 19;
const WINDOWS_AT_ONCE: usize = 1024;
/// The sites that a core collects before it takes the lock.
const SITES_AT_ONCE: usize = 1 << 12;
/// Larger tables would take longer to fill than another sweep does.
const MOST_TABLE_BYTES: u64 = 2048 * MIB;

/// The sizes of a sweep's parts. No result depends on these.
#[derive(Clone, Copy)]
pub struct SweepLimits {
    /// The memory of a batch of patterns, with its probes and its counts. Its seed tables take as much again.
    pub batch_bytes: u64,
    /// The sites that are sorted at once. Those of one pattern at one start must fit, which are at most 18.
    pub sites: usize,
    /// The memory for the hits and the text of one task.
    pub task_bytes: u64,
    /// The starts that a core takes at a time.
    pub stretch: u64,
    /// Seeds are planned for a text of this length.
    pub bases: u64,
}

impl SweepLimits {
    /// For a sweep that may take `bytes` beside its tasks.
    pub fn new(bases: u64, bytes: u64, task_bytes: u64) -> SweepLimits {
        let sites = (bytes / 2).min(8192 * MIB) as usize / size_of::<PackedSite>();
        SweepLimits { batch_bytes: (bytes / 4).min(MOST_TABLE_BYTES), sites, task_bytes, stretch: 1 << 18, bases }
    }

    /// What a pattern takes of `batch_bytes`, so that the seeds of a full batch can be halves of 10 bases.
    pub fn bytes_of(&self, patterns: &Patterns, pattern: usize, rules: &SiteRules) -> u64 {
        let length = patterns.letters(pattern).len();
        let counts = rayon::current_num_threads() * rules.levels() * size_of::<u64>();
        let probes = ProbeSet::count_for(length, rules);
        let own = 2 * (patterns.name(pattern).len() + length + 32) + counts + probes * (size_of::<Probe>() + length);
        let entries = (2 * neighbours(10, rules.mismatches / 2)).min(1 << 12);
        (own as u64).max(probes as u64 * entries * ENTRY_BYTES).max(self.batch_bytes.div_ceil(1 << PATTERN_BITS))
    }

    /// Cuts `patterns` into batches.
    pub fn batches(&self, patterns: &Patterns, rules: &SiteRules) -> Vec<Range<usize>> {
        patterns.cut(self.batch_bytes, |pattern| self.bytes_of(patterns, pattern, rules))
    }
}

/// Weighs the first patterns, to choose between the index and a sweep where either can answer.
pub struct SweepChoice<'a> {
    rules: &'a SiteRules,
    limits: SweepLimits,
    /// The bases that a sweep passes while the index answers one pattern.
    bases_for_each: u64,
    bases: u64,
    bytes: u64,
}

impl SweepChoice<'_> {
    pub fn new(rules: &SiteRules, limits: SweepLimits, is_locating: bool) -> SweepChoice<'_> {
        // The index takes about eight times as long for each further mismatch, and must look up the position of each site.
        let each = if is_locating { 75 } else { 25 } << (3 * rules.mismatches.min(8));
        SweepChoice { rules, limits, bases_for_each: if rules.mismatches == 0 { 0 } else { each }, bases: 0, bytes: 0 }
    }

    /// Takes more patterns, and returns whether later ones could no longer change the choice.
    pub fn is_made_by(&mut self, patterns: &Patterns, slice: Range<usize>) -> bool {
        for pattern in slice {
            if self.bytes >= self.limits.batch_bytes {
                break;
            }
            self.bytes += self.limits.bytes_of(patterns, pattern, self.rules);
            // The index counts the many sites of a short pattern at once, and soon leaves the wrong branches of a long one.
            if (16..=32).contains(&patterns.letters(pattern).len()) {
                self.bases += self.bases_for_each;
            }
        }
        self.is_for_a_sweep() || self.bytes >= self.limits.batch_bytes
    }

    pub fn is_for_a_sweep(&self) -> bool {
        self.bases > self.limits.bases
    }
}

/// The first word sorts as sites are listed: by pattern, start, length and strand.
type PackedSite = [u64; 2];

fn pack(probe: &Probe, start: u64, reverse: bool, mismatches: u32) -> PackedSite {
    let place = start << 5 | ((probe.bulge.size + 8) as u64) << 1 | u64::from(reverse);
    [
        u64::from(probe.pattern) << (64 - PATTERN_BITS) | place,
        u64::from(mismatches) << 8 | u64::from(probe.bulge.offset),
    ]
}

/// Calls `found` with each site in a view: its probe, its offset and its mismatches.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn sweep_view(
    set: &ProbeSet,
    tables: &[SeedTable],
    view: &StrandView,
    most: u32,
    found: &mut dyn FnMut(&Probe, usize, u32),
) {
    let mut offsets = [0; WINDOWS_AT_ONCE + 64];
    let mut windows: [Window; WINDOWS_AT_ONCE + 64] = [[0; 2]; WINDOWS_AT_ONCE + 64];
    let mut count = 0;
    for first in (0..view.len()).step_by(64) {
        let mut pams = u64::MAX;
        for (offset, letter) in set.pam.iter().enumerate() {
            pams &= !letter.mismatches(view.window(first + offset));
        }
        while pams != 0 {
            offsets[count] = first + pams.trailing_zeros() as usize;
            count += 1;
            pams &= pams - 1;
        }
        if count < WINDOWS_AT_ONCE && first + 64 < view.len() {
            continue;
        }
        for (window, offset) in windows.iter_mut().zip(&offsets[..count]) {
            *window = view.window(offset + set.pam.len());
        }
        for table in tables {
            table.look_up(
                &set.probes,
                most,
                &windows[..count],
                #[inline(always)]
                |place, number| {
                    let (probe, window) = (&set.probes[number as usize], windows[place]);
                    let guide = offsets[place] + set.pam.len();
                    let mismatches = set.mismatches(probe, view, guide, window);
                    if mismatches > most || !table.is_first_for(probe.head.mismatches(window)) {
                        return;
                    }
                    // Of a bulge's places, the one with the fewest mismatches stands for the site, and of those the first.
                    for other in probe.siblings.clone().filter(|&other| other != number) {
                        let theirs = set.mismatches(&set.probes[other as usize], view, guide, window);
                        if (theirs, other) < (mismatches, number) {
                            return;
                        }
                    }
                    found(probe, offsets[place], mismatches);
                },
            );
        }
        count = 0;
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn fill_view(view: &mut StrandView, pac: &PacFile, starts: &Range<u64>, set: &ProbeSet, reverse: bool) {
    view.fill(pac, starts, set.longest_site, reverse, set.side);
}

pub struct Sweeper {
    pub pac: PacFile,
    pub annotations: Arc<Annotations>,
    pub rules: SiteRules,
    pub limits: SweepLimits,
    pub stop: Stop,
}

/// Sites in order, as many as one core should turn into text.
pub struct SweptSites {
    first_pattern: usize,
    sites: Vec<PackedSite>,
}

impl Sweeper {
    /// Gives each site that starts in `starts` to `take`, with the state of its core, until `is_ended`. Returns the states, and how
    /// many starts were swept.
    fn sweep<S: Send>(
        &self,
        set: &ProbeSet,
        starts: &Range<u64>,
        is_ended: &AtomicBool,
        new_state: impl Fn() -> S + Sync,
        take: impl Fn(&mut S, &Probe, u64, bool, u32) + Sync,
    ) -> Result<(Vec<S>, u64)> {
        let SweepLimits { batch_bytes, stretch, bases, .. } = self.limits;
        let share = |&letter: &u8| f64::from(bases_of(letter).count_ones()) / 4.0;
        let positions = bases as f64 * (starts.end - starts.start) as f64 / self.pac.length.max(1) as f64;
        let windows = positions * set.strands.len() as f64 * self.rules.pam().iter().map(share).product::<f64>();
        let mismatches = self.rules.mismatches;
        let tables = SeedTable::of_all(&set.probes, SeedBudget { mismatches, windows, bytes: batch_bytes })?;
        let next = AtomicU64::new(starts.start);
        let work = |_| {
            let mut state = new_state();
            let mut view = StrandView::default();
            while !is_ended.load(Relaxed) {
                self.stop.check()?;
                let first = next.fetch_add(stretch, Relaxed);
                let own = first..starts.end.min(first + stretch);
                if own.is_empty() {
                    break;
                }
                let reach = (own.end - first) as usize + set.longest_site;
                let is_flawless = contig_with(&self.annotations, first, reach).is_some();
                for &reverse in set.strands {
                    fill_view(&mut view, &self.pac, &own, set, reverse);
                    sweep_view(set, &tables, &view, mismatches, &mut |probe, offset, mismatches| {
                        let length = set.pam.len() + probe.span as usize;
                        if let Some(start) = view.start_of(offset, length).filter(|start| own.contains(start))
                            && (is_flawless || contig_with(&self.annotations, start, length).is_some())
                        {
                            take(&mut state, probe, start, reverse != probe.is_flipped, mismatches);
                        }
                    });
                }
            }
            Ok(state)
        };
        let cores = rayon::current_num_threads().min((starts.end - starts.start).div_ceil(stretch) as usize);
        let states = (0..cores).into_par_iter().with_max_len(1).map(work).collect::<Result<_>>()?;
        Ok((states, next.into_inner().min(starts.end) - starts.start))
    }

    /// For each pattern of a batch, its sites with each number of mismatches.
    pub fn counts(&self, patterns: &Patterns, batch: Range<usize>) -> Result<Vec<u64>> {
        let levels = self.rules.levels();
        let none = || vec![0u64; batch.len() * levels];
        let set = ProbeSet::new(patterns, batch.clone(), &self.rules);
        let count = |counts: &mut Vec<u64>, probe: &Probe, _, _, mismatches| {
            counts[probe.pattern as usize * levels + mismatches as usize] += 1;
        };
        let (of_cores, _) = self.sweep(&set, &(0..self.pac.length), &AtomicBool::new(false), none, count)?;
        Ok(of_cores.into_iter().reduce(add_counts).unwrap_or_else(none))
    }

    /// Puts the sites of `batch` that start in `starts` into `sites`, in order. If they are too many, gives the number of parts
    /// to try instead.
    fn collect(
        &self,
        patterns: &Patterns,
        batch: Range<usize>,
        starts: &Range<u64>,
        sites: &mut [PackedSite],
    ) -> Result<Result<usize, u64>> {
        let is_full = AtomicBool::new(false);
        let room = Mutex::new(&mut *sites);
        let hand_in = |own: &mut Vec<PackedSite>| {
            let place = lock(&room).split_off_mut(..own.len());
            place.map_or_else(|| is_full.store(true, Relaxed), |place| place.copy_from_slice(own));
            own.clear();
        };
        let take = |own: &mut Vec<PackedSite>, probe: &Probe, start, reverse, mismatches| {
            own.push(pack(probe, start, reverse, mismatches));
            if own.len() == SITES_AT_ONCE {
                hand_in(own);
            }
        };
        let set = ProbeSet::new(patterns, batch, &self.rules);
        let (mut rests, swept) = self.sweep(&set, starts, &is_full, Vec::new, take)?;
        rests.iter_mut().for_each(hand_in);
        let unused = lock(&room).len();
        if is_full.into_inner() {
            return Ok(Err((2 * (starts.end - starts.start)).div_ceil(swept)));
        }
        let count = sites.len() - unused;
        sites[..count].par_sort_unstable_by_key(|site| site[0]);
        Ok(Ok(count))
    }

    /// The sites of a batch in order. A batch with more than fit in memory is swept again in parts, and so is the text for a
    /// single such pattern.
    pub fn sites(self: &Arc<Self>, patterns: &Arc<Patterns>, batch: Range<usize>) -> Result<TryIter<SweptSites>> {
        let (sweeper, patterns) = (Arc::clone(self), Arc::clone(patterns));
        let own_bytes = |pattern| patterns.name(pattern).len() + patterns.letters(pattern).len();
        let each = site_bytes(&self.annotations.contigs) + self.rules.pam().len();
        let each = each + batch.clone().map(own_bytes).max().unwrap_or(0);
        let in_task = (self.limits.task_bytes as usize / each).max(1);
        let mut sites = HugePageArray::zeroed(self.limits.sites)?;
        let mut parts = vec![(batch, 0..self.pac.length)];
        let (mut first_pattern, mut unread) = (0, 0..0);
        Ok(generate(move || {
            while unread.is_empty() {
                let Some((batch, starts)) = parts.pop() else { return Ok(None) };
                match sweeper.collect(&patterns, batch.clone(), &starts, &mut sites)? {
                    Ok(count) => (first_pattern, unread) = (batch.start, 0..count),
                    Err(count) if batch.len() > 1 => {
                        let batches = split(batch.start as u64..batch.end as u64, count);
                        parts.extend(batches.map(|part| (part.start as usize..part.end as usize, starts.clone())));
                    }
                    Err(count) => parts.extend(split(starts, count).map(|part| (batch.clone(), part))),
                }
            }
            let task = unread.start..unread.end.min(unread.start + in_task);
            unread.start = task.end;
            Ok(Some(SweptSites { first_pattern, sites: sites[task].into() }))
        }))
    }

    pub fn hits(&self, patterns: &Patterns, swept: &SweptSites) -> Vec<PatternHit> {
        let contigs = &self.annotations.contigs;
        let unpack = |&[order, rest]: &PackedSite| {
            let pattern = swept.first_pattern + (order >> (64 - PATTERN_BITS)) as usize;
            let start = order << PATTERN_BITS >> (PATTERN_BITS + 5);
            let bulge = Bulge { size: (order >> 1 & 15) as i8 - 8, offset: rest as u8 };
            let contig = contigs.at(start);
            PatternHit {
                pattern,
                contig,
                position: start - contigs.get(contig).offset,
                length: self.rules.site_length(patterns.letters(pattern).len(), bulge) as u32,
                reverse: order & 1 == 1,
                mismatches: (rest >> 8) as u32,
                bulge,
            }
        };
        swept.sites.iter().map(unpack).collect()
    }
}

/// At most `count` parts of `whole`, the last one first.
fn split(whole: Range<u64>, count: u64) -> impl Iterator<Item = Range<u64>> {
    let size = (whole.end - whole.start).div_ceil(count);
    let part = move |number: u64| whole.start + number * size..whole.end.min(whole.start + (number + 1) * size);
    (0..count).rev().map(part).filter(|part| !part.is_empty())
}
