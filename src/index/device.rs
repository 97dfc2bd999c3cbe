//! An index's BWTs and samples, loaded on the host or on a GPU.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::files::{BwtFile, SaFile};
use super::rank::{RankBlock, Ranks};
use crate::gpu::{Buffer, Gpu, Pointer, Stream};
use crate::machine::Machine;

/// `FmIndex` in kernels/fm_index.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RanksView {
    blocks: [Pointer; 2],
    primary: [u64; 2],
    bases: Pointer,
    superblocks: u64,
    pub rows: u64,
}

/// `Samples` in kernels/locate.cu.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SamplesView {
    values: Pointer,
    interval_bits: u64,
    wide: u64,
}

pub struct GpuIndex {
    pub gpu: Arc<Gpu>,
    pub ranks: RanksView,
    pub samples: [SamplesView; 2],
    _blocks: Vec<Buffer<RankBlock>>,
    _bases: Buffer<[u64; 4]>,
    _samples: Vec<Buffer<u8>>,
}

impl GpuIndex {
    /// Fails with `OutOfMemory` unless `working` bytes are left over.
    pub fn load(gpu: &Arc<Gpu>, bwts: &[BwtFile], samples: &[SaFile], working: u64) -> Result<GpuIndex> {
        gpu.require(
            Ranks::bytes_for(bwts) + samples.iter().map(|file| file.values().len() as u64).sum::<u64>() + working,
        )?;
        let mut stream = Stream::new(gpu)?;
        let bases = stream.buffer_of(&bwts.iter().flat_map(BwtFile::bases).collect::<Vec<_>>())?;
        let mut ranks = RanksView {
            bases: bases.pointer(),
            superblocks: bases.len() as u64,
            rows: bwts[0].header.length() + 1,
            ..RanksView::default()
        };
        let mut blocks = Vec::new();
        let mut values = Vec::new();
        let mut views = [SamplesView::default(); 2];
        for (which, file) in bwts.iter().enumerate() {
            let buffer = gpu.allocate(file.block_count())?;
            stream.upload_with(&buffer, 0..buffer.len(), |first, piece| file.convert(first, piece))?;
            ranks.blocks[which] = buffer.pointer();
            ranks.primary[which] = file.header.primary;
            blocks.push(buffer);
        }
        for (view, file) in views.iter_mut().zip(samples) {
            let buffer = stream.buffer_of(file.values())?;
            *view = SamplesView {
                values: buffer.pointer(),
                interval_bits: file.interval.ilog2().into(),
                wide: u64::from(file.format.width() == 8),
            };
            values.push(buffer);
        }
        Ok(GpuIndex { gpu: Arc::clone(gpu), ranks, samples: views, _blocks: blocks, _bases: bases, _samples: values })
    }
}

/// Loads BWTs into host memory, if the budget has room for them and for `working` bytes more.
pub fn load_on_host(machine: &Machine, bwts: &[BwtFile], working: u64) -> Result<Arc<[Ranks]>> {
    machine.require_host(Ranks::bytes_for(bwts) + working)?;
    machine.monitor.time("load_index", || bwts.iter().map(Ranks::load).collect())
}
