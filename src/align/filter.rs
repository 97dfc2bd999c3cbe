//! A filter that proves that a read has no hit, in far fewer steps than bwa's search. docs/search.md has the argument.
//!
//! It uses the pigeonhole principle. A read that may have k differences is halved again and again into k + 1 pieces.
//! The parts form a binary tree, numbered as in a heap, with the whole read as 1. In any hit some piece matches
//! exactly, and each part above that piece has fewer differences than pieces. So a probe starts at every piece, and
//! grows in the index by the sibling of the part that it has covered. If no probe covers the whole read, there is no
//! hit.

use std::collections::VecDeque;

use multiversion::multiversion;

use super::bounds::Guide;
use super::rules::SearchRules;
use crate::fm::rank::{Rank, Ranks};
use crate::seq::AMBIGUOUS;

pub const LONGEST_READ: usize = 120;
pub const MOST_PIECES: usize = 8;
/// The filter gives up if a probe has more differences to spare, or after this many steps.
pub const MOST_SPARE: usize = 4;
pub const MOST_STEPS: u32 = 1 << 15;
/// `Probe::states` has a level of 12 bits for each number of spare differences. This has the lowest bit of each.
const LEVELS: u64 = 0x001_001_001_001_001;

/// Whether a search that has come to `score` without a hit, and has `live` entries in its stacks, is worth filtering.
pub fn is_due(rules: &SearchRules, score: usize, live: i64) -> bool {
    score >= 2 * rules.mismatch_penalty as usize && live >= 128
}

/// A node of the tree of parts.
struct ReadPart {
    start: usize,
    length: usize,
    pieces: usize,
}

/// A string of the reference that matches the covered part of the read and the start of its sibling.
#[derive(Clone, Copy, Default)]
struct Probe {
    /// The string's bi-interval: its first row for growing in the current direction, that for the other, and its number
    /// of rows.
    own: u64,
    other: u64,
    size: u64,
    /// The states of an edit-distance automaton. Bit 12 × s + 4 + d is set if an alignment has s differences to spare,
    /// and has used d more bases of the read than of the reference.
    states: u64,
    /// The place in the read, counted in the direction of growth, and the bases that are left in the sibling. Both are
    /// for d = 0.
    cursor: u8,
    left: i8,
    /// The number of the part that is covered once those bases are used.
    covered: u8,
    rightward: bool,
    /// A classic index holds one strand, so the other is searched on its own.
    other_strand: bool,
}

/// Adds the states that insertions lead to. Each costs one spare difference and raises d by one.
#[inline(always)]
fn with_insertions(states: u64) -> u64 {
    let states = states | states >> 11;
    let states = states | states >> 22;
    states | states >> 44
}

/// The mask of the states whose d is at most `left`, which are those that have not run past the end of the part.
#[inline(always)]
fn within(left: i8) -> u64 {
    ((1 << (left.min(4) + 5).max(0)) - 1) * LEVELS
}

#[derive(Default)]
pub struct Filter {
    length: usize,
    pieces: usize,
    /// First in, first out, so that a probe's rows are fetched long before its turn.
    queue: VecDeque<Probe>,
}

impl Filter {
    /// The part with this number.
    fn part(&self, number: u8) -> ReadPart {
        let mut part = ReadPart { start: 0, length: self.length, pieces: self.pieces };
        for bit in (0..number.ilog2()).rev() {
            let pieces = part.pieces / 2;
            // Of three pieces, the one that stands alone may be followed by two differences at once. It is made longer,
            // so that it has fewer chance matches.
            let length = if part.pieces == 3 { part.length * 2 / 5 } else { part.length * pieces / part.pieces.max(1) };
            part = match number >> bit & 1 {
                0 => ReadPart { length, pieces, ..part },
                _ => {
                    ReadPart { start: part.start + length, length: part.length - length, pieces: part.pieces - pieces }
                }
            };
        }
        part
    }

