//! The steps for each part: its sort, the walks through its BWT, and its place among all rows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rayon::prelude::*;

use super::interleave::Interleaving;
use super::part::{CELL_ROWS, SortedPart, TextWalk, walks_over};
use super::plan::PartsPlan;
use super::row_set::RowSet;
use super::walker::PartWalker;
use crate::gpu::Gpu;
use crate::seq::packed::copy_symbols;
use crate::sufsort::all_rows::AllRows;
use crate::sufsort::alphabet::{Alphabet, Dna};
use crate::sufsort::block::{Block, Rows};
use crate::sufsort::cpu::ties::RankedText;
use crate::sufsort::driver::Driver;
use crate::sufsort::gpu::mapped::MappedText;
use crate::sufsort::gpu::resident::ResidentSorter;
use crate::sufsort::text::PackedText;
use crate::support::figures::{Count, Stage};
use crate::support::huge_pages::HugePageArray;
use crate::support::monitor::Monitor;

pub struct PartsSort<'a> {
    pub gpu: &'a Arc<Gpu>,
    pub suffixes: &'a RankedText<'a, Dna>,
    pub on_host: &'a MappedText<'a>,
    pub plan: PartsPlan,
    pub monitor: &'a Monitor,
}

impl PartsSort<'_> {
    fn sort_part(&self, range: Range<u64>) -> Result<SortedPart> {
        let PartsSort { gpu, suffixes, plan, monitor, .. } = *self;
        let Range { start, end } = range;
        let mut own_walks: Vec<_> = walks_over(start..end, plan.walk_length(end - start)).collect();
        let [first, last] = [start, end].map(|position| suffixes.text.marks.partition_point(|&mark| mark < position));
        let given = &suffixes.text.marks[first..last];
        let marked = given.iter().copied().chain(own_walks.iter().map(|walk| walk.position)).chain([start]);
        let mut marks: Vec<u64> = marked.map(|position| position - start).collect();
        marks.sort();
        marks.dedup();

        let (sorter, counts) = ResidentSorter::of_part(gpu, suffixes, start..end, &marks, plan.blocks, monitor)?;
        let text = PackedText::<Dna>::new(&suffixes.text.words[(start / Dna::PER_WORD) as usize..], end - start);
        // The driver's empty suffix is none of the part's. It gets the row before the first cell, and is dropped.
        let rows = Rows { first: CELL_ROWS - 1, ..Rows::ALL };
        let mut symbols = HugePageArray::zeroed(2 * (text.length / 64 + 1) as usize)?;
        let (mut primary, mut cell_starts, mut noted) = (0, Vec::new(), Vec::new());
        let keep = &mut |block: Block| {
            let Some(first_row) = block.first_row.checked_sub(CELL_ROWS) else { return Ok(()) };
            copy_symbols(&mut symbols, first_row, &block.symbols, 0, block.rows);
            primary = block.primary.map_or(primary, |row| row - CELL_ROWS);
            cell_starts.extend(block.samples.iter().map(|position| start + position));
            for marked in block.marked {
                let (row, position) = (marked.row - CELL_ROWS, start + marks[marked.mark]);
                if let Ok(number) = own_walks.binary_search_by_key(&position, |walk| walk.position) {
                    own_walks[number].row = row;
                }
                noted.push((row, position));
            }
            Ok(())
        };
        Driver::new(text, &counts, plan.blocks, &rows, CELL_ROWS, monitor).run(vec![Box::new(sorter)], keep)?;
        Ok(SortedPart { range, symbols, primary, cell_starts, noted, own_walks })
    }

    /// Walks that together visit the text outside `part`, with their first rows.
    fn other_walks(&self, part: &SortedPart, walker: &mut PartWalker) -> Result<Vec<TextWalk>> {
        let length = self.suffixes.text.length;
        let step = self.plan.walk_length(length - part.rows());
        let mut walks: Vec<_> =
            walks_over(0..part.range.start, step).chain(walks_over(part.range.end..length, step)).collect();
        let lesser = |walk: &TextWalk, positions: &[u64]| {
            positions.partition_point(|&own| self.suffixes.compare(own, walk.position).is_lt()) as u64
        };
        // Each walk first finds its cell. The positions of all rows in these cells are then looked up at once.
        walks.par_iter_mut().for_each(|walk| walk.row = lesser(walk, &part.cell_starts).saturating_sub(1) * CELL_ROWS);
        let rows_of = |cell: u64| cell..part.rows().min(cell + CELL_ROWS);
        let mut cells: Vec<u64> = walks.iter().map(|walk| walk.row).collect();
        cells.sort_unstable();
        cells.dedup();
        let wanted = RowSet::new(part.rows());
        cells.par_iter().for_each(|&cell| rows_of(cell).for_each(|row| wanted.insert(row)));
        let mut positions = Vec::with_capacity(cells.len() * CELL_ROWS as usize);
        walker.locate(&part.own_walks, &wanted, &mut |_, found| positions.extend_from_slice(found))?;
        walks.par_iter_mut().for_each(|walk| {
            let number = cells.partition_point(|&cell| cell < walk.row);
            walk.row += lesser(walk, positions.chunks(CELL_ROWS as usize).nth(number).expect("it was located"));
        });
        Ok(walks)
    }

    /// Fills the rows of the suffixes that start in `range`.
    fn fill_part(&self, range: Range<u64>, all: &AllRows) -> Result<()> {
        let PartsSort { suffixes: &RankedText { text, .. }, monitor, .. } = *self;
        let mut part = self.sort_part(range)?;
        let load = || PartWalker::new(self.gpu, self.on_host, text, self.plan, &part, monitor);
        let mut walker = monitor.time(Stage::LoadIndex, load)?;
        let walks = monitor.time(Stage::Locate, || self.other_walks(&part, &mut walker))?;
        let wraps = monitor.time(Stage::Walk, || walker.count_gaps(&walks))?;
        monitor.add(Count::WalkedOnGpu, text.length - part.rows());

        part.symbols[(part.primary / 32) as usize] |= text.preceding(part.range.start) << (62 - part.primary % 32 * 2);
        let mut interleaving = Interleaving::new(&part, &wraps, all);
        monitor.time(Stage::Interleave, || walker.read_gaps(&mut |gaps| interleaving.push(gaps)))?;
        let (wanted, places) = interleaving.finish(text.length)?;
        let store = &mut |first: u64, positions: &[u64]| {
            places.visit(first..first + positions.len() as u64, |number, place| {
                all.samples[place as usize].store(positions[(number - first) as usize], Relaxed);
            });
        };
        monitor.time(Stage::Locate, || walker.locate(&part.own_walks, &wanted, store))
    }

    pub fn fill(&self, all: &AllRows) -> Result<()> {
        let (length, step) = (self.suffixes.text.length, self.plan.part_symbols);
        for (number, start) in (1..).zip((0..length).step_by(step as usize)) {
            self.fill_part(start..length.min(start + step), all)?;
            self.monitor.add(Count::Parts, 1);
            self.monitor.say(format_args!("sorted part {number} of {}", length.div_ceil(step)));
        }
        Ok(())
    }
}
