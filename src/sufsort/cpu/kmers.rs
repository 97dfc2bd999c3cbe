//! Decides from a suffix's first nine bases whether it must be sorted, or whether its row can be induced.
//!
//! An anchor is an A before another base. Suffixes that agree up to their first anchor form a class: they have
//! consecutive rows, in the order of the suffixes at their anchors. A k-mer without an anchor is a class of its own.

use std::sync::{LazyLock, Mutex};

use rayon::prelude::*;

use super::item::CONTEXT_BITS;
use crate::seq::packed::{split_planes, window};
use crate::sufsort::alphabet::{Alphabet, Dna};
use crate::sufsort::plan::BucketCounts;
use crate::sufsort::scan::list_buckets;
use crate::sufsort::text::PackedText;
use crate::support::lock;

/// Longer k-mers leave fewer without an anchor, but their tables would not stay in a core's cache.
pub const K: u64 = 9;
pub const KMERS: usize = 1 << (2 * K);
const FIRST_SYMBOL: u64 = 1 << (2 * K - 2);
/// The bits of a k-mer that follow an anchor at its start and the next symbol.
const AFTER_ANCHOR: u64 = 2 * K - 4;

/// The low bit of each symbol of a k-mer that is an anchor.
#[inline(always)]
fn anchors(kmer: u64) -> u64 {
    let is_not_a = (kmer | kmer >> 1) & (KMERS as u64 / 3);
    !is_not_a & is_not_a << 2 & (KMERS as u64 - 1)
}

/// Whether a suffix starts at an anchor or has none in its k-mer. About 28% of a human genome's do.
#[inline(always)]
pub fn must_be_sorted(kmer: u64) -> bool {
    anchors(kmer).wrapping_sub(1) >= FIRST_SYMBOL - 1
}

/// The same for the first 32 suffixes of 64 packed symbols, as a bit each from the lowest.
#[inline(always)]
pub fn sorted_among([first, second]: [u64; 2]) -> u32 {
    let symbols = u128::from(first) << 64 | u128::from(second);
    let is_not_a = symbols | symbols >> 1;
    let anchors = !is_not_a & is_not_a << 2;
    const _: () = assert!(K == 9);
    let in_kmer = [2, 4, 8].into_iter().fold(anchors, |near, shift| near | near << shift);
    (split_planes(((anchors | !in_kmer) >> 64) as u64).1 as u32).reverse_bits()
}

#[inline(always)]
fn kmer_of(key: u64) -> u64 {
    key >> (64 - 2 * K)
}

/// The bases around a sorted suffix that induction needs, in few enough bits to travel with it through the sort. Reading
/// them from the text afterwards would miss the cache. After an anchor the rest of the k-mer is irrelevant, so earlier
/// bases take its place. The lowest bit says whether the suffix starts at an anchor.
#[inline(always)]
pub fn context_of(words: &[u64], position: u64) -> u64 {
    let before = position.min(K - 1);
    let surroundings = window(words, position - before) >> (64 - 2 * (before + K));
    let is_anchor = anchors(surroundings % KMERS as u64) != 0;
    const _: () = assert!(2 * K + 3 <= CONTEXT_BITS);
    (surroundings >> (u64::from(is_anchor) * AFTER_ANCHOR)) % (4 * KMERS as u64) * 2 + u64::from(is_anchor)
}

/// The symbols before a suffix and then its k-mer, in the low bits, with zeros for those that its context leaves out.
#[inline(always)]
pub fn surroundings(context: u64) -> u64 {
    context >> 1 << ((context & 1) * AFTER_ANCHOR)
}

/// The number of each k-mer's class. The numbers ascend with the k-mers.
pub static CLASSES: LazyLock<Box<[u16; KMERS]>> = LazyLock::new(|| {
    let up_to_anchor = |kmer: u64| anchors(kmer).checked_ilog2().map_or((0, kmer), |bit| (bit, kmer >> bit));
    let mut class = 0;
    let number = |kmer: u64| {
        class += u16::from(kmer > 0 && up_to_anchor(kmer) != up_to_anchor(kmer - 1));
        class
    };
    (0..KMERS as u64).map(number).collect::<Box<[_]>>().try_into().expect("each k-mer has one")
});

pub fn class_count() -> usize {
    usize::from(CLASSES[KMERS - 1]) + 1
}

/// How many suffixes of a text each class and each bucket has.
pub struct KmerCounts {
    pub by_class: Vec<u64>,
    /// Only the suffixes that must be sorted.
    pub by_bucket: BucketCounts,
}

impl KmerCounts {
    /// The memory of `of` and of `CLASSES`: a table of counts for each thread, their totals, and the classes.
    pub fn bytes() -> u64 {
        (KMERS * (rayon::current_num_threads() * size_of::<u32>() + size_of::<u64>() + size_of::<u16>())) as u64
    }

    pub fn of(text: PackedText<Dna>) -> KmerCounts {
        const PART: u64 = 1 << 24;
        let totals = Mutex::new(vec![0; KMERS]);
        (0..text.length.div_ceil(PART)).into_par_iter().for_each(|part| {
            let mut counts = vec![0u32; KMERS];
            let end = text.length.min((part + 1) * PART);
            for first in (part * PART..end).step_by(16) {
                let key = text.window(first);
                (0..16.min(end - first)).for_each(|offset| counts[kmer_of(key << (2 * offset)) as usize] += 1);
            }
            lock(&totals).iter_mut().zip(counts).for_each(|(total, count)| *total += u64::from(count));
        });
        let mut by_class = vec![0; class_count()];
        let mut by_bucket = vec![0; Dna::TABLE_SIZE];
        for (kmer, &count) in (0..).zip(lock(&totals).iter()) {
            by_class[usize::from(CLASSES[kmer as usize])] += count;
            by_bucket[Dna::bucket(kmer << (64 - 2 * K)) as usize] += count * u64::from(must_be_sorted(kmer));
        }
        KmerCounts { by_class, by_bucket: list_buckets::<Dna>(by_bucket) }
    }
}
