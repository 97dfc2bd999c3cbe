//! The sampled suffix array of a finished BWT, and the strings of its end markers, from one walk over every row.
//!
//! Walks start at the strings' ends and at landmarks, and do not yet know where they are. Each notes its number and its
//! steps in the samples that it passes. Afterwards the walks are joined into strings, which tells each its place.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::gpu::{LANDMARKS_FOR_A_GPU, SamplingWalker, gpu_for_walks, sample_on_gpu, with_room};
use super::merge::NOT_A_BWT;
use super::rank::RankIndex;
use super::walks::{self, Landmarks, SamplingRule, SamplingWalk, landmarks_for_cores, walks_at_once};
use crate::formats::fmd::FmdFile;
use crate::formats::ssa::string_bits;
use crate::gpu::Gpu;
use crate::machine::Machine;
use crate::support::bit_length;
use crate::support::figures::{Count, Stage};
use crate::support::huge_pages::HugePageArray;

/// A shift with which only one row is sampled.
pub const NO_SAMPLES_SHIFT: u32 = 62;
const LEAST_LANDMARK_BITS: u32 = 12;

pub struct SetSamples {
    /// For each end marker of the BWT, in order, the string that starts in its row.
    pub marker_strings: Vec<u64>,
    /// As an .ssa file has them.
    pub samples: HugePageArray<u64>,
    /// For each walk, its string and the offset at which it starts. The first walks are those from the strings' ends.
    walks: Vec<[u64; 2]>,
}

/// The landmarks of a BWT of `symbols`, at most.
fn most_landmarks(symbols: u64) -> u64 {
    (symbols >> LEAST_LANDMARK_BITS).min(2 * landmarks_for_cores().max(LANDMARKS_FOR_A_GPU)) + 1
}

/// For each of `count` walks, the row at which it ended and its steps. So many strings are walked `at_once`.
fn walk_ends(walker: &mut SamplingWalker, landmarks: Landmarks, count: u64, at_once: u64) -> Result<Vec<[u64; 2]>> {
    let strings = landmarks.strings;
    let mut ends = Vec::with_capacity(count as usize);
    let start = |number| {
        let row = if number < strings { number } else { landmarks.row(number - strings) };
        SamplingWalk { row, number, steps: 0 }
    };
    for first in (0..strings).step_by(at_once as usize) {
        let end = if first + at_once < strings { first + at_once } else { count };
        let mut batch: Vec<_> = (first..end).map(start).collect();
        walker(&mut batch)?;
        ends.extend(batch.iter().map(|walk| [walk.row, walk.steps]));
    }
    Ok(ends)
}

impl SetSamples {
    /// The memory beside the index.
    pub fn bytes_for(symbols: u64, strings: u64, shift: u32) -> u64 {
        let per_landmark = (size_of::<SamplingWalk>() + size_of::<[u64; 2]>()) as u64;
        8 * (symbols >> shift) + 24 * strings + per_landmark * most_landmarks(symbols)
    }

    /// Loads `file`, and samples one row in 2^`shift`. This also proves that it is the BWT of a set.
    pub fn of_file(machine: &Machine, file: &FmdFile, shift: u32) -> Result<(RankIndex, SetSamples)> {
        let bytes = SetSamples::bytes_for(file.header.symbols(), file.header.strings(), shift);
        let gpu = gpu_for_walks(machine)?;
        let indexes = RankIndex::load_all(machine, [file], bytes)?;
        let gpu = with_room(machine, gpu, &indexes, 8 * (file.header.symbols() >> shift) + 8)?.map(|(gpu, _)| gpu);
        let wanted = if gpu.is_some() { LANDMARKS_FOR_A_GPU } else { landmarks_for_cores() };
        let landmarks = Landmarks::about(wanted, LEAST_LANDMARK_BITS, file.header.symbols(), file.header.strings());
        let [index] = indexes;
        let walk = || SetSamples::of_index(machine, gpu, &index, landmarks, shift);
        let samples = machine.monitor.time(Stage::Walk, walk)?;
        Ok((index, samples.ok_or_else(|| file.damaged(NOT_A_BWT))?))
    }

    /// `None` if some rows belong to no string.
    pub fn of_index(
        machine: &Machine,
        gpu: Option<Arc<Gpu>>,
        index: &RankIndex,
        landmarks: Landmarks,
        shift: u32,
    ) -> Result<Option<Self>> {
        let strings = index.strings;
        let walk_count = strings + landmarks.count_in(index.rows);
        let sampled = Landmarks { strings, bits: shift.into() };
        let rule = SamplingRule { landmarks, sampled, number_bits: bit_length(walk_count) };
        let mut samples = HugePageArray::zeroed(sampled.count_in(index.rows) as usize)?;
        let walk_all = |walker: &mut SamplingWalker| walk_ends(walker, landmarks, walk_count, walks_at_once(machine));
        let on_gpu = |gpu| machine.unless_failed(|| sample_on_gpu(&gpu, index, rule, &mut samples, walk_all));
        let mut ends = match gpu.map_or(Ok(None), on_gpu)? {
            Some(ends) => {
                machine.monitor.add(Count::WalkedOnGpu, index.rows);
                ends
            }
            None => walk_all(&mut |batch| {
                walks::sample(index.ranks(), rule, samples.shared(), batch);
                Ok(())
            })?,
        };

        let mut marker_strings = vec![0; strings as usize];
        let mut rows = 0;
        let next_walk = |row: u64| landmarks.number(row).map(|number| strings as usize + number);
        for string in 0..strings {
            let chain = std::iter::successors(Some(string as usize), |&walk| next_walk(ends[walk][0]));
            let mut left: u64 = chain.map(|walk| ends[walk][1]).sum();
            ensure!(
                bit_length(left) + rule.number_bits <= 64,
                "a string of {left} symbols among {strings} is over the limit of a sample's 64 bits; split the set"
            );
            rows += left;
            let mut walk = Some(string as usize);
            while let Some(number) = walk {
                let [row, steps] = std::mem::replace(&mut ends[number], [string, left - 1]);
                left -= steps;
                walk = next_walk(row);
                if walk.is_none() {
                    marker_strings[row as usize] = string;
                }
            }
        }
        if rows != index.rows {
            return Ok(None);
        }
        let string_bits = string_bits(strings);
        samples.par_iter_mut().with_min_len(1 << 12).for_each(|sample| {
            let [string, offset] = ends[(*sample & ((1 << rule.number_bits) - 1)) as usize];
            *sample = (offset - (*sample >> rule.number_bits)) << string_bits | string;
        });
        Ok(Some(SetSamples { marker_strings, samples, walks: ends }))
    }

    /// Each string's length without its end marker.
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.walks[..self.marker_strings.len()].iter().map(|walk| walk[1])
    }
}
