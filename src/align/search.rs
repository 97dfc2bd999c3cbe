//! The best-first backtracking search of one read, with the hits of bwa's `bwt_match_gap` in the same order.
//!
//! A node is a string of the reference that matches the start of the read with some differences. Its score is the sum
//! of their penalties. There is a stack of nodes for each score, and the lowest that has any is popped. A node's
//! children take one more base: an insertion, the deletions, the mismatches and the match, pushed in that order. A node
//! is pruned if it has fewer differences to spare than the lower bound D of bounds.rs.
//!
//! The search is cut into steps of one index look-up each, so that a core can interleave several reads.

use anyhow::Result;
use bytemuck::{CheckedBitPattern, NoUninit};

use super::bounds::{Bounds, Guide};
use super::filter::{self, Filter};
use super::hits::{Ending, Hit};
use super::rules::SearchRules;
use super::spill::{SEGMENT_ITEMS, SpilledSearch};
use crate::fm::rank::{Rank, Ranks};
use crate::seq::AMBIGUOUS;

/// bwa keeps an entry's score in 11 bits, and uses it in that form to decide whether the search is over.
pub const SCORE_WRAP: usize = 1 << 11;

/// How a node was made from its parent.
#[derive(Clone, Copy, Default, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum LastEdit {
    #[default]
    Match,
    Mismatch,
    Insertion,
    Deletion,
}

#[derive(Clone, Copy, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct SearchNode {
    /// The string's suffix-array interval.
    low: u64,
    high: u64,
    /// The bases of the read that are still to be matched.
    remaining: u16,
    insertions: u8,
    mismatches: u8,
    opens: u8,
    extensions: u8,
    root: u8,
    last: LastEdit,
}

/// The memory of an entry of a stack, with the room that a growing stack has to spare.
pub const ENTRY_BYTES: u64 = 2 * size_of::<SearchNode>() as u64;

impl SearchNode {
    fn in_gap(&self) -> bool {
        matches!(self.last, LastEdit::Insertion | LastEdit::Deletion)
    }

    fn differences(&self, rules: &SearchRules) -> i32 {
        i32::from(self.mismatches)
            + i32::from(self.opens)
            + i32::from(self.extensions) * rules.extensions_are_differences
    }
}

/// What the next step does.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Computes the bounds at one more position.
    ComputingBounds,
    /// Pushes the children of the current node.
    Branching,
    /// Matches one more base, because the node has no difference to spare. Holds the `end` for `Bounds::cast_shadow` if
    /// that gives a hit.
    Matching(u16),
    #[default]
    Done,
}

/// The search of one read at a time. Each step starts the memory accesses of the next, so a caller that
/// takes turns among several searches does not wait for memory.
#[derive(Default)]
pub struct ReadSearch<'a> {
    hits: Vec<Hit>,
    pub ending: Ending,
    read: &'a [u8],
    phase: Phase,
    node: SearchNode,
    bounds: [Bounds; 2],
    /// A stack for each score.
    stacks: Vec<Vec<SearchNode>>,
    /// That of the stack that is being popped.
    score: usize,
    /// Entries that score more would end the search when popped, so they are counted but not stored.
    last_score: usize,
    /// The entries that bwa's stacks would hold now. `-m` limits this.
    live: i64,
    /// The most differences of a hit. The first hit lowers it to one more than its own.
    max_diff: i32,
    /// The occurrences of the hits with the best score. `-R` limits this.
    best_occurrences: i32,
    filter: Filter,
    filtered: bool,
    /// The capacity that an empty stack may keep for the next read.
    kept_entries: usize,
    spilled: Option<Box<SpilledSearch>>,
}

