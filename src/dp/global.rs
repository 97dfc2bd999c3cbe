//! Banded global alignment, which gives the scores and CIGARs of bwa's `ksw_global2`.
//!
//! The traceback table has an entry for each cell of the band, which for a long read is too much to keep. So the rows
//! are cut into strips, and the scores above each strip are saved as a checkpoint. The traceback then fills one strip
//! at a time again, from the last to the first, and finds the same entries.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::cigar::{Cigar, Operation};
use super::scores::{Gap, Scoring};

/// Low enough to lose to any alignment, and far enough from overflow.
const IMPOSSIBLE: i32 = -0x4000_0000;
/// A traceback table of this size is always kept whole.
pub const LEAST_TABLE_BYTES: usize = 8 << 20;

/// All of a read against all of a reference, within `band` diagonals on either side of the main one.
#[derive(Clone, Copy)]
pub struct GlobalProblem<'a> {
    pub scoring: &'a Scoring,
    pub read: &'a [u8],
    pub reference: &'a [u8],
    pub band: usize,
}

impl GlobalProblem<'_> {
    /// The cells in a row of the band.
    fn width(&self) -> usize {
        self.read.len().min(2 * self.band + 1)
    }

    /// The size of the whole traceback table.
    pub fn table_bytes(&self) -> usize {
        self.width() * self.reference.len() * size_of::<Trace>()
    }
}

/// How a cell's best score was reached, and whether the gaps that leave it were already open.
#[derive(Clone, Copy)]
struct Trace {
    best: Operation,
    deletion_goes_on: bool,
    insertion_goes_on: bool,
}

/// Has no size, so that filling rows with these computes only their scores.
#[derive(Clone)]
struct NoTrace;

impl From<Trace> for NoTrace {
    fn from(_: Trace) -> NoTrace {
        NoTrace
    }
}

/// The scores between two rows. A checkpoint has only the columns within the band.
#[derive(Default)]
struct ScoreRow {
    /// `above[c]` is the best score for the rows so far against the first `c` codes of the read.
    above: Vec<i32>,
    /// The best score that ends in a deletion in the next row.
    deleting: Vec<i32>,
}

fn edge_score(gap: Gap, length: usize) -> i32 {
    if length == 0 { 0 } else { -gap.cost(length as i32) }
}

impl ScoreRow {
    fn start(&mut self, GlobalProblem { scoring, read, band, .. }: GlobalProblem) {
        let top_edge = |column| if column <= band { edge_score(scoring.insertion, column) } else { IMPOSSIBLE };
        self.above.clear();
        self.above.extend((0..=read.len()).map(top_edge));
        self.deleting.clear();
        self.deleting.resize(read.len() + 1, IMPOSSIBLE);
    }

    /// Computes `rows`, and leaves as many traces for each as the band is wide.
    fn fill<T: From<Trace> + Clone>(&mut self, problem: GlobalProblem, rows: Range<usize>, traces: &mut Vec<T>) {
        let GlobalProblem { scoring, read, reference, band } = problem;
        let ScoreRow { above, deleting } = self;
        let stride = problem.width();
        let Scoring { deletion, insertion, .. } = *scoring;
        let blank = Trace { best: Operation::Match, deletion_goes_on: false, insertion_goes_on: false };
        traces.clear();
        if traces.capacity() < stride * rows.len() {
            // Growing would hold the old table beside the new one.
            *traces = Vec::new();
        }
        traces.resize(stride * rows.len(), blank.into());
        for (row, &base) in rows.clone().zip(&reference[rows.clone()]) {
            let span = row.saturating_sub(band).min(read.len())..read.len().min(row + band + 1);
            let left = if span.start == 0 { edge_score(deletion, row + 1) } else { IMPOSSIBLE };
            let mut diagonal = std::mem::replace(&mut above[span.start], left);
            let mut inserting = IMPOSSIBLE;
            let scores: [i32; 8] = std::array::from_fn(|code| scoring.pair(code as u8, base));
            let cells = above[span.start + 1..].iter_mut().zip(&mut deleting[span.clone()]).zip(&read[span]);
            for (((cell, deleting), &code), trace) in cells.zip(&mut traces[(row - rows.start) * stride..]) {
                let matching = diagonal + scores[usize::from(code & 7)];
                let best = matching.max(*deleting).max(inserting);
                let gap = select_unpredictable(best == *deleting, Operation::Deletion, Operation::Insertion);
                *trace = Trace {
                    best: select_unpredictable(best == matching, Operation::Match, gap),
                    deletion_goes_on: *deleting > matching - deletion.open,
                    insertion_goes_on: inserting > matching - insertion.open,
                }
                .into();
                diagonal = std::mem::replace(cell, best);
                *deleting = (matching - deletion.open).max(*deleting) - deletion.extend;
                inserting = (matching - insertion.open).max(inserting) - insertion.extend;
            }
        }
    }

    /// The columns that the rows before `row` have set and that later rows still read.
    fn live_columns(&self, row: usize, band: usize) -> Range<usize> {
        row.saturating_sub(band).min(self.above.len() - 1)..self.above.len().min(row + band + 1)
    }

