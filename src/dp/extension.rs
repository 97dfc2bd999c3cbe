//! Banded seed extension with Z-drop, which gives the results of bwa's `ksw_extend2`. Each SIMD lane runs one
//! extension.
//!
//! Rows are bases of the reference (the target) and columns are bases of the read (the query). Two shortcuts save most
//! of the cells, and docs/mem.md says why they are exact: the ungapped diagonal is tried first, and the rows end once
//! no cell could change the result.

use std::ops::Range;

use multiversion::multiversion;

use super::lanes::{LANES, Lanes, Score};
use super::scores::Scoring;

/// The most that scores and lengths may be in 16-bit lanes, which must hold the sum of two of them.
const NARROW_LIMIT: usize = 16_000;

/// One side of a seed. The query and the target are ranges of one array of codes, and both start next to the seed.
#[derive(Clone)]
pub struct Extension {
    pub query: Range<usize>,
    pub target: Range<usize>,
    pub start_score: i32,
    pub band: i32,
}

impl Extension {
    /// An upper bound on its score.
    fn ceiling(&self, scoring: &Scoring) -> i32 {
        self.start_score + self.query.len() as i32 * scoring.matched + 1
    }
}

#[derive(Clone, Copy)]
pub struct ExtensionTerms {
    pub scoring: Scoring,
    /// An alignment is extended to the query's end if that loses less than this against its best local score.
    pub clip_penalty: i32,
    /// The Z-drop: it ends where it has fallen this far below its best score, gap extensions aside. 0 or less turns
    /// that off.
    pub z_drop: i32,
}

#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct ExtensionResult {
    /// The best local score.
    pub best_score: i32,
    /// The bases that the alignment takes, and its score at that end.
    pub query_bases: i32,
    pub target_bases: i32,
    pub end_score: i32,
    /// The greatest distance from the diagonal of any cell that was the best so far. The caller widens the band by
    /// this.
    pub offset: i32,
}

impl ExtensionTerms {
    /// Chooses between the best `local` end and the best alignment that reaches the end of a query of this `length`.
    fn conclude(&self, local: ExtensionResult, length: i32, to_end_score: i32, to_end_rows: i32) -> ExtensionResult {
        match to_end_score > 0.max(local.best_score - self.clip_penalty) {
            true => {
                ExtensionResult { query_bases: length, target_bases: to_end_rows, end_score: to_end_score, ..local }
            }
            false => ExtensionResult { end_score: local.best_score, ..local },
        }
    }

    /// The result without any table, if the ungapped diagonal loses less than any gap would cost.
    fn along_diagonal(&self, query: &[u8], target: &[u8], start_score: i32) -> Option<ExtensionResult> {
        let scoring = &self.scoring;
        let z_drop = if self.z_drop > 0 { self.z_drop } else { i32::MAX };
        let mut allowance = scoring.deletion.cost(1).min(scoring.insertion.cost(1)).min(start_score).min(z_drop);
        let mut best = ExtensionResult { best_score: start_score, ..ExtensionResult::default() };
        let mut score = start_score;
        for ((bases, &code), &base) in (1..).zip(query).zip(target.get(..query.len())?) {
            let gain = scoring.pair(code, base);
            score += gain;
            allowance -= scoring.matched - gain;
            if allowance <= 0 {
                return None;
            } else if score > best.best_score {
                best = ExtensionResult { best_score: score, query_bases: bases, target_bases: bases, ..best };
            }
        }
        Some(self.conclude(best, query.len() as i32, score, query.len() as i32))
    }

    /// The band that bwa really uses: no wider than the longest gap that the query could pay for.
    fn band(&self, extension: &Extension) -> i32 {
        let score = extension.query.len() as i32 * self.scoring.matched + self.clip_penalty;
        let useful = self.scoring.deletion.longest(score).min(self.scoring.insertion.longest(score));
        extension.band.min(useful).min(extension.query.len().max(extension.target.len()) as i32)
    }

    /// The score above the first row, after `column` inserted bases.
    #[inline(always)]
    fn top_edge(&self, extension: &Extension, column: usize) -> i32 {
        let gap = self.scoring.insertion;
        let cost = if column == 0 { 0 } else { i64::from(gap.open) + i64::from(gap.extend) * column as i64 };
        (i64::from(extension.start_score) - cost).max(0) as i32
    }

    /// An upper bound on the scores that the top edge beyond the band could lead to. bwa does not clear those entries
    /// of its row, so a later row can take them for scores of the row above.
    fn stale_edge_bound(&self, extension: &Extension) -> i32 {
        let column = self.band(extension) as usize + 2;
        match (self.top_edge(extension, column), extension.query.len().saturating_sub(column)) {
            (0, _) | (_, 0) => 0,
            (score, rest) => score + rest as i32 * self.scoring.matched,
        }
    }
}

