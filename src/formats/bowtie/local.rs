//! HISAT2's local indexes: a small index for each of many overlapping windows, sorted on the CPU's cores.

use std::convert::Infallible;
use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::fragments::{Fragments, UngappedFragment, put_tables};
use super::layout::{BYTE_ORDER, EbwtShape, put_integers};
use super::lookup;
use super::sides::Sides;
use crate::formats::rows::{BwtHeader, count_word};
use crate::sufsort::SmallSorter;
use crate::support::staging::StagedFile;

const WINDOW: u64 = 57_344;
pub const STRIDE: u64 = 56_320;
const _: () = assert!(WINDOW < SmallSorter::MOST_SYMBOLS);
/// The number of windows that a thread encodes before it writes them.
const BATCH: usize = 32;
/// The memory of a thread's sorter for each suffix of a window: two items, a rank, and half a range of ties.
const SORTER_BYTES_EACH: u64 = (2 * size_of::<u64>() + size_of::<u16>() + size_of::<Range<usize>>() / 2) as u64;

/// The memory of one thread: its sorter, a window's samples and k-mer counts, and a batch of encoded windows in buffers
/// that may be half empty. The fragments' entries are counted with the fragments.
pub fn thread_bytes(global: EbwtShape, offrate: u32, lookup_bases: u32) -> u64 {
    let shape = EbwtShape { word: 2, offrate, lookup_bases, length: WINDOW, ..global };
    let sorted = 8 * (WINDOW >> offrate) + (4 << (2 * lookup_bases));
    WINDOW * SORTER_BYTES_EACH + sorted + 2 * BATCH as u64 * (shape.body_bytes() + shape.sample_bytes())
}

/// The memory for each window, in a list that may be half empty.
pub const WINDOW_BYTES: u64 = 2 * size_of::<LocalWindow>() as u64;

struct LocalWindow {
    contig: u64,
    /// Its range in the contig, gaps included.
    span: Range<u64>,
    /// Its range in the text, and the fragments that overlap it.
    bases: Range<u64>,
    fragments: Range<usize>,
    /// Where it starts in the .5 and the .6 file.
    offsets: [u64; 2],
}

pub struct LocalIndexes {
    global: EbwtShape,
    /// The shape of a local index. Each window sets its own length.
    local: EbwtShape,
    windows: Vec<LocalWindow>,
    pub file_bytes: [u64; 2],
}

impl LocalIndexes {
    pub fn new(fragments: &Fragments, global: EbwtShape, offrate: u32, lookup_bases: u32) -> LocalIndexes {
        let local = EbwtShape { word: 2, offrate, lookup_bases, length: 0, ..global };
        let mut indexes = LocalIndexes { global, local, windows: Vec::new(), file_bytes: [0; 2] };
        let mut offsets = indexes.headers().map(|header| header.len() as u64);
        let list = &fragments.list;
        for (contig, &length) in (0..).zip(&fragments.lengths) {
            for start in (0..length).step_by(STRIDE as usize) {
                let span = start..length.min(start + WINDOW);
                let first = list.partition_point(|own| (own.contig, own.offset + own.length) <= (contig, span.start));
                let end = list.partition_point(|own| (own.contig, own.offset) < (contig, span.end));
                let in_text = |fragment: Option<&UngappedFragment>, offset: u64| match fragment {
                    Some(own) if own.contig == contig => own.start + offset.saturating_sub(own.offset).min(own.length),
                    Some(own) => own.start,
                    None => global.length,
                };
                let from = in_text(list.get(first), span.start);
                let bases = from..list[first..end].last().map_or(from, |last| in_text(Some(last), span.end));
                let window = LocalWindow { contig, span, bases, fragments: first..end, offsets };
                let sizes = indexes.sizes(&window);
                offsets = [0, 1].map(|file| offsets[file] + sizes[file]);
                indexes.windows.push(window);
            }
        }
        LocalIndexes { file_bytes: [offsets[0] + 1, offsets[1]], ..indexes }
    }

    fn headers(&self) -> [Vec<u8>; 2] {
        let mut header = BYTE_ORDER.to_vec();
        self.global.put(&mut header, [self.windows.len() as u64]);
        self.local.put_rates(&mut header);
        put_integers(&mut header, [-1]);
        [header, BYTE_ORDER.to_vec()]
    }

    fn shape(&self, window: &LocalWindow) -> EbwtShape {
        EbwtShape { length: window.bases.end - window.bases.start, ..self.local }
    }

    fn sizes(&self, window: &LocalWindow) -> [u64; 2] {
        let shape = self.shape(window);
        let header = self.global.words(3) + shape.words(4);
        match shape.length {
            0 => [header, 0],
            _ => {
                [header + shape.words(3 + 3 * window.fragments.len() as u64) + shape.body_bytes(), shape.sample_bytes()]
            }
        }
    }

    /// Appends a window's part of each file.
    fn encode(
        &self,
        window: &LocalWindow,
        fragments: &Fragments,
        words: &[u64],
        sorter: &mut SmallSorter,
        [index, samples]: &mut [Vec<u8>; 2],
    ) {
        let shape = self.shape(window);
        self.global.put(index, [window.contig, window.span.start, window.bases.start]);
        if shape.length == 0 {
            return shape.put(index, [0; 4]);
        }
        shape.put(index, [shape.length, shape.length + 1, shape.length + 1, 2 * u64::from(shape.lookup_bases)]);
        let own = fragments.list[window.fragments.clone()].iter().map(|fragment| UngappedFragment {
            start: fragment.start.saturating_sub(window.bases.start),
            contig: 0,
            offset: fragment.offset.saturating_sub(window.span.start),
            ..*fragment
        });
        put_tables(&shape, index, &[window.span.end - window.span.start], own);

        let block = sorter.sort(words, window.bases.clone(), shape.first_sorted_row(), 1 << shape.offrate);
        let mut counts = [0; 4];
        block.symbols.iter().for_each(|&word| count_word(word, &mut counts));
        // The primary row and the rest of the last word hold zeros.
        counts[0] -= 32 * block.symbols.len() as u64 - shape.length;
        let mut sides = Vec::new();
        Sides::new(shape, counts).push(&block, &mut sides);
        index.extend(sides);
        let cumulative = std::array::from_fn(|base| counts[..=base].iter().sum());
        shape.put_totals(index, &BwtHeader { primary: block.primary.expect("the block is whole"), cumulative });
        let strings = lookup::count_short(words, &window.bases, shape.lookup_bases);
        let Ok(()) = lookup::table::<Infallible>(&shape, words, &window.bases, strings, |bytes| {
            index.extend_from_slice(bytes);
            Ok(())
        });
        shape.put(samples, block.samples.into_iter().rev());
    }

    /// Writes the .5 and the .6 file. `words` are the complemented text.
    pub fn write(&self, fragments: &Fragments, words: &[u64], files: [&StagedFile; 2]) -> Result<()> {
        files.iter().zip(self.headers()).try_for_each(|(file, header)| file.write_at(0, &header))?;
        self.windows.chunks(BATCH).par_bridge().try_for_each_init(SmallSorter::default, |sorter, windows| {
            let mut parts = Default::default();
            windows.iter().for_each(|window| self.encode(window, fragments, words, sorter, &mut parts));
            (0..2).try_for_each(|file| files[file].write_at(windows[0].offsets[file], &parts[file]))
        })?;
        files[0].write_at(self.file_bytes[0] - 1, &[0])
    }
}
