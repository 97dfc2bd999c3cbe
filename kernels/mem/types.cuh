// The types and warp helpers that the kernels of `mem` share.
//
// Each step has a CPU version in src/mem or src/dp, mostly under the same names. The comments there explain the
// algorithms and the fields. Those here explain how the work is laid out on a GPU.
#pragma once
#include "common.cuh"
#include "gpu/watchdog.cuh"

using i64 = long long;

constexpr u32 MEM_THREADS = 64;
constexpr int AMBIGUOUS = 4;
constexpr u32 NO_MATE = 0xffffffffu;
constexpr u32 NO_RESCUE = 1, NO_PAIRING = 2, ALL_RECORDS = 4, FIVE_PRIME_FIRST = 8;
// Why a read was given up: the launch ran out of memory or time, or only the CPU can align it.
constexpr u8 CROWDED = 1, FOR_CPU = 2;
// A read's class is the bit length of its number of seeds.
constexpr u32 CLASSES = 20;

struct Gap {
  int open;
  int extend;

  INLINE int cost(int length) const { return open + extend * length; }
  INLINE int longest(int score) const {
    return extend == 1 ? max(1, score - open + 1) : extend ? max(1, (score - open) / extend + 1) : 1;
  }
};

struct Scoring {
  int matched;
  int mismatch;
  Gap deletion;
  Gap insertion;

  INLINE int pair(int code, int base) const { return code == base ? matched : code == AMBIGUOUS ? -1 : -mismatch; }
  INLINE int longest_gap(int matches) const {
    return max(deletion.longest(matches * matched), insertion.longest(matches * matched));
  }
  INLINE int one_difference() const { return max(matched + mismatch, max(deletion.cost(1), insertion.cost(1))); }
};

// See src/mem/options.rs.
struct MemParameters {
  Scoring scoring;
  int min_seed_length;
  int reseed_length;
  u32 reseed_occurrences;
  u32 third_round_occurrences;
  u32 max_occurrences;
  int band;
  int max_chain_gap;
  int min_chain_weight;
  int max_shadowed_chains;
  int z_drop;
  int clip_penalties[2];
  int unpaired_penalty;
  int max_rescues;
  int min_score;
  int max_xa_hits[2];
  float mask_level;
  float drop_ratio;
  float xa_drop_ratio;
  u32 switches;

  // If two spans of a read overlap significantly by `mask_level`, the length of the shorter, and otherwise 0.
  template <class One, class Other>
  INLINE int significant_overlap(const One &one, const Other &other) const {
    int overlap = min(one.query_end, other.query_end) - max(one.query_start, other.query_start);
    int shorter = min(one.query_end - one.query_start, other.query_end - other.query_start);
    return overlap > 0 && float(overlap) >= float(shorter) * mask_level ? shorter : 0;
  }
};

struct Span {
  u32 start;
  u32 length;
};

// See src/mem/region.rs.
struct Region {
  i64 start;
  i64 end;
  int query_start;
  int query_end;
  u32 contig;
  int score;
  int end_to_end_score;
  int tandem_score;
  int band;
  int seed_length;
  int seed_coverage;
  float repeat_fraction;

  INLINE int length() const { return int(end - start); }
  INLINE int query_length() const { return query_end - query_start; }
};

struct Bounds {
  i64 start, end;
};

// The reference followed by its reverse complement.
struct ReferenceView {
  const u8 *pac;
  const i64 *offsets;  // of each contig, and of the end
  const u8 *alternates;
  i64 length;
  u64 contigs;

  INLINE bool is_reverse(i64 position) const { return position >= length; }
  INLINE i64 mirrored(i64 position) const { return 2 * length - 1 - position; }
  INLINE i64 forward(i64 position) const { return is_reverse(position) ? mirrored(position) : position; }

  INLINE int base(i64 position) const {
    i64 place = forward(position);
    return (__ldg(pac + (place >> 2)) >> (~u32(place) % 4 * 2) & 3) ^ (is_reverse(position) ? 3 : 0);
  }

