//! Walks along the strings of a set, from their ends to their starts, on all cores. kernels/set/walks.cu has the GPU's.
//!
//! The first rows of a BWT are the strings' ends. The step over an end marker leads back to one of those rows, which is
//! how a walk learns that its string has ended.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use multiversion::multiversion;
use rayon::prelude::*;

use super::gaps::GapWindow;
use super::rank::{BlockNumber, Ranks};
use crate::gpu::shared_struct;
use crate::machine::Machine;
use crate::support::{lock, prefetch};

/// The walks that one core interleaves, so that their reads of memory overlap.
const LANES: usize = 32;
/// A number of steps that no walk reaches.
pub const NO_LIMIT: u64 = u64::MAX;

shared_struct! {
    /// Rows at even distances after the strings' ends. They lie at random places in the strings, and cut them into walks.
    pub struct Landmarks = "Landmarks" {
        pub strings: u64,
        pub bits: u64,
    }

    /// A walk that searches the other BWT backwards for the text that it passes.
    #[derive(Pod, Zeroable)]
    pub struct SeekingWalk = "SeekingWalk" {
        pub row: u64,
        /// The least and the most of the other BWT's suffixes that may be less than that of `row`.
        pub low: u64,
        pub high: u64,
        pub steps: u64,
    }

    /// A walk that knows how many of the other BWT's suffixes are less than its own, and records that at each step.
    #[derive(Pod, Zeroable)]
    pub struct PlacingWalk = "PlacingWalk" {
        pub row: u64,
        pub rank: u64,
        /// The most steps that it may take.
        pub limit: u64,
        pub steps: u64,
    }

    /// A walk that leaves its number and its steps in the sampled rows that it passes.
    #[derive(Pod, Zeroable)]
    pub struct SamplingWalk = "SamplingWalk" {
        pub row: u64,
        pub number: u64,
        pub steps: u64,
    }
}

impl Landmarks {
    /// About `wanted` rows, but no closer than 2^`least_bits`.
    pub fn about(wanted: u64, least_bits: u32, rows: u64, strings: u64) -> Landmarks {
        let bits = (rows / wanted).checked_ilog2().unwrap_or(0).max(least_bits);
        Landmarks { strings, bits: bits.into() }
    }

    pub fn count_in(self, rows: u64) -> u64 {
        (rows - self.strings).div_ceil(1 << self.bits)
    }

    pub fn row(self, number: u64) -> u64 {
        self.strings + (number << self.bits)
    }

    /// The number of `row`, if it is one of these.
    #[inline(always)]
    pub fn number(self, row: u64) -> Option<usize> {
        let after = row.checked_sub(self.strings)?;
        (after & ((1 << self.bits) - 1) == 0).then_some((after >> self.bits) as usize)
    }
}

/// Walks differ much in length, so each lane needs many if all are to end at about the same time.
pub fn landmarks_for_cores() -> u64 {
    (16 * LANES * rayon::current_num_threads()) as u64
}

/// The walks from strings' ends that are started at once. They take two chunks.
pub fn walks_at_once(machine: &Machine) -> u64 {
    (2 * machine.host.chunk_bytes() / size_of::<PlacingWalk>()) as u64
}

/// Hands out walks to the cores, a few at a time.
type WalkQueue<'a, W> = Mutex<std::slice::ChunksMut<'a, W>>;

fn on_all_cores<W: Send>(walks: &mut [W], work: impl Fn(&WalkQueue<W>) + Sync) {
    let threads = rayon::current_num_threads().min(walks.len());
    let queue = Mutex::new(walks.chunks_mut((walks.len() / (threads * 1024).max(1)).max(1)));
    (0..threads).into_par_iter().with_max_len(1).for_each(|_| work(&queue));
}

/// Takes each walk through `find` and then `step`, until that returns false. Each of the two starts the loads that the
/// other needs, and half of the lanes take their turns in between.
#[inline(always)]
fn interleave<W: Copy, F: Copy + Default>(
    queue: &WalkQueue<W>,
    find: impl Fn(&W) -> F,
    step: impl Fn(&mut W, F) -> bool,
) {
    let mut waiting = std::iter::from_fn(|| lock(queue).next()).flatten().fuse();
    let mut lanes: [_; LANES] = std::array::from_fn(|_| waiting.next().map(|home| (*home, find(home), home)));
    let mut active = lanes.iter().flatten().count();
    while active > 0 {
        for turn in 0..LANES {
            if let Some((walk, found, _)) = &mut lanes[(turn + LANES / 2) % LANES] {
                *found = find(walk);
            }
            if let Some((walk, found, home)) = &mut lanes[turn]
                && !step(walk, *found)
            {
                **home = *walk;
                lanes[turn] = waiting.next().map(|home| (*home, F::default(), home));
                active -= usize::from(lanes[turn].is_none());
            }
        }
    }
}

