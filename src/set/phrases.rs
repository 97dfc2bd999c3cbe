//! Prefix-free parsing (Boucher and others, 2019): cuts a set into phrases, of which near copies share most.
//!
//! A phrase runs from the start of a string or from a trigger, which is a window whose hash is small, through the next
//! trigger or to the end of the string. Neighbours overlap by a window.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use crate::seq::packed::window;
use crate::seq::string_set::{StringSet, unpack};
use crate::support::scramble;

/// The symbols of a trigger.
pub const WINDOW: u64 = 10;
/// One window in 2 to this power is a trigger.
pub const TRIGGER_BITS: u32 = 6;
const ONES: u64 = 0x1111_1111_1111_1111;

/// The 16 symbols from `position` on.
#[inline(always)]
fn word_at(words: &[u64], position: u64) -> u64 {
    window(words, 2 * position)
}

/// The symbol before `position`, which is an end marker at the start of the text too.
#[inline(always)]
pub fn symbol_before(words: &[u64], position: u64) -> u64 {
    position.checked_sub(1).map_or(0, |before| words[(before / 16) as usize] >> (60 - before % 16 * 4) & 15)
}

/// The lowest bit of each end marker.
#[inline(always)]
fn end_markers(word: u64) -> u64 {
    !(word | word >> 1 | word >> 2) & ONES
}

/// The positions in `count` words from `first` on at which a phrase starts.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn phrase_starts(words: &[u64], first: usize, count: usize, trigger_bits: u32) -> Vec<u64> {
    const SPARE_BITS: u64 = 64 - 4 * WINDOW;
    let mut starts = Vec::new();
    for (pair, start) in words[first..=first + count].windows(2).zip((16 * first as u64..).step_by(16)) {
        let key_at = |offset: u64| (pair[0] << (4 * offset) | pair[1] >> 1 >> (63 - 4 * offset)) >> SPARE_BITS;
        let is_small = |key: u64| key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - trigger_bits) == 0;
        let small = (0..16).fold(0, |small, offset| small | u64::from(is_small(key_at(offset))) << (60 - 4 * offset));
        let after_ends = end_markers(pair[0] >> 4 | symbol_before(words, start) << 60);
        let mut candidates = small | after_ends;
        while candidates != 0 {
            let bit = candidates.ilog2();
            candidates ^= 1 << bit;
            let offset = u64::from(60 - bit) / 4;
            let key = key_at(offset);
            // A run of one or two bases would start a phrase at every other symbol.
            let is_trigger = end_markers(key) << SPARE_BITS == 0 && key >> 8 != key & ((1 << (4 * WINDOW - 8)) - 1);
            if is_trigger || after_ends >> bit & 1 == 1 {
                starts.push(start + offset);
            }
        }
    }
    starts
}

/// A phrase where it stands in the text.
#[derive(Clone, Copy)]
struct PhraseText {
    start: u64,
    bases: u64,
    ends_string: bool,
}

impl PhraseText {
    /// Its symbols from `offset` on, and zeros after them.
    #[inline(always)]
    fn word(self, words: &[u64], offset: u64) -> u64 {
        word_at(words, self.start + offset) & !u64::MAX.unbounded_shr(4 * (self.bases - offset).min(16) as u32)
    }

    fn words(self, words: &[u64]) -> impl Iterator<Item = u64> {
        (0..self.bases).step_by(16).map(move |offset| self.word(words, offset))
    }

    /// How many of their last bases two phrases share.
    fn shared_end(self, other: PhraseText, words: &[u64]) -> u64 {
        let most = self.bases.min(other.bases);
        let mut shared = 0;
        while shared < most {
            let count = (most - shared).min(16);
            let last =
                |phrase: PhraseText| word_at(words, phrase.start + phrase.bases - shared - count) >> (64 - 4 * count);
            match last(self) ^ last(other) {
                0 => shared += count,
                different => return shared + u64::from(different.trailing_zeros() / 4),
            }
        }
        most
    }
}

/// A set as a sequence of phrases.
pub struct PhraseParse<'a> {
    words: &'a [u64],
    /// Where each phrase of the text starts, and then the text's end.
    starts: Vec<u64>,
    /// For each of those, the first that is equal to it.
    firsts: Vec<AtomicU32>,
    distinct: Vec<u32>,
}

