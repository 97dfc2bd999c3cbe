//! What the walks backwards share: the graph, and the reference's suffixes at the vertex that a walk has come to.

use super::labels::{Allowance, Arena, Key, Label};
use super::sorted_pairs::SortedPairs;
use super::suffixes::SortedSuffixes;
use super::vertices::{Graph, Vertex};
use crate::support::scramble;

#[derive(Clone, Copy)]
pub struct Walking<'a> {
    pub graph: &'a Graph<'a>,
    pub suffixes: &'a SortedSuffixes,
    /// The rows of the positions from which walks come to the reference.
    pub known_rows: &'a SortedPairs,
    pub allowance: &'a Allowance,
    /// The most labels that one place may make.
    pub most_labels: usize,
}

/// The suffixes of the reference that are labels of one vertex. There is usually one, or none on a detour.
///
/// The merge takes a suffix that is not stored for a node of its own, with one edge in and one out. So a walk stores
/// each that has other predecessors, or that may share its node.
pub struct OwnSuffixes<'a> {
    walking: Walking<'a>,
    /// Each as its row and its position, in order.
    found: Vec<(u64, u64)>,
    /// Positions with their rows. The next position's is usually among them, and then a row takes one step.
    recent: [(u64, u64); 256],
}

impl<'a> OwnSuffixes<'a> {
    pub fn new(walking: Walking<'a>) -> Self {
        OwnSuffixes { walking, found: Vec::new(), recent: [(u64::MAX, 0); 256] }
    }

    #[inline]
    pub fn row_of(&mut self, position: u64) -> u64 {
        let slot = |position: u64| usize::from(scramble(position) as u8);
        let recent = |position: u64| Some(self.recent[slot(position)]).filter(|own| own.0 == position);
        let known = recent(position).or_else(|| recent(position + 1));
        let (from, row) = known.unwrap_or_else(|| self.walking.known_rows.from(position)[0]);
        let row = (position..from).fold(row, |row, _| self.walking.suffixes.previous(row));
        self.recent[slot(position)] = (position, row);
        row
    }

    pub fn go_to(&mut self, vertex: Vertex) {
        let graph = self.walking.graph;
        self.found.clear();
        graph.with_members(vertex, |members| {
            for &position in members.iter().take_while(|&&member| member <= graph.end()) {
                // Every member's row is found, so that it is at hand for the next step.
                let row = self.row_of(position);
                if graph.vertex_of_suffix(position) == vertex {
                    self.found.push((row, position));
                }
            }
        });
        self.found.sort_unstable();
    }

    fn store(&mut self, position: u64, arena: &mut Arena) -> Label {
        let graph = self.walking.graph;
        let vertex = graph.vertex_of_suffix(position);
        arena.push(Key::of_suffix(self.row_of(position)), vertex, graph.sole_predecessor(vertex), None)
    }

    /// Also stores the next suffix, whose vertex tells the merge that several edges leave the node.
    fn store_shared(&mut self, position: u64, arena: &mut Arena) -> Label {
        if position < self.walking.graph.end() {
            self.store(position + 1, arena);
        }
        self.store(position, arena)
    }

    pub fn store_all(&mut self, arena: &mut Arena, mut stored: impl FnMut(Label)) {
        let store = if self.found.len() > 1 { Self::store_shared } else { Self::store };
        (0..self.found.len()).for_each(|index| stored(store(self, self.found[index].1, arena)));
    }

    /// Stores those just before and just after the gap of `key`, and gives one of them.
    pub fn store_beside(&mut self, key: Key, arena: &mut Arena) -> Option<Label> {
        let first = self.found.partition_point(|&(row, _)| row + 1 < key.row());
        let end = self.found.partition_point(|&(row, _)| row <= key.row());
        (first..end).fold(None, |_, index| Some(self.store_shared(self.found[index].1, arena)))
    }
}
