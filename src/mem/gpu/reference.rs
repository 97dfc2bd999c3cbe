//! What `mem` keeps on a GPU beside the FM-index: the packed bases, the contigs and the k-mer table.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::kernels::{KmerInterval, KmerTableView, ReferenceView, mem_seeds};
use crate::fm::gpu_index::GpuIndex;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::gpu::{Buffer, Grid, Stream, watchdog};

pub struct GpuReference {
    pub index: Arc<GpuIndex>,
    pub strands: ReferenceView,
    pub kmers: KmerTableView,
    _buffers: (Buffer<u8>, Buffer<i64>, Buffer<u8>, Buffer<KmerInterval>),
}

impl GpuReference {
    pub fn load(
        index: &Arc<GpuIndex>,
        annotations: &Annotations,
        alternates: &[bool],
        pac: &PacFile,
        kmer_length: usize,
    ) -> Result<GpuReference> {
        let mut stream = Stream::new(&index.gpu)?;
        let rows = index.gpu.allocate(1 << (2 * kmer_length))?;
        let kmers = KmerTableView { rows: rows.pointer(), length: kmer_length as u64 };
        for Range { start, end } in watchdog::launches(&index.gpu, rows.len() as u64, 2 * kmers.length) {
            mem_seeds::list_kmers(&stream, Grid::of_threads(end - start), index.ranks, kmers, start, end)?;
        }
        let starts = annotations.contigs.iter().map(|contig| contig.offset);
        let offsets = stream.buffer_of(&starts.chain([pac.length]).map(|offset| offset as i64).collect::<Vec<_>>())?;
        let alternates = stream.buffer_of(bytemuck::cast_slice(alternates))?;
        let bases = stream.buffer_of(&pac.bytes[..])?;
        let strands = ReferenceView {
            pac: bases.pointer(),
            offsets: offsets.pointer(),
            alternates: alternates.pointer(),
            length: pac.length as i64,
            contigs: alternates.len() as u64,
        };
        Ok(GpuReference { index: Arc::clone(index), strands, kmers, _buffers: (bases, offsets, alternates, rows) })
    }
}
