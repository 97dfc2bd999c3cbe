// Compares tied suffixes with pivots, in a text over any alphabet.
#pragma once
#include "sufsort/text.cuh"

// Tied suffixes, compacted by `separate_ties`.
struct Ties {
  const u64 *items;
  const u32 *rows;
  const u32 *groups;
  const u32 *group_starts;
  u64 count;
};

struct Pivoting {
  u64 limit;   // how far suffixes are compared: the period, or less where slots hold no more
  u64 ranked;  // the cover's ranks exist
  u64 round;   // seeds the choice of pivots
  u64 tail;    // how many symbols from the first difference on go into a key
  u64 first;   // the first tied suffix of this launch
};

// `first_difference` for the lanes that are `wanted`; all lanes must call it. The warp finishes long comparisons
// together, a word for each lane. Otherwise one suffix of an exact repeat would hold up its block for a whole period.
template <class A>
INLINE Difference compare(PackedText<A> text, Cover cover, bool wanted, u64 left, u64 right, u32 from, u32 limit) {
  // Each lane compares this many symbols alone. The warp reads ahead, and no padding follows slots or stored
  // suffixes, so those must end within it.
  constexpr u32 ALONE = A::HAS_END_MARKERS ? 512 : 256, STEP = PackedText<A>::PER_WORD;
  u32 reached = min(from + ALONE, limit);
  Difference own = wanted ? text.first_difference(left, right, from, reached) : Difference{limit};
  bool is_long = wanted && own.offset == reached && reached < limit;
  if (is_long) own.offset = reached = max(reached, u32(min(cover.shared_symbols(left, right), u64(limit))));
  for (u32 long_ones = vote(is_long && reached < limit); long_ones; long_ones &= long_ones - 1) {
    u32 owner = __ffs(long_ones) - 1, offset = __shfl_sync(ALL_LANES, reached, owner) + lane() * STEP;
    u64 ours = __shfl_sync(ALL_LANES, left, owner), theirs = __shfl_sync(ALL_LANES, right, owner);
    auto decides = [&] { return offset >= limit || text.first_difference(ours, theirs, offset, offset + STEP).offset < offset + STEP; };
    u32 deciding;
    while (!(deciding = vote(decides()))) offset += WARP * STEP;
    offset = __shfl_sync(ALL_LANES, offset, __ffs(deciding) - 1);
    if (lane() == owner) own = text.first_difference(left, right, offset, limit);
  }
  return own;
}

// Compares each tied suffix with a random pivot of its group. The key is the group, the side of the pivot with the
// length of the common prefix, and the next `tail` symbols. A suffix that equals the pivot up to the limit gets its
// side from the cover's ranks, or stays tied with the pivot if there are none yet.
//
// Counts the suffixes that had not been compared up to the limit in `tallies[0]`, and those of them that
// went to the cover in `tallies[1]`.
template <class A>
INLINE void pivot_keys(PackedText<A> text, Cover cover, Ties ties, Pivoting pivoting, u64 *keys, u64 *items, u64 *tallies) {
  u64 index = pivoting.first + thread_index();
  u32 limit = pivoting.limit, tail = pivoting.tail;
  bool shallow = false, deep = false;
  u64 item = 0, group = 0, pivot = 0;
  if (index < ties.count) {
    item = ties.items[index], group = ties.groups[index];
    u32 start = ties.group_starts[group], size = ties.group_starts[group + 1] - start;
    pivot = position_of(ties.items[start + __umul64hi(scramble(pivoting.round << 32 | start), size)]);
  }
  u64 position = position_of(item);
  bool is_compared = index < ties.count && (position != pivot || A::HAS_END_MARKERS);
  Difference difference = compare(text, cover, is_compared, position, pivot, depth_of<A>(item), limit);
  if (index < ties.count) {
    // A key whose last symbol is 0 has reached an end marker, so one that has not gets a 1 there.
    u64 side = limit + 1, symbols = 1, depth = limit;
    shallow = depth_of<A>(item) < limit;
    if (difference.offset < limit && difference.ended) {
      symbols = 0;
    } else if (difference.offset < limit) {
      u64 window = text.window(position + difference.offset);
      // What follows a slot belongs to another suffix, and must not look like an end marker.
      if (A::HAS_END_MARKERS && limit - difference.offset < text.PER_WORD)
        window |= text.LOW_BITS >> (limit - difference.offset) * A::BITS;
      side = difference.less ? difference.offset : 2 * limit + 2 - difference.offset;
      symbols = text.up_to_end(window) >> (64 - A::BITS * tail);
      depth = min(difference.offset + tail, limit);
    } else if (pivoting.ranked && position != pivot) {
      side = cover.less(text.length, position, pivot) ? limit : limit + 2;
      deep = true;
    }
    keys[index] = (group << (cover.period_bits + 2) | side) << A::BITS * tail | symbols;
    items[index] = with_depth<A>(item, depth);
  }
  u64 shallow_count = __syncthreads_count(shallow), deep_count = __syncthreads_count(shallow && deep);
  if (threadIdx.x == 0 && shallow_count) atomicAdd(&tallies[0], shallow_count);
  if (threadIdx.x == 0 && deep_count) atomicAdd(&tallies[1], deep_count);
}
