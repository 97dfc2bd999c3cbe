//! Writes the SAindex file: the first row of every string of up to a few bases.
//!
//! STAR makes it for the contigs and then patches the junctions in. That shows in two places, which are marked here.

use std::iter::repeat_n;

use anyhow::Result;
use bytemuck::cast_slice;
use rayon::prelude::*;

use super::packed::{self, PackedWriter, stream_bytes};
use super::strings::Strings;
use super::suffix_array::TASK_ROWS;
use crate::formats::rows::{Header, RowWriter};
use crate::seq::packed::window;
use crate::sufsort::Block;
use crate::support::prefetch;
use crate::support::staging::StagedFile;

/// Where the entries of the strings of `bases` bases start.
fn level_start(bases: u32) -> u64 {
    ((1 << (2 * bases)) - 4) / 3
}

fn header(bases: u32) -> Vec<u64> {
    [bases.into()].into_iter().chain((1..=bases + 1).map(level_start)).collect()
}

pub fn file_bytes(bases: u32, strand_bit: u32) -> u64 {
    size_of_val(&header(bases)[..]) as u64 + stream_bytes(level_start(bases + 1), strand_bit + 3)
}

/// The first bases of a suffix, up to the first that is not A, C, G or T.
#[derive(Clone, Copy, Default, PartialEq)]
struct Prefix {
    /// From the top bits, and then zeros.
    codes: u32,
    length: u8,
}

impl Prefix {
    /// From 16 symbols of the set.
    #[inline(always)]
    fn new(symbols: u64, most: u32) -> Prefix {
        const EACH: u64 = 0x1111_1111_1111_1111;
        let length = (((symbols + 3 * EACH) & (8 * EACH)).leading_zeros() / 4).min(most);
        let codes = (symbols + 3 * EACH) & (3 * EACH) & !u64::MAX.unbounded_shr(4 * length);
        let codes = (codes | codes >> 2) & 0x0f0f_0f0f_0f0f_0f0f;
        let codes = (codes | codes >> 4) & 0x00ff_00ff_00ff_00ff;
        let codes = (codes | codes >> 8) & 0x0000_ffff_0000_ffff;
        Prefix { codes: (codes | codes >> 16) as u32, length: length as u8 }
    }
}

/// Neighbouring rows with one prefix.
#[derive(Clone, Copy)]
struct Group {
    prefix: Prefix,
    is_junction: bool,
    rows: u32,
}

fn groups(positions: &[u64], words: &[u64], strings: &Strings, bases: u32) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::with_capacity(positions.len());
    for (index, &position) in positions.iter().enumerate() {
        positions.get(index + 24).inspect(|later| prefetch(words.as_ptr().wrapping_add((*later / 16) as usize)));
        if strings.is_kept(position) {
            let prefix = Prefix::new(window(words, 2 * position), bases);
            let is_junction = strings.is_junction(position);
            match groups.last_mut() {
                Some(last) if last.prefix == prefix && last.is_junction == is_junction => last.rows += 1,
                _ => groups.push(Group { prefix, is_junction, rows: 1 }),
            }
        }
    }
    groups
}

/// A string that starts some row.
#[derive(Clone, Copy)]
struct Present {
    string: u64,
    /// Its first row, with any mark.
    entry: u64,
    junction_rows_before: u64,
    is_in_contigs: bool,
}

/// The entries of the strings of one length.
struct Level<'a> {
    writer: PackedWriter<'a>,
    /// The first string that is not written.
    next: u64,
    /// Those that may still be marked: the last that the contigs have, and all after it.
    open: Vec<Present>,
}

impl Level<'_> {
    /// Writes the first `count` open strings. An absent string has the row of the next that is present.
    #[inline(always)]
    fn close(&mut self, count: usize, absent_bit: u64) -> Result<()> {
        for present in self.open.drain(..count) {
            let absent = present.entry & !(absent_bit >> 1) | absent_bit;
            let missing = (present.string - self.next) as usize;
            self.writer.extend((0..missing + 1).map(|place| if place < missing { absent } else { present.entry }))?;
            self.next = present.string + 1;
        }
        Ok(())
    }
}

pub struct LookupWriter<'a> {
    file: &'a StagedFile,
    words: &'a [u64],
    strings: &'a Strings,
    strand_bit: u32,
    levels: Vec<Level<'a>>,
    /// The rows so far of the contigs and of the junctions.
    rows: [u64; 2],
    /// The contigs' last prefix, and how many of their rows have it.
    last: (Prefix, u64),
}

