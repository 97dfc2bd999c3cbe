//! Tables that give the few probes which may match a window of the text.
//!
//! Probes of one length are cut into disjoint seeds. Each seed allows some mismatches, and the allowances, each plus one, add up
//! to more than the mismatches of a site. So at least one seed of every site is within its allowance. A seed's table lists each
//! probe under every string that is that close to it.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::probes::{Lacking, Probe, Window};
use crate::gpu::shared_struct;
use crate::support::huge_pages::HugePageArray;
use crate::support::prefetch;

/// Seeds are cut from this many bases at a probe's start.
const SEEDED_BASES: u32 = 24;
const LONGEST_SEED: u32 = 11;
/// An entry has the two planes of this many bases outside its seed, and in its top four bits how many of them may differ.
pub const CHECKED_BASES: u32 = 14;
/// A probe whose codes stand for more strings than this is compared with every window instead.
const MOST_STRINGS: u64 = 256;
/// The entries that are compared at once.
const LANES: usize = 8;
/// So few probes are quicker to compare one by one than to look up.
const FEW_PROBES: usize = 4;
/// How many windows ahead each of the two reads of a look-up is prefetched.
const AHEAD: usize = 16;
/// The table of a seed this short needs no prefetching.
const CACHED_SEED: u32 = 5;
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

shared_struct! {
    pub struct GuideSeed = "GuideSeed" {
        offset: u32,
        length: u32,
        allowance: u32,
    }
}

#[derive(Clone, Copy)]
struct SeedKey {
    key: u32,
    mismatches: u32,
}

/// One base for each of a probe's first `length` codes, and a bit for each code that stands for others too.
fn plain_bases(head: &Lacking, length: u32) -> (Window, u64) {
    let [mut high, mut low, mut codes] = [0; 3];
    for at in 0..length as usize {
        let set = head.set_at(at);
        high |= u64::from(set.trailing_zeros() >> 1) << at;
        low |= u64::from(set.trailing_zeros() & 1) << at;
        codes |= u64::from(!set.is_power_of_two()) << at;
    }
    ([high, low], codes)
}

impl GuideSeed {
    fn buckets(self) -> u64 {
        1 << (2 * self.length)
    }

