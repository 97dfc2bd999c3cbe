//! Packs the runs of a BWT into an FMD file, on all cores.

use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use bytemuck::{bytes_of, cast_slice};
use multiversion::multiversion;

use super::frames::{BlockBatch, Frames};
use super::layout::{BLOCK_WORDS, COUNT_BITS, HEADER_BYTES, MAGIC, SymbolTotals, header_words, room};
use crate::support::output::Output;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

const SPOOL_FAILURE: &str =
    "cannot write a temporary file beside the output, or in TMPDIR for a pipe; check the free space";

/// The narrowest type of header whose counts can hold `symbols`.
fn header_kind(symbols: u64) -> usize {
    usize::from(symbols >= 1 << 14) + usize::from(symbols >= 1 << 30)
}

/// The bits of a run's encoding: its length in Elias delta code, and three bits of symbol. `run` is `length << 3 |
/// symbol`.
#[inline(always)]
fn width(run: u64) -> usize {
    let magnitude = (run >> 3).ilog2();
    (2 * (magnitude + 1).ilog2() + 4 + magnitude) as usize
}

/// That encoding, without its leading zeros.
#[inline(always)]
fn code_of(run: u64) -> u64 {
    let magnitude = u64::from((run >> 3).ilog2());
    run + (magnitude << (magnitude + 3))
}

/// The end of a run in a slice: the encoded bits up to there, and `symbols up to there << 3 | the run's symbol`.
#[derive(Clone, Copy, Default)]
struct RunEnd {
    bits: u32,
    symbols: u32,
}

