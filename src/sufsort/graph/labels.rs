//! The labels that are stored, each as its place among the reference's suffixes and the label that it extends.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

use super::suffixes::SortedSuffixes;
use super::vertices::{VERTEX_BITS, Vertex};

/// Where a label stands: in a row of the reference's suffixes, or in the gap before that row. Labels in one gap are
/// ordered by their first base, and then by the labels that they extend.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(u64);

impl Key {
    const BITS: u32 = 41;
    const SUFFIX: u64 = 4;

    pub fn of_suffix(row: u64) -> Key {
        Key(row << 3 | Key::SUFFIX)
    }

    pub fn row(self) -> u64 {
        self.0 >> 3
    }

    pub fn is_suffix(self) -> bool {
        self.0 & 7 == Key::SUFFIX
    }

    /// The key of this label with `base` in front.
    #[inline]
    pub fn after(self, base: u8, suffixes: &SortedSuffixes) -> Key {
        let is_suffix = self.is_suffix() && suffixes.is_preceded_by(base, self.row());
        Key(suffixes.prepend(base, self.row()) << 3 | if is_suffix { Key::SUFFIX } else { base.into() })
    }
}

/// The number of a label's arena, above its index there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelId(u64);

impl LabelId {
    pub fn new(arena: usize, index: usize) -> LabelId {
        LabelId((arena as u64) << 32 | index as u64)
    }

    fn arena(self) -> usize {
        (self.0 >> 32) as usize
    }

    fn index(self) -> usize {
        self.0 as u32 as usize
    }
}

#[derive(Clone, Copy)]
pub struct Label {
    pub id: LabelId,
    pub key: Key,
}

/// A label that is not extended, and another of its vertex that stands in for it. That holds for as long as no label
/// of another vertex lies between them. No suffix of the reference does.
#[derive(Clone, Copy)]
pub struct LabelSpan {
    pub leaf: Label,
    pub proxy: LabelId,
}

// A label's word holds its key, how far back its parent is, the base before it, and the high bits of its vertex.
const DISTANCE_BITS: u32 = 12;
const FAR: u64 = (1 << DISTANCE_BITS) - 1;
const BASE_SHIFT: u32 = Key::BITS + DISTANCE_BITS;
const VERTEX_SHIFT: u32 = BASE_SHIFT + 3;
const _: () = assert!(VERTEX_SHIFT + VERTEX_BITS - 32 == u64::BITS);

pub const BYTES_PER_LABEL: u64 = (size_of::<u64>() + size_of::<u32>()) as u64;

/// The labels that one thread made at a time.
pub struct Arena {
    number: usize,
    words: Vec<u64>,
    /// The low bits of each vertex. Once the merge has taken those, the label's tie rank has their place.
    vertices: Vec<AtomicU32>,
    /// The parents that are in another arena or far back, by index.
    far_parents: Vec<(u32, LabelId)>,
    pub spans: Vec<LabelSpan>,
    /// Before the merge, each label's rank in its gap plus one, where that was costly to find.
    tie_ranks: OnceLock<Box<[AtomicU32]>>,
    /// The labels that have been counted against the allowance.
    charged: usize,
}

impl Arena {
    pub fn new(number: usize) -> Arena {
        let (words, vertices, far_parents, spans, tie_ranks) = Default::default();
        Arena { number, words, vertices, far_parents, spans, tie_ranks, charged: 0 }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// A suffix of the reference needs no parent. `sole_predecessor` is the graph's, of `vertex`.
    #[inline]
    pub fn push(&mut self, key: Key, vertex: Vertex, sole_predecessor: Option<u8>, parent: Option<LabelId>) -> Label {
        let id = LabelId::new(self.number, self.len());
        let distance = parent.map_or(0, |parent| (id.0 - parent.0).min(FAR));
        if let Some(parent) = parent.filter(|_| distance == FAR) {
            self.far_parents.push((id.index() as u32, parent));
        }
        let base = u64::from(sole_predecessor.unwrap_or(4));
        self.words.push(key.0 | distance << Key::BITS | base << BASE_SHIFT | vertex >> 32 << VERTEX_SHIFT);
        self.vertices.push(AtomicU32::new(vertex as u32));
        Label { id, key }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.words.iter().map(|word| Key(word % (1 << Key::BITS)))
    }

    pub fn vertex(&self, index: usize) -> Vertex {
        self.words[index] >> VERTEX_SHIFT << 32 | u64::from(self.vertices[index].load(Relaxed))
    }

    pub fn sole_predecessor(&self, index: usize) -> Option<u8> {
        Some((self.words[index] >> BASE_SHIFT & 7) as u8).filter(|&base| base < 4)
    }

    /// Counts the labels that are new against `allowance`, a few thousand at a time. Gives whether they fit.
    #[inline]
    pub fn charge(&mut self, allowance: &Allowance) -> bool {
        let new = self.len() - self.charged;
        new < 1 << 12 || {
            self.charged += new;
            allowance.take(new as u64 * BYTES_PER_LABEL)
        }
    }

    /// Frees its spare room, and charges all that is left.
    pub fn close(&mut self, allowance: &Allowance) -> bool {
        self.words.shrink_to_fit();
        self.vertices.shrink_to_fit();
        // A span is copied twice while it is checked.
        let lists = 3 * size_of_val(&self.spans[..]) + 2 * size_of_val(&self.far_parents[..]);
        allowance.take((self.len() - self.charged) as u64 * BYTES_PER_LABEL + lists as u64)
    }
}

/// The bytes that labels may still take.
pub struct Allowance {
    left: AtomicI64,
    total: u64,
}

impl Allowance {
    pub fn new(bytes: u64) -> Allowance {
        let total = bytes.min(i64::MAX as u64);
        Allowance { left: AtomicI64::new(total as i64), total }
    }

