//! A copy of a set of short strings that crosses PCIe quickly: one strand, at two bits a base. Kernels in
//! kernels/sufsort/sets.cu restore the set from it, chunk by chunk.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice_mut;
use rayon::prelude::*;

use super::kernels::{TILE_WORDS, TextView, sets};
use crate::gpu::{Buffer, Gpu, Grid, Stream};
use crate::seq::packed::copy_symbols;
use crate::sufsort::alphabet::{Alphabet, DnaSet};
use crate::sufsort::text::PackedText;
use crate::support::huge_pages::HugePageArray;

/// The longest string, with its end marker.
pub const LONGEST: u64 = 20 * 16 - 1;
/// A correction has 24 bits for the number of its half word.
pub const MOST_CHUNK_WORDS: usize = 1 << 22;

/// The bases of one strand of a chunk, joined, in an even number of words; and where each string ends.
fn one_strand(set: PackedText<DnaSet>, symbols: &Range<u64>, strands: u64) -> (Vec<u64>, Vec<u32>) {
    let mut bases = vec![0; ((symbols.end - symbols.start) / strands).div_ceil(32) as usize * 2 + 2];
    let mut ends = Vec::new();
    let mut start = symbols.start;
    let mut joined = 0;
    while start < symbols.end {
        let length = set.next_end(start) - start;
        copy_symbols(&mut bases, 2 * joined, set.words, 2 * start, 2 * length);
        start += strands * (length + 1);
        joined += length;
        ends.push(joined as u32);
    }
    bases.truncate(joined.div_ceil(32) as usize * 2 + 2);
    (bases, ends)
}

fn count_end_markers(words: &[u64]) -> u64 {
    words.iter().map(|&word| u64::from(DnaSet::end_markers(word).count_ones())).sum()
}

/// A correction for each half word with an N: its number in the top 24 bits, and a bit for each N in the low 8.
fn corrections(bases: &[u64]) -> impl Iterator<Item = u32> {
    let halves = bytemuck::cast_slice::<u64, u32>(bases).iter().map(|half| half & half >> 2 & 0x1111_1111);
    halves.zip(0..).filter(|half| half.0 != 0).map(|(ambiguous, number): (_, u32)| {
        let folded = (ambiguous | ambiguous >> 14) & 0x5555;
        number << 8 | (folded | folded >> 7) & 255
    })
}

/// Whole strings with all their strands. The copy holds the packed words, the ends and the corrections.
struct CompactChunk {
    symbols: Range<u64>,
    packed_words: usize,
    strings: usize,
    corrections: usize,
    place: Range<usize>,
}

impl CompactChunk {
    /// Its size when restored, with a word of zeros before it and the words that windows reach after it.
    fn words(&self) -> usize {
        (self.symbols.end - self.symbols.start) as usize / 16 + 4
    }
}

/// How a set is cut, and where each chunk's copy goes.
pub struct CompactPlan<'a> {
    set: PackedText<'a, DnaSet>,
    strands: u64,
    chunks: Vec<CompactChunk>,
}

impl<'a> CompactPlan<'a> {
    /// With two `strands`, each string is followed by its reverse complement.
    pub fn new(set: PackedText<'a, DnaSet>, strands: u64, chunk_words: usize) -> Self {
        let parts = set.words[..set.length.saturating_sub(1) as usize / 16].par_chunks_exact(chunk_words);
        let markers: Vec<u64> = parts.map(count_end_markers).collect();
        let mut cuts = vec![0];
        let mut strings = 0;
        for (part, markers) in (1..).zip(markers) {
            strings += markers;
            cuts.push(
                (strings % strands..strands).fold(16 * part * chunk_words as u64, |cut, _| set.next_end(cut) + 1),
            );
        }
        cuts.push(set.length);
        cuts.dedup();
        let measure = |cuts: &[u64]| {
            let (bases, ends) = one_strand(set, &(cuts[0]..cuts[1]), strands);
            let packed_words = bases.len() / 2;
            let strings = ends.len();
            let corrections = corrections(&bases).count();
            CompactChunk { symbols: cuts[0]..cuts[1], packed_words, strings, corrections, place: 0..0 }
        };
        let mut chunks = cuts.par_windows(2).map(measure).collect::<Vec<_>>();
        let mut end = 0;
        for chunk in &mut chunks {
            chunk.place = end..end + chunk.packed_words + (chunk.strings + chunk.corrections).div_ceil(2);
            end = chunk.place.end;
        }
        CompactPlan { set, strands, chunks }
    }

