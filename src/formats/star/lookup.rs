//! Writes the SAindex file: the first row of every string of up to a few bases.
//!
//! STAR makes it for the contigs and then patches the junctions in. That shows in two places, which are marked here.

use std::iter::{from_fn, once, repeat_n};

use anyhow::Result;
use bytemuck::cast_slice;
use rayon::prelude::*;

use super::packed::{self, PackedValues, PackedWriter, ValueSink, stream_bytes};
use super::strings::GenomeStrings;
use super::suffix_array::TASK_ROWS;
use crate::formats::rows::{BwtHeader, RowWriter};
use crate::seq::packed::window;
use crate::sufsort::Block;
use crate::support::prefetch;
use crate::support::staging::StagedFile;

/// The tasks whose pieces are in memory together.
const TASKS_AT_ONCE: usize = 128;
/// The most entries in a piece. Rows as sparse as to have more are left to the writer.
const PIECE_ENTRIES: usize = 8 * TASK_ROWS;

/// The memory of a writer: the buffers of its levels, and the pieces.
pub fn writer_bytes(bases: u32) -> u64 {
    let pieces = (TASKS_AT_ONCE * PIECE_ENTRIES * size_of::<u64>()) as u64;
    [8 * packed::BUFFER_BYTES, pieces].map(|most| most.min(file_bytes(bases, 32))).iter().sum()
}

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
struct KmerPrefix {
    /// From the top bits, and then zeros.
    codes: u32,
    length: u8,
}

impl KmerPrefix {
    /// From 16 symbols of the set.
    #[inline(always)]
    fn new(symbols: u64, most: u32) -> KmerPrefix {
        const EACH: u64 = 0x1111_1111_1111_1111;
        let length = (((symbols + 3 * EACH) & (8 * EACH)).leading_zeros() / 4).min(most);
        let codes = (symbols + 3 * EACH) & (3 * EACH) & !u64::MAX.unbounded_shr(4 * length);
        let codes = (codes | codes >> 2) & 0x0f0f_0f0f_0f0f_0f0f;
        let codes = (codes | codes >> 4) & 0x00ff_00ff_00ff_00ff;
        let codes = (codes | codes >> 8) & 0x0000_ffff_0000_ffff;
        KmerPrefix { codes: (codes | codes >> 16) as u32, length: length as u8 }
    }

    /// The number of its first `bases` bases among the strings of that length.
    fn string(self, bases: u32) -> u64 {
        (self.codes >> (32 - 2 * bases)).into()
    }
}

/// Neighbouring rows with one prefix.
#[derive(Clone, Copy)]
struct PrefixGroup {
    prefix: KmerPrefix,
    is_junction: bool,
    /// It has no part in the file.
    is_overlooked: bool,
    rows: u32,
}

/// Counts of the rows of the contigs and of the junctions.
type RowCounts = [u64; 2];

/// The groups that are not overlooked, each with the rows before it.
fn placed(groups: &[PrefixGroup], mut rows: RowCounts) -> impl Iterator<Item = (PrefixGroup, RowCounts)> {
    groups.iter().filter_map(move |&group| {
        let before = rows;
        rows = add(rows, group.counts());
        (!group.is_overlooked).then_some((group, before))
    })
}

fn add(left: RowCounts, right: RowCounts) -> RowCounts {
    [left[0] + right[0], left[1] + right[1]]
}

impl PrefixGroup {
    fn counts(&self) -> RowCounts {
        if self.is_junction { [0, self.rows.into()] } else { [self.rows.into(), 0] }
    }
}

fn groups(positions: &[u64], words: &[u64], strings: &GenomeStrings, bases: u32) -> Vec<PrefixGroup> {
    // The rows are in order, so all between two with one prefix have it, and need no look at the text.
    const STRIDE: usize = 8;
    let fetch = |position: &u64| prefetch(words.as_ptr().wrapping_add((position / 16) as usize));
    let prefix_at = |position: u64| KmerPrefix::new(window(words, 2 * position), bases);
    let first_of = |(number, rows): (usize, &[u64])| {
        positions.get((number + 24) * STRIDE).inspect(|later| fetch(later));
        prefix_at(rows[0])
    };
    let firsts: Vec<_> = positions.chunks(STRIDE).enumerate().map(first_of).collect();
    let common = |number: usize| firsts.get(number + 1).filter(|&&next| next == firsts[number]);
    let mut groups: Vec<PrefixGroup> = Vec::with_capacity(positions.len());
    for (number, rows) in positions.chunks(STRIDE).enumerate() {
        if common(number + 6).is_none() {
            positions.iter().skip((number + 6) * STRIDE).take(STRIDE).for_each(fetch);
        }
        let common = common(number);
        for &position in rows.iter().filter(|&&position| strings.is_kept(position)) {
            let prefix = common.map_or_else(|| prefix_at(position), |&prefix| prefix);
            let is_junction = strings.is_junction(position);
            match groups.last_mut() {
                Some(last) if last.prefix == prefix && last.is_junction == is_junction => last.rows += 1,
                _ => groups.push(PrefixGroup { prefix, is_junction, is_overlooked: false, rows: 1 }),
            }
        }
    }
    groups
}

