//! The bases that bwa draws for a reference's gaps of N.
//!
//! Its generator repeats after `BASE_CYCLE` bases, so large gaps become exact repeats of millions of bases, in hundreds
//! of copies. Knowing where they lie spares comparing a whole period of each such suffix.

use bytemuck::{Pod, Zeroable};

use crate::gpu::shared_struct;
use crate::seq::contigs::Hole;
use crate::seq::rand48::BASE_CYCLE;

/// Shorter fills are quick to compare.
const LEAST_SYMBOLS: u64 = 1 << 14;
pub const MOST_GAP_FILLS: usize = 2048;

shared_struct! {
    #[derive(Pod, Zeroable)]
    pub struct GapFill = "GapFill" {
        start: u64,
        end: u64,
        /// Added to a position, it gives the place in the cycle.
        shift: u64,
        is_reverse: u64,
    }
}

/// The fills of a text whose `holes` were drawn in order. If the text is mirrored, `mirrored_length` is its length.
pub fn of_holes(holes: &[Hole], mirrored_length: Option<u64>) -> Vec<GapFill> {
    let mut place = 0u64;
    let fill = |hole: &Hole| {
        let shift = place.wrapping_sub(hole.offset);
        place += hole.length;
        (hole.length >= LEAST_SYMBOLS).then_some(GapFill { start: hole.offset, end: hole.end(), shift, is_reverse: 0 })
    };
    let forward: Vec<_> = holes.iter().filter_map(fill).take(MOST_GAP_FILLS / 2).collect();
    // A forward strand may by chance be its own reverse complement. Its fills are not mirrored, since the list must ascend.
    let mirrored_length = mirrored_length.filter(|&length| forward.iter().all(|fill| fill.end <= length / 2));
    let mirror = |fill: &GapFill| {
        let [start, end] = [mirrored_length? - fill.end, mirrored_length? - fill.start];
        Some(GapFill { start, end, shift: fill.shift.wrapping_neg(), is_reverse: 1 })
    };
    forward.iter().copied().chain(forward.iter().rev().filter_map(mirror)).collect()
}

/// How many symbols two suffixes are known to share.
pub fn shared_symbols(fills: &[GapFill], left: u64, right: u64) -> u64 {
    let locate = |position: u64| {
        let fill =
            fills.get(fills.partition_point(|fill| fill.end <= position)).filter(|fill| fill.start <= position)?;
        Some(((position.wrapping_add(fill.shift) % BASE_CYCLE, fill.is_reverse), fill.end - position))
    };
    locate(left)
        .zip(locate(right))
        .filter(|(left, right)| left.0 == right.0)
        .map_or(0, |(left, right)| left.1.min(right.1))
}
