//! Writes the SAindex file, which has the first suffix-array row of every k-mer, for each k up to
//! `--genomeSAindexNbases`.
//!
//! An entry has a bit for an absent k-mer, and a mark for a k-mer whose rows are followed by a suffix with an N or a
//! spacer in its first k symbols. STAR makes the file for the contigs and then patches the junctions in. That order
//! changes some entries, as `KmerLevel::enter` and `LookupWriter::finish` explain.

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

/// The number of tasks whose packed entries are in memory at once.
const TASKS_AT_ONCE: usize = 128;
/// The most entries that a task packs for one k. If its rows span more k-mers, the writer makes those entries itself.
const MOST_TASK_ENTRIES: usize = 8 * TASK_ROWS;

/// The memory of a writer: its buffer for each k, and the tasks' packed entries.
pub fn writer_bytes(bases: u32) -> u64 {
    let pieces = (TASKS_AT_ONCE * MOST_TASK_ENTRIES * size_of::<u64>()) as u64;
    [8 * packed::BUFFER_BYTES, pieces].map(|most| most.min(file_bytes(bases, 32))).iter().sum()
}

/// The number of the first entry for k = `bases`.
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
    /// Two bits a base from the top bits, padded with zeros.
    codes: u32,
    length: u8,
}

impl KmerPrefix {
    /// Takes up to `most` bases from a word of 16 four-bit symbols.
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

    /// The number of the k-mer that it starts with, for k = `bases`.
    fn kmer(self, bases: u32) -> u64 {
        (self.codes >> (32 - 2 * bases)).into()
    }
}

/// Consecutive rows that have the same prefix, and are all of the contigs or all of the junctions.
#[derive(Clone, Copy)]
struct PrefixGroup {
    prefix: KmerPrefix,
    is_junction: bool,
    /// STAR skips these rows when it makes the file; see `LookupWriter::overlook`.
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
    // The rows are sorted, so if two have the same prefix, all rows between them do. Their text need not be read.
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

/// A k-mer that occurs in the genome.
#[derive(Clone, Copy)]
struct PresentKmer {
    kmer: u64,
    /// Its first row, with the mark if that is set.
    entry: u64,
    junction_rows_before: u64,
    is_in_contigs: bool,
}

/// Makes the entries for one k.
struct KmerLevel<S> {
    stream: S,
    bases: u32,
    absent_bit: u64,
    /// The first k-mer whose entry is not written yet.
    next: u64,
    /// The k-mers that a later row may still mark: the last one that the contigs have, and all after it.
    open: Vec<PresentKmer>,
}

impl<S: ValueSink> KmerLevel<S> {
    /// Writes the entries of the absent k-mers before `present`. They hold its first row.
    #[inline(always)]
    fn fill_up_to(&mut self, present: PresentKmer) -> Result<()> {
        let missing = present.kmer - std::mem::replace(&mut self.next, present.kmer);
        self.stream.extend(repeat_n(present.entry & !(self.absent_bit >> 1) | self.absent_bit, missing as usize))
    }

    /// Writes the entries of the first `count` open k-mers.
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

    /// Adds the next group of rows. Returns false if it changes nothing for this k, and so for no smaller k.
    #[inline(always)]
    fn enter(&mut self, group: PrefixGroup, before: RowCounts) -> Result<bool> {
        let is_in_contigs = !group.is_junction;
        // A row with fewer than k bases marks the k-mer before it. STAR marks for the contigs' rows before it adds the
        // junctions, so such a row marks the contigs' last k-mer.
        if u32::from(group.prefix.length) < self.bases {
            let marked = if is_in_contigs {
                self.open.first_mut().filter(|first| first.is_in_contigs)
            } else {
                self.open.last_mut()
            };
            marked.into_iter().for_each(|present| present.entry |= self.absent_bit >> 1);
            return Ok(true);
        }
        let kmer = group.prefix.kmer(self.bases);
        match self.open.last_mut() {
            Some(last) if last.kmer == kmer && (last.is_in_contigs || group.is_junction) => return Ok(false),
            Some(last) if last.kmer == kmer => last.is_in_contigs = true,
            _ => {
                let entry = before[0] + before[1];
                self.open.push(PresentKmer { kmer, entry, junction_rows_before: before[1], is_in_contigs });
            }
        }
        if is_in_contigs {
            self.close(self.open.len() - 1)?;
        }
        Ok(true)
    }
}

/// The entries that one task makes for one k. Its first groups depend on the previous task, so they are left to the
/// writer. From the first contig row that starts a new k-mer, the task packs the entries itself.
#[derive(Default)]
struct TaskEntries {
    /// The groups that are left to the writer, up to and including that row's.
    head: Vec<(PrefixGroup, RowCounts)>,
    /// The last whole k-mer in `head`, and whether the contigs have it.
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
            let kmer = group.prefix.kmer(bases);
            let entries = end.kmer(bases).saturating_sub(kmer) as usize;
            match self.last {
                Some((last, is_in_contigs)) if last == kmer && (is_in_contigs || group.is_junction) => {
                    return Ok(false);
                }
                Some((last, _)) if last != kmer && !group.is_junction && entries <= MOST_TASK_ENTRIES => {
                    let stream = PackedValues::new(entries, absent_bit.ilog2() + 1);
                    let tail = KmerLevel { stream, bases, absent_bit, next: kmer, open: Vec::new() };
                    self.tail.insert(tail).enter(group, before)?;
                }
                _ => self.last = Some((kmer, !group.is_junction)),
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

fn task_entries(
    groups: &[PrefixGroup],
    before: RowCounts,
    levels: &[KmerLevel<PackedWriter>],
) -> Result<Vec<TaskEntries>> {
    let end = groups.iter().map(|group| group.prefix).max_by_key(|prefix| prefix.codes).unwrap_or_default();
    let mut task_entries: Vec<_> = levels.iter().map(|_| TaskEntries::default()).collect();
    for (group, before) in placed(groups, before) {
        for (entries, level) in task_entries.iter_mut().zip(levels).rev() {
            if !entries.enter(group, before, level, end)? {
                break;
            }
        }
    }
    Ok(task_entries)
}

pub struct LookupWriter<'a> {
    file: &'a StagedFile,
    words: &'a [u64],
    strings: &'a GenomeStrings,
    strand_bit: u32,
    levels: Vec<KmerLevel<PackedWriter<'a>>>,
    rows: RowCounts,
    /// The last prefix among the contigs' rows so far, and the number of rows that have it.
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

    /// Copies a quirk of STAR's. It steps through the contigs' rows in strides, and if a stride ends on the last row
    /// but one, it skips the last row. `backwards` are the newest groups, last first, which `rows` already counts.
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
        // Turns each task's row counts into the counts of all rows before it.
        for (_, rows) in &mut tasks {
            (*rows, self.rows) = (self.rows, add(self.rows, *rows));
        }
        self.overlook(tasks.iter_mut().flat_map(|(groups, _)| groups).rev());
        for tasks in tasks.chunks(TASKS_AT_ONCE) {
            let made =
                tasks.par_iter().with_max_len(1).map(|(groups, before)| task_entries(groups, *before, &self.levels));
            for task_entries in made.collect::<Result<Vec<_>>>()? {
                task_entries
                    .into_iter()
                    .zip(&mut self.levels)
                    .try_for_each(|(entries, level)| entries.append_to(level))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &BwtHeader) -> Result<()> {
        let [contig_rows, junction_rows] = self.rows;
        for level in &mut self.levels {
            // STAR's patch adds the junctions' rows to the trailing absent entries only if all those rows precede them.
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
