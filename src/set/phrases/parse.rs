//! Turns strings into the numbers of their phrases as they are read, and keeps each distinct phrase once.

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::text::{PhraseText, phrase_starts, symbol_before};
use crate::seq::string_set::StringSet;
use crate::support::huge_pages::{GrowingList, HugePageArray, clear_on_cores};
use crate::support::{prefetch, scramble};

/// The phrases that a core looks up together, so that their reads of memory overlap.
const LOOKED_UP: usize = 256;
/// The words that a core scans at a time.
const SCANNED_WORDS: usize = 1 << 12;
/// The new phrases that a core copies at a time.
const COPIED: usize = if cfg!(test) { 1 << 2 } else { 1 << 10 };

#[derive(Clone, Copy, Default)]
pub struct ParseSize {
    /// Of the strings.
    pub symbols: u64,
    pub phrases: u64,
    pub distinct: u64,
    /// The symbols of the distinct phrases, each with an end marker, and those of the longest.
    pub dictionary_symbols: u64,
    pub longest: u64,
}

impl ParseSize {
    fn with_distinct(self, phrase: PhraseText) -> ParseSize {
        let symbols = u64::from(phrase.bases) + 1;
        ParseSize {
            distinct: self.distinct + 1,
            dictionary_symbols: self.dictionary_symbols + symbols,
            longest: self.longest.max(symbols),
            ..self
        }
    }
}

/// A phrase of the text that was not known when it was looked up.
struct UnknownPhrase {
    text: PhraseText,
    hash: u32,
    /// In the sequence.
    place: u32,
}

/// The distinct phrases, numbered as they first occur.
pub struct DistinctPhrases {
    /// Each phrase starts with a word, and a spare word follows the last.
    pub words: GrowingList<u64>,
    pub texts: GrowingList<PhraseText>,
}

/// Open addressing. A slot is `a phrase's hash << 32 | its number + 1`, or 0.
struct PhraseTable {
    slots: HugePageArray<u64>,
}

impl PhraseTable {
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    /// The first number under `hash` that `is_equal` accepts, or else the slot for a new one.
    #[inline(always)]
    fn find(&self, hash: u32, is_equal: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mut index = self.home(hash);
        loop {
            match self.slots[index] {
                0 => return Err(index),
                slot if (slot >> 32) as u32 == hash && is_equal(slot as u32 - 1) => return Ok(slot as u32 - 1),
                _ => index = (index + 1) & (self.slots.len() - 1),
            }
        }
    }

    fn doubled(&self) -> Result<PhraseTable> {
        let mut larger = PhraseTable { slots: HugePageArray::zeroed(2 * self.slots.len())? };
        clear_on_cores(&mut larger.slots);
        for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
            let index = larger.find((slot >> 32) as u32, |_| false).expect_err("nothing is accepted");
            larger.slots[index] = slot;
        }
        Ok(larger)
    }
}

impl DistinctPhrases {
    /// Starts loading both ends of one of the `texts`.
    #[inline(always)]
    pub fn prefetch_words(&self, text: PhraseText) {
        prefetch(&self.words[(text.start / 16) as usize]);
        prefetch(&self.words[((text.start + u64::from(text.bases)) / 16) as usize]);
    }

    #[inline(always)]
    fn is_equal(&self, number: u32, phrase: PhraseText, words: &[u64]) -> bool {
        let known = self.texts[number as usize];
        if !known.has_shape_of(phrase) {
            return false;
        }
        let mut differences = 0;
        for (own, known) in phrase.words(words).zip(&self.words[(known.start / 16) as usize..]) {
            differences |= own ^ known;
        }
        differences == 0
    }

    /// Copies `phrases` out of a text's `words`, on all cores.
    fn extend(&mut self, phrases: &[PhraseText], words: &[u64]) -> Result<()> {
        let length = |phrase: &PhraseText| phrase.bases.div_ceil(16) as usize;
        let (first_word, first) = (self.words.len() - 1, self.texts.len());
        let lengths: Vec<usize> = phrases.chunks(COPIED).map(|phrases| phrases.iter().map(length).sum()).collect();
        self.words.resize(self.words.len() + lengths.iter().sum::<usize>())?;
        self.texts.resize(first + phrases.len())?;
        let (mut end, mut rest) = (first_word, &mut self.words[first_word..]);
        let room = |length| {
            end += length;
            (end - length, rest.split_off_mut(..length).expect("the lengths were added up"))
        };
        let rooms: Vec<_> = lengths.into_iter().map(room).collect();
        let groups = phrases.par_chunks(COPIED).zip(self.texts[first..].par_chunks_mut(COPIED));
        groups.zip(rooms).for_each(|((phrases, texts), (start, room))| {
            let mut used = 0;
            for (phrase, text) in phrases.iter().zip(texts) {
                *text = PhraseText { start: 16 * (start + used) as u64, ..*phrase };
                room[used..].iter_mut().zip(phrase.words(words)).for_each(|(copy, word)| *copy = word);
                used += length(phrase);
            }
        });
        Ok(())
    }
}

