//! The changes that `samtools fixmate` makes to the primary and supplementary records of an aligner.

use super::bam_view::{BamView, FixedFields};
use super::record::flag::*;
use crate::dp::cigar::write_operations;

/// The tags that it takes from an unmapped record, which also loses its CIGAR and its MAPQ.
pub const TAGS_OF_MAPPED_RECORDS: [&[u8; 2]; 4] = [b"CG", b"MD", b"NM", b"SM"];

/// Lower base qualities add nothing to a read's score.
pub const LEAST_GOOD_QUALITY: u8 = 15;

/// Mends a single read, or one whose mate was filtered out. The latter stays flagged as paired.
pub fn fix_single(read: &mut BamView) {
    let fixed = &mut read.fixed;
    [fixed.mate_contig, fixed.mate_position] = [-1; 2];
    fixed.template_length = 0;
    fixed.flags &= !(MATE_REVERSE | PROPER_PAIR);
}

fn copy_mate_fields(fixed: &mut FixedFields, mate: FixedFields) {
    fixed.mate_contig = mate.contig;
    fixed.mate_position = mate.position;
    fixed.flags &= !MATE_REVERSE;
    fixed.flags |= if mate.has(REVERSE) { MATE_REVERSE } else { 0 };
    fixed.flags |= if mate.has(UNMAPPED) { MATE_UNMAPPED } else { 0 };
}

/// The sum of a read's good qualities, which its mate has in the ms tag.
pub fn mate_score(read: &BamView) -> u32 {
    let good = |&quality: &u8| u16::from(if quality >= LEAST_GOOD_QUALITY { quality } else { 0 });
    // The sum of 256 fits in 16 bits, of which a vector holds twice as many.
    let sums = read.qualities().chunks(256).map(|some| some.iter().map(good).fold(0, u16::wrapping_add));
    sums.map(u32::from).fold(0, u32::wrapping_add)
}

/// The value of the MC tag of the `record`'s mate, in BAM's encoding.
pub fn cigar_text(record: &BamView) -> Vec<u8> {
    let mut text = Vec::new();
    record.operations().for_each(|operation| write_operations(&[operation], &mut text));
    text.extend_from_slice(if text.is_empty() { b"*\0" } else { b"\0" });
    text
}

/// Mends the supplementary record that `bytes` start with, given the primary record of its `mate` and its `cigar_text`.
pub fn fix_supplementary(bytes: &mut [u8], mate: FixedFields, mate_cigar: &[u8]) {
    let record = BamView::first_of(bytes);
    let (mut fixed, tag) = (record.fixed, record.range_of_tag(b"MC"));
    copy_mate_fields(&mut fixed, mate);
    fixed.write_over(bytes);
    // The MC tag of `mem` differs only in that it shows soft clips as hard ones, and `finish` has rewritten any other.
    if let Some(tag) = tag.filter(|tag| tag.len() == mate_cigar.len()) {
        bytes[tag].copy_from_slice(mate_cigar);
    }
}

/// Makes two mates agree, and works TLEN and the proper-pair flag out anew.
pub fn fix_pair([first, second]: &mut [BamView; 2]) {
    let are_mapped = [&*first, &*second].map(|read| !read.fixed.has(UNMAPPED));
    if are_mapped[0] != are_mapped[1] {
        let (mapped, unmapped) =
            if are_mapped[0] { (&first.fixed, &mut second.fixed) } else { (&second.fixed, &mut first.fixed) };
        unmapped.contig = mapped.contig;
        unmapped.position = mapped.position;
        unmapped.set_bin(i64::from(mapped.position) + 1);
    }
    copy_mate_fields(&mut first.fixed, second.fixed);
    copy_mate_fields(&mut second.fixed, first.fixed);
    let on_one_contig = are_mapped == [true; 2] && first.fixed.contig == second.fixed.contig;
    let five_prime_end = |read: &BamView| if read.fixed.has(REVERSE) { read.end() } else { read.fixed.position.into() };
    let claims_unmapped_mate = first.fixed.has(MATE_UNMAPPED) || second.fixed.has(MATE_UNMAPPED);
    let distance = five_prime_end(second) - five_prime_end(first);
    first.fixed.template_length = if on_one_contig && !claims_unmapped_mate { distance as i32 } else { 0 };
    second.fixed.template_length = -first.fixed.template_length;
    let [left, right] = if distance < 0 { [&second, &first] } else { [&first, &second] };
    if !on_one_contig || left.fixed.has(REVERSE) || !right.fixed.has(REVERSE) {
        first.fixed.flags &= !PROPER_PAIR;
        second.fixed.flags &= !PROPER_PAIR;
    }
}
