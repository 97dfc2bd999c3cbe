//! The kernels of the suffix sort and their arguments, which are explained in kernels/sufsort.

use crate::gpu::{Pointer, kernel_module, shared_struct};
#[cfg(test)]
use crate::sufsort::alphabet::{Alphabet, ByteSet, Bytes, Dna, DnaSet, Protein};
use crate::sufsort::gap_fills::GapFill;
use crate::sufsort::plan::Selection;
use crate::sufsort::weights::WeightLine;

/// The keys that a warp regroups.
pub const TILE: u64 = 512;
/// The words of text that a thread block scans.
pub const TILE_WORDS: u64 = 1024;
pub const POSITION_BITS: u32 = 40;

pub fn position_of(item: u64) -> u64 {
    item & ((1 << POSITION_BITS) - 1)
}

shared_struct! {
    pub struct TextView = "TextView" {
        pub words: Pointer<u64>,
        pub length: u64,
        pub sorted: u64,
        pub is_mirrored: u64,
    }

    #[derive(Default)]
    pub struct CoverView = "Cover" {
        pub meeting_residues: Pointer<u32>,
        pub ordinals: Pointer<u32>,
        pub members: Pointer<u32>,
        pub ranks: Pointer<u32>,
        pub period_bits: u64,
        pub residues: u64,
        pub samples: u64,
        pub gap_fills: Pointer<GapFill>,
        pub gap_fill_count: u64,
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
        pub first: u64,
    }

    pub struct MarksView = "Marks" {
        pub positions: Pointer<u64>,
        pub directory: Pointer<u32>,
        pub cell_bits: u64,
    }

    /// Two words that a kernel stores at once.
    #[repr(align(16))]
    pub struct WordPair = "ulonglong2" {
        first: u64 = x,
        second: u64 = y,
    }
}

impl TextView {
    pub fn whole(words: Pointer<u64>, length: u64) -> Self {
        TextView { words, length, sorted: length, is_mirrored: 0 }
    }
}

pub type WordPointer = Pointer<u64>;

kernel_module! {
    pub mod suffixes = "sufsort/suffixes" {
        const "Dna::BITS" = Dna::BITS;
        const "Dna::CODE_BITS" = Dna::CODE_BITS;
        const "Dna::BUCKET_SYMBOLS" = Dna::BUCKET_SYMBOLS;
        const "Dna::HAS_END_MARKERS" = u8::from(Dna::HAS_END_MARKERS);
        const "DnaSet::BITS" = DnaSet::BITS;
        const "DnaSet::CODE_BITS" = DnaSet::CODE_BITS;
        const "DnaSet::BUCKET_SYMBOLS" = DnaSet::BUCKET_SYMBOLS;
        const "DnaSet::HAS_END_MARKERS" = u8::from(DnaSet::HAS_END_MARKERS);
        const "TILE_WORDS" = TILE_WORDS;
        const "POSITION_BITS" = POSITION_BITS;
        const "NO_SPLITTER" = crate::sufsort::plan::NO_SPLITTER;
        fn count_dna(text: TextView, first_word: u64, end_word: u64, counts: WordPointer);
        fn collect_dna(
            text: TextView, cover: CoverView, selection: Selection, first_tile: u64, capacity: u64, keys: WordPointer,
            items: WordPointer, total: WordPointer,
        );
        fn collect_dna_set(
            text: TextView, cover: CoverView, selection: Selection, first_tile: u64, capacity: u64, keys: WordPointer,
            items: WordPointer, places: WordPointer,
        );
        fn collect_slots(slots: TextView, slot_symbols: u64, keys: WordPointer, items: WordPointer);
        fn emit_rows(
            order: WordPointer, count: u64, first_sampled: u64, interval_bits: u64, symbol_bits: u64, code_mask: u64,
            symbols: WordPointer, samples: WordPointer, primary: WordPointer,
        );
    }
}

kernel_module! {
    pub mod regroup = "sufsort/regroup" {
        const "TILE" = TILE;
        fn count_ties(keys: WordPointer, count: u64, last_symbol_mask: u64, totals: WordPointer);
        fn sum_totals(totals: WordPointer, count: u64, grand_total: WordPointer);
        fn separate_ties(
            keys: WordPointer, items: WordPointer, rows: Pointer<u32>, count: u64, last_symbol_mask: u64,
            totals: WordPointer, order: WordPointer, tied_items: WordPointer, tied_rows: Pointer<u32>,
            tied_groups: Pointer<u32>, group_starts: Pointer<u32>,
        );
    }
}