/// A string that starts some row.
#[derive(Clone, Copy)]
struct PresentKmer {
    string: u64,
    /// Its first row, with any mark.
    entry: u64,
    junction_rows_before: u64,
    is_in_contigs: bool,
}

/// The entries of the strings of one length.
struct KmerLevel<S> {
    stream: S,
    bases: u32,
    absent_bit: u64,
    /// The first string that is not written.
    next: u64,
    /// Those that may still be marked: the last that the contigs have, and all after it.
    open: Vec<PresentKmer>,
}

impl<S: ValueSink> KmerLevel<S> {
    /// Writes the absent strings before an open one, which have its row.
    #[inline(always)]
    fn fill_up_to(&mut self, present: PresentKmer) -> Result<()> {
        let missing = present.string - std::mem::replace(&mut self.next, present.string);
        self.stream.extend(repeat_n(present.entry & !(self.absent_bit >> 1) | self.absent_bit, missing as usize))
    }

    /// Writes the first `count` open strings.
    #[inline(always)]
    fn close(&mut self, count: usize) -> Result<()> {
        for index in 0..count {
            self.fill_up_to(self.open[index])?;
            self.stream.extend(once(self.open[index].entry))?;
            self.next += 1;
        }
        self.open.drain(..count);
        Ok(())
    }

    /// Takes the next group, and tells whether shorter strings may have to as well.
    #[inline(always)]
    fn enter(&mut self, group: PrefixGroup, before: RowCounts) -> Result<bool> {
        let is_in_contigs = !group.is_junction;
        // A row that is cut short marks the string before it. The contigs' rows did so before there were junctions.
        if u32::from(group.prefix.length) < self.bases {
            let marked = if is_in_contigs {
                self.open.first_mut().filter(|first| first.is_in_contigs)
            } else {
                self.open.last_mut()
            };
            marked.into_iter().for_each(|present| present.entry |= self.absent_bit >> 1);
            return Ok(true);
        }
        let string = group.prefix.string(self.bases);
        match self.open.last_mut() {
            Some(last) if last.string == string && (last.is_in_contigs || group.is_junction) => return Ok(false),
            Some(last) if last.string == string => last.is_in_contigs = true,
            _ => {
                let entry = before[0] + before[1];
                self.open.push(PresentKmer { string, entry, junction_rows_before: before[1], is_in_contigs });
            }
        }
        if is_in_contigs {
            self.close(self.open.len() - 1)?;
        }
        Ok(true)
    }
}

/// What one task makes of its groups for one level. Once a contig's row is known to be the first of its string, what
/// came before has no bearing on the entries, so the task can make them alone.
#[derive(Default)]
struct TaskEntries {
    /// The groups that the writer has to enter, up to and with that row's.
    head: Vec<(PrefixGroup, RowCounts)>,
    /// The string of the last of them that has one, and whether the contigs have it.
    last: Option<(u64, bool)>,
    tail: Option<KmerLevel<PackedValues>>,
}

impl TaskEntries {
    /// As `KmerLevel::enter`. `level` is the writer's, and `end` is the task's greatest prefix.
    #[inline(always)]
    fn enter(
        &mut self,
        group: PrefixGroup,
        before: RowCounts,
        level: &KmerLevel<PackedWriter>,
        end: KmerPrefix,
    ) -> Result<bool> {
        if let Some(tail) = &mut self.tail {
            return tail.enter(group, before);
        }
        let KmerLevel { bases, absent_bit, .. } = *level;
        if u32::from(group.prefix.length) >= bases {
            let string = group.prefix.string(bases);
            let entries = end.string(bases).saturating_sub(string) as usize;
            match self.last {
                Some((last, is_in_contigs)) if last == string && (is_in_contigs || group.is_junction) => {
                    return Ok(false);
                }
                Some((last, _)) if last != string && !group.is_junction && entries <= PIECE_ENTRIES => {
                    let stream = PackedValues::new(entries, absent_bit.ilog2() + 1);
                    let tail = KmerLevel { stream, bases, absent_bit, next: string, open: Vec::new() };
                    self.tail.insert(tail).enter(group, before)?;
                }
                _ => self.last = Some((string, !group.is_junction)),
            }
        }
        self.head.push((group, before));
        Ok(true)
    }

    fn append_to(self, level: &mut KmerLevel<PackedWriter>) -> Result<()> {
        self.head.into_iter().try_for_each(|(group, before)| level.enter(group, before).map(drop))?;
        if let Some(tail) = self.tail {
            level.fill_up_to(level.open[0])?;
            level.stream.append(&tail.stream)?;
            level.next = tail.next;
            level.open = tail.open;
        }
        Ok(())
    }
}

