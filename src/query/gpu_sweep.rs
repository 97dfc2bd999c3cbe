//! A sweep's probes and seed tables on a GPU, and the launches for one part of the text; see kernels/query/sweep.cu.
//!
//! The text is uploaded part by part, so the memory does not depend on the reference's length. A part gives all of its sites or
//! none, so that it can be swept again, in halves or by the CPU.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::probes::{Lacking, Probe, ProbeSet, StrandView, Window};
use super::rules::MAX_MISMATCHES;
use super::seeds::{GuideSeed, SeedTable};
use super::sites::PackedSite;
use super::sweep_limits::SweepLimits;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::gpu::watchdog::{Deadline, KernelClock};
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream, kernel_module, shared_struct};

const MOST_SEEDS: usize = MAX_MISMATCHES as usize + 1;
/// The places that one warp takes.
const TILE: u64 = 1024;
/// The most sites of one part.
const MOST_SITES: usize = 1 << 24;

shared_struct! {
    struct WordPair = "ulonglong2" {
        x: u64,
        y: u64,
    }

    #[derive(Pod, Zeroable)]
    struct GpuProbe = "Probe" {
        head: [u64; 4],
        pattern: u32,
        span: u32,
        tail: u32,
        first_sibling: u32,
        end_sibling: u32,
        bulge_size: i32,
        bulge_offset: u32,
        is_flipped: u32,
    }

    struct GpuProbeSet = "ProbeSet" {
        probes: Pointer<GpuProbe>,
        tails: Pointer<[u64; 4]>,
        pam: Pointer<[u64; 4]>,
        pam_length: u32,
        most: u32,
    }

    struct GpuSeedTable = "SeedTable" {
        starts: Pointer<u32>,
        entries: Pointer<u32>,
        probes: Pointer<u32>,
        seeds: [GuideSeed; MOST_SEEDS],
        number: u32,
        checked: u32,
    }

    struct GpuStrandView = "StrandView" {
        words: Pointer<WordPair>,
        first: u64,
        length: u32,
        is_reverse: u16,
        is_backward: u16,
    }

    struct Flaws = "Flaws" {
        ranges: Pointer<WordPair>,
        count: u64,
    }

    struct SiteSink = "SiteSink" {
        first_start: u64,
        end_start: u64,
        contig_ends: Flaws,
        holes: Flaws,
        counts: Pointer<u64>,
        sites: Pointer<WordPair>,
        room: u64,
        outcome: Pointer<u64>,
    }
}

kernel_module! {
    mod kernels = "query/sweep" {
        const "CHECKED_BASES" = crate::query::seeds::CHECKED_BASES;
        const "PATTERN_BITS" = crate::query::sites::PATTERN_BITS;
        const "TILE" = TILE;
        fn fill_view(packed: Pointer<u8>, view: GpuStrandView, words: u32);
        fn sweep_view(set: GpuProbeSet, table: GpuSeedTable, view: GpuStrandView, sink: SiteSink, deadline: Deadline);
    }
}

impl GpuProbe {
    fn of(probe: &Probe) -> GpuProbe {
        GpuProbe {
            head: probe.head.0,
            pattern: probe.pattern,
            span: probe.span,
            tail: probe.tail,
            first_sibling: probe.siblings.start,
            end_sibling: probe.siblings.end,
            bulge_size: probe.bulge.size.into(),
            bulge_offset: probe.bulge.offset.into(),
            is_flipped: probe.is_flipped.into(),
        }
    }
}

/// A new buffer of `items`, of which the host makes no copy.
fn buffer_from<T: Pod>(stream: &mut Stream, mut items: impl ExactSizeIterator<Item = T>) -> Result<Buffer<T>> {
    let buffer = stream.gpu.allocate(items.len())?;
    stream.upload_with(&buffer, 0..buffer.len(), |_, piece| {
        piece.iter_mut().zip(&mut items).for_each(|(place, item)| *place = item);
        Ok(())
    })?;
    Ok(buffer)
}

