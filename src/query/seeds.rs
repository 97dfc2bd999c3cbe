//! Tables that give the few probes which may match a window of the text.
//!
//! Probes of one length are cut into disjoint seeds. Each seed allows some mismatches, and the allowances, each plus one, add up
//! to more than the mismatches of a site. So at least one seed of every site is within its allowance. A seed's table lists each
//! probe under every string that is that close to it.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::probes::{Lacking, Probe, Window};
use crate::support::huge_pages::HugePageArray;
use crate::support::prefetch;

/// Seeds are cut from this many bases at a probe's start.
const SEEDED_BASES: u32 = 24;
const LONGEST_SEED: u32 = 11;
/// An entry has the two planes of this many bases outside its seed, and in its top four bits how many of them may differ.
const CHECKED_BASES: u32 = 14;
/// A probe whose codes stand for more strings than this is compared with every window instead.
const MOST_STRINGS: u64 = 256;
/// The entries that are compared at once.
const LANES: usize = 8;
/// An entry and the number of its probe.
pub const ENTRY_BYTES: u64 = 8;

#[inline(always)]
fn low_bits(count: u32) -> u64 {
    (1 << count) - 1
}

/// How many strings of `length` bases are within `mismatches` of one.
pub fn neighbours(length: u32, mismatches: u32) -> u64 {
    let exactly =
        |count: u32| (0..count).fold(1, |ways, done| ways * 3 * u64::from(length - done) / u64::from(done + 1));
    (0..=mismatches.min(length)).map(exactly).sum()
}

#[derive(Clone, Copy)]
struct GuideSeed {
    offset: u32,
    length: u32,
    allowance: u32,
}

impl GuideSeed {
    fn buckets(self) -> u64 {
        1 << (2 * self.length)
    }

    /// Calls `take` with the key and the mismatches of each string that the seed allows.
    fn each_key(self, sets: &[u8], key: usize, used: u32, take: &mut impl FnMut(usize, u32)) {
        let Some((set, earlier)) = sets.split_last() else { return take(key, used) };
        for code in 0..4 {
            let used = used + u32::from(!set >> code & 1);
            if used <= self.allowance {
                self.each_key(earlier, key | ((code >> 1) << self.length | code & 1) << earlier.len(), used, take);
            }
        }
    }
}

/// What a plan of seeds may cost.
#[derive(Clone, Copy)]
pub struct SeedBudget {
    pub mismatches: u32,
    /// The windows that will be looked up.
    pub windows: f64,
    pub bytes: u64,
}

/// The quickest seeds for probes of `length` bases that stand for `strings` in all.
fn plan(length: u32, strings: u64, budget: SeedBudget) -> Vec<GuideSeed> {
    let levels = budget.mismatches + 1;
    let cut = |parts: u32, longest: u32| -> Vec<GuideSeed> {
        let share = |total: u32, part: u32| (total + parts - 1 - part) / parts;
        let seed = |part| GuideSeed {
            offset: (0..part).map(|earlier| share(length, earlier)).sum(),
            length: share(length, part).min(longest),
            allowance: share(levels, part) - 1,
        };
        (0..parts).map(seed).collect()
    };
    let entries = |seed: &GuideSeed| strings * neighbours(seed.length, seed.allowance);
    let bytes = |seed: &GuideSeed| ENTRY_BYTES * entries(seed) + 4 * seed.buckets();
    // In nanoseconds of one core. A table is filled by one core while the others wait, and a large one misses the caches.
    let time = |seed: &GuideSeed| {
        let look_up = 3.0 + (bytes(seed) as f64 / 1e6).max(1.0).log2();
        let compared = entries(seed) as f64 / seed.buckets() as f64;
        budget.windows * (look_up + 0.25 * compared) + 10.0 * bytes(seed) as f64
    };
    let total_time = |seeds: &Vec<GuideSeed>| seeds.iter().map(time).sum::<f64>();
    (1..=levels.min(length))
        .flat_map(|parts| (1..=LONGEST_SEED).map(move |longest| (parts, longest)))
        .map(|(parts, longest)| cut(parts, longest))
        .filter(|seeds| seeds.iter().map(bytes).sum::<u64>() <= budget.bytes)
        .chain([cut(1, 0)])
        .min_by(|first, second| total_time(first).total_cmp(&total_time(second)))
        .expect("one seed of no bases is always a plan")
}

pub struct SeedTable {
    seed: GuideSeed,
    /// The seeds before it, whose tables give the sites that they match.
    earlier: Vec<GuideSeed>,
    checked: u32,
    /// Where each key's entries start.
    starts: HugePageArray<u32>,
    entries: HugePageArray<u32>,
    probes: HugePageArray<u32>,
}

impl SeedTable {
    /// The tables of all `probes`.
    pub fn of_all(probes: &[Probe], budget: SeedBudget) -> Result<Vec<SeedTable>> {
        // The probes of each length, and their strings. Those with too many strings count as having no bases.
        let mut classes = vec![(Vec::new(), 0); SEEDED_BASES as usize + 1];
        for (number, probe) in (0..).zip(probes) {
            let length = probe.span.min(SEEDED_BASES) as usize;
            let strings: u64 = (0..length).map(|at| u64::from(probe.head.set_at(at).count_ones())).product();
            let (class, strings) = if strings > MOST_STRINGS { (0, 1) } else { (length, strings) };
            classes[class].0.push(number);
            classes[class].1 += strings;
        }
        let all_strings: u64 = classes.iter().map(|class| class.1).sum();
        let mut wanted = Vec::new();
        for (length, (members, strings)) in (0..).zip(&classes).filter(|(_, class)| class.1 > 0) {
            let bytes = (budget.bytes as f64 * *strings as f64 / all_strings as f64) as u64;
            let seeds = plan(length, *strings, SeedBudget { bytes, ..budget });
            let length = if length == 0 { SEEDED_BASES } else { length };
            wanted.extend((1..=seeds.len()).map(|count| (members, length, seeds[..count].to_vec())));
        }
        let build = |(members, length, seeds): (&Vec<u32>, _, _)| {
            SeedTable::new(probes, members, length, seeds, budget.mismatches)
        };
        wanted.into_par_iter().map(build).collect()
    }

