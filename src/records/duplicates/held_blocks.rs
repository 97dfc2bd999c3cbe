//! A queue of blocks that can be read many times. Those that pass its memory limit wait in a temporary file.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::Result;

use crate::support::spill::{Spill, Spilled};

enum HeldBlock {
    Memory(Arc<Vec<u8>>),
    File(Spilled),
}

pub struct HeldBlocks {
    blocks: VecDeque<HeldBlock>,
    free_bytes: usize,
    pub folder: PathBuf,
    /// The file is gone as soon as none of its blocks is left.
    spill: Weak<Spill>,
}

impl HeldBlocks {
    pub fn new(most_bytes: usize, folder: PathBuf) -> HeldBlocks {
        HeldBlocks { blocks: VecDeque::new(), free_bytes: most_bytes, folder, spill: Weak::new() }
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    pub fn push_back(&mut self, bytes: Vec<u8>) -> Result<()> {
        if let Some(free_bytes) = self.free_bytes.checked_sub(bytes.capacity()) {
            self.free_bytes = free_bytes;
            self.blocks.push_back(HeldBlock::Memory(bytes.into()));
        } else {
            let spill = self.spill.upgrade().map_or_else(|| Spill::create(&self.folder), Ok)?;
            self.spill = Arc::downgrade(&spill);
            self.blocks.push_back(HeldBlock::File(spill.store(&bytes)?));
        }
        Ok(())
    }

    pub fn pop_front(&mut self) {
        if let Some(HeldBlock::Memory(bytes)) = self.blocks.pop_front() {
            self.free_bytes += bytes.capacity();
        }
    }

    pub fn load(&self, index: usize) -> Result<Arc<Vec<u8>>> {
        match &self.blocks[index] {
            HeldBlock::Memory(bytes) => Ok(Arc::clone(bytes)),
            HeldBlock::File(spilled) => spilled.load().map(Arc::new),
        }
    }
}
