//! Shares a chunk's reads out among the CPU's cores, and keeps each core's buffers within the host budget.
//!
//! A core takes a slice of the reads. It adds up the buffers that they need, and works on them in groups that fit in
//! its allowance. A read that does not fit even alone goes into a second pass, which waits for the memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use super::chunk::BASES_PER_READ;
use crate::support::allowance::Allowance;
use crate::support::budget::Budget;
use crate::support::memory::MIB;
use crate::support::passes::{Passes, Unfinished, run_in_passes};

/// The most bases in a slice. They are enough to fill the SIMD lanes and to overlap cache misses.
const SLICE_BASES: usize = 200_000;
/// The allowance that is set aside for each core.
pub const CORE_BYTES: u64 = 24 * MIB;

/// The buffers that one stage needs for a read or a pair.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// Held until its whole group is done.
    pub held: u64,
    /// Used again for the next read, so only the largest of a group counts.
    pub reused: u64,
}

impl Footprint {
    pub fn and(self, other: Footprint) -> Footprint {
        Footprint { held: self.held + other.held, reused: self.reused.max(other.reused) }
    }

    pub fn bytes(self) -> u64 {
        self.held + self.reused
    }
}

/// How a slice is worked on. Reads or pairs are named by their places in it.
#[derive(Default)]
pub struct Groups {
    pub fitting: Vec<Range<usize>>,
    /// Those that do not fit alone, with the bytes that each needs.
    pub too_large: Vec<(usize, u64)>,
}

impl Groups {
    /// `fixed` bytes of the allowance are in use for the whole slice.
    pub fn of(footprints: &[Footprint], fixed: u64, allowance: &mut Allowance) -> Groups {
        // Where the budget has the room, this makes the slice one group.
        allowance.covers(fixed + footprints.iter().copied().fold(Footprint::default(), Footprint::and).bytes());
        let mut groups = Groups::default();
        let mut total = Footprint::default();
        for (place, &own) in footprints.iter().enumerate() {
            let fits_too = fixed + total.and(own).bytes() <= allowance.bytes();
            match groups.fitting.last_mut().filter(|group| group.end == place && fits_too) {
                Some(group) => {
                    group.end += 1;
                    total = total.and(own);
                }
                None if allowance.covers(fixed + own.bytes()) => {
                    groups.fitting.push(place..place + 1);
                    total = own;
                }
                None => groups.too_large.push((place, fixed + own.bytes())),
            }
        }
        groups
    }
}

/// What a stage gives for a slice: a result for each of the fitting groups.
pub type SliceResults<T> = (Groups, Vec<T>);

type SliceWork<'a, T> = &'a (dyn Fn(&[u32], &mut Allowance) -> Result<SliceResults<T>> + Sync);

struct CorePasses<'a, T> {
    host: &'a Arc<Budget>,
    bases: &'a dyn Fn(u32) -> usize,
    work: SliceWork<'a, T>,
    is_first_pass: bool,
    /// The bytes of each item that has turned out too large.
    needs: HashMap<u32, u64>,
    results: Vec<(Vec<u32>, T)>,
}

impl<T: Send> CorePasses<'_, T> {
    /// Cuts `items` where they add up to `SLICE_BASES`, or to less if that would leave cores idle.
    fn slices<'i>(&self, items: &'i [u32]) -> Vec<(&'i [u32], u64)> {
        let size_of = |item| (self.bases)(item) + BASES_PER_READ;
        let total: usize = items.iter().map(|&item| size_of(item)).sum();
        let size = total.div_ceil(rayon::current_num_threads()).clamp(SLICE_BASES / 16, SLICE_BASES);
        let mut filled = 0;
        let is_full = |&item: &u32| {
            filled += size_of(item);
            let is_full = filled >= size;
            filled = if is_full { 0 } else { filled };
            is_full
        };
        items.split_inclusive(is_full).map(|slice| (slice, CORE_BYTES)).collect()
    }

    /// Runs each slice with an allowance of so many bytes.
    fn run(&mut self, slices: &[(&[u32], u64)], unfinished: &mut Unfinished<u32>) -> Result<()> {
        let (host, work) = (self.host, self.work);
        let run = |&(slice, bytes): &(&[u32], u64)| work(slice, &mut Allowance::new(host, bytes));
        let outcomes: Vec<_> = slices.par_iter().with_max_len(1).map(run).collect();
        for (&(slice, _), outcome) in slices.iter().zip(outcomes) {
            let (groups, results) = outcome?;
            self.results.extend(groups.fitting.into_iter().map(|group| slice[group].to_vec()).zip(results));
            for (place, bytes) in groups.too_large {
                self.needs.insert(slice[place], bytes);
                unfinished.crowded.push(slice[place]);
            }
        }
        Ok(())
    }

    fn refusal(&self, items: &[u32]) -> anyhow::Error {
        let largest = items.iter().copied().max_by_key(|item| self.needs[item]).expect("a launch has an item");
        // A larger budget also has larger chunks in flight, which take a fifth of what is added.
        let refusal = self.host.refusal((self.needs[&largest] - CORE_BYTES) / 4 * 5);
        anyhow!("cannot align a read or pair of {} bases: {refusal}", (self.bases)(largest))
    }
}

impl<T: Send> Passes<u32> for CorePasses<'_, T> {
    fn launch(&mut self, items: &[u32], unfinished: &mut Unfinished<u32>) -> Result<usize> {
        if self.is_first_pass {
            return self.run(&self.slices(items), unfinished).map(|()| items.len());
        }
        // Each item gets a core to itself, and as many run at once as the budget has room for.
        let room = self.host.room();
        let mut slices = Vec::new();
        let mut borrowed = 0;
        for item in items.chunks(1).take(rayon::current_num_threads()) {
            let bytes = self.needs[&item[0]];
            if borrowed > 0 && borrowed + bytes - CORE_BYTES > room {
                break;
            }
            borrowed += bytes - CORE_BYTES;
            slices.push((item, bytes));
        }
        // Other loans are for work that is running, so they end without needing more.
        let mut loan = self.host.lend(0);
        if !loan.grow(borrowed) {
            return Err(self.refusal(items));
        }
        self.run(&slices, unfinished).map(|()| slices.len())
    }

    fn make_room(&mut self, _: usize, _: usize) -> bool {
        self.is_first_pass = false;
        true
    }
}

/// Runs a stage on `items`, which are reads or pairs of so many `bases` each. Gives each group's items with its result.
/// Must not be called from a rayon job, because it waits for them.
pub fn on_cores<T: Send>(
    host: &Arc<Budget>,
    items: Vec<u32>,
    bases: &dyn Fn(u32) -> usize,
    work: SliceWork<T>,
) -> Result<Vec<(Vec<u32>, T)>> {
    let mut passes = CorePasses { host, bases, work, is_first_pass: true, needs: HashMap::new(), results: Vec::new() };
    run_in_passes(&mut passes, items)?;
    Ok(passes.results)
}
