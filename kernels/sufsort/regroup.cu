// After a sort: writes the items whose key is unique to their final rows, and compacts the rest into
// numbered groups of equal keys. The host side is src/sufsort/gpu/workspace.rs.
#include <cub/block/block_scan.cuh>

#include "common.cuh"

// Keys that one warp looks at.
constexpr u32 TILE = 512;

struct TieStatus {
  bool tied;
  bool leads;  // the first of its tied group
};

// A key whose last symbol is zero has reached an end marker, and its items are already in order. The mask is zero
// where keys cannot end.
INLINE TieStatus tie_status(const u64 *keys, u64 count, u64 last_symbol_mask, u64 index) {
  if (index >= count) return {false, false};
  u64 key = keys[index];
  if (last_symbol_mask && !(key & last_symbol_mask)) return {false, false};
  bool as_previous = index > 0 && keys[index - 1] == key;
  bool as_next = index + 1 < count && keys[index + 1] == key;
  return {as_previous || as_next, as_next && !as_previous};
}

// A total holds tied items in its low half and groups in its high half.
KERNEL count_ties(const u64 *keys, u64 count, u64 last_symbol_mask, u64 *totals) {
  u64 tile = thread_index() / WARP;
  if (tile * TILE >= count) return;
  u32 tied = 0, groups = 0;
#pragma unroll 8
  for (u32 step = 0; step < TILE; step += WARP) {
    TieStatus own = tie_status(keys, count, last_symbol_mask, tile * TILE + step + lane());
    tied += __popc(vote(own.tied));
    groups += __popc(vote(own.leads));
  }
  if (lane() == 0) totals[tile] = u64(groups) << 32 | tied;
}

// Exclusive prefix sums in place, by one block.
KERNEL sum_totals(u64 *totals, u64 count, u64 *grand_total) {
  constexpr u32 EACH = 8;
  using Scan = cub::BlockScan<u64, THREADS>;
  __shared__ Scan::TempStorage storage;
  u64 carried = 0;
  for (u64 start = 0; start < count; start += THREADS * EACH) {
    u64 first = start + threadIdx.x * EACH, values[EACH], own = 0, before, all;
#pragma unroll
    for (u32 index = 0; index < EACH; index++) {
      values[index] = first + index < count ? totals[first + index] : 0;
      own += values[index];
    }
    Scan(storage).ExclusiveSum(own, before, all);
    __syncthreads();
#pragma unroll
    for (u32 index = 0; index < EACH; index++) {
      if (first + index < count) totals[first + index] = carried + before;
      before += values[index];
    }
    carried += all;
  }
  if (threadIdx.x == 0) *grand_total = carried;
}

// `rows` gives the row of each sorted place, or is null where place and row are the same.
KERNEL separate_ties(const u64 *keys, const u64 *items, const u32 *rows, u64 count, u64 last_symbol_mask,
                     const u64 *totals, u64 *order, u64 *tied_items, u32 *tied_rows,
                     u32 *tied_groups, u32 *group_starts) {
  u64 tile = thread_index() / WARP;
  if (tile * TILE >= count) return;
  u32 tied = u32(totals[tile]), groups = totals[tile] >> 32;
#pragma unroll 4
  for (u32 step = 0; step < TILE; step += WARP) {
    u64 index = tile * TILE + step + lane();
    TieStatus own = tie_status(keys, count, last_symbol_mask, index);
    u32 tied_votes = vote(own.tied), lead_votes = vote(own.leads);
    if (index < count) {
      u32 row = rows ? rows[index] : u32(index);
      if (own.tied) {
        u32 place = tied + lanes_before(tied_votes);
        u32 group = groups + lanes_before(lead_votes) + own.leads - 1;
        tied_items[place] = items[index];
        tied_rows[place] = row;
        tied_groups[place] = group;
        if (own.leads) group_starts[group] = place;
      } else {
        order[row] = items[index];
      }
    }
    tied += __popc(tied_votes);
    groups += __popc(lead_votes);
  }
  if (lane() == 0 && (tile + 1) * TILE >= count) group_starts[groups] = tied;
}
