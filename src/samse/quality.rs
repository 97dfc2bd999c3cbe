//! Single-end mapping quality, on either device.

use std::sync::LazyLock;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::fm::locate::{LocateStream, Locator};
use crate::gpu::{Grid, Pointer, kernel_module, shared_struct};

/// What `n` suboptimal hits take off the MAPQ, for `n` up to 255.
pub static HIT_COUNT_PENALTIES: LazyLock<[u8; 256]> =
    LazyLock::new(|| std::array::from_fn(|n| (4.343 * (n as f64).ln() + 0.5) as u8));

shared_struct! {
    #[derive(Pod, Zeroable)]
    pub struct Evidence = "Evidence" {
        pub best: u32,
        pub second_best: u32,
        /// 1 if the mismatches use the read's whole budget, so that no worse hit was looked for.
        pub at_budget: u32,
    }
}

kernel_module! {
    mod quality = "samse/quality" {
        fn mapping_qualities(evidence: Pointer<Evidence>, count: u64, penalties: Pointer<u8>, qualities: Pointer<u8>);
    }
}

fn quality(evidence: &Evidence) -> u8 {
    match evidence {
        Evidence { best: 0, .. } => 23,
        Evidence { best: 2.., .. } => 0,
        Evidence { at_budget: 1, .. } => 25,
        Evidence { second_best: 0, .. } => 37,
        Evidence { second_best, .. } => 23u8.saturating_sub(HIT_COUNT_PENALTIES[*second_best.min(&255) as usize]),
    }
}

/// The quality for each piece of evidence, from one slice of reads.
pub fn qualities(locator: &Locator, evidence: &[Evidence]) -> Result<Vec<u8>> {
    let on_gpu = locator.on_gpu(|stream| qualities_on_gpu(stream, evidence))?;
    Ok(on_gpu.unwrap_or_else(|| evidence.iter().map(quality).collect()))
}

fn qualities_on_gpu(LocateStream { stream, buffer, .. }: &mut LocateStream, evidence: &[Evidence]) -> Result<Vec<u8>> {
    // The buffer holds the penalties, the evidence, and then the qualities.
    let mut bytes = [&HIT_COUNT_PENALTIES[..], bytemuck::cast_slice(evidence)].concat();
    bytes.resize(bytes.len().next_multiple_of(8) + evidence.len().next_multiple_of(8), 0);
    let words = bytemuck::pod_collect_to_vec::<u8, u64>(&bytes);
    let count = evidence.len() as u64;
    let results = words.len() - evidence.len().div_ceil(8)..words.len();

    stream.upload(buffer, &words)?;
    quality::mapping_qualities(
        stream,
        Grid::of_threads(count),
        buffer.at(256 / 8).cast(),
        count,
        buffer.pointer().cast(),
        buffer.at(results.start).cast(),
    )?;
    Ok(bytemuck::cast_slice(&stream.download(buffer, results)?)[..evidence.len()].to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn the_quality_falls_with_the_suboptimal_hits(device: &Device) {
        let machine = machine(device);
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("index");
        run_on_cpu(&format!("index -p {} tests/fixtures/v1/ref.fa", prefix.display()));
        let genome = genome_at(&machine, &prefix);
        // The best hits, the second best and whether the budget is spent; and bwa's MAPQ.
        let cases = [
            ([0, 0, 0], 23),
            ([2, 0, 1], 0),
            ([1, 9, 1], 25),
            ([1, 0, 0], 37),
            ([1, 1, 0], 23),
            ([1, 2, 0], 20),
            ([1, 10, 0], 13),
            ([1, 177, 0], 1),
            ([1, 178, 0], 0),
            ([1, 1 << 27, 0], 0),
        ];
        let evidence = cases.map(|([best, second_best, at_budget], _)| Evidence { best, second_best, at_budget });
        assert_eq!(qualities(&genome.locator, &evidence).unwrap(), cases.map(|case| case.1));
    }

    on_both_devices!(the_quality_falls_with_the_suboptimal_hits);
}
