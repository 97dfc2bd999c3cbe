//! The graph of a local index. It is thinned until its rows can be numbered in 16 bits.

use std::sync::Mutex;

use anyhow::Result;

use super::alternatives::{Alternative, AlternativeKind, Alternatives};
use super::encoding::{GraphLookup, put_sides, side_count};
use super::paths::Speller;
use super::placement::Placing;
use crate::formats::bowtie::layout::{EbwtShape, LAST_SORTED_ROW};
use crate::formats::settings::Quirks;
use crate::seq::packed::window;
use crate::sufsort::Block;
use crate::sufsort::graph::{
    BYTES_PER_GATHERED_LABEL, BYTES_PER_LABEL, Backbone, Graph, GraphBwt, NodeSamples, PathLimits, SuffixCollector,
    TooManyPaths, most_doubling_ranks, sort_paths,
};
use crate::support::figures::Count;
use crate::support::monitor::{Monitor, Verbosity};
use crate::support::{lock, threads};

/// A graph with more rows has exploded. So has one with as many ranks in a round of the real builder's prefix doubling,
/// from the round to `FIRST_CHECKED_LENGTH` on.
const MOST_ROWS: u64 = 63_488;
const FIRST_CHECKED_LENGTH: usize = 32;
/// A round has more ranks than there are nodes only by strings that two vertices spell, both of which also branch off
/// within that string. Those are repeats of the reference, and up to so many that only a variant makes.
const REPEATS_OF_VARIANTS: u64 = 1024;
/// Sorting stores a few labels for each row, so a window that needs the second number has exploded. Only one window at
/// a time may have more than the first.
const MOST_LABELS: [u64; 2] = [MOST_ROWS, 16 * MOST_ROWS];

/// The memory for sorting the windows' graphs on all cores. Labels are in vectors that may be half empty.
pub fn sorting_bytes() -> u64 {
    let labels = rayon::current_num_threads() as u64 * MOST_LABELS[0] + MOST_LABELS[1];
    labels * (2 * BYTES_PER_LABEL + BYTES_PER_GATHERED_LABEL)
}

/// `None` if the graph has far too many paths. `sorted` has every position.
fn sort_window(graph: &Graph, sorted: &Block, interval: u64) -> Result<Option<(GraphBwt, NodeSamples)>> {
    static LARGE_SORT: Mutex<()> = Mutex::new(());
    let length = graph.backbone.length;
    for labels in MOST_LABELS {
        let mut suffixes = SuffixCollector::new(length, LAST_SORTED_ROW, 1)?;
        suffixes.push(sorted, 1);
        let limits = PathLimits { label_bytes: labels * BYTES_PER_LABEL, labels_in_one_place: labels as usize };
        // The stages of thousands of small sorts would only blur those of the global one.
        let sort = || sort_paths(graph, suffixes.finish(), interval, &limits, &Monitor::new(Verbosity::Silent));
        let outcome = if labels == MOST_LABELS[0] { sort() } else { alone(&LARGE_SORT, sort)? };
        match outcome {
            Err(error) if error.is::<TooManyPaths>() => {}
            outcome => return outcome.map(Some),
        }
    }
    Ok(None)
}

/// Does `work` under `turn`, in a pool of its own, so that this thread takes up no other window meanwhile.
fn alone<T: Send>(turn: &Mutex<()>, work: impl FnOnce() -> T + Send) -> Result<T> {
    let _turn = lock(turn);
    std::thread::scope(|scope| {
        threads::spawn_in(scope, || threads::in_own_pool(|| Ok(work())))?.join().expect("the sort panicked")
    })
}

pub struct WindowGraph {
    bwt: GraphBwt,
    samples: NodeSamples,
    lookup: GraphLookup,
}

/// What the real builder's search for the first haplotype at or after `start` finds, even in a list that is unsorted.
fn first_haplotype(alternatives: &Alternatives, start: u64) -> usize {
    let (mut low, mut high) = (0, alternatives.haplotypes.len());
    while low < high {
        match low + (high - low) / 2 {
            middle if alternatives.haplotypes[middle].span[0] >= start => high = middle,
            middle if middle == low => break,
            middle => low = middle,
        }
    }
    high
}