/// The BWT that a merge walks, and the one in which it finds each suffix's place.
#[derive(Clone, Copy)]
pub struct WalkedPair<'a> {
    pub walked: Ranks<'a>,
    pub other: Ranks<'a>,
    pub landmarks: Landmarks,
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn seek_on_core(pair: WalkedPair, queue: &WalkQueue<SeekingWalk>) {
    let WalkedPair { walked, other, landmarks } = pair;
    interleave(
        queue,
        #[inline(always)]
        |walk| [walked.find(walk.row), other.find(walk.low), other.find(walk.high)],
        #[inline(always)]
        |walk, [own, low, high]: [BlockNumber; 3]| {
            let symbol = walked.symbol(own, walk.row);
            walk.row = walked.extend(own, walk.row, symbol);
            walk.low = other.extend(low, walk.low, symbol);
            walk.high = other.extend(high, walk.high, symbol);
            walk.steps += 1;
            walked.prefetch_span(walk.row);
            other.prefetch_span(walk.low);
            symbol != 0 && walk.low < walk.high && landmarks.number(walk.row).is_none()
        },
    );
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn place_on_core(pair: WalkedPair, limits: &[u64], gaps: &GapWindow, queue: &WalkQueue<PlacingWalk>) {
    let WalkedPair { walked, other, landmarks } = pair;
    interleave(
        queue,
        #[inline(always)]
        |walk| {
            gaps.prefetch(walk.row, walk.rank);
            [walked.find(walk.row), other.find(walk.rank)]
        },
        #[inline(always)]
        |walk, [own, others]: [BlockNumber; 2]| {
            gaps.record(walk.row, walk.rank);
            let symbol = walked.symbol(own, walk.row);
            walk.row = walked.extend(own, walk.row, symbol);
            walk.rank = other.extend(others, walk.rank, symbol);
            walk.steps += 1;
            walked.prefetch_span(walk.row);
            other.prefetch_span(walk.rank);
            if let Some(number) = landmarks.number(walk.row) {
                walk.limit = walk.limit.min(walk.steps.saturating_add(limits[number]));
            }
            symbol != 0 && walk.steps < walk.limit
        },
    );
}

impl WalkedPair<'_> {
    /// Takes each walk on until its place is known, or to the next landmark, or to the start of its string.
    pub fn seek(self, walks: &mut [SeekingWalk]) {
        on_all_cores(walks, |queue| seek_on_core(self, queue));
    }

    /// Takes each walk to its limit, or to the start of its string. It may go `limits[n]` steps past landmark n.
    pub fn place(self, limits: &[u64], gaps: &GapWindow, walks: &mut [PlacingWalk]) {
        on_all_cores(walks, |queue| place_on_core(self, limits, gaps, queue));
    }
}

shared_struct! {
    pub struct SamplingRule = "SamplingRule" {
        /// Where walks start and end.
        pub landmarks: Landmarks,
        pub sampled: Landmarks,
        /// The low bits of a sample, which hold the number of its walk.
        pub number_bits: u64,
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn sample_on_core(ranks: Ranks, rule: SamplingRule, samples: &[AtomicU64], queue: &WalkQueue<SamplingWalk>) {
    interleave(
        queue,
        #[inline(always)]
        |walk| ranks.find(walk.row),
        #[inline(always)]
        |walk, block| {
            if let Some(number) = rule.sampled.number(walk.row) {
                samples[number].store(walk.steps << rule.number_bits | walk.number, Relaxed);
            }
            let symbol = ranks.symbol(block, walk.row);
            walk.row = ranks.extend(block, walk.row, symbol);
            walk.steps += 1;
            ranks.prefetch_span(walk.row);
            rule.sampled.number(walk.row).inspect(|&number| prefetch(samples.as_ptr().wrapping_add(number)));
            symbol != 0 && rule.landmarks.number(walk.row).is_none()
        },
    );
}

/// Takes each walk to the next landmark, or to the start of its string.
pub fn sample(ranks: Ranks, rule: SamplingRule, samples: &[AtomicU64], walks: &mut [SamplingWalk]) {
    on_all_cores(walks, |queue| sample_on_core(ranks, rule, samples, queue));
}
