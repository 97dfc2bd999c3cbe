//! A set's BWT in memory, in a size that follows its runs, with rank queries. kernels/set/rank.cuh has the GPU's twin.
//!
//! The rows are cut into granules of 128. A block of 64 bytes holds either several granules, as up to 24 runs, or one
//! granule, as bit planes. A span of 64 granules has a bit for each at which a block starts. So a query reads a span
//! and then exactly one block, and a symbol takes from 1/100 to 1/2 of a byte.

use std::ops::Range;

use anyhow::Result;
use bytemuck::{Pod, Zeroable, cast_ref, cast_slice, cast_slice_mut};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::formats::fmd::{FmdFile, FmdRuns, SEEK_BITS};
use crate::machine::Machine;
use crate::seq::packed::copy_symbols;
use crate::sufsort::Block;
use crate::support::figures::Stage;
use crate::support::huge_pages::HugePageArray;
use crate::support::memory::MIB;
use crate::support::prefetch;

pub const GRANULE_ROWS: u64 = 128;
pub const SPAN_ROWS: u64 = 64 * GRANULE_ROWS;
/// A block's counts start anew in each slab, and one core converts a slab.
pub const SLAB_ROWS: u64 = 1 << SEEK_BITS;
pub const BLOCK_RUNS: usize = 24;
pub const COUNT_BITS: u64 = 21;
const IS_PLANES: u64 = 1 << 63;
/// The symbol of the rows past the end.
const NO_SYMBOL: u64 = 7;
const SLABS_PER_THREAD: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SetBlock {
    /// How often each symbol occurs in the slab before this block, three to a word. The first word has `IS_PLANES`.
    counts: [u64; 2],
    /// Each run as the 16 bits `its first row in the span << 3 | its symbol`, with the last repeated to fill the block.
    /// Or, for each half of a granule, the three bit planes of its symbols.
    body: [u64; 6],
}

/// The rows of a half granule that hold `symbol`.
#[inline(always)]
fn rows_with(planes: &[u64], symbol: u64) -> u64 {
    (0..3).fold(!0, |rows, bit| rows & (planes[bit] ^ (symbol >> bit & 1).wrapping_sub(1)))
}

impl SetBlock {
    #[inline(always)]
    fn runs(&self) -> &[u16; BLOCK_RUNS] {
        cast_ref(&self.body)
    }

    #[inline(always)]
    fn is_planes(&self) -> bool {
        self.counts[0] & IS_PLANES != 0
    }

    #[inline(always)]
    fn symbol(&self, row: u64) -> u64 {
        if self.is_planes() {
            let planes = &self.body[(row / 64 % 2 * 3) as usize..][..3];
            return (0..3).fold(0, |symbol, bit| symbol | (planes[bit] >> (row % 64) & 1) << bit);
        }
        let key = ((row % SPAN_ROWS) << 3 | 7) as u16;
        u64::from(self.runs().iter().fold(0, |last, &run| last.max(if run <= key { run } else { 0 })) & 7)
    }