/// One column of the table, in each lane.
#[derive(Clone, Copy)]
struct ExtensionColumn<T, const N: usize> {
    code: Lanes<T, N>,
    /// What the column's code scores against a base that differs from it.
    unequal: Lanes<T, N>,
    /// The best score of the cell above and to the left, and that of a deletion into this one.
    diagonal: Lanes<T, N>,
    deleting: Lanes<T, N>,
}

/// What the caller needs to know of a row.
struct RowSummary<T, const N: usize> {
    best: Lanes<T, N>,
    best_column: Lanes<T, N>,
    /// The score in the last column of the span.
    last_score: Lanes<T, N>,
    /// The last column with a score above 0. bwa trims the next row to just past it.
    last_live_column: Lanes<T, N>,
    /// The most that any cell of the row could still reach, if all later bases matched.
    best_possible: Lanes<T, N>,
}

/// Computes the cells of each lane's `span`. `columns` start at number `first`, and `left` is the score before that.
#[inline(always)]
fn fill_row<T: Score, const N: usize>(
    scoring: &Scoring,
    columns: &mut [ExtensionColumn<T, N>],
    first: usize,
    span: Range<Lanes<T, N>>,
    base: Lanes<T, N>,
    mut left: Lanes<T, N>,
    perfect: Lanes<T, N>,
) -> RowSummary<T, N> {
    let all = Lanes::all;
    let zero = all(0);
    let Scoring { matched, deletion, insertion, .. } = *scoring;
    let mut column = all(first as i32);
    let mut rest = perfect - all(first as i32 * matched);
    let best_possible = left.above(zero) & (left + rest);
    let mut row = RowSummary { best: zero, best_column: zero, last_score: zero, last_live_column: zero, best_possible };
    let mut inserting = zero;
    for cell in columns {
        let inside = span.end.above(column) & !span.start.above(column);
        let gain = cell.code.equals(base).select(all(matched), cell.unequal);
        // An alignment that has fallen to 0 does not start again, and a gap opens only after a match.
        let matching = inside & cell.diagonal.above(zero) & (cell.diagonal + gain).max(zero);
        let score = inside & matching.max(cell.deleting).max(inserting);
        cell.diagonal = column.above(span.end).select(cell.diagonal, left);
        cell.deleting =
            inside & cell.deleting.reduced(all(deletion.extend)).max(matching.reduced(all(deletion.cost(1))));
        inserting = inserting.reduced(all(insertion.extend)).max(matching.reduced(all(insertion.cost(1))));
        row.last_live_column = (left | cell.deleting).equals(zero).select(row.last_live_column, column);
        row.best_column = row.best.above(score).select(row.best_column, column);
        row.best = row.best.max(score);
        row.last_score = inside.select(score, row.last_score);
        rest = rest - all(matched);
        row.best_possible = row.best_possible.max(score.above(zero) & (score + rest));
        left = score;
        column = column + all(1);
    }
    row
}

