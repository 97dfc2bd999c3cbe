// The lower bound D that prunes the search; see src/align/bounds.rs.
#pragma once
#include "align/types.cuh"
#include "fm/index.cuh"

// The interval of an exact match that starts again whenever it fails. `restarts` is D.
struct ExactMatch {
  u64 low, high;
  u32 restarts;

  INLINE void extend(const Ranks &ranks, u32 which, u32 symbol) {
    if (symbol < 4) {
      low = ranks.step(which, low, symbol);
      high = ranks.step(which, high, symbol);
    }
    if (symbol > 3 || low == high) *this = {0, ranks.index.rows, min(restarts + 1, 254u)};
  }
};

// One thread fills the `widths` of one root of a read.
INLINE void compute_bounds(const Ranks &ranks, const SearchRules &rules, u32 root, const u8 *bases, int length,
                           PackedWidth *widths) {
  int seed_start = length > rules.seed_length ? length - rules.seed_length : length;
  ExactMatch whole = {0, ranks.index.rows, 0}, seed = whole;
  for (int position = 0; position < length; position++) {
    u32 base = bases[length - 1 - position];
    u32 guide = (root + 1 == rules.roots ? complement(base) : base) << Guide::SYMBOL_SHIFT;
    whole.extend(ranks, root, root ? complement(base) : base);
    if (position >= seed_start) {
      ExactMatch before = seed;
      seed.extend(ranks, root, root ? complement(base) : base);
      if (position > seed_start) {
        guide |= (before.restarts + 1) << 16;
        if (seed.restarts == before.restarts && seed.high - seed.low == before.high - before.low)
          guide |= Guide::SEED_SAME_WIDTH;
      }
    }
    widths[position] = PackedWidth{u64(guide) << 32}.with(whole.high - whole.low, whole.restarts);
  }
}
