// Collects the suffixes of a block from a text over any alphabet.
#pragma once
#include <cub/block/block_scan.cuh>

#include "sufsort/selection.cuh"

// Bit `offset` is set where the suffix at that offset in `word` is selected.
template <class A>
INLINE u32 selected_in_word(PackedText<A> text, Cover cover, Selection selection, u64 word) {
  u64 start = word * text.PER_WORD;
  u32 selected = selection.in_buckets(text, word);
  if (selection.sample_only) selected &= cover.members[(start & (cover.period() - 1)) / 32] >> start % 32;
  if (!selection.is_filtered()) return selected;
  for (u32 rest = selected; rest; rest &= rest - 1)
    if (!selection.passes(text, cover, start + __ffs(rest) - 1)) selected ^= rest & -rest;
  return selected;
}

// Stores the selected suffixes of a tile, as far as they fit. One thread calls `claim(count)`, which gives their place.
template <class A, class Claim>
INLINE void collect(PackedText<A> text, Cover cover, Selection selection, u64 tile, u64 capacity, u64 *keys,
                    u64 *items, Claim claim) {
  using Scan = cub::BlockScan<u32, THREADS>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ u64 start;
  // Offsets are gathered here first, so that neighbouring threads write neighbouring items.
  __shared__ u16 offsets[THREADS * PackedText<A>::PER_WORD];

  for (u32 part = 0; part < TILE_WORDS; part += THREADS) {
    u64 first_word = tile * TILE_WORDS + part;
    u32 selected = selected_in_word(text, cover, selection, first_word + threadIdx.x), place, count;
    Scan(storage).ExclusiveSum(__popc(selected), place, count);
    if (threadIdx.x == 0 && count) start = claim(count);
    for (; selected; selected &= selected - 1) offsets[place++] = threadIdx.x * text.PER_WORD + __ffs(selected) - 1;
    __syncthreads();
    for (u32 index = threadIdx.x; index < count && start + index < capacity; index += THREADS)
      start_item(text, first_word * text.PER_WORD + offsets[index], &keys[start + index], &items[start + index]);
    __syncthreads();
  }
}
