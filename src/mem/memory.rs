//! The host memory of the chunks that a run holds. What the cores need while they work on one is in cores.rs.
//!
//! A group is the chunks that share an insert-size estimate: a whole batch of pairs, or one chunk of single reads. One
//! group is finished while the next is gathered, and further chunks are in the stages of the pipeline.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};

use super::alignment::{Alignment, Pairing};
use super::chunk::{BASES_PER_READ, Fragment, Lists, ReadChunk, Span};
use super::cores::CORE_BYTES;
use super::cpu::usual_long_read_bytes;
use super::options::{MemParameters, switch};
use super::region::Region;
use crate::support::budget::{Budget, Kept};
use crate::support::lock;
use crate::support::pipeline::{TryIter, generate};

/// The least and the most bases in a chunk.
const CHUNK_BASES: [usize; 2] = [100_000, 25_200_000];
/// In the stages of the pipeline and between them, beside those of the two groups.
const CHUNKS_IN_FLIGHT: u64 = 20;

/// Until a read's regions are known, it is planned with so many results for every 150 bases. That is more than human
/// reads have.
const USUAL_BASES: u64 = 150 + BASES_PER_READ as u64;
const USUAL_REGIONS: u64 = 16;
const USUAL_ALIGNMENTS: u64 = 4;
const OPERATIONS_PER_ALIGNMENT: u64 = 4;
/// A read's bases and qualities, a name of up to 100 bytes, and the record of where these lie.
const USUAL_READ_BYTES: u64 = 2 * 150 + 100 + 40;
/// A long read exists beside its chunk as text and as a parsed read, with bases and qualities each time. Its record is
/// made from its codes, its qualities and the reference's codes and letters, and is then a block and its encoding.
const LONG_READ_BYTES_PER_BASE: u64 = 2 * 2 + 5 + 2 * 2;

/// The lists that the stages leave for so many reads.
fn results_bytes(reads: u64, regions: u64, alignments: u64) -> u64 {
    let each_read = size_of::<Fragment>() + 2 * size_of::<Span>() + size_of::<Pairing>();
    let each_alignment = size_of::<Alignment>() as u64 + OPERATIONS_PER_ALIGNMENT * size_of::<u32>() as u64;
    reads * each_read as u64 + regions * size_of::<Region>() as u64 + alignments * each_alignment
}

fn usual_results_bytes(bases: u64) -> u64 {
    bases * results_bytes(1, USUAL_REGIONS, USUAL_ALIGNMENTS) / USUAL_BASES
}

fn usual_chunk_bytes(bases: usize) -> u64 {
    usual_results_bytes(bases as u64) + bases as u64 * USUAL_READ_BYTES / USUAL_BASES
}

/// What a group of chunks needs.
#[derive(Clone, Copy, Default)]
pub struct GroupSize {
    bytes: u64,
    longest_read: usize,
}

impl GroupSize {
    /// Adds a chunk whose regions are not known yet.
    fn add_planned(&mut self, chunk: &ReadChunk) {
        self.add(chunk, 0);
    }

    /// Adds a chunk with its regions.
    pub fn add_found(&mut self, parameters: &MemParameters, chunk: &ReadChunk, regions: &Lists<Region>) {
        // A read's alignments are one region and those in its XA tag, or with -a any of them.
        let most = if parameters.has(switch::ALL_RECORDS) { u32::MAX } else { 1 + parameters.max_xa_hits[0] as u32 };
        let alignments = regions.spans.iter().map(|span| u64::from(span.length.min(most))).sum();
        // Regions that wait on a GPU count too, because the CPU may need them.
        let listed = regions.spans.iter().map(|span| u64::from(span.length)).sum::<u64>();
        self.add(chunk, results_bytes(chunk.reads.len() as u64, listed.max(regions.items.len() as u64), alignments));
    }

    fn add(&mut self, chunk: &ReadChunk, results_bytes: u64) {
        let reads = chunk.reads.len();
        self.bytes += chunk.unconverted.len() as u64;
        self.bytes +=
            chunk.reads.bytes_of(0..reads) as u64 + results_bytes.max(usual_results_bytes(chunk.size() as u64));
        self.longest_read = (0..reads as u32).map(|read| chunk.codes(read).len()).fold(self.longest_read, usize::max);
    }

    /// The memory of a run with such groups.
    fn run_bytes(self, chunk_bases: usize) -> u64 {
        let groups = 2 * (self.bytes + self.longest_read as u64 * LONG_READ_BYTES_PER_BASE);
        groups + CHUNKS_IN_FLIGHT * usual_chunk_bytes(chunk_bases)
    }

