// The alphabets of one or two bytes a symbol, and their kernels, which are those of suffixes.cu and ties.cu.
// Their tables of buckets do not fit in shared memory, so the host counts them.
#include "sufsort/collect.cuh"
#include "sufsort/pivots.cuh"

struct Protein {
  static constexpr u32 BITS = 8, CODE_BITS = 5, BUCKET_SYMBOLS = 3;
  static constexpr bool HAS_END_MARKERS = true, CAN_BE_MIRRORED = false;
};

struct Bytes {
  static constexpr u32 BITS = 8, CODE_BITS = 8, BUCKET_SYMBOLS = 2;
  static constexpr bool HAS_END_MARKERS = false, CAN_BE_MIRRORED = false;
};

struct ByteSet {
  static constexpr u32 BITS = 16, CODE_BITS = 9, BUCKET_SYMBOLS = 1;
  static constexpr bool HAS_END_MARKERS = true, CAN_BE_MIRRORED = false;
};

// A text is collected as by `collect_dna`, and a set as by `collect_dna_set`.
template <class A>
INLINE void collect_tile(PackedText<A> text, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys,
                         u64 *items, u64 *counts) {
  u64 tile = first_tile + blockIdx.x;
  auto claim = [=](u64 count) { return A::HAS_END_MARKERS ? (counts[tile] += count) - count : atomicAdd(counts, count); };
  collect(text, cover, selection, tile, capacity, keys, items, claim);
}

KERNEL collect_proteins(TextView text, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys,
                        u64 *items, u64 *places) {
  collect_tile(PackedText<Protein>{text}, cover, selection, first_tile, capacity, keys, items, places);
}

KERNEL collect_bytes(TextView text, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys,
                     u64 *items, u64 *total) {
  collect_tile(PackedText<Bytes>{text}, cover, selection, first_tile, capacity, keys, items, total);
}

KERNEL collect_byte_set(TextView text, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys,
                        u64 *items, u64 *places) {
  collect_tile(PackedText<ByteSet>{text}, cover, selection, first_tile, capacity, keys, items, places);
}

KERNEL pivot_keys_proteins(TextView text, Cover cover, Ties ties, Pivoting pivoting, u64 *keys, u64 *items, u64 *tallies) {
  pivot_keys(PackedText<Protein>{text}, cover, ties, pivoting, keys, items, tallies);
}

KERNEL pivot_keys_bytes(TextView text, Cover cover, Ties ties, Pivoting pivoting, u64 *keys, u64 *items, u64 *tallies) {
  pivot_keys(PackedText<Bytes>{text}, cover, ties, pivoting, keys, items, tallies);
}

KERNEL pivot_keys_byte_set(TextView text, Cover cover, Ties ties, Pivoting pivoting, u64 *keys, u64 *items, u64 *tallies) {
  pivot_keys(PackedText<ByteSet>{text}, cover, ties, pivoting, keys, items, tallies);
}
