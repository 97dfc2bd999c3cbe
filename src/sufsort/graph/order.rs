//! Puts stored labels in order.

use rayon::prelude::*;

use super::labels::{Allowance, Arena, Key, Label, LabelId, PathLabels};
use super::vertices::Vertex;

/// Labels are gathered, and rows are merged, in sections of this many rows of the reference.
pub const SECTION_ROWS: u64 = if cfg!(test) { 1 << 7 } else { 1 << 20 };
/// A tie that takes more steps than this for each label is remembered, for the ties among their extensions.
const COSTLY_STEPS: usize = 6;

/// A label with what the merge needs of it.
#[derive(Clone, Copy)]
pub struct MergeEntry {
    pub label: Label,
    pub vertex: Vertex,
    pub sole_predecessor: Option<u8>,
}

pub fn section_of(key: Key) -> usize {
    (key.row() / SECTION_ROWS) as usize
}

/// The labels whose keys are `wanted`, sorted by key, for each of the `count` sections from `first` on.
pub fn gather(
    labels: &PathLabels,
    first: usize,
    count: usize,
    wanted: impl Fn(Key) -> bool + Sync,
) -> Vec<Vec<MergeEntry>> {
    let share = labels.arenas.len().div_ceil(2 * rayon::current_num_threads()).max(1);
    let pick = |(part, arenas): (usize, &[Arena])| {
        let mut sections = vec![Vec::new(); count];
        for (number, arena) in (part * share..).zip(arenas) {
            for (index, key) in arena.keys().enumerate() {
                let Some(section) = sections.get_mut(section_of(key).wrapping_sub(first)).filter(|_| wanted(key))
                else {
                    continue;
                };
                let label = Label { id: LabelId::new(number, index), key };
                section.push(MergeEntry {
                    label,
                    vertex: arena.vertex(index),
                    sole_predecessor: arena.sole_predecessor(index),
                });
                // The gap may have new labels, and is about to be ranked again.
                labels.forget_tie_rank(label);
            }
        }
        sections
    };
    let mut by_section: Vec<Vec<Vec<MergeEntry>>> = vec![Vec::new(); count];
    for part in labels.arenas.par_chunks(share).enumerate().map(pick).collect::<Vec<_>>() {
        by_section.iter_mut().zip(part).for_each(|(parts, entries)| parts.push(entries));
    }
    let sort = |parts: Vec<Vec<MergeEntry>>| {
        let mut entries = parts.concat();
        entries.sort_unstable_by_key(|entry| entry.label.key);
        entries
    };
    by_section.into_par_iter().map(sort).collect()
}

/// Sorts labels of one key, which is a gap's, by the labels that they extend. Those of one vertex stay as they are.
pub fn break_ties(tied: &mut [MergeEntry], labels: &PathLabels, allowance: &Allowance) {
    if tied.iter().all(|entry| entry.vertex == tied[0].vertex) {
        return;
    }
    let mut cursors: Vec<(Label, MergeEntry)> = tied.iter().map(|entry| (entry.label, *entry)).collect();
    let mut steps = 0;
    let mut groups = Vec::new();
    let mut next = Some(0..cursors.len());
    while let Some(range) = next.take().or_else(|| groups.pop()) {
        let group = &mut cursors[range.clone()];
        group.iter_mut().for_each(|(cursor, _)| *cursor = labels.parent(cursor.id));
        steps += group.len();
        group.sort_unstable_by_key(|(cursor, _)| cursor.key);
        let mut start = range.start;
        for same in group.chunk_by_mut(|one, other| one.0.key == other.0.key) {
            start += same.len();
            // Labels that come to one label at the same step are copies of each other.
            if same[0].0.key.is_suffix() || same.iter().all(|(cursor, _)| cursor.id == same[0].0.id) {
                continue;
            }
            if same.iter().all(|(cursor, _)| labels.tie_rank(*cursor).is_some()) {
                same.sort_unstable_by_key(|(cursor, _)| labels.tie_rank(*cursor));
            } else {
                groups.extend(next.replace(start - same.len()..start));
            }
        }
    }
    tied.iter_mut().zip(cursors).for_each(|(entry, (_, sorted))| *entry = sorted);
    if steps > COSTLY_STEPS * tied.len() {
        (0..).zip(tied).for_each(|(rank, entry)| labels.remember_tie_rank(entry.label, rank, allowance));
    }
}
