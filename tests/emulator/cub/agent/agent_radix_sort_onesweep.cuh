// A plain equivalent of the agent of CUB's one-sweep radix sort: one thread scatters its block's tile.
#pragma once

namespace cub {

enum { RADIX_RANK_MATCH_EARLY_COUNTS_ANY, BLOCK_SCAN_RAKING_MEMOIZE, RADIX_SORT_STORE_DIRECT };

template <int THREADS, int ITEMS_OF_FOUR_BYTES, class Key, int, int, int, int, int BITS>
struct AgentRadixSortOnesweepPolicy {
  static constexpr int TILE_ITEMS = THREADS * (ITEMS_OF_FOUR_BYTES * 4 / sizeof(Key)), DIGITS = 1 << BITS;
};

namespace detail::radix_sort {

template <class Policy, bool DESCENDING, class Key, class Value, class Offset, class Count>
struct AgentRadixSortOnesweep {
  static_assert(!DESCENDING);
  static constexpr int TILE_ITEMS = Policy::TILE_ITEMS, DIGITS = Policy::DIGITS;
  struct TempStorage {};

  AgentRadixSortOnesweep(TempStorage &, int *look_back, int *tiles_taken, Offset *, const Offset *bins, Key *sorted_keys,
                         const Key *keys, Value *sorted_values, const Value *values, Count count, int first_bit, int bits) {
    if (threadIdx.x != 0) return;
    int tile = (*tiles_taken)++, *placed = look_back + tile * DIGITS;
    for (int digit = 0; tile > 0 && digit < DIGITS; digit++) placed[digit] += placed[digit - DIGITS];
    for (Count index = tile * TILE_ITEMS; index < min(count, (tile + 1) * TILE_ITEMS); index++) {
      unsigned digit = keys[index] >> first_bit & ((1u << bits) - 1);
      Offset place = bins[digit] + placed[digit]++;
      sorted_keys[place] = keys[index];
      sorted_values[place] = values[index];
    }
  }

  void Process() {}
};

}  // namespace detail::radix_sort
}  // namespace cub
