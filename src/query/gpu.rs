//! The exact search of short, plain patterns on a GPU, and the marking of suspect rows; see kernels/query/query.cu.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::exact::{code_of, flip_for, matches_among};
use super::search::Searched;
use crate::fm::gpu_index::{GpuIndex, RanksView, SamplesView};
use crate::fm::locate::{LocateStream, Locator, ROWS_PER_LAUNCH};
use crate::gpu::{Grid, OutOfMemory, Pointer, Stream, kernel_module, shared_struct};
use crate::seq::patterns::Patterns;

const LONGEST: usize = 63;
/// Positions are suspect in cells of this many.
pub const CELL: u64 = 64;
/// The same for the starts of walks, which reach this far past a suspect stretch too.
pub const WALK_CELL: u64 = 2048;

shared_struct! {
    pub struct PackedPattern = "ulonglong2" {
        first: u64 = x,
        rest: u64 = y,
    }
}

kernel_module! {
    pub mod query = "query/query" {
        const "CELL" = CELL;
        const "WALK_CELL" = WALK_CELL;
        fn match_patterns(index: RanksView, which: u32, patterns: Pointer<PackedPattern>, count: u64);
        fn mark_suspects(
            index: RanksView, which: u32, samples: SamplesView, origin: u64, cells: Pointer<u64>,
            walk_cells: Pointer<u64>, marks: Pointer<u64>, first: u64,
        );
    }
}

fn packed(letters: &[u8], flip: u8) -> [u64; 2] {
    let pack =
        |letters: &[u8], end| letters.iter().rfold(end, |word, &letter| word << 2 | u64::from(code_of(letter) ^ flip));
    match letters.split_at_checked(32) {
        Some((first, rest)) => [pack(first, 0), pack(rest, 1)],
        None => [pack(letters, 1), 0],
    }
}

fn launch(LocateStream { stream, buffer, index }: &mut LocateStream, which: usize, words: &[u64]) -> Result<Vec<u64>> {
    let count = words.len() as u64 / 2;
    stream.upload(buffer, words)?;
    query::match_patterns(stream, Grid::of_threads(count), index.ranks, which as u32, buffer.pointer().cast(), count)?;
    stream.download(buffer, 0..words.len())
}

/// As `search_exactly`, unless the CPU is to do it.
pub fn search_on_gpu(locator: &Locator, patterns: &Patterns, run: Range<usize>) -> Result<Option<Searched>> {
    let fits =
        2 * run.len() <= ROWS_PER_LAUNCH && run.clone().all(|pattern| patterns.letters(pattern).len() <= LONGEST);
    if locator.streams.get().is_none() || !fits {
        return Ok(None);
    }
    let mut matches = Vec::with_capacity(run.len());
    for which in 0..locator.index.files.bwt_count() {
        let words: Vec<_> = run.clone().map(|pattern| packed(patterns.letters(pattern), flip_for(which))).collect();
        let Some(rows) = locator.on_gpu(|stream| launch(stream, which, words.as_flattened()))? else { return Ok(None) };
        matches.extend(matches_among(run.clone(), which, rows.as_chunks().0.iter().map(|&[low, high]| low..high)));
    }
    matches.sort_by_key(|found| found.pattern);
    Ok(Some(Searched { matches, given_up: Vec::new() }))
}

fn mark(
    index: &GpuIndex,
    which: usize,
    samples: u64,
    origin: u64,
    cells: [&[u64]; 2],
    marks: &mut [u64],
) -> Result<()> {
    const PIECE_WORDS: usize = 1 << 18;
    let mut stream = Stream::new(&index.gpu)?;
    let [cells, walk_cells] = [stream.buffer_of(cells[0])?, stream.buffer_of(cells[1])?];
    let marked = index.gpu.allocate(marks.len())?;
    stream.fill(&marked, 0..marks.len(), 0)?;
    let [cells, walk_cells, target] = [&cells, &walk_cells, &marked].map(|buffer| buffer.pointer());
    // A grid's last block may reach into the next part, whose rows are then marked twice.
    for part in index.launches_of_walks(samples) {
        query::mark_suspects(
            &stream,
            Grid::of_threads(part.end - part.start),
            index.ranks,
            which as u32,
            index.samples[which],
            origin,
            cells,
            walk_cells,
            target,
            part.start,
        )?;
    }
    stream.wait()?;
    // Touching fresh memory takes longer than the transfer, so several cores share it.
    let part = marks.len().div_ceil(8).next_multiple_of(PIECE_WORDS);
    marks.par_chunks_mut(part).enumerate().try_for_each(|(number, words)| {
        let mut stream = Stream::new(&index.gpu)?;
        for (start, piece) in (number * part..).step_by(PIECE_WORDS).zip(words.chunks_mut(PIECE_WORDS)) {
            piece.copy_from_slice(&stream.download(&marked, start..start + piece.len())?);
        }
        Ok(())
    })
}

/// As `suspects::mark` for all of a BWT. False if the CPU is to do it.
pub fn mark_on_gpu(
    locator: &Locator,
    which: usize,
    origin: u64,
    cells: [&[u64]; 2],
    marks: &mut [u64],
) -> Result<bool> {
    let Some(index) = locator.on_gpu(|stream| Ok(Arc::clone(&stream.index)))? else { return Ok(false) };
    let samples = index.ranks.rows.div_ceil(locator.samples[which].interval);
    match locator.index.machine.unless_failed(|| mark(&index, which, samples, origin, cells, marks)) {
        Err(error) if error.is::<OutOfMemory>() => Ok(false),
        outcome => Ok(outcome?.is_some()),
    }
}
