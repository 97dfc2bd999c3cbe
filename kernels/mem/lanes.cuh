// Lets one function serve a single thread and a whole warp.
#pragma once
#include "mem/types.cuh"

// The lanes that work on one read, which are one or all of a warp's.
template <u32 COUNT>
struct Lanes {
  static constexpr u32 SIZE = COUNT;
  INLINE static u32 own() { return COUNT == 1 ? 0 : lane(); }
  INLINE static u32 votes(bool value) { return COUNT == 1 ? value : vote(value); }
  INLINE static u32 before(u32 votes) { return COUNT == 1 ? 0 : lanes_before(votes); }
  INLINE static u32 from(u32 source, u32 value) { return COUNT == 1 ? value : __shfl_sync(ALL_LANES, value, source); }

  INLINE static void wait() {
    if (COUNT > 1) __syncwarp();
  }

  INLINE static bool times_out(const MemLaunch &launch, u32 read, Deadline::Kind kind) {
    return COUNT == 1 ? launch.times_out(read, kind) : launch.warp_times_out(read, kind);
  }

  // The sum of `value` over this lane and those before it.
  INLINE static u32 running_sum(u32 value) {
    for (u32 distance = 1; distance < COUNT; distance *= 2)
      if (u32 other = __shfl_up_sync(ALL_LANES, value, distance); lane() >= distance) value += other;
    return value;
  }

  // The first number that passes `test`, or `count`.
  template <class Test>
  INLINE static u32 find(u32 count, Test test) {
    for (u32 first = 0; first < count; first += COUNT)
      if (u32 passed = votes(first + own() < count && test(first + own()))) return first + __ffs(passed) - 1;
    return count;
  }
};