/// The runs between neighbouring ends, each as `length << 3 | symbol`.
fn runs_of(marks: &[RunEnd]) -> impl Iterator<Item = u64> {
    marks.windows(2).map(|pair| u64::from(pair[1].symbols - (pair[0].symbols & !7)))
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn add_up_bits(marks: &mut [RunEnd]) {
    let mut earlier = marks[0];
    for mark in &mut marks[1..] {
        mark.bits = earlier.bits + width((mark.symbols - (earlier.symbols & !7)).into()) as u32;
        earlier = *mark;
    }
}

/// The runs of a slice of the BWT. The first and the last may continue in the neighbouring slices.
pub struct SliceRuns {
    first: u64,
    inner: Vec<RunEnd>,
    last: Option<u64>,
}

impl SliceRuns {
    /// There must be from 1 to 2^26 codes.
    pub fn of(codes: &[u8]) -> SliceRuns {
        // The loop has no branch on the codes, because the CPU could not predict one.
        let mut marks = vec![RunEnd::default(); codes.len()];
        let mut count = 0;
        for (end, pair) in (1..).zip(codes.windows(2)) {
            marks[count].symbols = end << 3 | u32::from(pair[0]);
            count += usize::from(pair[0] != pair[1]);
        }
        marks[count].symbols = (codes.len() as u32) << 3 | u32::from(codes[codes.len() - 1]);
        marks.truncate(count + 1);
        SliceRuns::of_marks(marks)
    }

    /// Each of `ends` is `symbols up to the run's end << 3 | its symbol`. Neighbours must differ in their symbols.
    pub fn of_ends(ends: &[u32]) -> SliceRuns {
        SliceRuns::of_marks(ends.iter().map(|&symbols| RunEnd { bits: 0, symbols }).collect())
    }

    fn of_marks(mut marks: Vec<RunEnd>) -> SliceRuns {
        let last = marks.last_chunk::<2>().and_then(|pair| runs_of(pair).next());
        marks.truncate((marks.len() - 1).max(1));
        add_up_bits(&mut marks);
        SliceRuns { first: marks[0].symbols.into(), inner: marks, last }
    }
}

/// Fills blocks with runs.
#[derive(Clone)]
struct RunPacker {
    full: Vec<[u64; BLOCK_WORDS]>,
    /// The symbol counts of the full blocks.
    totals: SymbolTotals,
    number: u64,
    block: [u64; BLOCK_WORDS],
    /// The bits of `block` in use.
    used: usize,
    in_block: SymbolTotals,
}

impl RunPacker {
    fn at(number: u64, kind: usize) -> RunPacker {
        let used = 64 * header_words(kind);
        RunPacker { full: Vec::new(), totals: [0; 7], number, block: [0; BLOCK_WORDS], used, in_block: [0; 7] }
    }

    /// Each block starts with the counts of the one before.
    fn next_block(&mut self) {
        self.full.push(std::mem::take(&mut self.block));
        let kind = header_kind(self.in_block[0]);
        self.block[0] = (kind as u64) << 62;
        for (index, count) in std::mem::take(&mut self.in_block).into_iter().enumerate() {
            self.block[index * COUNT_BITS[kind] / 64] |= count << (index * COUNT_BITS[kind] % 64);
            self.totals[index] += count;
        }
        self.number += 1;
        self.used = 64 * header_words(kind);
    }

    #[inline(always)]
    fn place(&mut self, run: u64) {
        let placed = u128::from(code_of(run)) << (128 - width(run) - self.used % 64);
        self.block[self.used / 64] |= (placed >> 64) as u64;
        self.block[(self.used / 64 + 1) % BLOCK_WORDS] |= placed as u64;
        self.used += width(run);
        self.in_block[0] += run >> 3;
        self.in_block[1 + (run & 7) as usize] += run >> 3;
    }

    #[inline(always)]
    fn push(&mut self, run: u64) {
        // As in ropebwt3, a run that would fill the block exactly starts the next one.
        if self.used + width(run) >= room(self.number) {
            self.next_block();
        }
        self.place(run);
    }

    /// Advances as if the runs between `marks` had been pushed. It finds the blocks' ends by their bit counts, and
    /// packs only the last two blocks.
    fn skip(&mut self, marks: &[RunEnd]) {
        let mut starts = [None; 2];
        let mut number = self.number;
        let mut used = self.used;
        let mut symbols = self.in_block[0];
        let mut start = 0;
        let mut end = 0;
        loop {
            let limit = marks[start].bits as usize + room(number).saturating_sub(used);
            for step in [8, 1] {
                while marks.get(end + step).is_some_and(|mark| (mark.bits as usize) < limit) {
                    end += step;
                }
            }
            if end + 1 == marks.len() {
                break;
            }
            symbols += u64::from((marks[end].symbols >> 3) - (marks[start].symbols >> 3));
            let kind = header_kind(std::mem::take(&mut symbols));
            number += 1;
            used = 64 * header_words(kind);
            start = end;
            end += 1;
            starts = [starts[1], Some((start, number, kind))];
        }
        let mut runs = runs_of(&marks[starts[0].map_or(0, |block| block.0)..]);
        if let Some((_, number, kind)) = starts[0] {
            *self = RunPacker::at(number, kind);
            self.place(runs.next().expect("a run starts the block"));
        }
        runs.for_each(|run| self.push(run));
        self.full.clear();
        self.totals = [0; 7];
    }
}

/// Pushes the runs between `marks`. The word that is being filled stays in a register, where `place` goes through memory.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn push_all(packer: &mut RunPacker, marks: &[RunEnd]) {
    packer.full.reserve(marks.last().map_or(0, |last| last.bits as usize / 300));
    let mut pairs = marks.windows(2);
    loop {
        let (mut used, end) = (packer.used, room(packer.number));
        let mut word = packer.block[used / 64 % BLOCK_WORDS];
        let mut counts = [0; 8];
        let overflow = loop {
            let Some(pair) = pairs.next() else { break None };
            let (run, width) =
                (u64::from(pair[1].symbols - (pair[0].symbols & !7)), (pair[1].bits - pair[0].bits) as usize);
            if used + width >= end {
                break Some(run);
            }
            let code = code_of(run) << (64 - width);
            word |= code >> (used % 64);
            packer.block[used / 64 % BLOCK_WORDS] = word;
            word = std::hint::select_unpredictable(used % 64 + width >= 64, code << 1 << (63 - used % 64), word);
            used += width;
            counts[(run & 7) as usize] += run >> 3;
        };
        packer.block[used / 64 % BLOCK_WORDS] = word;
        packer.used = used;
        packer.in_block[0] += counts.iter().sum::<u64>();
        packer.in_block[1..].iter_mut().zip(counts).for_each(|(count, more)| *count += more);
        let Some(run) = overflow else { return };
        packer.push(run);
    }
}

/// Packs the runs on all cores. A block's end depends on all earlier runs, so one thread first finds the packer's state
/// at the start of each slice.
fn pack(mut slices: TryIter<SliceRuns>) -> TryIter<RunPacker> {
    let mut packer = RunPacker::at(0, 0);
    let mut unfinished = Some(0);
    let planned = generate(move || {
        let Some(waiting) = unfinished.take() else { return Ok(None) };
        let Some(SliceRuns { first, inner, last }) = slices.next().transpose()? else {
            return Ok(Some((packer.clone(), vec![waiting], None)));
        };
        let mut whole = if waiting == 0 || (first ^ waiting) & 7 == 0 {
            vec![first + (waiting & !7)]
        } else {
            vec![waiting, first]
        };
        unfinished = last.or_else(|| whole.pop());
        let start = packer.clone();
        whole.iter().for_each(|&run| packer.push(run));
        packer.skip(&inner);
        Ok(Some((start, whole, Some(inner))))
    });
    map_on_cores(planned, |(mut packer, whole, inner)| {
        whole.into_iter().for_each(|run| packer.push(run));
        match inner {
            Some(marks) => push_all(&mut packer, &marks),
            None => {
                // The data ends with a block that has only its header.
                packer.next_block();
                packer.full.push(packer.block);
            }
        }
        Ok(packer)
    })
}

