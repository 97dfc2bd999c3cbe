//! Cuts the reads into chunks that end wherever bwa's batches do.

use anyhow::Result;

use super::chunk::{BASES_PER_READ, Fragment, NO_MATE, ReadChunk};
use super::options::MemOptions;
use crate::machine::Machine;
use crate::run::lanes::LaneInput;
use crate::seq::Role;
use crate::seq::bam::RecordChoice;
use crate::seq::collate::Collation;
use crate::seq::mates::{self, MateOrder};
use crate::seq::reads::{Purpose, ReadOptions, Reader, Shard};
use crate::seq::tags::TagFilter;
use crate::support::figures::Count;

/// The reads that `mem` takes, and the tags that it writes.
pub fn read_options(options: &MemOptions) -> ReadOptions {
    let mut written = vec![*b"XS", *b"pa", if options.lists_scores { *b"XB" } else { *b"XA" }];
    written.extend(options.names_references.then_some(*b"XR"));
    ReadOptions {
        purpose: Purpose::Mem {
            most_bases: options.parameters.longest_read(),
            keeps_comments: options.copies_comments,
        },
        records: RecordChoice { primary_only: true, ..RecordChoice::default() },
        tags: TagFilter { written, ..TagFilter::default() },
        ..ReadOptions::default()
    }
}

/// Which neighbours in one file are a pair.
#[derive(Clone, Copy, PartialEq)]
enum NeighbourRule {
    Single,
    /// None either, but no chunk ends after an odd number of reads, which may be between two mates.
    SingleInTwos,
    /// Those of one name, as with `bwa mem -p`.
    ByName,
    /// A first and a second mate, as collated BAM has them.
    ByRole,
}

enum ChunkSource {
    One(Box<Reader>, NeighbourRule),
    Two(Box<[Reader; 2]>),
}

/// The reads and bases of bwa's current batch so far, and the counts before it.
#[derive(Default)]
struct BatchProgress {
    batch_bases: i64,
    bases: i64,
    reads: u64,
    earlier_batches: u64,
    earlier_reads: u64,
}

pub struct Chunker {
    files: ChunkSource,
    shard: Shard,
    progress: BatchProgress,
}

impl BatchProgress {
    /// Counts reads, and tells whether the batch ends with them.
    fn add(&mut self, reads: u64, bases: usize) -> bool {
        self.reads += reads;
        self.bases += bases as i64;
        self.bases >= self.batch_bases && self.reads.is_multiple_of(2)
    }

    fn end_batch(&mut self) {
        self.earlier_reads += std::mem::take(&mut self.reads);
        self.earlier_batches += 1;
        self.bases = 0;
    }

    /// Fills `chunk` to about `size` from two files. Returns whether the batch has ended.
    fn take_pairs(&mut self, readers: &mut [Reader; 2], chunk: &mut ReadChunk, size: usize) -> Result<bool> {
        let names = format!("{} and {}", readers[0].name, readers[1].name);
        let mut has_ended = false;
        while !has_ended {
            let waiting = match [readers[0].refill()?, readers[1].refill()?] {
                [0, 0] => return Ok(true),
                [0, _] | [_, 0] => {
                    return Err(mates::uneven(readers, (self.earlier_reads + self.reads) as usize / 2)?);
                }
                [first, second] => first.min(second),
            };
            let mut filled = chunk.size();
            if filled >= size {
                break;
            }
            let sources = readers.each_ref().map(Reader::waiting);
            let mut pairs = 0;
            while pairs < waiting && filled < size && !has_ended {
                let pair = sources.map(|(batch, first)| batch.read(first + pairs));
                let number = (self.earlier_reads + self.reads) as usize / 2 + 1;
                mates::check_pair(&names, number, pair.each_ref(), MateOrder::AsFlagged)?;
                has_ended = self.add(2, pair[0].length + pair[1].length);
                filled += pair[0].length + pair[1].length + 2 * BASES_PER_READ;
                pairs += 1;
            }
            let start = chunk.reads.len();
            if start == 0 {
                chunk.reads.reserve_like(sources[0].0, 2 * pairs * size.div_ceil(filled));
            }
            let fragment = |first: usize| Fragment { reads: [first as u32, (first + pairs) as u32], number: 0 };
            chunk.fragments.extend((start..start + pairs).map(fragment));
            sources.into_iter().for_each(|(batch, first)| chunk.reads.extend_from(batch, first..first + pairs));
            readers.iter_mut().for_each(|reader| reader.advance(pairs));
        }
        Ok(has_ended)
    }

