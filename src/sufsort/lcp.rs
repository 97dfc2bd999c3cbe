//! The LCP array of a text of bytes, from its suffix array, on either device.

use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Context, Result, ensure};

use super::cpu;
use super::gpu::lcp::LcpWorkspace;
use crate::machine::Machine;

fn on_cpu(machine: &Machine, text: &[u8], suffixes: &[u64], reserved: u64) -> Result<Option<Vec<u64>>> {
    let is_short = u32::try_from(text.len()).is_ok();
    let entry_bytes = if is_short { size_of::<AtomicU32>() } else { size_of::<AtomicU64>() };
    machine.host.require(reserved + (entry_bytes * text.len()) as u64)?;
    let lcp_array = if is_short { cpu::lcp::lcp_array::<AtomicU32> } else { cpu::lcp::lcp_array::<AtomicU64> };
    cpu::lcp::is_suffix_array(text, suffixes).then(|| lcp_array(text, suffixes, &machine.monitor.stop)).transpose()
}

/// For each row of `suffixes`, the length of the common prefix with the row before, or 0 for the first. Fails unless
/// `suffixes` is the text's suffix array. The caller keeps `reserved` bytes of host memory.
pub fn lcp_array(machine: &Machine, text: &[u8], suffixes: &[u64], reserved: u64) -> Result<Vec<u64>> {
    let (rows, length) = (suffixes.len(), text.len());
    ensure!(rows == length, "the suffix array has {rows} entries, and the text {length} bytes; sort this text first");
    let reserved = reserved + size_of_val(suffixes) as u64;
    let workspace = machine.on_gpus(|gpus| LcpWorkspace::new(&gpus[0], length))?.flatten();
    machine.host.require(reserved)?;
    machine.monitor.stop.check()?;
    let on_gpu = workspace.map_or(Ok(None), |work| machine.unless_failed(|| work.lcp_array(text, suffixes)))?;
    let lengths = on_gpu.map_or_else(|| on_cpu(machine, text, suffixes, reserved), Ok)?;
    lengths.context("the array is not the suffix array of this text; sort this text first")
}