    /// The table of the last of `seeds`.
    fn new(all: &[Probe], members: &[u32], length: u32, mut seeds: Vec<GuideSeed>, most: u32) -> Result<SeedTable> {
        let seed = seeds.pop().expect("it has a seed");
        let sets_in_seed =
            |head: &Lacking| (0..seed.length).map(|at| head.set_at((seed.offset + at) as usize)).collect::<Vec<_>>();
        let mut starts = HugePageArray::<u32>::zeroed(seed.buckets() as usize + 1)?;
        let counts = &mut starts[..];
        for &member in members {
            seed.each_key(&sets_in_seed(&all[member as usize].head), 0, 0, &mut |key, _| counts[key] += 1);
        }
        // Each count becomes its bucket's end, and moves to its start as the bucket is filled.
        let mut total = 0;
        for count in counts {
            total += *count;
            *count = total;
        }
        let mut entries = HugePageArray::zeroed(total as usize + LANES)?;
        let mut probes = HugePageArray::zeroed(total as usize + LANES)?;
        let checked = (length - seed.length).min(CHECKED_BASES);
        let (ends, own_entries, own_probes) = (&mut starts[..], &mut entries[..], &mut probes[..]);
        for &member in members {
            let head = &all[member as usize].head;
            // An entry has one base for a code, so it allows one more mismatch for each code.
            let [mut high, mut low, mut codes] = [0; 3];
            for at in 0..length as usize {
                let set = head.set_at(at);
                high |= u64::from(set.trailing_zeros() >> 1) << at;
                low |= u64::from(set.trailing_zeros() & 1) << at;
                codes |= u64::from(!set.is_power_of_two()) << at;
            }
            let bases = outside(seed, checked, [high, low]);
            let slack = outside(seed, checked, [0, codes]).count_ones();
            seed.each_key(&sets_in_seed(head), 0, 0, &mut |key, used| {
                ends[key] -= 1;
                own_entries[ends[key] as usize] = (most - used + slack).min(CHECKED_BASES) << 28 | bases;
                own_probes[ends[key] as usize] = member;
            });
        }
        Ok(SeedTable { seed, earlier: seeds, checked, starts, entries, probes })
    }

    /// Whether a site with these mismatches is this table's to give, and not an earlier one's.
    #[inline(always)]
    pub fn is_first_for(&self, mismatches: u64) -> bool {
        let misses =
            |seed: &GuideSeed| (mismatches >> seed.offset & low_bits(seed.length)).count_ones() > seed.allowance;
        self.earlier.iter().all(misses)
    }

    /// Calls `take` with each window's place in `windows` and each probe that may match it. `buckets` is scratch space.
    #[inline(always)]
    pub fn look_up(&self, windows: &[Window], buckets: &mut [Range<u32>], mut take: impl FnMut(usize, u32)) {
        let GuideSeed { offset, length, .. } = self.seed;
        let (starts, entries, probes) = (&self.starts[..], &self.entries[..], &self.probes[..]);
        // Three rounds, so that the cache misses of each overlap.
        for (bucket, [high, low]) in buckets.iter_mut().zip(windows) {
            bucket.start = ((high >> offset & low_bits(length)) << length | low >> offset & low_bits(length)) as u32;
            prefetch(starts.as_ptr().wrapping_add(bucket.start as usize));
        }
        for bucket in &mut buckets[..windows.len()] {
            *bucket = starts[bucket.start as usize]..starts[bucket.start as usize + 1];
            prefetch(entries.as_ptr().wrapping_add(bucket.start as usize));
            prefetch(entries.as_ptr().wrapping_add(bucket.end as usize + LANES - 1));
        }
        for (place, (bucket, &window)) in buckets.iter().zip(windows).enumerate() {
            let bases = outside(self.seed, self.checked, window);
            let (mut first, end) = (bucket.start as usize, bucket.end as usize);
            loop {
                let lanes = entries[first..].first_chunk().expect("the entries are padded");
                let mut close = close_lanes(lanes, bases) & low_bits((end - first).min(LANES) as u32) as u32;
                while close != 0 {
                    take(place, probes[first + close.trailing_zeros() as usize]);
                    close &= close - 1;
                }
                first += LANES;
                if first >= end {
                    break;
                }
            }
        }
    }
}

/// The first `checked` bases of a window that are outside a seed, as an entry has them.
#[inline(always)]
fn outside(seed: GuideSeed, checked: u32, [high, low]: Window) -> u32 {
    let before = low_bits(seed.offset);
    let rest = |plane: u64| ((plane & before | plane >> seed.length & !before) & low_bits(checked)) as u32;
    rest(high) << CHECKED_BASES | rest(low)
}

/// A bit for each entry that allows its mismatches with `bases`.
#[inline(always)]
fn close_lanes(entries: &[u32; LANES], bases: u32) -> u32 {
    let mut close = 0;
    for (lane, entry) in entries.iter().enumerate() {
        let bits = entry ^ bases;
        let differing = (bits | bits >> CHECKED_BASES) & low_bits(CHECKED_BASES) as u32;
        close |= u32::from(differing.count_ones() <= entry >> 28) << lane;
    }
    close
}
