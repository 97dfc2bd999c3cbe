//! Brings the mates of a BAM file together, first mate first, whatever the order of its records.
//!
//! Mates that are neighbours pass straight through. Every other mate waits in an external sort by the hash of its name, and
//! those pairs follow at the end, in the order of their first records in the file.
//!
//! The pairs of a file that is sorted by position all wait, and come out in the order of the hashes. That shuffles them, as
//! `samtools collate` does, so that no batch estimates the insert size from one stretch of the old reference.
//!
//! The order never depends on the budget.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::bam::{BamHeader, BamReader, BamRecord};
use super::raw_read::{RawRead, Role};
use crate::machine::Machine;
use crate::support::budget::Share;
use crate::support::external_sort::{EntryFormat, ExternalSorter, SortSizes};
use crate::support::monitor::Monitor;
use crate::support::pipeline::TryIter;
use crate::support::spill::Spill;
use crate::support::{quote, scramble};

/// So many records of one name cannot be two for each read group.
const MOST_NAMESAKES: usize = 1 << 12;

#[derive(Clone, Copy)]
pub struct Collation {
    /// Neighbours of one name are a pair even if their flags do not say so.
    pub pairs_unflagged: bool,
    /// Single reads follow all pairs, for an aligner that cannot mix them in a batch.
    pub singles_last: bool,
}

/// What stands before each record while it waits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EntryLabel {
    key: u64,
    /// The record's number in the file.
    number: u64,
    record_bytes: u32,
    /// 1 or 2 for a mate whose partner has been found, and otherwise 0.
    mate: u16,
    /// The bytes at the end of its name that differ from its partner's.
    suffix_bytes: u16,
}

impl EntryFormat for EntryLabel {
    type Key = u64;

    fn key_and_length(bytes: &[u8]) -> (u64, usize) {
        let label: EntryLabel = pod_read_unaligned(&bytes[..size_of::<EntryLabel>()]);
        (label.key, size_of::<EntryLabel>() + label.record_bytes as usize)
    }
}

#[derive(Clone, Copy)]
struct Numbered<'a> {
    number: u64,
    record: BamRecord<'a>,
}

impl<'a> Numbered<'a> {
    /// Splits the first entry off `entries`.
    fn take(entries: &mut &'a [u8]) -> Option<(EntryLabel, Numbered<'a>)> {
        let label: EntryLabel = pod_read_unaligned(entries.split_off(..size_of::<EntryLabel>())?);
        let record = BamRecord(entries.split_off(..label.record_bytes as usize)?);
        Some((label, Numbered { number: label.number, record }))
    }

    fn put(self, key: u64, mate: u16, suffix_bytes: u16, entries: &mut Vec<u8>) {
        let label =
            EntryLabel { key, number: self.number, record_bytes: self.record.0.len() as u32, mate, suffix_bytes };
        entries.extend_from_slice(bytes_of(&label));
        entries.extend_from_slice(self.record.0);
    }

    /// The name without a mate's suffix, which some converters leave on.
    fn stem(self) -> &'a [u8] {
        match self.record.name() {
            [stem @ .., b'/', b'0'..=b'9'] if !stem.is_empty() => stem,
            name => name,
        }
    }

    fn is_namesake_of(self, other: Numbered) -> bool {
        self.stem() == other.stem() && self.record.read_group() == other.record.read_group()
    }

    fn hash(self) -> u64 {
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        self.stem().chunks(8).fold(0, |hash, bytes| scramble(hash ^ word(bytes)))
    }
}

/// Appends a single read or a pair.
fn put_fragment(reads: &[Numbered], key: u64, entries: &mut Vec<u8>) {
    let have_suffixes = matches!(reads, [first, second] if first.record.name() != second.record.name());
    for (mate, read) in (reads.len() as u16 - 1..).zip(reads) {
        let suffix_bytes = if have_suffixes { read.record.name().len() - read.stem().len() } else { 0 };
        read.put(key, mate, suffix_bytes as u16, entries);
    }
}

/// Two records of one name as first and second mate, unless both claim to be the same one.
fn as_pair<'a>(one: Numbered<'a>, other: Numbered<'a>) -> Result<[Numbered<'a>; 2]> {
    match (one.record.role(), other.record.role()) {
        (Role::FirstMate, Role::SecondMate) | (Role::Single, Role::Single) => Ok([one, other]),
        (Role::SecondMate, Role::FirstMate) => Ok([other, one]),
        _ => bail!(
            "records {} and {} are both flagged as the same mate of {}, so its pair is ambiguous; give each pair a name of its own",
            one.number,
            other.number,
            quote(one.stem())
        ),
    }
}

