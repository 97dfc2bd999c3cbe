//! HISAT2's local indexes: a small index for each of many overlapping windows, sorted on the CPU's cores.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use rayon::prelude::*;

use super::fragments::{Fragments, UngappedFragment, put_tables};
use super::graph::{self, Alternatives, Placing, WindowGraph};
use super::layout::{BYTE_ORDER, EbwtShape, put_integers};
use super::lookup;
use super::sides::Sides;
use crate::formats::kmers;
use crate::formats::rows::BwtHeader;
use crate::seq::packed::count_word;
use crate::sufsort::SmallSorter;
use crate::sufsort::graph::Backbone;
use crate::support::lock;
use crate::support::staging::StagedFile;

const WINDOW: u64 = 57_344;
pub const STRIDE: u64 = 56_320;
const _: () = assert!(WINDOW < SmallSorter::MOST_SYMBOLS);
/// The windows that are written at once.
const BATCH: usize = 16;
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
}

pub struct LocalIndexes {
    global: EbwtShape,
    /// The shape of a local index. Each window sets its own length.
    local: EbwtShape,
    windows: Vec<LocalWindow>,
}

/// Batches of windows end in any order, and each one's place in the two files follows from the sizes of those before.
struct BatchQueue {
    next_batch: usize,
    offsets: [u64; 2],
    waiting: BTreeMap<usize, [Vec<u8>; 2]>,
}

impl BatchQueue {
    /// Takes a batch, and gives those whose offsets are now known.
    fn add(&mut self, batch: usize, parts: [Vec<u8>; 2]) -> Vec<([u64; 2], [Vec<u8>; 2])> {
        self.waiting.insert(batch, parts);
        let mut placed = Vec::new();
        while let Some(parts) = self.waiting.remove(&self.next_batch) {
            let ends = [0, 1].map(|file| self.offsets[file] + parts[file].len() as u64);
            placed.push((std::mem::replace(&mut self.offsets, ends), parts));
            self.next_batch += 1;
        }
        placed
    }
}

impl LocalIndexes {
    pub fn new(fragments: &Fragments, global: EbwtShape, offrate: u32, lookup_bases: u32) -> LocalIndexes {
        let local = EbwtShape { word: 2, offrate, lookup_bases, length: 0, ..global };
        let mut windows = Vec::new();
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
                windows.push(LocalWindow { contig, span, bases, fragments: first..end });
            }
        }
        LocalIndexes { global, local, windows }
    }

    /// The sizes of the .5 and the .6 file. With a graph they are an estimate.
    pub fn file_bytes(&self) -> [u64; 2] {
        let [index, samples] = self.headers().map(|header| header.len() as u64);
        let sizes = self.windows.iter().map(|window| self.sizes(window));
        sizes.fold([index + 1, samples], |all, own| [all[0] + own[0], all[1] + own[1]])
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
        let body = if shape.has_wide_sides {
            graph::estimated_body_bytes(&shape, shape.length + 1)
        } else {
            shape.body_bytes()
        };
        match shape.length {
            0 => [header, 0],
            _ => [header + shape.words(3 + 3 * window.fragments.len() as u64) + body, shape.sample_bytes()],
        }
    }

    /// Appends a window's part of each file.
    fn encode(
        &self,
        window: &LocalWindow,
        alternatives: &Alternatives,
        placing: Placing,
        sorter: &mut SmallSorter,
        parts: &mut [Vec<u8>; 2],
    ) -> Result<()> {
        let Placing { fragments, text: Backbone { complemented: words, .. }, .. } = placing;
        let shape = self.shape(window);
        let [index, samples] = parts;
        self.global.put(index, [window.contig, window.span.start, window.bases.start]);
        if shape.length == 0 {
            shape.put(index, [0; 4]);
            return Ok(());
        }
        let mut sort = |interval| sorter.sort(words, window.bases.clone(), shape.first_sorted_row(), interval);
        let text = Backbone { complemented: words, start: window.bases.start, length: shape.length };
        let graph = WindowGraph::new(alternatives, Placing { text, ..placing }, &shape, || sort(1))?;
        shape.put(
            index,
            [shape.length].into_iter().chain(graph.as_ref().map_or(shape.linear_sizes(), WindowGraph::sizes)),
        );
        let own = fragments.list[window.fragments.clone()].iter().map(|fragment| UngappedFragment {
            start: fragment.start.saturating_sub(window.bases.start),
            contig: 0,
            offset: fragment.offset.saturating_sub(window.span.start),
            ..*fragment
        });
        put_tables(&shape, index, &[window.span.end - window.span.start], own);
        if let Some(graph) = graph {
            graph.put(&shape, parts);
            return Ok(());
        }

        let block = sort(1 << shape.offrate);
        let mut counts = [0; 4];
        block.symbols.iter().for_each(|&word| count_word(word, &mut counts));
        // The primary row and the rest of the last word hold zeros.
        counts[0] -= 32 * block.symbols.len() as u64 - shape.length;
        let mut sides = Vec::new();
        Sides::new(shape, counts).push(&block, &mut sides);
        index.extend(sides);
        let cumulative = std::array::from_fn(|base| counts[..=base].iter().sum());
        shape.put_totals(index, &BwtHeader { primary: block.primary.expect("the block is whole"), cumulative });
        let strings = kmers::count_short(words, &window.bases, shape.lookup_bases);
        let Ok(()) = lookup::table::<Infallible>(&shape, words, &window.bases, strings, |bytes| {
            index.extend_from_slice(bytes);
            Ok(())
        });
        shape.put(samples, block.samples.into_iter().rev());
        Ok(())
    }

    pub fn write(&self, alternatives: &Alternatives, placing: Placing, files: [&StagedFile; 2]) -> Result<()> {
        let queue = Mutex::new(BatchQueue { next_batch: 0, offsets: [0; 2], waiting: BTreeMap::new() });
        let write = |batch: usize, parts| {
            let placed = lock(&queue).add(batch, parts);
            placed.iter().try_for_each(|(offsets, parts)| {
                (0..2).try_for_each(|file| files[file].write_at(offsets[file], &parts[file]))
            })
        };
        write(0, self.headers())?;
        (1..).zip(self.windows.chunks(BATCH)).par_bridge().try_for_each_init(
            SmallSorter::default,
            |sorter, (batch, windows)| {
                let mut parts = Default::default();
                windows.iter().try_for_each(|window| self.encode(window, alternatives, placing, sorter, &mut parts))?;
                write(batch, parts)
            },
        )?;
        write(1 + self.windows.len().div_ceil(BATCH), [vec![0], Vec::new()])
    }
}
