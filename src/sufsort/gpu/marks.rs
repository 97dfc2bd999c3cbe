//! A text's marks on the GPU, with a directory that finds a position among them in about one step.

use anyhow::Result;
use rayon::prelude::*;

use super::kernels::MarksView;
use crate::gpu::{Buffer, Stream};
use crate::support::bit_length;

/// Each mark takes its position and at most two entries of the directory, which has one more at its end.
pub fn gpu_bytes(marks: u64) -> u64 {
    if marks == 0 { 0 } else { marks * size_of::<u64>() as u64 + (2 * marks + 2) * size_of::<u32>() as u64 }
}

pub struct GpuMarks {
    pub view: MarksView,
    _buffers: (Buffer<u64>, Buffer<u32>),
}

impl GpuMarks {
    /// For a text of `length` symbols. `None` if it has no marks.
    pub fn upload(stream: &mut Stream, marks: &[u64], length: u64) -> Result<Option<GpuMarks>> {
        let Some(spacing) = length.checked_div(2 * marks.len() as u64) else { return Ok(None) };
        let cell_bits = bit_length(spacing);
        let first_in = |cell: usize| marks.partition_point(|&mark| mark >> cell_bits < cell as u64) as u32;
        let directory: Vec<u32> = (0..(length >> cell_bits) as usize + 2).into_par_iter().map(first_in).collect();
        let buffers = (stream.buffer_of(marks)?, stream.buffer_of(&directory)?);
        let view = MarksView { positions: buffers.0.pointer(), directory: buffers.1.pointer(), cell_bits };
        Ok(Some(GpuMarks { view, _buffers: buffers }))
    }
}
