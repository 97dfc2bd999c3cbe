//! Prefix doubling on a small graph, only to count its ranks: HISAT2 gives a local graph up by that count.

use rustc_hash::FxHashMap;

use super::vertices::{Graph, Vertex};

/// Every vertex, the end first, and the successors of each as indexes into that list.
pub fn list_vertices(graph: &Graph) -> (Vec<Vertex>, Vec<Vec<u32>>) {
    let mut vertices = vec![graph.end()];
    let mut numbers = FxHashMap::from_iter([(graph.end(), 0)]);
    let mut successors: Vec<Vec<u32>> = vec![Vec::new()];
    let mut next = 0;
    while let Some(&vertex) = vertices.get(next) {
        for source in graph.predecessors_given(vertex, graph.sole_predecessor(vertex)).into_iter().flatten() {
            let number = *numbers.entry(source).or_insert_with(|| {
                vertices.push(source);
                successors.push(Vec::new());
                vertices.len() - 1
            });
            successors[number].push(next as u32);
        }
        next += 1;
    }
    (vertices, successors)
}

/// A path of the round's length. Once no other vertex spells its string, it is settled and goes on to nothing.
#[derive(Clone, Copy)]
struct RankedPath {
    /// The ranks of its two halves, or its own rank and 0.
    key: [u32; 2],
    start: u32,
    next: Option<u32>,
}

/// Ranks the paths by their keys, and makes one path of each run that is settled at one vertex. Gives the ranks.
fn rank(paths: &mut Vec<RankedPath>) -> u32 {
    paths.sort_unstable_by_key(|path| path.key);
    let mut ranked: Vec<RankedPath> = Vec::with_capacity(paths.len());
    let (mut ranks, mut last_settled) = (0, None);
    for tied in paths.chunk_by(|one, other| one.key == other.key) {
        let settled = Some(tied[0].start).filter(|&start| tied.iter().all(|path| path.start == start));
        match settled {
            Some(_) if settled == last_settled => continue,
            Some(start) => ranked.push(RankedPath { key: [ranks, 0], start, next: None }),
            None => ranked.extend(tied.iter().map(|&path| RankedPath { key: [ranks, 0], ..path })),
        }
        (ranks, last_settled) = (ranks + 1, settled);
    }
    *paths = ranked;
    ranks
}

/// The most ranks that a round leaves, of the rounds to `least_length` and beyond. A round has a rank for each string
/// of its length that several vertices spell, and for each run of the others that one does.
pub fn most_doubling_ranks(graph: &Graph, least_length: usize) -> u64 {
    let (vertices, successors) = list_vertices(graph);
    let mut paths = Vec::new();
    for ((start, &vertex), successors) in (0..).zip(&vertices).zip(&successors) {
        let path = |next| RankedPath { key: [graph.letter(vertex) as u32, 0], start, next };
        paths.extend(successors.iter().copied().map(Some).chain(successors.is_empty().then_some(None)).map(path));
    }
    rank(&mut paths);
    let (mut length, mut most) = (1, 0);
    while paths.iter().any(|path| path.next.is_some()) {
        let mut by_start = paths.clone();
        by_start.sort_unstable_by_key(|path| path.start);
        let halves: Vec<&[RankedPath]> = by_start.chunk_by(|one, other| one.start == other.start).collect();
        for path in std::mem::take(&mut paths) {
            let longer = |half: &RankedPath| RankedPath { key: [path.key[0], half.key[0]], next: half.next, ..path };
            match path.next {
                Some(next) => paths.extend(halves[next as usize].iter().map(longer)),
                None => paths.push(path),
            }
        }
        length *= 2;
        let ranks = rank(&mut paths);
        most = if length >= least_length { most.max(ranks) } else { 0 };
    }
    most.into()
}
