//! The banded global alignment that bwa makes CIGARs with.

use super::cigar::{Cigar, Operation};
use super::scores::{GAP_EXTEND, GAP_OPEN, pair_score};

/// Low enough to lose to any alignment, and far enough from overflow.
const IMPOSSIBLE: i32 = -0x4000_0000;

/// How a cell's best score was reached, and whether the gaps that leave it were already open.
#[derive(Clone, Copy)]
struct Trace {
    best: Operation,
    deletion_goes_on: bool,
    insertion_goes_on: bool,
}

/// Aligns all of `read` with all of `reference` within `band` diagonals of the main one.
///
/// Ties go to a match, then to a deletion, and to opening a gap over extending one. A gap opens only
/// after a match. These choices decide where an indel lands, so they are bwa's.
pub fn align_globally(read: &[u8], reference: &[u8], band: usize) -> (i32, Cigar) {
    let gap = |length: usize| if length == 0 { 0 } else { -(GAP_OPEN + GAP_EXTEND * length as i32) };
    let columns = |row: usize| row.saturating_sub(band).min(read.len())..read.len().min(row + band + 1);
    let width = read.len().min(2 * band + 1);
    // `above[c]` is the best score for the rows so far against the first `c` codes.
    let mut above: Vec<i32> =
        (0..=read.len()).map(|column| if column <= band { gap(column) } else { IMPOSSIBLE }).collect();
    let mut deleting = vec![IMPOSSIBLE; read.len()];
    let mut traces = vec![
        Trace { best: Operation::Match, deletion_goes_on: false, insertion_goes_on: false };
        width * reference.len()
    ];
    for (row, &base) in reference.iter().enumerate() {
        let span = columns(row);
        let edge = if span.start == 0 { gap(row + 1) } else { IMPOSSIBLE };
        let mut diagonal = std::mem::replace(&mut above[span.start], edge);
        let mut inserting = IMPOSSIBLE;
        let cells = above[span.start + 1..].iter_mut().zip(&mut deleting[span.clone()]).zip(&read[span]);
        for (((cell, deleting), &code), trace) in cells.zip(&mut traces[row * width..]) {
            let matching = diagonal + pair_score(code, base);
            let best = matching.max(*deleting).max(inserting);
            trace.best = if best == matching {
                Operation::Match
            } else if best == *deleting {
                Operation::Deletion
            } else {
                Operation::Insertion
            };
            diagonal = std::mem::replace(cell, best);
            let opened = matching - GAP_OPEN;
            trace.deletion_goes_on = *deleting > opened;
            trace.insertion_goes_on = inserting > opened;
            *deleting = opened.max(*deleting) - GAP_EXTEND;
            inserting = opened.max(inserting) - GAP_EXTEND;
        }
    }

    let mut cigar = Cigar::default();
    let mut operation = Operation::Match;
    let mut rows = reference.len();
    let mut codes = read.len().min(reference.len() + band);
    while rows > 0 && codes > 0 {
        let trace = traces[(rows - 1) * width + (codes - 1).saturating_sub(columns(rows - 1).start).min(width - 1)];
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
    (above[read.len()], cigar)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dp::cigar::write_operations;
    use crate::testing::codes_of;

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
    fn an_n_costs_less_than_a_mismatch() {
        assert_eq!(aligned("ACNTAGGA", "ACGTACGA"), (6 - 1 - 3, "8M".into()));
    }
}
