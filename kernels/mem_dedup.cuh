// Removes the regions of a read that repeat another, as src/mem/dedup.rs does. The regions stay where they are, and
// entries say which of them count and in what order.
#pragma once
#include "mem_sort.cuh"

INLINE bool are_redundant(const Region &earlier, const Region &later) {
  int on_read = earlier.query_start < later.query_start ? earlier.query_end - later.query_start : later.query_end - earlier.query_start;
  return float(earlier.end - later.start) > 0.95f * float(min(earlier.length(), later.length())) &&
         float(on_read) > 0.95f * float(min(earlier.query_length(), later.query_length()));
}

INLINE Entry best_first(const Region &region, u32 index) {
  return {by_falling(region.score) | u64(region.start) >> 4, u32(region.start) << 28 | region.query_start, index};
}

// By a whole warp. Gives the number of entries that are left, best first. `join(earlier, later)` may make `later`
// stand for both.
template <class Join>
INLINE int deduplicate(const Rules &rules, Region *regions, Entry *order, int count, Join join) {
  constexpr u32 REMOVED = 1;
  __syncwarp();
  if (count < 2) return count;
  for (int place = lane(); place < count; place += WARP) order[place] = {u64(regions[order[place].index].end), 0, order[place].index};
  on_one_lane([&] { sort_as_bwa(order, count); });
  auto remove = [&](int place) { on_one_lane([&] { order[place].low = REMOVED; }); };
  for (int first = 1; first < count; first += WARP) {
    // Most regions are far from the one before them.
    int own = first + lane();
    for (u32 near = vote(own < count && regions[order[own].index].start < i64(order[own - 1].high) + rules.longest_chain_gap); near; near &= near - 1) {
      int next = first + __ffs(near) - 1;
      Region later = regions[order[next].index];
      for (int place = next - 1; place >= 0; place--) {
        Entry entry = order[place];
        Region earlier = regions[entry.index];
        if (earlier.contig != later.contig || later.start >= earlier.end + rules.longest_chain_gap) break;
        if (entry.low == REMOVED) continue;
        if (!are_redundant(earlier, later)) {
          if (!join(earlier, later)) continue;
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
    Entry entry = first + int(lane()) < count ? order[first + lane()] : Entry{0, REMOVED, 0};
    u32 keeping = vote(entry.low != REMOVED);
    __syncwarp();
    if (entry.low != REMOVED) order[kept + lanes_before(keeping)] = best_first(regions[entry.index], entry.index);
    kept += __popc(keeping);
  }
  count = 1;
  on_one_lane([&] {
    sort_as_bwa(order, kept);
    for (int place = 1; place < kept; place++)
      if (order[count - 1] < order[place]) order[count++] = order[place];
  });
  return __shfl_sync(ALL_LANES, count, 0);
}
