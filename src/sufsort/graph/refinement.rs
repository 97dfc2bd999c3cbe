//! Sorts a small graph's paths letter by letter, to count what prefix doubling would hold in each round.

use rustc_hash::FxHashMap;

use super::vertices::{Graph, Vertex};

/// Calls `found` in sorted order for each shortest string that only one vertex spells: with that vertex, the string's
/// length, and the length that it shares with the string before.
pub fn for_each_unique_prefix(graph: &Graph, mut found: impl FnMut(Vertex, usize, usize)) {
    let mut vertices = vec![graph.end()];
    let mut numbers = FxHashMap::from_iter([(graph.end(), 0)]);
    let mut successors: Vec<Vec<u32>> = vec![Vec::new()];
    let mut next = 0;
    while let Some(&vertex) = vertices.get(next) {
        for source in graph.predecessors(vertex).into_iter().flatten() {
            let number = *numbers.entry(source).or_insert_with(|| {
                vertices.push(source);
                successors.push(Vec::new());
                vertices.len() - 1
            });
            successors[number].push(next as u32);
        }
        next += 1;
    }
    let letters: Vec<usize> = vertices.iter().map(|&vertex| graph.letter(vertex)).collect();

    // Each group is the paths that spell one string, as their first and their last vertex, with the string's length.
    let mut groups: Vec<(usize, Vec<(u32, u32)>)> = Vec::new();
    let split = |groups: &mut Vec<_>, length: usize, paths: &mut dyn Iterator<Item = (u32, u32)>| {
        let mut by_letter: [Vec<(u32, u32)>; 6] = Default::default();
        paths.for_each(|path| by_letter[letters[path.1 as usize]].push(path));
        groups.extend(by_letter.into_iter().rev().filter(|paths| !paths.is_empty()).map(|paths| (length + 1, paths)));
    };
    split(&mut groups, 0, &mut (0..vertices.len() as u32).map(|number| (number, number)));
    let mut shared = 0;
    while let Some((length, paths)) = groups.pop() {
        shared = shared.min(length - 1);
        if paths.iter().all(|path| path.0 == paths[0].0) {
            found(vertices[paths[0].0 as usize], length, shared);
            shared = usize::MAX;
        } else {
            let longer = |&(first, last): &(u32, u32)| successors[last as usize].iter().map(move |&next| (first, next));
            split(&mut groups, length, &mut paths.iter().flat_map(longer));
        }
    }
}

/// The most ranks that a round of prefix doubling leaves, of the rounds to `least_length` and beyond. A round has a
/// rank for each string of its length that several vertices spell, and for each run of the others that one does.
pub fn most_doubling_ranks(graph: &Graph, least_length: usize) -> u64 {
    let mut prefixes = Vec::new();
    for_each_unique_prefix(graph, |vertex, length, shared| prefixes.push((vertex, length, shared)));
    let longest = prefixes.iter().map(|prefix| prefix.1).max().unwrap_or(0);
    let ranks = |round: usize| {
        let is_same_rank = |&(one, one_length, _): &_, &(other, length, shared): &(Vertex, usize, usize)| {
            shared >= round || (one == other && length.max(one_length) <= round)
        };
        prefixes.chunk_by(is_same_rank).count() as u64
    };
    // A round takes place only if the one before left a tie.
    let rounds = std::iter::successors(Some(least_length), |length| Some(2 * length));
    rounds.take_while(|round| round / 2 < longest).map(ranks).max().unwrap_or(0)
}