/// Neighbouring phrases of a text, and their part of the sequence.
struct PhraseStretch<'a> {
    /// One more than there are phrases.
    starts: &'a [u64],
    first_place: usize,
    numbers: &'a mut [u32],
    before: &'a mut [u8],
}

/// Fills the `stretch`, but for the numbers of the phrases that it gives.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn look_up(
    table: &PhraseTable,
    distinct: &DistinctPhrases,
    words: &[u64],
    stretch: PhraseStretch,
) -> Vec<UnknownPhrase> {
    let PhraseStretch { starts, first_place, numbers, before } = stretch;
    let mut unknown = Vec::new();
    for (numbers, first) in numbers.chunks_mut(LOOKED_UP).zip((0..).step_by(LOOKED_UP)) {
        let phrases = || starts[first..].windows(2).map(|pair| PhraseText::between(words, pair[0], pair[1]));
        let mut hashes = [0; LOOKED_UP];
        for ((hash, before), phrase) in hashes.iter_mut().zip(&mut before[first..]).zip(phrases()) {
            let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            *hash = scramble(phrase.words(words).fold(phrase.ends_string.into(), mix)) as u32;
            *before = symbol_before(words, phrase.start);
            prefetch(&table.slots[table.home(*hash)]);
        }
        // A phrase with the same hash is nearly always the same, so its record is fetched, and then its words.
        let likely = || hashes[..numbers.len()].iter().filter_map(|&hash| table.find(hash, |_| true).ok());
        likely().for_each(|number| prefetch(&distinct.texts[number as usize]));
        likely().for_each(|number| distinct.prefetch_words(distinct.texts[number as usize]));
        for (((number, hash), text), place) in numbers.iter_mut().zip(hashes).zip(phrases()).zip(first_place + first..)
        {
            match table.find(hash, |number| distinct.is_equal(number, text, words)) {
                Ok(known) => *number = known,
                Err(_) => unknown.push(UnknownPhrase { text, hash, place: place as u32 }),
            }
        }
    }
    unknown
}

/// A set as a sequence of phrases.
pub struct PhraseParse {
    trigger_bits: u32,
    table: PhraseTable,
    distinct: DistinctPhrases,
    sequence: PhraseSequence,
    pub size: ParseSize,
}

pub struct PhraseSequence {
    pub numbers: GrowingList<u32>,
    /// The symbol before each phrase, which is an end marker at the start of a string.
    pub before: GrowingList<u8>,
}

impl PhraseParse {
    /// The table has up to three slots for each phrase, and half as many again while it doubles.
    pub const TABLE_BYTES_PER_PHRASE: u64 = 3 * 8 + 3 * 4;

    /// The memory of the phrases and their sequence.
    pub fn bytes_for(size: ParseSize) -> u64 {
        GrowingList::<u64>::bytes_for(size.dictionary_symbols / 16 + size.distinct + 1)
            + GrowingList::<PhraseText>::bytes_for(size.distinct)
            + GrowingList::<u32>::bytes_for(size.phrases)
            + GrowingList::<u8>::bytes_for(size.phrases)
    }

    pub fn new(trigger_bits: u32) -> Result<PhraseParse> {
        let mut distinct = DistinctPhrases { words: GrowingList::new()?, texts: GrowingList::new()? };
        distinct.words.push(0)?;
        Ok(PhraseParse {
            trigger_bits,
            table: PhraseTable { slots: HugePageArray::zeroed(16)? },
            distinct,
            sequence: PhraseSequence { numbers: GrowingList::new()?, before: GrowingList::new()? },
            size: ParseSize::default(),
        })
    }

