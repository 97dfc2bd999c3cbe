//! Merges the stored labels into the reference's suffixes, and makes the graph's rows of them.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::bwt::{GraphBwt, NodeSamples};
use super::conflicts;
use super::labels::{Allowance, Arena, Key, PathLabels};
use super::order::{MergeEntry, SECTION_ROWS, break_ties, gather, section_of};
use super::ranks::{RankedSymbols, count_bases};
use super::sorted_pairs::SortedPairs;
use super::suffixes::{Positions, SortedSuffixes};
use super::sweep::sweep;
use super::vertices::{Graph, HEAD_LETTER, Vertex};
use super::walking::Walking;
use crate::support::figures::{Count, Stage};
use crate::support::memory::{MIB, return_freed};
use crate::support::monitor::Monitor;

/// The most labels that are gathered at once, and the fewest. While it is gathered a label is held twice, in a vector
/// that may be half empty, and later beside its node.
const BATCH_LABELS: Range<u64> = 1 << 18..1 << 25;
pub const BYTES_PER_GATHERED_LABEL: u64 = 3 * size_of::<MergeEntry>() as u64;
/// The most sections that are merged at once.
const BATCH_SECTIONS: u64 = 256;
/// A sort that may take more than this runs alone, and returns what it frees between its stages.
const LARGE_SORT_BYTES: u64 = 64 * MIB;

pub struct PathLimits {
    /// The most memory for the labels.
    pub label_bytes: u64,
    /// The most labels that one place may make.
    pub labels_in_one_place: usize,
}

/// A node with stored labels.
struct StoredNode {
    /// Its number in the section, and the first row of the reference that is not in it or before it.
    number: u64,
    next_row: u64,
    vertex: Vertex,
}

/// The rows of one letter in a section.
#[derive(Default)]
struct Edges {
    count: u64,
    /// Those that leave the same node as the one before.
    later: Vec<u64>,
    /// The vertices that the first and the last leave, unless they are of suffixes that were not stored.
    first_source: Option<Vertex>,
    last_source: Option<Vertex>,
}

/// The graph's rows for a section of the reference's, numbered from 0.
#[derive(Default)]
struct Section {
    first_row: u64,
    symbols: Vec<u64>,
    rows: u64,
    later_rows: Vec<u64>,
    head_rows: Vec<u64>,
    edges: [Edges; 5],
    stored: Vec<StoredNode>,
}

impl Section {
    fn nodes(&self) -> u64 {
        self.rows - self.later_rows.len() as u64
    }

    #[inline]
    fn put(&mut self, symbols: u64, count: u64) {
        let (index, shift) = ((self.rows / 32) as usize, self.rows % 32 * 2);
        self.symbols[index] |= symbols << shift;
        self.symbols[index + 1] |= symbols >> 1 >> (63 - shift);
        self.rows += count;
    }

    /// Adds suffixes that are a node each, with one predecessor that no other has.
    #[inline]
    fn add_suffixes(&mut self, suffixes: &SortedSuffixes, rows: Range<u64>) {
        for row in rows.clone().step_by(32) {
            let count = (rows.end - row).min(32);
            let symbols = suffixes.symbols.window(row) & u64::MAX >> (64 - 2 * count);
            for (edges, found) in self.edges.iter_mut().zip(count_bases(symbols, count)) {
                edges.count += found;
                edges.last_source = edges.last_source.filter(|_| found == 0);
            }
            self.put(symbols, count);
        }
    }

    #[inline]
    fn add_row(&mut self, letter: usize, source: Vertex) {
        let edges = &mut self.edges[letter];
        if edges.last_source.replace(source) == Some(source) {
            edges.later.push(edges.count);
        }
        if edges.count == 0 {
            edges.first_source = Some(source);
        }
        edges.count += 1;
        self.head_rows.extend((letter == HEAD_LETTER).then_some(self.rows));
        self.put(letter as u64 % 4, 1);
    }

    fn add_node(&mut self, graph: &Graph, entry: &MergeEntry) {
        if let Some(base) = entry.sole_predecessor {
            return self.add_row(base.into(), entry.vertex - 1);
        }
        let first_row = self.rows;
        for (letter, source) in graph.predecessors(entry.vertex).into_iter().enumerate() {
            source.inspect(|&source| self.add_row(letter, source));
        }
        self.later_rows.extend(first_row + 1..self.rows);
    }

    /// `node_before` is the vertex of the suffix before the section, if that is stored.
    fn new(number: u64, entries: &[MergeEntry], node_before: Option<Vertex>, walking: Walking) -> Section {
        let Walking { graph, suffixes, .. } = walking;
        let [first_row, end] = [number, number + 1].map(|number| number * SECTION_ROWS);
        let most_rows = (SECTION_ROWS as usize).min(suffixes.length as usize + 1) + 5 * entries.len();
        let mut section = Section { first_row, symbols: vec![0; most_rows / 32 + 2], ..Section::default() };
        let (mut next_row, mut last_vertex) = (first_row, node_before);
        for entry in entries {
            let key = entry.label.key;
            if next_row < key.row() {
                section.add_suffixes(suffixes, next_row..key.row());
                last_vertex = None;
            }
            next_row = key.row() + u64::from(key.is_suffix());
            if last_vertex.replace(entry.vertex) != Some(entry.vertex) {
                section.stored.push(StoredNode { number: section.nodes(), next_row, vertex: entry.vertex });
                section.add_node(graph, entry);
            } else if let Some(node) = section.stored.last_mut() {
                node.next_row = next_row;
            } else {
                section.first_row = next_row;
            }
        }
        section.add_suffixes(suffixes, next_row..end.min(suffixes.length + 1));
        section
    }

