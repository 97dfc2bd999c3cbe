//! An FM-index on a GPU: its BWTs and its sampled suffix arrays, and the kernels that walk them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::rank::{self, RankBlock};
use crate::formats::bwa::reader::{BwtFile, SaFile};
use crate::gpu::{Buffer, Gpu, Pointer, Stream, kernel_module, shared_struct, watchdog};
use crate::sufsort::TextView;

shared_struct! {
    #[derive(Default)]
    pub struct RanksView = "FmIndex" {
        blocks: [Pointer<RankBlock>; 2],
        primary: [u64; 2],
        bases: Pointer<u64>,
        superblocks: u64,
        pub rows: u64,
    }

    #[derive(Default)]
    pub struct SamplesView = "Samples" {
        values: Pointer<u8>,
        interval_bits: u64,
        wide: u64,
    }
}

kernel_module! {
    pub mod locate = "fm/locate" {
        const "MAX_SUPERBLOCKS" = rank::superblocks(crate::seq::packed::MAX_LENGTH);
        fn locate_rows(index: RanksView, forward: SamplesView, reverse: SamplesView, rows: Pointer<u64>, count: u64);
        fn check_walks(index: RanksView, samples: SamplesView, text: TextView, first: u64, last: u64, first_bad: Pointer<u64>);
    }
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
    /// Cuts so many walks to a sampled row into launches that a watchdog allows. A walk's mean length is the interval.
    pub fn launches_of_walks(&self, walks: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        watchdog::launches(&self.gpu, walks, 1 << self.samples[0].interval_bits.max(self.samples[1].interval_bits))
    }

    pub fn load(gpu: &Arc<Gpu>, bwts: &[BwtFile], samples: &[SaFile]) -> Result<GpuIndex> {
        let mut stream = Stream::new(gpu)?;
        let bases = stream.buffer_of(&bwts.iter().flat_map(rank::bases).collect::<Vec<_>>())?;
        let mut ranks = RanksView {
            bases: bases.pointer().cast(),
            superblocks: bases.len() as u64,
            rows: bwts[0].header.length() + 1,
            ..RanksView::default()
        };
        let mut blocks = Vec::new();
        let mut values = Vec::new();
        let mut views = [SamplesView::default(); 2];
        for (which, file) in bwts.iter().enumerate() {
            let buffer = gpu.allocate(rank::block_count(file))?;
            stream.upload_with(&buffer, 0..buffer.len(), |first, staged| rank::convert(file, first, staged))?;
            ranks.blocks[which] = buffer.pointer();
            ranks.primary[which] = file.header.primary;
            blocks.push(buffer);
        }
        for (view, file) in views.iter_mut().zip(samples) {
            let buffer = stream.buffer_of(file.values())?;
            *view = SamplesView {
                values: buffer.pointer(),
                interval_bits: file.interval.ilog2().into(),
                wide: u64::from(file.dialect.width() == 8),
            };
            values.push(buffer);
        }
        Ok(GpuIndex { gpu: Arc::clone(gpu), ranks, samples: views, _blocks: blocks, _bases: bases, _samples: values })
    }
}