/// An external sort that makes its temporary file only once it has an entry.
struct LazySort {
    block: Vec<u8>,
    sorter: Option<ExternalSorter<EntryLabel>>,
    sizes: SortSizes,
    folder: PathBuf,
    monitor: Arc<Monitor>,
}

impl LazySort {
    fn is_empty(&self) -> bool {
        self.block.is_empty() && self.sorter.is_none()
    }

    /// Hands the block to the sorter if it has at least `least_bytes`.
    fn flush(&mut self, least_bytes: usize) -> Result<()> {
        if self.block.len() < least_bytes {
            return Ok(());
        }
        let sorter = match &mut self.sorter {
            Some(sorter) => sorter,
            none => {
                none.insert(ExternalSorter::new(self.sizes, Spill::create(&self.folder)?, Arc::clone(&self.monitor)))
            }
        };
        sorter.push(std::mem::take(&mut self.block))
    }

    fn add(&mut self, reads: &[Numbered], key: u64) -> Result<()> {
        put_fragment(reads, key, &mut self.block);
        self.flush(self.sizes.segment)
    }

    fn finish(&mut self) -> Result<TryIter<Vec<u8>>> {
        self.flush(1)?;
        self.sorter.take().map_or_else(|| Ok(Box::new(std::iter::empty()) as _), ExternalSorter::finish)
    }
}

/// Decides what becomes of each record: it is ready for the aligner, or it waits in one of two sorts.
struct Router {
    collation: Collation,
    is_sorted_by_position: bool,
    ready: Vec<u8>,
    /// Mates whose partner has not been seen.
    by_name: LazySort,
    /// Whole fragments that come after those that were ready at once.
    postponed: LazySort,
    orphans: u64,
}

impl Router {
    /// Takes a single read or a pair, which `has_waited` if it comes from `by_name`.
    fn deliver(&mut self, reads: &[Numbered], has_waited: bool) -> Result<()> {
        let is_last = self.collation.singles_last && reads.len() == 1;
        if is_last || (has_waited && !self.is_sorted_by_position) {
            let number = reads.iter().map(|read| read.number).fold(u64::MAX, u64::min);
            return self.postponed.add(reads, u64::from(is_last) << 63 | number);
        }
        put_fragment(reads, 0, &mut self.ready);
        Ok(())
    }

    /// Takes a record whose neighbour is not its mate.
    fn take_alone(&mut self, read: Numbered) -> Result<()> {
        match read.record.role() {
            Role::Single => self.deliver(&[read], false),
            _ => self.by_name.add(&[read], read.hash()),
        }
    }

    /// Takes the next record of the file. `held` has the entry of the one before, if this one may be its mate.
    fn take(&mut self, read: Numbered, held: &mut Vec<u8>) -> Result<()> {
        let is_single = read.record.role() == Role::Single;
        if let Some((_, before)) = Numbered::take(&mut &held[..]) {
            if before.is_namesake_of(read) && (before.record.role() == Role::Single) == is_single {
                self.deliver(&as_pair(before, read)?, false)?;
                held.clear();
                return Ok(());
            }
            self.take_alone(before)?;
            held.clear();
        }
        // A file of unaligned reads is in no order of position, whatever its header says.
        let is_shuffled = self.is_sorted_by_position && (read.record.is_placed() || !self.by_name.is_empty());
        let may_pair_with_next = if is_single { self.collation.pairs_unflagged } else { !is_shuffled };
        if !may_pair_with_next {
            return self.take_alone(read);
        }
        put_fragment(&[read], 0, held);
        Ok(())
    }

    /// Takes the entries of all waiting mates that have one hash.
    fn match_mates(&mut self, mut entries: &[u8]) -> Result<()> {
        let mut reads: Vec<_> = std::iter::from_fn(|| Some(Numbered::take(&mut entries)?.1)).collect();
        reads.sort_by_key(|read| (read.stem(), read.record.read_group()));
        // Read groups tell apart the pairs of a merged file that share a name. A lone pair may have its mates in two of them.
        let is_lone_pair =
            matches!(reads[..], [one, other] if one.stem() == other.stem() && one.record.role() != other.record.role());
        for namesakes in reads.chunk_by(|one, other| is_lone_pair || one.is_namesake_of(*other)) {
            match *namesakes {
                [one, other] => self.deliver(&as_pair(one, other)?, true)?,
                // Two of any three have the same flags, so this fails.
                [one, other, third, ..] => {
                    _ = as_pair(one, other).and(as_pair(one, third)).and(as_pair(other, third))?
                }
                _ => {
                    self.orphans += 1;
                    self.deliver(namesakes, true)?;
                }
            }
        }
        Ok(())
    }
}

