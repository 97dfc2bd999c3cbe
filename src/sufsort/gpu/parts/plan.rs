//! How a text is cut into parts, and the memory that they take.

use super::part::{CELL_ROWS, TextWalk};
use crate::sufsort::all_rows::AllRows;
use crate::sufsort::alphabet::Dna;
use crate::sufsort::cover::{Cover, sample_count};
use crate::sufsort::cpu::sorter;
use crate::sufsort::gpu::{marks, resident};
use crate::sufsort::marks::HOST_BYTES_PER_MARK;
use crate::sufsort::plan::{Plan, SortCosts};

pub const SLAB_ROWS: u64 = 1 << 20;
/// The gaps and the positions that cross PCIe at once.
pub const PIECE_BYTES: u64 = 1 << 26;
/// The positions that a walk fetches at once. If all walks start at such a boundary, a warp's lanes fetch together.
pub const LINE_SYMBOLS: u64 = 512;
/// Every part has the whole text walk through it.
const MOST_PARTS: u64 = 1024;
/// Enough walks to hide the latency of memory.
const WALKS_PER_MULTIPROCESSOR: u64 = 512;

#[derive(Clone, Copy, Debug)]
pub struct PartsPlan {
    /// By which the CPU ranks the cover's sample.
    pub cover: Plan,
    /// By which the GPU sorts a part.
    pub blocks: Plan,
    /// A multiple of the period.
    pub part_symbols: u64,
    /// The walks that cover a stretch of the text, at most.
    pub walks: u64,
}

impl PartsPlan {
    /// The plan with the fewest parts for a card that has `available` bytes.
    pub fn new(length: u64, available: u64, multiprocessors: u64) -> Option<PartsPlan> {
        // The CPU ranks the sample, so the period is as long as comparisons of a whole one can afford.
        let period = (length >> 20).next_power_of_two().clamp(1 << 11, 1 << 17);
        let cover = Plan { period, capacity: sample_count(period, length), covered: true };
        (2..=MOST_PARTS).filter(|_| cover.capacity <= sorter::costs::<Dna>().most_suffixes).find_map(|parts| {
            let part_symbols = length.div_ceil(parts).next_multiple_of(period);
            let walks = (multiprocessors * WALKS_PER_MULTIPROCESSOR).min(part_symbols / LINE_SYMBOLS);
            // The card also has the ranks of the period after the part.
            let costs = resident::costs::<Dna>(part_symbols);
            let fixed = costs.fixed + marks::gpu_bytes(walks + 1) + costs.per_sample * period;
            let costs = SortCosts { fixed, periods: period..=period, ..costs };
            let blocks = Plan::new(part_symbols, part_symbols, available, &costs).ok()?;
            Some(PartsPlan { cover, blocks, part_symbols, walks }).filter(|plan| plan.walking_bytes() <= available)
        })
    }

    /// The steps of each walk over `symbols` positions.
    pub fn walk_length(&self, symbols: u64) -> u64 {
        symbols.div_ceil(self.walks).next_multiple_of(LINE_SYMBOLS).max(LINE_SYMBOLS)
    }

    /// The text on either side of a part may end in a short walk.
    pub fn most_walks(&self) -> u64 {
        self.walks + 1
    }

    /// The wraps after which walks wait for the next launch, and the room for those that they list until then.
    pub fn wraps(&self) -> [u64; 2] {
        [16 * self.walks, 16 * self.walks + 4 * self.most_walks()]
    }

    /// The words of a part's gaps, which later hold the rows to locate and their positions.
    pub fn scratch_words(rows: u64) -> u64 {
        rows / 8 + 8
    }

    fn walking_bytes(&self) -> u64 {
        let rows = self.part_symbols;
        let ranks = 32 * (rows / 64 + 1) + 32 * (rows / SLAB_ROWS + 1);
        let walks = self.most_walks() * size_of::<TextWalk>() as u64 + 8 * (self.wraps()[1] + 2);
        ranks + 8 * PartsPlan::scratch_words(rows) + walks + Cover::bytes_for(self.cover.period)
    }

    /// The host memory beside the text's.
    pub fn host_bytes(&self, length: u64, marks: u64, interval: u64) -> u64 {
        let (rows, samples) = (self.part_symbols, self.cover.capacity);
        let costs = sorter::costs::<Dna>();
        let ranking = costs.fixed + samples * (costs.per_block_suffix + costs.per_sample);
        // The symbols, the wanted rows, the list of cells as it grows, and the positions in the walks' cells.
        let part = rows / 4 + rows / 8 + 16 * rows / CELL_ROWS + 8 * CELL_ROWS * self.most_walks();
        let marked = 2 * HOST_BYTES_PER_MARK * (marks + self.most_walks());
        // A bit for each sample, and a word for each wrap of a byte.
        let whole = length / interval / 8 + 8 * (length / 255);
        let filling = 4 * samples + AllRows::bytes_for(length, interval) + part + marked + whole;
        ranking.max(filling + 2 * PIECE_BYTES.min(rows))
    }
}
