// The samples of a suffix array.
#pragma once
#include "common.cuh"

// The positions of rows 1, 2, ... times the interval, as the .sa file stores them.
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
