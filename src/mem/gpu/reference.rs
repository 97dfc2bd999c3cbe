//! What a GPU holds of the reference beside its BWT: the bases, the contigs and the table of words.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::kernels::{Strands, WordRows, Words, mem_seeds};
use crate::fm::gpu_index::GpuIndex;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::gpu::{Buffer, Grid, Stream, watchdog};

pub struct GpuReference {
    pub index: Arc<GpuIndex>,
    pub strands: Strands,
    pub words: Words,
    _buffers: (Buffer<u8>, Buffer<i64>, Buffer<u8>, Buffer<WordRows>),
}

impl GpuReference {
    pub fn load(
        index: &Arc<GpuIndex>,
        annotations: &Annotations,
        alternates: &[bool],
        pac: &PacFile,
        word_length: usize,
    ) -> Result<GpuReference> {
        let mut stream = Stream::new(&index.gpu)?;
        let rows = index.gpu.allocate(1 << (2 * word_length))?;
        let words = Words { rows: rows.pointer(), length: word_length as u64 };
        for Range { start, end } in watchdog::launches(&index.gpu, rows.len() as u64, 2 * words.length) {
            mem_seeds::list_words(&stream, Grid::of_threads(end - start), index.ranks, words, start, end)?;
        }
        let starts = annotations.contigs.iter().map(|contig| contig.offset);
        let offsets = stream.buffer_of(&starts.chain([pac.length]).map(|offset| offset as i64).collect::<Vec<_>>())?;
        let alternates = stream.buffer_of(bytemuck::cast_slice(alternates))?;
        let bases = stream.buffer_of(&pac.bytes[..])?;
        let strands = Strands {
            pac: bases.pointer(),
            offsets: offsets.pointer(),
            alternates: alternates.pointer(),
            length: pac.length as i64,
            contigs: alternates.len() as u64,
        };
        Ok(GpuReference { index: Arc::clone(index), strands, words, _buffers: (bases, offsets, alternates, rows) })
    }
}
