//! Stretches of a text that are cut from one short cycle, as those are that bwa draws for gaps.
//!
//! They are exact repeats of millions of bases, each in hundreds of copies. Knowing them spares comparing a whole
//! period of every such suffix.

use bytemuck::{Pod, Zeroable};

use crate::gpu::shared_struct;
use crate::seq::contigs::Hole;
use crate::seq::rand48::BASE_CYCLE;

/// Shorter stretches are soon compared.
const LEAST_SYMBOLS: u64 = 1 << 14;
pub const MOST_CUTS: usize = 2048;

shared_struct! {
    #[derive(Pod, Zeroable)]
    pub struct Cut = "Cut" {
        start: u64,
        end: u64,
        /// Added to a position, it gives the place in the cycle.
        shift: u64,
        is_reverse: u64,
    }
}

/// Those of a text whose `holes` together spell the cycle over and over. If it is mirrored, `mirrored_length` is its length.
pub fn cuts_of(holes: &[Hole], mirrored_length: Option<u64>) -> Vec<Cut> {
    let mut place = 0u64;
    let cut = |hole: &Hole| {
        let shift = place.wrapping_sub(hole.offset);
        place += hole.length;
        (hole.length >= LEAST_SYMBOLS).then_some(Cut { start: hole.offset, end: hole.end(), shift, is_reverse: 0 })
    };
    let forward: Vec<_> = holes.iter().filter_map(cut).take(MOST_CUTS / 2).collect();
    // A forward strand can be its own reverse complement, but the cuts must ascend.
    let mirrored_length = mirrored_length.filter(|&length| forward.iter().all(|cut| cut.end <= length / 2));
    let mirror = |cut: &Cut| {
        let [start, end] = [mirrored_length? - cut.end, mirrored_length? - cut.start];
        Some(Cut { start, end, shift: cut.shift.wrapping_neg(), is_reverse: 1 })
    };
    forward.iter().copied().chain(forward.iter().rev().filter_map(mirror)).collect()
}

/// How many symbols two suffixes are known to share.
pub fn shared_symbols(cuts: &[Cut], left: u64, right: u64) -> u64 {
    let locate = |position: u64| {
        let cut = cuts.get(cuts.partition_point(|cut| cut.end <= position)).filter(|cut| cut.start <= position)?;
        Some(((position.wrapping_add(cut.shift) % BASE_CYCLE, cut.is_reverse), cut.end - position))
    };
    locate(left)
        .zip(locate(right))
        .filter(|(left, right)| left.0 == right.0)
        .map_or(0, |(left, right)| left.1.min(right.1))
}
