//! The memory of the search's stacks on a GPU; see kernels/align/pages.cuh.
//!
//! A card holds a fixed number of warps, however many launches they belong to. So all its searchers share one pool.

use std::sync::{Arc, RwLock};

use anyhow::Result;

use super::kernels::{PAGE_NODES, PackedNode, PagePool, SLAB_PAGES};
use crate::gpu::{Buffer, Gpu, OutOfMemory, Stream};

const SLAB_NODES: usize = SLAB_PAGES * PAGE_NODES;
const LEAST_SLABS: usize = 1024;

struct Pages {
    entries: Buffer<PackedNode>,
    /// In this order: the count of borrowed slabs, a bit for each slab, the slabs' links and the pages' links.
    links: Buffer<u32>,
    most_slabs: usize,
}

impl Pages {
    fn slabs(&self) -> usize {
        self.entries.len() / SLAB_NODES
    }

    fn lacks(&self, slabs: usize) -> bool {
        self.slabs() < slabs.clamp(LEAST_SLABS, self.most_slabs)
    }

    /// Grows to `wanted` slabs, or to fewer if another job has taken the memory.
    fn grow(&mut self, stream: &Stream, wanted: usize) -> Result<()> {
        while self.lacks(wanted) {
            let slabs = wanted.clamp(LEAST_SLABS, self.most_slabs).next_multiple_of(32);
            let links = self.links.reserve(1 + slabs / 32 + slabs * (1 + SLAB_PAGES));
            match links.and_then(|()| self.entries.reserve(slabs * SLAB_NODES)) {
                Ok(()) => stream.fill(&self.links, 0..1 + slabs / 32, 0).and_then(|()| stream.wait())?,
                Err(error) => {
                    self.entries = stream.gpu.allocate(0)?;
                    self.most_slabs = (slabs / 64 * 32).max(LEAST_SLABS);
                    if slabs == LEAST_SLABS || !error.is::<OutOfMemory>() {
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }

    fn view(&self) -> PagePool {
        let slabs = self.slabs();
        PagePool {
            entries: self.entries.pointer(),
            borrowed: self.links.pointer().cast(),
            taken: self.links.at(1),
            slab_links: self.links.at(1 + slabs / 32),
            page_links: self.links.at(1 + slabs / 32 + slabs),
            slabs: slabs as u64,
            may_grow: self.lacks(usize::MAX).into(),
        }
    }
}

pub struct SharedPages(RwLock<Pages>);

impl SharedPages {
    pub fn new(gpu: &Arc<Gpu>, most_bytes: u64) -> Result<SharedPages> {
        let most_slabs = (most_bytes as usize / size_of::<PackedNode>() / SLAB_NODES / 32 * 32).max(LEAST_SLABS);
        Ok(SharedPages(Pages { entries: gpu.allocate(0)?, links: gpu.allocate(0)?, most_slabs }.into()))
    }

    /// Runs `launch` with the pool, after growing it to so many `slabs` if there is room. A launch of one warp is a
    /// read's last chance on the GPU, so it has the pool to itself. Returns the pool that the launch had.
    pub fn lend(
        &self,
        stream: &Stream,
        slabs: u64,
        warps: u64,
        launch: impl FnOnce(PagePool) -> Result<()>,
    ) -> Result<PagePool> {
        const UNPOISONED: &str = "nothing panics under this lock";
        loop {
            let shared = self.0.read().expect(UNPOISONED);
            if warps > 1 && !shared.lacks(slabs as usize) {
                return launch(shared.view()).map(|()| shared.view());
            }
            drop(shared);
            let mut own = self.0.write().expect(UNPOISONED);
            own.grow(stream, slabs as usize)?;
            if warps == 1 {
                return launch(own.view()).map(|()| own.view());
            }
        }
    }
}