    /// Adds the whole strings of `set`, in rounds of so many words. Gives false, and stops anywhere, once its size
    /// would not be `allowed`.
    pub fn add(&mut self, set: &StringSet, round_words: usize, allowed: impl Fn(ParseSize) -> bool) -> Result<bool> {
        let (words, count) = (set.words(), set.symbols().div_ceil(16) as usize);
        self.size.symbols += set.symbols();
        let mut open_start = 0;
        for round in (0..count).step_by(round_words).map(|first| first..count.min(first + round_words)) {
            let scan = |first| phrase_starts(words, first..round.end.min(first + SCANNED_WORDS), self.trigger_bits);
            let mut pieces: Vec<_> = round.clone().into_par_iter().step_by(SCANNED_WORDS).map(scan).collect();
            for starts in &mut pieces {
                // A piece has the phrases that end in it.
                starts.truncate(starts.partition_point(|&start| start <= set.symbols()));
                starts.insert(0, open_start);
                open_start = starts[starts.len() - 1];
                self.size.phrases += starts.len() as u64 - 1;
            }
            if !allowed(self.size) {
                return Ok(false);
            }
            let stretches = self.sequence.extended_for(&pieces)?.into_par_iter();
            let unknown: Vec<_> = stretches.map(|own| look_up(&self.table, &self.distinct, words, own)).collect();
            let Some(new) = self.number_new(words, &unknown, &allowed)? else { return Ok(false) };
            self.distinct.extend(&new, words)?;
        }
        Ok(true)
    }

    /// Numbers the `unknown` phrases, and gives the distinct ones if those are `allowed`. This is the only step that one
    /// core does alone.
    fn number_new(
        &mut self,
        words: &[u64],
        unknown: &[Vec<UnknownPhrase>],
        allowed: impl Fn(ParseSize) -> bool,
    ) -> Result<Option<Vec<PhraseText>>> {
        let PhraseParse { table, sequence, size, .. } = self;
        let (known, mut new) = (size.distinct as u32, Vec::<PhraseText>::new());
        let mut later = unknown.iter().flatten().skip(16);
        for &UnknownPhrase { text, hash, place } in unknown.iter().flatten() {
            later.next().inspect(|ahead| prefetch(&table.slots[table.home(ahead.hash)]));
            let is_equal = |number: u32| {
                let other = number.checked_sub(known).map(|index| new[index as usize]);
                other.is_some_and(|other| other.has_shape_of(text) && other.words(words).eq(text.words(words)))
            };
            sequence.numbers[place as usize] = match table.find(hash, is_equal) {
                Ok(number) => number,
                Err(_) if !allowed(size.with_distinct(text)) => return Ok(None),
                Err(slot) => {
                    *size = size.with_distinct(text);
                    new.push(text);
                    table.slots[slot] = u64::from(hash) << 32 | size.distinct;
                    if 3 * size.distinct > 2 * table.slots.len() as u64 {
                        *table = table.doubled()?;
                    }
                    size.distinct as u32 - 1
                }
            };
        }
        Ok(Some(new))
    }

    /// The parse as it was when it had this `size`, which must be one that `add` ended with.
    pub fn finish_at(self, size: ParseSize) -> Result<(DistinctPhrases, PhraseSequence)> {
        let PhraseParse { mut distinct, mut sequence, .. } = self;
        distinct.texts.resize(size.distinct as usize)?;
        sequence.numbers.resize(size.phrases as usize)?;
        sequence.before.resize(size.phrases as usize)?;
        Ok((distinct, sequence))
    }
}

impl PhraseSequence {
    /// Makes room for the phrases between the starts of each of `pieces`.
    fn extended_for<'a>(&'a mut self, pieces: &'a [Vec<u64>]) -> Result<Vec<PhraseStretch<'a>>> {
        let mut end = self.numbers.len();
        let length = end + pieces.iter().map(|starts| starts.len() - 1).sum::<usize>();
        self.numbers.resize(length)?;
        self.before.resize(length)?;
        let (mut numbers, mut before) = (&mut self.numbers[end..], &mut self.before[end..]);
        let stretch = |starts: &'a Vec<u64>| {
            let (first_place, count) = (end, starts.len() - 1);
            end += count;
            let (numbers, before) = numbers.split_off_mut(..count).zip(before.split_off_mut(..count))?;
            Some(PhraseStretch { starts, first_place, numbers, before })
        };
        Ok(pieces.iter().map(stretch).collect::<Option<_>>().expect("the counts were added up"))
    }
}