impl<'a> ReadSearch<'a> {
    pub fn start(&mut self, rules: &SearchRules, bwts: &[Ranks], read: &'a [u8], max_diff: u8) {
        self.stacks.resize_with(self.stacks.len().max(rules.scores(max_diff)), Vec::new);
        // One heavy read should not hold its memory for the rest of the batch.
        self.kept_entries = (rules.max_entries as usize / self.stacks.len()).min(1 << 16);
        for stack in &mut self.stacks {
            stack.clear();
            stack.shrink_to(self.kept_entries);
        }
        self.spilled = None;
        self.bounds.iter_mut().for_each(|bounds| bounds.clear(bwts[0].rows));
        self.hits.clear();
        self.hits.shrink_to(SEGMENT_ITEMS);
        self.read = read;
        self.max_diff = max_diff.into();
        self.ending = Ending::Whole;
        self.filtered = false;
        self.score = 0;
        self.last_score = rules.scores(max_diff) - 1;
        self.live = 0;
        self.best_occurrences = 0;
        let hopeless = read.iter().filter(|&&code| code == AMBIGUOUS).count() > max_diff.into();
        self.phase = if hopeless { Phase::Done } else { Phase::ComputingBounds };
    }

    /// Passes the hits of a search that has ended to `take`, in order and in several parts.
    pub fn take_hits(&mut self, mut take: impl FnMut(&[Hit])) -> Result<()> {
        let (first, rest) = self.hits.split_at(self.hits.len().min(1));
        take(first);
        self.spilled.take().map_or(Ok(()), |spilled| spilled.into_hits(&mut take))?;
        take(rest);
        Ok(())
    }

    pub fn entries_in_memory(&self) -> usize {
        self.stacks.iter().map(Vec::len).sum()
    }

    pub fn hits_in_memory(&self) -> usize {
        self.hits.len()
    }

    /// Moves all but the top of each stack to a temporary file.
    pub fn spill_stacks(&mut self) -> Result<()> {
        self.spilled.get_or_insert_default().store_stacks(&mut self.stacks)
    }

    /// Moves the hits to a temporary file. The first stays, because the search compares each score with it.
    pub fn spill_hits(&mut self) -> Result<()> {
        self.spilled.get_or_insert_default().store_hits(&mut self.hits)
    }

    /// Returns false once the search is over.
    #[inline(always)]
    pub fn step(&mut self, rules: &SearchRules, bwts: &[Ranks]) -> bool {
        let bwt = &bwts[bwts.len() - 1 - usize::from(self.node.root)];
        let next = match self.phase {
            Phase::Done => return false,
            Phase::ComputingBounds => {
                for (root, (bounds, bwt)) in self.bounds.iter_mut().zip(bwts).enumerate() {
                    bounds.extend(rules, root, bwt, self.read);
                }
                if self.bounds[0].guides.len() < self.read.len() {
                    return true;
                }
                for root in 0..bwts.len() as u8 {
                    self.push(
                        0,
                        SearchNode { high: bwt.rows, remaining: self.read.len() as u16, root, ..SearchNode::default() },
                    );
                }
                None
            }
            Phase::Branching => self.branch(rules, bwt),
            Phase::Matching(shadow) => {
                let symbol = self.guide(&self.node).symbol;
                let node = &mut self.node;
                node.low = bwt.step(node.low, symbol);
                node.high = bwt.step(node.high, symbol);
                node.remaining -= 1;
                if symbol != AMBIGUOUS && node.low < node.high {
                    if node.remaining > 0 {
                        bwt.prefetch(node.low);
                        bwt.prefetch(node.high);
                        return true;
                    } else if !self.accept(rules, shadow, bwt.rows) {
                        self.phase = Phase::Done;
                        return false;
                    }
                }
                None
            }
        };
        self.phase = self.advance(rules, next, bwts);
        let bwt = &bwts[bwts.len() - 1 - usize::from(self.node.root)];
        bwt.prefetch(self.node.low);
        bwt.prefetch(self.node.high);
        self.phase != Phase::Done
    }

    #[inline(always)]
    fn guide(&self, node: &SearchNode) -> Guide {
        self.bounds[usize::from(node.root & 1)].guides[usize::from(node.remaining) - 1]
    }

    #[inline(always)]
    fn push(&mut self, penalty: i32, node: SearchNode) {
        self.live += 1;
        let score = self.score + penalty as usize;
        if score <= self.last_score {
            self.stacks[score].push(node);
        }
    }

