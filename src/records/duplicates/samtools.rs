//! The duplicate rule of `samtools markdup`, in its default template mode and with libraries kept apart.
//!
//! Pairs are duplicates if both of their ends and their orientation agree. A read without a mapped mate is a duplicate of
//! any paired read, and of any better single read, with the same 5' end and strand.

use std::cmp::Reverse;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::ops::Range;
use std::sync::{Arc, Once};

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::batch::{Neighbourhood, Verdict, Verdicts};
use super::key_filter::KeyFilter;
use super::optical::{Location, SetMember, SetMembers};
use super::passes::{KeyShare, in_passes};
use super::read_ends::clipped_bases;
use super::rule::{DuplicateRule, DuplicateSearch, FragmentSignatures, NeighbourhoodRule, PrimaryRead};
use crate::records::bam_view::BamView;
use crate::records::ends::EndList;
use crate::records::entry::{Signature, SortEntry};
use crate::records::fixmate::mate_score;
use crate::records::libraries::ReadOrigin;
use crate::records::record::flag::*;
use crate::support::quote;

/// samtools forgets a set this far past its 5' end, and so misses duplicates with longer clips.
const WINDOW: i64 = 300;

/// What the rule compares of one read. Positions count from 1, as if nothing were clipped.
struct UnclippedSpan {
    position: i64,
    is_reverse: bool,
    /// The first and the last base.
    unclipped: [i64; 2],
    /// The same as samtools works them out from the mate's MC tag.
    seen_by_mate: [i64; 2],
    score: u32,
}

impl UnclippedSpan {
    fn new(read: &BamView) -> UnclippedSpan {
        let position = i64::from(read.fixed.position);
        let span = read.reference_length();
        let first = position + 1 - clipped_bases(read.operations());
        let unclipped = [first, position + span.max(1) + clipped_bases(read.operations().rev())];
        let seen_by_mate = if span > 0 { unclipped } else { [first, position] };
        let score = mate_score(read);
        UnclippedSpan { position, is_reverse: read.fixed.has(REVERSE), unclipped, seen_by_mate, score }
    }

    fn offset_of(&self, place: i64) -> i32 {
        (place - self.position) as i32
    }

    fn signature(&self) -> Signature {
        let five_prime_end = self.offset_of(self.unclipped[usize::from(self.is_reverse)]);
        Signature { five_prime_end, score: self.score, ..Signature::default() }
    }
}

/// What the members of a set of duplicates share. A set by the 5' end alone has no mate's contig.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct SetKey {
    ends: [i64; 2],
    contig: i32,
    mate_contig: i32,
    /// The library, and in the lowest three bits the orientation.
    library_and_orientation: u32,
    barcode: u32,
}

impl std::hash::Hash for SetKey {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        bytemuck::cast::<_, [u64; 4]>(*self).into_iter().for_each(|word| hasher.write_u64(word));
    }
}

/// A mapped primary record, with the keys of its sets.
struct KeyedRead<'a> {
    number: u64,
    name: &'a [u8],
    score: u32,
    end_key: SetKey,
    pair_key: Option<SetKey>,
}

