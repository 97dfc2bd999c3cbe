//! Smith-Waterman for `mem`, which finds the scores and the ends of local alignments as bwa's `ksw_u8` and `ksw_i16`
//! do.
//!
//! bwa's code is striped (Farrar's method), and vectorises one alignment. Here each SIMD lane runs an alignment of its
//! own. The details of bwa's implementation that change its results are kept: the padding of the query, the width of
//! the penalties, and the insertions that it cuts short when opening one is free.

use std::ops::Range;

use multiversion::multiversion;

use super::lanes::{LANES, Lanes};
use super::scores::{Gap, Scoring};

type Scores = Lanes<i16, LANES>;

/// Whether bwa would use 8-bit or 16-bit scores. That decides how it pads the query, and where its penalties wrap.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ScoreWidth {
    Byte,
    Word,
}

impl ScoreWidth {
    /// The scores in one of bwa's 128-bit vectors.
    fn stripes(self) -> usize {
        if self == ScoreWidth::Byte { 16 } else { 8 }
    }

    /// The cost of a gap's first base, and of each later one.
    fn costs(self, gap: Gap) -> [i32; 2] {
        [gap.cost(1), gap.extend].map(|cost| if self == ScoreWidth::Byte { cost & 0xff } else { cost })
    }
}

/// One local alignment to compute. The query and the target are ranges of one array of codes.
#[derive(Clone)]
pub struct LocalSearch {
    pub query: Range<usize>,
    pub target: Range<usize>,
    pub width: ScoreWidth,
    /// The search ends with the first row that scores this much.
    pub enough: i32,
}

impl LocalSearch {
    /// Searches can share a group of lanes only if this is equal.
    fn shape(&self) -> (ScoreWidth, usize) {
        (self.width, self.query.len().next_multiple_of(self.width.stripes()))
    }
}

/// The end of the best local alignment. Rows are bases of the target, and columns bases of the query.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct LocalEnd {
    pub score: i32,
    /// The first cell with that score. These are set only if the score is at least the least that was asked for.
    pub row: i32,
    pub column: i32,
    /// The second-best score, of an alignment that ends well away from the best one, or -1.
    pub second: i32,
}

#[derive(Clone, Copy)]
struct LocalColumn {
    code: Scores,
    unequal: Scores,
    above: Scores,
    deleting: Scores,
}

/// bwa's second-best score. The rows that score at least `least` form hills, and each hill counts once, at its highest
/// row. A hill is ignored if it is so near the best alignment's end that it could be part of that.
fn second_best(maxima: impl Iterator<Item = i32>, least: i32, peak: LocalEnd, matched: i32) -> i32 {
    let reach = (peak.score + matched - 1) / matched;
    let counted = |(row, score): (i32, i32)| if (row - peak.row).abs() > reach { score } else { -1 };
    let mut hill = (-2, -1);
    let mut second = -1;
    for (row, score) in (0..).zip(maxima).filter(|&(_, score)| score >= least) {
        // As in bwa, a row continues a hill only if it directly follows the hill's highest row.
        if row != hill.0 + 1 {
            second = second.max(counted(hill));
            hill = (row, score);
        } else if score > hill.1 {
            hill = (row, score);
        }
    }
    second.max(counted(hill))
}

/// Computes one row and gives its best score. An insertion reaches at most one cell past the end of a `stripe` of
/// columns.
#[inline(always)]
fn fill_row(
    columns: &mut [LocalColumn],
    stripe: usize,
    base: Scores,
    matched: Scores,
    costs: [[Scores; 2]; 2],
) -> Scores {
    let [[open_deletion, extend_deletion], [open_insertion, extend_insertion]] = costs;
    let [mut best, mut diagonal, mut inserting] = [Scores::all(0); 3];
    for columns in columns.chunks_mut(stripe) {
        let carried = std::mem::replace(&mut inserting, Scores::all(0));
        for cell in columns.iter_mut() {
            let gain = cell.code.equals(base).select(matched, cell.unequal);
            let score = diagonal.saturating_add(gain).max(cell.deleting).max(inserting);
            diagonal = std::mem::replace(&mut cell.above, score);
            cell.deleting = cell.deleting.reduced(extend_deletion).max(score.reduced(open_deletion));
            inserting = inserting.reduced(extend_insertion).max(score.reduced(open_insertion));
            best = best.max(score);
        }
        columns[0].above = columns[0].above.max(carried);
    }
    best
}

