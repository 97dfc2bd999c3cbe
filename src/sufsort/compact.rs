//! A copy of a set of short strings that crosses PCIe in little more than half the time; see kernels/sets.cu.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice_mut;
use rayon::prelude::*;

use super::gpu_block::TextView;
use super::text::Text;
use crate::gpu::{Buffer, Gpu, Grid, Stream, launch};
use crate::support::region::Region;

/// The longest string, with its end marker.
pub const LONGEST: u64 = 20 * 16 - 1;
/// A chunk comes with these words before it, and with the rest of its last string after it.
const LEAD_WORDS: usize = 2;
const EXTRA_WORDS: usize = LEAD_WORDS + 22;
/// A correction has 24 bits for the number of its half word.
pub const MOST_CHUNK_WORDS: usize = 1 << 22;

/// The lowest bit of each code that is an end marker or an N.
#[inline(always)]
fn wrong_guesses(word: u64) -> u64 {
    (!(word | word >> 1) ^ word >> 2) & 0x1111_1111_1111_1111
}

#[inline(always)]
fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

struct Chunk {
    symbols: u64,
    /// The pairs of words, and the corrections that follow them.
    pairs: usize,
    corrections: usize,
    place: Range<usize>,
}

/// How a set is cut, and where each chunk's copy goes.
pub struct Layout<'a> {
    set: Text<'a, 4>,
    chunk_words: usize,
    chunks: Vec<Chunk>,
}

/// The words of a chunk with those around it, two at a time.
fn pairs_of(set: Text<'_, 4>, first_word: usize, pairs: usize) -> impl Iterator<Item = &[u64; 2]> {
    let lead = first_word.checked_sub(LEAD_WORDS).map_or(&[0; 2], |first| &set.words[first..].as_chunks().0[0]);
    [lead].into_iter().chain(&set.words[first_word..].as_chunks().0[..pairs - 1])
}

impl<'a> Layout<'a> {
    /// `chunk_words` is even.
    pub fn new(set: Text<'a, 4>, chunk_words: usize) -> Self {
        let measure = |first_word: usize| {
            let symbols = (set.length - 16 * first_word as u64).min(16 * chunk_words as u64);
            let pairs = symbols.div_ceil(32) as usize + EXTRA_WORDS / 2;
            let count =
                |&word: &u64| halves(wrong_guesses(word)).map(|wrong| usize::from(wrong != 0)).iter().sum::<usize>();
            let corrections = pairs_of(set, first_word, pairs).flatten().map(count).sum();
            Chunk { symbols, pairs, corrections, place: 0..0 }
        };
        let first_words = (0..set.length.div_ceil(16) as usize).into_par_iter().step_by(chunk_words);
        let (mut chunks, mut end) = (first_words.map(measure).collect::<Vec<_>>(), 0);
        for chunk in &mut chunks {
            // One spare correction lets the encoder write before it knows that it has one.
            chunk.place = end..end + chunk.pairs + (chunk.corrections + 1).div_ceil(2);
            end = chunk.place.end;
        }
        Layout { set, chunk_words, chunks }
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| 8 * chunk.place.end as u64)
    }

    pub fn encode(self) -> Result<Compact<'a>> {
        let mut words = Region::zeroed(self.bytes() as usize / 8)?;
        let mut rest = &mut words[..];
        let targets: Vec<_> = self.chunks.iter().filter_map(|chunk| rest.split_off_mut(..chunk.place.len())).collect();
        targets.into_par_iter().zip(&self.chunks).enumerate().for_each(|(number, (target, chunk))| {
            const LOW_BITS: u64 = 0x3333_3333_3333_3333;
            let (codes, corrections) = target.split_at_mut(chunk.pairs);
            let (corrections, mut count, mut half) = (cast_slice_mut::<u64, u32>(corrections), 0, 0);
            for (codes, pair) in codes.iter_mut().zip(pairs_of(self.set, number * self.chunk_words, chunk.pairs)) {
                *codes = pair[0] & LOW_BITS | (pair[1] & LOW_BITS) << 2;
                for &wrong in pair.map(|word| halves(wrong_guesses(word))).as_flattened() {
                    let folded = (wrong | wrong >> 14) & 0x5555;
                    corrections[count] = half << 8 | (folded | folded >> 7) & 255;
                    (count, half) = (count + usize::from(wrong != 0), half + 1);
                }
            }
        });
        Ok(Compact { layout: self, words })
    }
}

pub struct Compact<'a> {
    layout: Layout<'a>,
    pub words: Region<u64>,
}

/// Passes the set through one GPU.
pub struct Conveyor<'a> {
    compact: &'a Compact<'a>,
    copier: Stream,
    arrivals: [Buffer<u64>; 2],
    chunk: Buffer<u64>,
}

impl<'a> Conveyor<'a> {
    /// The GPU memory that chunks of so many words take at most.
    pub fn bytes_for(chunk_words: usize) -> u64 {
        32 * (chunk_words + EXTRA_WORDS + 2) as u64
    }

    pub fn new(gpu: &Arc<Gpu>, compact: &'a Compact<'a>) -> Result<Self> {
        let most = |size: fn(&Chunk) -> usize| compact.layout.chunks.iter().map(size).max().unwrap_or(0);
        let arrival = || gpu.allocate(most(|chunk| chunk.place.len()));
        let chunk = gpu.allocate(most(|chunk| 2 * chunk.pairs))?;
        Ok(Conveyor { compact, copier: Stream::new(gpu)?, arrivals: [arrival()?, arrival()?], chunk })
    }

    pub fn chunks(&self) -> usize {
        self.compact.layout.chunks.len()
    }

    /// Calls `visit` with each chunk and its number, to queue work on it in `stream`.
    pub fn pass(&self, stream: &Stream, mut visit: impl FnMut(usize, TextView) -> Result<()>) -> Result<()> {
        let (chunks, target) = (&self.compact.layout.chunks, self.chunk.pointer());
        let pieces: Vec<_> = chunks.iter().map(|chunk| &self.compact.words[chunk.place.clone()]).collect();
        stream.relay(&self.copier, &self.arrivals, &pieces, |number, arrived| {
            let Chunk { symbols, pairs, corrections, .. } = chunks[number];
            let (codes, listed, pairs, corrections) =
                (arrived.pointer(), arrived.at(pairs), pairs as u64, corrections as u64);
            launch!(stream, Sets::expand_codes, Grid::of_threads(pairs), codes, pairs, target)?;
            launch!(stream, Sets::correct_codes, Grid::of_threads(corrections), listed, corrections, target)?;
            visit(number, TextView(self.chunk.at(LEAD_WORDS), symbols))
        })
    }
}
