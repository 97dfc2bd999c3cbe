//! The banded global alignment that bwa makes CIGARs with.

use std::hint::select_unpredictable;

use super::cigar::{Cigar, Operation};
use super::scores::{Gap, Scoring};

/// Low enough to lose to any alignment, and far enough from overflow.
const IMPOSSIBLE: i32 = -0x4000_0000;

/// How a cell's best score was reached, and whether the gaps that leave it were already open.
#[derive(Clone, Copy)]
struct Trace {
    best: Operation,
    deletion_goes_on: bool,
    insertion_goes_on: bool,
}

/// Aligns all of a read with all of a reference, within a band of diagonals on either side of the main one.
///
/// Ties go to a match, then to a deletion, and to opening a gap over extending one. A gap opens only
/// after a match. These choices decide where an indel lands, so they are bwa's.
#[derive(Default)]
pub struct GlobalAligner {
    row: Row,
    traces: Vec<Trace>,
}

/// Takes no room, so that filling a row of these costs only its scores.
#[derive(Clone)]
struct NoTrace;

impl From<Trace> for NoTrace {
    fn from(_: Trace) -> NoTrace {
        NoTrace
    }
}

#[derive(Default)]
struct Row {
    /// `above[c]` is the best score for the rows so far against the first `c` codes.
    above: Vec<i32>,
    deleting: Vec<i32>,
}

impl Row {
    /// Leaves as many traces for each row as the band is wide.
    fn fill<T: From<Trace> + Clone>(
        &mut self,
        scoring: &Scoring,
        read: &[u8],
        reference: &[u8],
        band: usize,
        traces: &mut Vec<T>,
    ) -> i32 {
        let Row { above, deleting } = self;
        let stride = read.len().min(2 * band + 1);
        let Scoring { deletion, insertion, .. } = *scoring;
        let edge = |gap: Gap, length: usize| if length == 0 { 0 } else { -gap.cost(length as i32) };
        above.clear();
        above.extend((0..=read.len()).map(|column| if column <= band { edge(insertion, column) } else { IMPOSSIBLE }));
        deleting.clear();
        deleting.resize(read.len(), IMPOSSIBLE);
        let blank = Trace { best: Operation::Match, deletion_goes_on: false, insertion_goes_on: false };
        traces.clear();
        traces.resize(stride * (reference.len() + 1), blank.into());
        for (row, &base) in reference.iter().enumerate() {
            let span = row.saturating_sub(band).min(read.len())..read.len().min(row + band + 1);
            let left = if span.start == 0 { edge(deletion, row + 1) } else { IMPOSSIBLE };
            let mut diagonal = std::mem::replace(&mut above[span.start], left);
            let mut inserting = IMPOSSIBLE;
            let scores: [i32; 8] = std::array::from_fn(|code| scoring.pair(code as u8, base));
            let cells = above[span.start + 1..].iter_mut().zip(&mut deleting[span.clone()]).zip(&read[span]);
            for (((cell, deleting), &code), trace) in cells.zip(&mut traces[row * stride..]) {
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
        above[read.len()]
    }
}

impl GlobalAligner {
    pub fn score(&mut self, scoring: &Scoring, read: &[u8], reference: &[u8], band: usize) -> i32 {
        self.row.fill(scoring, read, reference, band, &mut Vec::<NoTrace>::new())
    }

    /// Gives the score, and replaces `cigar`.
    pub fn align(&mut self, scoring: &Scoring, read: &[u8], reference: &[u8], band: usize, cigar: &mut Cigar) -> i32 {
        let width = read.len().min(2 * band + 1);
        let score = self.row.fill(scoring, read, reference, band, &mut self.traces);
        cigar.0.clear();
        let mut operation = Operation::Match;
        let mut rows = reference.len();
        let mut codes = read.len().min(reference.len() + band);
        while rows > 0 && codes > 0 {
            let first = (rows - 1).saturating_sub(band).min(read.len());
            let trace = self.traces[(rows - 1) * width + (codes - 1).saturating_sub(first).min(width - 1)];
            operation = match operation {
                Operation::Deletion if trace.deletion_goes_on => operation,
                Operation::Insertion if trace.insertion_goes_on => operation,
                Operation::Match => trace.best,
                _ => Operation::Match,
            };
            cigar.push(operation, 1);
            rows -= usize::from(operation != Operation::Insertion);
            codes -= usize::from(operation != Operation::Deletion);
        }
        cigar.push(Operation::Deletion, rows);
        cigar.push(Operation::Insertion, codes);
        cigar.0.reverse();
        score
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
    let score = aligner.align(scoring, read, reference, narrow, &mut cigar);
    // Such a path has a gap of each kind, and the bases in the shorter one match nothing.
    let gaps = scoring.deletion.cost(narrow as i32 + 1) + scoring.insertion.cost(MARGIN as i32 + 1);
    let most_outside = scoring.matched * (read.len().min(reference.len()) as i32 - MARGIN as i32 - 1) - gaps;
    if narrow == band || score > most_outside {
        return (score, cigar);
    }
    (aligner.align(scoring, read, reference, band, &mut cigar), cigar)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dp::cigar::write_operations;
    use crate::testing::{Changes, Random, codes_of, mutate};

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
            let score = GlobalAligner::default().align(&Scoring::ALN, &read, &reference, 50, &mut cigar);
            assert_eq!(align_globally(&read, &reference, 50), (score, cigar));
        }
    }

    #[test]
    fn an_n_costs_less_than_a_mismatch() {
        assert_eq!(aligned("ACNTAGGA", "ACGTACGA"), (6 - 1 - 3, "8M".into()));
    }
}