/// What a sweep looks for, and in which text.
#[derive(Clone, Copy)]
pub struct SweepInput<'a> {
    pub set: &'a ProbeSet,
    pub tables: &'a [SeedTable],
    pub mismatches: u32,
    pub pac: &'a PacFile,
    pub annotations: &'a Annotations,
}

pub struct GpuSweep<'a> {
    input: SweepInput<'a>,
    /// The most starts in a part.
    pub most_starts: u64,
    stream: Stream,
    clock: KernelClock,
    probes: Buffer<GpuProbe>,
    tails: Buffer<[u64; 4]>,
    pam: Buffer<[u64; 4]>,
    /// The starts, the entries and the probes of each table.
    tables: Vec<[Buffer<u32>; 3]>,
    /// The contigs' ends, and the holes.
    flaws: [Buffer<[u64; 2]>; 2],
    packed: Buffer<u8>,
    view: Buffer<Window>,
    counts: Buffer<u64>,
    sites: Buffer<PackedSite>,
    outcome: Buffer<u64>,
}

impl<'a> GpuSweep<'a> {
    /// The GPU memory of a reference's contigs and holes.
    pub fn bytes_for(annotations: &Annotations) -> u64 {
        ((annotations.contigs.len() + annotations.holes.len()) * size_of::<WordPair>()) as u64
    }

    /// For a sweep that makes so many `counts`, or that lists its sites if there are none.
    pub fn load(gpu: &Arc<Gpu>, input: SweepInput<'a>, limits: SweepLimits, counts: usize) -> Result<Self> {
        let SweepInput { set, annotations: Annotations { contigs, holes, .. }, .. } = input;
        let mut stream = Stream::new(gpu)?;
        let probes = buffer_from(&mut stream, set.probes.iter().map(GpuProbe::of))?;
        let mut upload = |words: &[Lacking]| buffer_from(&mut stream, words.iter().map(|lacking| lacking.0));
        let (tails, pam) = (upload(&set.tails)?, upload(&set.pam)?);
        let mut tables = Vec::new();
        for SeedTable { starts, entries, probes, .. } in input.tables {
            tables.push([stream.buffer_of(starts)?, stream.buffer_of(entries)?, stream.buffer_of(probes)?]);
        }
        let flaws = [
            buffer_from(&mut stream, contigs.iter().map(|contig| [contig.end(); 2]))?,
            buffer_from(&mut stream, holes.iter().map(|hole| [hole.offset, hole.end()]))?,
        ];
        let counts = gpu.allocate(counts)?;
        // A start takes two bits as it is packed and two in the view. So the text gets a quarter of the rest, and the sites half.
        let rest = gpu.available()?;
        let most_starts = limits.gpu_starts.min(input.pac.length).min(rest / 2).max(1);
        let most_sites = limits.sites.min(MOST_SITES).min(rest as usize / 2 / size_of::<PackedSite>());
        let words = (most_starts as usize + set.longest_site) / 64 + 2;
        Ok(GpuSweep {
            input,
            most_starts,
            stream,
            clock: KernelClock::new(gpu)?,
            probes,
            tails,
            pam,
            tables,
            flaws,
            packed: gpu.allocate(words * size_of::<Window>())?,
            view: gpu.allocate(words + StrandView::padding(set.longest_site))?,
            sites: gpu.allocate(if counts.len() == 0 { most_sites } else { 0 })?,
            counts,
            outcome: gpu.allocate(2)?,
        })
    }

    fn table(&self, number: usize) -> GpuSeedTable {
        let SeedTable { seed, earlier, checked, .. } = &self.input.tables[number];
        let [starts, entries, probes] = self.tables[number].each_ref().map(Buffer::pointer);
        let seeds = std::array::from_fn(|place| *earlier.get(place).unwrap_or(seed));
        GpuSeedTable { starts, entries, probes, seeds, number: earlier.len() as u32, checked: *checked }
    }

