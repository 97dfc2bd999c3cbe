//! Which suffixes of DNA have to be sorted, and which follow from those. A suffix's first nine symbols, its word, tell.
//!
//! An anchor is an A before another symbol. Suffixes that agree up to their first anchor are a class: they have
//! consecutive rows, in the order of the suffixes at their anchors. A word without an anchor is a class of its own.

use std::sync::{LazyLock, Mutex};

use rayon::prelude::*;

use super::ties::NOTE_BITS;
use crate::seq::packed::split_planes;
use crate::sufsort::plan::Counts;
use crate::sufsort::text::Text;
use crate::support::lock;

/// Longer words leave fewer without an anchor, but their tables would not stay in a core's cache.
pub const SYMBOLS: u64 = 9;
pub const WORDS: usize = 1 << (2 * SYMBOLS);
const FIRST_SYMBOL: u64 = 1 << (2 * SYMBOLS - 2);
/// The bits of a word that follow an anchor at its start and the next symbol.
const AFTER_ANCHOR: u64 = 2 * SYMBOLS - 4;

/// The low bit of each symbol of a word that is an anchor.
#[inline(always)]
fn anchors(word: u64) -> u64 {
    let is_not_a = (word | word >> 1) & (WORDS as u64 / 3);
    !is_not_a & is_not_a << 2 & (WORDS as u64 - 1)
}

/// Whether a suffix starts at an anchor or has none in its word. About 28% of a human genome's do.
#[inline(always)]
pub fn must_be_sorted(word: u64) -> bool {
    anchors(word).wrapping_sub(1) >= FIRST_SYMBOL - 1
}

/// The same for the first 32 suffixes of 64 packed symbols, as a bit each from the lowest.
#[inline(always)]
pub fn sorted_among([first, second]: [u64; 2]) -> u32 {
    let symbols = u128::from(first) << 64 | u128::from(second);
    let is_not_a = symbols | symbols >> 1;
    let anchors = !is_not_a & is_not_a << 2;
    const _: () = assert!(SYMBOLS == 9);
    let in_word = [2, 4, 8].into_iter().fold(anchors, |near, shift| near | near << shift);
    (split_planes(((anchors | !in_word) >> 64) as u64).1 as u32).reverse_bits()
}

#[inline(always)]
fn word_of(key: u64) -> u64 {
    key >> (64 - 2 * SYMBOLS)
}

/// What a sorted suffix's word and the symbols before it matter for, in few enough bits to go with it through the sort.
/// Reading them from the text afterwards would miss the cache.
#[inline(always)]
pub fn note_on<const BITS: u64>(text: Text<BITS>, position: u64) -> u64 {
    let before = position.min(SYMBOLS - 1);
    let surroundings = text.window(position - before) >> (64 - 2 * (before + SYMBOLS));
    let is_anchor = anchors(surroundings % WORDS as u64) != 0;
    const _: () = assert!(2 * SYMBOLS + 3 <= NOTE_BITS as u64);
    (surroundings >> (u64::from(is_anchor) * AFTER_ANCHOR)) % (4 * WORDS as u64) * 2 + u64::from(is_anchor)
}

/// The symbols before a suffix and then its word, in the low bits, with zeros for those that its note leaves out.
#[inline(always)]
pub fn surroundings(note: u64) -> u64 {
    note >> 1 << ((note & 1) * AFTER_ANCHOR)
}

/// The number of each word's class. They ascend.
pub static CLASSES: LazyLock<Box<[u16; WORDS]>> = LazyLock::new(|| {
    let up_to_anchor = |word: u64| anchors(word).checked_ilog2().map_or((0, word), |bit| (bit, word >> bit));
    let mut class = 0;
    let number = |word: u64| {
        class += u16::from(word > 0 && up_to_anchor(word) != up_to_anchor(word - 1));
        class
    };
    (0..WORDS as u64).map(number).collect::<Box<[_]>>().try_into().expect("each word has one")
});

/// A text's suffixes, counted.
pub struct Census {
    pub by_class: Vec<u64>,
    /// Those that must be sorted.
    pub by_bucket: Counts,
}

impl Census {
    pub fn of(text: Text<2>) -> Census {
        const PART: u64 = 1 << 24;
        let totals = Mutex::new(vec![0; WORDS]);
        (0..text.length.div_ceil(PART)).into_par_iter().for_each(|part| {
            let mut counts = vec![0u32; WORDS];
            let end = text.length.min((part + 1) * PART);
            for first in (part * PART..end).step_by(16) {
                let key = text.window(first);
                (0..16.min(end - first)).for_each(|offset| counts[word_of(key << (2 * offset)) as usize] += 1);
            }
            lock(&totals).iter_mut().zip(counts).for_each(|(total, count)| *total += u64::from(count));
        });
        let mut by_class = vec![0; usize::from(CLASSES[WORDS - 1]) + 1];
        let mut by_slot = vec![0; Text::<2>::SLOTS];
        for (word, &count) in (0..).zip(lock(&totals).iter()) {
            by_class[usize::from(CLASSES[word as usize])] += count;
            by_slot[Text::<2>::bucket(word << (64 - 2 * SYMBOLS)) as usize] += count * u64::from(must_be_sorted(word));
        }
        Census { by_class, by_bucket: Text::<2>::listed(by_slot) }
    }
}
