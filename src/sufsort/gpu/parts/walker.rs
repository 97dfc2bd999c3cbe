//! The BWT of a part on the GPU, and the walks of the text through it.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use multiversion::multiversion;
use rayon::prelude::*;

use super::part::{SortedPart, TextWalk};
use super::plan::{PIECE_BYTES, PartsPlan, SLAB_ROWS};
use super::row_set::RowSet;
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream, kernel_module, shared_struct};
use crate::seq::packed::count_word;
use crate::sufsort::alphabet::Dna;
use crate::sufsort::gpu::cover::GpuCover;
use crate::sufsort::gpu::kernels::{CoverView, TextView, WordPointer};
use crate::sufsort::gpu::mapped::MappedText;
use crate::sufsort::text::PackedText;
use crate::support::huge_pages::GrowingList;
use crate::support::monitor::Monitor;

const SLAB_WORDS: usize = SLAB_ROWS as usize / 32;
const PIECE_WORDS: usize = PIECE_BYTES as usize / 8;

shared_struct! {
    struct PartBwt = "PartBwt" {
        blocks: WordPointer,
        bases: WordPointer,
        primary: u64,
        last_position: u64,
        last_row: u64,
        last_base: u64,
    }
}

kernel_module! {
    mod kernels = "sufsort/parts" {
        const "SLAB_ROWS" = SLAB_ROWS;
        const "32 * LINE_WORDS" = crate::sufsort::gpu::parts::plan::LINE_SYMBOLS;
        fn count_gaps(
            text: TextView, cover: CoverView, part: PartBwt, walks: Pointer<TextWalk>, count: u64, gaps: Pointer<u32>,
            wraps: WordPointer, most_wraps: u64, counters: WordPointer,
        );
        fn locate_wanted_rows(
            text: TextView, cover: CoverView, part: PartBwt, walks: Pointer<TextWalk>, count: u64, wanted: WordPointer,
            first: u64, room: u64, positions: WordPointer, counters: WordPointer,
        );
    }
}

/// Makes the kernel's `RankBlock`s of a slab's `symbols`, and gives their counts.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn fill_slab(symbols: &[u64], blocks: &mut [[u64; 4]]) -> [u64; 4] {
    let mut counts = [0; 4];
    for (block, &[first, second]) in blocks.iter_mut().zip(symbols.as_chunks().0) {
        *block = [counts[0] | counts[1] << 32, counts[2] | counts[3] << 32, first, second];
        [first, second].into_iter().for_each(|word| count_word(word, &mut counts));
    }
    counts
}

/// Uploads the rank blocks of `part`, and the row to which each slab's first A, C, G and T map.
fn upload_ranks(stream: &mut Stream, part: &SortedPart, last_base: u64) -> Result<[Buffer<u64>; 2]> {
    let blocks = stream.gpu.allocate(2 * part.symbols.len())?;
    let mut bases = Vec::new();
    let mut totals = [0; 4];
    let mut made = vec![[0; 4]; part.symbols.len().min(PIECE_WORDS / 2) / 2];
    for (symbols, first) in part.symbols.chunks(PIECE_WORDS / 2).zip((0..).step_by(PIECE_WORDS)) {
        let slabs = symbols.par_chunks(SLAB_WORDS).zip(made.par_chunks_mut(SLAB_WORDS / 2));
        for counts in slabs.map(|(symbols, blocks)| fill_slab(symbols, blocks)).collect::<Vec<_>>() {
            bases.push(totals);
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        stream.upload_large(&blocks, first, &made.as_flattened()[..2 * symbols.len()])?;
    }
    // The padding and the primary row hold A, and the base of the last suffix is in no row.
    totals[0] -= 32 * part.symbols.len() as u64 - part.rows() + 1;
    totals[last_base as usize] += 1;
    let rows: Vec<u64> =
        bases.iter().flat_map(|before| (0..4).map(|base| totals[..base].iter().sum::<u64>() + before[base])).collect();
    Ok([blocks, stream.buffer_of(&rows)?])
}

pub struct PartWalker<'a> {
    stream: Stream,
    plan: PartsPlan,
    text: TextView,
    cover: GpuCover,
    bwt: PartBwt,
    _ranks: [Buffer<u64>; 2],
    walks: Buffer<TextWalk>,
    /// A byte for each gap, or the rows that are wanted and then their positions.
    scratch: Buffer<u64>,
    wraps: Buffer<u64>,
    /// The unfinished walks and the listed wraps of a launch.
    counters: Buffer<u64>,
    monitor: &'a Monitor,
}

