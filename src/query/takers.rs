//! Counts or lists the sites of a sweep, from the cores and from a GPU.

use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::gpu_sweep::GpuSweep;
use super::probes::Probe;
use super::sites::{PATTERN_BITS, PackedSite, add_counts};
use crate::support::lock;

/// The sites that a core collects before it takes the lock.
const SITES_AT_ONCE: usize = 1 << 12;

pub trait SiteTaker: Sync {
    /// What a core holds until it hands it in.
    type Own;

    fn begin(&self) -> Self::Own;
    fn take(&self, own: &mut Self::Own, probe: &Probe, start: u64, reverse: bool, mismatches: u32);
    fn hand_in(&self, own: &mut Self::Own);
    /// Takes all sites that start in `starts`, or none if it returns false or fails.
    fn take_from_gpu(&self, gpu: &mut GpuSweep, starts: &Range<u64>) -> Result<bool>;
    /// How many counts it makes, which is 0 if it lists the sites.
    fn counts(&self) -> usize;
    fn is_full(&self) -> bool;
}

pub struct SiteCounter {
    levels: usize,
    sums: Mutex<Vec<u64>>,
}

impl SiteCounter {
    pub fn new(patterns: usize, levels: usize) -> SiteCounter {
        SiteCounter { levels, sums: vec![0; patterns * levels].into() }
    }

    /// For each pattern, its sites with each number of mismatches.
    pub fn into_sums(self) -> Vec<u64> {
        take(&mut lock(&self.sums))
    }
}

impl SiteTaker for SiteCounter {
    type Own = Vec<u64>;

    fn begin(&self) -> Vec<u64> {
        vec![0; self.counts()]
    }

    fn take(&self, own: &mut Vec<u64>, probe: &Probe, _: u64, _: bool, mismatches: u32) {
        own[probe.pattern as usize * self.levels + mismatches as usize] += 1;
    }

    fn hand_in(&self, own: &mut Vec<u64>) {
        let sums = &mut *lock(&self.sums);
        *sums = add_counts(take(sums), take(own));
    }

    fn take_from_gpu(&self, gpu: &mut GpuSweep, starts: &Range<u64>) -> Result<bool> {
        Ok(gpu.counts(starts)?.map(|mut counts| self.hand_in(&mut counts)).is_some())
    }

    fn counts(&self) -> usize {
        lock(&self.sums).len()
    }

    fn is_full(&self) -> bool {
        false
    }
}

pub struct SiteLister<'a> {
    /// The part of the list that is not filled yet.
    room: Mutex<&'a mut [PackedSite]>,
    is_full: AtomicBool,
}

impl SiteLister<'_> {
    pub fn new(list: &mut [PackedSite]) -> SiteLister<'_> {
        SiteLister { room: list.into(), is_full: false.into() }
    }

    pub fn unused(&self) -> usize {
        lock(&self.room).len()
    }
}

impl SiteTaker for SiteLister<'_> {
    type Own = Vec<PackedSite>;

    fn begin(&self) -> Vec<PackedSite> {
        Vec::new()
    }

    fn take(&self, own: &mut Vec<PackedSite>, probe: &Probe, start: u64, reverse: bool, mismatches: u32) {
        own.push(pack(probe, start, reverse, mismatches));
        if own.len() == SITES_AT_ONCE {
            self.hand_in(own);
        }
    }

    fn hand_in(&self, own: &mut Vec<PackedSite>) {
        let place = lock(&self.room).split_off_mut(..own.len());
        place.map_or_else(|| self.is_full.store(true, Relaxed), |place| place.copy_from_slice(own));
        own.clear();
    }

    fn take_from_gpu(&self, gpu: &mut GpuSweep, starts: &Range<u64>) -> Result<bool> {
        let room = &mut *lock(&self.room);
        let Some(count) = gpu.sites(starts, room)? else { return Ok(false) };
        self.is_full.fetch_or(room.split_off_mut(..count).is_none(), Relaxed);
        Ok(true)
    }

    fn counts(&self) -> usize {
        0
    }

    fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }
}

fn pack(probe: &Probe, start: u64, reverse: bool, mismatches: u32) -> PackedSite {
    let place = start << 5 | ((probe.bulge.size + 8) as u64) << 1 | u64::from(reverse);
    [
        u64::from(probe.pattern) << (64 - PATTERN_BITS) | place,
        u64::from(mismatches) << 8 | u64::from(probe.bulge.offset),
    ]
}
