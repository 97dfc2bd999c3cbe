//! Finds the sites of many patterns in one pass over the packed text, with no BWT. It indexes the patterns instead, and looks up
//! the bases beside each PAM.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::gpu_sweep::{GpuSweep, SweepInput};
use super::probes::{Probe, ProbeSet, StrandView, Window};
use super::rules::{Bulge, SiteRules};
use super::seeds::{SeedBudget, SeedPlan, SeedTable};
use super::sieve::{PlaceSieve, SIFTED_WORDS};
use super::sites::{PATTERN_BITS, PackedSite, PatternHit, contig_with, site_bytes};
use super::sweep_device::SweepDevice;
use super::sweep_limits::SweepLimits;
use super::takers::{SiteCounter, SiteLister, SiteTaker};
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::machine::Machine;
use crate::seq::patterns::{Patterns, bases_of};
use crate::support::figures::{Count, Stage};
use crate::support::huge_pages::HugePageArray;
use crate::support::pipeline::{TryIter, generate};
use crate::support::stop::Stop;

const WINDOWS_AT_ONCE: usize = 1024;
/// A GPU is opened at once for a sweep that would take the cores longer than this.
const LONG_SECONDS: f64 = 0.5;

/// Calls `found` with each site in a view: its probe, its offset and its mismatches.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn sweep_view(
    set: &ProbeSet,
    sieve: Option<&PlaceSieve>,
    tables: &[SeedTable],
    view: &StrandView,
    most: u32,
    found: &mut dyn FnMut(&Probe, usize, u32),
) {
    let mut offsets = [0; WINDOWS_AT_ONCE + 64];
    let mut windows: [Window; WINDOWS_AT_ONCE + 64] = [[0; 2]; WINDOWS_AT_ONCE + 64];
    let mut count = 0;
    let mut sifted = [u64::MAX; SIFTED_WORDS];
    for first in (0..view.len()).step_by(64) {
        if let (Some(sieve), 0) = (sieve, first / 64 % SIFTED_WORDS) {
            sifted = sieve.sift(view.words_from(first));
        }
        let mut pams = sifted[first / 64 % SIFTED_WORDS];
        if pams != 0 {
            for (offset, letter) in set.pam.iter().enumerate() {
                pams &= !letter.mismatches(view.window(first + offset));
            }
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
    /// Without one, the cores do all the work.
    pub device: Option<SweepDevice>,
}

/// Sites in order, as many as one core should turn into text.
pub struct SweptSites {
    first_pattern: usize,
    sites: Vec<PackedSite>,
}

impl Sweeper {
    /// Sweeps `starts` in order on all cores, until the taker is full or `is_relieved`. Returns the first start that is left.
    fn on_cores(
        &self,
        SweepInput { set, tables, mismatches, pac, annotations }: SweepInput,
        starts: Range<u64>,
        taker: &impl SiteTaker,
        is_relieved: &(dyn Fn() -> bool + Sync),
    ) -> Result<u64> {
        let stretch = self.limits.stretch;
        let sieve = PlaceSieve::new(set, mismatches);
        let next = AtomicU64::new(starts.start);
        let work = |_| {
            let mut state = taker.begin();
            let mut view = StrandView::default();
            while !taker.is_full() && !is_relieved() {
                self.stop.check()?;
                let first = next.fetch_add(stretch, Relaxed);
                let own = first..starts.end.min(first + stretch);
                if own.is_empty() {
                    break;
                }
                let reach = (own.end - first) as usize + set.longest_site;
                let is_flawless = contig_with(annotations, first, reach).is_some();
                for &reverse in set.strands {
                    fill_view(&mut view, pac, &own, set, reverse);
                    sweep_view(set, sieve.as_ref(), tables, &view, mismatches, &mut |probe, offset, mismatches| {
                        let length = set.pam.len() + probe.span as usize;
                        if let Some(start) = view.start_of(offset, length).filter(|start| own.contains(start))
                            && (is_flawless || contig_with(annotations, start, length).is_some())
                        {
                            taker.take(&mut state, probe, start, reverse != probe.is_flipped, mismatches);
                        }
                    });
                }
            }
            taker.hand_in(&mut state);
            anyhow::Ok(())
        };
        let cores = rayon::current_num_threads().min((starts.end - starts.start).div_ceil(stretch) as usize);
        (0..cores).into_par_iter().with_max_len(1).try_for_each(work)?;
        Ok(next.into_inner().min(starts.end))
    }

    /// The same on the machine's GPU, if it has one and until that fails.
    fn on_gpu(&self, machine: &Machine, input: SweepInput, starts: Range<u64>, taker: &impl SiteTaker) -> Result<u64> {
        let (Range { start: mut first, end }, monitor) = (starts, &machine.monitor);
        let load = |gpus: &[_]| GpuSweep::load(&gpus[0], input, self.limits, taker.counts());
        let Some(mut gpu) = machine.on_gpus(|gpus| monitor.time(Stage::Upload, || load(gpus)))? else {
            return Ok(first);
        };
        let mut size = gpu.most_starts;
        while first < end && !taker.is_full() {
            self.stop.check()?;
            size = size.min(end - first);
            let sweep = || taker.take_from_gpu(&mut gpu, &(first..first + size));
            match machine.unless_failed(|| monitor.time(Stage::SearchOnGpu, sweep))? {
                None => break,
                Some(true) => {
                    monitor.add(Count::SweptOnGpu, size);
                    first += size;
                    // One crowded stretch must not keep the parts small for the rest of the text.
                    size = gpu.most_starts.min(size + size / 8);
                }
                // The part had too many sites for the GPU's list, or took too long for its watchdog.
                Some(false) if size > self.limits.stretch => size /= 2,
                Some(false) => {
                    let crowded = first..end.min(first + rayon::current_num_threads() as u64 * self.limits.stretch);
                    first = self.on_cores(input, crowded, taker, &|| false)?;
                }
            }
        }
        Ok(first)
    }

    /// Gives each site that starts in `starts` to `taker`, until that is full. Returns how many starts were swept.
    fn sweep(&self, set: &ProbeSet, starts: &Range<u64>, taker: &impl SiteTaker) -> Result<u64> {
        let SweepLimits { batch_bytes, bases, .. } = self.limits;
        let share = |&letter: &u8| f64::from(bases_of(letter).count_ones()) / 4.0;
        let positions = bases as f64 * (starts.end - starts.start) as f64 / self.pac.length.max(1) as f64;
        let windows = positions * set.strands.len() as f64 * self.rules.pam().iter().map(share).product::<f64>();
        let mismatches = self.rules.mismatches;
        let plan = SeedPlan::new(&set.probes, SeedBudget { mismatches, windows, bytes: batch_bytes });
        if let Some(device) = &self.device {
            let is_long = plan.core_seconds / rayon::current_num_threads() as f64 > LONG_SECONDS;
            device.invite(is_long && PlaceSieve::new(set, mismatches).is_none())?;
        }
        let tables = &plan.tables(&set.probes, mismatches)?;
        let input = SweepInput { set, tables, mismatches, pac: &self.pac, annotations: &self.annotations };
        let mut first = starts.start;
        if let Some(device) = &self.device {
            if !device.is_settled() {
                first = self.on_cores(input, first..starts.end, taker, &|| device.is_settled())?;
            }
            if first < starts.end && !taker.is_full() {
                first = self.on_gpu(&device.machine, input, first..starts.end, taker)?;
            }
        }
        Ok(self.on_cores(input, first..starts.end, taker, &|| false)? - starts.start)
    }

    /// For each pattern of a batch, its sites with each number of mismatches.
    pub fn counts(&self, patterns: &Patterns, batch: Range<usize>) -> Result<Vec<u64>> {
        let counter = SiteCounter::new(batch.len(), self.rules.levels());
        self.sweep(&ProbeSet::new(patterns, batch, &self.rules), &(0..self.pac.length), &counter)?;
        Ok(counter.into_sums())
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
        let lister = SiteLister::new(sites);
        let swept = self.sweep(&ProbeSet::new(patterns, batch, &self.rules), starts, &lister)?;
        let unused = lister.unused();
        if lister.is_full() {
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
