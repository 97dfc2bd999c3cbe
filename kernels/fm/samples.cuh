// The sampled suffix array.
#pragma once
#include "common.cuh"

// The position of each row that is a multiple of the interval, except row 0, as the .sa file stores them. They have 64
// bits if `wide` is set, and otherwise 32.
struct Samples {
  const u8 *values;
  u64 interval_bits;
  u64 wide;

  INLINE bool holds(u64 row) const { return (row & ((1ull << interval_bits) - 1)) == 0; }

  INLINE u64 position(u64 row, u64 text_length) const {
    if (row == 0) return text_length;
    u64 index = (row >> interval_bits) - 1;
    return wide ? reinterpret_cast<const u64 *>(values)[index] : reinterpret_cast<const u32 *>(values)[index];
  }
};