    /// Once this has failed, it fails for every thread.
    fn take(&self, bytes: u64) -> bool {
        self.left.fetch_sub(bytes as i64, Relaxed) >= bytes as i64
    }

    pub fn left(&self) -> u64 {
        self.left.load(Relaxed).max(0) as u64
    }
}

/// The sort was given up, because one place has too many paths or all have more than the allowance.
#[derive(Debug)]
pub struct TooManyPaths {
    /// The place that had made the most labels by then, and their number.
    pub region: Range<u64>,
    pub labels: u64,
    /// A position in another copy of that place, if one is known.
    pub copy: Option<u64>,
}

impl fmt::Display for TooManyPaths {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the graph has too many paths at {:?} of its text", self.region)
    }
}

impl std::error::Error for TooManyPaths {}

#[derive(Default)]
pub struct PathLabels {
    pub arenas: Vec<Arena>,
    /// The merge has taken the labels before this row, or is taking them.
    pub merged_rows: u64,
}

impl PathLabels {
    /// Keeps the arenas and gives their spans. If any thread gave up, gives the reason of the one that made the most.
    pub fn add(&mut self, made: Vec<Result<Arena, TooManyPaths>>) -> Result<Vec<LabelSpan>, TooManyPaths> {
        let (mut spans, mut failures) = (Vec::new(), Vec::new());
        for outcome in made {
            match outcome {
                Ok(mut arena) => {
                    spans.extend(std::mem::take(&mut arena.spans));
                    self.arenas.push(arena);
                }
                Err(failure) => failures.push(failure),
            }
        }
        failures.into_iter().max_by_key(|failure| failure.labels).map_or(Ok(spans), Err)
    }

    /// Frees the tie ranks that have memory of their own, and gives the memory that is still held.
    pub fn shrink(&mut self) -> u64 {
        self.arenas.iter_mut().for_each(|arena| arena.tie_ranks = OnceLock::new());
        let far_parents: usize = self.arenas.iter().map(|arena| size_of_val(&arena.far_parents[..])).sum();
        self.count() * BYTES_PER_LABEL + 2 * far_parents as u64
    }

    pub fn count(&self) -> u64 {
        self.arenas.iter().map(|arena| arena.len() as u64).sum()
    }

    pub fn get(&self, id: LabelId) -> Label {
        Label { id, key: Key(self.arenas[id.arena()].words[id.index()] % (1 << Key::BITS)) }
    }

    /// The label without its first base. It is not a suffix of the reference.
    pub fn parent(&self, id: LabelId) -> Label {
        let arena = &self.arenas[id.arena()];
        self.get(match arena.words[id.index()] >> Key::BITS & FAR {
            FAR => arena.far_parents[arena.far_parents.partition_point(|far| (far.0 as usize) < id.index())].1,
            distance => LabelId(id.0 - distance),
        })
    }

    fn tie_slot(&self, Label { id, key }: Label) -> Option<&AtomicU32> {
        let arena = &self.arenas[id.arena()];
        let slots = if key.row() < self.merged_rows { &arena.vertices[..] } else { arena.tie_ranks.get()? };
        Some(&slots[id.index()])
    }

    pub fn tie_rank(&self, label: Label) -> Option<u32> {
        self.tie_slot(label).map(|slot| slot.load(Relaxed)).filter(|&rank| rank > 0)
    }

    pub fn forget_tie_rank(&self, label: Label) {
        self.tie_slot(label).inspect(|slot| slot.store(0, Relaxed));
    }

    /// Ranks only save time, so those that need memory leave a third of the allowance to the labels.
    pub fn remember_tie_rank(&self, label: Label, rank: u32, allowance: &Allowance) {
        let arena = &self.arenas[label.id.arena()];
        let bytes = (arena.len() * size_of::<u32>()) as u64;
        if self.tie_slot(label).is_none() && allowance.left() > allowance.total / 3 + bytes {
            arena.tie_ranks.get_or_init(|| {
                allowance.take(bytes);
                (0..arena.len()).map(|_| AtomicU32::new(0)).collect()
            });
        }
        self.tie_slot(label).inspect(|slot| slot.store(rank + 1, Relaxed));
    }
}
