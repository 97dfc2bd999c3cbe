//! Finds the spans that a stored label of another vertex cuts, and extends both their ends for as long as it does.
//!
//! When no span is cut, the stored labels give every node. A label that is left out could only lie in a foreign span if
//! the leaf that it extends did, or if that leaf's own span were cut.

use anyhow::Result;
use rayon::prelude::*;

use super::labels::{Arena, Key, Label, LabelId, LabelSpan, PathLabels, TooManyPaths};
use super::order::{MergeEntry, SECTION_ROWS, break_ties, gather, section_of};
use super::vertices::Vertex;
use super::walking::{OwnSuffixes, Walking};
use crate::support::scramble;
use crate::support::stop::Stop;

/// The most conflicts that a thread takes on at a time. Where there are few, each may be a long walk.
const CONFLICTS: usize = 1 << 9;
/// A walk follows this many of the vertices that cut its span. Any other that goes on longer is found next round.
const WITNESSES: usize = 4;

/// A span that is cut.
#[derive(Clone, Copy)]
struct Conflict {
    vertex: Vertex,
    leaf: Label,
    /// The other end's key, and its label unless it is a suffix that did not have to be stored.
    proxy: (Key, Option<LabelId>),
    witnesses: [Option<Vertex>; WITNESSES],
}

/// The gaps that have changed, and by chance some others.
struct GapFilter(Vec<u64>);

impl GapFilter {
    /// So that it stays small beside the labels. With more keys than words, it only lets more gaps through.
    const MOST_WORDS: usize = 1 << 23;

    fn of(keys: impl Iterator<Item = Key>, count: usize) -> GapFilter {
        let mut filter = GapFilter(vec![0; (count.next_power_of_two() / 2).clamp(1 << 9, GapFilter::MOST_WORDS)]);
        for key in keys.filter(|key| !key.is_suffix()) {
            let (word, bit) = filter.bit(key);
            filter.0[word] |= bit;
        }
        filter
    }

    #[inline]
    fn bit(&self, key: Key) -> (usize, u64) {
        let hash = scramble(key.row());
        ((hash >> 6) as usize & (self.0.len() - 1), 1 << (hash % 64))
    }

    #[inline]
    fn has(&self, key: Key) -> bool {
        let (word, bit) = self.bit(key);
        !key.is_suffix() && self.0[word] & bit != 0
    }
}

/// Checks the spans of one key against `tied`, its labels in order.
fn check_gap(
    tied: &[MergeEntry],
    spans: &[LabelSpan],
    labels: &PathLabels,
    whole: &mut Vec<LabelSpan>,
    cut: &mut Vec<Conflict>,
) {
    let runs: Vec<&[MergeEntry]> = tied.chunk_by(|one, other| one.vertex == other.vertex).collect();
    let numbered =
        runs.iter().enumerate().flat_map(|(run, entries)| entries.iter().map(move |entry| (entry.label.id, run)));
    let mut run_by_label: Vec<_> = numbered.collect();
    run_by_label.sort_unstable();
    let run_of = |label: Label| run_by_label[run_by_label.partition_point(|own| own.0 < label.id)].1;
    for &span in spans {
        let (leaf, proxy) = (run_of(span.leaf), labels.get(span.proxy));
        let vertex = runs[leaf][0].vertex;
        let between = match proxy.key.is_suffix() {
            true if proxy.key < span.leaf.key => &runs[..leaf],
            true => &runs[leaf..],
            false => &runs[leaf.min(run_of(proxy))..leaf.max(run_of(proxy))],
        };
        let mut foreign = between.iter().map(|run| run[0].vertex).filter(|&other| other != vertex);
        match [(); WITNESSES].map(|()| foreign.next()) {
            [None, ..] => whole.push(span),
            witnesses => cut.push(Conflict { vertex, leaf: span.leaf, proxy: (proxy.key, Some(proxy.id)), witnesses }),
        }
    }
}

/// `entries` and `spans` are a section's, sorted by key. Gives the spans that are whole, and those that are cut.
fn check(
    mut entries: Vec<MergeEntry>,
    spans: &[LabelSpan],
    labels: &PathLabels,
    walking: Walking,
) -> (Vec<LabelSpan>, Vec<Conflict>) {
    let (mut whole, mut cut) = (Vec::new(), Vec::new());
    let mut groups = entries.chunk_by_mut(|one, other| one.label.key == other.label.key);
    for spans in spans.chunk_by(|one, other| one.leaf.key == other.leaf.key) {
        let tied = groups.find(|tied| tied[0].label.key == spans[0].leaf.key).expect("a leaf is a stored label");
        if tied.iter().all(|entry| entry.vertex == tied[0].vertex) {
            whole.extend(spans);
        } else {
            break_ties(tied, labels, walking.allowance);
            check_gap(tied, spans, labels, &mut whole, &mut cut);
        }
    }
    (whole, cut)
}