impl<'a> KeyedRead<'a> {
    #[inline(always)]
    fn new(number: u64, entry: &SortEntry<'a>) -> Option<KeyedRead<'a>> {
        let fixed = &entry.record.fixed;
        if fixed.has(NOT_PRIMARY | UNMAPPED | QC_FAIL) {
            return None;
        }
        let Signature { five_prime_end, own_end, mate_end, score, library, barcode, orientation, .. } =
            entry.signature();
        let place = |position: i32, offset: i32| i64::from(position) + i64::from(offset);
        let end_key = SetKey {
            ends: [place(fixed.position, five_prime_end), 0],
            contig: fixed.contig,
            mate_contig: -1,
            library_and_orientation: library << 3 | u32::from(fixed.has(REVERSE)),
            barcode,
        };
        let has_mate = fixed.has(PAIRED) && !fixed.has(MATE_UNMAPPED) && fixed.mate_contig >= 0;
        let pair_key = has_mate.then(|| SetKey {
            ends: [place(fixed.position, own_end), place(fixed.mate_position, mate_end)],
            mate_contig: fixed.mate_contig,
            library_and_orientation: library << 3 | u32::from(orientation),
            ..end_key
        });
        Some(KeyedRead { number, name: entry.record.name(), score, end_key, pair_key })
    }
}

/// The keys of all `records`. It takes up to an eighth of their table's memory.
fn filter_of(records: &Neighbourhood) -> Result<KeyFilter> {
    let mut filter = KeyFilter::new(2 * records.most_records(), records.table_bytes / 8);
    records.all(|number, entry| {
        if let Some(KeyedRead { end_key, pair_key, .. }) = KeyedRead::new(number, entry) {
            filter.add(&end_key, pair_key.is_none());
            pair_key.iter().for_each(|key| filter.add(key, true));
        }
        Ok(true)
    })?;
    Ok(filter)
}

/// The best record of a set so far.
struct SetLeader {
    number: u64,
    /// The position at which samtools forgets the set.
    expiry: i64,
    /// Where its name is in `DuplicateSets::names`.
    name_start: usize,
    score: u32,
    name_length: u8,
    is_paired: bool,
    has_duplicates: bool,
}

impl SetLeader {
    fn name(&self) -> Range<usize> {
        self.name_start..self.name_start + usize::from(self.name_length)
    }
}

/// The sets of one pass over a neighbourhood.
#[derive(Default)]
struct DuplicateSets {
    leaders: FxHashMap<SetKey, SetLeader>,
    names: Vec<u8>,
}

pub struct SamtoolsRule {
    optical_distance: Option<u32>,
    /// Departs from samtools where that can mark one mate of a pair and not the other.
    keeps_mates_alike: bool,
    name_warning: Once,
}

impl SamtoolsRule {
    pub fn new(optical_distance: Option<u32>, keeps_mates_alike: bool) -> SamtoolsRule {
        SamtoolsRule { optical_distance, keeps_mates_alike, name_warning: Once::new() }
    }

    /// Puts `read` into the set of `key`, and raises the verdict of whichever loses. A new set lasts until `expiry`, and
    /// an old one is gone if the record before `read` was at or past its own.
    fn add(
        &self,
        sets: &mut DuplicateSets,
        (key, read): (SetKey, &KeyedRead),
        [previous_position, expiry]: [i64; 2],
        verdicts: &mut Verdicts,
    ) {
        let DuplicateSets { leaders, names } = sets;
        let is_paired = read.pair_key.is_some();
        let as_leader = |name_start, expiry, has_duplicates| SetLeader {
            number: read.number,
            expiry,
            name_start,
            score: read.score,
            name_length: read.name.len() as u8,
            is_paired,
            has_duplicates,
        };
        let best = match leaders.entry(key) {
            Occupied(place) => place.into_mut(),
            Vacant(place) => {
                place.insert(as_leader(names.len(), expiry, false));
                return names.extend_from_slice(read.name);
            }
        };
        let is_forgotten = previous_position >= best.expiry;
        let is_pair_set = key.mate_contig >= 0;
        let best_name = &names[best.name()];
        let wins = match is_pair_set {
            true => (read.score, Reverse(read.name)) > (best.score, Reverse(best_name)),
            false => !best.is_paired && (is_paired || read.score > best.score),
        };
        // Paired reads that share only their 5' end are no duplicates of each other.
        if !is_forgotten && (is_pair_set || !(is_paired && best.is_paired)) {
            let is_optical = self.optical_distance.is_some_and(|distance| {
                let locations = Location::of(read.name).zip(Location::of(best_name));
                locations.is_some_and(|(own, other)| own.is_near(&other, distance))
            });
            let loser = if wins { best.number } else { read.number };
            verdicts.raise(loser, if is_optical { Verdict::Optical } else { Verdict::Duplicate });
            best.has_duplicates = true;
        }
        if wins || is_forgotten {
            let name_start = if read.name.len() <= best_name.len() { best.name_start } else { names.len() };
            names.resize(names.len().max(name_start + read.name.len()), 0);
            *best = as_leader(name_start, if is_forgotten { expiry } else { best.expiry }, best.has_duplicates);
            names[best.name()].copy_from_slice(read.name);
        }
    }