    /// The same from one file.
    fn take_reads(
        &mut self,
        reader: &mut Reader,
        rule: NeighbourRule,
        chunk: &mut ReadChunk,
        size: usize,
    ) -> Result<bool> {
        while reader.refill()? > 0 {
            let (batch, next) = reader.waiting();
            let read = batch.read(next);
            let place = chunk.reads.len() as u32;
            let is_full = chunk.size() >= size && (rule != NeighbourRule::SingleInTwos || place.is_multiple_of(2));
            let is_mate = |last: &&mut Fragment| match rule {
                NeighbourRule::Single | NeighbourRule::SingleInTwos => false,
                NeighbourRule::ByName => !last.is_pair() && chunk.reads.read(last.reads[0] as usize).name == read.name,
                NeighbourRule::ByRole => read.role == Role::SecondMate,
            };
            match chunk.fragments.last_mut().filter(is_mate) {
                Some(last) => last.reads[1] = place,
                None if is_full => return Ok(false),
                None => chunk.fragments.push(Fragment { reads: [place, NO_MATE], number: 0 }),
            }
            chunk.reads.extend_from(batch, next..next + 1);
            let is_batch_full = self.add(1, read.length);
            // After an odd number of single reads, `bwa mem -p` ends a batch between two mates. A pair from BAM stays whole.
            let has_ended = match read.role {
                Role::FirstMate => false,
                Role::SecondMate => self.bases >= self.batch_bases,
                _ => is_batch_full,
            };
            reader.advance(1);
            if has_ended {
                break;
            }
        }
        Ok(true)
    }
}

impl Chunker {
    pub fn new(machine: &Machine, input: LaneInput, mut reading: ReadOptions, options: &MemOptions) -> Result<Chunker> {
        let is_interleaved = matches!(input, LaneInput::Interleaved(_));
        let files = match input {
            LaneInput::Two(files) => {
                ChunkSource::Two(mates::mate_readers(machine, files, [reading.clone(), reading])?.into())
            }
            LaneInput::One(file) | LaneInput::Interleaved(file) | LaneInput::BamOfPairs(file) => {
                let pairing = match (file.is_bam, is_interleaved) {
                    (true, _) => NeighbourRule::ByRole,
                    (false, true) => NeighbourRule::ByName,
                    (false, false) if reading.is_bisulfite => NeighbourRule::SingleInTwos,
                    (false, false) => NeighbourRule::Single,
                };
                reading.collation = Some(Collation { pairs_unflagged: is_interleaved, singles_last: false });
                ChunkSource::One(Reader::new(file, reading, machine)?.into(), pairing)
            }
        };
        let progress = BatchProgress { batch_bases: options.batch_bases.into(), ..BatchProgress::default() };
        Ok(Chunker { files, shard: options.shard, progress })
    }

    /// The next chunk of the shard's batches, of about `size` bases at most.
    pub fn next(&mut self, size: usize) -> Result<Option<ReadChunk>> {
        // Equal parts leave no sliver at the end of a batch.
        let progress = &mut self.progress;
        let parts = (progress.batch_bases.max(1) as usize * 5 / 4).div_ceil(size);
        let size = if parts > 1 { progress.batch_bases as usize * 5 / 4 / parts } else { size };
        loop {
            let mut chunk = ReadChunk { earlier_reads: progress.earlier_reads, ..ReadChunk::default() };
            let is_wanted = progress.earlier_batches % u64::from(self.shard.count) == u64::from(self.shard.index);
            let is_single =
                matches!(self.files, ChunkSource::One(_, NeighbourRule::Single | NeighbourRule::SingleInTwos));
            let (has_ended, reader, files) = match &mut self.files {
                ChunkSource::Two(readers) => (progress.take_pairs(readers, &mut chunk, size)?, &readers[0], 2),
                ChunkSource::One(reader, rule) => (progress.take_reads(reader, *rule, &mut chunk, size)?, &**reader, 1),
            };
            if chunk.fragments.is_empty() {
                return Ok(None);
            }
            reader.monitor.expect(reader.expected_reads() * files / u64::from(self.shard.count));
            // Single reads do not depend on the rest of their batch.
            chunk.is_last_of_group = has_ended || is_single;
            if is_single {
                chunk.earlier_reads += progress.reads - chunk.reads.len() as u64;
            }
            if has_ended {
                reader.monitor.add(Count::Batches, is_wanted.into());
                progress.end_batch();
            }
            if is_wanted {
                return Ok(Some(chunk));
            }
        }
    }
}

/// Numbers the fragments of a group of chunks as bwa does: its single reads first, and then its pairs.
pub fn number_fragments(chunks: &mut [&mut ReadChunk]) {
    let mut next = chunks[0].earlier_reads;
    for pairs in [false, true] {
        next /= 1 + u64::from(pairs);
        let fragments = chunks.iter_mut().flat_map(|chunk| &mut chunk.fragments);
        for fragment in fragments.filter(|fragment| fragment.is_pair() == pairs) {
            fragment.number = next;
            next += 1;
        }
    }
}