/// Extends the ends of each conflict along every path that one of its witnesses shares, and one base further.
fn extend(number: usize, conflicts: &[Conflict], walking: Walking) -> Result<Arena, TooManyPaths> {
    let Walking { graph, suffixes, allowance, most_labels, .. } = walking;
    let predecessors = |vertex: Vertex| graph.predecessors_given(vertex, graph.sole_predecessor(vertex));
    let mut own_suffixes = OwnSuffixes::new(walking);
    let mut arena = Arena::new(number);
    let mut largest = TooManyPaths { region: 0..0, labels: 0, copy: None };
    for &first in conflicts {
        let before = arena.len();
        let mut leftmost = graph.place(first.vertex);
        let mut stack = vec![first];
        let mut has_room = true;
        while has_room && let Some(conflict) = stack.pop() {
            let of_witnesses = conflict.witnesses.map(|witness| witness.map_or([None; 5], predecessors));
            let Conflict { leaf, proxy: (proxy_key, mut proxy_id), .. } = conflict;
            for (base, vertex) in (0..4).zip(predecessors(conflict.vertex)) {
                let Some(vertex) = vertex else { continue };
                let sole_predecessor = graph.sole_predecessor(vertex);
                let leaf = arena.push(leaf.key.after(base, suffixes), vertex, sole_predecessor, Some(leaf.id));
                let witnesses = of_witnesses.map(|own| own[usize::from(base)].filter(|&witness| witness != vertex));
                let is_cut = witnesses.iter().any(Option::is_some);
                let key = proxy_key.after(base, suffixes);
                // A suffix that a witness parts from the leaf shares no node with it, so the merge needs nothing of it.
                if is_cut && key.is_suffix() && !graph.is_set(vertex) {
                    stack.push(Conflict { vertex, leaf, proxy: (key, None), witnesses });
                    continue;
                }
                let parent = *proxy_id.get_or_insert_with(|| {
                    arena.push(proxy_key, conflict.vertex, graph.sole_predecessor(conflict.vertex), None).id
                });
                let proxy = arena.push(key, vertex, sole_predecessor, Some(parent)).id;
                if !key.is_suffix() || graph.is_set(vertex) {
                    own_suffixes.go_to(vertex);
                    own_suffixes.store_beside(leaf.key, &mut arena);
                }
                if is_cut {
                    stack.push(Conflict { vertex, leaf, proxy: (key, Some(proxy)), witnesses });
                } else {
                    leftmost = leftmost.min(graph.place(vertex));
                    arena.spans.push(LabelSpan { leaf, proxy });
                }
            }
            has_room = arena.len() - before <= most_labels && arena.charge(allowance);
        }
        if (arena.len() - before) as u64 > largest.labels {
            let region = leftmost..graph.place(first.vertex) + 1;
            let copy = first.witnesses[0].map(|witness| graph.place(witness));
            largest = TooManyPaths { region, labels: (arena.len() - before) as u64, copy };
        }
        if !has_room {
            return Err(largest);
        }
    }
    if arena.close(allowance) { Ok(arena) } else { Err(largest) }
}

/// Adds labels until none of the spans is cut. Each round looks only at the gaps that the last one changed.
pub fn resolve(labels: &mut PathLabels, spans: Vec<LabelSpan>, walking: Walking, stop: &Stop) -> Result<()> {
    let sections = (walking.suffixes.length / SECTION_ROWS + 1) as usize;
    let mut changed = GapFilter::of(spans.iter().map(|span| span.leaf.key), spans.len());
    // In several lists, so that all cores can look through them.
    let mut spans = vec![spans];
    loop {
        stop.check()?;
        let take_doubtful =
            |list: &mut Vec<LabelSpan>| list.extract_if(.., |span| changed.has(span.leaf.key)).collect::<Vec<_>>();
        let mut doubtful = spans.par_iter_mut().map(take_doubtful).collect::<Vec<_>>().concat();
        spans.retain(|list| !list.is_empty());
        if doubtful.is_empty() {
            return Ok(());
        }
        doubtful.par_sort_unstable_by_key(|span| span.leaf.key);
        let wanted = GapFilter::of(doubtful.iter().map(|span| span.leaf.key), doubtful.len());
        let check_section = |(section, entries)| {
            let start = |section| doubtful.partition_point(|span| section_of(span.leaf.key) < section);
            check(entries, &doubtful[start(section)..start(section + 1)], labels, walking)
        };
        let gathered = gather(labels, 0, sections, |key| wanted.has(key));
        let mut conflicts = Vec::new();
        for (whole, cut) in gathered.into_par_iter().enumerate().map(check_section).collect::<Vec<_>>() {
            spans.extend(Some(whole).filter(|whole| !whole.is_empty()));
            conflicts.extend(cut);
        }

        let first = labels.arenas.len();
        let share = (conflicts.len() / (64 * rayon::current_num_threads())).clamp(4, CONFLICTS);
        let parts = conflicts.par_chunks(share).with_max_len(1).enumerate();
        spans.push(labels.add(parts.map(|(part, conflicts)| extend(first + part, conflicts, walking)).collect())?);
        let new = &labels.arenas[first..];
        changed = GapFilter::of(new.iter().flat_map(Arena::keys), new.iter().map(Arena::len).sum());
    }
}
