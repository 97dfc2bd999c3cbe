//! ropebwt3's run-length format, FMD; docs/formats.md has the layout.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result};
use bytemuck::{bytes_of, cast_slice, cast_slice_mut};

use crate::support::output::Output;
use crate::support::pipeline::{TryIter, generate, map_on_cores};

const BLOCK_WORDS: usize = 8;
/// The last word of every so many blocks stays empty.
const CHUNK_BLOCKS: u64 = 1 << 20;
const SPOOL_FAILURE: &str =
    "cannot write a temporary file beside the output, or in TMPDIR for a pipe; check the free space";

/// A total, then a count for each symbol.
type Counts = [u64; 7];

/// The bits of each count in a block's header, by the type in the top two bits of its first word.
const COUNT_BITS: [usize; 3] = [16, 32, 64];

fn header_words(kind: usize) -> usize {
    (7 * COUNT_BITS[kind]).div_ceil(64)
}

/// The type of the header that counts so many symbols.
fn header_kind(symbols: u64) -> usize {
    usize::from(symbols >= 1 << 14) + usize::from(symbols >= 1 << 30)
}

/// The bits of a run, which is its length above three bits of code. The length is in Elias's delta code.
#[inline(always)]
fn width(run: u64) -> usize {
    let magnitude = (run >> 3).ilog2();
    (2 * (magnitude + 1).ilog2() + 4 + magnitude) as usize
}

/// The bits of some runs, and their symbols above the last one's code.
#[derive(Clone, Copy, Default)]
struct Mark {
    bits: u32,
    symbols: u32,
}

/// The runs between marks.
fn runs_of(marks: &[Mark]) -> impl Iterator<Item = u64> {
    marks.windows(2).map(|pair| u64::from(pair[1].symbols - (pair[0].symbols & !7)))
}

/// The runs of a slice of the BWT. The first and the last may go on in its neighbours.
pub struct Runs {
    first: u64,
    inner: Vec<Mark>,
    last: Option<u64>,
}

impl Runs {
    /// There must be from 1 to 2^26 codes.
    pub fn of(codes: &[u8]) -> Runs {
        // Without a branch for each code, whose outcome could not be foreseen.
        let mut marks = vec![Mark::default(); codes.len()];
        let mut count = 0;
        for (end, pair) in (1..).zip(codes.windows(2)) {
            marks[count].symbols = end << 3 | u32::from(pair[0]);
            count += usize::from(pair[0] != pair[1]);
        }
        marks[count].symbols = (codes.len() as u32) << 3 | u32::from(codes[codes.len() - 1]);
        let last = count.checked_sub(1).and_then(|before| runs_of(&marks[before..=count]).next());
        marks.truncate(count.max(1));
        for index in 1..marks.len() {
            let run = marks[index].symbols - (marks[index - 1].symbols & !7);
            marks[index].bits = marks[index - 1].bits + width(run.into()) as u32;
        }
        Runs { first: marks[0].symbols.into(), inner: marks, last }
    }
}

/// Fills blocks with runs.
#[derive(Clone)]
struct Packer {
    full: Vec<[u64; BLOCK_WORDS]>,
    /// Those of the full blocks.
    totals: Counts,
    number: u64,
    block: [u64; BLOCK_WORDS],
    /// The bits of `block` in use.
    used: usize,
    in_block: Counts,
}

/// The bits that the block with that number has for its header and its runs.
fn room(number: u64) -> usize {
    64 * (BLOCK_WORDS - usize::from((number + 1).is_multiple_of(CHUNK_BLOCKS)))
}

impl Packer {
    fn at(number: u64, kind: usize) -> Packer {
        let used = 64 * header_words(kind);
        Packer { full: Vec::new(), totals: [0; 7], number, block: [0; BLOCK_WORDS], used, in_block: [0; 7] }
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
        let magnitude = u64::from((run >> 3).ilog2());
        let placed = u128::from(run + (magnitude << (magnitude + 3))) << (128 - width(run) - self.used % 64);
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

    /// Comes to the state that pushing the runs between `marks` would leave, but packs only the last two blocks.
    fn skip(&mut self, marks: &[Mark]) {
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
            *self = Packer::at(number, kind);
            self.place(runs.next().expect("a run starts the block"));
        }
        runs.for_each(|run| self.push(run));
        self.full.clear();
        self.totals = [0; 7];
    }
}