    /// How often `symbol` occurs in the slab before `row`.
    #[inline(always)]
    fn rank(&self, row: u64, symbol: u64) -> u64 {
        let before = self.counts[(symbol % 2) as usize] >> (symbol / 2 * COUNT_BITS) & ((1 << COUNT_BITS) - 1);
        if self.is_planes() {
            let rows = u128::from(rows_with(&self.body[3..], symbol)) << 64 | u128::from(rows_with(&self.body, symbol));
            return before + u64::from((rows & !(!0 << (row % GRANULE_ROWS))).count_ones());
        }
        // Each run of the symbol adds the rows from its start to `row`, and the run after it takes away those from its own.
        let runs = self.runs();
        let earlier = &cast_ref::<_, [u16; 32]>(self)[32 - BLOCK_RUNS - 1..][..BLOCK_RUNS];
        let (offset, symbol) = ((row % SPAN_ROWS) as u16, symbol as u16);
        let mut sum = 0u16;
        for index in 0..BLOCK_RUNS {
            let rows = offset.saturating_sub(runs[index] >> 3);
            // The 16 bits before the first run are the top of the counts.
            let follows = earlier[index] & 7 == symbol && index > 0;
            let added = if runs[index] & 7 == symbol { rows } else { 0 };
            sum = sum.wrapping_add(added.wrapping_sub(if follows { rows } else { 0 }));
        }
        before + u64::from(sum)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SetSpan {
    first_block: u64,
    /// A bit for each granule at which a block starts.
    starts: u64,
}

/// The blocks of one slab while they are made. Its spans number them from 0.
#[derive(Default)]
struct ConvertedSlab {
    blocks: Vec<SetBlock>,
    spans: Vec<SetSpan>,
    counts: [u64; 2],
}

impl ConvertedSlab {
    /// Adds the span of `rows`. Each of `starts` is `a run's first row << 3 | its symbol`, from the run that holds the
    /// first row on, and the last is past the rows. Returns the index of the run that holds the next span's first row.
    #[inline(always)]
    fn add_span(&mut self, rows: Range<u64>, starts: &[u64]) -> usize {
        let mut span = SetSpan { first_block: self.blocks.len() as u64, starts: 0 };
        let mut row = rows.start;
        let mut run = 0;
        while row < rows.end {
            span.starts |= 1 << (row % SPAN_ROWS / GRANULE_ROWS);
            let mut block = SetBlock { counts: self.counts, body: [0; 6] };
            let reach = starts.get(run + BLOCK_RUNS).map_or(rows.end, |start| rows.end.min(start >> 3));
            let end = (reach / GRANULE_ROWS * GRANULE_ROWS).max(row + GRANULE_ROWS);
            let first = run;
            loop {
                let (symbol, next) = (starts[run] & 7, starts[run + 1] >> 3);
                let length = next.min(end) - (starts[run] >> 3).max(row);
                const UNITS: [[u64; 2]; 8] = {
                    let (second, third) = (1 << COUNT_BITS, 1 << (2 * COUNT_BITS));
                    [[1, 0], [0, 1], [second, 0], [0, second], [third, 0], [0, third], [0; 2], [0; 2]]
                };
                (0..2).for_each(|word| self.counts[word] += length * UNITS[symbol as usize][word]);
                if next >= end {
                    break;
                }
                run += 1;
            }
            let runs = &starts[first..=run];
            let clamped = |start: u64| ((start >> 3).max(row) % SPAN_ROWS) << 3 | start & 7;
            if end - row == GRANULE_ROWS {
                block.counts[0] |= IS_PLANES;
                block.body = planes_of(runs.iter().map(|&start| clamped(start)));
            } else {
                for (index, entry) in cast_slice_mut::<_, u16>(&mut block.body).iter_mut().enumerate() {
                    *entry = clamped(runs[index.min(runs.len() - 1)]) as u16;
                }
            }
            self.blocks.push(block);
            run += usize::from(starts[run + 1] >> 3 == end);
            row = end;
        }
        self.spans.push(span);
        run
    }
}

#[inline(always)]
fn planes_of(starts: impl Iterator<Item = u64>) -> [u64; 6] {
    let mut planes = [0u128; 3];
    let mut previous = 0;
    for start in starts {
        let rows = !0u128 << ((start >> 3) % GRANULE_ROWS);
        let change = std::mem::replace(&mut previous, start) ^ start;
        (0..3).for_each(|bit| planes[bit] ^= rows & u128::from(change >> bit & 1).wrapping_neg());
    }
    std::array::from_fn(|index| (planes[index % 3] >> (index / 3 * 64)) as u64)
}

/// Converts `rows`, which may go on past the last of `symbols`. `runs` are those of the rows that exist.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn convert_slab(mut runs: Option<FmdRuns>, rows: Range<u64>, symbols: u64) -> Result<ConvertedSlab> {
    let mut slab = ConvertedSlab::default();
    let mut starts = Vec::new();
    for first in rows.clone().step_by(SPAN_ROWS as usize) {
        let end = rows.end.min(first + SPAN_ROWS);
        let mut decoded = symbols;
        if let Some(runs) = &mut runs {
            while runs.next_row < end.min(symbols) {
                runs.decode_block(&mut starts)?;
            }
            decoded = runs.next_row;
        }
        let decoded_runs = starts.len();
        starts.extend([decoded << 3 | NO_SYMBOL, u64::MAX]);
        let skipped = starts.partition_point(|start| start >> 3 <= first) - 1;
        let used = skipped + slab.add_span(first..end, &starts[skipped..]);
        starts.truncate(decoded_runs);
        starts.drain(..used.min(decoded_runs));
    }
    Ok(slab)
}

/// Makes the blocks of a slab from the packed symbols that stand in their places, and counts each symbol.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn turn_into_planes(slab: &mut [SetBlock]) -> [u64; 6] {
    // The lowest bit of each of a word's symbols, the first lowest.
    let gather = |word: u64| {
        let bits = word.swap_bytes() & 0x1111_1111_1111_1111;
        let bits = (bits >> 4 | bits << 1) & 0x0303_0303_0303_0303;
        let bits = (bits | bits >> 6) & 0x000f_000f_000f_000f;
        let bits = (bits | bits >> 12) & 0x0000_00ff_0000_00ff;
        (bits | bits >> 24) & 0xffff
    };
    let mut totals = [0; 6];
    for block in slab {
        let words: [u64; 8] = bytemuck::cast(*block);
        let plane =
            |half: usize, bit| (0..4).fold(0, |plane, at| plane | gather(words[4 * half + at] >> bit) << (16 * at));
        let body: [u64; 6] = std::array::from_fn(|index| plane(index / 3, index % 3));
        let packed = |word: usize| totals[word] | totals[word + 2] << COUNT_BITS | totals[word + 4] << (2 * COUNT_BITS);
        *block = SetBlock { counts: [packed(0) | IS_PLANES, packed(1)], body };
        for (total, symbol) in totals.iter_mut().zip(0..) {
            *total += u64::from(rows_with(&body, symbol).count_ones() + rows_with(&body[3..], symbol).count_ones());
        }
    }
    totals
}