    /// The sampled nodes, where the section's first is `first_node`: the stored ones with their numbers among all
    /// samples and their positions, and the rows of the others.
    fn samples(&self, graph: &Graph, first_node: u64, interval: u64) -> (Vec<(u64, u64)>, Vec<u64>) {
        let (mut stored, mut plain) = (Vec::new(), Vec::new());
        let mut passed = 0;
        for node in (first_node.next_multiple_of(interval) - first_node..self.nodes()).step_by(interval as usize) {
            passed += self.stored[passed..].iter().take_while(|stored| stored.number <= node).count();
            match self.stored[..passed].last() {
                Some(own) if own.number == node => {
                    stored.push(((first_node + node) / interval, graph.position(own.vertex).unwrap_or(u64::MAX)));
                }
                Some(before) => plain.push(before.next_row + node - before.number - 1),
                None => plain.push(self.first_row + node),
            }
        }
        (stored, plain)
    }
}

/// The sections that have been joined so far.
struct Joined {
    bwt: GraphBwt,
    edges: [Edges; 5],
    stored_samples: Vec<(u64, u64)>,
    /// The vertex of the last suffix, if that is stored.
    last_vertex: Option<Vertex>,
}

impl Joined {
    fn add(&mut self, section: &Section) {
        let bwt = &mut self.bwt;
        for (row, &symbols) in (0..section.rows).step_by(32).zip(&section.symbols) {
            bwt.symbols.put(bwt.rows + row, symbols);
        }
        bwt.later_rows.extend(section.later_rows.iter().map(|row| bwt.rows + row));
        bwt.head_rows.extend(section.head_rows.iter().map(|row| bwt.rows + row));
        bwt.rows += section.rows;
        for (all, own) in self.edges.iter_mut().zip(&section.edges).filter(|(_, own)| own.count > 0) {
            let goes_on = own.first_source.is_some() && own.first_source == all.last_source;
            all.later.extend(goes_on.then_some(0).iter().chain(&own.later).map(|edge| all.count + edge));
            (all.count, all.last_source) = (all.count + own.count, own.last_source);
        }
    }

    /// Merges some consecutive sections, and marks the suffixes that are sampled nodes.
    fn add_batch(
        &mut self,
        sections: Range<usize>,
        labels: &mut PathLabels,
        walking: Walking,
        interval: u64,
    ) -> Vec<Vec<u64>> {
        labels.merged_rows = sections.end as u64 * SECTION_ROWS;
        let mut gathered = gather(labels, sections.start, sections.len(), |_| true);
        gathered.par_iter_mut().for_each(|entries| {
            let groups = entries.chunk_by_mut(|one, other| one.label.key == other.label.key);
            groups.filter(|tied| tied.len() > 1).for_each(|tied| break_ties(tied, labels, walking.allowance));
        });
        let last_vertex = |(number, entries): (usize, &Vec<MergeEntry>)| {
            let last_key = Key::of_suffix((number as u64 + 1) * SECTION_ROWS - 1);
            entries.last().filter(|entry| entry.label.key == last_key).map(|entry| entry.vertex)
        };
        let mut before: Vec<_> =
            [self.last_vertex].into_iter().chain(sections.clone().zip(&gathered).map(last_vertex)).collect();
        self.last_vertex = before.pop().flatten();
        let make = |(index, entries): (usize, Vec<MergeEntry>)| {
            Section::new((sections.start + index) as u64, &entries, before[index], walking)
        };
        let made: Vec<Section> = gathered.into_par_iter().enumerate().map(make).collect();

        let mut first_nodes = Vec::new();
        for section in &made {
            first_nodes.push(self.bwt.nodes());
            self.add(section);
        }
        let sample = |(section, first_node): (Section, u64)| section.samples(walking.graph, first_node, interval);
        let (stored, plain): (Vec<_>, Vec<_>) = made.into_par_iter().zip(first_nodes).map(sample).unzip();
        self.stored_samples.extend(stored.into_iter().flatten());
        plain
    }
}

/// For each section its labels, and over all of them the most rows that they can add.
fn census(labels: &PathLabels, sections: usize) -> (Vec<u64>, u64) {
    let count = |(mut counts, mut rows): (Vec<u64>, u64), arena: &Arena| {
        for (index, key) in arena.keys().enumerate() {
            counts[section_of(key)] += 1;
            rows += if arena.sole_predecessor(index).is_some() { 1 } else { 5 };
        }
        (counts, rows)
    };
    let none = || (vec![0; sections], 0);
    labels.arenas.par_iter().with_min_len(16).fold(none, count).reduce(none, |(counts, rows), other| {
        (counts.iter().zip(other.0).map(|(one, other)| one + other).collect(), rows + other.1)
    })
}

