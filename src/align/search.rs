//! bwa's best-first search of one read, cut into steps of one index look-up each.

use anyhow::Result;
use bytemuck::{CheckedBitPattern, NoUninit};

use super::bounds::{Bounds, Guide};
use super::filter::{self, Filter};
use super::hits::{Ending, Hit};
use super::rules::Rules;
use super::spill::{FileSegment, SEGMENT_ITEMS, SegmentFile};
use crate::fm::rank::{Rank, Ranks};
use crate::seq::AMBIGUOUS;

/// bwa keeps a queued score in 11 bits, and tests it for the end of the search in that form.
pub const SCORE_WRAP: usize = 1 << 11;

#[derive(Clone, Copy, Default, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum Last {
    #[default]
    Match,
    Mismatch,
    Insertion,
    Deletion,
}

#[derive(Clone, Copy, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Node {
    low: u64,
    high: u64,
    remaining: u16,
    insertions: u8,
    mismatches: u8,
    opens: u8,
    extensions: u8,
    root: u8,
    last: Last,
}

/// What an entry of the queue costs, with the room that a growing stack has to spare.
pub const ENTRY_BYTES: u64 = 2 * size_of::<Node>() as u64;

impl Node {
    fn in_gap(&self) -> bool {
        matches!(self.last, Last::Insertion | Last::Deletion)
    }

    fn differences(&self, rules: &Rules) -> i32 {
        i32::from(self.mismatches)
            + i32::from(self.opens)
            + i32::from(self.extensions) * rules.extensions_are_differences
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    Measuring,
    Branching,
    /// No difference is left to spend. Holds the length of the shadow that a hit would cast.
    Matching(u16),
    #[default]
    Done,
}

/// The parts of a search that were moved to a temporary file.
#[derive(Default)]
struct SpilledSearch {
    file: SegmentFile,
    /// The bottom of each stack. Its top entry stays in memory, so a stack that looks empty is empty.
    stacks: Vec<Vec<FileSegment>>,
    /// The hits between the first and those in memory.
    hits: Vec<FileSegment>,
    /// A failure to read the file. It is reported once the search has ended.
    failure: Option<anyhow::Error>,
}

impl SpilledSearch {
    /// Moves the whole segments of `items[kept_before..items.len() - kept_after]` to the file, and lists them.
    fn store<T: NoUninit>(
        file: &mut SegmentFile,
        items: &mut Vec<T>,
        [kept_before, kept_after]: [usize; 2],
        listed: &mut Vec<FileSegment>,
    ) -> Result<()> {
        let Some(movable) = items.get(kept_before..items.len().saturating_sub(kept_after)) else { return Ok(()) };
        let segments = movable.as_chunks().0;
        segments.iter().try_for_each(|segment| file.store(segment).map(|stored| listed.push(stored)))?;
        items.drain(kept_before..kept_before + segments.len() * SEGMENT_ITEMS);
        items.shrink_to_fit();
        Ok(())
    }

    /// Gives the top segment of the stack of `score`, or nothing if it has none.
    #[cold]
    fn reload_stack(&mut self, score: usize) -> Vec<Node> {
        let Some(segment) = self.stacks.get_mut(score).and_then(Vec::pop) else { return Vec::new() };
        self.file.discard(segment);
        self.file.load(segment).map_err(|error| self.failure = Some(error)).unwrap_or_default()
    }

    #[cold]
    fn has_hit(&mut self, is_wanted: impl Fn(&Hit) -> bool) -> bool {
        self.hits.iter().any(|&segment| {
            let hits = self.file.load(segment).map_err(|error| self.failure = Some(error));
            hits.unwrap_or_default().iter().any(&is_wanted)
        })
    }
}

/// The search of one read at a time. Each step starts the memory accesses of the next, so a caller that
/// takes turns among several searches does not wait for memory.
#[derive(Default)]
pub struct Search<'a> {
    hits: Vec<Hit>,
    pub ending: Ending,
    read: &'a [u8],
    phase: Phase,
    node: Node,
    bounds: [Bounds; 2],
    /// A stack for each score.
    stacks: Vec<Vec<Node>>,
    score: usize,
    /// Entries that score more would end the search when popped, so they are counted but not stored.
    last_score: usize,
    live: i64,
    budget: i32,
    best_occurrences: i32,
    filter: Filter,
    filtered: bool,
    /// The capacity that an empty stack may keep for the next read.
    kept_entries: usize,
    spilled: Option<Box<SpilledSearch>>,
}

