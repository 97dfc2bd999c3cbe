// The walks of a merge and of sampling. src/set/walks.rs has the CPU's twins, and src/set/gpu.rs the host side.
#include "set/rank.cuh"

struct Landmarks {
  u64 strings, bits;

  INLINE bool holds(u64 row) const { return row >= strings && ((row - strings) & ((1ull << bits) - 1)) == 0; }
  INLINE u64 number(u64 row) const { return (row - strings) >> bits; }
};

struct SeekingWalk {
  u64 row, low, high, steps;
};

struct PlacingWalk {
  u64 row, rank, limit, steps;
};

struct SamplingWalk {
  u64 row, number, steps;
};

struct SamplingRule {
  Landmarks landmarks, sampled;
  u64 number_bits;
};

// src/set/gaps.rs has the code that a window holds.
struct GapBounds {
  u64 low_bits, first_bit, bits, first_row, rows;

  INLINE void record(u64 *words, u64 row, u64 rank) const {
    u64 high = (rank >> low_bits) + row - first_bit, index = row - first_row;
    if (high >= bits || index >= rows) return;
    atomicOr(&words[high / 64], 1ull << (high % 64));
    u64 low = bits + index * low_bits, kept = rank & ((1ull << low_bits) - 1);
    if (kept != 0) atomicOr(&words[low / 64], kept << (low % 64));
  }
};

// Calls `step` on each walk until it returns false. A thread starts its next walk inside the same loop, because the
// walks' lengths vary widely.
template <typename Walk, typename Step> INLINE void for_each_walk(Walk *walks, u64 count, Step step) {
  u64 number = thread_index();
  if (number >= count) return;
  Walk walk = walks[number];
  while (true) {
    if (step(walk)) continue;
    walks[number] = walk;
    number += thread_count();
    if (number >= count) return;
    walk = walks[number];
  }
}

// Takes each walk on until its place is known, or to the next landmark, or to the start of its string.
KERNEL seek_places(SetRanks walked, SetRanks other, Landmarks landmarks, SeekingWalk *walks, u64 count) {
  for_each_walk(walks, count, [&](SeekingWalk &walk) {
    SetBlock own = walked.block(walk.row), low = other.block(walk.low), high = other.block(walk.high);
    u32 symbol = own.symbol(walk.row);
    walk.row = walked.extend(own, walk.row, symbol);
    walk.low = other.extend(low, walk.low, symbol);
    walk.high = other.extend(high, walk.high, symbol);
    walk.steps++;
    return symbol != 0 && walk.low < walk.high && !landmarks.holds(walk.row);
  });
}

// Takes each walk to its limit, or to the start of its string. It may go `limits[n]` steps past landmark n.
KERNEL record_places(SetRanks walked, SetRanks other, Landmarks landmarks, const u64 *limits, GapBounds bounds,
                     u64 *gaps, PlacingWalk *walks, u64 count) {
  for_each_walk(walks, count, [&](PlacingWalk &walk) {
    SetBlock own = walked.block(walk.row), others = other.block(walk.rank);
    bounds.record(gaps, walk.row, walk.rank);
    u32 symbol = own.symbol(walk.row);
    walk.row = walked.extend(own, walk.row, symbol);
    walk.rank = other.extend(others, walk.rank, symbol);
    walk.steps++;
    if (landmarks.holds(walk.row)) {
      u64 more = limits[landmarks.number(walk.row)];
      if (more < walk.limit - walk.steps) walk.limit = walk.steps + more;
    }
    return symbol != 0 && walk.steps < walk.limit;
  });
}

// Takes each walk to the next landmark, or to the start of its string.
KERNEL sample_rows(SetRanks ranks, SamplingRule rule, u64 *samples, SamplingWalk *walks, u64 count) {
  for_each_walk(walks, count, [&](SamplingWalk &walk) {
    SetBlock block = ranks.block(walk.row);
    if (rule.sampled.holds(walk.row)) samples[rule.sampled.number(walk.row)] = walk.steps << rule.number_bits | walk.number;
    u32 symbol = block.symbol(walk.row);
    walk.row = ranks.extend(block, walk.row, symbol);
    walk.steps++;
    return symbol != 0 && !rule.landmarks.holds(walk.row);
  });
}
