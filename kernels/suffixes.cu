// Blockwise suffix sorting of one text: count, collect, the keys that break ties, and emit.
// The host side is src/sufsort/gpu.rs; docs/design.md explains the scheme.
#include <cub/block/block_scan.cuh>

#include "text.cuh"

constexpr u32 BUCKET_BITS = 12;
constexpr u32 BUCKETS = 1 << BUCKET_BITS;
constexpr u64 NO_SPLITTER = ~0ull;

// The bucket of the suffix at `offset` in the word `first`.
INLINE u32 bucket_at(u64 first, u64 second, u32 offset) {
  u32 high = offset < 16 ? first >> 32 : first, low = offset < 16 ? first : second >> 32;
  return __funnelshift_l(low, high, offset % 16 * 2) >> (32 - BUCKET_BITS);
}

// The host gives a block fewer than 2^32 suffixes, so the local counts cannot wrap.
KERNEL count_buckets(Text text, u64 *counts) {
  __shared__ u32 local[BUCKETS];
  for (u32 bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS) local[bucket] = 0;
  __syncthreads();
  for (u64 word = thread_index(); word * 32 < text.length; word += thread_count()) {
    u64 first = text.words[word], second = text.words[word + 1];
    u32 suffixes = min(text.length - word * 32, 32ull);
#pragma unroll
    for (u32 offset = 0; offset < 32; offset++)
      if (offset < suffixes) atomicAdd(&local[bucket_at(first, second, offset)], 1u);
  }
  __syncthreads();
  for (u32 bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS)
    if (local[bucket]) atomicAdd(&counts[bucket], u64(local[bucket]));
}

// See `Selection` in src/sufsort/plan.rs.
struct Selection {
  u64 first_bucket, end_bucket;
  u64 lower, upper;
  u64 keep;
  u64 sample_only;
};

INLINE bool suffix_less(Text text, Cover cover, u64 left, u64 right) {
  if (left == right) return false;
  Difference difference = first_difference(text, left, right, 0, cover.period());
  return difference.offset < cover.period() ? difference.less : cover.less(text, left, right);
}

// Bit `offset` is set where the suffix at that offset in `word` is selected.
INLINE u32 selected_in_word(Text text, Cover cover, Selection selection, u64 word) {
  if (word * 32 >= text.length) return 0;
  u64 first = text.words[word], second = text.words[word + 1];
  u32 selected = 0, first_bucket = selection.first_bucket, span = selection.end_bucket - first_bucket;
#pragma unroll
  for (u32 offset = 0; offset < 32; offset++)
    if (bucket_at(first, second, offset) - first_bucket < span) selected |= 1u << offset;
  if (text.length - word * 32 < 32) selected &= (1u << (text.length - word * 32)) - 1;
  if (selection.sample_only) selected &= cover.members[word & (cover.period() / 32 - 1)];
  if ((selection.lower & selection.upper & selection.keep) == ~0ull) return selected;
  for (u32 rest = selected; rest; rest &= rest - 1) {
    u32 offset = __ffs(rest) - 1;
    u64 position = word * 32 + offset;
    if (scramble(position) > selection.keep ||
        (selection.lower != NO_SPLITTER && suffix_less(text, cover, position, selection.lower)) ||
        (selection.upper != NO_SPLITTER && !suffix_less(text, cover, position, selection.upper)))
      selected ^= 1u << offset;
  }
  return selected;
}

// Counts every selected suffix in `total`, and stores those that fit. A thread takes four words.
KERNEL collect_suffixes(Text text, Cover cover, Selection selection, u64 capacity, u64 *keys,
                        u64 *items, u64 *total) {
  constexpr u32 EACH = 4;
  using Scan = cub::BlockScan<u32, THREADS>;
  __shared__ Scan::TempStorage storage;
  __shared__ u64 start;
  // Offsets are gathered here first, so that neighbouring threads write neighbouring items.
  __shared__ u16 offsets[THREADS * 32];

  u64 first_word = u64(blockIdx.x) * THREADS * EACH;
  for (u32 part = 0; part < EACH; part++, first_word += THREADS) {
    u32 selected = selected_in_word(text, cover, selection, first_word + threadIdx.x), place, count;
    Scan(storage).ExclusiveSum(__popc(selected), place, count);
    if (threadIdx.x == 0 && count) start = atomicAdd(total, u64(count));
    for (; selected; selected &= selected - 1) offsets[place++] = threadIdx.x * 32 + __ffs(selected) - 1;
    __syncthreads();
    for (u32 index = threadIdx.x; index < count && start + index < capacity; index += THREADS) {
      u64 position = first_word * 32 + offsets[index];
      u64 preceding = position ? text.symbol(position - 1) : 0;
      keys[start + index] = text.window(position);
      items[start + index] = with_depth(preceding << POSITION_BITS | position, 32);
    }
    __syncthreads();
  }
}

// Tied suffixes, compacted by `separate_ties`.
struct Ties {
  const u64 *items;
  const u32 *rows;
  const u32 *groups;
  const u32 *group_starts;
  u64 count;
};

