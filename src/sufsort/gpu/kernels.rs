//! The kernels of the suffix sort.

use crate::gpu::{Pointer, kernel_module, shared_struct};
use crate::sufsort::cycle::Cut;
use crate::sufsort::plan::Selection;
use crate::sufsort::text::Text;

/// The keys that a warp regroups, and the words of text that a block scans.
pub const TILE: u64 = 512;
pub const TILE_WORDS: u64 = 1024;
pub const POSITION_BITS: u32 = 40;

pub fn position_of(item: u64) -> u64 {
    item & ((1 << POSITION_BITS) - 1)
}

shared_struct! {
    pub struct TextView<const BITS: u64> = "Text" {
        pub words: Pointer<u64>,
        pub length: u64,
        pub is_mirrored: u64,
    }

    #[derive(Default)]
    pub struct CoverView = "Cover" {
        pub anchors: Pointer<u32>,
        pub ordinals: Pointer<u32>,
        pub members: Pointer<u32>,
        pub ranks: Pointer<u32>,
        pub period_bits: u64,
        pub residues: u64,
        pub samples: u64,
        pub cuts: Pointer<Cut>,
        pub cut_count: u64,
    }

    /// The items that are still tied.
    #[derive(Default)]
    pub struct Ties = "Ties" {
        pub items: Pointer<u64>,
        pub rows: Pointer<u32>,
        pub groups: Pointer<u32>,
        pub group_starts: Pointer<u32>,
        pub count: u64,
    }

    pub struct Pivoting = "Pivoting" {
        pub limit: u64,
        pub ranked: u64,
        pub round: u64,
        pub tail: u64,
    }

    /// Two words that a kernel stores at once.
    #[repr(align(16))]
    pub struct WordPair = "ulonglong2" {
        first: u64 = x,
        second: u64 = y,
    }
}

impl<const BITS: u64> TextView<BITS> {
    pub fn whole(words: Pointer<u64>, length: u64) -> Self {
        TextView { words, length, is_mirrored: 0 }
    }

    /// For generic code that has found out which kind of text this is.
    pub fn known<const SAME: u64>(self) -> TextView<SAME> {
        assert_eq!(BITS, SAME);
        TextView { words: self.words, length: self.length, is_mirrored: self.is_mirrored }
    }

    pub fn tiles(self) -> u64 {
        self.length.div_ceil(TILE_WORDS * Text::<BITS>::PER_WORD)
    }
}

type Words = Pointer<u64>;

kernel_module! {
    pub mod suffixes = "sufsort/suffixes" {
        const "BUCKETS" = Text::<2>::SLOTS;
        const "TILE_WORDS" = TILE_WORDS;
        const "POSITION_BITS" = POSITION_BITS;
        const "NO_SPLITTER" = crate::sufsort::plan::NO_SPLITTER;
        fn count_buckets(text: TextView<2>, counts: Words);
        fn collect_text(
            text: TextView<2>, cover: CoverView, selection: Selection, capacity: u64, keys: Words, items: Words,
            total: Words,
        );
        fn collect_set(
            text: TextView<4>, cover: CoverView, selection: Selection, capacity: u64, keys: Words, items: Words,
            places: Words,
        );
        fn collect_slots(slots: TextView<4>, slot_symbols: u64, keys: Words, items: Words);
        fn emit_rows(
            order: Words, count: u64, first_sampled: u64, interval_bits: u64, symbol_bits: u64, symbols: Words,
            samples: Words, primary: Words,
        );
    }
}

kernel_module! {
    pub mod regroup = "sufsort/regroup" {
        const "TILE" = TILE;
        fn count_ties(keys: Words, count: u64, ending: u64, totals: Words);
        fn sum_totals(totals: Words, count: u64, grand_total: Words);
        fn separate_ties(
            keys: Words, items: Words, rows: Pointer<u32>, count: u64, ending: u64, totals: Words, order: Words,
            tied_items: Words, tied_rows: Pointer<u32>, tied_groups: Pointer<u32>, group_starts: Pointer<u32>,
        );
    }
}

kernel_module! {
    pub mod ties = "sufsort/ties" {
        const "BASE_CYCLE" = crate::seq::rand48::BASE_CYCLE;
        fn pivot_keys_text(
            text: TextView<2>, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: Words, items: Words,
            tallies: Words,
        );
        fn pivot_keys_set(
            text: TextView<4>, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: Words, items: Words,
            tallies: Words,
        );
        fn mark_significant_groups(ties: Ties, first_row: u64, interval: u64, significant: Pointer<u8>);
        fn significance_keys(ties: Ties, significant: Pointer<u8>, keys: Words, items: Words);
        fn doubling_keys(cover: CoverView, ties: Ties, stride: u64, rank_bits: u64, keys: Words, items: Words);
        fn rank_tied(cover: CoverView, ties: Ties);
        fn rank_settled(cover: CoverView, order: Words, rows: Pointer<u32>, count: u64);
    }
}

kernel_module! {
    pub mod sets = "sufsort/sets" {
        fn expand_bases(packed: Words, count: u64, bases: Pointer<WordPair>);
        fn correct_bases(lists: Pointer<u32>, strings: u64, count: u64, halves: Pointer<u32>);
        fn restore_strings(bases: Words, ends: Pointer<u32>, strings: u64, strands: u64, chunk: Words);
        fn count_set(set: TextView<4>, counts: Words, words: Words);
        fn store_suffixes(chunk: TextView<4>, selection: Selection, places: Words, used: Words, store: Words);
        fn collect_stored(
            store: TextView<4>, cover: CoverView, selection: Selection, capacity: u64, keys: Words, items: Words,
            places: Words,
        );
    }
}