impl<'a> Search<'a> {
    pub fn start(&mut self, rules: &Rules, bwts: &[Ranks], read: &'a [u8], budget: u8) {
        self.stacks.resize_with(self.stacks.len().max(rules.scores(budget)), Vec::new);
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
        self.budget = budget.into();
        self.ending = Ending::Whole;
        self.filtered = false;
        self.score = 0;
        self.last_score = rules.scores(budget) - 1;
        self.live = 0;
        self.best_occurrences = 0;
        let hopeless = read.iter().filter(|&&code| code == AMBIGUOUS).count() > budget.into();
        self.phase = if hopeless { Phase::Done } else { Phase::Measuring };
    }

    /// Passes the hits of a search that has ended to `take`, in order and in several parts.
    pub fn take_hits(&mut self, mut take: impl FnMut(&[Hit])) -> Result<()> {
        let Some(spilled) = self.spilled.take() else {
            take(&self.hits);
            return Ok(());
        };
        spilled.failure.map_or(Ok(()), Err)?;
        let (first, rest) = self.hits.split_at(self.hits.len().min(1));
        take(first);
        spilled.hits.iter().try_for_each(|&segment| spilled.file.load(segment).map(|hits| take(&hits)))?;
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
        let SpilledSearch { file, stacks, .. } = &mut **self.spilled.get_or_insert_default();
        stacks.resize_with(self.stacks.len(), Vec::new);
        let mut both = self.stacks.iter_mut().zip(stacks);
        both.try_for_each(|(stack, listed)| SpilledSearch::store(file, stack, [0, 1], listed))
    }

    /// Moves the hits to a temporary file. The first stays, because the search compares each score with it.
    pub fn spill_hits(&mut self) -> Result<()> {
        let SpilledSearch { file, hits, .. } = &mut **self.spilled.get_or_insert_default();
        SpilledSearch::store(file, &mut self.hits, [1, 0], hits)
    }