    fn checkpoint(&self, row: usize, band: usize) -> ScoreRow {
        let columns = self.live_columns(row, band);
        ScoreRow { above: self.above[columns.clone()].to_vec(), deleting: self.deleting[columns].to_vec() }
    }

    /// Goes back to the `checkpoint` before the strip of `rows`.
    fn restore(&mut self, checkpoint: &ScoreRow, rows: &Range<usize>, band: usize) {
        let saved = self.live_columns(rows.start, band);
        let unreached = saved.end..self.live_columns(rows.end, band).end;
        for (own, scores) in [(&mut self.above, &checkpoint.above), (&mut self.deleting, &checkpoint.deleting)] {
            own[saved.clone()].copy_from_slice(scores);
            own[unreached.clone()].fill(IMPOSSIBLE);
        }
    }
}

/// How far a traceback has come: the rows and the codes that are left, and the last operation.
struct Traceback<'a> {
    rows: usize,
    codes: usize,
    operation: Operation,
    /// From the last operation to the first.
    cigar: &'a mut Cigar,
    score: i32,
}

fn checkpoint_bytes(width: usize) -> usize {
    2 * (width + 1) * size_of::<i32>()
}

/// Into how many strips so many rows are cut, if a table may take `table_bytes` and their checkpoints half as much.
/// Strips that are still too long are cut again.
fn strip_count(rows: usize, width: usize, table_bytes: usize) -> usize {
    if rows * width * size_of::<Trace>() <= table_bytes {
        return 1;
    }
    let fitting_rows = (table_bytes / size_of::<Trace>() / width).max(1);
    rows.div_ceil(fitting_rows).min((table_bytes.min(LEAST_TABLE_BYTES) / 2 / checkpoint_bytes(width)).max(2))
}

/// Ties go to a match, then to a deletion, and to opening a gap over extending one. A gap opens only after a match.
/// These choices decide where an indel lands, so they are bwa's.
#[derive(Default)]
pub struct GlobalAligner {
    row: ScoreRow,
    traces: Vec<Trace>,
}

impl GlobalAligner {
    /// The row of scores, for a read of `length` bases.
    pub fn row_bytes(length: usize) -> usize {
        checkpoint_bytes(length)
    }

    /// The table and the checkpoints of `align` with `LEAST_TABLE_BYTES`.
    pub fn least_traceback_bytes(columns: usize, mut rows: usize, band: usize) -> usize {
        let width = columns.min(2 * band + 1);
        let mut checkpoints = 0;
        while let strips @ 2.. = strip_count(rows, width, LEAST_TABLE_BYTES) {
            checkpoints += strips;
            rows = rows.div_ceil(strips);
        }
        checkpoints * checkpoint_bytes(width) + rows * width * size_of::<Trace>()
    }

    pub fn score(&mut self, problem: GlobalProblem) -> i32 {
        self.row.start(problem);
        self.row.fill(problem, 0..problem.reference.len(), &mut Vec::<NoTrace>::new());
        self.row.above[problem.read.len()]
    }

    /// Gives the score, and replaces `cigar`. It keeps at most `table_bytes` of the traceback table at a time.
    pub fn align(&mut self, problem: GlobalProblem, table_bytes: usize, cigar: &mut Cigar) -> i32 {
        let rows = problem.reference.len();
        let codes = problem.read.len().min(rows + problem.band);
        cigar.0.clear();
        let mut traceback = Traceback { rows, codes, operation: Operation::Match, cigar, score: 0 };
        self.row.start(problem);
        self.trace_rows(problem, 0..rows, table_bytes, &mut traceback);
        let Traceback { rows, codes, cigar, score, .. } = traceback;
        cigar.push(Operation::Deletion, rows);
        cigar.push(Operation::Insertion, codes);
        cigar.0.reverse();
        score
    }

    /// Takes the traceback up through `rows`. `self.row` has the scores above them.
    fn trace_rows(
        &mut self,
        problem: GlobalProblem,
        rows: Range<usize>,
        table_bytes: usize,
        traceback: &mut Traceback,
    ) {
        let count = strip_count(rows.len(), problem.width(), table_bytes);
        if count == 1 {
            return self.trace_strip(problem, rows, traceback);
        }
        let length = rows.len().div_ceil(count);
        let mut strips = Vec::with_capacity(count);
        for strip in rows.clone().step_by(length).map(|start| start..rows.end.min(start + length)) {
            strips.push((strip.clone(), self.row.checkpoint(strip.start, problem.band)));
            if strip.end < rows.end {
                self.row.fill(problem, strip, &mut Vec::<NoTrace>::new());
            }
        }
        for (strip, checkpoint) in strips.into_iter().rev() {
            self.row.restore(&checkpoint, &strip, problem.band);
            self.trace_rows(problem, strip, table_bytes, traceback);
        }
    }