/// Where a row's block is. Finding it and reading it are two steps, so that other walks can go on between them.
#[derive(Clone, Copy, Default)]
pub struct BlockNumber(usize);

pub struct RankIndex {
    pub rows: u64,
    pub strings: u64,
    blocks: HugePageArray<SetBlock>,
    block_count: usize,
    spans: HugePageArray<SetSpan>,
    /// For each slab and symbol, the row to which the slab's first such symbol maps.
    bases: HugePageArray<[u64; 8]>,
}

/// The arrays of a `RankIndex`. They have one row more than the BWT, so that its end has a rank too.
#[derive(Clone, Copy)]
pub struct Ranks<'a> {
    pub blocks: &'a [SetBlock],
    pub spans: &'a [SetSpan],
    pub bases: &'a [[u64; 8]],
}

impl RankIndex {
    /// The memory that converting takes beside the index: the blocks of a few slabs for each thread, and its input.
    pub fn loading_bytes(rows: u64) -> u64 {
        let slabs = (rayon::current_num_threads() * SLABS_PER_THREAD) as u64;
        slabs.min(rows.div_ceil(SLAB_ROWS)) * MIB
    }

    fn bytes_of(rows: u64, blocks: u64) -> u64 {
        let tables = (rows / SPAN_ROWS + 1) * size_of::<SetSpan>() as u64 + (rows / SLAB_ROWS + 1) * 64;
        blocks * size_of::<SetBlock>() as u64 + tables
    }

    /// The size of an index without long runs.
    pub fn most_bytes(rows: u64) -> u64 {
        RankIndex::bytes_of(rows, rows / GRANULE_ROWS + 1)
    }

    pub fn bytes(&self) -> u64 {
        RankIndex::bytes_of(self.rows, self.block_count as u64)
    }

    /// Loads each of `files`, and requires room for them and for `working` bytes. Once the budget has run out, blocks
    /// are only counted, so that the refusal can name the need.
    pub fn load_all<const N: usize>(machine: &Machine, files: [&FmdFile; N], working: u64) -> Result<[RankIndex; N]> {
        let loading = files.iter().map(|file| RankIndex::loading_bytes(file.header.symbols())).max();
        let mut needed = working.max(loading.unwrap_or(0));
        let mut indexes = Vec::new();
        for file in files {
            let room = machine.host.room().saturating_sub(needed);
            let index = machine.monitor.time(Stage::LoadIndex, || RankIndex::load(file, room))?;
            needed += index.bytes();
            indexes.push(index);
        }
        anyhow::ensure!(needed <= machine.host.room(), machine.host.refusal(needed));
        Ok(indexes.try_into().ok().expect("there is one for each file"))
    }

