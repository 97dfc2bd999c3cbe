//! A difference cover on the GPU.

use anyhow::Result;

use super::kernels::CoverView;
use crate::gpu::{Buffer, Stream};
use crate::sufsort::cover::Cover;
use crate::sufsort::gap_fills::GapFill;

pub struct GpuCover {
    pub view: CoverView,
    pub ranks: Buffer<u32>,
    _tables: ([Buffer<u32>; 3], Buffer<GapFill>),
}

impl GpuCover {
    /// Uploads the tables, and leaves room for the ranks of `samples`.
    pub fn new(stream: &mut Stream, period: u64, samples: u64, gap_fills: &[GapFill]) -> Result<GpuCover> {
        let cover = Cover::new(period);
        let tables = [
            stream.buffer_of(&cover.meeting_residues)?,
            stream.buffer_of(&cover.ordinals)?,
            stream.buffer_of(&cover.members)?,
        ];
        let ranks = stream.gpu.allocate(samples as usize)?;
        let gap_fills = stream.buffer_of(gap_fills)?;
        let [meeting_residues, ordinals, members] = tables.each_ref().map(Buffer::pointer);
        let view = CoverView {
            meeting_residues,
            ordinals,
            members,
            ranks: ranks.pointer(),
            period_bits: period.ilog2().into(),
            residues: cover.residues,
            samples,
            gap_fills: gap_fills.pointer(),
            gap_fill_count: gap_fills.len() as u64,
        };
        Ok(GpuCover { view, ranks, _tables: (tables, gap_fills) })
    }
}
