//! Sorts the occurrences of each phrase by the text that follows them. That is a suffix sort of the sequence of phrases.
//!
//! A GPU does it if the sequence fits there. The cores use prefix doubling (Larsson and Sadakane), in which the rank of a
//! place is the first row of its group. Near copies share tens of phrases, so the first round compares that many at once.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rayon::prelude::*;

use super::parse::PhraseSequence;
use crate::machine::Machine;
use crate::sufsort::NumberText;
use crate::support::huge_pages::{HugePageArray, as_atomic_halves, clear_on_cores};
use crate::support::{prefetch, prefetch_far};

/// The phrases that the first round compares.
const FIRST_WIDTH: usize = 31;
/// The places that a core takes at a time. What they read fits in its cache.
const STRETCH_ROWS: usize = if cfg!(test) { 1 << 4 } else { 1 << 10 };
/// A larger group is sorted on all cores.
const LARGE_GROUP: usize = if cfg!(test) { 1 << 5 } else { 1 << 15 };

/// A row's mark tells whether it is in the group of the row before, or leads a group, or has led one only since this round.
const TIED: u8 = 0;
const LEADS: u8 = 1;
const NEWLY_LEADS: u8 = 2;

/// A row for each occurrence. Those of one phrase are neighbours, in the order of `following`.
pub struct Occurrences {
    /// The row of the next phrase of the string. If there is none, a number that rises with the string's.
    pub following: HugePageArray<u32>,
    /// The symbol before it.
    pub before: HugePageArray<u8>,
}

/// Some whole groups of rows.
struct GroupStretch<'a> {
    first_row: u32,
    places: &'a mut [u32],
    marks: &'a mut [u8],
}

impl<'a> GroupStretch<'a> {
    fn cut(mut places: &'a mut [u32], mut marks: &'a mut [u8]) -> Vec<GroupStretch<'a>> {
        let mut stretches = Vec::new();
        let mut first_row = 0;
        while !marks.is_empty() {
            let least = marks.len().min(STRETCH_ROWS);
            let rows = least + marks[least..].iter().take_while(|&&mark| mark == TIED).count();
            let own = places.split_off_mut(..rows).zip(marks.split_off_mut(..rows));
            stretches.extend(own.map(|(places, marks)| GroupStretch { first_row, places, marks }));
            first_row += rows as u32;
        }
        stretches
    }

    /// Sorts each group by `width` of the `ranks`, from its places on. No comparison passes the end of a string, since
    /// the ranks there are unique.
    fn split_groups(&mut self, ranks: &[u32], width: usize) {
        let GroupStretch { places, marks, .. } = self;
        for (row, &place) in places.iter().enumerate().take(2 * STRETCH_ROWS) {
            if marks[row] == TIED || marks.get(row + 1) == Some(&TIED) {
                (0..width + 15)
                    .step_by(16)
                    .for_each(|offset| prefetch(ranks.as_ptr().wrapping_add(place as usize + offset.min(width - 1))));
            }
        }
        let key = |place: u32| &ranks[place as usize..ranks.len().min(place as usize + width)];
        let compare = |left: &u32, right: &u32| key(*left).cmp(key(*right));
        let mut row = 0;
        while let Some(lone) = memchr::memchr(TIED, &marks[row..]) {
            let first = row + lone - 1;
            row = first + 1 + marks[first + 1..].iter().take_while(|&&mark| mark == TIED).count();
            let group = &mut places[first..row];
            if group.len() > LARGE_GROUP {
                group.par_sort_unstable_by(compare)
            } else {
                group.sort_unstable_by(compare)
            }
            for (mark, pair) in marks[first + 1..row].iter_mut().zip(group.windows(2)) {
                *mark = if key(pair[0]) == key(pair[1]) { TIED } else { NEWLY_LEADS };
            }
        }
    }

    /// Gives `rank` each place of a new group, with its first row.
    fn rank_new_groups(&mut self, rank: impl Fn(u32, u32)) {
        let mut leader = None;
        for ((mark, &place), row) in self.marks.iter_mut().zip(&*self.places).zip(self.first_row..) {
            if *mark != TIED {
                leader = (std::mem::replace(mark, LEADS) == NEWLY_LEADS).then_some(row);
            }
            leader.inspect(|&leader| rank(place, leader));
        }
    }
}

impl PhraseSequence {
    fn ends_string(&self, place: usize) -> bool {
        self.before.get(place + 1).is_none_or(|&symbol| symbol == 0)
    }

    /// How often each of so many `distinct` phrases occurs.
    pub fn counts(&self, distinct: usize) -> Vec<u32> {
        let mut counts = vec![0; distinct];
        let shared = as_atomic_halves(&mut counts);
        self.numbers.par_iter().for_each(|&number| _ = shared[number as usize].fetch_add(1, Relaxed));
        counts
    }

    /// Replaces the number of the last phrase of each string by its row, which it takes from `next_rows`, and tells `taken`
    /// the row and the place. These rows are final, because end markers sort in the order of their strings.
    fn rank_last_phrases(&mut self, next_rows: &mut [u32], mut taken: impl FnMut(usize, u32)) {
        for place in memchr::memchr_iter(0, &self.before[1..]).chain([self.before.len() - 1]) {
            let next_row = &mut next_rows[self.numbers[place] as usize];
            taken(*next_row as usize, place as u32);
            self.numbers[place] = *next_row;
            *next_row += 1;
        }
    }