    #[inline(always)]
    fn pop(&mut self, rules: &SearchRules, bwts: &[Ranks]) -> Option<SearchNode> {
        loop {
            if let Some(node) = self.stacks[self.score].pop() {
                return Some(node);
            }
            if let Some(spilled) = &mut self.spilled {
                self.stacks[self.score] = spilled.reload_stack(self.score);
                if !self.stacks[self.score].is_empty() {
                    continue;
                }
            }
            self.stacks[self.score].shrink_to(self.kept_entries);
            self.score += 1;
            let too_poor = |best: &Hit| {
                rules.exhaustive == 0 && self.score % SCORE_WRAP > (best.score + rules.mismatch_penalty) as usize
            };
            if self.score > self.last_score
                || (!self.stacks[self.score].is_empty() && self.hits.first().is_some_and(too_poor))
            {
                return None;
            }
            if self.is_ruled_out(rules, bwts) {
                self.ending = Ending::RuledOut;
                return None;
            }
        }
    }

    /// Asks the filter, at most once, on coming to a score that has entries.
    #[inline(always)]
    fn is_ruled_out(&mut self, rules: &SearchRules, bwts: &[Ranks]) -> bool {
        let searching = !self.filtered && self.hits.is_empty() && !self.stacks[self.score].is_empty();
        if !searching || !filter::is_due(rules, self.score, self.live) {
            return false;
        }
        self.filtered = true;
        let guides = &self.bounds[bwts.len() - 1].guides;
        !filter::may_align(&mut self.filter, rules, bwts, guides, self.max_diff as usize)
    }

    /// Pops nodes until one needs a look-up in the index, and gives the phase for that. `next` is taken first.
    #[inline(always)]
    fn advance(&mut self, rules: &SearchRules, mut next: Option<SearchNode>, bwts: &[Ranks]) -> Phase {
        while let Some(node) = next.take().or_else(|| self.pop(rules, bwts)) {
            if self.live > rules.max_entries.into() {
                self.ending = Ending::CutShort;
                break;
            }
            self.live -= 1;
            self.node = node;
            let spare = self.max_diff - node.differences(rules);
            if node.remaining == 0 {
                if spare >= 0 && !self.accept(rules, 0, bwts[0].rows) {
                    break;
                }
            } else if spare >= self.guide(&node).bound.into() {
                let may_extend = node.in_gap()
                    && rules.extensions_are_differences == 0
                    && i32::from(node.extensions) != rules.max_extensions;
                let shadow = if node.last == LastEdit::Match { 0 } else { node.remaining };
                return if spare == 0 && !may_extend { Phase::Matching(shadow) } else { Phase::Branching };
            }
        }
        Phase::Done
    }

    /// Pushes the current node's children that have a difference, in bwa's order. Returns the matching child, which bwa
    /// pushes last and so pops next.
    #[inline(always)]
    fn branch(&mut self, rules: &SearchRules, bwt: &Ranks) -> Option<SearchNode> {
        let node = self.node;
        let guide = self.guide(&self.node);
        let lows = bwt.step_all(node.low);
        let highs = bwt.step_all(node.high);
        let child = |symbol: u8| {
            let low = lows[usize::from(symbol & 3)];
            let high = highs[usize::from(symbol & 3)];
            (low < high).then_some(SearchNode {
                low,
                high,
                remaining: node.remaining - 1,
                last: LastEdit::Match,
                ..node
            })
        };
        let spare = self.max_diff - node.differences(rules);
        let seed_spare = rules.seed_differences - node.differences(rules);
        if spare >= guide.spare_needed.into()
            && (guide.seed_spare_needed == 0 || seed_spare >= guide.seed_spare_needed.into())
        {
            let (insertion, deletion) = self.allowed_gaps(rules);
            let extends = u8::from(node.in_gap());
            let opens = u8::from(!node.in_gap());
            let penalty = if node.in_gap() { rules.extension_penalty } else { rules.open_penalty };
            let gapped = SearchNode { opens: node.opens + opens, extensions: node.extensions + extends, ..node };
            if insertion {
                self.push(
                    penalty,
                    SearchNode {
                        remaining: node.remaining - 1,
                        insertions: node.insertions.wrapping_add(1),
                        last: LastEdit::Insertion,
                        ..gapped
                    },
                );
            }
            if deletion {
                (0..4).filter_map(child).for_each(|SearchNode { low, high, .. }| {
                    self.push(penalty, SearchNode { low, high, last: LastEdit::Deletion, ..gapped })
                });
            }
            if !((guide.same_width && spare == i32::from(guide.spare_needed))
                || (guide.seed_same_width && seed_spare == i32::from(guide.seed_spare_needed)))
            {
                for other in
                    (1..if guide.symbol == AMBIGUOUS { 5 } else { 4 }).filter_map(|turn| child(guide.symbol + turn))
                {
                    self.push(
                        rules.mismatch_penalty,
                        SearchNode { mismatches: node.mismatches + 1, last: LastEdit::Mismatch, ..other },
                    );
                }
            }
        }
        let matched = child(guide.symbol).filter(|_| guide.symbol != AMBIGUOUS);
        self.live += i64::from(matched.is_some());
        matched
    }

