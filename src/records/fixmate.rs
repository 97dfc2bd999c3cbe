//! The changes that `samtools fixmate` makes to the primary and supplementary records of an aligner.

use super::bam_view::{BamView, FixedFields};
use super::record::flag::*;

/// The tags that it takes from an unmapped record, which also loses its CIGAR and its MAPQ.
pub const TAGS_OF_MAPPED_RECORDS: [&[u8; 2]; 4] = [b"CG", b"MD", b"NM", b"SM"];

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

/// Mends the supplementary record that `bytes` start with, given the primary record of its `mate`.
pub fn fix_supplementary(bytes: &mut [u8], mate: FixedFields) {
    let record = BamView::first_of(bytes);
    let (mut fixed, mate_cigar) = (record.fixed, record.range_of_tag(b"MC"));
    copy_mate_fields(&mut fixed, mate);
    fixed.write_over(bytes);
    // Here bwa's MC tag differs from the mate's CIGAR only in that it shows soft clips as hard ones.
    bytes[mate_cigar.unwrap_or_default()]
        .iter_mut()
        .filter(|letter| **letter == b'H')
        .for_each(|letter| *letter = b'S');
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
    let distance = five_prime_end(second) - five_prime_end(first);
    first.fixed.template_length = if on_one_contig { distance as i32 } else { 0 };
    second.fixed.template_length = -first.fixed.template_length;
    let [left, right] = if distance < 0 { [&second, &first] } else { [&first, &second] };
    if !on_one_contig || left.fixed.has(REVERSE) || !right.fixed.has(REVERSE) {
        first.fixed.flags &= !PROPER_PAIR;
        second.fixed.flags &= !PROPER_PAIR;
    }
}