    /// Returns false once the search is over.
    #[inline(always)]
    pub fn step(&mut self, rules: &Rules, bwts: &[Ranks]) -> bool {
        let bwt = &bwts[bwts.len() - 1 - usize::from(self.node.root)];
        let next = match self.phase {
            Phase::Done => return false,
            Phase::Measuring => {
                for (root, (bounds, bwt)) in self.bounds.iter_mut().zip(bwts).enumerate() {
                    bounds.extend(rules, root, bwt, self.read);
                }
                if self.bounds[0].guides.len() < self.read.len() {
                    return true;
                }
                for root in 0..bwts.len() as u8 {
                    self.push(0, Node { high: bwt.rows, remaining: self.read.len() as u16, root, ..Node::default() });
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
    fn guide(&self, node: &Node) -> Guide {
        self.bounds[usize::from(node.root & 1)].guides[usize::from(node.remaining) - 1]
    }

    #[inline(always)]
    fn push(&mut self, penalty: i32, node: Node) {
        self.live += 1;
        let score = self.score + penalty as usize;
        if score <= self.last_score {
            self.stacks[score].push(node);
        }
    }

    #[inline(always)]
    fn pop(&mut self, rules: &Rules, bwts: &[Ranks]) -> Option<Node> {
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
    fn is_ruled_out(&mut self, rules: &Rules, bwts: &[Ranks]) -> bool {
        let searching = !self.filtered && self.hits.is_empty() && !self.stacks[self.score].is_empty();
        if !searching || !filter::is_due(rules, self.score, self.live) {
            return false;
        }
        self.filtered = true;
        let guides = &self.bounds[bwts.len() - 1].guides;
        !filter::may_align(&mut self.filter, rules, bwts, guides, self.budget as usize)
    }

    /// Pops, `next` first, until a node needs a look-up.
    #[inline(always)]
    fn advance(&mut self, rules: &Rules, mut next: Option<Node>, bwts: &[Ranks]) -> Phase {
        while let Some(node) = next.take().or_else(|| self.pop(rules, bwts)) {
            if self.live > rules.max_entries.into() {
                self.ending = Ending::CutShort;
                break;
            }
            self.live -= 1;
            self.node = node;
            let spare = self.budget - node.differences(rules);
            if node.remaining == 0 {
                if spare >= 0 && !self.accept(rules, 0, bwts[0].rows) {
                    break;
                }
            } else if spare >= self.guide(&node).bound.into() {
                let may_extend = node.in_gap()
                    && rules.extensions_are_differences == 0
                    && i32::from(node.extensions) != rules.max_extensions;
                let shadow = if node.last == Last::Match { 0 } else { node.remaining };
                return if spare == 0 && !may_extend { Phase::Matching(shadow) } else { Phase::Branching };
            }
        }
        Phase::Done
    }

    /// Pushes the current node's differences in bwa's order, and returns its match, which pops next.
    #[inline(always)]
    fn branch(&mut self, rules: &Rules, bwt: &Ranks) -> Option<Node> {
        let node = self.node;
        let guide = self.guide(&self.node);
        let lows = bwt.step_all(node.low);
        let highs = bwt.step_all(node.high);
        let child = |symbol: u8| {
            let low = lows[usize::from(symbol & 3)];
            let high = highs[usize::from(symbol & 3)];
            (low < high).then_some(Node { low, high, remaining: node.remaining - 1, last: Last::Match, ..node })
        };
        let spare = self.budget - node.differences(rules);
        let seed_spare = rules.seed_differences - node.differences(rules);
        if spare >= guide.need.into() && (guide.seed_need == 0 || seed_spare >= guide.seed_need.into()) {
            let (insertion, deletion) = self.allowed_gaps(rules);
            let extends = u8::from(node.in_gap());
            let opens = u8::from(!node.in_gap());
            let penalty = if node.in_gap() { rules.extension_penalty } else { rules.open_penalty };
            let gapped = Node { opens: node.opens + opens, extensions: node.extensions + extends, ..node };
            if insertion {
                self.push(
                    penalty,
                    Node {
                        remaining: node.remaining - 1,
                        insertions: node.insertions.wrapping_add(1),
                        last: Last::Insertion,
                        ..gapped
                    },
                );
            }
            if deletion {
                (0..4).filter_map(child).for_each(|Node { low, high, .. }| {
                    self.push(penalty, Node { low, high, last: Last::Deletion, ..gapped })
                });
            }
            if !((guide.flat && spare == i32::from(guide.need))
                || (guide.seed_flat && seed_spare == i32::from(guide.seed_need)))
            {
                for other in
                    (1..if guide.symbol == AMBIGUOUS { 5 } else { 4 }).filter_map(|turn| child(guide.symbol + turn))
                {
                    self.push(
                        rules.mismatch_penalty,
                        Node { mismatches: node.mismatches + 1, last: Last::Mismatch, ..other },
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
    fn allowed_gaps(&self, rules: &Rules) -> (bool, bool) {
        let node = &self.node;
        let gaps = i32::from(node.opens) + i32::from(node.extensions);
        let position = i32::from(node.remaining) - 1;
        let margin = if rules.log_gaps != 0 { (gaps | 1).ilog2() as i32 / 2 + 1 } else { gaps };
        let may_open = i32::from(node.opens) < rules.max_opens;
        let may_extend = i32::from(node.extensions) < rules.max_extensions;
        match node.last {
            _ if position.min(self.read.len() as i32 - position) - margin < rules.end_skip => (false, false),
            Last::Match | Last::Mismatch => (may_open, may_open),
            Last::Insertion => (may_extend, false),
            Last::Deletion => {
                (false, may_extend && (gaps < self.budget || node.high - node.low < rules.deletion_occurrences as u64))
            }
        }
    }

    /// Takes the current node as a hit. Returns false if that ends the search.
    fn accept(&mut self, rules: &Rules, shadow: u16, rows: u64) -> bool {
        let node = self.node;
        let score = self.score as i32;
        if self.hits.is_empty() && rules.exhaustive == 0 {
            self.budget = self.budget.min(node.differences(rules) + 1);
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
        // A gap in a tandem repeat reaches one string in several ways.
        let is_same = |hit: &Hit| (hit.low, hit.high) == (node.low, node.high);
        if node.opens > 0
            && (self.hits.iter().any(is_same) || self.spilled.as_mut().is_some_and(|spilled| spilled.has_hit(is_same)))
        {
            return true;
        }
        // bwa 0.7 passes the count through a signed 32-bit integer.
        let shadowed = if rules.roots == 1 { occurrences as i32 as u64 } else { occurrences };
        self.bounds[usize::from(node.root)].cast_shadow(shadowed, shadow.into(), rows);
        let Node { low, high, mismatches, opens, extensions, .. } = node;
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