    /// If it takes more than `room`, it is good only for its `bytes`.
    pub fn load(file: &FmdFile, room: u64) -> Result<RankIndex> {
        let rows = file.header.symbols();
        let slabs = (rows / SLAB_ROWS + 1) as usize;
        let mut index = RankIndex {
            rows,
            strings: file.header.strings(),
            blocks: HugePageArray::zeroed(1)?,
            block_count: 0,
            spans: HugePageArray::zeroed((rows / SPAN_ROWS + 1) as usize)?,
            bases: HugePageArray::zeroed(slabs)?,
        };
        let mut bases: [u64; 8] = std::array::from_fn(|symbol| file.header.counts.iter().take(symbol).sum());
        let convert = |slab: usize| {
            let first = slab as u64 * SLAB_ROWS;
            let runs = (first < rows).then(|| file.runs(first..rows.min(first + SLAB_ROWS))).transpose()?;
            convert_slab(runs, first..(first + SLAB_ROWS).min((rows + 1).next_multiple_of(GRANULE_ROWS)), rows)
        };
        let at_once = rayon::current_num_threads() * SLABS_PER_THREAD;
        for first in (0..slabs).step_by(at_once) {
            let batch: Vec<_> = (first..slabs.min(first + at_once)).into_par_iter().map(convert).collect();
            let batch = batch.into_iter().collect::<Result<Vec<_>>>()?;
            let mut first_block = index.block_count;
            index.block_count += batch.iter().map(|slab| slab.blocks.len()).sum::<usize>();
            if index.bytes() > room {
                continue;
            }
            index.blocks.grow(index.block_count)?;
            let mut free = &mut index.blocks[first_block..];
            let mut copies = Vec::new();
            for (number, slab) in (first..).zip(&batch) {
                index.bases[number] = bases;
                for (symbol, base) in (0..6).zip(&mut bases) {
                    *base += slab.counts[symbol as usize % 2] >> (symbol / 2 * COUNT_BITS) & ((1 << COUNT_BITS) - 1);
                }
                let spans = &mut index.spans[number * (SLAB_ROWS / SPAN_ROWS) as usize..];
                for (span, own) in spans.iter_mut().zip(&slab.spans) {
                    *span = SetSpan { first_block: own.first_block + first_block as u64, ..*own };
                }
                first_block += slab.blocks.len();
                copies.extend(free.split_off_mut(..slab.blocks.len()).zip(Some(&slab.blocks)));
            }
            copies.into_par_iter().for_each(|(target, blocks)| target.copy_from_slice(blocks));
        }
        // Only with the right totals is the LF mapping a permutation, which keeps every walk in bounds and finite.
        let has_totals = (0..6).all(|symbol| bases[symbol] == file.header.counts[..=symbol].iter().sum::<u64>());
        anyhow::ensure!(has_totals || index.bytes() > room, file.damaged("it changed while it was read"));
        Ok(index)
    }

    /// The BWT whose blocks `sort` gives to a sink. All of it is in bit planes, so it takes `most_bytes`.
    pub fn of_sorted(
        rows: u64,
        strings: u64,
        sort: impl FnOnce(&mut dyn FnMut(Block) -> Result<()>) -> Result<()>,
    ) -> Result<RankIndex> {
        const WORDS_AT_ONCE: usize = 1 << 15;
        const SLAB_BLOCKS: usize = (SLAB_ROWS / GRANULE_ROWS) as usize;
        let block_count = (rows / GRANULE_ROWS + 1) as usize;
        let mut blocks = HugePageArray::<SetBlock>::zeroed(block_count)?;
        // A granule's packed symbols are as large as its block, so they wait in its place.
        let words: &mut [u64] = cast_slice_mut(&mut blocks);
        sort(&mut |sorted| {
            let (start, end) = (sorted.first_row, sorted.first_row + sorted.rows);
            let own = words[(start / 16) as usize..end.div_ceil(16) as usize].par_chunks_mut(WORDS_AT_ONCE);
            own.enumerate().for_each(|(index, target)| {
                let first = start / 16 * 16 + 16 * (index * WORDS_AT_ONCE) as u64;
                let (from, to) = (start.max(first), end.min(first + 16 * target.len() as u64));
                copy_symbols(target, 2 * (from - first), &sorted.symbols, 2 * (from - start), 2 * (to - from));
            });
            Ok(())
        })?;
        for row in rows..block_count as u64 * GRANULE_ROWS {
            words[(row / 16) as usize] |= NO_SYMBOL << (60 - row % 16 * 4);
        }
        let counts: Vec<_> = blocks.par_chunks_mut(SLAB_BLOCKS).map(turn_into_planes).collect();

        let mut spans = HugePageArray::zeroed((rows / SPAN_ROWS + 1) as usize)?;
        for (span, first_block) in spans.iter_mut().zip((0..).step_by(64)) {
            *span = SetSpan { first_block, starts: u64::MAX };
        }
        let total = |symbol: usize| counts.iter().map(|slab| slab[symbol]).sum::<u64>();
        let mut next: [u64; 8] = std::array::from_fn(|symbol| (0..symbol.min(6)).map(total).sum());
        let mut bases = HugePageArray::zeroed(counts.len())?;
        for (bases, slab) in bases.iter_mut().zip(&counts) {
            *bases = next;
            next.iter_mut().zip(slab).for_each(|(next, count)| *next += count);
        }
        Ok(RankIndex { rows, strings, blocks, block_count, spans, bases })
    }

