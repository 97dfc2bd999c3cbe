// Counting a string set, and super-blocks in GPU memory for a set of short strings that passes through in
// chunks. The host sides are src/sufsort/gpu/compact.rs and src/sufsort/gpu/stored.rs.
#include <cub/block/block_scan.cuh>

#include "sufsort/selection.cuh"

using Set = PackedText<DnaSet>;

// A 1 in each symbol of a word.
constexpr u64 EACH_CODE = 0x1111111111111111ull;

// Each packed word holds the two low bits of the codes of two words. N has the low bits of A, and comes out as A.
KERNEL expand_bases(const u64 *packed, u64 count, ulonglong2 *bases) {
  if (thread_index() >= count) return;
  auto expand = [](u64 bits) { return (bits & 3 * EACH_CODE) | (~(bits | bits >> 1) & EACH_CODE) << 2; };
  u64 bits = packed[thread_index()];
  bases[thread_index()] = {expand(bits), expand(bits >> 2)};
}

// Turns those As back into N. In `lists`, the corrections follow the strings' ends. Each has the number of a half word
// in its top 24 bits, and a bit for each N in its low 8.
KERNEL correct_bases(const u32 *lists, u64 strings, u64 count, u32 *halves) {
  if (thread_index() >= count) return;
  u32 correction = lists[strings + thread_index()], ambiguous = correction & 255;
  ambiguous = (ambiguous | ambiguous << 7) & 0x5555;
  halves[correction >> 8] |= ((ambiguous | ambiguous << 14) & u32(EACH_CODE)) << 2;
}

INLINE u64 reverse_complement(u64 bases) {
  u64 codes = 5 * EACH_CODE - bases;
  codes = __brevll(codes | (Set::end_markers(codes) >> 3) * 5);
  return (codes >> 3 & EACH_CODE) | (codes >> 1 & 2 * EACH_CODE) | (codes << 1 & 4 * EACH_CODE);
}

// A thread writes the strands of one string, with their end markers, into `chunk`, which is zero.
KERNEL restore_strings(const u64 *bases, const u32 *ends, u64 strings, u64 strands, u64 *chunk) {
  u32 string = thread_index();
  if (string >= strings) return;
  u32 start = string ? ends[string - 1] : 0, end = ends[string], place = u32(strands) * (start + string);
  Set joined{{bases}};
  u64 word = 0;
  // The first word and the last are shared with other strings.
  u32 first_word = place / 16;
  auto append = [&](u64 codes, u32 count) {
    u32 used = place % 16;
    word |= codes >> 4 * used;
    if (used + count >= 16) {
      if (place / 16 == first_word) atomicOr(&chunk[first_word], word);
      else chunk[place / 16] = word;
      word = codes << 1 << (63 - 4 * used);
    }
    place += count;
  };
  for (u32 from = start; from < end; from += 16) {
    u32 count = min(end - from, 16u);
    append(joined.window(from) & ~0ull << 4 * (16 - count), count);
  }
  append(0, 1);
  for (u32 left = strands == 2 ? end - start : 0, count; left; left -= count) {
    count = min(left, 16u);
    append(reverse_complement(joined.window(start + left - count)) << 4 * (16 - count), count);
  }
  if (word) atomicOr(&chunk[place / 16], word);
}

// The symbols from `position` up to the next end marker.
INLINE u32 distance_to_end(Set set, u64 position) {
  const u64 *word = set.words + position / 16;
  u64 ends = Set::end_markers(*word) & ~0ull >> position % 16 * 4;
  u32 passed = 0;
  for (; !ends; passed += 16) ends = Set::end_markers(*++word);
  return passed + __clzll(ends) / 4 - position % 16;
}

// A stored suffix starts a word with the symbol before it, and has zeros from its end marker on.
INLINE u32 stored_words(u32 distance) { return (distance + 17) / 16; }

