//! What `samtools fixmate` changes in each record before it looks at mates.

use crate::dp::cigar::{Cigar, Operation};
use crate::records::bam_view::BamView;
use crate::records::record::flag::{PROPER_PAIR, UNMAPPED};
use crate::seq::contigs::Contigs;

/// The `record`'s CIGAR with neighbours of one kind joined, and with the bases past the first `room` of the reference clipped.
/// As in samtools, a record is unmapped if an operation on the reference starts right at that end.
fn tidy_cigar(record: &BamView, mut room: u32) -> Option<Cigar> {
    let mut cigar = Cigar::default();
    let mut has_passed_end = false;
    for (operation, length) in record.operations() {
        let kept = match operation {
            Operation::HardClip => length,
            _ if has_passed_end => 0,
            _ if operation.is_on_reference() => length.min(room),
            _ => length,
        };
        if operation.is_on_reference() && !has_passed_end {
            has_passed_end = kept < length;
            if has_passed_end && kept == 0 {
                return None;
            }
            room -= kept;
        }
        cigar.push(operation, kept as usize);
        cigar.push(Operation::Clip, if operation.is_on_read() { length - kept } else { 0 } as usize);
    }
    Some(cigar)
}

fn has_tidy_cigar(record: &BamView) -> bool {
    let mut previous = None;
    record.operations().all(|(operation, length)| length > 0 && previous.replace(operation) != Some(operation))
}

/// Appends a copy of `record` that ends within its contig and has a tidy CIGAR, or that is unmapped and has no CIGAR and no MAPQ.
pub fn append_sanitized(mut record: BamView, contigs: &Contigs, bytes: &mut Vec<u8>) {
    let length = usize::try_from(record.fixed.contig).map_or(0, |contig| contigs.get(contig).length as i64);
    let room = length - i64::from(record.fixed.position);
    if record.fixed.contig < 0 || (room <= 0 && !record.fixed.has(UNMAPPED)) {
        [record.fixed.contig, record.fixed.position] = [-1; 2];
    } else if !record.fixed.has(UNMAPPED) {
        if record.end() <= length && has_tidy_cigar(&record) {
            return bytes.extend_from_slice(record.bytes);
        }
        match tidy_cigar(&record, room as u32) {
            Some(cigar) => return record.append_with_cigar(&cigar.0, bytes),
            None => record.fixed.flags &= !PROPER_PAIR,
        }
    }
    record.fixed.flags |= UNMAPPED;
    record.fixed.mapq = 0;
    record.append_with_cigar(&[], bytes);
}
