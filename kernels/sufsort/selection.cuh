// Selects the suffixes of a block, and makes their first keys.
#pragma once
#include "sufsort/text.cuh"

constexpr u64 NO_SPLITTER = ~0ull;
// A thread block scans a tile of this many words. A set's suffixes are counted by tile, to be listed in order.
constexpr u32 TILE_WORDS = 4 * THREADS;

// The bucket of the suffix at `offset` in the word `first`.
template <class A>
INLINE u32 bucket_at(u64 first, u64 second, u32 offset) {
  u32 high = offset * A::BITS < 32 ? first >> 32 : first, low = offset * A::BITS < 32 ? first : second >> 32;
  return __funnelshift_l(low, high, offset * A::BITS % 32) >> (32 - A::BUCKET_SYMBOLS * A::BITS);
}

template <class A>
INLINE bool suffix_less(PackedText<A> text, Cover cover, u64 left, u64 right) {
  if (left == right) return false;
  Difference difference = text.first_difference(left, right, 0, cover.period());
  return difference.offset < cover.period() ? difference.less : cover.less(text.length, left, right);
}

// See `Selection` in src/sufsort/plan.rs.
struct Selection {
  u64 first_bucket, end_bucket;
  u64 lower, upper;
  u64 hash_limit;
  u64 sample_only;

  INLINE bool has_bucket(u32 bucket) const { return bucket - u32(first_bucket) < u32(end_bucket - first_bucket); }
  INLINE bool is_filtered() const { return (lower & upper & hash_limit) != ~0ull; }

  // Bit `offset` is set where the suffix at that offset in `word` is in one of the buckets.
  template <class A>
  INLINE u32 in_buckets(PackedText<A> text, u64 word) const {
    u64 start = word * text.PER_WORD;
    if (start >= text.sorted) return 0;
    u64 first = text.word(word), second = text.word(word + 1);
    u32 selected = 0;
#pragma unroll
    for (u32 offset = 0; offset < text.PER_WORD; offset++)
      if (has_bucket(bucket_at<A>(first, second, offset))) selected |= 1u << offset;
    return text.sorted - start < text.PER_WORD ? selected & ((1u << (text.sorted - start)) - 1) : selected;
  }

  template <class A>
  INLINE bool passes(PackedText<A> text, Cover cover, u64 position) const {
    return scramble(position) <= hash_limit && (lower == NO_SPLITTER || !suffix_less(text, cover, position, lower)) &&
           (upper == NO_SPLITTER || suffix_less(text, cover, position, upper));
  }
};

template <class A>
INLINE void start_item(PackedText<A> text, u64 position, u64 *key, u64 *item) {
  u64 preceding = position ? text.symbol(position - 1) : 0;
  *key = text.up_to_end(text.window(position));
  *item = with_depth<A>(preceding << POSITION_BITS | position, text.PER_WORD);
}