#[derive(Default)]
pub struct LocalAligner {
    order: Vec<(usize, LocalSearch)>,
    columns: Vec<LocalColumn>,
    maxima: Vec<Scores>,
}

/// Runs searches of one shape side by side, and stores each one's peak under its number.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn search_group(
    scoring: &Scoring,
    least: i32,
    codes: &[u8],
    group: &[(usize, LocalSearch)],
    (columns, maxima): (&mut Vec<LocalColumn>, &mut Vec<Scores>),
    peaks: &mut [LocalEnd],
) {
    let all = Scores::all;
    let zero = all(0);
    let (width, padded) = group[0].1.shape();
    let code_at = |range: &Range<usize>, index: usize| codes[range.clone()].get(index).map_or(-1, |&code| code.into());
    columns.clear();
    for column in 0..padded {
        let code = Scores::gather(group, |member| code_at(&member.1.query, column));
        let unequal = !zero.above(code) & code.above(all(3)).select(all(-1), all(-scoring.mismatch));
        columns.push(LocalColumn { code, unequal, above: zero, deleting: zero });
    }
    let costs = [scoring.deletion, scoring.insertion].map(|gap| width.costs(gap));
    // If opening an insertion is free, bwa's lazy-F loop ends at once, and so carries no insertion far into the next
    // stripe.
    let stripe = if costs[1][0] > costs[1][1] { padded } else { padded / width.stripes() }.max(1);
    let costs = costs.map(|costs| costs.map(all));
    let nearly_enough = Scores::gather(group, |member| (member.1.enough - 1).min(i16::MAX.into()));
    let mut best = zero;
    maxima.clear();
    loop {
        let row = maxima.len();
        let base = Scores::gather(group, |member| code_at(&member.1.target, row) + 1) - all(1);
        let alive = !zero.above(base) & !best.above(nearly_enough);
        if !alive.any() {
            break;
        }
        let row_best = alive & fill_row(columns, stripe, base, all(scoring.matched), costs);
        let improves = row_best.above(best.max(all((least - 1).min(i16::MAX.into()))));
        best = best.max(row_best);
        maxima.push(row_best);
        if improves.any() {
            // A lane counts columns in 16 bits, so a long query is searched in parts, of which the first is done last.
            for (part, cells) in columns.chunks(1 << 14).enumerate().rev() {
                let mut first = all(-1);
                let mut column = all(cells.len() as i32);
                for cell in cells.iter().rev() {
                    column = column - all(1);
                    first = cell.above.equals(best).select(column, first);
                }
                let found = improves & !zero.above(first);
                for (lane, member) in group.iter().enumerate().filter(|(lane, _)| found.get(*lane) != 0) {
                    peaks[member.0].row = row as i32;
                    peaks[member.0].column = (part << 14) as i32 + first.get(lane);
                }
            }
        }
    }
    for (lane, member) in group.iter().enumerate() {
        let peak = &mut peaks[member.0];
        peak.score = best.get(lane);
        if peak.score >= least {
            peak.second = second_best(maxima.iter().map(|row| row.get(lane)), least, *peak, scoring.matched);
        }
    }
}

impl LocalAligner {
    /// With the caller's lists of searches and peaks.
    pub const BYTES_PER_SEARCH: usize =
        size_of::<LocalSearch>() + size_of::<(usize, LocalSearch)>() + size_of::<LocalEnd>();

    /// The row of scores and the rows' maxima, for a query and a target of these lengths.
    pub fn table_bytes(query: usize, target: usize) -> usize {
        query.next_multiple_of(ScoreWidth::Byte.stripes()) * size_of::<LocalColumn>() + target * size_of::<Scores>()
    }

    /// Replaces `peaks` with the result of each search. Only those that score at least `least`, which must be positive,
    /// get a row, a column and a second-best score.
    pub fn search(
        &mut self,
        scoring: &Scoring,
        least: i32,
        codes: &[u8],
        searches: &[LocalSearch],
        peaks: &mut Vec<LocalEnd>,
    ) {
        peaks.clear();
        peaks.resize(searches.len(), LocalEnd::default());
        self.order.clear();
        self.order.extend(searches.iter().cloned().enumerate());
        self.order.sort_unstable_by_key(|(_, search)| (search.shape(), search.target.len()));
        for alike in self.order.chunk_by(|one, other| one.1.shape() == other.1.shape()) {
            for group in alike.chunks(LANES) {
                search_group(scoring, least, codes, group, (&mut self.columns, &mut self.maxima), peaks);
            }
        }
    }
}
