// Packed DNA, and comparison of its suffixes through the difference cover.
#pragma once
#include "common.cuh"

// 32 symbols a word, the first in the top bits, followed by at least one period of zeros.
struct Text {
  const u64 *words;
  u64 length;

  INLINE u64 window(u64 position) const {
    const u64 *word = words + position / 32;
    u32 shift = position % 32 * 2;
    return word[0] << shift | word[1] >> 1 >> (63 - shift);
  }

  INLINE u32 symbol(u64 position) const {
    return words[position / 32] >> (62 - position % 32 * 2) & 3;
  }
};

// The first difference between two suffixes.
struct Difference {
  u32 offset;  // `limit` where there is none before it
  bool less;
};

INLINE Difference first_difference(Text text, u64 left, u64 right, u32 from, u32 limit) {
  for (u32 offset = from; offset < limit; offset += 32) {
    u64 ours = text.window(left + offset), theirs = text.window(right + offset);
    if (ours != theirs) return {min(offset + __clzll(ours ^ theirs) / 2, limit), ours < theirs};
  }
  return {limit, false};
}

// See src/sufsort/cover.rs.
struct Cover {
  const u32 *anchors;
  const u32 *ordinals;
  const u32 *members;
  u32 *ranks;
  u64 period_bits;
  u64 residues;
  u64 samples;

  INLINE u32 period() const { return 1u << period_bits; }

  INLINE u64 sample_index(u64 position) const {
    return (position >> period_bits) * residues + ordinals[position & (period() - 1)];
  }

  // Orders two different suffixes whose first period of symbols is equal.
  INLINE bool less(Text text, u64 left, u64 right) const {
    u64 offset = (anchors[(right - left) & (period() - 1)] - left) & (period() - 1);
    if (max(left, right) + offset >= text.length) return left > right;
    return ranks[sample_index(left + offset)] < ranks[sample_index(right + offset)];
  }
};

// A suffix while it is sorted: its position, the symbol before it, and how many symbols it is known
// to share with its group.
constexpr u32 POSITION_BITS = 40;
constexpr u32 DEPTH_SHIFT = POSITION_BITS + 2;

INLINE u64 position_of(u64 item) { return item & ((1ull << POSITION_BITS) - 1); }
INLINE u32 preceding_symbol_of(u64 item) { return item >> POSITION_BITS & 3; }
INLINE u32 depth_of(u64 item) { return item >> DEPTH_SHIFT; }
INLINE u64 with_depth(u64 item, u64 depth) {
  return (item & ((1ull << DEPTH_SHIFT) - 1)) | depth << DEPTH_SHIFT;
}
