//! Marks the suspect rows: those whose suffix starts shortly before an ambiguous base or a contig's end. Only a match at such a
//! row can be false, so counting needs to locate no others.
//!
//! LF walks from the sampled rows visit every position once. Only the walks that start in or soon after a suspect stretch are taken.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::gpu::{CELL, WALK_CELL, mark_on_gpu};
use crate::fm::locate::Locator;
use crate::fm::rank::Rank;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::reader::SaFile;
use crate::support::huge_pages::HugePageArray;
use crate::support::{prefetch, take_turns};

struct Bits(HugePageArray<u64>);

impl Bits {
    fn new(count: u64) -> Result<Bits> {
        HugePageArray::zeroed(count as usize / 64 + 1).map(Bits)
    }

    fn set(&mut self, bit: u64) {
        self.0[(bit / 64) as usize] |= 1 << (bit % 64);
    }

    #[inline(always)]
    fn has(&self, bit: u64) -> bool {
        self.0.get((bit / 64) as usize).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    fn count(&self) -> u64 {
        self.0.par_iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// The suspect stretches of the reference followed by its reverse complement, as a bit for each cell of positions.
struct Stretches {
    cells: Bits,
    walk_cells: Bits,
}

impl Stretches {
    fn new(annotations: &Annotations, reach: u64) -> Result<Stretches> {
        let both = 2 * annotations.length;
        let mut stretches =
            Stretches { cells: Bits::new(both / CELL + 1)?, walk_cells: Bits::new(both / WALK_CELL + 2)? };
        let ends = annotations.contigs.iter().map(|contig| contig.end()..contig.end());
        for flaw in annotations.holes.iter().map(|hole| hole.offset..hole.end()).chain(ends) {
            for Range { start, end } in [both - flaw.end..both - flaw.start, flaw] {
                let start = start.saturating_sub(reach);
                (start / CELL..=end / CELL).for_each(|cell| stretches.cells.set(cell));
                (start / WALK_CELL..=end / WALK_CELL + 1).for_each(|cell| stretches.walk_cells.set(cell));
            }
        }
        Ok(stretches)
    }
}

/// Marks the suspect rows on the walks from the sampled ones among `rows`. The BWT's text starts at `origin`.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn mark<R: Rank>(bwt: &R, samples: &SaFile, origin: u64, rows: Range<u64>, stretches: &Stretches, marks: &[AtomicU64]) {
    let starts = rows.step_by(samples.interval as usize).filter_map(|row| {
        let position = samples.position(row).filter(|&position| position < bwt.rows())?;
        stretches.walk_cells.has((origin + position) / WALK_CELL).then_some((row, position))
    });
    take_turns(
        starts,
        #[inline(always)]
        |(row, position)| {
            if *row > 0 && stretches.cells.has((origin + *position) / CELL) {
                marks[*row as usize / 64].fetch_or(1 << (*row % 64), Relaxed);
            }
            if *row == bwt.primary() || *position == 0 {
                return false;
            }
            *row = bwt.previous(*row).1;
            *position -= 1;
            bwt.prefetch(*row);
            prefetch(&marks[*row as usize / 64]);
            !samples.has(*row)
        },
    );
}

pub struct Suspects {
    /// The longest pattern for which the marks are enough.
    pub reach: usize,
    /// A bit for each row of each BWT.
    marks: Vec<Bits>,
}

impl Suspects {
    pub fn bytes_for(bases: u64) -> u64 {
        2 * bases / 8 + 2 * bases / CELL / 4
    }

    /// Returns `None` if the walks missed a suspect position, which can happen where samples are sparse.
    pub fn find(
        bwts: &[impl Rank],
        samples: &[SaFile],
        annotations: &Annotations,
        reach: usize,
        locator: Option<&Locator>,
    ) -> Result<Option<Suspects>> {
        let stretches = Stretches::new(annotations, reach as u64)?;
        let both = 2 * annotations.length;
        let mut marks = Vec::new();
        for (which, (bwt, samples)) in bwts.iter().zip(samples).enumerate() {
            let origin = which as u64 * annotations.length;
            let mut rows = Bits::new(bwt.rows())?;
            let cells = [&stretches.cells, &stretches.walk_cells].map(|bits| &bits.0[..]);
            if !locator.map_or(Ok(false), |locator| mark_on_gpu(locator, which, origin, cells, &mut rows.0))? {
                let shared = rows.0.shared();
                let part = samples.interval.max(1 << 20);
                (0..bwt.rows().div_ceil(part)).into_par_iter().for_each(|number| {
                    mark(bwt, samples, origin, number * part..bwt.rows().min((number + 1) * part), &stretches, shared)
                });
            }
            marks.push(rows);
        }
        let past_the_end = u64::from(stretches.cells.has(both / CELL)) * (CELL - both % CELL);
        let is_whole = marks.iter().map(Bits::count).sum::<u64>() == stretches.cells.count() * CELL - past_the_end;
        Ok(is_whole.then_some(Suspects { reach, marks }))
    }

    pub fn prefetch(&self, bwt: usize, row: u64) {
        prefetch(&self.marks[bwt].0[row as usize / 64]);
    }

    /// The suspect rows among `rows` of one BWT.
    pub fn among(&self, bwt: usize, rows: Range<u64>) -> impl Iterator<Item = u64> {
        let words = &self.marks[bwt].0[rows.start as usize / 64..rows.end.div_ceil(64) as usize];
        let marked = (rows.start / 64..).zip(words).filter(|(_, bits)| **bits != 0).flat_map(|(word, &bits)| {
            std::iter::successors(Some(bits), |bits| Some(bits & (bits - 1)).filter(|&bits| bits != 0))
                .map(move |bits| 64 * word + u64::from(bits.trailing_zeros()))
        });
        marked.filter(move |row| rows.contains(row))
    }
}
