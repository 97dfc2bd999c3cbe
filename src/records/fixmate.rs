//! The changes that `samtools fixmate` makes to the primary records of an aligner.

use super::bam_view::BamView;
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

fn copy_mate_fields(read: &mut BamView, mate: &BamView) {
    let fixed = &mut read.fixed;
    fixed.mate_contig = mate.fixed.contig;
    fixed.mate_position = mate.fixed.position;
    fixed.flags &= !MATE_REVERSE;
    fixed.flags |= if mate.fixed.has(REVERSE) { MATE_REVERSE } else { 0 };
    fixed.flags |= if mate.fixed.has(UNMAPPED) { MATE_UNMAPPED } else { 0 };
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
    copy_mate_fields(first, second);
    copy_mate_fields(second, first);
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