/// Runs up to `N` extensions side by side, and stores each one's result under its number.
#[inline(always)]
fn extend_group<T: Score, const N: usize>(
    terms: &ExtensionTerms,
    codes: &[u8],
    group: &[(usize, Extension)],
    columns: &mut Vec<ExtensionColumn<T, N>>,
    results: &mut [ExtensionResult],
) {
    let all = Lanes::<T, N>::all;
    let zero = all(0);
    let scoring = &terms.scoring;
    let code_at = |range: &Range<usize>, index: usize| codes[(range.start + index).min(codes.len() - 1)];
    let length = Lanes::gather(group, |member| member.1.query.len() as i32);
    let perfect = Lanes::gather(group, |member| member.1.query.len() as i32 * scoring.matched);
    let rows = Lanes::gather(group, |member| member.1.target.len() as i32);
    let band = Lanes::gather(group, |member| terms.band(&member.1));
    let mut stale_edge = Lanes::gather(group, |member| terms.stale_edge_bound(&member.1));
    let mut best = Lanes::gather(group, |member| member.1.start_score);
    let clip_penalty = Lanes::gather(group, |member| terms.clip_penalty.min(member.1.ceiling(scoring)));
    let mut left_edge = best.reduced(all(scoring.deletion.open));
    let [mut best_rows, mut best_columns, mut offset, mut to_end_score, mut to_end_rows] = [zero; 5];
    let mut end = length;
    let mut alive = rows.above(zero);
    let mut first = 0;
    let mut number = 0;
    columns.clear();
    while alive.any() {
        let done = all(number as i32 + 1);
        end = alive & end.min(done + band);
        let last = end.greatest() as usize;
        for column in columns.len()..=last {
            let code = Lanes::gather(group, |member| code_at(&member.1.query, column).into());
            let unequal = code.above(all(3)).select(all(-1), all(-scoring.mismatch));
            let diagonal = Lanes::gather(group, |member| terms.top_edge(&member.1, column));
            columns.push(ExtensionColumn { code, unequal, diagonal, deleting: zero });
        }
        while first < last && !(alive & (columns[first].diagonal | columns[first].deleting)).any() {
            first += 1;
        }
        first = first.min(last);
        let start = all(number as i32) - band;
        left_edge = !start.above(zero) & left_edge.reduced(all(scoring.deletion.extend));
        let base = Lanes::gather(group, |member| code_at(&member.1.target, number).into());
        let row = fill_row(scoring, &mut columns[first..=last], first, start..end, base, left_edge, perfect);

        // Only a row that spans the query's last column gives an alignment to the end.
        let is_whole = end.equals(length);
        let ends_best = alive & is_whole & !to_end_score.above(row.last_score);
        to_end_score = ends_best.select(row.last_score, to_end_score);
        to_end_rows = ends_best.select(done, to_end_rows);
        let improves = alive & row.best.above(best);
        best = improves.select(row.best, best);
        best_rows = improves.select(done, best_rows);
        best_columns = improves.select(row.best_column + all(1), best_columns);
        offset = offset.max(best_columns - best_rows).max(best_rows - best_columns);
        // The exact Z-drop test is scalar, so it runs only where the score has fallen far enough.
        let fallen = alive & (best - row.best).above(all(terms.z_drop.min(i16::MAX.into())));
        if terms.z_drop > 0 && fallen.any() {
            for lane in 0..N {
                let shift = (done - best_rows).get(lane) - (row.best_column + all(1) - best_columns).get(lane);
                let gap = if shift > 0 { scoring.deletion } else { scoring.insertion };
                if (best - row.best).get(lane).wrapping_sub(shift.abs().wrapping_mul(gap.extend)) > terms.z_drop {
                    alive.0[lane] = T::of(0);
                }
            }
        }
        // A lane ends once nothing could beat both its best end-to-end score and its best local score less the clip
        // penalty.
        stale_edge = stale_edge & !is_whole;
        let needed = to_end_score.max((best + all(1)).reduced(clip_penalty));
        alive = alive & row.best.above(zero) & rows.above(done) & !needed.above(row.best_possible.max(stale_edge));
        end = length.min(row.last_live_column + all(2));
        number += 1;
    }
    for (lane, member) in group.iter().enumerate() {
        let local = ExtensionResult {
            best_score: best.get(lane),
            query_bases: best_columns.get(lane),
            target_bases: best_rows.get(lane),
            end_score: 0,
            offset: offset.get(lane),
        };
        results[member.0] = terms.conclude(local, length.get(lane), to_end_score.get(lane), to_end_rows.get(lane));
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn extend_narrow(
    terms: &ExtensionTerms,
    codes: &[u8],
    group: &[(usize, Extension)],
    columns: &mut Vec<ExtensionColumn<i16, LANES>>,
    results: &mut [ExtensionResult],
) {
    extend_group(terms, codes, group, columns, results);
}

#[derive(Default)]
pub struct Extender {
    waiting: Vec<(usize, Extension)>,
    narrow: Vec<ExtensionColumn<i16, LANES>>,
    wide: Vec<ExtensionColumn<i32, 1>>,
}

impl Extender {
    /// With the caller's lists of extensions and results.
    pub const BYTES_PER_EXTENSION: usize =
        size_of::<Extension>() + size_of::<(usize, Extension)>() + size_of::<ExtensionResult>();

    /// The rows of scores, for queries of up to `length` bases.
    pub fn row_bytes(length: usize) -> usize {
        (length + 1) * size_of::<ExtensionColumn<i32, 1>>()
            + (length + 1).min(NARROW_LIMIT) * size_of::<ExtensionColumn<i16, LANES>>()
    }

    /// Replaces `results` with that of each extension.
    pub fn extend(
        &mut self,
        terms: &ExtensionTerms,
        codes: &[u8],
        extensions: &[Extension],
        results: &mut Vec<ExtensionResult>,
    ) {
        results.clear();
        self.waiting.clear();
        for (number, extension) in extensions.iter().enumerate() {
            let Extension { query, target, start_score, .. } = extension.clone();
            let most = (extension.ceiling(&terms.scoring) as usize).max(target.len());
            let easy = terms.along_diagonal(&codes[query], &codes[target], start_score);
            results.push(easy.unwrap_or_default());
            match easy {
                Some(_) => {}
                None if most <= NARROW_LIMIT => self.waiting.push((number, extension.clone())),
                None => extend_group(terms, codes, &[(number, extension.clone())], &mut self.wide, results),
            }
        }
        self.waiting.sort_unstable_by_key(|(_, extension)| (extension.query.len() / 4, extension.start_score));
        for group in self.waiting.chunks(LANES) {
            extend_narrow(terms, codes, group, &mut self.narrow, results);
        }
    }
}
