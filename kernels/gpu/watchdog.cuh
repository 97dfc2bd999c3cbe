// A time limit for a kernel, on a card whose driver ends long kernels. The host side is src/gpu/watchdog.rs.
#pragma once
#include "common.cuh"

// All blocks of a grid share one clock, which the first check starts. A card that holds only part of the grid starts
// the other blocks later, and these must not get the whole time again.
struct Deadline {
  u64 *start;  // 0 until the first check
  u64 limit;   // in nanoseconds; 0 on a card without a watchdog

  // A kernel starts no new read once the first has passed, and gives up the reads in hand at the second.
  enum Kind { FOR_NEW_WORK = 1, FOR_ALL_WORK = 2 };

  INLINE bool has_passed(Kind kind) const {
    if (limit == 0) return false;
    u64 now = nanoseconds(), first = *static_cast<volatile u64 *>(start);
    if (first == 0) first = atomicCAS(start, 0ull, now);
    return first != 0 && now > first + kind * limit;
  }

  // Gives all lanes of a warp the same answer.
  INLINE bool has_passed_for_warp(Kind kind) const { return limit != 0 && vote(lane() == 0 && has_passed(kind)); }
};
