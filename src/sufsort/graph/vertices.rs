//! A variation graph, made reverse-deterministic on demand: no vertex has two predecessors of one letter.
//!
//! The given graph has a vertex for each base of the reference, numbered by position, one for the end, and then those
//! of the detours. The subset construction merges the predecessors that share a letter into a **set**, which gets a
//! number above all of these.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::sorted_pairs::SortedPairs;
use crate::support::lock;

pub type Vertex = u64;

pub const VERTEX_BITS: u32 = 40;
/// The vertex before the first base, and its letter. The end's letter is the largest.
pub const HEAD: Vertex = (1 << VERTEX_BITS) - 1;
pub const HEAD_LETTER: usize = 4;
pub const END_LETTER: usize = 5;

/// Sets are numbered in this many tables, so that threads seldom wait for each other.
const SHARDS: usize = 64;

/// The reference's bases, as part of the complemented text that the sorter takes.
#[derive(Clone, Copy)]
pub struct Backbone<'a> {
    pub complemented: &'a [u64],
    pub start: u64,
    pub length: u64,
}

impl Backbone<'_> {
    #[inline]
    pub fn base(&self, position: u64) -> u8 {
        let at = self.start + position;
        (!self.complemented[(at / 32) as usize] >> (62 - at % 32 * 2) & 3) as u8
    }
}

/// A base of a detour.
#[derive(Clone, Copy)]
pub struct DetourStep {
    pub base: u8,
    /// The position that it replaces or, if it is inserted, that it comes before.
    pub position: u64,
    pub is_inserted: bool,
}

/// A detour's base as it is stored: its place in the order of the sweep, and below that two flags and the base.
#[derive(Clone, Copy)]
struct DetourBase(u64);

impl DetourBase {
    const IS_INSERTED: u64 = 4;
    const IS_FIRST: u64 = 8;

    fn level(self) -> u64 {
        self.0 >> 4
    }
}

/// The low bits of a level tell apart the vertices at one position. The reference's own has them all set.
const LEVEL_BITS: u32 = 20;

/// The ends of a detour that has been added: its first vertex and its last. One without bases is a single edge, so
/// its first is the vertex that it leads to, and its last the one that it leaves.
#[derive(Clone, Copy)]
pub struct Detour {
    first: Vertex,
    last: Vertex,
}

pub struct GraphBuilder<'a> {
    backbone: Backbone<'a>,
    detours: Vec<DetourBase>,
    /// Each as its target and its source.
    edges: Vec<(Vertex, Vertex)>,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(backbone: Backbone<'a>) -> Self {
        GraphBuilder { backbone, detours: Vec::new(), edges: Vec::new() }
    }

    /// Adds a path that spells `steps` in place of the bases from `start` to just before `end`.
    pub fn add(&mut self, start: u64, steps: &[DetourStep], end: u64) -> Detour {
        assert!(start <= end && end <= self.backbone.length && (start < end || !steps.is_empty()));
        let before = start.checked_sub(1).unwrap_or(HEAD);
        let first = self.backbone.length + 1 + self.detours.len() as u64;
        let mut level = (start << LEVEL_BITS).wrapping_sub(1);
        for (number, step) in steps.iter().enumerate() {
            level = level.wrapping_add(1).max(step.position << LEVEL_BITS);
            let flags =
                u64::from(step.is_inserted) * DetourBase::IS_INSERTED + u64::from(number == 0) * DetourBase::IS_FIRST;
            self.detours.push(DetourBase(level << 4 | flags | u64::from(step.base)));
        }
        let detour = match steps.len() as u64 {
            0 => Detour { first: end, last: before },
            count => Detour { first, last: first + count - 1 },
        };
        self.edges.extend([(detour.first, before), (end, detour.last)]);
        detour
    }

    /// Lets a path go from one detour straight into another, which starts where the first ends.
    pub fn link(&mut self, earlier: Detour, later: Detour) {
        self.edges.push((later.first, earlier.last));
    }

    /// Whether nothing has been added to the reference.
    pub fn is_linear(&self) -> bool {
        self.edges.is_empty()
    }

    pub fn finish(mut self) -> Graph<'a> {
        self.detours.shrink_to_fit();
        let mut graph = Graph {
            backbone: self.backbone,
            first_set: self.backbone.length + 1 + self.detours.len() as u64,
            detours: self.detours,
            edges: SortedPairs::new(self.edges),
            sets: (0..SHARDS).map(|_| Mutex::default()).collect(),
            merged_suffixes: SortedPairs::new(Vec::new()),
        };
        graph.merged_suffixes = SortedPairs::new(graph.find_merged_suffixes());
        graph
    }
}

