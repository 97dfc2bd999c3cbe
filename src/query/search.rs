//! Backward search of many patterns at once, so that their cache misses overlap.
//!
//! Branching costs most near the start, so a search with mismatches is made from both ends. One pass takes the matches
//! with few of them in the left half. The other takes the rest, which must have few in the right half.

use std::ops::Range;

use multiversion::multiversion;

use crate::fm::rank::Rank;
use crate::seq::patterns::{Patterns, bases_of, complements, is_plain};

const NODES_AT_ONCE: usize = 32;

/// The rows of one string that a pattern matches.
#[derive(Clone)]
pub struct MatchedRows {
    pub pattern: usize,
    pub bwt: usize,
    pub rows: Range<u64>,
    /// The string matches the pattern's reverse complement, so its strands are the other way round.
    pub is_flipped: bool,
    pub mismatches: u32,
}

/// A pattern whose search passes either limit is scanned for instead.
#[derive(Clone, Copy)]
pub struct PatternLimits {
    pub nodes: u64,
    pub matches: u64,
}

pub struct Searched {
    /// Sorted by pattern, without those of the patterns in `given_up`.
    pub matches: Vec<MatchedRows>,
    /// The patterns that passed a limit, in order.
    pub given_up: Vec<usize>,
}

/// One pattern's search from one end, in one BWT.
struct PatternPass {
    pattern: usize,
    bwt: usize,
    is_flipped: bool,
    /// Its range in the steps of all passes, and the end of the half that it searches first.
    steps: Range<usize>,
    half_end: usize,
    most_in_first_half: u32,
    least_in_second_half: u32,
}

#[derive(Clone, Copy)]
struct PatternNode {
    first_row: u64,
    end_row: u64,
    pass: u32,
    step: u32,
    mismatches: u32,
    in_second_half: u32,
}

/// The passes, and the bases that each of their steps takes without a mismatch.
#[inline(always)]
fn plan(patterns: &Patterns, numbers: Range<usize>, bwts: usize, mismatches: u32) -> (Vec<PatternPass>, Vec<u8>) {
    let mut passes = Vec::with_capacity(numbers.len());
    let mut steps = Vec::new();
    let ends = if mismatches == 0 { &[false][..] } else { &[false, true] };
    for pattern in numbers {
        let letters = patterns.letters(pattern);
        let bases = letters.iter().map(|&letter| bases_of(letter));
        for (bwt, &is_flipped) in (0..bwts).flat_map(|bwt| ends.iter().map(move |end| (bwt, end))) {
            let start = steps.len();
            // The first BWT is searched for the reverse complement, and a classic index's second for the reverse.
            match (is_flipped, bwt) {
                (false, 0) => steps.extend(bases.clone().map(complements)),
                (false, _) => steps.extend(bases.clone()),
                (true, 0) => steps.extend(bases.clone().rev()),
                (true, _) => steps.extend(bases.clone().rev().map(complements)),
            }
            let few = mismatches / 2;
            passes.push(PatternPass {
                pattern,
                bwt,
                is_flipped,
                steps: start..steps.len(),
                half_end: start + (letters.len() + usize::from(is_flipped)) / 2,
                most_in_first_half: if is_flipped { mismatches - few - 1 } else { few },
                least_in_second_half: if is_flipped { few + 1 } else { 0 },
            });
        }
    }
    (passes, steps)
}

/// Searches the patterns with these `numbers`. No two of a pattern's matches stand for the same site.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn search<R: Rank>(
    bwts: &[R],
    patterns: &Patterns,
    numbers: Range<usize>,
    mismatches: u32,
    limits: PatternLimits,
) -> Searched {
    let (passes, steps) = plan(patterns, numbers.clone(), bwts.len(), mismatches);
    let mut left = vec![limits; numbers.len()];
    let mut roots = (0..).zip(&passes).map(|(number, pass)| PatternNode {
        first_row: 0,
        end_row: bwts[pass.bwt].rows(),
        pass: number,
        step: pass.steps.start as u32,
        mismatches: 0,
        in_second_half: 0,
    });
    let mut matches = Vec::with_capacity(numbers.len());
    let mut stack: Vec<PatternNode> = Vec::new();
    let mut due = Vec::new();
    loop {
        due.clear();
        due.extend(stack.drain(stack.len().saturating_sub(NODES_AT_ONCE)..));
        due.extend(roots.by_ref().take(NODES_AT_ONCE - due.len()));
        if due.is_empty() {
            break;
        }
        for node in &due {
            let pass = &passes[node.pass as usize];
            let bwt = &bwts[pass.bwt];
            let step = node.step as usize;
            let left = &mut left[pass.pattern - numbers.start];
            if step == pass.steps.end {
                left.matches = left.matches.saturating_sub(1);
                if left.matches > 0 {
                    let rows = node.first_row..node.end_row;
                    matches.push(MatchedRows {
                        pattern: pass.pattern,
                        bwt: pass.bwt,
                        rows,
                        is_flipped: pass.is_flipped,
                        mismatches: node.mismatches,
                    });
                }
                continue;
            }
            let wanted = steps[step];
            let is_in_second_half = step >= pass.half_end;
            let may_differ = node.mismatches < if is_in_second_half { mismatches } else { pass.most_in_first_half };
            let mut push = |child: PatternNode| {
                let could_reach = child.in_second_half as usize + (pass.steps.end - step - 1);
                if child.first_row < child.end_row && could_reach >= pass.least_in_second_half as usize {
                    bwt.prefetch(child.first_row);
                    bwt.prefetch(child.end_row);
                    stack.push(PatternNode { step: node.step + 1, ..child });
                }
            };
            if !may_differ && wanted.is_power_of_two() {
                let symbol = wanted.trailing_zeros() as u8;
                push(PatternNode {
                    first_row: bwt.step(node.first_row, symbol),
                    end_row: bwt.step(node.end_row, symbol),
                    ..*node
                });
                continue;
            }
            left.nodes = left.nodes.saturating_sub(1);
            if left.nodes == 0 || left.matches == 0 {
                continue;
            }
            let first_rows = bwt.step_all(node.first_row);
            let end_rows = bwt.step_all(node.end_row);
            for symbol in 0..4 {
                let differs = wanted >> symbol & 1 == 0;
                if may_differ || !differs {
                    push(PatternNode {
                        first_row: first_rows[symbol],
                        end_row: end_rows[symbol],
                        mismatches: node.mismatches + u32::from(differs),
                        in_second_half: node.in_second_half + u32::from(differs && is_in_second_half),
                        ..*node
                    });
                }
            }
        }
    }
    let is_given_up = |pattern: usize| {
        let left = left[pattern - numbers.start];
        left.nodes == 0 || left.matches == 0
    };
    matches.retain(|found| !is_given_up(found.pattern));
    matches.sort_unstable_by_key(|found| found.pattern);
    Searched { matches, given_up: numbers.clone().filter(|&pattern| is_given_up(pattern)).collect() }
}

/// About how many strings a pattern stands for, which is the cost of its search relative to an exact one.
pub fn weight(letters: &[u8], mismatches: u32) -> u64 {
    let changes = (1 + 3 * letters.len() as u64).saturating_pow(mismatches);
    if is_plain(letters) {
        return changes;
    }
    letters.iter().fold(changes, |strings, &letter| strings.saturating_mul(bases_of(letter).count_ones().into()))
}