    /// The sets of the keys in `share` that pass `filter`, unless they do not fit.
    fn find_sets(
        &self,
        records: &Neighbourhood,
        filter: &KeyFilter,
        share: &KeyShare,
        verdicts: &mut Verdicts,
    ) -> Result<Option<DuplicateSets>> {
        let mut sets = DuplicateSets::default();
        // samtools keeps records in a queue, so a set lasts until the furthest 5' end before it is left behind too.
        let (mut contig, mut furthest_end, mut previous_position) = (-1, 0, 0);
        let fits = records.all(|number, entry| {
            let fixed = &entry.record.fixed;
            let read = KeyedRead::new(number, entry);
            let end = read.as_ref().map_or(fixed.position.into(), |read| read.end_key.ends[0]);
            furthest_end = if fixed.contig == contig { furthest_end.max(end) } else { end };
            let expiry = if self.keeps_mates_alike { i64::MAX } else { furthest_end + WINDOW };
            let times = [previous_position, expiry];
            (contig, previous_position) = (fixed.contig, fixed.position.into());
            let Some(read) = read else { return Ok(true) };
            let is_wanted = |key: &SetKey| filter.may_have_duplicates(key) && share.has(key);
            if is_wanted(&read.end_key) {
                self.add(&mut sets, (read.end_key, &read), times, verdicts);
            }
            if let Some(key) = read.pair_key.filter(is_wanted) {
                self.add(&mut sets, (key, &read), times, verdicts);
            }
            // `list_members` may keep two more keys for each set.
            Ok(match self.optical_distance {
                None => share.fits::<(SetKey, SetLeader)>(sets.leaders.len(), sets.names.len()),
                Some(_) => share.fits::<([SetKey; 3], SetLeader)>(sets.leaders.len(), sets.names.len()),
            })
        })?;
        Ok(fits.then_some(sets))
    }

    /// Lists the members of each set that has duplicates. Single reads join the set of the pair that they lost to.
    fn list_members(&self, records: &Neighbourhood, sets: DuplicateSets, members: &mut SetMembers) -> Result<()> {
        let DuplicateSets { leaders, names } = sets;
        // For each 5' end at which single reads lost to a paired one: the set of that pair.
        let mut pairs_of_ends = FxHashMap::default();
        let with_duplicates = |key: &SetKey| leaders.get(key).filter(|best| best.has_duplicates);
        if leaders.iter().any(|(key, best)| key.mate_contig < 0 && best.is_paired && best.has_duplicates) {
            records.all(|number, entry| {
                if let Some(KeyedRead { end_key, pair_key: Some(pair_key), .. }) = KeyedRead::new(number, entry)
                    && with_duplicates(&end_key).is_some_and(|best| best.number == number)
                {
                    pairs_of_ends.insert(end_key, pair_key);
                }
                Ok(true)
            })?;
        }
        records.all(|number, entry| {
            let Some(read) = KeyedRead::new(number, entry) else { return Ok(true) };
            for key in [Some(read.end_key), read.pair_key].into_iter().flatten() {
                let Some(best) = with_duplicates(&key) else { continue };
                let best_name = &names[best.name()];
                if Location::of(best_name).is_none() {
                    self.name_warning.call_once(|| {
                        records.monitor.warn(format_args!(
                            "names such as {} hold no place on a flow cell, so their duplicates are all tagged dt:Z:LB, as by samtools",
                            quote(best_name)
                        ))
                    });
                } else if read.pair_key.is_none_or(|own| own == key) || best.number == number {
                    let member = SetMember {
                        set: bytemuck::cast(*pairs_of_ends.get(&key).unwrap_or(&key)),
                        number,
                        score: read.score,
                        rank: if read.pair_key.is_some() { 2 } else { (best.number == number).into() },
                        name_length: read.name.len() as u16,
                    };
                    members.push(member, read.name)?;
                }
            }
            Ok(true)
        })?;
        Ok(())
    }

