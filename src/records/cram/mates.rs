//! Links the mates in a slice. A reader works a linked record's mate fields out from its mate, and readers differ in how.
//! So two records are linked only if every reader gives them the values that they have.

use std::collections::hash_map::Entry;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::record::SliceRecord;
use crate::records::bam_view::FixedFields;
use crate::records::record::flag::*;

#[derive(Clone, Copy, PartialEq)]
pub enum MateLink {
    /// The record stores its own mate fields.
    Detached,
    /// Its mate comes after so many other records.
    Before(u32),
    After,
}

fn describes(read: &FixedFields, mate: &FixedFields) -> bool {
    (read.mate_contig, read.mate_position) == (mate.contig, mate.position)
        && read.has(MATE_REVERSE) == mate.has(REVERSE)
        && read.has(MATE_UNMAPPED) == mate.has(UNMAPPED)
        // htsjdk gives a mate without a contig no position.
        && (mate.contig >= 0 || mate.position < 0)
}

/// The TLEN that readers give the `first` of two linked records, if they agree. The second gets its negative.
fn restored_length(first: &SliceRecord, second: &SliceRecord) -> Option<i64> {
    let [one, other] = [&first.view.fixed, &second.view.fixed];
    if one.has(UNMAPPED) || other.has(UNMAPPED) || one.contig != other.contig {
        return Some(0);
    }
    // Readers disagree on where such a record ends.
    if [first, second].iter().any(|record| record.is_past_end || !record.covers_reference) {
        return None;
    }
    let (starts, ends) = ([one.position, other.position].map(i64::from), [first.end, second.end]);
    // htslib measures from the leftmost base to the rightmost.
    let span = ends[0].max(ends[1]) - starts[0].min(starts[1]);
    let is_tie = starts[0] == starts[1];
    let is_left = if is_tie { one.has(FIRST) } else { starts[0] < starts[1] };
    // Its older versions break a tie by the flags, and its newer ones by the ends first.
    if is_tie && (other.has(FIRST) == is_left || (ends[0] != ends[1] && (ends[0] < ends[1]) != is_left)) {
        return None;
    }
    // htsjdk measures from one 5' base to the other.
    let five_prime = |mate: usize| if [one, other][mate].has(REVERSE) { ends[mate] - 1 } else { starts[mate] };
    let distance = five_prime(1) - five_prime(0);
    let length = if distance >= 0 { distance + 1 } else { distance - 1 };
    (length == if is_left { span } else { -span }).then_some(length)
}

fn can_link(first: &SliceRecord, second: &SliceRecord) -> bool {
    let [one, other] = [&first.view.fixed, &second.view.fixed];
    let lengths = [one.template_length, other.template_length].map(i64::from);
    describes(one, other)
        && describes(other, one)
        && restored_length(first, second).is_some_and(|length| lengths == [length, -length])
}

pub fn link_mates(records: &[SliceRecord]) -> Vec<MateLink> {
    let mut links = vec![MateLink::Detached; records.len()];
    let mut waiting = FxHashMap::with_capacity_and_hasher(records.len() / 8, FxBuildHasher);
    for (second, record) in records.iter().enumerate() {
        if record.view.fixed.flags & (PAIRED | NOT_PRIMARY) != PAIRED {
            continue;
        }
        match waiting.entry(record.view.name()) {
            Entry::Vacant(entry) => drop(entry.insert(second)),
            Entry::Occupied(entry) => {
                let first = entry.remove();
                if can_link(&records[first], record) {
                    links[first] = MateLink::Before((second - first - 1) as u32);
                    links[second] = MateLink::After;
                }
            }
        }
    }
    links
}
