//! CIGARs, and the MD tags that go with them.

use crate::seq::{AMBIGUOUS, decode};
use crate::support::next_difference;

/// Numbered as in BAM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Match = 0,
    Insertion = 1,
    Deletion = 2,
    Skip = 3,
    Clip = 4,
    HardClip = 5,
    Padding = 6,
    Equal = 7,
    Different = 8,
}

impl Operation {
    /// In the order of their numbers.
    pub const ALL: [Operation; 9] = {
        use Operation::*;
        [Match, Insertion, Deletion, Skip, Clip, HardClip, Padding, Equal, Different]
    };
    pub const LETTERS: &[u8; 9] = b"MIDNSHP=X";

    #[inline(always)]
    pub fn is_on_reference(self) -> bool {
        use Operation::*;
        matches!(self, Match | Deletion | Skip | Equal | Different)
    }

    #[inline(always)]
    pub fn is_on_read(self) -> bool {
        use Operation::*;
        matches!(self, Match | Insertion | Clip | Equal | Different)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cigar(pub Vec<(Operation, u32)>);

pub fn reference_length(operations: &[(Operation, u32)]) -> u64 {
    operations.iter().filter(|part| part.0.is_on_reference()).map(|part| u64::from(part.1)).sum()
}

pub fn write_operations(operations: &[(Operation, u32)], text: &mut Vec<u8>) {
    for &(operation, length) in operations {
        text.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        text.push(Operation::LETTERS[operation as usize]);
    }
}

/// Splits off the first `length` bytes, or all that there are.
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> &'a [u8] {
    bytes.split_off(..length.min(bytes.len())).unwrap_or_default()
}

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
        reference_length(&self.0)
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

    /// Appends the MD tag's text, and returns the number of mismatches. `reference` may end early. It is in codes,
    /// except that an ambiguous base may be its letter in upper case.
    pub fn describe(&self, mut read: &[u8], mut reference: &[u8], text: &mut Vec<u8>) -> u32 {
        // MD cannot hold the signs for a gap or a stop.
        let shown = |base: u8| if base.is_ascii_uppercase() { base } else { decode(base.min(AMBIGUOUS)) };
        let mut run = 0;
        let mut mismatches = 0;
        let end_run = |run: &mut usize, text: &mut Vec<u8>| {
            text.extend_from_slice(itoa::Buffer::new().format(std::mem::take(run)).as_bytes())
        };
        for &(operation, length) in &self.0 {
            let length = length as usize;
            match operation {
                Operation::Match | Operation::Equal | Operation::Different => {
                    let (bases, codes) = (take(&mut reference, length), take(&mut read, length));
                    let length = bases.len().min(codes.len());
                    let [mut next, mut counted] = [0; 2];
                    while let Some(place) = next_difference(&bases[..length], &codes[..length], next) {
                        next = place + 1;
                        if shown(bases[place]) != decode(codes[place]) {
                            run += place - std::mem::replace(&mut counted, next);
                            end_run(&mut run, text);
                            text.push(shown(bases[place]));
                            mismatches += 1;
                        }
                    }
                    run += length - counted;
                }
                Operation::Deletion => {
                    end_run(&mut run, text);
                    text.push(b'^');
                    text.extend(take(&mut reference, length).iter().copied().map(shown));
                }
                Operation::Insertion | Operation::Clip => _ = take(&mut read, length),
                Operation::Skip => _ = take(&mut reference, length),
                Operation::HardClip | Operation::Padding => {}
            }
        }
        end_run(&mut run, text);
        mismatches
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::*;
    use super::*;
    use crate::testing::codes_of;

    #[test]
    fn the_md_tag_has_a_number_between_any_two_differences() {
        let cigar = Cigar(vec![(Clip, 1), (Match, 4), (Deletion, 2), (Match, 2), (Insertion, 1), (Match, 2)]);
        let mut text = Vec::new();
        let mismatches = cigar.describe(&codes_of("GTTGTNAGCA"), &codes_of("ACGTGGCACT"), &mut text);
        assert_eq!((mismatches, &text[..]), (4, &b"0A0C2^GG0C2T0"[..]));
        assert_eq!(cigar.reference_length(), 10);
    }

    #[test]
    fn only_n_matches_an_ambiguous_base_and_md_shows_only_letters() {
        let mut text = Vec::new();
        let mismatches = Cigar::matching(11).describe(&codes_of("ANNANAAAAAN"), b"\0NRN-*\0\0\0\0\0", &mut text);
        assert_eq!((mismatches, &text[..]), (4, &b"2R0N1N4A0"[..]));
    }

    #[test]
    fn gaps_at_the_ends_become_clips_or_go() {
        let mut cigar = Cigar(vec![(Deletion, 2), (Match, 9), (Insertion, 3)]);
        assert_eq!((cigar.tidy_ends(), cigar), (2, Cigar(vec![(Match, 9), (Clip, 3)])));
        let mut cigar = Cigar(vec![(Insertion, 2), (Match, 9), (Deletion, 3)]);
        assert_eq!((cigar.tidy_ends(), cigar), (0, Cigar(vec![(Clip, 2), (Match, 9)])));
    }
}
