//! bwa's random choice among a read's best hits. It draws from one stream, so it runs in read order.

use std::ops::Range;

use crate::align::hits::{Hit, Hits};
use crate::seq::batch::Batch;
use crate::seq::rand48::Rand48;

/// bwa keeps a count of occurrences in 28 bits.
const COUNT_MASK: u32 = (1 << 28) - 1;

#[derive(Clone, Copy, Default)]
pub struct Choice {
    /// The chosen hit's place among the read's hits.
    pub hit: usize,
    pub row: u64,
    /// The occurrences with the best score, and those with any other.
    pub best: u32,
    pub second_best: u32,
}

pub fn choose(hits: &[Hit], random: &mut Rand48) -> Option<Choice> {
    let best_score = hits.first()?.score;
    let (best, others) = hits.split_at(hits.iter().take_while(|hit| hit.score <= best_score).count());
    let mut choice = Choice { row: hits[0].rows().start, ..Choice::default() };
    let mut seen = 0i32;
    for (index, hit) in best.iter().enumerate() {
        // Each interval replaces the earlier ones in proportion to its size.
        if random.fraction() * hit.occurrences().wrapping_add(seen as u64) as f64 > f64::from(seen) {
            choice.hit = index;
            choice.row = hit.rows().start + (hit.occurrences() as f64 * random.fraction()) as u64;
        }
        seen = seen.wrapping_add(hit.occurrences() as i32);
    }
    let second_best = others.iter().fold(0u32, |sum, hit| sum.wrapping_add(hit.occurrences() as u32));
    Some(Choice { best: seen as u32 & COUNT_MASK, second_best: second_best & COUNT_MASK, ..choice })
}

/// A batch of reads with their hits and, for those that have any, the chosen one.
pub struct Chosen {
    pub reads: Batch,
    pub hits: Hits,
    pub choices: Vec<Option<Choice>>,
}

/// Chooses for one batch, or for two batches of mates, whose draws alternate.
pub fn choose_all<const N: usize>(batches: [(Batch, Hits); N], random: &mut Rand48) -> [Chosen; N] {
    let mut chosen = batches.map(|(reads, hits)| Chosen { choices: Vec::with_capacity(reads.len()), reads, hits });
    for read in 0..chosen[0].reads.len() {
        chosen.iter_mut().for_each(|batch| batch.choices.push(choose(batch.hits.of(read), random)));
    }
    chosen
}

/// The memory for the hits and the choice of a read with a usual number of hits.
pub const WORKING_BYTES: usize = Hits::BYTES_PER_READ + size_of::<Option<Choice>>();

/// Cuts batches of mates, or one batch, into the ranges that one core turns into a block of about `block_bytes`.
pub fn slices(batches: &[Chosen], block_bytes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    // The text of a usual record beside its name, bases and qualities. It only sizes the blocks.
    const FIELD_BYTES: usize = 160;
    let reads = batches[0].reads.len();
    let bytes: usize = batches.iter().map(|batch| batch.reads.bytes_of(0..reads) + reads * FIELD_BYTES).sum();
    let size = (block_bytes * reads / bytes.max(1)).clamp(1, 4096);
    (0..reads).step_by(size).map(move |start| start..reads.min(start + size))
}