    /// Whether an insertion and a deletion may follow the current node.
    #[inline(always)]
    fn allowed_gaps(&self, rules: &SearchRules) -> (bool, bool) {
        let node = &self.node;
        let gaps = i32::from(node.opens) + i32::from(node.extensions);
        let position = i32::from(node.remaining) - 1;
        let margin = if rules.log_gaps != 0 { (gaps | 1).ilog2() as i32 / 2 + 1 } else { gaps };
        let may_open = i32::from(node.opens) < rules.max_opens;
        let may_extend = i32::from(node.extensions) < rules.max_extensions;
        match node.last {
            _ if position.min(self.read.len() as i32 - position) - margin < rules.end_skip => (false, false),
            LastEdit::Match | LastEdit::Mismatch => (may_open, may_open),
            LastEdit::Insertion => (may_extend, false),
            LastEdit::Deletion => (
                false,
                may_extend && (gaps < self.max_diff || node.high - node.low < rules.deletion_occurrences as u64),
            ),
        }
    }

    /// Takes the current node as a hit. Returns false if that ends the search.
    fn accept(&mut self, rules: &SearchRules, shadow: u16, rows: u64) -> bool {
        let node = self.node;
        let score = self.score as i32;
        if self.hits.is_empty() && rules.exhaustive == 0 {
            self.max_diff = self.max_diff.min(node.differences(rules) + 1);
            if self.last_score < SCORE_WRAP {
                self.last_score = self.last_score.min(self.score + rules.mismatch_penalty as usize);
            }
        }
        let occurrences = node.high - node.low;
        if self.hits.first().is_none_or(|best| best.score == score) {
            self.best_occurrences = self.best_occurrences.wrapping_add(occurrences as i32);
        } else if self.best_occurrences > rules.max_best {
            return false;
        }
        // A gap in a tandem repeat can reach one string in several ways, and only the first is a hit.
        let is_same = |hit: &Hit| (hit.low, hit.high) == (node.low, node.high);
        if node.opens > 0
            && (self.hits.iter().any(is_same) || self.spilled.as_mut().is_some_and(|spilled| spilled.has_hit(is_same)))
        {
            return true;
        }
        // bwa 0.7 passes the count through a signed 32-bit integer, and bwa 0.5 does not.
        let shadowed = if rules.roots == 1 { occurrences as i32 as u64 } else { occurrences };
        self.bounds[usize::from(node.root)].cast_shadow(shadowed, shadow.into(), rows);
        let SearchNode { low, high, mismatches, opens, extensions, .. } = node;
        let insertions = u16::from(node.insertions);
        let gaps = u16::from(opens) + u16::from(extensions);
        let in_second_bwt = rules.roots == 2 && node.root == 0;
        self.hits.push(Hit {
            low,
            high,
            score,
            mismatches,
            opens,
            extensions,
            in_second_bwt,
            insertions,
            deletions: gaps - insertions,
            padding: 0,
        });
        true
    }
}