/// A phrase of the dictionary.
#[derive(Clone, Copy)]
pub struct Phrase {
    /// The position of its end marker in the dictionary.
    pub end: u64,
    /// The symbols at its end, with the end marker, that it shares with the phrase before it. A phrase that ends a
    /// string shares none with one that does not.
    pub shared: u32,
    /// The occurrences of the phrases before it.
    pub earlier: u32,
}

/// The distinct phrases, in the order of their reversed texts, so that those with a common suffix are neighbours.
pub struct Dictionary {
    pub text: StringSet,
    /// One more at the end has the totals.
    pub phrases: Vec<Phrase>,
    /// This phrase and the later ones end a string.
    pub first_ending: usize,
    /// Each phrase's rank in lexicographic order.
    pub ranks: Vec<u32>,
    /// The set, as `the number of a phrase << 3 | the symbol before it`.
    pub sequence: Vec<u64>,
}

impl<'a> PhraseParse<'a> {
    /// The memory for each phrase of the text while the set is parsed: its start, its hash and number, and its first.
    pub const BYTES_PER_PHRASE: u64 = 8 + 16 + 4;

    /// `None` if there are more than `most_phrases`, or if two different ones have one hash.
    pub fn of(set: &'a StringSet, trigger_bits: u32, most_phrases: u64) -> Option<PhraseParse<'a>> {
        const WORDS_AT_ONCE: usize = 1 << 12;
        let (words, symbols) = (set.words(), set.symbols());
        let count = symbols.div_ceil(16) as usize;
        let found = AtomicU64::new(0);
        let scan = |first: usize| {
            let mut starts = phrase_starts(words, first, WORDS_AT_ONCE.min(count - first), trigger_bits);
            starts.retain(|&start| start < symbols);
            let total = found.fetch_add(starts.len() as u64, Relaxed) + starts.len() as u64;
            (total <= most_phrases.min(u32::MAX.into())).then_some(starts)
        };
        let mut pieces: Vec<_> = (0..count).into_par_iter().step_by(WORDS_AT_ONCE).map(scan).collect::<Option<_>>()?;
        pieces.push(vec![symbols]);
        let starts = pieces.concat();
        drop(pieces);
        let firsts = (1..starts.len()).into_par_iter().map(|_| 0.into()).collect();
        let mut parse = PhraseParse { words, starts, firsts, distinct: Vec::new() };

        let hash_of = |number: u32| {
            let phrase = parse.text_of(number);
            let seed = scramble(phrase.bases << 1 | u64::from(phrase.ends_string));
            (phrase.words(words).fold(seed, |hash, word| scramble(hash ^ word)), number)
        };
        let mut hashed: Vec<(u64, u32)> = (0..parse.firsts.len() as u32).into_par_iter().map(hash_of).collect();
        hashed.par_sort_unstable();
        let note_first = |group: &[(u64, u32)]| {
            group.iter().for_each(|&(_, number)| parse.firsts[number as usize].store(group[0].1, Relaxed));
        };
        hashed.par_chunk_by(|left, right| left.0 == right.0).for_each(note_first);
        drop(hashed);
        let numbers = (0..parse.firsts.len() as u32).into_par_iter();
        let first_of = |number: u32| parse.firsts[number as usize].load(Relaxed);
        let is_equal = |number: u32| {
            let [own, first] = [number, first_of(number)].map(|number| parse.text_of(number));
            own.start == first.start
                || (own.ends_string == first.ends_string && own.words(words).eq(first.words(words)))
        };
        let is_exact = numbers.clone().all(is_equal);
        parse.distinct = numbers.filter(|&number| first_of(number) == number).collect();
        is_exact.then_some(parse)
    }

    #[inline(always)]
    fn text_of(&self, number: u32) -> PhraseText {
        let (start, next) = (self.starts[number as usize], self.starts[number as usize + 1]);
        let ends_string = symbol_before(self.words, next) == 0;
        PhraseText { start, bases: if ends_string { next - 1 - start } else { next + WINDOW - start }, ends_string }
    }

    /// The phrases of the text, and the distinct ones.
    pub fn counts(&self) -> [u64; 2] {
        [self.firsts.len() as u64, self.distinct.len() as u64]
    }

    /// The symbols of the dictionary, and those of its longest phrase.
    pub fn dictionary_size(&self) -> [u64; 2] {
        let lengths = self.distinct.par_iter().map(|&number| self.text_of(number).bases + 1);
        [lengths.clone().sum(), lengths.max().unwrap_or(0)]
    }

    /// No phrase may have 2^32 symbols.
    pub fn into_dictionary(mut self) -> Result<Dictionary> {
        let words = self.words;
        let [symbols, longest] = self.dictionary_size();
        let mut distinct = std::mem::take(&mut self.distinct);
        let mut keyed: Vec<(u64, u32)> = Vec::new();
        // The keys hold the first word that is compared, which settles most comparisons without a read of the text.
        let last_word = |phrase: PhraseText| {
            let symbol = |back| symbol_before(words, phrase.start + phrase.bases - back) << (60 - 3 * back);
            (0..phrase.bases.min(21)).map(symbol).fold(u64::from(phrase.ends_string) << 63, |key, symbol| key | symbol)
        };
        distinct.par_iter().map(|&number| (last_word(self.text_of(number)), number)).collect_into_vec(&mut keyed);
        keyed.par_sort_unstable_by(|left, right| {
            left.0.cmp(&right.0).then_with(|| {
                let [left, right] = [left.1, right.1].map(|number| self.text_of(number));
                let shared = left.shared_end(right, words);
                let next = |own: PhraseText| {
                    (shared < own.bases).then(|| symbol_before(words, own.start + own.bases - shared))
                };
                next(left).cmp(&next(right))
            })
        });
        keyed.par_iter().map(|keyed| keyed.1).collect_into_vec(&mut distinct);
        let texts: Vec<_> = distinct.par_iter().map(|&number| self.text_of(number)).collect();

        texts.par_iter().enumerate().map(|(id, text)| (text.word(words, 0), id as u32)).collect_into_vec(&mut keyed);
        keyed.par_sort_unstable_by(|left, right| {
            let words_of = |id: u32| texts[id as usize].words(words);
            left.0.cmp(&right.0).then_with(|| words_of(left.1).cmp(words_of(right.1)))
        });
        let mut ranks = vec![0; texts.len()];
        keyed.into_iter().zip(0..).for_each(|((_, id), rank)| ranks[id as usize] = rank);

        let shared_with = |id: usize| match id.checked_sub(1).and_then(|before| Some((texts[before], *texts.get(id)?)))
        {
            Some((before, own)) if before.ends_string == own.ends_string => own.shared_end(before, words) as u32 + 1,
            _ => 0,
        };
        let new_phrase = |id| Phrase { end: 0, shared: shared_with(id), earlier: 0 };
        let mut phrases: Vec<_> = (0..texts.len() + 1).into_par_iter().map(new_phrase).collect();
        let mut ids = vec![0u32; self.firsts.len()];
        distinct.into_iter().zip(0..).for_each(|(number, id)| ids[number as usize] = id);
        let mut sequence = std::mem::take(&mut self.starts);
        sequence.pop();
        sequence.par_iter_mut().zip(&self.firsts).for_each(|(start, first)| {
            *start = u64::from(ids[first.load(Relaxed) as usize]) << 3 | symbol_before(words, *start);
        });
        sequence.iter().for_each(|entry| phrases[(entry >> 3) as usize].earlier += 1);
        let (mut position, mut earlier) = (0, 0);
        for (id, phrase) in phrases.iter_mut().enumerate() {
            phrase.end = position + texts.get(id).map_or(0, |text| text.bases);
            position = phrase.end + 1;
            earlier += std::mem::replace(&mut phrase.earlier, earlier);
        }

        let text = StringSet::spelled(symbols, texts.len() as u64, longest, |range, codes| {
            let first = phrases.partition_point(|phrase| phrase.end < range.start);
            let mut position = range.start;
            for (text, phrase) in texts[first..].iter().zip(&phrases[first..]) {
                let end = range.end.min(phrase.end + 1);
                let offsets = (position + text.bases - phrase.end..=text.bases).step_by(16);
                let packed =
                    offsets.take((end - position).div_ceil(16) as usize).map(|offset| text.word(words, offset));
                codes.extend(unpack(&packed.collect::<Vec<_>>(), end - position));
                position = end;
                if end == range.end {
                    break;
                }
            }
        })?;
        Ok(Dictionary { text, phrases, first_ending: texts.partition_point(|text| !text.ends_string), ranks, sequence })
    }
}