// Keys a tied suffix by its group, by where and on which side it leaves a pivot of the group, and by
// the next `tail` symbols from there. With `ranked`, the cover decides the side of those that do not
// leave the pivot within a period; without, they stay tied with it.
//
// Counts the suffixes that had not been compared for a whole period in `tallies[0]`, and those of
// them that went to the cover in `tallies[1]`.
KERNEL pivot_keys(Text text, Cover cover, Ties ties, u64 ranked, u64 round, u64 tail, u64 *keys,
                  u64 *items, u64 *tallies) {
  u64 index = thread_index();
  u32 period = cover.period();
  bool shallow = false, deep = false;
  if (index < ties.count) {
    u64 item = ties.items[index], group = ties.groups[index], position = position_of(item);
    u32 start = ties.group_starts[group], size = ties.group_starts[group + 1] - start;
    u64 pivot = position_of(ties.items[start + __umul64hi(scramble(round << 32 | start), size)]);
    u64 side = period + 1, symbols = 0, depth = period;
    shallow = depth_of(item) < period;
    if (position != pivot) {
      Difference difference = first_difference(text, position, pivot, depth_of(item), period);
      if (difference.offset < period) {
        side = difference.less ? difference.offset : 2 * period + 2 - difference.offset;
        symbols = text.window(position + difference.offset) >> (64 - 2 * tail);
        depth = min(difference.offset + u32(tail), period);
      } else if (ranked) {
        side = cover.less(text, position, pivot) ? period : period + 2;
        deep = true;
      }
    }
    keys[index] = (group << (cover.period_bits + 2) | side) << 2 * tail | symbols;
    items[index] = with_depth(item, depth);
  }
  u64 shallow_count = __syncthreads_count(shallow), deep_count = __syncthreads_count(shallow && deep);
  if (threadIdx.x == 0 && shallow_count) atomicAdd(&tallies[0], shallow_count);
  if (threadIdx.x == 0 && deep_count) atomicAdd(&tallies[1], deep_count);
}

// The order within a group shows in the output only if its members follow different symbols, or if it
// holds the primary row or a sampled one. `first_row` is the block's.
KERNEL mark_telling_groups(Ties ties, u64 first_row, u64 interval, u8 *telling) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u64 item = ties.items[index], group = ties.groups[index];
  bool mixed = index > 0 && ties.groups[index - 1] == group &&
               preceding_symbol_of(ties.items[index - 1]) != preceding_symbol_of(item);
  if (mixed || position_of(item) == 0 || ((first_row + ties.rows[index]) & (interval - 1)) == 0) telling[group] = 1;
}

// Keys, already in order, that keep the telling groups tied and settle the others as they stand.
KERNEL telling_keys(Ties ties, const u8 *telling, u64 *keys, u64 *items) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u32 group = ties.groups[index];
  keys[index] = telling[group] ? ties.group_starts[group] : index;
  items[index] = ties.items[index];
}

// Prefix doubling: keys a tied sample by the rank of the sample `stride` places later. Those that
// run off the end come first, the shortest first.
KERNEL doubling_keys(Cover cover, Ties ties, u64 stride, u64 rank_bits, u64 *keys, u64 *items) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u64 item = ties.items[index], sample = cover.sample_index(position_of(item));
  u64 next = sample + stride < cover.samples ? cover.samples + cover.ranks[sample + stride]
                                             : cover.samples - 1 - sample;
  keys[index] = u64(ties.groups[index]) << rank_bits | next;
  items[index] = item;
}

// A tied sample's rank is the first row of its group.
KERNEL rank_tied(Cover cover, Ties ties) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u32 row = ties.rows[ties.group_starts[ties.groups[index]]];
  cover.ranks[cover.sample_index(position_of(ties.items[index]))] = row;
}

// Ranks the samples in `rows` (null: all rows) that have reached their place. The rest hold all ones.
KERNEL rank_settled(Cover cover, const u64 *order, const u32 *rows, u64 count) {
  u64 index = thread_index();
  if (index >= count) return;
  u32 row = rows ? rows[index] : u32(index);
  if (order[row] != ~0ull) cover.ranks[cover.sample_index(position_of(order[row]))] = row;
}

// Packs the preceding symbols, copies every sampled row's position, and notes the primary row.
// `first_sampled` counts from the start of `order`.
KERNEL emit_rows(const u64 *order, u64 count, u64 first_sampled, u64 interval_bits, u64 *symbols,
                 u64 *samples, u64 *primary) {
  u64 row = thread_index(), word = 0;
  if (row < count) {
    u64 item = order[row], past = row - first_sampled;
    word = u64(preceding_symbol_of(item)) << (62 - 2 * lane());
    if (position_of(item) == 0) *primary = row;
    if (row >= first_sampled && past >> interval_bits << interval_bits == past)
      samples[past >> interval_bits] = position_of(item);
  }
  for (u32 distance = 1; distance < WARP; distance *= 2) word |= __shfl_xor_sync(ALL_LANES, word, distance);
  if (lane() == 0 && row < count) symbols[row / 32] = word;
}
