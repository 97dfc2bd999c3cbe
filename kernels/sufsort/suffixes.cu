// Blockwise suffix sorting of a text or a string set: count, collect and emit.
// The host side is src/sufsort/gpu/resident.rs; docs/sorting.md explains the scheme.
#include "sufsort/collect.cuh"

// Counts the suffixes that start in a range of words, for an alphabet whose buckets all fit in shared memory.
// The host gives a block fewer than 2^32 suffixes, so the local counts cannot wrap.
template <class A>
INLINE void count_buckets(PackedText<A> text, u64 first_word, u64 end_word, u64 *counts) {
  static_assert(A::CODE_BITS == A::BITS, "a bucket is used as its own index");
  constexpr u32 BUCKETS = 1 << A::BITS * A::BUCKET_SYMBOLS, PER_WORD = PackedText<A>::PER_WORD;
  __shared__ u32 local[BUCKETS];
  for (u32 bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS) local[bucket] = 0;
  __syncthreads();
  for (u64 word = first_word + thread_index(); word < end_word; word += thread_count()) {
    u64 first = text.word(word), second = text.word(word + 1);
    u32 suffixes = min(text.length - word * PER_WORD, u64(PER_WORD));
#pragma unroll
    for (u32 offset = 0; offset < PER_WORD; offset++)
      if (offset < suffixes) atomicAdd(&local[bucket_at<A>(first, second, offset)], 1u);
  }
  __syncthreads();
  for (u32 bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS)
    if (local[bucket]) atomicAdd(&counts[bucket], u64(local[bucket]));
}

// `DnaSet` has too many buckets for this, and is counted in sets.cu.
KERNEL count_dna(TextView text, u64 first_word, u64 end_word, u64 *counts) {
  count_buckets(PackedText<Dna>{text}, first_word, end_word, counts);
}

// Collects in any order, and counts every selected suffix in `total`.
KERNEL collect_dna(TextView text, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys, u64 *items,
                   u64 *total) {
  auto claim = [=](u64 count) { return atomicAdd(total, count); };
  collect(PackedText<Dna>{text}, cover, selection, u32(first_tile) + blockIdx.x, capacity, keys, items, claim);
}

// Collects in the order of the positions, which stable sorts then keep for equal strings.
// Each tile adds its count to its own word of `places`: first with no capacity, then after a prefix sum.
KERNEL collect_dna_set(TextView text, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys,
                       u64 *items, u64 *places) {
  u32 tile = u32(first_tile) + blockIdx.x;
  auto claim = [=](u64 count) { return (places[tile] += count) - count; };
  collect(PackedText<DnaSet>{text}, cover, selection, tile, capacity, keys, items, claim);
}

// Starts a block whose suffixes the host has copied into slots, each after its preceding symbol.
KERNEL collect_slots(TextView view, u64 slot_symbols, u64 *keys, u64 *items) {
  PackedText<DnaSet> slots{view};
  u64 slot = thread_index();
  if (slot * slot_symbols < slots.length) start_item(slots, slot * slot_symbols + 1, &keys[slot], &items[slot]);
}

// Packs the preceding symbols, copies every sampled row's position, and notes the primary row.
// `first_sampled` counts from the start of `order`.
KERNEL emit_rows(const u64 *order, u64 count, u64 first_sampled, u64 interval_bits, u64 symbol_bits, u64 code_mask,
                 u64 *symbols, u64 *samples, u64 *primary) {
  u64 row = thread_index(), word = 0;
  u32 per_word = 64 / u32(symbol_bits), place = lane() & (per_word - 1);
  if (row < count) {
    u64 item = order[row], past = row - first_sampled;
    word = u64(preceding_symbol_of(item, code_mask)) << (64 - symbol_bits * (place + 1));
    if (position_of(item) == 0) *primary = row;
    if (row >= first_sampled && past >> interval_bits << interval_bits == past)
      samples[past >> interval_bits] = position_of(item);
  }
  for (u32 distance = 1; distance < per_word; distance *= 2) word |= __shfl_xor_sync(ALL_LANES, word, distance);
  if (place == 0 && row < count) symbols[row * symbol_bits / 64] = word;
}