/// Writes a BWT of at least one symbol. The header comes first but depends on all the data, so the data goes through a
/// temporary file unless the output is seekable.
pub fn write(slices: TryIter<SliceRuns>, output: &mut Output) -> Result<()> {
    let own = output.revisable()?;
    let is_in_place = own.is_some();
    let mut file = own.map_or_else(|| tempfile::tempfile_in(output.folder()), Ok).context(SPOOL_FAILURE)?;
    let mut append =
        |bytes: &[u8]| if is_in_place { output.write(bytes) } else { file.write_all(bytes).context(SPOOL_FAILURE) };
    append(&[0; HEADER_BYTES])?;
    let mut totals = [0; 7];
    let mut bytes = 0;
    let mut packers = pack(slices).peekable();
    while let Some(packer) = packers.next().transpose()? {
        let unused = if packers.peek().is_none() { BLOCK_WORDS - packer.used / 64 } else { 0 };
        let words = packer.full.as_flattened();
        append(cast_slice(&words[..words.len() - unused]))?;
        bytes += 8 * (words.len() - unused) as u64;
        totals.iter_mut().zip(packer.totals).for_each(|(total, more)| *total += more);
    }

    let frames = Frames::new(totals[0], bytes);
    let sizes = [0, bytes, frames.count];
    let header = [MAGIC, bytes_of(&sizes), cast_slice(&totals[1..])].concat();
    if is_in_place {
        file.write_all_at(&header, 0)?
    } else {
        output.write(&header)?
    }
    let mut list = Vec::with_capacity(frames.count as usize);
    let take = |batch: &BlockBatch, (), own| {
        list.extend::<Vec<_>>(own);
        if is_in_place { Ok(()) } else { output.write(batch.bytes()) }
    };
    frames.scan(&file, |_| Ok(()), take)?;
    output.write(cast_slice(&list))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sha2::{Digest, Sha256};

    use super::*;
    use crate::testing::check_property;

    #[test]
    fn slices_give_the_blocks_of_one_run_after_another() {
        let run = (0..6u8, prop_oneof![20 => 1..4usize, 5 => 1..300usize, 1 => 5000..20_000usize]);
        check_property(60, (prop::collection::vec(run, 1..600), 1..200_000usize), |(runs, size)| {
            let codes: Vec<u8> = runs.into_iter().flat_map(|(code, length)| vec![code; length]).collect();
            let mut plain = RunPacker::at(0, 0);
            codes.chunk_by(u8::eq).for_each(|run| plain.push((run.len() as u64) << 3 | u64::from(run[0])));
            plain.next_block();
            plain.full.push(plain.block);
            let slices: Vec<_> = codes.chunks(size.max(codes.len() / 500)).map(SliceRuns::of).map(Ok).collect();
            let blocks: Vec<_> = pack(Box::new(slices.into_iter())).flat_map(|packer| packer.unwrap().full).collect();
            assert_eq!(blocks, plain.full);
        });
    }

    #[test]
    fn a_run_of_a_billion_takes_the_widest_header() {
        let folder = tempfile::tempdir().unwrap();
        let mut output = Output::create(Some(&folder.path().join("bwt"))).unwrap();
        let alone = |first| SliceRuns { first, inner: vec![RunEnd::default()], last: None };
        let slices = [3 << 3, 1 << 33 | 1, 5 << 3 | 1, 20_000 << 3 | 2, 1 << 3 | 5].map(alone).into_iter();
        write(Box::new(slices.chain([SliceRuns::of(&[1, 2, 3, 4].repeat(200))]).map(Ok)), &mut output).unwrap();
        output.finish().unwrap();
        // That of `ropebwt3 plain2fmd` 3.10 on the same symbols.
        assert_eq!(
            format!("{:x}", Sha256::digest(std::fs::read(folder.path().join("bwt")).unwrap())),
            "627f3dae4547193e4f695e713de9cff144cffed304baa0cbe720e0e201c5c0a5"
        );
    }
}