kernel_module! {
    pub mod ties = "sufsort/ties" {
        const "BASE_CYCLE" = crate::seq::rand48::BASE_CYCLE;
        fn pivot_keys_dna(
            text: TextView, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: WordPointer, items: WordPointer,
            tallies: WordPointer,
        );
        fn pivot_keys_dna_set(
            text: TextView, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: WordPointer, items: WordPointer,
            tallies: WordPointer,
        );
        fn mark_significant_groups(ties: Ties, first_row: u64, interval: u64, code_mask: u64, significant: Pointer<u8>);
        fn significance_keys(ties: Ties, significant: Pointer<u8>, keys: WordPointer, items: WordPointer);
        fn doubling_keys(
            cover: CoverView, ties: Ties, stride: u64, rank_bits: u64, keys: WordPointer, items: WordPointer,
        );
        fn rank_tied(cover: CoverView, ties: Ties);
        fn rank_settled(cover: CoverView, order: WordPointer, rows: Pointer<u32>, count: u64);
    }
}

kernel_module! {
    pub mod sets = "sufsort/sets" {
        fn expand_bases(packed: WordPointer, count: u64, bases: Pointer<WordPair>);
        fn correct_bases(lists: Pointer<u32>, strings: u64, count: u64, halves: Pointer<u32>);
        fn restore_strings(bases: WordPointer, ends: Pointer<u32>, strings: u64, strands: u64, chunk: WordPointer);
        fn count_dna_set(set: TextView, first_word: u64, end_word: u64, counts: WordPointer, words: WordPointer);
        fn store_suffixes(
            chunk: TextView, selection: Selection, places: WordPointer, used: WordPointer, store: WordPointer,
        );
        fn collect_stored(
            store: TextView, cover: CoverView, selection: Selection, first_tile: u64, capacity: u64, keys: WordPointer,
            items: WordPointer, places: WordPointer,
        );
    }
}

kernel_module! {
    pub mod bytes = "sufsort/bytes" {
        const "Protein::BITS" = Protein::BITS;
        const "Protein::CODE_BITS" = Protein::CODE_BITS;
        const "Protein::BUCKET_SYMBOLS" = Protein::BUCKET_SYMBOLS;
        const "Protein::HAS_END_MARKERS" = u8::from(Protein::HAS_END_MARKERS);
        const "Bytes::BITS" = Bytes::BITS;
        const "Bytes::CODE_BITS" = Bytes::CODE_BITS;
        const "Bytes::BUCKET_SYMBOLS" = Bytes::BUCKET_SYMBOLS;
        const "Bytes::HAS_END_MARKERS" = u8::from(Bytes::HAS_END_MARKERS);
        const "ByteSet::BITS" = ByteSet::BITS;
        const "ByteSet::CODE_BITS" = ByteSet::CODE_BITS;
        const "ByteSet::BUCKET_SYMBOLS" = ByteSet::BUCKET_SYMBOLS;
        const "ByteSet::HAS_END_MARKERS" = u8::from(ByteSet::HAS_END_MARKERS);
        fn collect_proteins(
            text: TextView, cover: CoverView, selection: Selection, first_tile: u64, capacity: u64, keys: WordPointer,
            items: WordPointer, places: WordPointer,
        );
        fn collect_bytes(
            text: TextView, cover: CoverView, selection: Selection, first_tile: u64, capacity: u64, keys: WordPointer,
            items: WordPointer, total: WordPointer,
        );
        fn collect_byte_set(
            text: TextView, cover: CoverView, selection: Selection, first_tile: u64, capacity: u64, keys: WordPointer,
            items: WordPointer, places: WordPointer,
        );
        fn pivot_keys_proteins(
            text: TextView, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: WordPointer, items: WordPointer,
            tallies: WordPointer,
        );
        fn pivot_keys_bytes(
            text: TextView, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: WordPointer, items: WordPointer,
            tallies: WordPointer,
        );
        fn pivot_keys_byte_set(
            text: TextView, cover: CoverView, ties: Ties, pivoting: Pivoting, keys: WordPointer, items: WordPointer,
            tallies: WordPointer,
        );
    }
}

kernel_module! {
    pub mod marks = "sufsort/marks" {
        fn keep_marked_groups(
            marks: MarksView, items: WordPointer, groups: Pointer<u32>, count: u64, significant: Pointer<u8>,
        );
        fn list_marked_rows(marks: MarksView, order: WordPointer, count: u64, marked: WordPointer, total: WordPointer);
    }
}

kernel_module! {
    pub mod weights = "sufsort/weights" {
        const "LINE_POSITIONS" = crate::sufsort::weights::LINE_POSITIONS;
        const "LISTED_WEIGHTS" = crate::sufsort::weights::LISTED_WEIGHTS;
        const "POSITION_BITS" = crate::sufsort::weights::POSITION_BITS;
        const "UNLISTED" = crate::sufsort::weights::UNLISTED;
        fn weigh_rows(
            lines: Pointer<WeightLine>, order: WordPointer, count: u64, weights: Pointer<u8>, unlisted: WordPointer,
            total: WordPointer,
        );
    }
}