    /// Appends each string that the seed allows in a probe. `bases` has one base for each of the probe's codes.
    fn push_keys(self, head: &Lacking, bases: Window, keys: &mut Vec<SeedKey>) {
        let first = keys.len();
        keys.push(SeedKey { key: self.key_of(bases), mismatches: 0 });
        for at in 0..self.length {
            let set = head.set_at((self.offset + at) as usize);
            let own = set.trailing_zeros();
            for earlier in first..keys.len() {
                let SeedKey { key, mismatches } = keys[earlier];
                if mismatches == self.allowance && set.is_power_of_two() {
                    continue;
                }
                for change in 1..4 {
                    let mismatches = mismatches + u32::from(!set >> (own ^ change) & 1);
                    if mismatches <= self.allowance {
                        keys.push(SeedKey { key: key ^ ((change >> 1) << self.length | change & 1) << at, mismatches });
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn key_of(self, [high, low]: Window) -> u32 {
        let within = |plane: u64| plane >> self.offset & low_bits(self.length);
        (within(high) << self.length | within(low)) as u32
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

/// The quickest seeds for probes of `length` bases that stand for `strings` in all, and their time.
fn plan(length: u32, strings: u64, budget: SeedBudget) -> (Vec<GuideSeed>, f64) {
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
        let look_up = 10.0 + 2.0 * (bytes(seed) as f64 / 1e6).max(1.0).log2();
        let compared = entries(seed) as f64 / seed.buckets() as f64;
        budget.windows * (look_up + 0.6 * compared) + 25.0 * bytes(seed) as f64
    };
    let timed = |seeds: Vec<GuideSeed>| {
        let total = seeds.iter().map(time).sum::<f64>();
        (seeds, total)
    };
    (1..=levels.min(length))
        .flat_map(|parts| (1..=LONGEST_SEED).map(move |longest| (parts, longest)))
        .map(|(parts, longest)| cut(parts, longest))
        .filter(|seeds| seeds.iter().map(bytes).sum::<u64>() <= budget.bytes)
        .chain([cut(1, 0)])
        .map(timed)
        .min_by(|first, second| first.1.total_cmp(&second.1))
        .expect("one seed of no bases is always a plan")
}

/// The seeds of all probes, before their tables are filled.
pub struct SeedPlan {
    /// The probes of one length, that length, and their seeds.
    classes: Vec<(Vec<u32>, u32, Vec<GuideSeed>)>,
    /// About how long one core would take for the sweep.
    pub core_seconds: f64,
}

impl SeedPlan {
    pub fn new(probes: &[Probe], budget: SeedBudget) -> SeedPlan {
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
        let mut whole = SeedPlan { classes: Vec::new(), core_seconds: 0.0 };
        for (length, (members, strings)) in (0..).zip(classes).filter(|(_, class)| class.1 > 0) {
            let bytes = (budget.bytes as f64 * strings as f64 / all_strings as f64) as u64;
            let (seeds, nanoseconds) = plan(length, strings, SeedBudget { bytes, ..budget });
            whole.classes.push((members, if length == 0 { SEEDED_BASES } else { length }, seeds));
            whole.core_seconds += nanoseconds / 1e9;
        }
        whole
    }

    pub fn tables(self, probes: &[Probe], mismatches: u32) -> Result<Vec<SeedTable>> {
        let mut wanted = Vec::new();
        for (members, length, seeds) in &self.classes {
            wanted.extend((1..=seeds.len()).map(|count| (members, *length, seeds[..count].to_vec())));
        }
        let build =
            |(members, length, seeds): (&Vec<u32>, _, _)| SeedTable::new(probes, members, length, seeds, mismatches);
        wanted.into_par_iter().map(build).collect()
    }
}

pub struct SeedTable {
    pub seed: GuideSeed,
    /// The seeds before it, whose tables give the sites that they match.
    pub earlier: Vec<GuideSeed>,
    pub checked: u32,
    /// Where each key's entries start.
    pub starts: HugePageArray<u32>,
    pub entries: HugePageArray<u32>,
    pub probes: HugePageArray<u32>,
}

impl SeedTable {
    /// The table of the last of `seeds`.
    fn new(all: &[Probe], members: &[u32], length: u32, mut seeds: Vec<GuideSeed>, most: u32) -> Result<SeedTable> {
        let seed = seeds.pop().expect("it has a seed");
        let mut starts = HugePageArray::<u32>::zeroed(seed.buckets() as usize + 1)?;
        let counts = &mut starts[..];
        let mut keys = Vec::new();
        for head in members.iter().map(|&member| &all[member as usize].head) {
            keys.clear();
            seed.push_keys(head, plain_bases(head, length).0, &mut keys);
            keys.iter().for_each(|own| counts[own.key as usize] += 1);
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
            let (bases, codes) = plain_bases(head, length);
            // An entry has one base for a code, so it allows one more mismatch for each code.
            let most = most + outside(seed, checked, [0, codes]).count_ones();
            let checked_bases = outside(seed, checked, bases);
            keys.clear();
            seed.push_keys(head, bases, &mut keys);
            // The places come first, so that the cache misses of each loop overlap.
            for own in &mut keys {
                ends[own.key as usize] -= 1;
                own.key = ends[own.key as usize];
            }
            for &SeedKey { key: place, mismatches } in &keys {
                own_entries[place as usize] = (most - mismatches).min(CHECKED_BASES) << 28 | checked_bases;
                own_probes[place as usize] = member;
            }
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

    /// Calls `take` with each window's place in `windows` and each of `all` probes that may match it within `most`.
    #[inline(always)]
    pub fn look_up(&self, all: &[Probe], most: u32, windows: &[Window], mut take: impl FnMut(usize, u32)) {
        let (seed, starts, entries, probes) = (self.seed, &self.starts[..], &self.entries[..], &self.probes[..]);
        if seed.length == 0 && probes.len() - LANES <= FEW_PROBES {
            for &number in &probes[..probes.len() - LANES] {
                let head = all[number as usize].head;
                for (place, &window) in windows.iter().enumerate() {
                    if head.mismatches(window).count_ones() <= most {
                        take(place, number);
                    }
                }
            }
            return;
        }
        let bucket_of = |window: Window| {
            let key = seed.key_of(window) as usize;
            starts[key] as usize..starts[key + 1] as usize
        };
        // A match's probe is prefetched too, and taken a few matches later.
        let mut matches = [(0, 0); 2 * AHEAD];
        let mut waiting = 0;
        for (place, &window) in windows.iter().enumerate() {
            if let Some(&later) = windows.get(place + 2 * AHEAD).filter(|_| seed.length > CACHED_SEED) {
                prefetch(starts.as_ptr().wrapping_add(seed.key_of(later) as usize));
                let Range { start, end } = bucket_of(windows[place + AHEAD]);
                prefetch(entries.as_ptr().wrapping_add(start));
                prefetch(entries.as_ptr().wrapping_add(end.max(start + LANES) - 1));
            }
            let bases = outside(seed, self.checked, window);
            let Range { start: mut first, end } = bucket_of(window);
            loop {
                let lanes = entries[first..].first_chunk().expect("the entries are padded");
                let mut close = close_lanes(lanes, bases) & low_bits((end - first).min(LANES) as u32) as u32;
                while close != 0 {
                    let entry = first + close.trailing_zeros() as usize;
                    prefetch(&probes[entry]);
                    matches[waiting] = (place, entry);
                    waiting += 1;
                    if waiting == matches.len() {
                        matches.iter().for_each(|&(place, entry)| take(place, probes[entry]));
                        waiting = 0;
                    }
                    close &= close - 1;
                }
                first += LANES;
                if first >= end {
                    break;
                }
            }
        }
        matches[..waiting].iter().for_each(|&(place, entry)| take(place, probes[entry]));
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
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn close_lanes_singly(entries: &[u32; LANES], bases: u32) -> u32 {
    let is_close = |entry: u32| {
        let bits = entry ^ bases;
        ((bits | bits >> CHECKED_BASES) & low_bits(CHECKED_BASES) as u32).count_ones() <= entry >> 28
    };
    entries.iter().rfold(0, |close, &entry| close << 1 | u32::from(is_close(entry)))
}

#[cfg(not(target_arch = "x86_64"))]
use close_lanes_singly as close_lanes;

/// The same in lanes of 16 bits, which the compiler does not find by itself.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn close_lanes(entries: &[u32; LANES], bases: u32) -> u32 {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the two loads cover the array exactly.
    unsafe {
        let halves = [_mm_loadu_si128(entries.as_ptr().cast()), _mm_loadu_si128(entries[4..].as_ptr().cast())];
        let differing = |half| {
            let bits = _mm_xor_si128(half, _mm_set1_epi32(bases as i32));
            let either = _mm_or_si128(bits, _mm_srli_epi32::<{ CHECKED_BASES as i32 }>(bits));
            _mm_and_si128(either, _mm_set1_epi32(low_bits(CHECKED_BASES) as i32))
        };
        let bits = _mm_packs_epi32(differing(halves[0]), differing(halves[1]));
        let allowed = _mm_packs_epi32(_mm_srli_epi32::<28>(halves[0]), _mm_srli_epi32::<28>(halves[1]));
        let masked = |lanes, mask| _mm_and_si128(lanes, _mm_set1_epi16(mask));
        let twos = _mm_sub_epi16(bits, masked(_mm_srli_epi16::<1>(bits), 0x5555));
        let fours = _mm_add_epi16(masked(twos, 0x3333), masked(_mm_srli_epi16::<2>(twos), 0x3333));
        let eights = masked(_mm_add_epi16(fours, _mm_srli_epi16::<4>(fours)), 0x0f0f);
        let counts = _mm_srli_epi16::<8>(_mm_mullo_epi16(eights, _mm_set1_epi16(0x0101)));
        let far = _mm_cmpgt_epi16(counts, allowed);
        !_mm_movemask_epi8(_mm_packs_epi16(far, far)) as u32 & 0xff
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::scramble;

    #[test]
    fn lanes_are_compared_as_single_entries_are() {
        for seed in 0..10_000 {
            let entries = std::array::from_fn(|lane| scramble(seed * 9 + lane as u64) as u32);
            let bases = scramble(seed * 9 + 8) as u32 >> 4;
            assert_eq!(close_lanes(&entries, bases), close_lanes_singly(&entries, bases));
        }
    }
}