/// The graph of all that the window holds, and the list of its variants and junctions.
fn spell<'a>(alternatives: &Alternatives, text: Backbone<'a>, quirks: Quirks) -> (Speller<'a>, Vec<Alternative>) {
    let (start, end) = (text.start, text.start + text.length);
    let first = alternatives.list.partition_point(|own| own.position < start);
    // The list ends at the first variant that is not within the window, so a long deletion hides those after it.
    let goes_on = |own: &&Alternative| own.position <= end && !(own.is_variant() && own.end() > end);
    let seen = &alternatives.list[first..][..alternatives.list[first..].iter().take_while(goes_on).count()];
    let is_taken = |own: &&Alternative| own.is_variant() || (own.is_junction_in_graph() && own.end() < end);
    let list: Vec<Alternative> = seen.iter().filter(is_taken).copied().collect();

    let mut speller = Speller::new(text, quirks);
    let haplotype = |&index: &u32| &alternatives.haplotypes[index as usize];
    let later =
        &alternatives.by_position[alternatives.by_position.partition_point(|index| haplotype(index).span[0] < start)..];
    let least_index = first_haplotype(alternatives, start);
    let found =
        later.iter().take_while(|index| haplotype(index).span[0] < end).filter(|&&index| index as usize >= least_index);
    for haplotype in found.map(haplotype).filter(|haplotype| haplotype.span[1] < end) {
        if alternatives
            .members_of(haplotype)
            .iter()
            .all(|&index| (first..first + seen.len()).contains(&(index as usize)))
        {
            speller.add_haplotype(haplotype.span, alternatives.variants_of(haplotype));
        }
    }
    list.iter().filter(|own| own.kind == AlternativeKind::Junction).for_each(|junction| speller.add_junction(junction));
    (speller, list)
}

/// Whether the real builder would give a graph of `nodes` nodes up, though its rows fit. `sorted` has every position.
fn explodes_in_doubling(graph: &Graph, nodes: u64, sorted: &Block) -> bool {
    let Backbone { complemented, start, .. } = graph.backbone;
    let mut branches: Vec<u64> = graph.entry_positions().collect();
    branches.sort_unstable();
    let agree = |pair: &[u64], at: u64| {
        window(complemented, start + pair[0] + at) == window(complemented, start + pair[1] + at)
    };
    let to_branch =
        |position: u64| Some(branches.get(branches.partition_point(|&branch| branch < position))? - position);
    let is_repeat_up_to_branches = |pair: &&[u64]| {
        let distance = || Some(to_branch(pair[0])?.max(to_branch(pair[1])?));
        agree(pair, 0) && distance().is_some_and(|distance| (1..distance / 32).all(|word| agree(pair, 32 * word)))
    };
    let repeats = sorted.samples.windows(2).filter(is_repeat_up_to_branches).count() as u64;
    nodes + repeats + REPEATS_OF_VARIANTS >= MOST_ROWS && most_doubling_ranks(graph, FIRST_CHECKED_LENGTH) >= MOST_ROWS
}

impl WindowGraph {
    /// `None` if the window's index is linear. The text of `placing` is the window's, and `sort` gives its sorted suffixes, with every position.
    pub fn new(
        alternatives: &Alternatives,
        placing: Placing,
        shape: &EbwtShape,
        sort: impl FnOnce() -> Block,
    ) -> Result<Option<WindowGraph>> {
        let Placing { text, quirks, monitor, .. } = placing;
        let (mut speller, mut list) = spell(alternatives, text, quirks);
        if speller.graph.is_linear() {
            return Ok(None);
        }
        let sorted = sort();
        let whole = list.len();
        while !speller.graph.is_linear() {
            let graph = speller.graph.finish();
            match sort_window(&graph, &sorted, 1 << shape.offrate)? {
                Some((bwt, _)) if bwt.rows == text.length + 1 => break,
                Some((bwt, samples))
                    if bwt.rows <= MOST_ROWS && !explodes_in_doubling(&graph, bwt.nodes(), &sorted) =>
                {
                    return Ok(Some(WindowGraph { lookup: GraphLookup::new(shape, &bwt), bwt, samples }));
                }
                _ => monitor.add(Count::ThinnedWindows, u64::from(list.len() == whole)),
            }
            monitor.stop.check()?;
            list = list.as_chunks::<2>().0.iter().map(|pair| pair[0]).collect();
            speller = Speller::new(text, quirks);
            for own in &list {
                match own.is_variant() {
                    true => _ = speller.add_haplotype(own.own_span(), [*own].into_iter()),
                    false => speller.add_junction(own),
                }
            }
        }
        Ok(None)
    }

    /// The rows, the nodes, and the words that overflow the look-up table.
    pub fn sizes(&self) -> [u64; 3] {
        [self.bwt.rows, self.bwt.nodes(), self.lookup.overflow.len() as u64]
    }

    /// Appends what follows the window's tables, and its samples.
    pub fn put(&self, shape: &EbwtShape, [index, samples]: &mut [Vec<u8>; 2]) {
        put_sides(index, shape, &self.bwt, 0..side_count(shape, self.bwt.rows));
        self.lookup.put_after_sides(index, shape, &self.bwt);
        shape.put(samples, self.samples.iter());
    }
}