    /// The signatures of two mapped mates.
    fn sign_pair(&self, mates: [&BamView; 2]) -> [Signature; 2] {
        let ends = mates.map(UnclippedSpan::new);
        [(0, 1), (1, 0)].map(|(own, mate)| {
            let (fixed, own, mate) = (&mates[own].fixed, &ends[own], &ends[mate]);
            let [own_strand, mate_strand] = [own, mate].map(|read| usize::from(read.is_reverse));
            let order =
                (fixed.contig, own.unclipped[own_strand]).cmp(&(fixed.mate_contig, mate.seen_by_mate[mate_strand]));
            // To samtools, two mates with one 5' end are both leftmost.
            let wins_tie = !self.keeps_mates_alike || own_strand != mate_strand || fixed.has(FIRST);
            let is_leftmost = order.is_lt() || (order.is_eq() && wins_tie);
            // Mates on one strand are compared by their outer ends, and by which of them was read first.
            let (own_end, mate_end, kind) = match own_strand == mate_strand {
                true => {
                    let kind = 2 + (own_strand ^ usize::from(fixed.has(FIRST)));
                    (usize::from(!is_leftmost), usize::from(is_leftmost), kind)
                }
                false => (own_strand, mate_strand, own_strand),
            };
            Signature {
                own_end: own.offset_of(own.unclipped[own_end]),
                mate_end: mate.offset_of(mate.seen_by_mate[mate_end]),
                orientation: 2 * kind as u16 + u16::from(is_leftmost),
                score: own.score.wrapping_add(mate.score),
                ..own.signature()
            }
        })
    }
}

impl DuplicateRule for SamtoolsRule {
    /// Jenkins' one-at-a-time hash.
    fn barcode_hash(&self, barcode: &[u8]) -> u32 {
        let mix = |hash: u32, left: u32, right: u32| {
            let sum = hash.wrapping_add(hash << left);
            sum ^ sum >> right
        };
        let hash = mix(barcode.iter().fold(0, |hash, &byte| mix(u32::from(byte).wrapping_add(hash), 10, 6)), 3, 11);
        hash.wrapping_add(hash << 15)
    }

    fn sign(&self, primaries: &[PrimaryRead], _: ReadOrigin, _: &mut EndList) -> FragmentSignatures {
        let is_mapped = |read: &PrimaryRead| !read.record.fixed.has(UNMAPPED);
        let has_follower = self.keeps_mates_alike && primaries.iter().any(is_mapped);
        let sign_single = |read: &PrimaryRead| Signature {
            follows_mate: (has_follower && !is_mapped(read)).into(),
            ..UnclippedSpan::new(&read.record).signature()
        };
        let primaries = match primaries {
            [first, second] if is_mapped(first) && is_mapped(second) => self.sign_pair([&first.record, &second.record]),
            _ => std::array::from_fn(|mate| primaries.get(mate).map(sign_single).unwrap_or_default()),
        };
        FragmentSignatures { primaries, slot_of_others: 0 }
    }

    fn search(self: Arc<Self>) -> DuplicateSearch {
        DuplicateSearch::Nearby(self)
    }
}

impl NeighbourhoodRule for SamtoolsRule {
    fn context_bases(&self, longest_offset: u64) -> u64 {
        // One step leads from a record to any other of its set, and one more to those that decide the set's expiry.
        // A single read's optical verdict takes two more: to the set of a pair, and to the single reads that lost to that.
        let steps = if self.optical_distance.is_some() { 4 } else { 2 };
        steps * (2 * longest_offset + 1)
    }

    fn judge(&self, records: &Neighbourhood, verdicts: &mut Verdicts) -> Result<()> {
        let mut members = self.optical_distance.map(|distance| SetMembers::new(records, distance));
        let filter = filter_of(records)?;
        in_passes(records.table_bytes.saturating_sub(filter.bytes()), |share| {
            let Some(sets) = self.find_sets(records, &filter, share, verdicts)? else { return Ok(false) };
            members.as_mut().map_or(Ok(()), |members| self.list_members(records, sets, members)).map(|()| true)
        })?;
        members.map_or(Ok(()), |members| members.judge(verdicts))
    }
}