    /// The error for a run that has `kept` bytes so far.
    fn refusal(self, host: &Budget, parameters: &MemParameters, kept: u64) -> anyhow::Error {
        // Later groups may have longer names, or more regions.
        let larger = GroupSize { bytes: self.bytes + self.bytes / 4, ..self };
        let on_a_core = usual_long_read_bytes(parameters, self.longest_read).saturating_sub(CORE_BYTES);
        let bytes = larger.run_bytes(CHUNK_BASES[0]) + on_a_core;
        // A larger budget also has larger chunks in flight, which take a fifth of the room.
        let refusal = host.refusal((bytes + bytes / 4).saturating_sub(kept));
        match self.longest_read > CHUNK_BASES[0] {
            true => anyhow!("cannot align a read of {} bases: {refusal}", self.longest_read),
            false => anyhow!("{refusal}, or lower -K"),
        }
    }

    /// Adds the rest of the group from `chunks`, so that a refusal names enough for all of it.
    fn with_rest(mut self, chunks: impl Iterator<Item = Result<ReadChunk>>) -> Result<GroupSize> {
        for chunk in chunks {
            let chunk = chunk?;
            self.add_planned(&chunk);
            if chunk.is_last_of_group {
                break;
            }
        }
        Ok(self)
    }
}

/// What any run needs, whatever its reads.
pub fn least_bytes() -> u64 {
    GroupSize::default().run_bytes(CHUNK_BASES[0])
}

/// The bases in a chunk, such that the chunks in flight take at most a fifth of the room. If not even the smallest fit,
/// this measures the first group with `next_chunk` and refuses, before the index is loaded.
pub fn chunk_bases(
    host: &Budget,
    parameters: &MemParameters,
    mut next_chunk: impl FnMut(usize) -> Result<Option<ReadChunk>>,
) -> Result<usize> {
    if !host.fits(least_bytes()) {
        let chunks = std::iter::from_fn(|| next_chunk(CHUNK_BASES[0]).transpose());
        return Err(GroupSize::default().with_rest(chunks)?.refusal(host, parameters, 0));
    }
    let fitting = host.room() / 5 / least_bytes().div_ceil(CHUNK_BASES[0] as u64);
    Ok((fitting as usize).clamp(CHUNK_BASES[0], CHUNK_BASES[1]))
}

/// Sets the memory of a run's chunks aside, as much as its largest group so far needs.
pub struct RunMemory {
    host: Arc<Budget>,
    parameters: MemParameters,
    chunk_bases: usize,
    kept: Mutex<(u64, Kept)>,
}

/// Travels with a chunk, and keeps the run's memory set aside until the last chunk is printed.
struct Ticket {
    _memory: Arc<RunMemory>,
    /// Dropping this lets the next oversize chunk into the pipeline.
    _turn: Option<Sender<()>>,
}

impl RunMemory {
    pub fn new(host: &Arc<Budget>, parameters: MemParameters, chunk_bases: usize) -> Arc<RunMemory> {
        Arc::new(RunMemory { host: Arc::clone(host), parameters, chunk_bases, kept: (0, host.keep(0)).into() })
    }

    /// Whether the budget has room for groups of this size. If so, it is set aside.
    pub fn fits(&self, group: GroupSize) -> bool {
        let (kept_bytes, kept) = &mut *lock(&self.kept);
        let bytes = group.run_bytes(self.chunk_bases);
        if bytes > *kept_bytes {
            // The loan waits until the cores have given back what they borrowed of this memory.
            let mut loan = self.host.lend(0);
            if !loan.grow(bytes - *kept_bytes) {
                return false;
            }
            kept.raise_to(bytes);
            *kept_bytes = bytes;
        }
        true
    }

    pub fn refusal(&self, group: GroupSize) -> anyhow::Error {
        group.refusal(&self.host, &self.parameters, lock(&self.kept).0)
    }

    /// Lets `chunks` into the pipeline as their memory is set aside.
    ///
    /// A long read makes its chunk larger than those in flight are planned to be. Such an oversize chunk is counted as
    /// a group, so it waits until the one before it has left the pipeline.
    pub fn admit(self: &Arc<Self>, mut chunks: TryIter<ReadChunk>) -> TryIter<ReadChunk> {
        let memory = Arc::clone(self);
        let mut group = GroupSize::default();
        let mut is_oversize = false;
        let mut previous: Option<Receiver<()>> = None;
        generate(move || {
            let Some(mut chunk) = chunks.next().transpose()? else { return Ok(None) };
            group.add_planned(&chunk);
            if !memory.fits(group) {
                let whole = if chunk.is_last_of_group { group } else { group.with_rest(&mut chunks)? };
                return Err(memory.refusal(whole));
            }
            is_oversize |= chunk.size() > memory.chunk_bases + memory.chunk_bases / 4;
            let mut turn = None;
            // Waiting for an earlier chunk of the same group would never end, so only a group's last chunk takes turns.
            if chunk.is_last_of_group {
                group = GroupSize::default();
                if std::mem::take(&mut is_oversize) {
                    let (sender, receiver) = channel();
                    previous.replace(receiver).inspect(|previous| _ = previous.recv());
                    turn = Some(sender);
                }
            }
            chunk.reservation = Some(Box::new(Ticket { _memory: Arc::clone(&memory), _turn: turn }));
            Ok(Some(chunk))
        })
    }
}
