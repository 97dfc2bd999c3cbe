//! Searches a batch on all cores, each of which takes turns among several reads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use multiversion::multiversion;
use rayon::prelude::*;

use super::hits::Hits;
use super::rules::Settings;
use super::search::Search;
use crate::fm::rank::Ranks;
use crate::seq::reads::Batch;
use crate::support::lock;

/// Enough to hide the latency of memory.
const MAX_TURNS: u64 = 8;

/// How many reads a core may search at once, if each could fill its queue and `room` bytes are free.
pub fn turns(settings: &Settings, room: u64) -> usize {
    let queue_bytes = 24 * settings.rules.max_entries as u64 + 1;
    (room / rayon::current_num_threads() as u64 / queue_bytes).clamp(1, MAX_TURNS) as usize
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn work(
    settings: &Settings,
    bwts: &[Ranks],
    batch: &Batch,
    turns: usize,
    next: &dyn Fn() -> Option<usize>,
    hits: &Mutex<&mut Hits>,
) {
    let rules = &settings.rules;
    let start = |search: &mut _, read: usize| {
        let codes = batch.read(read).trimmed();
        Search::start(search, rules, bwts, codes, settings.budgets[codes.len()]);
    };
    let mut searches: Vec<_> = std::iter::from_fn(next).take(turns).map(|read| (read, Search::default())).collect();
    searches.iter_mut().for_each(|(read, search)| start(search, *read));
    let mut turn = 0;
    while let Some((read, search)) = searches.get_mut(turn) {
        if !search.step(rules, bwts) {
            lock(hits).set(*read, search.hits.iter().copied(), search.ending);
            match next() {
                Some(another) => {
                    *read = another;
                    start(search, another);
                }
                None => drop(searches.swap_remove(turn)),
            }
        }
        turn = if turn + 1 < searches.len() { turn + 1 } else { 0 };
    }
}

/// Searches the listed reads of `batch`.
pub fn search(settings: &Settings, bwts: &[Ranks], batch: &Batch, reads: &[usize], turns: usize, hits: &mut Hits) {
    let taken = AtomicUsize::new(0);
    let hits = Mutex::new(hits);
    let threads = rayon::current_num_threads();
    let next = || reads.get(taken.fetch_add(1, Relaxed)).copied();
    let turns = turns.min(reads.len().div_ceil(threads));
    (0..threads).into_par_iter().with_max_len(1).for_each(|_| work(settings, bwts, batch, turns, &next, &hits));
}
