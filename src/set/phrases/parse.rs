//! Turns strings into the numbers of their phrases as they are read, and keeps each distinct phrase once.

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::text::{PhraseText, phrase_starts, symbol_before};
use crate::seq::string_set::StringSet;
use crate::support::huge_pages::{GrowingList, HugePageArray};
use crate::support::{prefetch, scramble};

/// The phrases that a core looks up together, so that their reads of memory overlap.
const LOOKED_UP: usize = 256;
/// The words that a core scans at a time.
const SCANNED_WORDS: usize = 1 << 12;
const UNKNOWN: u32 = u32::MAX;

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

/// A phrase of the text, with its number if it was known when it was looked up.
#[derive(Clone, Copy)]
struct FoundPhrase {
    hash: u32,
    number: u32,
    before: u8,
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
        for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
            let index = larger.find((slot >> 32) as u32, |_| false).expect_err("nothing is accepted");
            larger.slots[index] = slot;
        }
        Ok(larger)
    }
}

impl DistinctPhrases {
    #[inline(always)]
    fn is_equal(&self, number: u32, phrase: PhraseText, words: &[u64]) -> bool {
        let known = self.texts[number as usize];
        let differences = || {
            let known = &self.words[(known.start / 16) as usize..];
            phrase.words(words).zip(known).fold(0, |differences, (own, known)| differences | own ^ known)
        };
        (known.bases, known.ends_string) == (phrase.bases, phrase.ends_string) && differences() == 0
    }

    fn push(&mut self, phrase: PhraseText, words: &[u64]) -> Result<()> {
        let first = self.words.len() - 1;
        self.words.resize(first + phrase.bases.div_ceil(16) as usize + 1)?;
        self.words[first..].iter_mut().zip(phrase.words(words)).for_each(|(copy, word)| *copy = word);
        self.texts.push(PhraseText { start: 16 * first as u64, ..phrase })
    }
}

/// Looks up the phrases between neighbouring `starts`.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn look_up(table: &PhraseTable, distinct: &DistinctPhrases, words: &[u64], starts: &[u64], found: &mut [FoundPhrase]) {
    let phrases = || starts.windows(2).map(|pair| PhraseText::between(words, pair[0], pair[1]));
    for (found, phrase) in found.iter_mut().zip(phrases()) {
        let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        found.hash = scramble(phrase.words(words).fold(phrase.ends_string.into(), mix)) as u32;
        found.before = symbol_before(words, phrase.start);
        prefetch(&table.slots[table.home(found.hash)]);
    }
    for (found, phrase) in found.iter_mut().zip(phrases()) {
        found.number = table.find(found.hash, |number| distinct.is_equal(number, phrase, words)).unwrap_or(UNKNOWN);
    }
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
        let mut starts = vec![0];
        let mut found = Vec::new();
        for round in (0..count).step_by(round_words).map(|first| first..count.min(first + round_words)) {
            let scan = |first| phrase_starts(words, first..round.end.min(first + SCANNED_WORDS), self.trigger_bits);
            let pieces: Vec<_> = round.clone().into_par_iter().step_by(SCANNED_WORDS).map(scan).collect();
            pieces.into_iter().for_each(|piece| starts.extend(piece));
            starts.truncate(starts.partition_point(|&start| start <= set.symbols()));

            found.resize(starts.len() - 1, FoundPhrase { hash: 0, number: UNKNOWN, before: 0 });
            found.par_chunks_mut(LOOKED_UP).enumerate().for_each(|(index, found)| {
                look_up(&self.table, &self.distinct, words, &starts[index * LOOKED_UP..], found)
            });
            self.size.phrases += found.len() as u64;
            if !(allowed(self.size) && self.number_new(words, &starts, &mut found, &allowed)?) {
                return Ok(false);
            }
            self.sequence.append(&found)?;
            starts.drain(..found.len());
        }
        Ok(true)
    }

    /// Gives a number to each phrase that has none. This is the only step that one core does alone.
    fn number_new(
        &mut self,
        words: &[u64],
        starts: &[u64],
        found: &mut [FoundPhrase],
        allowed: impl Fn(ParseSize) -> bool,
    ) -> Result<bool> {
        let PhraseParse { table, distinct, size, .. } = self;
        for index in 0..found.len() {
            if let Some(ahead) = found.get(index + 16).filter(|ahead| ahead.number == UNKNOWN) {
                prefetch(&table.slots[table.home(ahead.hash)]);
                prefetch(&words[(starts[index + 16] / 16) as usize]);
            }
            let FoundPhrase { hash, number: number @ UNKNOWN, .. } = &mut found[index] else { continue };
            let phrase = PhraseText::between(words, starts[index], starts[index + 1]);
            *number = match table.find(*hash, |number| distinct.is_equal(number, phrase, words)) {
                Ok(known) => known,
                Err(_) if !allowed(size.with_distinct(phrase)) => return Ok(false),
                Err(slot) => {
                    *size = size.with_distinct(phrase);
                    distinct.push(phrase, words)?;
                    table.slots[slot] = u64::from(*hash) << 32 | size.distinct;
                    if 3 * size.distinct > 2 * table.slots.len() as u64 {
                        *table = table.doubled()?;
                    }
                    size.distinct as u32 - 1
                }
            };
        }
        Ok(true)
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
    fn append(&mut self, found: &[FoundPhrase]) -> Result<()> {
        let first = self.numbers.len();
        self.numbers.resize(first + found.len())?;
        self.before.resize(first + found.len())?;
        for ((number, before), found) in self.numbers[first..].iter_mut().zip(&mut self.before[first..]).zip(found) {
            (*number, *before) = (found.number, found.before);
        }
        Ok(())
    }
}
