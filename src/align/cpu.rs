//! Searches a batch on all cores. Each core interleaves several reads, so that their cache misses overlap.
//!
//! Where memory is short, the first pass gives each read small stacks. The few reads that fill theirs are searched
//! again in later passes, fewer at a time. A read that runs alone spills what still does not fit to a temporary file.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::hits::{BYTES_PER_HIT, Ending, HitCollector, LEAST_LISTED_HITS};
use super::job::{BatchSearch, Meter};
use super::options::AlnOptions;
use super::rules::{SearchRules, SearchSettings};
use super::search::{ENTRY_BYTES, ReadSearch};
use crate::fm::rank::Ranks;
use crate::seq::batch::Batch;
use crate::support::allowance::Allowance;
use crate::support::budget::Budget;
use crate::support::lock;
use crate::support::passes::{Passes, Unfinished, run_in_passes};

/// The reads that a core interleaves. They are enough to hide the latency of memory.
const MOST_INTERLEAVED: usize = 8;
/// Nearly every read needs no more entries than this in its stacks.
const USUAL_ENTRIES: u64 = 1 << 15;
/// A step pushes at most nine entries, so the stacks grow by less than 1 MiB between two checks of their size.
const STEPS_BETWEEN_CHECKS: u64 = 1 << 12;

/// Room for the stacks of one read at the default `-m`, and for those of a usual read on each core.
pub fn least_stack_bytes() -> u64 {
    ENTRY_BYTES * (AlnOptions::default().max_entries as u64).max(USUAL_ENTRIES * rayon::current_num_threads() as u64)
}

/// Room for the stacks of all reads in progress to reach `-m`.
pub fn most_stack_bytes(rules: &SearchRules) -> u64 {
    ENTRY_BYTES * (rules.max_entries as u64 + 1) * (MOST_INTERLEAVED * rayon::current_num_threads()) as u64
}

/// What the cores of a pass share.
struct CpuPass<'a> {
    /// With `-m` lowered to what fits.
    rules: SearchRules,
    /// A search with more entries than this in memory spills them.
    most_in_memory: u64,
    settings: &'a SearchSettings,
    host: &'a Arc<Budget>,
    bwts: &'a [Ranks],
    batch: &'a Batch,
    reads: &'a [usize],
    taken: AtomicUsize,
    /// The hits, and the reads for the next pass.
    results: Mutex<(&'a mut HitCollector, &'a mut Vec<usize>)>,
    meter: &'a Meter<'a>,
    hands_over: &'a (dyn Fn() -> bool + Sync),
}

impl CpuPass<'_> {
    fn next(&self) -> Option<usize> {
        if (self.hands_over)() { None } else { self.reads.get(self.taken.fetch_add(1, Relaxed)).copied() }
    }

    fn finish(&self, read: usize, search: &mut ReadSearch) -> Result<()> {
        let (hits, crowded) = &mut *lock(&self.results);
        if search.ending == Ending::CutShort && self.rules.max_entries < self.settings.rules.max_entries {
            crowded.push(read);
            return Ok(());
        }
        hits.begin(read, search.ending);
        search.take_hits(|found| hits.append(read, found.iter().copied()))?;
        if read % 16 == 15 {
            self.meter.advance(16);
        }
        Ok(())
    }

    /// Spills the stacks that have outgrown the pass's limit, and the lists of hits that `allowance` cannot cover.
    fn keep_to_budget(&self, searches: &mut [(usize, ReadSearch)], allowance: &mut Allowance) -> Result<()> {
        let hits: usize = searches.iter().map(|(_, search)| search.hits_in_memory()).sum();
        let hits_fit = allowance.covers(hits.next_power_of_two() as u64 * BYTES_PER_HIT);
        for (_, search) in searches {
            if !hits_fit {
                search.spill_hits()?;
            }
            if self.most_in_memory < u64::MAX && search.entries_in_memory() as u64 > self.most_in_memory {
                search.spill_stacks()?;
            }
        }
        Ok(())
    }
}