    /// Queues `probe` to grow over `part`, with so many differences to `spare`.
    fn enter(&mut self, mut probe: Probe, part: &ReadPart, rightward: bool, spare: usize) {
        if rightward != probe.rightward {
            (probe.own, probe.other) = (probe.other, probe.own);
        }
        let cursor = if rightward { part.start } else { self.length - part.start - part.length } as u8;
        let left = part.length as i8;
        let states = with_insertions(16 << (12 * spare)) & within(left);
        self.queue.push_back(Probe { states, cursor, left, rightward, ..probe });
    }

    /// Grows the queued probes until none is left. Returns true if one covers the read or the filter gives up. `planes`
    /// has a bit for each place of each symbol in the read, for each direction.
    #[inline(always)]
    fn survives(&mut self, bwts: &[Ranks], planes: &[[u128; 4]; 2], steps: &mut u32) -> bool {
        while let Some(probe) = self.queue.pop_front() {
            *steps += 1;
            let ended = probe.states & !within(probe.left - 1);
            if *steps > MOST_STEPS || (ended != 0 && probe.covered == 1) {
                return true;
            } else if ended != 0 {
                let sibling = self.part(probe.covered ^ 1);
                let spare = ended.ilog2() as usize / 12 + sibling.pieces;
                if spare > MOST_SPARE {
                    return true;
                }
                self.enter(Probe { covered: probe.covered / 2, ..probe }, &sibling, probe.covered & 1 == 0, spare);
            }
            // One BWT grows a string on the right by growing its reverse complement on the left.
            let (bwt, complemented, order) = match bwts {
                [bwt] => (bwt, probe.rightward, 3),
                _ => (&bwts[usize::from(probe.rightward != probe.other_strand)], probe.other_strand, 0),
            };
            let lows = bwt.step_all(probe.own);
            let highs = bwt.step_all(probe.own + probe.size);
            let mut other = probe.other + probe.size;
            let edited = probe.states >> 12 | probe.states >> 13;
            for symbol in [3, 2, 1, 0].map(|rank| rank ^ order) {
                let own = lows[symbol];
                let size = highs[symbol] - lows[symbol];
                other -= size;
                let plane = planes[usize::from(probe.rightward)][symbol ^ (3 * usize::from(complemented))];
                let matched = probe.states & (((plane >> probe.cursor) as u64 & 511) * LEVELS);
                let states = with_insertions(matched | edited) & within(probe.left - 1);
                if size > 0 && states != 0 {
                    bwt.prefetch(own);
                    bwt.prefetch(own + size);
                    let cursor = probe.cursor + 1;
                    let left = probe.left - 1;
                    self.queue.push_back(Probe { own, other, size, states, cursor, left, ..probe });
                }
            }
        }
        false
    }
}

/// False only if no string of the reference is within `max_diff` edits of the read whose symbols `guides` have.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn may_align(filter: &mut Filter, rules: &SearchRules, bwts: &[Ranks], guides: &[Guide], max_diff: usize) -> bool {
    let length = guides.len();
    let rows = bwts[0].rows;
    // A shorter read is likely to have a hit by chance.
    let lengths = rows.ilog2() as usize / 2 + 3 * max_diff..=LONGEST_READ;
    if rules.extensions_are_differences == 0 || max_diff >= MOST_PIECES || !lengths.contains(&length) {
        return true;
    }
    let mut planes = [[0u128; 4]; 2];
    let mut steps = 0;
    for (position, guide) in guides.iter().enumerate().filter(|(_, guide)| guide.symbol != AMBIGUOUS) {
        planes[0][usize::from(guide.symbol)] |= 16 << (length - 1 - position);
        planes[1][usize::from(guide.symbol)] |= 16 << position;
    }
    filter.length = length;
    filter.pieces = max_diff + 1;
    filter.queue.clear();
    for covered in 1..2 * MOST_PIECES as u8 {
        let piece = filter.part(covered);
        if piece.pieces == 1 && (covered == 1 || filter.part(covered / 2).pieces > 1) {
            for &other_strand in &[false, true][..bwts.len()] {
                filter.enter(Probe { size: rows, covered, other_strand, ..Probe::default() }, &piece, true, 0);
            }
            if filter.survives(bwts, &planes, &mut steps) {
                return true;
            }
        }
    }
    false
}
