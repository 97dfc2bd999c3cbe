//! Each limit that docs/input.md states, at its edge, against the fields that must hold it.

use crate::align::options::{MAX_DIFFERENCES, MAX_PENALTY};
use crate::formats::bwa::Dialect;
use crate::seq::contigs::{self, MAX_CONTIG_BASES, MAX_CONTIGS};
use crate::seq::packed::MAX_LENGTH;
use crate::seq::reads::{self, MAX_BARCODE_BASES, MAX_READ_BASES};

#[track_caller]
fn assert_fits(value: impl TryInto<u64>, bits: u32) {
    assert!(value.try_into().is_ok_and(|value| value >> bits == 0));
}

#[test]
fn a_read_fits_a_batch_a_node_and_a_cigar() {
    assert_fits(MAX_READ_BASES, 14);
    assert_fits(reads::MAX_NAME_BYTES + usize::from(MAX_BARCODE_BASES) + MAX_READ_BASES, 16);
}

#[test]
fn a_contig_for_mem_fits_a_cigar_and_a_key_of_the_kernels_sorts() {
    assert_fits(crate::mem::options::MAX_READ_BASES, 28);
    // A position on either strand, and one on the forward strand.
    assert_fits(MAX_LENGTH - 1, 37);
    assert_fits(MAX_LENGTH / 2 - 1, 36);
}

#[test]
fn a_hit_fits_a_sai_record() {
    // A node is made, and then refused, with one difference more than the budget.
    assert_fits(MAX_DIFFERENCES + 1, 8);
    assert_fits((3 * MAX_DIFFERENCES + 1) * MAX_PENALTY, 20);
    assert_fits(2 * MAX_DIFFERENCES, 10);
}

#[test]
fn contigs_fit_bam_and_bwa() {
    assert_fits(MAX_CONTIG_BASES, 31);
    assert_fits(MAX_CONTIGS, 31);
    assert_fits(contigs::MAX_NAME_BYTES, 10);
}

#[test]
fn a_row_of_the_longest_text_fits_a_node_a_width_and_a_sample_of_bwa_mem2() {
    assert_fits(MAX_LENGTH + 1, 40);
}

#[test]
fn the_longest_text_of_each_dialect_is_recognised_and_a_longer_one_is_not() {
    let recognised = |dialect: Dialect, length: u64| {
        let mut header = Vec::new();
        dialect.put(&mut header, [1, 0, 0, 0, length]);
        Dialect::of_bwt(&header, dialect.bwt_bytes(length)).is_some_and(|found| found.0 == dialect)
    };
    assert!(recognised(Dialect::Modern, MAX_LENGTH) && !recognised(Dialect::Modern, MAX_LENGTH + 1));
    assert!(recognised(Dialect::Classic, u32::MAX.into()) && !recognised(Dialect::Classic, 1 << 32));
}