    pub fn ranks(&self) -> Ranks<'_> {
        Ranks { blocks: &self.blocks[..self.block_count], spans: &self.spans, bases: &self.bases }
    }
}

impl Ranks<'_> {
    #[inline(always)]
    pub fn prefetch_span(&self, row: u64) {
        prefetch(self.spans.as_ptr().wrapping_add((row / SPAN_ROWS) as usize));
        prefetch(self.bases.as_ptr().wrapping_add((row / SLAB_ROWS) as usize));
    }

    /// Finds the block of `row`, and starts to load it.
    #[inline(always)]
    pub fn find(&self, row: u64) -> BlockNumber {
        let span = self.spans[(row / SPAN_ROWS) as usize];
        let number =
            span.first_block as usize + (span.starts << (63 - row / GRANULE_ROWS % 64)).count_ones() as usize - 1;
        prefetch(self.blocks.as_ptr().wrapping_add(number));
        BlockNumber(number)
    }

    #[inline(always)]
    pub fn symbol(&self, block: BlockNumber, row: u64) -> u64 {
        self.blocks[block.0].symbol(row)
    }

    /// The LF mapping: how many suffixes are less than `symbol` followed by one that `row` suffixes are less than.
    #[inline(always)]
    pub fn extend(&self, block: BlockNumber, row: u64, symbol: u64) -> u64 {
        self.bases[(row / SLAB_ROWS) as usize][symbol as usize % 8] + self.blocks[block.0].rank(row, symbol)
    }

    /// The runs of `rows`, which are fewer than 2^28, each as `the rows up to its end << 3 | its symbol`. Neighbours
    /// may have one symbol.
    #[inline(always)]
    pub fn run_ends(&self, rows: Range<u64>) -> Vec<u32> {
        // Each run is first noted by its start, which is counted from that of the first span.
        let origin = rows.start / SPAN_ROWS * SPAN_ROWS;
        let mut runs: Vec<u32> = Vec::new();
        let mut row = rows.start;
        let mut number = self.find(row).0;
        while row < rows.end {
            let block = &self.blocks[number];
            let granule = row / GRANULE_ROWS * GRANULE_ROWS;
            if block.is_planes() {
                for (planes, first) in block.body.chunks(3).zip([granule, granule + 64]) {
                    let mut changes = planes.iter().fold(1, |changes, plane| changes | plane ^ plane << 1);
                    runs.extend((0..changes.count_ones()).map(|_| {
                        let offset = u64::from(changes.trailing_zeros());
                        changes &= changes - 1;
                        let symbol = (0..3).fold(0, |symbol, bit| symbol | (planes[bit] >> offset & 1) << bit);
                        ((first - origin + offset) << 3 | symbol) as u32
                    }));
                }
            } else {
                let entries: &[u16] = cast_slice(&block.body);
                let count = BLOCK_RUNS + 1 - entries.iter().filter(|&&run| run == entries[BLOCK_RUNS - 1]).count();
                let span = ((row / SPAN_ROWS * SPAN_ROWS - origin) << 3) as u32;
                runs.extend(entries.iter().map(|&run| span + u32::from(run)));
                runs.truncate(runs.len() - BLOCK_RUNS + count);
            }
            let later = self.spans[(row / SPAN_ROWS) as usize].starts >> 1 | 1 << 63;
            row = granule + u64::from((later >> (row / GRANULE_ROWS % 64)).trailing_zeros() + 1) * GRANULE_ROWS;
            number += 1;
        }
        let [start, end] = [rows.start, rows.end].map(|row| (row - origin) as u32);
        runs.truncate(if rows.is_empty() { 0 } else { runs.partition_point(|run| run >> 3 < end) });
        let skipped = runs.partition_point(|run| run >> 3 <= start).saturating_sub(1);
        runs.push(end << 3);
        runs[skipped..].windows(2).map(|pair| ((pair[1] & !7) - (start << 3)) | pair[0] & 7).collect()
    }
}