// Counts by bucket the suffixes that start in a range of words and, unless `words` is null, the words that would
// store them. The host gives a block at most 2^27 suffixes, so the local sums cannot wrap.
KERNEL count_dna_set(TextView view, u64 first_word, u64 end_word, u64 *counts, u64 *words) {
  Set set{view};
  // Only the buckets with neither an N nor an end marker fit here.
  constexpr u32 COMMON = 1 << 12, ALL_A = 0x111111;
  __shared__ u32 local_counts[COMMON], local_words[COMMON];
  auto add = [=](u32 bucket, u64 count, u64 size) {
    u32 index = 0;
#pragma unroll
    for (u32 symbol = 0; symbol < 6; symbol++) index |= (bucket >> 4 * symbol & 7) << 3 * symbol;
    atomicAdd(&counts[index], count);
    if (words) atomicAdd(&words[index], size);
  };
  for (u32 index = threadIdx.x; index < COMMON; index += THREADS) local_counts[index] = local_words[index] = 0;
  __syncthreads();
  for (u64 word = first_word + thread_index(); word < end_word; word += thread_count()) {
    u64 first = set.words[word], second = set.words[word + 1];
    u32 distance = words ? distance_to_end(set, word * 16 + 16) : 0;
#pragma unroll
    for (int offset = 15; offset >= 0; offset--) {
      u32 bucket = bucket_at<DnaSet>(first, second, offset), bases = bucket - ALL_A;
      distance = bucket >> 20 ? distance + 1 : 0;
      if (word * 16 + offset >= set.length) continue;
      if (bases & 0xcccccc) {
        add(bucket, 1, stored_words(distance));
      } else {
        atomicAdd(&local_counts[(bases | bases >> 10) % COMMON], 1u);
        if (words) atomicAdd(&local_words[(bases | bases >> 10) % COMMON], stored_words(distance));
      }
    }
  }
  __syncthreads();
  for (u32 index = threadIdx.x; index < COMMON; index += THREADS)
    if (local_counts[index]) add(((index & 0x333) | (index & 0xccc) << 10) + ALL_A, local_counts[index], local_words[index]);
}

// Copies a chunk's suffixes in the selected buckets to `store`, in order. The word before the chunk is read too.
//
// With no store, it leaves each tile's words in `places`, for a prefix sum whose total goes to `used[1]`.
// `used[0]` holds the words of the chunks before, and `used[2]` gets those with this one's.
KERNEL store_suffixes(TextView view, Selection selection, u64 *places, u64 *used, u64 *store) {
  Set chunk{view};
  using Scan = cub::BlockScan<u32, THREADS>;
  __shared__ Scan::TempStorage storage;
  constexpr u32 EACH = TILE_WORDS / THREADS;
  u64 selected = 0, start = thread_index() * EACH * 16;
#pragma unroll
  for (u32 word = 0; word < EACH; word++) selected |= u64(selection.in_buckets(chunk, start / 16 + word)) << 16 * word;
  u32 own = 0, before, all;
  for (u64 rest = selected; rest; rest &= rest - 1) own += stored_words(distance_to_end(chunk, start + __ffsll(rest) - 1));
  Scan(storage).ExclusiveSum(own, before, all);
  if (!store) {
    if (threadIdx.x == 0) places[blockIdx.x] = all;
    return;
  }
  if (thread_index() == 0) used[2] = used[0] + used[1];
  if (selected) store += used[0] + places[blockIdx.x] + before;
  Set earlier{{chunk.words - 1}};
  for (; selected; selected &= selected - 1) {
    u64 position = start + __ffsll(selected) - 1 + 15;
    // An end marker before the suffix does not end it.
    u64 word = earlier.window(position), ends = Set::end_markers(word) << 4 >> 4;
    while (!ends) {
      *store++ = word;
      word = earlier.window(position += 16);
      ends = Set::end_markers(word);
    }
    *store++ = word & ~(~0ull >> __clzll(ends));
  }
}

// Collects stored suffixes as `collect_dna_set` does, but with a warp for each tile. A stored suffix starts after
// each word whose last symbol is zero.
KERNEL collect_stored(TextView view, Cover cover, Selection selection, u64 first_tile, u64 capacity, u64 *keys,
                      u64 *items, u64 *places) {
  Set store{view};
  constexpr u32 AT_ONCE = 8;
  u64 tile = first_tile + thread_index() / WARP, words = store.length / 16;
  if (tile * TILE_WORDS >= words) return;
  u64 place = places[tile];
  for (u64 first = tile * TILE_WORDS + lane(); first < (tile + 1) * TILE_WORDS; first += AT_ONCE * WARP) {
    u32 selected = 0;
#pragma unroll
    for (u32 step = 0; step < AT_ONCE; step++) {
      u64 word = min(first + step * WARP, words), previous = store.words[word - (word > 0)], own = store.words[word];
      selected |= u32(word < words && (word == 0 || previous % 16 == 0) && selection.has_bucket(own << 4 >> 40)) << step;
    }
#pragma unroll 1
    for (u32 step = 0; step < AT_ONCE; step++) {
      u64 position = (first + step * WARP) * 16 + 1;
      bool taken = selected >> step & 1 && (!selection.is_filtered() || selection.passes(store, cover, position));
      u32 votes = vote(taken);
      u64 index = place + lanes_before(votes);
      if (taken && index < capacity) start_item(store, position, &keys[index], &items[index]);
      place += __popc(votes);
    }
  }
  if (lane() == 0) places[tile] = place;
}