/// The memory that sorting takes for a reference of `length` bases, beside its suffixes, the graph and the labels.
pub fn merging_bytes(length: u64, interval: u64) -> u64 {
    let batch =
        BATCH_LABELS.start * BYTES_PER_GATHERED_LABEL + length.min(BATCH_SECTIONS * SECTION_ROWS) * (1 + 8 / interval);
    RankedSymbols::bytes_for(length + 1) + batch.max(Positions::bytes_for(length / interval + 1, length))
}

/// The memory that sorting `graph` takes beside the labels, with the graph and its suffixes.
pub fn fixed_bytes(graph: &Graph, interval: u64) -> u64 {
    let length = graph.backbone.length;
    let known_rows = SortedPairs::bytes_for(graph.entry_positions().count() as u64, length);
    graph.bytes() + known_rows + SortedSuffixes::later_bytes(length) + merging_bytes(length, interval)
}

/// Sorts the paths of `graph`, and samples every `interval`-th node. Fails with `TooManyPaths` past `limits`.
pub fn sort_paths(
    graph: &Graph,
    mut suffixes: SortedSuffixes,
    interval: u64,
    limits: &PathLimits,
    monitor: &Monitor,
) -> Result<(GraphBwt, NodeSamples)> {
    let length = suffixes.length;
    // The row after an entry is needed too, where a node there has several edges.
    let known_rows =
        monitor.time(Stage::GraphLabels, || suffixes.find_rows(graph.entry_positions().map(|position| position + 1)));
    let allowance = &Allowance::new(limits.label_bytes);
    let most_labels = limits.labels_in_one_place;
    let mut labels = PathLabels::default();
    let walking = Walking { graph, suffixes: &suffixes, known_rows: &known_rows, allowance, most_labels };
    let spans = monitor.time(Stage::GraphLabels, || labels.add(sweep(walking)))?;
    monitor.time(Stage::GraphConflicts, || conflicts::resolve(&mut labels, spans, walking, &monitor.stop))?;
    monitor.add(Count::GraphLabels, labels.count());

    // The spans, the tie ranks and the known rows are no longer needed, and their room goes to the batches.
    let room = limits.label_bytes.saturating_add(known_rows.bytes()).saturating_sub(labels.shrink());
    let most_samples = labels.count() / interval;
    // The lists of later rows and edges have about an entry for each known row, and may be half empty.
    let lists = most_samples * size_of::<(u64, u64)>() as u64 + known_rows.bytes();
    drop(known_rows);
    let known_rows = SortedPairs::new(Vec::new());
    if limits.label_bytes > LARGE_SORT_BYTES {
        return_freed();
    }
    let (counts, added_rows) = census(&labels, (length / SECTION_ROWS + 1) as usize);
    let symbols = RankedSymbols::zeroed(length + 1 + added_rows)?;
    let (later_rows, later_edges, head_rows, first_edges) = Default::default();
    let bwt = GraphBwt { symbols, rows: 0, later_rows, later_edges, head_rows, first_edges };
    let stored_samples = Vec::with_capacity(most_samples as usize);
    let mut joined = Joined { bwt, edges: Default::default(), stored_samples, last_vertex: None };
    // The allocator may still hold one batch's memory while the next is gathered.
    let room = room.saturating_sub(lists + RankedSymbols::bytes_for(added_rows)) / 2;
    let batch_labels = (room / BYTES_PER_GATHERED_LABEL).clamp(BATCH_LABELS.start, BATCH_LABELS.end);
    let mut first = 0;
    while first < counts.len() {
        monitor.stop.check()?;
        let totals = counts[first..].iter().scan(0, |total, count| Some(*total + count).inspect(|&sum| *total = sum));
        let end =
            first + totals.take(BATCH_SECTIONS as usize).take_while(|&total| total <= batch_labels).count().max(1);
        let walking = Walking { graph, suffixes: &suffixes, known_rows: &known_rows, allowance, most_labels };
        let marks = monitor.time(Stage::GraphMerge, || joined.add_batch(first..end, &mut labels, walking, interval));
        marks.into_iter().flatten().for_each(|row| suffixes.symbols.mark(row));
        first = end;
    }
    drop(labels);
    if limits.label_bytes > LARGE_SORT_BYTES {
        return_freed();
    }

    let Joined { mut bwt, edges, stored_samples, .. } = joined;
    for (letter, own) in edges.iter().enumerate() {
        bwt.first_edges[letter] = edges[..letter].iter().map(|lesser| lesser.count).sum();
        bwt.later_edges.extend(own.later.iter().map(|edge| bwt.first_edges[letter] + edge));
    }
    let find = || rayon::join(|| suffixes.find_marked(&monitor.stop), || bwt.symbols.count()).0;
    let plain = monitor.time(Stage::GraphSamples, find)?;
    let samples = NodeSamples { count: bwt.nodes().div_ceil(interval), stored: stored_samples, plain };
    Ok((bwt, samples))
}