    /// The words of an uploader's buffers: each of the two that copies arrive in, one strand, and the restored chunk.
    fn buffer_words(&self) -> [usize; 3] {
        let sizes: [fn(&CompactChunk) -> usize; 3] =
            [|chunk| chunk.place.len(), |chunk| 2 * chunk.packed_words, CompactChunk::words];
        sizes.map(|size| self.chunks.iter().map(size).max().unwrap_or(0))
    }

    /// The GPU memory of an uploader, and of the sums for each tile and each chunk that storing takes.
    pub fn gpu_bytes(&self) -> u64 {
        let [arrival, bases, chunk] = self.buffer_words();
        let sums = chunk.div_ceil(TILE_WORDS as usize) + 2 * self.chunks.len() + 1;
        ((2 * arrival + bases + chunk + sums) * size_of::<u64>()) as u64
    }

    /// The host memory that the copy takes.
    pub fn bytes(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| 8 * chunk.place.end as u64)
    }

    pub fn encode(self) -> Result<Compact<'a>> {
        let mut words = HugePageArray::zeroed(self.bytes() as usize / 8)?;
        let mut rest = &mut words[..];
        let targets: Vec<_> = self.chunks.iter().filter_map(|chunk| rest.split_off_mut(..chunk.place.len())).collect();
        targets.into_par_iter().zip(&self.chunks).for_each(|(target, chunk)| {
            const LOW_BITS: u64 = 0x3333_3333_3333_3333;
            let (bases, ends) = one_strand(self.set, &chunk.symbols, self.strands);
            let (packed, lists) = target.split_at_mut(chunk.packed_words);
            for (word, [first, second]) in packed.iter_mut().zip(bases.as_chunks().0) {
                *word = first & LOW_BITS | (second & LOW_BITS) << 2;
            }
            let lists = cast_slice_mut::<u64, u32>(lists).iter_mut();
            lists.zip(ends.into_iter().chain(corrections(&bases))).for_each(|(place, value)| *place = value);
        });
        Ok(Compact { plan: self, words })
    }
}

pub struct Compact<'a> {
    plan: CompactPlan<'a>,
    pub words: HugePageArray<u64>,
}

/// Passes the set through one GPU.
pub struct ChunkUploader<'a> {
    compact: &'a Compact<'a>,
    copier: Stream,
    arrivals: [Buffer<u64>; 2],
    bases: Buffer<u64>,
    chunk: Buffer<u64>,
}

impl<'a> ChunkUploader<'a> {
    pub fn new(gpu: &Arc<Gpu>, compact: &'a Compact<'a>) -> Result<Self> {
        let [arrival, bases, chunk] = compact.plan.buffer_words();
        Ok(ChunkUploader {
            compact,
            copier: Stream::new(gpu)?,
            arrivals: [gpu.allocate(arrival)?, gpu.allocate(arrival)?],
            bases: gpu.allocate(bases)?,
            chunk: gpu.allocate(chunk)?,
        })
    }

    /// The most tiles in a chunk.
    pub fn tiles(&self) -> usize {
        self.chunk.len().div_ceil(TILE_WORDS as usize)
    }

    pub fn chunks(&self) -> usize {
        self.compact.plan.chunks.len()
    }

    /// Calls `visit` with each chunk and its number, to queue work on it in `stream`.
    pub fn pass(&self, stream: &Stream, mut visit: impl FnMut(usize, TextView) -> Result<()>) -> Result<()> {
        let CompactPlan { chunks, strands, .. } = &self.compact.plan;
        let bases = self.bases.pointer();
        let copies: Vec<_> = chunks.iter().map(|chunk| &self.compact.words[chunk.place.clone()]).collect();
        stream.relay(&self.copier, &self.arrivals, &copies, |number, arrived| {
            let chunk = &chunks[number];
            let [words, strings, corrections] =
                [chunk.packed_words, chunk.strings, chunk.corrections].map(|count| count as u64);
            let lists = arrived.at(chunk.packed_words).cast();
            let view = TextView::whole(self.chunk.at(1), chunk.symbols.end - chunk.symbols.start);
            sets::expand_bases(stream, Grid::of_threads(words), arrived.pointer(), words, bases.cast())?;
            sets::correct_bases(stream, Grid::of_threads(corrections), lists, strings, corrections, bases.cast())?;
            stream.fill(&self.chunk, 0..chunk.words(), 0)?;
            sets::restore_strings(stream, Grid::of_threads(strings), bases, lists, strings, *strands, view.words)?;
            visit(number, view)
        })
    }
}
