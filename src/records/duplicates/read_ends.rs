//! What Picard's MarkDuplicates reads from a record: its unclipped ends, its score, its barcode and its place on the flow cell.

use super::rule::PrimaryRead;
use crate::dp::cigar::Operation;
use crate::records::bam_view::BamView;
use crate::records::ends::{Cluster, EndsKey, ReadEnds, UnclippedEnd};
use crate::records::fixmate::LEAST_GOOD_QUALITY;
use crate::records::record::flag::*;

/// A pair's score has 16 bits.
const BEST_SCORE: i16 = i16::MAX / 2;

/// The clipped bases that `operations` start with.
pub fn clipped_bases(operations: impl Iterator<Item = (Operation, u32)>) -> i64 {
    let clips = operations.take_while(|part| matches!(part.0, Operation::Clip | Operation::HardClip));
    clips.map(|part| i64::from(part.1)).sum()
}

fn unclipped_end(read: &BamView, is_right: bool) -> UnclippedEnd {
    let offset = match is_right {
        true => read.reference_length() - 1 + clipped_bases(read.operations().rev()),
        false => -clipped_bases(read.operations()),
    };
    let position = (i64::from(read.fixed.position) + offset) as i32;
    UnclippedEnd { contig: read.fixed.contig, position, is_reverse: read.fixed.has(REVERSE) }
}

pub fn five_prime_end(read: &BamView) -> UnclippedEnd {
    unclipped_end(read, read.fixed.has(REVERSE))
}

pub fn three_prime_end(read: &BamView) -> UnclippedEnd {
    unclipped_end(read, !read.fixed.has(REVERSE))
}

fn score(read: &BamView) -> i16 {
    // Qualities are signed bytes to Picard, so the 255s of a read that has none add nothing.
    let good = |&quality: &u8| if quality as i8 >= LEAST_GOOD_QUALITY as i8 { u32::from(quality) } else { 0 };
    let sum = read.qualities().iter().map(good).fold(0, u32::wrapping_add).min(BEST_SCORE as u32) as i16;
    if read.fixed.has(QC_FAIL) { sum - BEST_SCORE - 1 } else { sum }
}

/// Java's hash of a string for the barcodes that Picard takes. Other text collides too often under it, as `Aa` and `BB` do.
pub fn barcode_hash(barcode: &[u8]) -> u32 {
    match barcode.iter().all(|letter| b"ACGTNacgtn-".contains(letter)) {
        true => barcode.iter().fold(0, |hash: u32, &letter| hash.wrapping_mul(31).wrapping_add(letter.into())),
        false => crc32fast::hash(barcode),
    }
}

/// The value of the digits that a field starts with, in 32 bits that wrap.
fn field_value(field: &[u8]) -> Option<i32> {
    let (sign, field) = field.strip_prefix(b"-").map_or((1, field), |rest| (-1, rest));
    let digits = field.iter().take_while(|byte| byte.is_ascii_digit()).map(|digit| i32::from(digit - b'0'));
    Some(digits.reduce(|value, digit| value.wrapping_mul(10).wrapping_add(digit))?.wrapping_mul(sign))
}

/// The tile, x and y: the last three of a name's five or seven fields.
fn location(name: &[u8]) -> Option<[i32; 3]> {
    // A name that starts with a colon has no empty field before it.
    let colons = name.iter().skip(1).filter(|&&byte| byte == b':').count();
    let mut fields = name.rsplit(|&byte| byte == b':').map(field_value);
    let [y, x, tile] = matches!(colons, 4 | 6).then(|| [(); 3].map(|()| fields.next().flatten()))?;
    Some([(tile? as i16).into(), x?, y?])
}

/// What the members of sets need to know beside their records.
#[derive(Clone, Copy)]
pub struct MemberContext {
    pub read_group: u32,
    pub verdict_slot: u32,
    pub sorted_place: u32,
    /// Keeps only 16 signed bits of x and y, as Picard did before 3.5.0.
    pub wraps_coordinates: bool,
}

/// The member of the set `key` that `reads` are together. The first of them has the first end, and `read_1` was read first.
pub fn member(key: EndsKey, reads: &[&PrimaryRead], read_1: &PrimaryRead, context: MemberContext) -> ReadEnds {
    let MemberContext { read_group, verdict_slot, sorted_place, wraps_coordinates } = context;
    let [tile, x, y] = location(reads[0].record.name()).unwrap_or([-1; 3]);
    let [x, y] = [x, y].map(|own| if wraps_coordinates { (own as i16).into() } else { own });
    ReadEnds {
        key,
        score: reads.iter().map(|read| score(&read.record)).sum(),
        is_read_1_reverse: read_1.record.fixed.has(REVERSE).into(),
        outranks_single_reads: 0,
        cluster: Cluster { tile, x, y, sorted_place, input_number: reads[0].input_number, verdict_slot, read_group },
    }
}
