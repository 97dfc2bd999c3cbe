//! Makes mates agree as `samtools fixmate` does, and gives each primary record its signature.

use super::entry::{Entry, Signature};
use super::record::flag::*;
use super::stored::{Fixed, Stored};
use crate::dp::cigar::Operation;
use crate::seq::contigs::Contigs;

const LEAST_GOOD_QUALITY: u8 = 15;

struct Mate {
    fixed: Fixed,
    end: i64,
    /// Its first and its last base, from 1, as if nothing were clipped.
    unclipped: [i64; 2],
    /// The same as samtools reads them from the other mate's MC tag.
    seen_by_mate: [i64; 2],
    score: u32,
}

fn clipped(operations: impl Iterator<Item = (Operation, u32)>) -> i64 {
    let clips = operations.take_while(|part| matches!(part.0, Operation::Clip | Operation::HardClip));
    clips.map(|part| i64::from(part.1)).sum()
}

impl Mate {
    fn new(record: Stored, contigs: &Contigs) -> Mate {
        let mut fixed = record.fixed;
        let position = i64::from(fixed.position);
        let end = record.end();
        if fixed.contig < 0 || end > contigs.get(fixed.contig as usize).length as i64 {
            fixed.flags |= UNMAPPED;
        }
        let unclipped = [position + 1 - clipped(record.operations()), end + clipped(record.operations().rev())];
        let seen_by_mate = if record.reference_length() > 0 { unclipped } else { [unclipped[0], position] };
        let good = |&quality: &u8| if quality >= LEAST_GOOD_QUALITY { u32::from(quality) } else { 0 };
        let score = record.qualities().iter().map(good).fold(0, u32::wrapping_add);
        Mate { fixed, end, unclipped, seen_by_mate, score }
    }

    fn is_mapped(&self) -> bool {
        !self.fixed.has(UNMAPPED)
    }

    fn is_reverse(&self) -> bool {
        self.fixed.has(REVERSE)
    }

    fn five_prime_end(&self) -> i64 {
        if self.is_reverse() { self.end } else { self.fixed.position.into() }
    }

    fn relative(&self, place: i64) -> i32 {
        (place - i64::from(self.fixed.position)) as i32
    }

    fn signature_alone(&self, library: u32) -> Signature {
        let five_prime_end = self.relative(self.unclipped[usize::from(self.is_reverse())]);
        Signature { five_prime_end, score: self.score, library, ..Signature::default() }
    }

    fn signature_beside(&self, mate: &Mate, library: u32) -> Signature {
        let [own_strand, mate_strand] = [self, mate].map(|read| usize::from(read.is_reverse()));
        let is_leftmost =
            (self.fixed.contig, self.unclipped[own_strand]) <= (mate.fixed.contig, mate.seen_by_mate[mate_strand]);
        // Mates on one strand are compared by their outer ends, and by which of them was read first.
        let (own_end, mate_end, kind) = match own_strand == mate_strand {
            true => (
                usize::from(!is_leftmost),
                usize::from(is_leftmost),
                2 + (own_strand ^ usize::from(self.fixed.has(FIRST))),
            ),
            false => (own_strand, mate_strand, own_strand),
        };
        Signature {
            own_end: self.relative(self.unclipped[own_end]),
            mate_end: mate.relative(mate.seen_by_mate[mate_end]),
            orientation: 2 * kind as u32 + u32::from(is_leftmost),
            score: self.score.wrapping_add(mate.score),
            ..self.signature_alone(library)
        }
    }

    fn learn_of(&mut self, mate: &Mate) {
        let fixed = &mut self.fixed;
        fixed.mate_contig = mate.fixed.contig;
        fixed.mate_position = mate.fixed.position;
        fixed.flags &= !MATE_REVERSE;
        fixed.flags |= if mate.is_reverse() { MATE_REVERSE } else { 0 };
        fixed.flags |= if mate.is_mapped() { 0 } else { MATE_UNMAPPED };
    }

    fn write_over(mut self, signature: Signature, entry: &mut [u8]) {
        if !self.is_mapped() {
            self.fixed.set_bin(i64::from(self.fixed.position) + 1);
        }
        let (before, record) = entry.split_at_mut(size_of::<Signature>());
        before.copy_from_slice(bytemuck::bytes_of(&signature));
        self.fixed.write_over(record);
    }
}

/// `entry` is that of a single read, or of one whose mate is left out.
pub fn mend_single(entry: &mut [u8], contigs: &Contigs, library: u32) {
    let mut read = Mate::new(Entry::first_of(entry).record, contigs);
    let fixed = &mut read.fixed;
    if fixed.has(UNMAPPED) {
        [fixed.contig, fixed.position] = [-1; 2];
    }
    [fixed.mate_contig, fixed.mate_position] = [-1; 2];
    fixed.template_length = 0;
    fixed.flags &= !(PAIRED | MATE_REVERSE | PROPER_PAIR);
    let signature = read.signature_alone(library);
    read.write_over(signature, entry);
}

pub fn mend_pair(entries: [&mut [u8]; 2], contigs: &Contigs, library: u32) {
    let [mut first, mut second] = entries.each_ref().map(|entry| Mate::new(Entry::first_of(entry).record, contigs));
    if first.is_mapped() != second.is_mapped() {
        let (from, to) = if first.is_mapped() { (&first, &mut second) } else { (&second, &mut first) };
        to.fixed.contig = from.fixed.contig;
        to.fixed.position = from.fixed.position;
    }
    first.learn_of(&second);
    second.learn_of(&first);
    let are_mapped = first.is_mapped() && second.is_mapped();
    let are_together = are_mapped && first.fixed.contig == second.fixed.contig;
    let distance = second.five_prime_end() - first.five_prime_end();
    first.fixed.template_length = if are_together { distance as i32 } else { 0 };
    second.fixed.template_length = -first.fixed.template_length;
    let [left, right] = if distance < 0 { [&second, &first] } else { [&first, &second] };
    if !are_together || left.is_reverse() || !right.is_reverse() {
        first.fixed.flags &= !PROPER_PAIR;
        second.fixed.flags &= !PROPER_PAIR;
    }
    let signatures = match are_mapped {
        true => [first.signature_beside(&second, library), second.signature_beside(&first, library)],
        false => [first.signature_alone(library), second.signature_alone(library)],
    };
    for ((mate, signature), entry) in [first, second].into_iter().zip(signatures).zip(entries) {
        mate.write_over(signature, entry);
    }
}