enum CollationPhase {
    Reading,
    /// With the blocks of `Router::by_name`.
    Matching(TryIter<Vec<u8>>),
    /// With the blocks of `Router::postponed`.
    Draining(TryIter<Vec<u8>>),
}

pub struct Collator {
    reader: BamReader,
    router: Router,
    phase: CollationPhase,
    /// The entries whose partners may be next: the last record while reading, and those of one hash while matching.
    held: Vec<u8>,
    held_count: usize,
    /// The bytes of `Router::ready` that have been given out.
    taken: usize,
    file: String,
    monitor: Arc<Monitor>,
    _memory: Share,
}

impl Collator {
    /// Records that do not fit in memory wait in `folder`.
    pub fn new(
        reader: BamReader,
        header: &BamHeader,
        collation: Collation,
        folder: &Path,
        file: &str,
        machine: &Machine,
    ) -> Collator {
        let memory = machine.host.share(1);
        // Both sorts may be in use at once, and each holds two runs.
        let sizes = SortSizes::new(memory.bytes() as usize / 4, machine.host.chunk_bytes());
        let [by_name, postponed] = [(); 2].map(|()| LazySort {
            block: Vec::new(),
            sorter: None,
            sizes,
            folder: folder.into(),
            monitor: Arc::clone(&machine.monitor),
        });
        let is_sorted_by_position = header.is_sorted_by_position;
        Collator {
            reader,
            router: Router { collation, is_sorted_by_position, ready: Vec::new(), by_name, postponed, orphans: 0 },
            phase: CollationPhase::Reading,
            held: Vec::new(),
            held_count: 0,
            taken: 0,
            file: file.into(),
            monitor: Arc::clone(&machine.monitor),
            _memory: memory,
        }
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.bytes_read()
    }

    fn read_record(&mut self) -> Result<()> {
        let has_record = self.reader.advance();
        let number = self.reader.number;
        if has_record.with_context(|| format!("record {number}"))? {
            return self.router.take(Numbered { number, record: self.reader.current() }, &mut self.held);
        }
        if let Some((_, last)) = Numbered::take(&mut &std::mem::take(&mut self.held)[..]) {
            self.router.take_alone(last)?;
        }
        if !self.router.by_name.is_empty() {
            self.monitor.say(format_args!("{}: pairing the mates that are not neighbours", self.file));
        }
        self.phase = CollationPhase::Matching(self.router.by_name.finish()?);
        Ok(())
    }

    fn match_block(&mut self, mut block: &[u8]) -> Result<()> {
        while let Some((EntryLabel { key, .. }, read)) = Numbered::take(&mut block) {
            if self.held_count > 0 && EntryLabel::key_and_length(&self.held).0 != key {
                self.router.match_mates(&self.held)?;
                self.held.clear();
                self.held_count = 0;
            }
            put_fragment(&[read], key, &mut self.held);
            self.held_count += 1;
            ensure!(
                self.held_count < MOST_NAMESAKES,
                "thousands of mates are named {}; give each pair a name of its own",
                quote(read.stem())
            );
        }
        Ok(())
    }

    fn end_matching(&mut self) -> Result<()> {
        self.router.match_mates(&self.held)?;
        if let orphans @ 1.. = self.router.orphans {
            let file = &self.file;
            self.monitor
                .warn(format_args!("{file}: {orphans} reads lack their mates, and are aligned as single reads"));
        }
        self.phase = CollationPhase::Draining(self.router.postponed.finish()?);
        Ok(())
    }

    /// Fills the cleared `read` with the next read, if there is one. Only a read whose partner is beside it has a mate's role.
    pub fn next(&mut self, read: &mut RawRead) -> Result<bool> {
        while self.taken == self.router.ready.len() {
            self.router.ready.clear();
            self.taken = 0;
            match &mut self.phase {
                CollationPhase::Reading => self.read_record()?,
                CollationPhase::Matching(blocks) => match blocks.next().transpose()? {
                    Some(block) => self.match_block(&block)?,
                    None => self.end_matching()?,
                },
                CollationPhase::Draining(blocks) => match blocks.next().transpose()? {
                    Some(block) => self.router.ready = block,
                    None => return Ok(false),
                },
            }
        }
        let mut rest = &self.router.ready[self.taken..];
        let (label, next) = Numbered::take(&mut rest).expect("blocks hold whole entries");
        self.taken = self.router.ready.len() - rest.len();
        next.record.restore(read);
        read.role = [Role::Single, Role::FirstMate, Role::SecondMate][usize::from(label.mate)];
        read.name.truncate(read.name.len() - usize::from(label.suffix_bytes));
        Ok(true)
    }
}