fn stretches(
    groups: &[PrefixGroup],
    before: RowCounts,
    levels: &[KmerLevel<PackedWriter>],
) -> Result<Vec<TaskEntries>> {
    let end = groups.iter().map(|group| group.prefix).max_by_key(|prefix| prefix.codes).unwrap_or_default();
    let mut stretches: Vec<_> = levels.iter().map(|_| TaskEntries::default()).collect();
    for (group, before) in placed(groups, before) {
        for (stretch, level) in stretches.iter_mut().zip(levels).rev() {
            if !stretch.enter(group, before, level, end)? {
                break;
            }
        }
    }
    Ok(stretches)
}

pub struct LookupWriter<'a> {
    file: &'a StagedFile,
    words: &'a [u64],
    strings: &'a GenomeStrings,
    strand_bit: u32,
    levels: Vec<KmerLevel<PackedWriter<'a>>>,
    rows: RowCounts,
    /// The contigs' last prefix, and how many of their rows have it.
    last: (KmerPrefix, u64),
}

impl<'a> LookupWriter<'a> {
    pub fn new(
        file: &'a StagedFile,
        words: &'a [u64],
        strings: &'a GenomeStrings,
        bases: u32,
        strand_bit: u32,
    ) -> Self {
        let width = strand_bit + 3;
        let first_bit = 8 * size_of_val(&header(bases)[..]) as u64;
        let level = |bases: u32| {
            let stream =
                PackedWriter::new(file, first_bit + level_start(bases) * u64::from(width), 1 << (2 * bases), width);
            KmerLevel { stream, bases, absent_bit: 4 << strand_bit, next: 0, open: Vec::new() }
        };
        let levels = (1..=bases).map(level).collect();
        LookupWriter { file, words, strings, strand_bit, levels, rows: [0; 2], last: Default::default() }
    }

    /// STAR strides through the contigs' rows. If a stride ends on the last but one, it never looks at the last.
    /// `backwards` are the newest groups, which `rows` counts already.
    fn overlook<'b>(&mut self, backwards: impl Iterator<Item = &'b mut PrefixGroup>) {
        let mut backwards = backwards.filter(|group| !group.is_junction).peekable();
        let total = self.strings.rows[0];
        let last = backwards.next_if(|group| self.rows[0] == total && group.rows == 1);
        if let Some(prefix) = backwards.peek().map(|group| group.prefix) {
            let run = from_fn(|| backwards.next_if(|group| group.prefix == prefix));
            let rows: u64 = run.map(|group| u64::from(group.rows)).sum();
            let goes_on = backwards.peek().is_none() && self.last.0 == prefix;
            self.last = (prefix, rows + if goes_on { self.last.1 } else { 0 });
        }
        if let Some(last) = last {
            let (previous, previous_rows) = self.last;
            let stride = (total >> (2 * self.levels.len())) + 1;
            last.is_overlooked = last.prefix != previous && stride > 1 && (previous_rows - 1).is_multiple_of(stride);
        }
    }
}

impl RowWriter for LookupWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        let LookupWriter { words, strings, .. } = *self;
        let bases = self.levels.len() as u32;
        let task = |positions| {
            let groups = groups(positions, words, strings, bases);
            let rows = groups.iter().map(PrefixGroup::counts).fold([0; 2], add);
            (groups, rows)
        };
        let mut tasks: Vec<_> = block.samples.par_chunks(TASK_ROWS).with_max_len(1).map(task).collect();
        // Each task's rows become those before it.
        for (_, rows) in &mut tasks {
            (*rows, self.rows) = (self.rows, add(self.rows, *rows));
        }
        self.overlook(tasks.iter_mut().flat_map(|(groups, _)| groups).rev());
        for tasks in tasks.chunks(TASKS_AT_ONCE) {
            let made =
                tasks.par_iter().with_max_len(1).map(|(groups, before)| stretches(groups, *before, &self.levels));
            for stretches in made.collect::<Result<Vec<_>>>()? {
                stretches
                    .into_iter()
                    .zip(&mut self.levels)
                    .try_for_each(|(stretch, level)| stretch.append_to(level))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &BwtHeader) -> Result<()> {
        let [contig_rows, junction_rows] = self.rows;
        for level in &mut self.levels {
            // The patch reaches the absent strings at the end only if it has passed every junction's row before them.
            let passed = level.open.last().map_or(0, |last| last.junction_rows_before + u64::from(!last.is_in_contigs));
            let rows = contig_rows + if passed == junction_rows { junction_rows } else { 0 };
            level.close(level.open.len())?;
            level.stream.extend(repeat_n(rows | level.absent_bit, ((1 << (2 * level.bases)) - level.next) as usize))?;
        }
        let bases = self.levels.len() as u32;
        let header = header(bases);
        self.file.write_at(0, cast_slice(&header))?;
        let writers = self.levels.iter_mut().map(|level| &mut level.stream);
        packed::finish(writers, self.file, size_of_val(&header[..]) as u64, file_bytes(bases, self.strand_bit))
    }
}
