//! The verdicts of all fragments of a run, at two bits each.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use memmap2::MmapMut;

use super::batch::Verdict;
use crate::support::spill;

pub struct VerdictSlots(MmapMut);

impl VerdictSlots {
    /// Originals in the slots up to `last`. If they pass `most_bytes` they lie in a file in `folder`, whose pages the system
    /// can take back.
    pub fn new(last: u32, most_bytes: usize, folder: &Path) -> Result<VerdictSlots> {
        let bytes = last as usize / 4 + 1;
        if bytes <= most_bytes {
            return Ok(VerdictSlots(MmapMut::map_anon(bytes).context("cannot get memory for the duplicates' flags")?));
        }
        let mapped = tempfile::tempfile_in(folder).and_then(|mut file| {
            // With the file written out, a full disk is an error here and not a signal later.
            io::copy(&mut io::repeat(0).take(bytes as u64), &mut file)?;
            // SAFETY: the file has no name, so nothing else can change or shorten it.
            unsafe { MmapMut::map_mut(&file) }
        });
        mapped.map(VerdictSlots).with_context(|| spill::failure(folder))
    }

    #[inline]
    pub fn raise(&mut self, slot: u32, verdict: Verdict) {
        let bits = match verdict {
            Verdict::Original => 0b00,
            Verdict::Duplicate => 0b01,
            Verdict::Optical => 0b11,
        };
        self.0[slot as usize / 4] |= bits << (slot % 4 * 2);
    }

    #[inline]
    pub fn get(&self, slot: u32) -> Verdict {
        match self.0[slot as usize / 4] >> (slot % 4 * 2) & 0b11 {
            0b00 => Verdict::Original,
            0b01 => Verdict::Duplicate,
            _ => Verdict::Optical,
        }
    }
}