  INLINE u32 contig_at(i64 position) const {
    i64 place = forward(position);
    u32 low = 0;
    for (u32 count = contigs; count > 1; count -= count / 2)
      low += __ldg(offsets + low + count / 2) <= place ? count / 2 : 0;
    return low;
  }

  // Where a contig lies on the strand of `position`.
  INLINE Bounds bounds(u32 contig, i64 position) const {
    i64 start = __ldg(offsets + contig), end = __ldg(offsets + contig + 1);
    return is_reverse(position) ? Bounds{2 * length - end, 2 * length - start} : Bounds{start, end};
  }
};

// How much of each buffer the launch's kernels have taken, and the number of reads in each class.
struct LaunchCounters {
  u64 arena;
  u64 slots;
  u64 jobs;
  u64 regions;
  u64 alignments;
  u64 operations;
  u32 classes[CLASSES];
};

// What every kernel of a launch is given: the reads, the reference, and an arena to allocate from.
struct MemLaunch {
  MemParameters parameters;
  u32 count;
  ReferenceView strands;
  const u8 *codes;
  const Span *reads;
  u8 *failures;
  LaunchCounters *counters;
  u8 *arena;
  u64 arena_bytes;
  Deadline deadline;

  // Whether a thread must give its read up because the kernel has run too long. A read that is turned away before its
  // work starts goes into another launch, and one that is slow by itself goes to the CPU.
  INLINE bool times_out(u32 read, Deadline::Kind kind) const {
    return deadline.has_passed(kind) && give_up(read, kind);
  }

  // The same, with one answer for a whole warp.
  INLINE bool warp_times_out(u32 read, Deadline::Kind kind) const {
    return deadline.has_passed_for_warp(kind) && give_up(read, kind);
  }

  INLINE bool give_up(u32 read, Deadline::Kind kind) const {
    failures[read] = kind == Deadline::FOR_NEW_WORK ? CROWDED : FOR_CPU;
    return true;
  }

  // Takes memory from the arena, or gives null if that is full. Nothing is freed before the launch ends.
  template <class T>
  INLINE T *allocate(u64 items) const {
    u64 bytes = (items * sizeof(T) + 15) / 16 * 16, start = atomicAdd(&counters->arena, bytes);
    return start + bytes <= arena_bytes ? reinterpret_cast<T *>(arena + start) : nullptr;
  }

  // The same, once for a whole warp.
  template <class T>
  INLINE T *allocate_together(u64 items) const {
    return reinterpret_cast<T *>(__shfl_sync(ALL_LANES, lane() == 0 ? u64(allocate<T>(items)) : 0, 0));
  }
};

// Part of a read, in either direction and perhaps complemented.
struct Query {
  const u8 *first;
  int step, length, flip;

  INLINE int operator[](int index) const {
    int code = __ldg(first + index * step);
    return code == AMBIGUOUS ? code : code ^ flip;
  }
};

// Part of one strand, in either direction.
struct Target {
  i64 first;
  int step, length;

  // 0 past the end.
  INLINE int base(const ReferenceView &strands, int index) const {
    return index < length ? strands.base(first + index * step) : 0;
  }
};

INLINE u64 warp_index() { return thread_index() / WARP; }

INLINE int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, value);
#else
  for (u32 distance = 1; distance < WARP; distance *= 2)
    value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
#endif
}

INLINE int warp_sum(int value) {
  for (u32 distance = 1; distance < WARP; distance *= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

// Runs serial work on lane 0. It sees the other lanes' earlier writes, and they see its writes afterwards.
template <class Work>
INLINE void on_one_lane(Work work) {
  __syncwarp();
  if (lane() == 0) work();
  __syncwarp();
}

// Whether `test` holds for any number below `count`, with a lane for each. The highest numbers are tried first.
template <class Test>
INLINE bool any_of(int count, Test test) {
  for (int top = count - 1; top >= 0; top -= WARP)
    if (vote(top >= int(lane()) && test(top - int(lane())))) return true;
  return false;
}
