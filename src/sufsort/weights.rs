//! Weights: a byte for each position of a set, which a sort reports by row in place of the positions.
//!
//! A GPU reads the table at random far faster than the cores do, and then has a fifth as much to hand over.

use bytemuck::{Pod, Zeroable};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::gpu::shared_struct;
use crate::support::prefetch_far;

/// The weight of a row whose position is reported too. A line gives it for all weights that it has no room for.
pub const UNLISTED: u8 = u8::MAX;
pub const LINE_POSITIONS: usize = 256;
pub const LISTED_WEIGHTS: usize = 23;
/// Those of an `UnlistedRow`.
pub const POSITION_BITS: u32 = 40;
const PREFETCHED_ROWS: usize = 48;
/// The rows that a core weighs at a time.
const WEIGHED_ROWS: usize = 1 << 14;

shared_struct! {
    /// The weights of some positions, in a line of the cache.
    #[derive(Pod, Zeroable)]
    pub struct WeightLine = "WeightLine" {
        /// A bit for each position but the first, set where the weight is not that of the position before.
        changes: [u64; 4],
        /// For each of those words, the bits in the words before it.
        earlier: [u8; 4],
        /// The last is `UNLISTED`, and stands for all that follow.
        weights: [u8; LISTED_WEIGHTS + 1],
        /// The caller's own.
        pub tag: u32,
    }
}

impl WeightLine {
    pub fn new(weights: &[u8; LINE_POSITIONS], tag: u32) -> WeightLine {
        let mut differs = [0; LINE_POSITIONS];
        differs[1..].iter_mut().zip(weights.windows(2)).for_each(|(own, pair)| *own = u8::from(pair[0] != pair[1]));
        let mut line = WeightLine { tag, ..WeightLine::zeroed() };
        line.weights[0] = weights[0];
        let mut count = 0;
        for (word, differs) in differs.as_chunks::<64>().0.iter().enumerate() {
            // The product gathers the lowest bits of eight bytes in its top byte.
            let gather = |bytes| (u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            let mut changes = u64::from_le_bytes(std::array::from_fn(|byte| gather(differs.as_chunks().0[byte])));
            (line.changes[word], line.earlier[word]) = (changes, count as u8);
            while changes != 0 {
                count += 1;
                line.weights[count.min(LISTED_WEIGHTS)] = weights[64 * word + changes.trailing_zeros() as usize];
                changes &= changes - 1;
            }
        }
        line.weights[LISTED_WEIGHTS] = UNLISTED;
        line
    }

    /// The weight of a `position` that is in this line.
    #[inline(always)]
    fn weight(&self, position: u64) -> u8 {
        let word = position as usize % LINE_POSITIONS / 64;
        let changes = u32::from(self.earlier[word]) + (self.changes[word] << (63 - position % 64)).count_ones();
        self.weights[(changes as usize).min(LISTED_WEIGHTS)]
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn look_up(lines: &[WeightLine], positions: &[u64], weights: &mut [u8]) {
    let line_of = |position: u64| &lines[position as usize / LINE_POSITIONS];
    for (row, weight) in weights.iter_mut().enumerate() {
        if let Some(&ahead) = positions.get(row + PREFETCHED_ROWS) {
            prefetch_far(line_of(ahead));
        }
        *weight = line_of(positions[row]).weight(positions[row]);
    }
}

/// A row of a block, above its position.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct UnlistedRow(u64);

impl UnlistedRow {
    pub fn row(self) -> usize {
        (self.0 >> POSITION_BITS) as usize
    }

    pub fn position(self) -> u64 {
        self.0 % (1 << POSITION_BITS)
    }
}

pub struct RowWeights {
    pub weights: Vec<u8>,
    /// The rows whose weight is `UNLISTED`, in order.
    pub unlisted: Vec<UnlistedRow>,
}

impl RowWeights {
    /// On the cores, for the rows at `positions`.
    pub(super) fn of(lines: &[WeightLine], mut positions: Vec<u64>) -> RowWeights {
        let mut weights = vec![0; positions.len()];
        let stretches = weights.par_chunks_mut(WEIGHED_ROWS).zip(positions.par_chunks(WEIGHED_ROWS));
        stretches.for_each(|(weights, positions)| look_up(lines, positions, weights));
        let mut count = 0;
        for row in memchr::memchr_iter(UNLISTED, &weights) {
            positions[count] = (row as u64) << POSITION_BITS | positions[row];
            count += 1;
        }
        positions.truncate(count);
        positions.shrink_to_fit();
        RowWeights { weights, unlisted: positions.into_iter().map(UnlistedRow).collect() }
    }
}
