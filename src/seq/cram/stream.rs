//! Plans the memory for a CRAM file, and decodes its containers on several cores.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::bases::{HeaderContig, InputBases};
use super::containers::{Container, ContainerReader};
use super::decoder::CramDecoder;
use crate::machine::Machine;
use crate::seq::bam::says_sorted_by_position;
use crate::seq::chunks::{ChunkReader, Summary};
use crate::seq::local_reference::ReferenceLoader;
use crate::support::budget::{Budget, Kept, PARSING_CORES};
use crate::support::lock;
use crate::support::memory::MIB;
use crate::support::pipeline::{Pool, TryIter, flatten, generate, map_on_some_cores};

/// Enough to decode a container of 10,000 short reads, which is what samtools and Picard write. More is taken for larger ones.
const USUAL_CONTAINER_BYTES: u64 = 16 * MIB;
/// htslib's parsed header, its list of the reference's contigs and the virtual index, for each byte of the header's text.
const BYTES_PER_HEADER_BYTE: u64 = 16;
/// htslib loads a whole contig for a slice of several contigs, or one that covers half of it. It holds up to three such.
const HELD_CONTIGS: usize = 3;
/// The most bases that a container covers and still counts as narrow.
const NARROW_SPAN: u64 = 1 << 21;

struct DecodingMemory {
    host: Arc<Budget>,
    kept: Mutex<Kept>,
    cores: usize,
    /// For the headers and the reference.
    fixed_bytes: u64,
}

impl DecodingMemory {
    /// Reserves room for as many containers of that size as are in flight.
    fn reserve(&self, container_bytes: u64) {
        lock(&self.kept).raise_to(self.fixed_bytes + (self.cores as u64 + 2) * container_bytes);
    }
}

struct ContainerDecoding {
    decoders: Pool<CramDecoder>,
    /// In a sorted file, one decoder takes all containers that may need long contigs whole, which bounds their memory.
    for_wide: Pool<CramDecoder>,
    bases: Arc<InputBases>,
    summary: Arc<Mutex<Summary>>,
    memory: DecodingMemory,
}

impl ContainerDecoding {
    fn decode(&self, container: Container) -> Result<Vec<Vec<u8>>> {
        let Container { contig, first_record, .. } = container;
        let stored = container.bytes.len() as u64;
        let is_wide = contig < -1 || (contig >= 0 && container.span > NARROW_SPAN);
        let pool = if is_wide && self.for_wide.size > 0 { &self.for_wide } else { &self.decoders };
        let chunks = pool.with(|decoder| decoder.decode(container, self.memory.host.chunk_bytes()));
        self.bases.check()?;
        let chunks = chunks.ok_or_else(|| self.bases.undecodable(contig));
        let chunks = chunks.with_context(|| format!("after record {}", first_record - 1))?;
        let decoded = &mut lock(&self.summary).decoded;
        *decoded = [decoded[0] + stored, decoded[1] + chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>()];
        Ok(chunks)
    }
}

fn bam_header(text: &[u8], contigs: &[HeaderContig]) -> Vec<u8> {
    let mut bytes = [b"BAM\x01", &(text.len() as u32).to_le_bytes(), text].concat();
    bytes.extend((contigs.len() as u32).to_le_bytes());
    for HeaderContig { name, length, .. } in contigs {
        bytes.extend((name.len() as u32 + 1).to_le_bytes());
        bytes.extend(name.iter().chain(&[0]).chain(&(*length as u32).to_le_bytes()));
    }
    bytes
}

/// The most memory that htslib's copies of the reference take, at a byte for each base.
fn reference_bytes(bases: &InputBases, is_sorted: bool, cores: usize) -> u64 {
    let mut lengths = bases.available_lengths();
    lengths.sort_unstable_by(|one, other| other.cmp(one));
    let whole: u64 = lengths.iter().sum();
    let for_narrow = whole.min((2 * HELD_CONTIGS as u64 + 1) * NARROW_SPAN);
    if is_sorted { lengths.iter().take(HELD_CONTIGS).sum::<u64>() + cores as u64 * for_narrow } else { whole }
}

/// htslib shrinks each slice's buffers in place. In glibc's heap that leaves holes, which add up to more than the budget allows.
/// A fixed threshold keeps such buffers out of the heap.
fn map_large_allocations() {
    // SAFETY: the call takes the allocator's lock, and only changes where later allocations go.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Decoders that have their reference, and the one for wide containers if the file is sorted.
fn with_bases(
    mut decoders: Vec<CramDecoder>,
    bases: &Arc<InputBases>,
    is_sorted: bool,
) -> Result<[Vec<CramDecoder>; 2]> {
    if is_sorted {
        decoders.iter_mut().try_for_each(|decoder| decoder.use_bases(bases))?;
    } else {
        // Any container may then need any contig.
        decoders[0].use_bases(bases)?;
        CramDecoder::share_bases(&mut decoders);
    }
    let for_wide = decoders.split_off(decoders.len() - usize::from(is_sorted));
    Ok([decoders, for_wide])
}

/// The chunks of the CRAM file that is called `name`, as those of uncompressed BAM. The memory is reserved at once, but no
/// record is decoded before the header's chunk has been taken.
pub fn as_bam(
    chunks: TryIter<Vec<u8>>,
    name: &str,
    loader: &ReferenceLoader,
    machine: &Machine,
    summary: Arc<Mutex<Summary>>,
) -> Result<TryIter<Vec<u8>>> {
    let (mut containers, start) = ContainerReader::open(ChunkReader::new(chunks))?;
    let host = Arc::clone(&machine.host);
    let cores = rayon::current_num_threads().min(PARSING_CORES);
    let header_bytes = (cores as u64 + 2) * BYTES_PER_HEADER_BYTE * start.plain_bytes;
    let kept = Mutex::new(host.keep(header_bytes));
    // For a small header the job's next check will do, and it can name the whole need.
    if header_bytes > USUAL_CONTAINER_BYTES {
        host.require(0)?;
    }
    let mut decoders = vec![CramDecoder::new(&start.bytes, name)?];
    let bases = Arc::new(InputBases::new(decoders[0].contigs()?, loader)?);
    let text = decoders[0].header_text();
    let is_sorted = text.split(|&byte| byte == b'\n').next().is_some_and(says_sorted_by_position);
    let header = bam_header(text, bases.contigs());
    let memory =
        DecodingMemory { host, kept, cores, fixed_bytes: header_bytes + reference_bytes(&bases, is_sorted, cores) };
    memory.reserve(USUAL_CONTAINER_BYTES);

    let (name, stop) = (name.to_owned(), machine.monitor.stop.clone());
    let start_decoding = move || {
        memory.host.require(0)?;
        map_large_allocations();
        for _ in 1..cores + usize::from(is_sorted) {
            decoders.push(CramDecoder::new(&start.bytes, &name)?);
        }
        let [decoders, for_wide] = with_bases(decoders, &bases, is_sorted)?.map(Pool::new);
        let decoding = Arc::new(ContainerDecoding { decoders, for_wide, bases, summary, memory });
        let planning = Arc::clone(&decoding);
        let containers = generate(move || {
            stop.check()?;
            let container = containers.next()?;
            planning.memory.reserve(container.as_ref().map_or(0, Container::decoding_bytes));
            planning.memory.host.require(0).map(|()| container)
        });
        let decode = move |container| Ok(decoding.decode(container)?.into_iter().map(Ok));
        Ok(flatten(map_on_some_cores(containers, cores, decode)))
    };
    Ok(Box::new([Ok(header)].into_iter().chain(flatten(Box::new(std::iter::once_with(start_decoding))))))
}
