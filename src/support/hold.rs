//! Keeps pieces for later: in memory up to an allowance, and beyond that in a temporary file.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;

use super::shelf::{Shelf, ShelvedWords};
use super::spill::{Spill, Spilled};

pub struct Hold {
    free_bytes: AtomicU64,
    /// `None` if all that was announced fits in memory.
    spill: Option<Arc<Spill>>,
}

pub enum HeldWords {
    Memory(ShelvedWords),
    File(Spilled),
}

impl Hold {
    /// For pieces of `bytes` in all. Refuses a `folder` that has no room for those beyond the `allowance`.
    pub fn new(bytes: u64, allowance: u64, folder: &Path) -> Result<Hold> {
        let spill = (bytes > allowance).then(|| Spill::create(folder)).transpose()?;
        spill.iter().try_for_each(|spill| spill.require_space(bytes - allowance))?;
        Ok(Hold { free_bytes: allowance.into(), spill })
    }

    /// Pieces that share a `shelf` should be loaded in about the order in which they came.
    pub fn keep(&self, words: &[u64], shelf: &Shelf) -> Result<HeldWords> {
        let fits = self.free_bytes.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(size_of_val(words) as u64));
        match self.spill.as_ref().filter(|_| fits.is_err()) {
            Some(spill) => spill.store(bytemuck::cast_slice(words)).map(HeldWords::File),
            None => shelf.keep(words).map(HeldWords::Memory),
        }
    }
}

impl HeldWords {
    pub fn is_spilled(&self) -> bool {
        matches!(self, HeldWords::File(_))
    }

    pub fn load(self) -> Result<Vec<u64>> {
        match self {
            HeldWords::Memory(words) => Ok(words.to_vec()),
            HeldWords::File(spilled) => Ok(bytemuck::pod_collect_to_vec(&spilled.load()?)),
        }
    }
}
