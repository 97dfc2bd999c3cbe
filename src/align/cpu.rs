//! Searches a batch on all cores, each of which takes turns among several reads.
//!
//! Where memory is short, the queues of a first pass are small. The few reads that fill theirs are searched again
//! in further passes, fewer at a time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use multiversion::multiversion;
use rayon::prelude::*;

use super::hits::{Ending, Hits};
use super::job::{Job, Meter};
use super::options::Options;
use super::rules::{Rules, Settings};
use super::search::{ENTRY_BYTES, Search};
use crate::fm::rank::Ranks;
use crate::seq::batch::Batch;
use crate::support::lock;

/// Enough to hide the latency of memory.
const MAX_TURNS: usize = 8;
/// Nearly every read does with a queue of this many entries.
const USUAL_ENTRIES: u64 = 1 << 15;

/// Room for one queue that is full by the default `-m`, and for a usual one on each core.
pub fn least_queue_bytes() -> u64 {
    ENTRY_BYTES * (Options::default().max_entries as u64).max(USUAL_ENTRIES * rayon::current_num_threads() as u64)
}

/// Room for every queue to be full.
pub fn most_queue_bytes(rules: &Rules) -> u64 {
    ENTRY_BYTES * (rules.max_entries as u64 + 1) * (MAX_TURNS * rayon::current_num_threads()) as u64
}

/// What the cores of a pass share.
struct Pass<'a> {
    /// With `-m` lowered to what fits.
    rules: Rules,
    settings: &'a Settings,
    bwts: &'a [Ranks],
    batch: &'a Batch,
    reads: &'a [usize],
    taken: AtomicUsize,
    /// The hits, and the reads for the next pass.
    results: Mutex<(&'a mut Hits, Vec<usize>)>,
    meter: &'a Meter<'a>,
    hands_over: &'a (dyn Fn() -> bool + Sync),
}

impl Pass<'_> {
    fn next(&self) -> Option<usize> {
        if (self.hands_over)() { None } else { self.reads.get(self.taken.fetch_add(1, Relaxed)).copied() }
    }

    fn finish(&self, read: usize, search: &Search) {
        if search.ending == Ending::CutShort && self.rules.max_entries < self.settings.rules.max_entries {
            return lock(&self.results).1.push(read);
        }
        lock(&self.results).0.set(read, search.hits.iter().copied(), search.ending);
        if read % 16 == 15 {
            self.meter.advance(16);
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn work(pass: &Pass, turns: usize) {
    let Pass { rules, bwts, batch, settings, .. } = pass;
    let start = |search: &mut _, read: usize| {
        let codes = batch.read(read).trimmed();
        Search::start(search, rules, bwts, codes, settings.budgets[codes.len()]);
    };
    let mut searches: Vec<_> =
        std::iter::from_fn(|| pass.next()).take(turns).map(|read| (read, Search::default())).collect();
    searches.iter_mut().for_each(|(read, search)| start(search, *read));
    let mut turn = 0;
    let mut steps = 0u64;
    while let Some((read, search)) = searches.get_mut(turn) {
        if !search.step(rules, bwts) {
            pass.finish(*read, search);
            match pass.next() {
                Some(another) => {
                    *read = another;
                    start(search, another);
                }
                None => drop(searches.swap_remove(turn)),
            }
        }
        steps += 1;
        // A GPU would finish a heavy read sooner, even from its start.
        if steps.is_multiple_of(1 << 16) && (pass.hands_over)() {
            return lock(&pass.results).1.extend(searches.iter().map(|(read, _)| read));
        }
        turn = if turn + 1 < searches.len() { turn + 1 } else { 0 };
    }
}

/// Searches the listed reads, with `queue_bytes` for all queues. One alone may take more. Stops once
/// `hands_over` is true, and gives those that are left then.
pub fn search(
    Job { settings, batch, hits, meter, .. }: &mut Job,
    bwts: &[Ranks],
    mut reads: Vec<usize>,
    queue_bytes: u64,
    hands_over: &(dyn Fn() -> bool + Sync),
) -> Vec<usize> {
    let threads = rayon::current_num_threads();
    let entries = queue_bytes / ENTRY_BYTES;
    let mut least_entries = USUAL_ENTRIES;
    while !reads.is_empty() && !hands_over() {
        let fitting = entries / least_entries.min(settings.rules.max_entries as u64 + 1);
        let at_once = (fitting as usize).clamp(1, MAX_TURNS * threads).min(reads.len());
        let most = if at_once == 1 { u64::MAX } else { entries / at_once as u64 };
        let rules = Rules { max_entries: most.min(settings.rules.max_entries as u64) as i32, ..settings.rules };
        let results = Mutex::new((&mut *hits, Vec::new()));
        let pass = Pass { rules, settings, bwts, batch, reads: &reads, taken: 0.into(), results, meter, hands_over };
        let workers = at_once.min(threads);
        (0..workers).into_par_iter().with_max_len(1).for_each(|_| work(&pass, at_once / workers));
        let mut unfinished = std::mem::take(&mut lock(&pass.results).1);
        unfinished.extend(reads.iter().skip(pass.taken.into_inner()));
        unfinished.sort_unstable();
        reads = unfinished;
        least_entries = most.saturating_mul(8);
    }
    reads
}
