//! CIGARs, and the banded global alignment that bwa makes them with.

use crate::seq::AMBIGUOUS;

pub const GAP_OPEN: i32 = 5;
pub const GAP_EXTEND: i32 = 1;
/// Low enough to lose to any alignment, and far enough from overflow.
const IMPOSSIBLE: i32 = -0x4000_0000;

/// The score of aligning a read's code with a base of the reference.
#[inline(always)]
pub fn pair_score(code: u8, base: u8) -> i32 {
    if code == base {
        1
    } else if code == AMBIGUOUS {
        -1
    } else {
        -3
    }
}

/// Numbered as in BAM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Match = 0,
    Insertion = 1,
    Deletion = 2,
    Clip = 4,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cigar(pub Vec<(Operation, u32)>);

impl Cigar {
    pub fn matching(length: usize) -> Cigar {
        Cigar(vec![(Operation::Match, length as u32)])
    }

    /// Adds an operation at the end, joined to the last if that is the same.
    pub fn push(&mut self, operation: Operation, length: usize) {
        match self.0.last_mut() {
            _ if length == 0 => {}
            Some((last, total)) if *last == operation => *total += length as u32,
            _ => self.0.push((operation, length as u32)),
        }
    }

    pub fn push_front(&mut self, operation: Operation, length: usize) {
        self.0.reverse();
        self.push(operation, length);
        self.0.reverse();
    }

    pub fn total(&self, operation: Operation) -> u64 {
        self.0.iter().filter(|part| part.0 == operation).map(|part| u64::from(part.1)).sum()
    }

    pub fn reference_length(&self) -> u64 {
        self.total(Operation::Match) + self.total(Operation::Deletion)
    }

    pub fn write(&self, text: &mut Vec<u8>) {
        for &(operation, length) in &self.0 {
            text.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            text.push(b"MIDNS"[operation as usize]);
        }
    }

    /// Turns insertions at the ends into clips, and drops deletions there. Returns the bases dropped
    /// at the start.
    pub fn tidy_ends(&mut self) -> u64 {
        for end in [self.0.len() - 1, 0] {
            if self.0[end].0 == Operation::Insertion {
                self.0[end].0 = Operation::Clip;
            }
        }
        self.0.pop_if(|last| last.0 == Operation::Deletion);
        if self.0[0].0 == Operation::Deletion { self.0.remove(0).1.into() } else { 0 }
    }

    /// Appends the MD tag's text, and returns the number of mismatches. `reference` may end early.
    pub fn describe(&self, read: &[u8], mut reference: impl Iterator<Item = u8>, text: &mut Vec<u8>) -> u32 {
        let mut read = read.iter();
        let mut run = 0u32;
        let mut mismatches = 0;
        let end_run = |run: &mut u32, text: &mut Vec<u8>| {
            text.extend_from_slice(itoa::Buffer::new().format(std::mem::take(run)).as_bytes())
        };
        for &(operation, length) in &self.0 {
            let bases = reference.by_ref().take(length as usize);
            match operation {
                Operation::Match => {
                    for (base, &code) in bases.zip(read.by_ref()) {
                        if base == code {
                            run += 1;
                        } else {
                            end_run(&mut run, text);
                            text.push(b"ACGT"[usize::from(base)]);
                            mismatches += 1;
                        }
                    }
                }
                Operation::Deletion => {
                    end_run(&mut run, text);
                    text.push(b'^');
                    text.extend(bases.map(|base| b"ACGT"[usize::from(base)]));
                }
                Operation::Insertion | Operation::Clip => read.by_ref().take(length as usize).for_each(drop),
            }
        }
        end_run(&mut run, text);
        mismatches
    }
}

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
