//! The LCP array on a GPU, which holds the text, the suffix array and one more entry for each position.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::kernels::TextView;
use crate::gpu::{Buffer, Gpu, Grid, Pointer, Stream, kernel_module};
use crate::support::huge_pages::touched_vec;

const LEVEL_RATIO: u64 = 32;
/// The fewest entries that a thread converts at a time.
const PART: usize = 1 << 14;

kernel_module! {
    mod kernels = "sufsort/lcp" {
        const "LEVEL_RATIO" = LEVEL_RATIO;
        fn rank_suffixes(suffixes: Pointer<u32>, count: u64, ranks: Pointer<u32>);
        fn check_order(text: TextView, suffixes: Pointer<u32>, ranks: Pointer<u32>, is_wrong: Pointer<u32>);
        fn link_neighbours(suffixes: Pointer<u32>, count: u64, neighbours: Pointer<u32>);
        fn measure_prefixes(text: TextView, stride: u64, is_first: u64, entries: Pointer<u32>);
        fn gather_prefixes(lengths: Pointer<u32>, count: u64, rows: Pointer<u32>);
    }
}

pub struct LcpWorkspace {
    stream: Stream,
    words: Buffer<u64>,
    by_row: Buffer<u32>,
    /// The last two entries are the rank of the empty suffix, and the verdict on the suffix array.
    by_position: Buffer<u32>,
}

impl LcpWorkspace {
    /// `None` if the card cannot take a text of `length` bytes. Under a watchdog, one long comparison could be killed.
    pub fn new(gpu: &Arc<Gpu>, length: usize) -> Result<Option<Self>> {
        let words = length / size_of::<u64>() + 2;
        let bytes = words * size_of::<u64>() + (2 * length + 2) * size_of::<u32>();
        if u32::try_from(length).is_err() || gpu.description.has_watchdog || bytes as u64 > gpu.available()? {
            return Ok(None);
        }
        let (by_row, by_position) = (gpu.allocate(length)?, gpu.allocate(length + 2)?);
        Ok(Some(LcpWorkspace { stream: Stream::new(gpu)?, words: gpu.allocate(words)?, by_row, by_position }))
    }

    /// Returns whether all positions are in the text.
    fn upload(&mut self, text: &[u8], suffixes: &[u64]) -> Result<bool> {
        let (whole_words, rest) = text.as_chunks();
        let last_word = u64::from_be_bytes(std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0)));
        self.stream.upload_with(&self.words, 0..self.words.len(), |first, staged| {
            let word = |index| whole_words.get(index).map_or(last_word, |&bytes| u64::from_be_bytes(bytes));
            staged.par_iter_mut().with_min_len(PART).enumerate().for_each(|(at, own)| *own = word(first + at));
            Ok(())
        })?;
        let mut is_in_text = true;
        self.stream.upload_with(&self.by_row, 0..text.len(), |first, staged| {
            let entries = staged.par_iter_mut().zip(&suffixes[first..]).with_min_len(PART);
            let narrow = |(own, &position): (&mut u32, &u64)| {
                *own = position as u32;
                position
            };
            is_in_text &= entries.map(narrow).max() < Some(text.len() as u64);
            Ok(())
        })?;
        Ok(is_in_text)
    }

    /// Leaves each row's length in its place. Returns false unless the rows are the text's suffix array.
    fn measure(&mut self) -> Result<bool> {
        let LcpWorkspace { stream, words, by_row, by_position } = self;
        let length = by_row.len() as u64;
        let (view, grid) = (TextView::whole(words.pointer(), length), Grid::of_threads(length));
        let [rows, entries] = [&*by_row, by_position].map(Buffer::pointer);
        let verdict = by_row.len() + 1;
        stream.fill(by_position, 0..by_position.len(), 0)?;
        kernels::rank_suffixes(stream, grid, rows, length, entries)?;
        kernels::check_order(stream, grid, view, rows, entries, by_position.at(verdict))?;
        if stream.download(by_position, verdict..verdict + 1)? != [0] {
            return Ok(false);
        }
        kernels::link_neighbours(stream, grid, rows, length, entries)?;
        let levels = length.max(1).ilog(LEVEL_RATIO);
        for level in (0..=levels).rev() {
            let stride = LEVEL_RATIO.pow(level);
            let grid = Grid::of_threads(length.div_ceil(stride * LEVEL_RATIO));
            kernels::measure_prefixes(stream, grid, view, stride, (level == levels).into(), entries)?;
        }
        kernels::gather_prefixes(stream, grid, entries, length, rows).map(|()| true)
    }

    /// `None` unless `suffixes`, which has the text's length, is its suffix array.
    pub fn lcp_array(mut self, text: &[u8], suffixes: &[u64]) -> Result<Option<Vec<u64>>> {
        if !self.upload(text, suffixes)? {
            return Ok(None);
        }
        // Page faults are slow, so the result is touched while the kernels run.
        let (is_measured, mut lengths) = rayon::join(|| self.measure(), || touched_vec(text.len()));
        if !is_measured? {
            return Ok(None);
        }
        let widen =
            |piece: &[u32]| lengths.par_extend(piece.par_iter().with_min_len(PART).map(|&length| u64::from(length)));
        self.stream.download_with(&self.by_row, 0..text.len(), widen).map(|()| Some(lengths))
    }
}
