//! Walks backwards from every branch, and stores the labels that suffixes of other vertices keep apart.
//!
//! Two labels of one vertex that have nothing between them stay neighbours whatever is put in front of both. So a label
//! is extended only while a suffix of the reference parts it from the others of its vertex. That takes about log4(n)
//! bases in unique sequence. Whether other stored labels lie between is left to `conflicts`.

use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::labels::{Arena, Key, Label, LabelId, LabelSpan, TooManyPaths};
use super::vertices::Vertex;
use super::walking::{OwnSuffixes, Walking};

/// The branches that a thread takes on at a time.
const BRANCHES: usize = 1 << 10;

/// A label that waits for the sweep to come to its vertex. The highest level comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    level: u64,
    vertex: Vertex,
    /// Whether its last branch is one of this sweep's. The others are another sweep's too, and are made again here
    /// so that this sweep's labels can end beside them.
    is_own: bool,
    key: Key,
    parent: LabelId,
}

struct Sweep<'a> {
    walking: Walking<'a>,
    own_suffixes: OwnSuffixes<'a>,
    arena: Arena,
    waiting: BinaryHeap<Arrival>,
    own_waiting: usize,
    /// At the vertex being visited: what arrived, and the labels that go on.
    arrived: Vec<Arrival>,
    extended: Vec<(Label, bool)>,
}

impl Sweep<'_> {
    fn visit(&mut self, vertex: Vertex, is_own_branch: bool) {
        let Walking { graph, suffixes, .. } = self.walking;
        let sole_predecessor = graph.sole_predecessor(vertex);
        self.own_suffixes.go_to(vertex);
        if sole_predecessor.is_none() {
            self.own_suffixes.store_all(&mut self.arena, |label| self.extended.push((label, is_own_branch)));
        }

        let mut arrived = std::mem::take(&mut self.arrived);
        arrived.sort_unstable_by_key(|arrival| (arrival.key, arrival.is_own));
        for in_gap in arrived.chunk_by(|one, other| one.key == other.key) {
            let mut proxy = self.own_suffixes.store_beside(in_gap[0].key, &mut self.arena).map(|suffix| suffix.id);
            for arrival in in_gap {
                let label = self.arena.push(arrival.key, vertex, sole_predecessor, Some(arrival.parent));
                match proxy {
                    Some(proxy) => self.arena.spans.push(LabelSpan { leaf: label, proxy }),
                    None => self.extended.push((label, arrival.is_own)),
                }
                proxy.get_or_insert(label.id);
            }
        }
        arrived.clear();
        self.arrived = arrived;

        if self.extended.is_empty() {
            return;
        }
        let predecessors = graph.predecessors_given(vertex, sole_predecessor);
        for (base, vertex) in (0..4).zip(predecessors).filter_map(|(base, vertex)| Some((base, vertex?))) {
            let level = graph.level(vertex);
            for &(label, is_own) in &self.extended {
                let key = label.key.after(base, suffixes);
                if !key.is_suffix() {
                    suffixes.symbols.view().prefetch(key.row());
                    self.own_waiting += usize::from(is_own);
                    self.waiting.push(Arrival { level, vertex, is_own, key, parent: label.id });
                }
            }
            if vertex < graph.end() {
                suffixes.symbols.view().prefetch(self.own_suffixes.row_of(vertex));
            }
        }
        self.extended.clear();
    }

    /// `branches` are levels and vertices, in rising order.
    fn run(mut self, mut branches: &[(u64, Vertex)]) -> Result<Arena, TooManyPaths> {
        let Walking { graph, allowance, most_labels, .. } = self.walking;
        // Where nothing was waiting last, and the labels up to there.
        let mut quiet = (0, 0);
        let mut vertex = 0;
        let failure = |arena: &Arena, vertex, (start, before): (Vertex, usize)| TooManyPaths {
            region: graph.place(vertex)..graph.place(start) + 1,
            labels: (arena.len() - before) as u64,
            copy: None,
        };
        while self.own_waiting > 0 || !branches.is_empty() {
            let arrival = self.waiting.peek().map(|arrival| (arrival.level, arrival.vertex));
            let next = arrival.max(branches.last().copied());
            vertex = next.expect("something is left").1;
            if arrival.is_none() {
                quiet = (vertex, self.arena.len());
            }
            while self.waiting.peek().is_some_and(|arrival| arrival.vertex == vertex) {
                self.arrived
                    .extend(self.waiting.pop().inspect(|arrival| self.own_waiting -= usize::from(arrival.is_own)));
            }
            let is_own_branch = branches.last().copied() == next && branches.split_off_last().is_some();
            self.visit(vertex, is_own_branch);
            if self.arena.len() - quiet.1 > most_labels || !self.arena.charge(allowance) {
                return Err(failure(&self.arena, vertex, quiet));
            }
        }
        if self.arena.close(allowance) { Ok(self.arena) } else { Err(failure(&self.arena, vertex, quiet)) }
    }
}

/// Sweeps the whole graph, on all cores.
pub fn sweep(walking: Walking) -> Vec<Result<Arena, TooManyPaths>> {
    let graph = walking.graph;
    let mut branches: Vec<_> = graph.branching_vertices().map(|vertex| (graph.level(vertex), vertex)).collect();
    branches.par_sort_unstable();
    branches.dedup();
    let run = |(number, branches)| {
        let (own_suffixes, arena) = (OwnSuffixes::new(walking), Arena::new(number));
        let (waiting, arrived, extended) = Default::default();
        Sweep { walking, own_suffixes, arena, waiting, own_waiting: 0, arrived, extended }.run(branches)
    };
    branches.par_chunks(BRANCHES).with_max_len(1).enumerate().map(run).collect()
}