    /// The same for rows whose table is kept whole.
    fn trace_strip(&mut self, problem: GlobalProblem, strip: Range<usize>, traceback: &mut Traceback) {
        let GlobalProblem { read, reference, band, .. } = problem;
        let width = problem.width();
        self.row.fill(problem, strip.clone(), &mut self.traces);
        if strip.end == reference.len() {
            traceback.score = self.row.above[read.len()];
        }
        let Traceback { mut rows, mut codes, mut operation, .. } = *traceback;
        while rows > strip.start && codes > 0 {
            let first = (rows - 1).saturating_sub(band).min(read.len());
            let column = (codes - 1).saturating_sub(first).min(width - 1);
            let trace = self.traces[(rows - 1 - strip.start) * width + column];
            operation = match operation {
                Operation::Deletion if trace.deletion_goes_on => operation,
                Operation::Insertion if trace.insertion_goes_on => operation,
                Operation::Match => trace.best,
                _ => Operation::Match,
            };
            traceback.cigar.push(operation, 1);
            rows -= usize::from(operation != Operation::Insertion);
            codes -= usize::from(operation != Operation::Deletion);
        }
        (traceback.rows, traceback.codes, traceback.operation) = (rows, codes, operation);
    }
}

/// One alignment with the scores of samse and sampe.
///
/// A narrow band is tried first. If no path that leaves it could score as much, every best path is inside it, and ties
/// are only ever broken among those.
pub fn align_globally(read: &[u8], reference: &[u8], band: usize) -> (i32, Cigar) {
    const MARGIN: usize = 6;
    let scoring = &Scoring::ALN;
    let mut aligner = GlobalAligner::default();
    let mut cigar = Cigar::default();
    let narrow = band.min(read.len().abs_diff(reference.len()) + MARGIN);
    let mut align = |band, cigar: &mut Cigar| {
        aligner.align(GlobalProblem { scoring, read, reference, band }, LEAST_TABLE_BYTES, cigar)
    };
    let score = align(narrow, &mut cigar);
    // Such a path has a gap of each kind, and the bases in the shorter one match nothing.
    let gaps = scoring.deletion.cost(narrow as i32 + 1) + scoring.insertion.cost(MARGIN as i32 + 1);
    let most_outside = scoring.matched * (read.len().min(reference.len()) as i32 - MARGIN as i32 - 1) - gaps;
    if narrow == band || score > most_outside {
        return (score, cigar);
    }
    (align(band, &mut cigar), cigar)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dp::cigar::write_operations;
    use crate::testing::{Changes, Random, codes_of, mutate, repeat_rich};

    fn aligned(read: &str, reference: &str) -> (i32, String) {
        let (score, cigar) = align_globally(&codes_of(read), &codes_of(reference), 50);
        let mut text = Vec::new();
        write_operations(&cigar.0, &mut text);
        (score, String::from_utf8(text).unwrap())
    }

    #[test]
    fn a_gap_in_a_repeat_goes_to_its_left_end() {
        assert_eq!(aligned("GCTGAAACGTC", "GCTGAAAACGTC"), (11 - 6, "4M1D7M".into()));
        assert_eq!(aligned("GCTGCACACAGGT", "GCTGCACAGGT"), (11 - 7, "4M2I7M".into()));
    }

    #[test]
    fn trying_a_narrow_band_first_changes_nothing() {
        let mut random = Random(5);
        for _ in 0..20_000 {
            // Tandem repeats give ties, also between paths far apart.
            let period = 1 + random.below(40);
            let repeat = random.codes(period).repeat(60 / period + 1);
            let reference = mutate(&mut random, &repeat, 30, Changes::Substitutions);
            let mut read = mutate(&mut random, &reference, 40, Changes::WithIndels);
            let place = random.below(read.len() - 12);
            let moved: Vec<_> = read.drain(place..place + random.below(12)).collect();
            let place = random.below(read.len());
            read.splice(place..place, moved);
            let mut cigar = Cigar::default();
            let problem = GlobalProblem { scoring: &Scoring::ALN, read: &read, reference: &reference, band: 50 };
            let score = GlobalAligner::default().align(problem, LEAST_TABLE_BYTES, &mut cigar);
            assert_eq!(align_globally(&read, &reference, 50), (score, cigar));
        }
    }

    #[test]
    fn a_traceback_in_strips_gives_the_alignment_of_the_whole_table() {
        let mut random = Random(6);
        let mut aligner = GlobalAligner::default();
        for _ in 0..2000 {
            let length = 50 + random.below(200);
            let reference = repeat_rich(&mut random, length);
            let read = mutate(&mut random, &reference, 100, Changes::WithIndels);
            // Some bands are too narrow to reach the last cell.
            let problem =
                GlobalProblem { scoring: &Scoring::ALN, read: &read, reference: &reference, band: random.below(40) };
            let [whole, in_strips] = [usize::MAX, 1 << random.below(14)].map(|table_bytes| {
                let mut cigar = Cigar::default();
                (aligner.align(problem, table_bytes, &mut cigar), cigar)
            });
            assert_eq!(in_strips, whole);
            assert_eq!(aligner.score(problem), whole.0);
        }
    }

    #[test]
    fn an_n_costs_less_than_a_mismatch() {
        assert_eq!(aligned("ACNTAGGA", "ACGTACGA"), (6 - 1 - 3, "8M".into()));
    }
}
