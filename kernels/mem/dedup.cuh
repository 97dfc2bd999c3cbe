// Removes a read's redundant regions, by a warp; see src/mem/dedup.rs. The regions stay where they are. A list of
// `KeyedIndex` says which of them are left, and in what order.
#pragma once
#include "mem/sort.cuh"

INLINE bool are_redundant(const Region &earlier, const Region &later) {
  int on_read = earlier.query_start < later.query_start ? earlier.query_end - later.query_start
                                                        : later.query_end - earlier.query_start;
  return float(earlier.end - later.start) > 0.95f * float(min(earlier.length(), later.length())) &&
         float(on_read) > 0.95f * float(min(earlier.query_length(), later.query_length()));
}

INLINE bool follows(const Region &earlier, const Region &later) {
  return earlier.start < later.start && earlier.end < later.end && earlier.query_start < later.query_start &&
         earlier.query_end < later.query_end;
}

INLINE KeyedIndex best_first(const Region &region, u32 index) {
  return {by_falling(region.score) | u64(region.start) >> 4, u32(region.start) << 28 | region.query_start, index};
}

// Returns the number of entries that are left in `order`, best first. `join(earlier, later)` is called for colinear
// regions, and may merge them into `later`. If the time runs out, none are left.
template <class Join>
INLINE int deduplicate(const MemLaunch &launch, u32 read, Region *regions, KeyedIndex *order, int count, Join join) {
  const MemParameters &parameters = launch.parameters;
  constexpr u32 REMOVED = 1;
  __syncwarp();
  if (count < 2) return count;
  sort_by_key(order, count, [&](u32 index) { return u64(regions[index].end); });
  bool has_joined = false;
  auto remove = [&](int place) { on_one_lane([&] { order[place].low = REMOVED; }); };
  for (int first = 1; first < count; first += WARP) {
    // Most regions are far from the one before them and need no work, so the lanes first find those that are near.
    int own = first + lane();
    for (u32 near =
             vote(own < count && regions[order[own].index].start < i64(order[own - 1].high) + parameters.max_chain_gap);
         near; near &= near - 1) {
      int next = first + __ffs(near) - 1;
      Region later = regions[order[next].index];
      for (int place = next - 1; place >= 0; place--) {
        if (launch.warp_times_out(read, Deadline::FOR_ALL_WORK)) return 0;
        // The lanes look back for the nearest region that is redundant or colinear with this one, or that is too far
        // away.
        KeyedIndex entry = order[max(place - int(lane()), 0)];
        Region earlier = regions[entry.index];
        bool is_far = place < int(lane()) || earlier.contig != later.contig ||
                      later.start >= earlier.end + parameters.max_chain_gap;
        u32 far = vote(is_far),
            stops = far | vote(entry.low != REMOVED && (are_redundant(earlier, later) || follows(earlier, later)));
        if (far & stops & -stops) break;
        place -= stops ? __ffs(stops) - 1 : WARP - 1;
        if (!stops) continue;
        earlier = regions[order[place].index];
        if (!are_redundant(earlier, later)) {
          if (!join(earlier, later)) continue;
          has_joined = true;
          on_one_lane([&] { regions[order[next].index] = later; });
        } else if (later.score < earlier.score) {
          remove(next);
          break;
        }
        remove(place);
      }
    }
  }
  int kept = 0;
  for (int first = 0; first < count; first += WARP) {
    KeyedIndex entry = first + int(lane()) < count ? order[first + lane()] : KeyedIndex{0, REMOVED, 0};
    u32 keeping = vote(entry.low != REMOVED);
    __syncwarp();
    if (entry.low != REMOVED) order[kept + lanes_before(keeping)] = best_first(regions[entry.index], entry.index);
    kept += __popc(keeping);
  }
  // Two regions with equal keys are redundant, so keys can still be equal only after a merge. Without one, any sort
  // gives bwa's order. With one, bwa's sort decides which of the equal regions stays.
  count = kept;
  if (!has_joined) {
    sort_together(order, kept);
    return kept;
  }
  on_one_lane([&] {
    sort_as_bwa(order, kept);
    count = 1;
    for (int place = 1; place < kept; place++)
      if (order[count - 1] < order[place]) order[count++] = order[place];
  });
  return __shfl_sync(ALL_LANES, count, 0);
}
