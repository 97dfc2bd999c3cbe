//! Single-end mapping quality, on either device.

use std::sync::LazyLock;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::gpu::{Grid, launch};
use crate::index::locate::{Channel, Engine, Locator};

/// The Phred cost of `n` rival alignments, up to 255 of them.
pub static RIVAL_PENALTIES: LazyLock<[u8; 256]> =
    LazyLock::new(|| std::array::from_fn(|n| (4.343 * (n as f64).ln() + 0.5) as u8));

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Evidence {
    pub best: u32,
    pub second_best: u32,
    /// 1 if the mismatches use the read's whole budget, so that no worse hit was looked for.
    pub at_budget: u32,
}

fn quality(evidence: &Evidence) -> u8 {
    match evidence {
        Evidence { best: 0, .. } => 23,
        Evidence { best: 2.., .. } => 0,
        Evidence { at_budget: 1, .. } => 25,
        Evidence { second_best: 0, .. } => 37,
        Evidence { second_best, .. } => 23u8.saturating_sub(RIVAL_PENALTIES[*second_best.min(&255) as usize]),
    }
}

/// The quality for each piece of evidence, from one slice of reads.
pub fn qualities(locator: &Locator, evidence: &[Evidence]) -> Result<Vec<u8>> {
    let Engine::Gpu(channels) = &locator.engine else { return Ok(evidence.iter().map(quality).collect()) };
    // The buffer holds the penalties, the evidence, and then the qualities.
    let mut bytes = [&RIVAL_PENALTIES[..], bytemuck::cast_slice(evidence)].concat();
    bytes.resize(bytes.len().next_multiple_of(8) + evidence.len().next_multiple_of(8), 0);
    let words = bytemuck::pod_collect_to_vec::<u8, u64>(&bytes);
    let count = evidence.len() as u64;
    let results = words.len() - evidence.len().div_ceil(8)..words.len();
    channels.with(|Channel { stream, buffer, .. }| {
        stream.upload(buffer, &words)?;
        launch!(
            stream,
            Locate::mapping_qualities,
            Grid::of_threads(count),
            buffer.at(256 / 8),
            count,
            buffer.pointer(),
            buffer.at(results.start)
        )?;
        Ok(bytemuck::cast_slice(&stream.download(buffer, results)?)[..evidence.len()].to_vec())
    })
}