    /// Sweeps a part, and gives the number of sites that it listed. `None` if they did not fit, or if the time ran out.
    fn sweep(&mut self, starts: &Range<u64>) -> Result<Option<usize>> {
        let SweepInput { set, pac, mismatches, .. } = self.input;
        let positions = StrandView::positions_for(starts, set.longest_site);
        let length = positions.end - positions.start;
        let bytes = &pac.bytes[positions.start as usize / 4..pac.bytes.len().min(positions.end as usize / 4)];
        self.stream.upload_large(&self.packed, 0, bytes)?;
        let stream = &self.stream;
        stream.fill(&self.packed, bytes.len()..length as usize / 4, 0)?;
        stream.fill(&self.counts, 0..self.counts.len(), 0)?;
        stream.fill(&self.outcome, 0..2, 0)?;
        self.clock.restart(stream)?;

        let [contig_ends, holes] =
            self.flaws.each_ref().map(|ranges| Flaws { ranges: ranges.pointer().cast(), count: ranges.len() as u64 });
        let sink = SiteSink {
            first_start: starts.start,
            end_start: starts.end,
            contig_ends,
            holes,
            counts: if self.counts.len() == 0 { Pointer::default() } else { self.counts.pointer() },
            sites: self.sites.pointer().cast(),
            room: self.sites.len() as u64,
            outcome: self.outcome.pointer(),
        };
        let probes = GpuProbeSet {
            probes: self.probes.pointer(),
            tails: self.tails.pointer(),
            pam: self.pam.pointer(),
            pam_length: set.pam.len() as u32,
            most: mismatches,
        };
        let words = length / 64 + StrandView::padding(set.longest_site) as u64;
        for &reverse in set.strands {
            let view = GpuStrandView {
                words: self.view.pointer().cast(),
                first: positions.start,
                length: length as u32,
                is_reverse: reverse.into(),
                is_backward: StrandView::reads_backward(reverse, set.side).into(),
            };
            kernels::fill_view(stream, Grid::of_threads(words), self.packed.pointer(), view, words as u32)?;
            // A launch for each table leaves the whole cache to it.
            for number in 0..self.tables.len() {
                let grid = Grid::of_warps(length.div_ceil(TILE));
                kernels::sweep_view(stream, grid, probes, self.table(number), view, sink, self.clock.deadline())?;
            }
        }
        let outcome = self.stream.download(&self.outcome, 0..2)?;
        let (sites, is_late) = (outcome[0] as usize, outcome[1] != 0);
        Ok((!is_late && sites <= self.sites.len()).then_some(sites))
    }

    /// The counts of the sites that start in `starts`. `None` if the part was too much for the GPU.
    pub fn counts(&mut self, starts: &Range<u64>) -> Result<Option<Vec<u64>>> {
        self.sweep(starts)?.map(|_| self.stream.download(&self.counts, 0..self.counts.len())).transpose()
    }

    /// The number of those sites, or `None` likewise. If they fit, they are at the start of `room`, in any order.
    pub fn sites(&mut self, starts: &Range<u64>, mut room: &mut [PackedSite]) -> Result<Option<usize>> {
        const SITES_PER_COPY: usize = 1 << 15;
        let count = self.sweep(starts)?;
        if let Some(count) = count.filter(|&count| count <= room.len()) {
            self.stream.download_with(&self.sites, 0..count, |piece| {
                let place = room.split_off_mut(..piece.len()).expect("they fit");
                // Touching fresh memory takes longer than the transfer, so the cores share it.
                let copies = place.par_chunks_mut(SITES_PER_COPY).zip(piece.par_chunks(SITES_PER_COPY));
                copies.for_each(|(to, from)| to.copy_from_slice(from));
            })?;
        }
        Ok(count)
    }
}
