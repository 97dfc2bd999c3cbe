//! Finds the duplicates among sorted records that `samtools markdup` 1.16 finds.

use std::collections::VecDeque;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use rustc_hash::FxHashMap;

use super::optical::{self, Member};
use crate::records::entry::Entry;
use crate::records::record::flag::*;

/// samtools forgets a read this far past its 5' end, and so misses duplicates with longer clips.
const WINDOW: i64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Original,
    Duplicate,
    Optical,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EndKey {
    library: u32,
    end: i64,
    is_reverse: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PairKey {
    library: u32,
    ends: [i64; 2],
    mate_contig: i32,
    orientation: u32,
}

/// The records of one key. The others are listed only if optical duplicates are looked for.
struct Group {
    best: Member,
    others: Vec<Member>,
    /// That of `best`, if it is paired.
    pair_key: Option<PairKey>,
}

/// A record that was the first to have some keys, and the position at which they are forgotten.
struct Founder {
    number: u64,
    until: i64,
    end_key: Option<EndKey>,
    pair_key: Option<PairKey>,
}

/// Those of the records from number `first` on.
#[derive(Default)]
struct Verdicts {
    first: u64,
    list: VecDeque<Verdict>,
    optical_distance: Option<u32>,
    /// The names of members that are gone, for their memory.
    spare_names: Vec<Vec<u8>>,
}

impl Verdicts {
    fn raise(&mut self, member: &Member, verdict: Verdict) {
        let own = &mut self.list[(member.number - self.first) as usize];
        *own = verdict.max(*own);
    }

    fn condemn(&mut self, duplicate: Member, group: &mut Group) {
        let is_optical = self.optical_distance.is_some_and(|distance| duplicate.is_near(&group.best, distance));
        self.raise(&duplicate, if is_optical { Verdict::Optical } else { Verdict::Duplicate });
        match self.optical_distance {
            Some(_) => group.others.push(duplicate),
            None => self.spare_names.push(duplicate.name),
        }
    }

    /// Only the `own` duplicates get a verdict, for those of `pairs` may be gone.
    fn close(&mut self, own: Group, pairs: Option<&Group>) {
        if let Some(distance) = self.optical_distance.filter(|_| !own.others.is_empty()) {
            let all = own.others.iter().chain(pairs.into_iter().flat_map(|pairs| &pairs.others));
            optical::find(&pairs.unwrap_or(&own).best, all, distance, |member| {
                if pairs.is_none() || !member.is_paired {
                    self.raise(member, Verdict::Optical);
                }
            });
        }
        self.spare_names.push(own.best.name);
    }
}

#[derive(Default)]
pub struct Finder {
    contig: i32,
    /// The furthest 5' end on the contig so far.
    reach: i64,
    ends: FxHashMap<EndKey, Group>,
    pairs: FxHashMap<PairKey, Group>,
    founders: VecDeque<Founder>,
    verdicts: Verdicts,
    /// A name that optical duplicates could not be told from.
    pub odd_name: Option<Vec<u8>>,
}

impl Finder {
    pub fn new(optical_distance: Option<u32>) -> Finder {
        Finder { contig: -1, verdicts: Verdicts { optical_distance, ..Verdicts::default() }, ..Finder::default() }
    }

    #[inline]
    fn member(&mut self, number: u64, entry: &Entry, pair_key: Option<PairKey>) -> Member {
        let mut name = self.verdicts.spare_names.pop().unwrap_or_default();
        name.clear();
        name.extend_from_slice(entry.record.name());
        Member { number, score: entry.signature().score, is_paired: pair_key.is_some(), name }
    }

    /// Each of these tells whether the key is new.
    fn add_end(&mut self, key: EndKey, mut member: Member, pair_key: Option<PairKey>) -> bool {
        let group = match self.ends.entry(key) {
            Occupied(place) => place.into_mut(),
            Vacant(place) => {
                place.insert(Group { best: member, others: Vec::new(), pair_key });
                return true;
            }
        };
        if !group.best.is_paired && (member.is_paired || member.score > group.best.score) {
            std::mem::swap(&mut group.best, &mut member);
            group.pair_key = pair_key;
        }
        match member.is_paired {
            true => self.verdicts.spare_names.push(member.name),
            false => self.verdicts.condemn(member, group),
        }
        false
    }

    fn add_pair(&mut self, key: PairKey, mut member: Member) -> bool {
        let group = match self.pairs.entry(key) {
            Occupied(place) => place.into_mut(),
            Vacant(place) => {
                place.insert(Group { best: member, others: Vec::new(), pair_key: None });
                return true;
            }
        };
        if member.merit() > group.best.merit() {
            std::mem::swap(&mut group.best, &mut member);
        }
        self.verdicts.condemn(member, group);
        false
    }

    fn examine(&mut self, number: u64, entry: &Entry) {
        let fixed = &entry.record.fixed;
        let signature = entry.signature();
        let library = signature.library;
        let place = |position: i32, offset: i32| i64::from(position) + i64::from(offset);
        let end = place(fixed.position, signature.five_prime_end);
        self.reach = self.reach.max(end);
        let pair_key = (fixed.has(PAIRED) && !fixed.has(MATE_UNMAPPED)).then(|| PairKey {
            library,
            ends: [place(fixed.position, signature.own_end), place(fixed.mate_position, signature.mate_end)],
            mate_contig: fixed.mate_contig,
            orientation: signature.orientation,
        });
        let member = self.member(number, entry, pair_key);
        if self.verdicts.optical_distance.is_some() && number.is_multiple_of(64) && !member.has_spot() {
            self.odd_name.get_or_insert_with(|| member.name.clone());
        }
        let end_key = EndKey { library, end, is_reverse: fixed.has(REVERSE) };
        let end_key = self.add_end(end_key, member, pair_key).then_some(end_key);
        let pair_key = pair_key.filter(|&key| {
            let member = self.member(number, entry, pair_key);
            self.add_pair(key, member)
        });
        if end_key.is_some() || pair_key.is_some() {
            self.founders.push_back(Founder { number, until: self.reach + WINDOW, end_key, pair_key });
        }
    }

    /// Settles the keys that last no further than `position`.
    pub fn forget_up_to(&mut self, position: i64) {
        while let Some(&Founder { end_key, pair_key, .. }) =
            self.founders.front().filter(|first| first.until <= position)
        {
            if let Some(group) = end_key.and_then(|key| self.ends.remove(&key)) {
                let pairs = group.pair_key.filter(|_| !group.others.is_empty()).and_then(|key| self.pairs.get(&key));
                self.verdicts.close(group, pairs);
            }
            if let Some(group) = pair_key.and_then(|key| self.pairs.remove(&key)) {
                self.verdicts.close(group, None);
            }
            self.founders.pop_front();
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        let fixed = &entry.record.fixed;
        if fixed.contig != self.contig {
            self.forget_up_to(i64::MAX);
            self.contig = fixed.contig;
            self.reach = i64::MIN;
        }
        let number = self.verdicts.first + self.verdicts.list.len() as u64;
        self.verdicts.list.push_back(Verdict::Original);
        match fixed.has(SECONDARY | SUPPLEMENTARY | UNMAPPED) {
            true => self.reach = self.reach.max(fixed.position.into()),
            false => self.examine(number, entry),
        }
        self.forget_up_to(fixed.position.into());
    }

    /// The verdicts of the next `count` records, if none can change any more.
    pub fn take(&mut self, count: usize) -> Option<Vec<Verdict>> {
        let end = self.verdicts.first + count as u64;
        self.founders.front().is_none_or(|founder| founder.number >= end).then(|| {
            self.verdicts.first = end;
            self.verdicts.list.drain(..count).collect()
        })
    }
}
