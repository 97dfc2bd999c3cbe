//! The graph of the whole text. The real builder makes it piece by piece, and some of that shows in the index.

use anyhow::{Result, bail};

use super::alternatives::{AlternativeKind, Alternatives, Haplotype};
use super::paths::Speller;
use super::placement::Placing;
use crate::formats::bowtie::fragments::UngappedFragment;
use crate::formats::settings::Quirks;
use crate::sufsort::graph::{Detour, Graph};

/// A shorter text is one piece.
const LEAST_CUT_TEXT: u64 = 1 << 16;
/// Every fragment is a piece, or several if it is longer than this.
const LONGEST_PIECE: u64 = 1 << 20;
/// A cut moves to the right until it is this far from every variant and intron.
const CLEARANCE: u64 = 128;

/// The position after each piece.
fn piece_ends(fragments: &[UngappedFragment], alternatives: &Alternatives, length: u64) -> Vec<u64> {
    if length < LEAST_CUT_TEXT {
        return vec![length];
    }
    let mut obstacles = alternatives.list.iter().filter(|own| own.kind != AlternativeKind::Exon).peekable();
    let mut clear_from = 0;
    let mut ends = Vec::new();
    for fragment in fragments {
        let step = fragment.length / fragment.length.div_ceil(LONGEST_PIECE);
        let (mut cut, end) = (fragment.start, fragment.start + fragment.length);
        while cut + step < end {
            cut += step;
            while let Some(own) = obstacles.next_if(|own| own.position <= cut.max(clear_from) + CLEARANCE + 1) {
                clear_from = clear_from.max(own.end() + CLEARANCE + 1);
            }
            cut = cut.max(clear_from.min(length - 1)).min(end);
            ends.extend((cut < end).then_some(cut));
        }
        ends.push(end);
    }
    ends
}

/// The haplotypes that the real builder finds. Each of its `threads` takes a share of the pieces, and goes through the
/// list once: it passes over those that start before its piece, and stops at one that ends after it.
fn found_by_real_builder<'a>(haplotypes: &'a [Haplotype], ends: &[u64], threads: usize) -> Vec<&'a Haplotype> {
    let threads = threads.clamp(1, ends.len());
    let share = ends.len() / threads;
    let mut found = Vec::new();
    let mut rest = haplotypes.iter().peekable();
    for (piece, &end) in ends.iter().enumerate() {
        if piece % share == 0 && piece / share < threads {
            rest = haplotypes.iter().peekable();
        }
        let start = piece.checked_sub(1).map_or(0, |before| ends[before]);
        while let Some(haplotype) = rest.next_if(|own| own.span[0] < start || own.span[1] < end) {
            found.extend((haplotype.span[0] >= start).then_some(haplotype));
        }
    }
    found
}

/// `builder_threads` matters only where the real builder's quirks are kept.
pub fn whole_graph<'a>(alternatives: &Alternatives, placing: Placing<'a>, builder_threads: usize) -> Result<Graph<'a>> {
    let Placing { fragments, text, quirks, monitor, .. } = placing;
    let ends = piece_ends(&fragments.list, alternatives, text.length);
    let spans_no_gap = |haplotype: &&Haplotype| {
        let next = fragments.list.get(fragments.list.partition_point(|own| own.start <= haplotype.span[0]));
        text.length < LEAST_CUT_TEXT || next.is_none_or(|next| haplotype.span[1] < next.start)
    };
    let mut haplotypes: Vec<&Haplotype> = alternatives.haplotypes.iter().filter(spans_no_gap).collect();
    let mut lost = 0;
    if quirks == Quirks::Kept {
        let whole =
            std::mem::replace(&mut haplotypes, found_by_real_builder(&alternatives.haplotypes, &ends, builder_threads));
        lost = whole.len() - haplotypes.len();
    }

    let mut speller = Speller::new(text, quirks);
    // Where two pieces meet, every path that ends one leads into every path that starts the next.
    let mut at_cuts: Vec<[Vec<Detour>; 2]> = vec![Default::default(); ends.len()];
    for haplotype in haplotypes {
        if let Some((detour, end)) = speller.add_haplotype(haplotype.span, alternatives.variants_of(haplotype)) {
            for (side, position) in [end, haplotype.span[0]].into_iter().enumerate() {
                let is_in_piece = side == 1 || end > haplotype.span[1];
                ends.binary_search(&position)
                    .ok()
                    .filter(|_| is_in_piece)
                    .inspect(|&cut| at_cuts[cut][side].push(detour));
            }
        }
    }
    for [ending, starting] in at_cuts {
        ending.iter().for_each(|&earlier| starting.iter().for_each(|&later| speller.graph.link(earlier, later)));
    }
    alternatives
        .list
        .iter()
        .filter(|own| own.is_junction_in_graph())
        .for_each(|junction| speller.add_junction(junction));

    if speller.clashing > 0 {
        monitor.warn(format_args!(
            "{} haplotypes are left out of the graph, since their variants clash",
            speller.clashing
        ));
    }
    let is_unsorted = !alternatives.by_position.is_sorted();
    if lost > 0 || speller.incomplete > 0 || is_unsorted {
        let cause = if is_unsorted { "the variants are not in the reference's order, so " } else { "" };
        monitor.warn(format_args!(
            "{cause}the graphs lack variants, as the real builder's would ({} haplotypes in the global one); `bwtsw-gpu build` keeps them all",
            lost as u64 + speller.incomplete
        ));
    }
    if speller.graph.is_linear() {
        bail!(
            "no variant and no junction is left for the graph, and exons alone make none; give some, or leave all the tables out for a plain index"
        );
    }
    Ok(speller.graph.finish())
}