/// Packs the runs on all cores. Where a block ends depends on all before it, so one thread goes ahead to find that.
fn pack(mut slices: TryIter<Runs>) -> TryIter<Packer> {
    let mut packer = Packer::at(0, 0);
    let mut unfinished = Some(0);
    let planned = generate(move || {
        let Some(waiting) = unfinished.take() else { return Ok(None) };
        let Some(Runs { first, inner, last }) = slices.next().transpose()? else {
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
            Some(marks) => runs_of(&marks).for_each(|run| packer.push(run)),
            None => {
                // The data ends with a block that has only its header.
                packer.next_block();
                packer.full.push(packer.block);
            }
        }
        Ok(packer)
    })
}

/// Writes a BWT of at least one symbol. The header and the frames depend on all the data, so the data waits in a
/// temporary file.
pub fn write(slices: TryIter<Runs>, output: &mut Output) -> Result<()> {
    let mut spool = tempfile::tempfile_in(output.folder()).context(SPOOL_FAILURE)?;
    let mut totals = [0; 7];
    let mut last = Packer::at(0, 0);
    for packer in pack(slices) {
        last = packer?;
        spool.write_all(cast_slice(&last.full)).context(SPOOL_FAILURE)?;
        totals.iter_mut().zip(last.totals).for_each(|(total, more)| *total += more);
    }
    let words = last.number * BLOCK_WORDS as u64 + last.used as u64 / 64;
    let frame_bits = (totals[0] / (last.number + 1)).checked_ilog2().map_or(3, |bits| bits + 4);
    let mut frames = vec![[0; 7]; totals[0].div_ceil(1 << frame_bits) as usize + 1];
    output.write(
        &[b"RLD\x03\x03\0\x06\0", bytes_of(&[0, 8 * words, frames.len() as u64]), cast_slice(&totals[1..])].concat(),
    )?;

    spool.rewind()?;
    let mut blocks = vec![[0u64; BLOCK_WORDS]; 1 << 14];
    let mut before = [0; 7];
    for first in (0..=last.number).step_by(blocks.len()) {
        blocks.truncate((last.number + 1 - first) as usize);
        spool.read_exact(cast_slice_mut(&mut blocks))?;
        for (number, block) in (first..).zip(&blocks) {
            let bits = COUNT_BITS[(block[0] >> 62) as usize];
            let header = |word: usize| if word == 0 { block[0] << 2 >> 2 } else { block[word] };
            (0..7).for_each(|index| {
                before[index] += header(index * bits / 64) >> (index * bits % 64) & u64::MAX >> (64 - bits)
            });
            // A frame holds the last block that starts before its first symbol.
            if let Some(frame) = frames.get_mut((before[0] >> frame_bits) as usize + 1) {
                *frame = before;
                frame[0] = number * BLOCK_WORDS as u64;
            }
        }
        let bytes: &[u8] = cast_slice(&blocks);
        output.write(&bytes[..bytes.len().min(8 * (words - first * BLOCK_WORDS as u64) as usize)])?;
    }
    for frame in 1..frames.len() {
        frames[frame] = if frames[frame][0] == 0 { frames[frame - 1] } else { frames[frame] };
    }
    output.write(cast_slice(&frames))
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
            let mut plain = Packer::at(0, 0);
            codes.chunk_by(u8::eq).for_each(|run| plain.push((run.len() as u64) << 3 | u64::from(run[0])));
            plain.next_block();
            plain.full.push(plain.block);
            let slices: Vec<_> = codes.chunks(size.max(codes.len() / 500)).map(Runs::of).map(Ok).collect();
            let blocks: Vec<_> = pack(Box::new(slices.into_iter())).flat_map(|packer| packer.unwrap().full).collect();
            assert_eq!(blocks, plain.full);
        });
    }

    #[test]
    fn a_run_of_a_billion_takes_the_widest_header() {
        let folder = tempfile::tempdir().unwrap();
        let mut output = Output::create(Some(&folder.path().join("bwt"))).unwrap();
        let alone = |first| Runs { first, inner: vec![Mark::default()], last: None };
        let slices = [3 << 3, 1 << 33 | 1, 5 << 3 | 1, 20_000 << 3 | 2, 1 << 3 | 5].map(alone).into_iter();
        write(Box::new(slices.chain([Runs::of(&[1, 2, 3, 4].repeat(200))]).map(Ok)), &mut output).unwrap();
        output.finish().unwrap();
        // That of `ropebwt3 plain2fmd` 3.10 on the same symbols.
        assert_eq!(
            format!("{:x}", Sha256::digest(std::fs::read(folder.path().join("bwt")).unwrap())),
            "627f3dae4547193e4f695e713de9cff144cffed304baa0cbe720e0e201c5c0a5"
        );
    }
}