    /// Groups the places by their phrases, and replaces the numbers by ranks.
    fn group_by_phrase(&mut self, first_rows: &[u32], places: &mut [u32], marks: &mut [u8]) {
        first_rows.iter().for_each(|&row| marks[row as usize] = LEADS);
        let mut next_rows = first_rows.to_vec();
        self.rank_last_phrases(&mut next_rows, |row, place| (places[row], marks[row]) = (place, LEADS));
        let (next_rows, places) = (as_atomic_halves(&mut next_rows), as_atomic_halves(places));
        let after = &self.before[1..];
        let stretches = self.numbers.par_chunks_mut(STRETCH_ROWS).zip(after.par_chunks(STRETCH_ROWS));
        stretches.enumerate().for_each_init(Vec::new, |taken, (index, (numbers, after))| {
            // An atomic addition waits for earlier stores, so the stores to random rows come afterwards.
            let own = numbers.iter_mut().zip(after).zip((index * STRETCH_ROWS) as u32..);
            taken.extend(own.filter(|((_, after), _)| **after != 0).map(|((number, _), place)| {
                let row = next_rows[*number as usize].fetch_add(1, Relaxed) as usize;
                *number = first_rows[*number as usize];
                prefetch(&places[row]);
                (row, place)
            }));
            taken.drain(..).for_each(|(row, place)| places[row].store(place, Relaxed));
        });
    }

    /// Fills `places` with the place of each row, and replaces the numbers by rows.
    fn sort_by_doubling(&mut self, first_rows: &[u32], places: &mut [u32]) -> Result<()> {
        let mut marks = HugePageArray::<u8>::zeroed(places.len())?;
        self.group_by_phrase(first_rows, places, &mut marks);
        let mut stretches = GroupStretch::cut(places, &mut marks);
        let (mut depth, mut width) = (1, FIRST_WIDTH);
        while !stretches.is_empty() {
            // All groups are split before any rank changes, since an old rank does not compare with a new one.
            let later = self.numbers.get(depth..).unwrap_or_default();
            stretches.par_iter_mut().for_each(|stretch| stretch.split_groups(later, width));
            let ranks = as_atomic_halves(&mut self.numbers);
            let rank = |place: u32, row| ranks[place as usize].store(row, Relaxed);
            stretches.par_iter_mut().for_each(|stretch| stretch.rank_new_groups(rank));
            stretches.retain(|stretch| stretch.marks.contains(&TIED));
            (depth, width) = (depth + if width > 1 { width } else { depth }, 1);
        }
        Ok(())
    }

    /// The same on the GPUs, beside `reserved` bytes of host memory.
    fn sort_on_gpus(
        &mut self,
        machine: &Machine,
        mut first_rows: Vec<u32>,
        reserved: u64,
        places: &mut [u32],
    ) -> Result<()> {
        // A phrase that ends one string ends all in which it occurs, so no other first row changes.
        self.rank_last_phrases(&mut first_rows, |_, _| ());
        let inner = self.numbers.par_iter_mut().zip(&self.before[1..]).filter(|(_, after)| **after != 0);
        inner.for_each(|(number, _)| *number = first_rows[*number as usize]);
        let text = NumberText::new(&self.numbers, places.len() as u32 - 1)?;
        self.numbers.resize(0)?;
        text.sort(machine, reserved, places)?;
        drop(text);

        self.numbers.resize(places.len())?;
        clear_on_cores(&mut self.numbers);
        let rows = as_atomic_halves(&mut self.numbers);
        places.par_chunks(STRETCH_ROWS).enumerate().for_each(|(index, places)| {
            places.iter().for_each(|&place| prefetch_far(&rows[place as usize]));
            let own = places.iter().zip((index * STRETCH_ROWS) as u32..);
            own.for_each(|(&place, row)| rows[place as usize].store(row, Relaxed));
        });
        Ok(())
    }
}

impl Occurrences {
    pub const BYTES_PER_ROW: u64 = 4 + 1;

    /// The memory beside the sequence and the result: the next row of each `distinct` phrase, and the stretches.
    pub fn making_bytes(phrases: u64, distinct: u64) -> u64 {
        4 * distinct + 2 * size_of::<GroupStretch>() as u64 * phrases.div_ceil(STRETCH_ROWS as u64)
    }

    /// `first_rows` are those of the phrases in lexicographic order, by their numbers. `reserved` is the host memory
    /// beside the sequence.
    pub fn new(
        machine: &Machine,
        mut sequence: PhraseSequence,
        first_rows: Vec<u32>,
        reserved: u64,
    ) -> Result<Occurrences> {
        let count = sequence.numbers.len();
        let mut places = HugePageArray::<u32>::zeroed(count)?;
        let reserved = reserved + Occurrences::BYTES_PER_ROW * count as u64 + NumberText::bytes_for(count as u64);
        if machine.host.fits(reserved) && NumberText::fits_on_gpus(machine, count as u64)? {
            sequence.sort_on_gpus(machine, first_rows, reserved, &mut places)?;
        } else {
            sequence.sort_by_doubling(&first_rows, &mut places)?;
        }

        let mut before = HugePageArray::<u8>::zeroed(count)?;
        places.par_chunks_mut(STRETCH_ROWS).zip(before.par_chunks_mut(STRETCH_ROWS)).for_each(|(places, before)| {
            for &place in &*places {
                prefetch_far(&sequence.numbers[place as usize]);
                prefetch_far(&sequence.before[place as usize]);
            }
            for (place, before) in places.iter_mut().zip(before) {
                let own = *place as usize;
                *before = sequence.before[own];
                *place = if sequence.ends_string(own) { *place } else { sequence.numbers[own + 1] };
            }
        });
        Ok(Occurrences { following: places, before })
    }
}
