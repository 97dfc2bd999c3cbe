use super::doubling::list_vertices;
use super::vertices::{HEAD, Vertex};
use super::*;
use crate::seq::packed::PackedDna;
use crate::sufsort::SmallSorter;
use crate::testing::{Random, hard_texts, repeat_rich, seeds, silent};

const LAST_ROW: u64 = 1 << 40;
const AMPLE: PathLimits = PathLimits { label_bytes: u64::MAX, labels_in_one_place: 1 << 18 };

fn complemented(codes: &[u8]) -> PackedDna {
    PackedDna::from_symbols(codes, |code| 3 - code).unwrap()
}

fn suffixes_of(text: &PackedDna, interval: u64) -> SortedSuffixes {
    let mut collector = SuffixCollector::new(text.len(), LAST_ROW, interval).unwrap();
    collector.push(&SmallSorter::default().sort(text.words(), 0..text.len(), LAST_ROW - text.len(), 1), 1);
    collector.finish()
}

fn builder_on(text: &PackedDna) -> GraphBuilder<'_> {
    GraphBuilder::new(Backbone { complemented: text.words(), start: 0, length: text.len() })
}

/// Substitutions, insertions, deletions, long jumps, and several of them on one path.
fn random_graph<'a>(random: &mut Random, codes: &[u8], text: &'a PackedDna, detours: usize) -> Graph<'a> {
    let mut builder = builder_on(text);
    for _ in 0..detours {
        let start = random.below(codes.len());
        let longest = random.pick(&[1, 1, 4, 12, 400]);
        let end = (start + 1 + random.below(longest)).min(codes.len());
        let mut steps = Vec::new();
        for position in (start..end).filter(|_| longest < 400) {
            let step = |base, is_inserted| DetourStep { base, position: position as u64, is_inserted };
            match random.below(if longest == 1 { 4 } else { 10 }) {
                0 => {}
                1 => steps.extend([step(codes[position], true), step(codes[position], false)]),
                2 => steps.extend([step(random.below(4) as u8, true), step(codes[position], false)]),
                3 => steps.push(step(random.below(4) as u8, false)),
                _ => steps.push(step(codes[position], false)),
            }
        }
        builder.add(start as u64, &steps, end as u64);
    }
    builder.finish()
}

/// Calls `found` in sorted order for each shortest string that only one vertex spells: with that vertex, the string's
/// length, and the length that it shares with the string before.
fn for_each_unique_prefix(graph: &Graph, mut found: impl FnMut(Vertex, usize, usize)) {
    let (vertices, successors) = list_vertices(graph);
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

/// What `most_doubling_ranks` must give, from the unique prefixes.
fn most_ranks_by_prefixes(graph: &Graph, least_length: usize) -> u64 {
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

fn check_against_refinement(graph: &Graph, bwt: &GraphBwt, samples: &NodeSamples, interval: usize, case: u64) {
    let mut nodes = Vec::new();
    for_each_unique_prefix(graph, |vertex, _, _| nodes.extend((vertex != HEAD).then_some(vertex)));
    nodes.dedup();
    let (mut rows, mut later_rows) = (Vec::new(), Vec::new());
    for &vertex in &nodes {
        let first = rows.len() as u64;
        rows.extend(
            graph.predecessors(vertex).into_iter().enumerate().filter_map(|(letter, source)| Some((letter, source?))),
        );
        later_rows.extend(first + 1..rows.len() as u64);
    }
    assert_eq!((bwt.nodes(), bwt.rows), (nodes.len() as u64, rows.len() as u64), "case {case}");
    let letter = |row| if bwt.head_rows.contains(&row) { 4 } else { bwt.symbols.window(row) as usize % 4 };
    assert!((0..bwt.rows).map(letter).eq(rows.iter().map(|row| row.0)), "case {case}");
    assert_eq!(bwt.later_rows, later_rows, "case {case}");
    rows.sort_by_key(|row| row.0);
    let later_edges: Vec<u64> =
        (1..rows.len()).filter(|&edge| rows[edge] == rows[edge - 1]).map(|edge| edge as u64).collect();
    assert_eq!(bwt.later_edges, later_edges, "case {case}");
    let positions = nodes.iter().step_by(interval).map(|&vertex| graph.position(vertex).unwrap_or(u64::MAX));
    assert!(samples.iter().eq(positions), "case {case}");
}

#[test]
fn the_nodes_are_those_of_sorting_letter_by_letter() {
    let mut compared = 0;
    for case in seeds(60) {
        let random = &mut Random(case);
        let longest = random.pick(&[12, 150, 700, 700, 9000]);
        let length = 1 + random.below(longest);
        let is_hard = length < 700 && random.one_in(2);
        let codes = if is_hard {
            hard_texts(random, length).swap_remove(case as usize % 5)
        } else {
            repeat_rich(random, length)
        };
        let text = complemented(&codes);
        let detours = random.below(if is_hard { 7 } else { 8 + length / 6 });
        let graph = random_graph(random, &codes, &text, detours);
        let (sampled, interval) = (random.pick(&[1, 4, 16]), random.pick(&[1, 2, 16]));
        match sort_paths(&graph, suffixes_of(&text, sampled), interval, &AMPLE, &silent()) {
            Ok((bwt, samples)) => check_against_refinement(&graph, &bwt, &samples, interval as usize, case),
            Err(error) => {
                assert!(error.is::<TooManyPaths>(), "{error}");
                continue;
            }
        }
        assert_eq!(most_doubling_ranks(&graph, 8), most_ranks_by_prefixes(&graph, 8), "case {case}");
        compared += 1;
    }
    assert!(compared * 10 >= seeds(60).count() * 8, "only {compared} graphs were small enough");
}

#[test]
fn copies_that_share_many_variants_are_given_up_with_their_place() {
    let random = &mut Random(1);
    let unit = random.codes(600);
    let codes = [random.codes(1000), unit.clone(), random.codes(1000), unit, random.codes(1000)].concat();
    let text = complemented(&codes);
    let mut builder = builder_on(&text);
    for position in [1000, 2600].into_iter().flat_map(|copy| (copy + 10..copy + 600).step_by(15)) {
        let step = DetourStep { base: codes[position as usize] ^ 1, position, is_inserted: false };
        builder.add(position, &[step], position + 1);
    }
    let error = sort_paths(&builder.finish(), suffixes_of(&text, 16), 16, &AMPLE, &silent()).err().unwrap();
    let region = &error.downcast_ref::<TooManyPaths>().unwrap().region;
    let is_in = |copy: u64| copy - 20 <= region.start && region.end <= copy + 600 && region.end - region.start > 100;
    assert!(is_in(1000) || is_in(2600), "{region:?}");
}