#[derive(Default)]
struct SetTable {
    numbers: FxHashMap<Arc<[Vertex]>, usize>,
    members: Vec<Arc<[Vertex]>>,
}

pub struct Graph<'a> {
    pub backbone: Backbone<'a>,
    detours: Vec<DetourBase>,
    /// The sources of the edges into a vertex, but for the edge from the vertex numbered before it.
    edges: SortedPairs,
    first_set: Vertex,
    sets: Vec<Mutex<SetTable>>,
    /// The positions whose suffix is the label of a set, each with that set.
    merged_suffixes: SortedPairs,
}

impl Graph<'_> {
    /// The memory of a graph with so many detours and bases on them, on a reference of `length` bases, but for its
    /// sets. Each detour has two edges, and a known row at either end.
    pub fn bytes_for(detours: u64, bases: u64, length: u64) -> u64 {
        bases * size_of::<DetourBase>() as u64 + 2 * SortedPairs::bytes_for(2 * detours, length + bases)
    }

    /// The memory that it holds now. Sets are still added while its paths are sorted.
    pub fn bytes(&self) -> u64 {
        let set_bytes = |members: &Arc<[Vertex]>| (size_of_val(&**members) + 16 + 4 * size_of_val(members)) as u64;
        let sets = self.sets.iter().map(|table| lock(table).members.iter().map(set_bytes).sum::<u64>());
        size_of_val(&self.detours[..]) as u64 + self.edges.bytes() + self.merged_suffixes.bytes() + sets.sum::<u64>()
    }

    pub fn end(&self) -> Vertex {
        self.backbone.length
    }

    pub fn is_set(&self, vertex: Vertex) -> bool {
        (self.first_set..HEAD).contains(&vertex)
    }

    /// Gives `work` the given vertices that `vertex` stands for, in order.
    #[inline]
    pub fn with_members<T>(&self, vertex: Vertex, work: impl FnOnce(&[Vertex]) -> T) -> T {
        if !self.is_set(vertex) {
            return work(&[vertex]);
        }
        let number = (vertex - self.first_set) as usize;
        let members = Arc::clone(&lock(&self.sets[number % SHARDS]).members[number / SHARDS]);
        work(&members)
    }

    fn vertex_of(&self, members: &[Vertex]) -> Vertex {
        if let &[only] = members {
            return only;
        }
        let shard = (FxBuildHasher.hash_one(members) >> 20) as usize % SHARDS;
        let table = &mut *lock(&self.sets[shard]);
        let number = table.numbers.get(members).copied().unwrap_or_else(|| {
            table.members.push(members.into());
            table.numbers.insert(Arc::clone(&table.members[table.members.len() - 1]), table.members.len() - 1);
            table.members.len() - 1
        });
        self.first_set + (number * SHARDS + shard) as u64
    }

    #[inline]
    fn detour_base(&self, given: Vertex) -> Option<DetourBase> {
        self.detours.get(given.checked_sub(self.end() + 1)? as usize).copied()
    }

    #[inline]
    fn given_letter(&self, given: Vertex) -> usize {
        match self.detour_base(given) {
            Some(base) => (base.0 & 3) as usize,
            None if given == HEAD => HEAD_LETTER,
            None if given == self.end() => END_LETTER,
            None => self.backbone.base(given).into(),
        }
    }

    pub fn letter(&self, vertex: Vertex) -> usize {
        self.with_members(vertex, |members| self.given_letter(members[0]))
    }

    /// A number that falls along every edge, backwards. Its high bits are a position.
    #[inline]
    pub fn level(&self, vertex: Vertex) -> u64 {
        let level =
            |&given: &Vertex| self.detour_base(given).map_or(((given + 1) << LEVEL_BITS) - 1, DetourBase::level);
        self.with_members(vertex, |members| members.iter().map(level).max().unwrap_or(0))
    }

    /// Where in the reference `vertex` is, for a message.
    pub fn place(&self, vertex: Vertex) -> u64 {
        self.level(vertex) >> LEVEL_BITS
    }

    /// The largest position among its members. Inserted bases have none.
    pub fn position(&self, vertex: Vertex) -> Option<u64> {
        let position = |&given: &Vertex| match self.detour_base(given) {
            Some(base) => (base.0 & DetourBase::IS_INSERTED == 0).then(|| base.level() >> LEVEL_BITS),
            None => Some(given),
        };
        self.with_members(vertex, |members| members.iter().filter_map(position).max())
    }

    /// The letter of the vertex numbered before `vertex`, if that is its only predecessor.
    #[inline]
    pub fn sole_predecessor(&self, vertex: Vertex) -> Option<u8> {
        let is_chained = match self.detour_base(vertex) {
            Some(base) => base.0 & DetourBase::IS_FIRST == 0,
            None => (1..=self.end()).contains(&vertex) && self.edges.get(vertex).next().is_none(),
        };
        is_chained.then(|| self.given_letter(vertex - 1) as u8)
    }

    /// The same as `predecessors`, and quicker where `vertex` has a sole one.
    #[inline]
    pub fn predecessors_given(&self, vertex: Vertex, sole_predecessor: Option<u8>) -> [Option<Vertex>; 5] {
        let chained = |base: u8| std::array::from_fn(|letter| (letter == usize::from(base)).then(|| vertex - 1));
        sole_predecessor.map_or_else(|| self.predecessors(vertex), chained)
    }

    /// The predecessor of each letter: the four bases and the head's.
    pub fn predecessors(&self, vertex: Vertex) -> [Option<Vertex>; 5] {
        let mut sources = Vec::new();
        self.with_members(vertex, |members| {
            for &given in members.iter().filter(|&&given| given != HEAD) {
                let is_chained = self.detour_base(given).is_none_or(|base| base.0 & DetourBase::IS_FIRST == 0);
                sources.extend(is_chained.then(|| given.checked_sub(1).unwrap_or(HEAD)));
                sources.extend(self.edges.get(given));
            }
        });
        sources.sort_unstable_by_key(|&source| (self.given_letter(source), source));
        sources.dedup();
        let mut predecessors = [None; 5];
        for members in sources.chunk_by(|&one, &other| self.given_letter(one) == self.given_letter(other)) {
            predecessors[self.given_letter(members[0])] = Some(self.vertex_of(members));
        }
        predecessors
    }

    /// The positions with an edge from a detour, from the last to the first.
    fn targets(&self) -> impl Iterator<Item = u64> {
        let all = self.edges.from(0);
        let of_backbone = &all[..all.len() - self.edges.from(self.end() + 1).len()];
        of_backbone.chunk_by(|one, other| one.0 == other.0).rev().map(|edges| edges[0].0)
    }

    /// The positions in `range` at which a detour joins the reference.
    pub fn branches_in(&self, range: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
        let edges = self.edges.from(range.start).chunk_by(|one, other| one.0 == other.0);
        edges.map(|edges| edges[0].0).take_while(move |&target| target < range.end.min(self.end()))
    }

    /// Follows the reference backwards from each branch, for as long as another path spells the same.
    fn find_merged_suffixes(&self) -> Vec<(u64, Vertex)> {
        let mut merged: Vec<(u64, Vertex)> = Vec::new();
        for target in self.targets() {
            if merged.last().is_some_and(|last| last.0 <= target) {
                continue;
            }
            let mut vertex = target;
            for position in (0..target).rev() {
                vertex =
                    self.predecessors(vertex)[usize::from(self.backbone.base(position))].expect("it is a member's");
                if !self.is_set(vertex) {
                    break;
                }
                merged.push((position, vertex));
            }
        }
        merged
    }

    /// The vertex whose label is the reference's suffix at `position`.
    #[inline]
    pub fn vertex_of_suffix(&self, position: u64) -> Vertex {
        self.merged_suffixes.get(position).next().unwrap_or(position)
    }

    /// The vertices of the suffixes that do not have a sole predecessor, some of them twice.
    pub fn branching_vertices(&self) -> impl Iterator<Item = Vertex> {
        let merged = self.merged_suffixes.from(0).iter().map(|pair| pair.1);
        self.targets().chain([0]).map(|position| self.vertex_of_suffix(position)).chain(merged)
    }

    /// The positions at which a walk backwards may come to the reference, or start on it.
    pub fn entry_positions(&self) -> impl Iterator<Item = u64> {
        let ends = self.edges.from(0).iter().flat_map(|&(target, source)| [target, source]);
        ends.filter(|&vertex| vertex < self.end()).chain([0])
    }
}