impl<'a> PartWalker<'a> {
    pub fn new(
        gpu: &Arc<Gpu>,
        on_host: &'a MappedText,
        text: PackedText<Dna>,
        plan: PartsPlan,
        part: &SortedPart,
        monitor: &'a Monitor,
    ) -> Result<Self> {
        let mut stream = Stream::new(gpu)?;
        let mut cover = GpuCover::new(&mut stream, plan.cover.period, 0, &[])?;
        cover.view.ranks = on_host.ranks.pointer_on(gpu)?.cast();
        let last = part.own_walks.last().expect("a part is not empty");
        let last_base = text.preceding(part.range.end);
        let ranks = upload_ranks(&mut stream, part, last_base)?;
        let [blocks, bases] = ranks.each_ref().map(Buffer::pointer);
        let primary = part.primary;
        Ok(PartWalker {
            stream,
            plan,
            text: TextView::whole(on_host.words.pointer_on(gpu)?, text.length),
            cover,
            bwt: PartBwt { blocks, bases, primary, last_position: last.position, last_row: last.row, last_base },
            _ranks: ranks,
            walks: gpu.allocate(plan.most_walks() as usize)?,
            scratch: gpu.allocate(PartsPlan::scratch_words(part.rows()) as usize)?,
            wraps: gpu.allocate(plan.wraps()[1] as usize)?,
            counters: gpu.allocate(2)?,
            monitor,
        })
    }

    /// Calls `launch` until all `walks` have ended, and gives the wraps that it lists.
    fn run(&mut self, walks: &[TextWalk], launch: &dyn Fn(&Self, Grid, u64) -> Result<()>) -> Result<GrowingList<u64>> {
        self.stream.upload(&self.walks, walks)?;
        let mut wraps = GrowingList::new()?;
        loop {
            self.monitor.stop.check()?;
            self.stream.fill(&self.counters, 0..2, 0)?;
            launch(self, Grid::of_threads(walks.len() as u64), walks.len() as u64)?;
            let counters = self.stream.download(&self.counters, 0..2)?;
            wraps.extend(&self.stream.download(&self.wraps, 0..counters[1] as usize)?)?;
            if counters[0] == 0 {
                return Ok(wraps);
            }
        }
    }

    /// Counts the suffixes that `walks` visit in the gaps, and gives in ascending order the rows whose bytes wrapped.
    pub fn count_gaps(&mut self, walks: &[TextWalk]) -> Result<GrowingList<u64>> {
        self.stream.fill(&self.scratch, 0..self.scratch.len(), 0)?;
        let mut wraps = self.run(walks, &|walker, grid, count| {
            let PartWalker { stream, text, cover, bwt, walks, scratch, wraps, counters, plan, .. } = walker;
            let [gaps, wraps, counters] = [scratch, wraps, counters].map(Buffer::pointer);
            let (walks, most) = (walks.pointer(), plan.wraps()[0]);
            kernels::count_gaps(stream, grid, *text, cover.view, *bwt, walks, count, gaps.cast(), wraps, most, counters)
        })?;
        wraps.par_sort_unstable();
        Ok(wraps)
    }

    /// Gives `take` the bytes of all gaps in pieces, and a few zeros after the one that follows the last row.
    pub fn read_gaps(&mut self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let words = self.scratch.len();
        (0..words).step_by(PIECE_WORDS).try_for_each(|first| {
            let piece = self.stream.download_large(&self.scratch, first..words.min(first + PIECE_WORDS))?;
            take(cast_slice(&piece));
            Ok(())
        })
    }

    /// Gives `take` the positions of the `wanted` rows in pieces, each with the number of its first. `own_walks` must
    /// visit the whole part. The gaps are lost.
    pub fn locate(&mut self, own_walks: &[TextWalk], wanted: &RowSet, take: &mut dyn FnMut(u64, &[u64])) -> Result<()> {
        let mut words = wanted.words();
        let table_words = 2 * words.len();
        let mut count = 0;
        self.stream.upload_with(&self.scratch, 0..table_words, |_, piece| {
            for (entry, bits) in piece.as_chunks_mut().0.iter_mut().zip(&mut words) {
                *entry = [bits, count];
                count += u64::from(bits.count_ones());
            }
            Ok(())
        })?;
        let room = self.scratch.len() - table_words;
        for first in (0..count).step_by(room) {
            self.run(own_walks, &|walker, grid, count| {
                let PartWalker { stream, text, cover, bwt, walks, scratch, counters, .. } = walker;
                let [table, found, counters] = [scratch.pointer(), scratch.at(table_words), counters.pointer()];
                let (walks, room) = (walks.pointer(), room as u64);
                kernels::locate_wanted_rows(
                    stream, grid, *text, cover.view, *bwt, walks, count, table, first, room, found, counters,
                )
            })?;
            let found = room.min((count - first) as usize);
            for start in (0..found).step_by(PIECE_WORDS) {
                let piece = table_words + start..table_words + found.min(start + PIECE_WORDS);
                take(first + start as u64, &self.stream.download_large(&self.scratch, piece)?);
            }
        }
        Ok(())
    }
}