impl<'a> LookupWriter<'a> {
    pub fn new(file: &'a StagedFile, words: &'a [u64], strings: &'a Strings, bases: u32, strand_bit: u32) -> Self {
        let width = strand_bit + 3;
        let first_bit = 8 * size_of_val(&header(bases)[..]) as u64;
        let level = |bases: u32| {
            let writer =
                PackedWriter::new(file, first_bit + level_start(bases) * u64::from(width), 1 << (2 * bases), width);
            Level { writer, next: 0, open: Vec::new() }
        };
        let levels = (1..=bases).map(level).collect();
        LookupWriter { file, words, strings, strand_bit, levels, rows: [0; 2], last: Default::default() }
    }

    /// STAR strides through the contigs' rows. If a stride ends on the last but one, it never looks at the last.
    fn is_overlooked(&mut self, group: &Group) -> bool {
        let (previous, previous_rows) = self.last;
        let is_new = group.prefix != previous;
        self.last = (group.prefix, u64::from(group.rows) + if is_new { 0 } else { previous_rows });
        let stride = (self.strings.rows[0] >> (2 * self.levels.len())) + 1;
        self.rows[0] + 1 == self.strings.rows[0] && is_new && stride > 1 && (previous_rows - 1).is_multiple_of(stride)
    }

    #[inline(always)]
    fn enter(&mut self, group: &Group) -> Result<()> {
        let absent_bit = 4 << self.strand_bit;
        let is_in_contigs = !group.is_junction;
        let (whole, cut) = self.levels.split_at_mut(group.prefix.length.into());
        // A row that is cut short marks the string before it. The contigs' rows did so before there were junctions.
        for level in cut {
            let marked = if is_in_contigs {
                level.open.first_mut().filter(|first| first.is_in_contigs)
            } else {
                level.open.last_mut()
            };
            marked.into_iter().for_each(|present| present.entry |= absent_bit >> 1);
        }
        for (index, level) in whole.iter_mut().enumerate().rev() {
            let string = u64::from(group.prefix.codes >> (30 - 2 * index));
            match level.open.last_mut() {
                Some(last) if last.string == string && (last.is_in_contigs || group.is_junction) => break,
                Some(last) if last.string == string => last.is_in_contigs = true,
                _ => level.open.push(Present {
                    string,
                    entry: self.rows[0] + self.rows[1],
                    junction_rows_before: self.rows[1],
                    is_in_contigs,
                }),
            }
            if is_in_contigs {
                level.close(level.open.len() - 1, absent_bit)?;
            }
        }
        Ok(())
    }
}

impl RowWriter for LookupWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        let LookupWriter { words, strings, .. } = *self;
        let bases = self.levels.len() as u32;
        let parts: Vec<_> =
            block.samples.par_chunks(TASK_ROWS).map(|positions| groups(positions, words, strings, bases)).collect();
        for group in parts.iter().flatten() {
            if group.is_junction || !self.is_overlooked(group) {
                self.enter(group)?;
            }
            self.rows[usize::from(group.is_junction)] += u64::from(group.rows);
        }
        Ok(())
    }

    fn finish(&mut self, _: &Header) -> Result<()> {
        let absent_bit = 4 << self.strand_bit;
        let [contig_rows, junction_rows] = self.rows;
        for (level, bases) in self.levels.iter_mut().zip(1..) {
            // The patch reaches the absent strings at the end only if it has passed every junction's row before them.
            let passed = level.open.last().map_or(0, |last| last.junction_rows_before + u64::from(!last.is_in_contigs));
            let rows = contig_rows + if passed == junction_rows { junction_rows } else { 0 };
            level.close(level.open.len(), absent_bit)?;
            level.writer.extend(repeat_n(rows | absent_bit, ((1 << (2 * bases)) - level.next) as usize))?;
        }
        let bases = self.levels.len() as u32;
        let header = header(bases);
        self.file.write_at(0, cast_slice(&header))?;
        let writers = self.levels.iter_mut().map(|level| &mut level.writer);
        packed::finish(writers, self.file, size_of_val(&header[..]) as u64, file_bytes(bases, self.strand_bit))
    }
}