/// Searches reads of the pass on one core until none are left, `interleaved` at a time.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn work(pass: &CpuPass, interleaved: usize) -> Result<()> {
    let CpuPass { rules, bwts, batch, settings, .. } = pass;
    let start = |search: &mut _, read: usize| {
        let codes = batch.read(read).trimmed();
        ReadSearch::start(search, rules, bwts, codes, settings.max_diffs[codes.len()]);
    };
    let mut searches: Vec<_> =
        std::iter::from_fn(|| pass.next()).take(interleaved).map(|read| (read, ReadSearch::default())).collect();
    searches.iter_mut().for_each(|(read, search)| start(search, *read));
    let mut allowance = Allowance::new(pass.host, LEAST_LISTED_HITS as u64 * BYTES_PER_HIT);
    let mut turn = 0;
    let mut steps = 0u64;
    while let Some((read, search)) = searches.get_mut(turn) {
        if !search.step(rules, bwts) {
            pass.finish(*read, search)?;
            match pass.next() {
                Some(another) => {
                    *read = another;
                    start(search, another);
                }
                None => drop(searches.swap_remove(turn)),
            }
        }
        steps += 1;
        if steps.is_multiple_of(STEPS_BETWEEN_CHECKS) {
            // A GPU would finish a heavy read sooner, even from its start.
            if (pass.hands_over)() {
                lock(&pass.results).1.extend(searches.iter().map(|(read, _)| read));
                break;
            }
            pass.keep_to_budget(&mut searches, &mut allowance)?;
        }
        turn = if turn + 1 < searches.len() { turn + 1 } else { 0 };
    }
    Ok(())
}

/// The passes over one batch on the CPU.
struct CpuSearchPasses<'a, 'b> {
    job: &'a mut BatchSearch<'b>,
    bwts: &'a [Ranks],
    hands_over: &'a (dyn Fn() -> bool + Sync),
    /// For all stacks together, and the least for each read of the next pass.
    entries: u64,
    least_entries: u64,
}

impl Passes<usize> for CpuSearchPasses<'_, '_> {
    fn launch(&mut self, reads: &[usize], unfinished: &mut Unfinished<usize>) -> Result<usize> {
        let BatchSearch { settings, batch, hits, meter, host, .. } = self.job;
        let threads = rayon::current_num_threads();
        let max_entries = settings.rules.max_entries as u64;
        let fitting = self.entries / self.least_entries.min(max_entries + 1);
        let at_once = (fitting as usize).clamp(1, MOST_INTERLEAVED * threads).min(reads.len());
        let share = self.entries / at_once as u64;
        self.least_entries = self.least_entries.max(share);
        // A read that runs alone cannot get more in another pass.
        let (limit, most_in_memory) = if at_once == 1 { (max_entries, share) } else { (share, u64::MAX) };
        let pass = CpuPass {
            rules: SearchRules { max_entries: limit.min(max_entries) as i32, ..settings.rules },
            most_in_memory,
            settings,
            host,
            bwts: self.bwts,
            batch,
            reads,
            taken: 0.into(),
            results: Mutex::new((hits, &mut unfinished.crowded)),
            meter,
            hands_over: self.hands_over,
        };
        let workers = at_once.min(threads);
        (0..workers).into_par_iter().with_max_len(1).try_for_each(|_| work(&pass, at_once / workers))?;
        let taken = pass.taken.into_inner();
        unfinished.crowded.extend(reads.iter().skip(taken));
        Ok(reads.len())
    }

    fn make_room(&mut self, _: usize, _: usize) -> bool {
        self.least_entries = self.least_entries.saturating_mul(8);
        !(self.hands_over)()
    }
}

/// Searches the listed reads, with `stack_bytes` for all their stacks. Stops once `hands_over` is true, and gives the
/// reads that are left then.
pub fn search(
    job: &mut BatchSearch,
    bwts: &[Ranks],
    reads: Vec<usize>,
    stack_bytes: u64,
    hands_over: &(dyn Fn() -> bool + Sync),
) -> Result<Vec<usize>> {
    let entries = stack_bytes / ENTRY_BYTES;
    let mut passes = CpuSearchPasses { job, bwts, hands_over, entries, least_entries: USUAL_ENTRIES };
    Ok(run_in_passes(&mut passes, reads)?.given_up)
}
