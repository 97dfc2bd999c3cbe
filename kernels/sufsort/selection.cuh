// Which suffixes a block holds, and how they enter it.
#pragma once
#include "sufsort/text.cuh"

constexpr u64 NO_SPLITTER = ~0ull;
// A set is scanned in tiles of this many words, so that its suffixes can be listed in order.
constexpr u32 TILE_WORDS = 4 * THREADS;

// The bucket, of six symbols, of the suffix at `offset` in the word `first`.
template <u32 BITS>
INLINE u32 bucket_at(u64 first, u64 second, u32 offset) {
  u32 high = offset * BITS < 32 ? first >> 32 : first, low = offset * BITS < 32 ? first : second >> 32;
  return __funnelshift_l(low, high, offset * BITS % 32) >> (32 - 6 * BITS);
}

template <u32 BITS>
INLINE bool suffix_less(Text<BITS> text, Cover cover, u64 left, u64 right) {
  if (left == right) return false;
  Difference difference = text.first_difference(left, right, 0, cover.period());
  return difference.offset < cover.period() ? difference.less : cover.less(text.length, left, right);
}

// See `Selection` in src/sufsort/plan.rs.
struct Selection {
  u64 first_bucket, end_bucket;
  u64 lower, upper;
  u64 keep;
  u64 sample_only;

  INLINE bool has_bucket(u32 bucket) const { return bucket - u32(first_bucket) < u32(end_bucket - first_bucket); }
  INLINE bool is_filtered() const { return (lower & upper & keep) != ~0ull; }

  // Bit `offset` is set where the suffix at that offset in `word` is in one of the buckets.
  template <u32 BITS>
  INLINE u32 in_buckets(Text<BITS> text, u64 word) const {
    u64 start = word * text.PER_WORD;
    if (start >= text.length) return 0;
    u64 first = text.word(word), second = text.word(word + 1);
    u32 selected = 0;
#pragma unroll
    for (u32 offset = 0; offset < text.PER_WORD; offset++)
      if (has_bucket(bucket_at<BITS>(first, second, offset))) selected |= 1u << offset;
    return text.length - start < text.PER_WORD ? selected & ((1u << (text.length - start)) - 1) : selected;
  }

  template <u32 BITS>
  INLINE bool passes(Text<BITS> text, Cover cover, u64 position) const {
    return scramble(position) <= keep && (lower == NO_SPLITTER || !suffix_less(text, cover, position, lower)) &&
           (upper == NO_SPLITTER || suffix_less(text, cover, position, upper));
  }
};

template <u32 BITS>
INLINE void start_item(Text<BITS> text, u64 position, u64 *key, u64 *item) {
  u64 preceding = position ? text.symbol(position - 1) : 0;
  *key = text.cut(text.window(position));
  *item = with_depth(preceding << POSITION_BITS | position, text.PER_WORD);
}
